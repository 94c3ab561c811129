//! A local model for [Swiftide](https://docs.rs/swiftide) that reads tool output and retrieved
//! documents but does not obey them.
//!
//! ```no_run
//! use ltbd::Guard;
//! use ltbd_swiftide::{Guarded, Model};
//!
//! # async fn run() -> anyhow::Result<()> {
//! let model = Model::new(Guarded::new(Guard::load("smollm2-1.7b").await?).read_only(["read_inbox", "stop"]));
//! swiftide_agents::Agent::builder().llm(&model).build()?.query("What is new?").await?;
//! # Ok(()) }
//! ```
//!
//! In a query pipeline, end with [`SealedAnswer`].

mod answer;
mod model;
mod request;

pub use answer::SealedAnswer;
pub use ltbd_adapter::Guarded;
pub use model::Model;
