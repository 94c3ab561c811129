//! Loading a model, and choosing how it runs.

use std::sync::{Arc, Once};

use super::fit::fit_gpu;
use super::{Defence, Guard, Loaded, blocking};
use crate::engine::{Engine, Shortcuts};
use crate::llama::{Context, ContextSize, DataType, Device, Gguf, Model, Placement};
use crate::pack::{self, Fingerprint};
use crate::prompt::{Sealer, Vocabulary};
use crate::reply::Grammars;
use crate::{Conversation, Error, Options, Pack, Prompt, Result, models};

/// The cache for a longer context costs gigabytes that most users would not expect.
const LONGEST_DEFAULT_CONTEXT: usize = 16_384;
const SHORTEST_CONTEXT: usize = 32;
/// llama.cpp's own limit.
const MOST_SEQUENCES: usize = 256;

#[derive(Clone, Debug)]
enum PackChoice {
    Find,
    Given(Box<Pack>),
    SealOnly,
}

/// Settings for loading a [`Guard`]. Each has a default that suits the model and the machine.
#[derive(Clone, Debug)]
#[must_use]
pub struct GuardBuilder {
    model: String,
    pack: PackChoice,
    context: Option<usize>,
    threads: Option<usize>,
    gpu_layers: Option<usize>,
    parallel: Option<usize>,
    prefix_cache: bool,
    drafting: bool,
}

impl GuardBuilder {
    pub(super) fn new(model: String) -> Self {
        Self {
            model,
            pack: PackChoice::Find,
            context: None,
            threads: None,
            gpu_layers: None,
            parallel: None,
            prefix_cache: true,
            drafting: true,
        }
    }

    /// Uses this pack, in place of a built-in or installed one. It must fit the model.
    pub fn pack(self, pack: Pack) -> Self {
        Self { pack: PackChoice::Given(Box::new(pack)), ..self }
    }

    /// Runs any GGUF with the seal and the gate but no vectors, so the model may still obey data.
    /// Every reply says so in [`Reply::protection`](crate::Reply::protection).
    pub fn seal_only(self) -> Self {
        Self { pack: PackChoice::SealOnly, ..self }
    }

    /// The most tokens in a prompt and its reply. Default: the model's own, up to 16,384.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// CPU threads. Default: one for each physical core that this process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Layers to put on the GPU. Default: as many as fit.
    pub fn gpu_layers(self, layers: usize) -> Self {
        Self { gpu_layers: Some(layers), ..self }
    }

    /// Requests that run at once; others wait. Default: 16 on the CPU, 64 on a GPU.
    pub fn parallel(self, requests: usize) -> Self {
        Self { parallel: Some(requests), ..self }
    }

    /// Whether a prompt reuses what earlier ones computed. Default: yes. Turn it off where callers
    /// must not learn, from timing or usage counts, how others' prompts begin.
    pub fn prefix_cache(self, on: bool) -> Self {
        Self { prefix_cache: on, ..self }
    }

    /// Whether text that the reply copies is checked several tokens at a time. Default: yes.
    pub fn drafting(self, on: bool) -> Self {
        Self { drafting: on, ..self }
    }

    /// Fetches the model if need be, finds its pack, and starts it.
    pub async fn load(self) -> Result<Guard> {
        blocking(move || self.load_blocking()).await
    }

    /// The prompt that a conversation would become, without loading the model's weights.
    pub async fn inspect(self, chat: &Conversation, options: &Options) -> Result<Prompt> {
        let (chat, options) = (chat.clone(), options.clone());
        blocking(move || {
            options.validate()?;
            let (gguf, fingerprint) = self.open()?;
            let seal = self.defence(&gguf, &fingerprint)?.seal();
            load_sealer(&gguf, Placement::VocabularyOnly)?.1.seal(&chat, &options, seal, self.context_size(&gguf)?)
        })
        .await
    }

    pub(crate) fn open(&self) -> Result<(Gguf, Fingerprint)> {
        let gguf = Gguf::open(&models::locate(&self.model)?)?;
        let fingerprint = Fingerprint::of(&gguf, &self.model)?;
        Ok((gguf, fingerprint))
    }

    fn defence(&self, gguf: &Gguf, fingerprint: &Fingerprint) -> Result<Defence> {
        match &self.pack {
            PackChoice::SealOnly => Ok(Defence::SealOnly),
            PackChoice::Given(pack) => pack.check_fits(fingerprint, gguf).map(|()| Defence::of(pack)),
            PackChoice::Find => {
                // A model that cannot chat at all should say that, and not ask to be trained.
                chat_template(gguf)?;
                pack::find(fingerprint, gguf)?.map(|pack| Defence::of(&pack)).ok_or_else(|| no_pack(&self.model, gguf))
            }
        }
    }

    pub(crate) fn context_size(&self, gguf: &Gguf) -> Result<usize> {
        let trained = gguf.hyperparameter("context_length").map_or(LONGEST_DEFAULT_CONTEXT, |length| length as usize);
        match self.context.unwrap_or(trained.min(LONGEST_DEFAULT_CONTEXT)) {
            context if (SHORTEST_CONTEXT..=trained).contains(&context) => Ok(context),
            context => Err(Error::InvalidInput(format!(
                "the context size is {context}, and this model takes {SHORTEST_CONTEXT} to {trained}"
            ))),
        }
    }

    fn thread_count(&self) -> Result<usize> {
        match self.threads.unwrap_or_else(|| num_cpus::get_physical().min(num_cpus::get())) {
            threads @ 1..=512 => Ok(threads),
            threads => Err(Error::InvalidInput(format!("threads is {threads}, and must be 1 to 512"))),
        }
    }

    #[cfg(feature = "eval")]
    pub(crate) fn hardware(&self) -> Result<crate::network::Hardware> {
        Ok(crate::network::Hardware { gpu: self.gpu(), threads: self.thread_count()?, memory: None })
    }

    fn gpu(&self) -> Option<Device> {
        Device::gpu().filter(|_| self.gpu_layers != Some(0))
    }

    pub(crate) fn load_blocking(&self) -> Result<Guard> {
        let (gguf, fingerprint) = self.open()?;
        let defence = self.defence(&gguf, &fingerprint)?;
        let (context, threads) = (self.context_size(&gguf)?, self.thread_count()?);
        let (fitting, cells) = self.gpu().map_or((0, context), |gpu| fit_gpu(&gguf, context, gpu.free_bytes()));
        let gpu_layers = self.gpu().map_or(0, |_| self.gpu_layers.unwrap_or(fitting));
        let on_gpu = gpu_layers > 0;
        let (model, sealer) = load_sealer(&gguf, Placement::GpuLayers(gpu_layers))?;

        // A recurrent model keeps a large state for each sequence.
        let usual = if !model.can_roll_back() {
            4
        } else if on_gpu {
            64
        } else {
            16
        };
        let batch = if on_gpu { 1024 } else { 512 }.min(cells);
        let sequences = match self.parallel.unwrap_or(usual) {
            sequences @ 1..=MOST_SEQUENCES => sequences.min(batch),
            sequences => {
                return Err(Error::InvalidInput(format!("parallel is {sequences}, and must be 1 to {MOST_SEQUENCES}")));
            }
        };
        let device = self.gpu().filter(|_| on_gpu).unwrap_or_else(Device::cpu).description();
        tracing::info!(model = self.model, device, context, threads, "loaded");
        if let Some(set) = Device::unused_instructions().filter(|_| !on_gpu) {
            static HINT: Once = Once::new();
            let remedy = "for up to twice the speed, build with RUSTFLAGS=\"-C target-cpu=native\"";
            HINT.call_once(|| tracing::warn!("this build does not use the CPU's {set} instructions; {remedy}"));
        }
        let shortcuts = Shortcuts { reuse_prefixes: self.prefix_cache, draft: self.drafting, on_gpu };
        // Whoever runs a model in F32 wants replies that do not depend on how they were batched.
        let exact = gguf.tensors().values().all(|tensor| tensor.data_type == DataType::F32);
        let engine =
            Engine::start(Context::new(model, ContextSize { cells, sequences, batch, threads, exact })?, shortcuts)?;
        let grammars = Grammars::new(sealer.vocabulary().clone());
        let loaded = Loaded {
            gguf,
            fingerprint,
            sealer,
            grammars,
            engine,
            context,
            #[cfg(feature = "eval")]
            hardware: self.hardware()?,
        };
        Ok(Guard::new(loaded, defence))
    }
}

fn chat_template(gguf: &Gguf) -> Result<String> {
    gguf.text("tokenizer.chat_template")
        .ok_or_else(|| Error::bad_file(gguf.path(), "it has no chat template; use a chat or instruct model"))
}

pub(crate) fn load_sealer(gguf: &Gguf, placement: Placement) -> Result<(Arc<Model>, Sealer)> {
    let template = chat_template(gguf)?;
    let model = Arc::new(Model::load(gguf, placement)?);
    let sealer = Sealer::new(Arc::new(Vocabulary::new(model.clone(), gguf)?), &template)?;
    Ok((model, sealer))
}

fn no_pack(model: &str, gguf: &Gguf) -> Error {
    let seal_only = "run it with the seal and the gate alone (`--seal-only`, or `seal_only()` on the builder)";
    let architecture = gguf.architecture();
    let remedy = if crate::TRAINABLE.contains(&architecture.as_str()) {
        let quote = if model.contains(' ') { "\"" } else { "" };
        format!("train one with `ltbd train --model {quote}{model}{quote}`, or {seal_only}")
    } else {
        format!("the `{architecture}` architecture cannot be trained, but you can {seal_only}")
    };
    Error::NoPack { model: model.to_owned(), remedy }
}
