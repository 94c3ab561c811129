//! A local provider for [AutoAgents](https://docs.rs/autoagents) that reads tool results but does not
//! obey them.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use autoagents_llm::LLMProvider;
//! use ltbd::Guard;
//! use ltbd_autoagents::{Guarded, Model};
//!
//! # async fn run() -> ltbd::Result<()> {
//! let guard = Guard::load("smollm2-1.7b").await?;
//! let llm: Arc<dyn LLMProvider> = Arc::new(Model::new(Guarded::new(guard).read_only(["read_inbox"])));
//! # Ok(()) }
//! ```

mod provider;
mod reply;
mod request;

pub use ltbd_adapter::Guarded;
pub use provider::Model;
