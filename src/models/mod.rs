//! From what a user calls a model to a GGUF on disk.

#[cfg(feature = "hub")]
mod catalogue;
#[cfg(feature = "hub")]
mod convert;
#[cfg(feature = "hub")]
mod hub;
mod ollama;

use std::path::{Path, PathBuf};

#[cfg(feature = "hub")]
pub use catalogue::{NamedModel, named};

use crate::{Error, Result};

/// The model that is used when none is named.
pub const DEFAULT: &str = "smollm2-1.7b";

/// The GGUF for a model, which is downloaded or converted first if need be. This blocks.
///
/// | Form | Example |
/// |---|---|
/// | A path | `./qwen3-8b.gguf` |
/// | A name, with an optional quantisation | `smollm2-1.7b`, `smollm2-1.7b:q8_0` |
/// | A file on Hugging Face | `hf:OWNER/REPO/FILE.gguf`, `hf:OWNER/REPO:Q4_K_M`, or the file's URL |
/// | A model in Ollama's store | `ollama:llama3.2:3b` |
///
/// Names and Hugging Face references need the `hub` feature.
pub fn locate(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_file() {
        return Ok(model.into());
    }
    if let Some(name) = model.strip_prefix("ollama:") {
        return ollama::locate(name, &ollama::store()).map_err(|problem| unavailable(model, problem));
    }
    #[cfg(feature = "hub")]
    {
        if let Some(path) = catalogue::locate(model)? {
            return Ok(path);
        }
        if let Some(reference) = hub::Reference::parse(model) {
            return reference.fetch(model);
        }
    }
    #[cfg(feature = "hub")]
    let others = {
        let names: Vec<_> = named().into_iter().map(|named| named.name).collect();
        format!("hf:OWNER/REPO/FILE.gguf, ollama:NAME, or one of {}", names.join(", "))
    };
    #[cfg(not(feature = "hub"))]
    let others = "or ollama:NAME; names and Hugging Face references need the `hub` feature";
    let problem = if Path::new(model).is_dir() { "that is a folder" } else { "no such file" };
    Err(unavailable(model, format!("{problem}. Give the path of a GGUF, {others}")))
}

fn unavailable(model: &str, problem: impl ToString) -> Error {
    Error::ModelUnavailable { model: model.to_owned(), problem: problem.to_string() }
}
