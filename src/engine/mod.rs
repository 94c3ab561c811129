//! Runs prompts through llama.cpp on a thread of its own, many at a time.

mod cache;
mod draft;
mod sampler;
mod scheduler;
#[cfg(test)]
mod tests;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub(crate) use sampler::{Chooser, Sampler};
use scheduler::Scheduler;

use crate::llama::{Context, Token};
use crate::pack::Vectors;
use crate::prompt::Input;
use crate::{Error, Result};

/// Turns one request's logits into tokens.
pub(crate) trait Reader: Send {
    /// False once nobody is waiting.
    fn is_wanted(&self) -> bool;
    /// The token to go on with, or `None` at the end.
    fn next(&mut self, logits: &[f32]) -> Result<Option<Token>>;
    /// Tokens that are all but sure to come next.
    fn forced(&mut self) -> Vec<Token>;
    /// Gets the prompt's length, and how much of it was cached.
    fn finish(self: Box<Self>, outcome: Result<(usize, usize)>);
}

pub(crate) struct Request {
    pub inputs: Vec<Input>,
    /// What fills the slots in `inputs`.
    pub vectors: Option<Arc<Vectors>>,
    /// With the prompt, at most the context's cells.
    pub max_tokens: usize,
    pub reader: Box<dyn Reader>,
}

/// Ways of avoiding work. None of them changes a reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortcuts {
    pub reuse_prefixes: bool,
    pub draft: bool,
    pub on_gpu: bool,
}

pub(crate) struct Engine {
    running: Option<(mpsc::Sender<Request>, JoinHandle<()>)>,
}

impl Engine {
    pub fn start(context: Context, shortcuts: Shortcuts) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("ltbd-engine".into())
            .stack_size(16 << 20)
            .spawn(move || Scheduler::new(context, shortcuts).run(&inbox))
            .map_err(|cause| Error::Engine(cause.to_string()))?;
        Ok(Self { running: Some((requests, thread)) })
    }

    pub fn submit(&self, request: Request) -> Result<()> {
        let (requests, _) = self.running.as_ref().expect("the engine runs until it is dropped");
        requests.send(request).map_err(|_| stopped())
    }
}

#[cfg(any(feature = "train", test))]
impl Engine {
    /// Every token's logit after `inputs`. This blocks.
    pub fn logits(&self, inputs: Vec<Input>, vectors: Option<Arc<Vectors>>) -> Result<Vec<f32>> {
        struct Capture(Vec<f32>, mpsc::Sender<Result<Vec<f32>>>);

        impl Reader for Capture {
            fn is_wanted(&self) -> bool {
                true
            }

            fn next(&mut self, logits: &[f32]) -> Result<Option<Token>> {
                self.0 = logits.to_vec();
                Ok(None)
            }

            fn forced(&mut self) -> Vec<Token> {
                Vec::new()
            }

            fn finish(self: Box<Self>, outcome: Result<(usize, usize)>) {
                let Self(logits, sender) = *self;
                sender.send(outcome.map(|_| logits)).expect("the caller is waiting");
            }
        }

        let (sender, logits) = mpsc::channel();
        self.submit(Request { inputs, vectors, max_tokens: 1, reader: Box::new(Capture(Vec::new(), sender)) })?;
        logits.recv().unwrap_or_else(|_| Err(stopped()))
    }
}

pub(crate) fn stopped() -> Error {
    Error::Engine("the engine has stopped".into())
}

/// Waits for the batch in flight: a process that exits under a running back end crashes.
impl Drop for Engine {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.running.take() {
            drop(requests);
            // A panic there has already been reported, to each caller and on stderr.
            let _ = thread.join();
        }
    }
}
