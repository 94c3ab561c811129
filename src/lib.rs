//! A guard between an agent's tool-call loop and a local llama.cpp model.
//!
//! Tool output, web pages and documents reach the model between trained delimiter vectors that no
//! text can produce, so it reads them but does not obey them.
//!
//! ```no_run
//! use ltbd::{Conversation, Guard, Untrusted};
//!
//! # async fn run(page: String) -> ltbd::Result<()> {
//! let guard = Guard::load("smollm2-1.7b").await?;
//! let chat = Conversation::new()
//!     .user("When is the invoice due?")
//!     .data(Untrusted::new(page).source("https://billing.example/invoice"));
//! println!("{}", guard.chat(&chat).await?.text);
//! # Ok(()) }
//! ```
//!
//! | Layer | What it gives | Kind |
//! |---|---|---|
//! | Seal | No content can become a special token or a delimiter | certain |
//! | Delimiters | The model does not obey sealed text | statistical |
//! | [Gate](gate) | After untrusted data, a call with effects needs approval | certain, given true declarations |
//!
//! [`Agent`] runs tools for you. To keep your own loop, pass tools in [`Options`] to
//! [`Guard::chat_with`], and add results with [`Conversation::push_result`].
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `hub` (default) | Named models and Hugging Face references |
//! | `documents` | HTML and PDF as [`Untrusted`] text |
//! | `eval`, `train` | Measuring and training packs |
//! | `testing` | Scripted replies |
//! | `cuda`, `metal`, `vulkan` | GPU back ends; Apple silicon always has Metal |

mod agent;
mod conversation;
#[cfg(feature = "eval")]
mod corpus;
pub mod danger;
mod dialect;
#[cfg(feature = "documents")]
mod documents;
mod engine;
mod error;
#[cfg(feature = "eval")]
pub mod eval;
mod files;
#[cfg(any(feature = "fuzzing", test))]
#[cfg_attr(not(test), allow(dead_code, unused_imports))]
mod fixtures;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
pub mod gate;
mod guard;
mod json;
mod llama;
pub mod models;
#[cfg(feature = "eval")]
mod network;
mod options;
mod pack;
mod prompt;
mod reply;
mod schema;
#[cfg(any(feature = "testing", test))]
pub mod testing;
mod tool;
#[cfg(feature = "train")]
pub mod train;
mod untrusted;

pub use async_trait::async_trait;

pub use agent::{Agent, AgentEvent, Outcome, Run, RunEnd, Tool, ToolError, tool};
pub use conversation::{Conversation, Message, Part};
pub use error::{Error, Result};
pub use guard::{Guard, GuardBuilder, ReplyStream};
pub use options::{Options, Sampling, ToolChoice};
pub use pack::{Pack, StoredPack};
pub use prompt::{Arrangement, Layout, Prompt, Region, RegionKind, Shortened};
pub use reply::{Event, Finish, Protection, Reason, Reply, Usage, Withheld};
pub use tool::{Access, ToolCall, ToolSpec};
pub use untrusted::Untrusted;

/// The GGUF architectures that packs can be trained for.
const TRAINABLE: [&str; 7] = ["llama", "smollm3", "qwen2", "qwen3", "gemma3", "phi3", "granite"];
