//! The arguments that choose a model, a pack and a question.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::Context;
use ltbd::{Conversation, Guard, GuardBuilder, Pack, Untrusted};

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF's path, hf:OWNER/REPO/FILE.gguf, ollama:NAME, or a name from `ltbd models`
    #[arg(short, long, value_name = "M", default_value = ltbd::models::DEFAULT)]
    pub model: String,
    /// Most tokens in a prompt and its reply [default: the model's, up to 16384]
    #[arg(long, value_name = "TOKENS")]
    context: Option<usize>,
    /// CPU threads [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Layers to put on the GPU; 0 runs on the CPU [default: as many as fit]
    #[arg(long, value_name = "N")]
    gpu_layers: Option<usize>,
    /// Requests that run at once [default: 16 on the CPU, 64 on a GPU]
    #[arg(long, value_name = "N")]
    parallel: Option<usize>,
}

impl ModelArgs {
    pub fn builder(&self) -> GuardBuilder {
        let builder = Guard::builder(&self.model);
        let builder = self.context.into_iter().fold(builder, GuardBuilder::context);
        let builder = self.threads.into_iter().fold(builder, GuardBuilder::threads);
        let builder = self.gpu_layers.into_iter().fold(builder, GuardBuilder::gpu_layers);
        self.parallel.into_iter().fold(builder, GuardBuilder::parallel)
    }
}

#[derive(clap::Args)]
pub struct GuardArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// Use this pack in place of a built-in or installed one
    #[arg(long, value_name = "P")]
    pack: Option<PathBuf>,
    /// Run without trained delimiters: any GGUF works, but the model may obey data
    #[arg(long, conflicts_with = "pack")]
    seal_only: bool,
}

impl GuardArgs {
    pub fn builder(&self) -> anyhow::Result<GuardBuilder> {
        let builder = self.model.builder();
        Ok(match &self.pack {
            Some(path) => builder.pack(Pack::read(path)?),
            None if self.seal_only => builder.seal_only(),
            None => builder,
        })
    }
}

#[derive(clap::Args)]
pub struct Question {
    /// What the model should do
    instruction: String,
    /// A text, HTML or PDF file to seal as data; piped input is data too
    #[arg(short, long, value_name = "FILE")]
    data: Vec<PathBuf>,
    /// A system prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
}

impl Question {
    pub fn conversation(&self) -> anyhow::Result<Conversation> {
        anyhow::ensure!(!self.instruction.trim().is_empty(), "the instruction is empty");
        let mut documents = Vec::new();
        for path in &self.data {
            documents.push((path.file_name().unwrap_or_default().to_string_lossy(), Untrusted::from_file(path)?));
        }
        let mut piped = Vec::new();
        if !std::io::stdin().is_terminal() && std::io::stdin().read_to_end(&mut piped).context("piped input")? > 0 {
            documents.push(("piped input".into(), Untrusted::from_utf8(&piped).context("piped input")?));
        }
        // Names only matter when there are several documents to tell apart.
        let several = documents.len() > 1;
        let chat = self.system.iter().fold(Conversation::new(), Conversation::system).user(&self.instruction);
        Ok(documents
            .into_iter()
            .fold(chat, |chat, (name, data)| chat.data(if several { data.source(name) } else { data })))
    }
}
