//! What the adapters for agent frameworks share.
//!
//! A framework says nothing about what its tools can do, and has no place for a call that must not
//! run. [`Guarded`] supplies the first from a list of names, and reports the second in the reply.
//! Each adapter re-exports it, so only the author of an adapter depends on this crate.

mod guarded;
mod notice;
mod translate;

pub use guarded::{Events, Guarded};
pub use notice::notice;
pub use translate::{
    Declaration, UNREADABLE, as_text, call_from_text, system_prompt, unsupported, user_data, user_words, with_metadata,
};
