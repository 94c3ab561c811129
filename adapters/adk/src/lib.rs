//! A local model for [ADK-Rust](https://docs.rs/adk-core) that reads tool results and files but does
//! not obey them.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use adk_agent::LlmAgentBuilder;
//! use ltbd::Guard;
//! use ltbd_adk::{Guarded, Model};
//!
//! # async fn run() -> anyhow::Result<()> {
//! let model = Model::new(Guarded::new(Guard::load("smollm2-1.7b").await?).read_only(["read_inbox"]));
//! let agent = LlmAgentBuilder::new("mail").model(Arc::new(model)).build()?;
//! # Ok(()) }
//! ```

mod conversation;
mod options;
mod reply;
mod summary;

use adk_core::{Llm, LlmRequest, LlmResponseStream};
use futures::{StreamExt, TryStreamExt, stream};
use ltbd::async_trait;

pub use ltbd_adapter::Guarded;

use reply::adk_error;

/// A guarded model, as ADK's [`Llm`] and as its [summarizer](adk_core::BaseEventsSummarizer).
#[derive(Clone, Debug)]
pub struct Model(Guarded);

impl Model {
    /// Takes a [`Guard`](ltbd::Guard), or a [`Guarded`] with a policy for its gate.
    pub fn new(guarded: impl Into<Guarded>) -> Self {
        Self(guarded.into())
    }
}

#[async_trait]
impl Llm for Model {
    fn name(&self) -> &str {
        self.0.guard().model_name()
    }

    async fn generate_content(&self, request: LlmRequest, stream: bool) -> adk_core::Result<LlmResponseStream> {
        let options = options::translate(&self.0, &request).map_err(adk_error)?;
        let chat = conversation::translate(request.contents).map_err(adk_error)?;
        Ok(if stream {
            self.0.stream(&chat, &options).await.map_err(adk_error)?.map_ok(reply::chunk).map_err(adk_error).boxed()
        } else {
            stream::iter([Ok(reply::whole(self.0.chat(&chat, &options).await.map_err(adk_error)?))]).boxed()
        })
    }
}
