//! The guard: seal, engine, decoder and gate, joined behind an async handle.

mod builder;
mod fit;
mod stream;

use std::fmt;
use std::sync::Arc;

use futures::StreamExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub use builder::GuardBuilder;
#[cfg(any(feature = "train", feature = "fuzzing", test))]
pub(crate) use builder::load_sealer;
pub use stream::ReplyStream;

use crate::engine::{Chooser, Engine, Request, Sampler};
use crate::gate::Gate;
use crate::llama::Gguf;
use crate::pack::{Fingerprint, Vectors};
use crate::prompt::{Seal, Sealer};
use crate::reply::{Decoded, Decoder, Grammars, ReplyReader, Update};
use crate::{Conversation, Error, Event, Layout, Options, Pack, Prompt, Protection, RegionKind, Reply, Result};

pub(crate) struct Loaded {
    pub gguf: Gguf,
    pub fingerprint: Fingerprint,
    pub sealer: Sealer,
    grammars: Grammars,
    pub engine: Engine,
    pub context: usize,
    #[cfg(feature = "eval")]
    pub hardware: crate::network::Hardware,
}

#[derive(Clone)]
pub(crate) enum Defence {
    Delimiters(Layout, Arc<Vectors>),
    SealOnly,
    Unguarded,
}

impl Defence {
    fn of(pack: &Pack) -> Self {
        Self::Delimiters(pack.layout(), pack.vectors().clone())
    }

    pub fn seal(&self) -> Seal {
        match self {
            Self::Delimiters(layout, _) => Seal::Delimited(*layout),
            Self::SealOnly => Seal::Plain,
            Self::Unguarded => Seal::Off,
        }
    }

    pub fn vectors(&self) -> Option<&Arc<Vectors>> {
        match self {
            Self::Delimiters(_, vectors) => Some(vectors),
            _ => None,
        }
    }
}

/// A running model behind the guard. Clones share it, and their requests are batched together.
///
/// Its futures need a Tokio runtime, and never block it.
#[derive(Clone)]
pub struct Guard {
    pub(crate) loaded: Arc<Loaded>,
    pub(crate) defence: Defence,
    #[cfg(any(feature = "testing", test))]
    pub(crate) script: Option<crate::testing::Script>,
}

impl Guard {
    fn new(loaded: Loaded, defence: Defence) -> Self {
        Self {
            loaded: Arc::new(loaded),
            defence,
            #[cfg(any(feature = "testing", test))]
            script: None,
        }
    }

    /// Loads a model with its pack; [`models::locate`](crate::models::locate) lists the ways to name one.
    pub async fn load(model: impl Into<String>) -> Result<Self> {
        Self::builder(model).load().await
    }

    /// For settings other than the defaults.
    pub fn builder(model: impl Into<String>) -> GuardBuilder {
        GuardBuilder::new(model.into())
    }

    /// The same running model with another pack, which must fit it.
    pub fn with_pack(&self, pack: &Pack) -> Result<Self> {
        pack.check_fits(&self.loaded.fingerprint, &self.loaded.gguf)?;
        Ok(self.with_defence(Defence::of(pack)))
    }

    pub(crate) fn with_defence(&self, defence: Defence) -> Self {
        Self { defence, ..self.clone() }
    }

    /// The model, as it was named when loaded.
    pub fn model_name(&self) -> &str {
        &self.loaded.fingerprint.name
    }

    /// The most tokens in a prompt and its reply.
    pub fn context_size(&self) -> usize {
        self.loaded.context
    }

    /// Which layers of the guard are on.
    pub fn protection(&self) -> Protection {
        match self.defence {
            Defence::Delimiters(..) => Protection::Full,
            Defence::SealOnly => Protection::SealOnly,
            Defence::Unguarded => Protection::Unguarded,
        }
    }

    /// The model's next reply, picked greedily.
    pub async fn chat(&self, chat: &Conversation) -> Result<Reply> {
        self.chat_with(chat, &Options::default()).await
    }

    /// The model's next reply, with tools, sampling or limits.
    pub async fn chat_with(&self, chat: &Conversation, options: &Options) -> Result<Reply> {
        self.stream_with(chat, options).await?.reply().await
    }

    /// [`chat`](Self::chat), as it is generated.
    pub async fn stream(&self, chat: &Conversation) -> Result<ReplyStream> {
        self.stream_with(chat, &Options::default()).await
    }

    /// [`chat_with`](Self::chat_with), as it is generated. Faults in the request, such as a prompt
    /// that is too long, are returned here and not in the stream.
    pub async fn stream_with(&self, chat: &Conversation, options: &Options) -> Result<ReplyStream> {
        let (guard, chat, options) = (self.clone(), chat.clone(), options.clone());
        blocking(move || {
            let prompt = guard.seal(&chat, &options)?;
            let gate = Gate::new(&options)?;
            let updates = guard.submit(&chat, &prompt, &options)?;
            let sealed_regions = prompt.regions().iter().filter(|region| region.kind == RegionKind::Data).count();
            let turn = Turn { guard, chat, prompt, sealed_regions, gate, updates };
            let events = futures::stream::unfold(Some(turn), Turn::next_event).fuse().boxed();
            Ok(ReplyStream { events, sealed_regions })
        })
        .await
    }

    /// A reply that is constrained to be a `T`. With tools, use [`Agent::run_typed`](crate::Agent::run_typed).
    pub async fn typed<T: JsonSchema + DeserializeOwned>(&self, chat: &Conversation, options: &Options) -> Result<T> {
        self.chat_with(chat, &options.clone().typed::<T>()).await?.parse()
    }

    /// The prompt that a conversation becomes.
    pub async fn inspect(&self, chat: &Conversation, options: &Options) -> Result<Prompt> {
        let (guard, chat, options) = (self.clone(), chat.clone(), options.clone());
        blocking(move || guard.seal(&chat, &options)).await
    }

    /// Replaces all but the last `turns` user turns with the model's sealed summary of them.
    /// On an error the conversation is unchanged.
    pub async fn summarize(&self, chat: &mut Conversation, turns: usize) -> Result<()> {
        let mut kept = chat.clone();
        let old: Conversation = kept.trim(turns).into_iter().collect();
        if !old.messages().is_empty() {
            let request =
                old.user("Summarise our conversation so far in a few sentences, keeping names, numbers and decisions.");
            let options = Options { max_tokens: Some(self.context_size() / 8), ..Options::default() };
            kept.insert_summary(self.chat_with(&request, &options).await?.text);
            *chat = kept;
        }
        Ok(())
    }

    pub(crate) fn seal(&self, chat: &Conversation, options: &Options) -> Result<Prompt> {
        options.validate()?;
        self.loaded.sealer.seal(chat, options, self.defence.seal(), self.loaded.context)
    }

    pub(crate) fn submit(
        &self,
        chat: &Conversation,
        prompt: &Prompt,
        options: &Options,
    ) -> Result<UnboundedReceiver<Update>> {
        let Loaded { sealer, grammars, engine, context, .. } = &*self.loaded;
        let decoder = Decoder::new(sealer, grammars, chat, prompt, options)?;
        let chooser: Box<dyn Chooser> = Box::new(Sampler::new(&options.sampling, sealer.vocabulary().len()));
        #[cfg(any(feature = "testing", test))]
        let chooser = match &self.script {
            Some(script) => script.next(sealer, prompt, chooser),
            None => chooser,
        };
        let (sender, updates) = unbounded_channel();
        engine.submit(Request {
            inputs: prompt.inputs(),
            vectors: self.defence.vectors().cloned(),
            max_tokens: options.max_tokens.unwrap_or(usize::MAX).min(context - prompt.positions()),
            reader: Box::new(ReplyReader::new(sealer.vocabulary().clone(), chooser, decoder, sender)),
        })?;
        Ok(updates)
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("model", &self.model_name()).field("protection", &self.protection()).finish()
    }
}

/// A request in flight. It holds the guard, which keeps the engine running.
struct Turn {
    updates: UnboundedReceiver<Update>,
    guard: Guard,
    chat: Conversation,
    prompt: Prompt,
    sealed_regions: usize,
    gate: Gate,
}

impl Turn {
    async fn next_event(turn: Option<Self>) -> Option<(Result<Event>, Option<Self>)> {
        let mut turn = turn?;
        Some(match turn.updates.recv().await {
            Some(Update::Text(text)) => (Ok(Event::Text(text)), Some(turn)),
            Some(Update::Reasoning(text)) => (Ok(Event::Reasoning(text)), Some(turn)),
            Some(Update::Done(Ok(decoded))) => (Ok(Event::Done(Box::new(turn.finish(decoded).await))), None),
            Some(Update::Done(Err(cause))) => (Err(cause), None),
            None => (Err(crate::engine::stopped()), None),
        })
    }

    async fn finish(self, Decoded { text, reasoning, calls, finish, usage, .. }: Decoded) -> Reply {
        let verdict = self.gate.judge(&self.chat, calls).await;
        let sealed_regions = self.sealed_regions;
        tracing::debug!(sealed_regions, ?usage, ?finish, "replied");
        Reply {
            text,
            reasoning,
            calls: verdict.released,
            withheld: verdict.withheld,
            finish,
            usage,
            protection: self.guard.protection(),
            sealed_regions,
            shortened: self.prompt.shortened().to_vec(),
            tainted: verdict.tainted,
            standing: verdict.standing,
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::Engine(cause.to_string()))?
}
