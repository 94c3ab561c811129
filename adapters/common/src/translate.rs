//! Steps that recur in translating a framework's request.

use std::fmt::Display;

use ltbd::{Error, Message, Part, ToolCall, Untrusted};
use serde_json::{Map, Value};

/// A tool as a framework declares it, with nothing about its effects.
#[derive(Clone, Debug)]
pub struct Declaration {
    /// The name that the model calls it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments, if it takes any.
    pub parameters: Option<Value>,
}

/// Stands for an image or other binary content in a tool's result. Refusing it would let any tool end the run.
pub const UNREADABLE: &str = "(content that is not text, and cannot be shown)";

/// The user's words as a message. It joins any user turn beside it.
pub fn user_words(text: impl Into<String>) -> Message {
    Message::User { parts: vec![Part::Instruction(text.into())] }
}

/// A system prompt as a message.
pub fn system_prompt(text: impl Into<String>) -> Message {
    Message::System { parts: vec![Part::Instruction(text.into())] }
}

/// A document as a message. It joins any user turn beside it.
pub fn user_data(data: Untrusted) -> Message {
    Message::User { parts: vec![Part::Data(data)] }
}

/// A document's text under a line for each item of its metadata, all of it untrusted.
pub fn with_metadata(text: &str, metadata: impl IntoIterator<Item = (impl Display, impl Display)>) -> Untrusted {
    let mut lines: Vec<_> = metadata.into_iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
    lines.sort();
    Untrusted::new(lines.concat() + text)
}

/// An earlier call whose arguments were stored as text. Another model may have written something
/// other than a JSON object, which counts as no arguments.
pub fn call_from_text(id: &str, name: &str, arguments: &str) -> ToolCall {
    let arguments: Map<_, _> = serde_json::from_str(arguments).unwrap_or_default();
    ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() }
}

/// The refusal of an input or option, with what to do instead.
pub fn unsupported(what: &str, remedy: &str) -> Error {
    Error::InvalidInput(format!("ltbd does not support {what}; {remedy}"))
}

/// A file's text, unless it is binary or media.
pub fn as_text<'a>(mime_type: Option<&str>, bytes: &'a [u8]) -> Option<&'a str> {
    // These can be valid UTF-8 and still mean nothing as text.
    let media = ["image/", "audio/", "video/", "application/pdf"];
    let is_media = mime_type.is_some_and(|mime_type| media.iter().any(|start| mime_type.starts_with(start)));
    str::from_utf8(bytes).ok().filter(|_| !is_media)
}
