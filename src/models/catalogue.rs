//! The named models, which are converted once into the user's cache.

use std::fs::File;
use std::path::PathBuf;

use serde::Deserialize;

use super::{convert, hub, unavailable};
use crate::llama::{Quantisation, quantise};
use crate::{Error, Result, files};

/// A model that can be asked for by name.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct NamedModel {
    /// Its name.
    pub name: String,
    /// Where it comes from on Hugging Face.
    pub repository: String,
    /// Its usual quantisation.
    pub quantisation: String,
    revision: String,
}

/// All of the named models.
pub fn named() -> Vec<NamedModel> {
    serde_json::from_str(include_str!("../../models/catalogue.json")).expect("the catalogue is valid")
}

impl NamedModel {
    /// Its GGUF, if that has been made.
    pub fn downloaded(&self) -> Option<PathBuf> {
        self.path(&self.quantisation).ok().filter(|path| path.exists())
    }

    fn path(&self, quantisation: &str) -> Result<PathBuf> {
        let folder = files::cache_folder("models")?.join(format!("{}-{:.8}", self.name, self.revision));
        Ok(folder.join(format!("{}-{}.gguf", self.name, quantisation.to_lowercase())))
    }

    fn prepare(&self, label: &str) -> Result<PathBuf> {
        let quantisation: Quantisation = serde_json::from_value(label.to_uppercase().into())
            .map_err(|_| unavailable(&self.name, format!("`{label}` is not one of q4_k_m, q8_0, f16 and f32")))?;
        let path = self.path(label)?;
        if path.exists() {
            return Ok(path);
        }
        let folder = path.parent().expect("it is in the cache");
        let _lock = std::fs::create_dir_all(folder)
            .and_then(|()| File::create(folder.join("lock")))
            .and_then(|lock| lock.lock().map(|()| lock))
            .map_err(Error::io(folder))?;
        // Another process may have made it while we waited.
        if path.exists() {
            return Ok(path);
        }
        // A killed run leaves gigabytes behind.
        for entry in std::fs::read_dir(folder).map_err(Error::io(folder))?.flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "partial") {
                std::fs::remove_file(entry.path()).map_err(Error::io(&entry.path()))?;
            }
        }

        let download = |file| {
            hub::download(&self.repository, &self.revision, file).map_err(|cause| unavailable(&self.name, cause))
        };
        let source = convert::Source {
            config: download("config.json")?,
            tokenizer: download("tokenizer.json")?,
            tokenizer_config: download("tokenizer_config.json")?,
            weights: download("model.safetensors")?,
        };
        let _activity = hub::activity(format!("Converting {} to {label}, once", self.name));
        let unquantised = tempfile::Builder::new().suffix(".partial").tempfile_in(folder).map_err(Error::io(folder))?;
        convert::smollm2(&source, &self.name, unquantised.path())?;
        files::replace(&path, |draft| quantise(unquantised.path(), draft, quantisation))?;
        Ok(path)
    }
}

/// `None` if `model` is not a name.
pub(super) fn locate(model: &str) -> Result<Option<PathBuf>> {
    let (name, quantisation) =
        model.split_once(':').map_or((model, None), |(name, quantisation)| (name, Some(quantisation)));
    let entry = named().into_iter().find(|entry| entry.name.eq_ignore_ascii_case(name));
    entry.map(|entry| entry.prepare(quantisation.unwrap_or(&entry.quantisation))).transpose()
}
