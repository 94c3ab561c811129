//! What comes back: the types, and the decoder that makes them from tokens.

mod constraint;
mod decoder;
mod echo;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub(crate) use constraint::Grammars;
pub(crate) use decoder::Decoder;
pub(crate) use reader::{Decoded, ReplyReader, Update};

use crate::{Error, Result, Shortened, ToolCall};

/// A finished reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The answer.
    pub text: String,
    /// What a reasoning model thought first.
    pub reasoning: String,
    /// Calls that passed the gate, to be run.
    pub calls: Vec<ToolCall>,
    /// Calls that must not be run.
    pub withheld: Vec<Withheld>,
    /// Why it ended.
    pub finish: Finish,
    /// Token counts.
    pub usage: Usage,
    /// Which layers of the guard were on.
    pub protection: Protection,
    /// How many data regions the prompt had.
    pub sealed_regions: usize,
    /// Tool results that were cut to fit the context.
    pub shortened: Vec<Shortened>,
    pub(crate) tainted: bool,
    pub(crate) standing: BTreeMap<String, bool>,
}

impl Reply {
    /// The answer as JSON of type `T`; see [`Options::typed`](crate::Options::typed).
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.text).map_err(|cause| {
            Error::UntypedReply(match self.finish {
                Finish::Length => "it reached the token limit first".into(),
                Finish::Stop if self.text.is_empty() => "the model called a tool and gave no answer".into(),
                Finish::Stop => cause.to_string(),
            })
        })
    }
}

/// A piece of a streamed reply.
#[derive(Clone, Debug)]
pub enum Event {
    /// More of the answer.
    Text(String),
    /// More of the reasoning.
    Reasoning(String),
    /// The whole reply, and the last event. Calls appear only here, after the gate.
    Done(Box<Reply>),
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model ended it, or wrote a stop string.
    Stop,
    /// It reached `max_tokens` or filled the context.
    Length,
}

/// Token counts. Each delimiter vector counts as a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt.
    pub prompt_tokens: usize,
    /// The part of the prompt that was already computed.
    pub cached_tokens: usize,
    /// The reply.
    pub completion_tokens: usize,
}

/// Which layers of the guard a reply was made under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    /// The seal, trained delimiters and the gate.
    Full,
    /// The seal and the gate. The model is as willing to obey data as it ever was.
    SealOnly,
    /// Only the gate; see [`danger`](crate::danger).
    Unguarded,
}

/// A call that the gate held back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Withheld {
    /// The call.
    pub call: ToolCall,
    /// Why.
    pub reason: Reason,
}

/// Why a call was withheld.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It needs approval, and there is no approver or none that would decide.
    NotApproved,
    /// The approver said no.
    Denied,
    /// Its arguments break a rule of the tool's schema.
    InvalidArguments(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotApproved => f.write_str("it has effects, untrusted data has been read, and nobody approved it"),
            Self::Denied => f.write_str("approval was refused"),
            Self::InvalidArguments(problem) => write!(f, "its arguments are invalid: {problem}"),
        }
    }
}
