//! An OpenAI-compatible HTTP server in front of an [`ltbd::Guard`]; `ltbd serve` is this crate.
//!
//! Tool results, `documents`, content parts with `"untrusted": true` and the retrieved text of
//! common desktop clients are sealed. After untrusted data, tool calls need approval and images in
//! the reply are made inert.
//!
//! ```no_run
//! use ltbd::{Guard, gate::AllowTools};
//! use ltbd_openai::{Endpoint, Server};
//!
//! # async fn run() -> anyhow::Result<()> {
//! let endpoint = Endpoint::bind("127.0.0.1:8484".parse()?, None).await?;
//! let server = Server::new(Guard::load("smollm2-1.7b").await?).approver(AllowTools::new(["search_*"])?);
//! server.serve(endpoint, std::future::pending()).await?;
//! # Ok(()) }
//! ```
//!
//! Each completion logs one `tracing` line at `INFO`, which holds counts and never content.

mod access;
mod completions;
mod endpoint;
mod error;
mod images;
mod markers;
mod refusal;
mod request;
mod response;
mod server;

pub use endpoint::Endpoint;
pub use error::Error;
pub use markers::Marker;
pub use server::Server;
