//! Steps that recur in translating a framework's request.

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

/// A document as a message. It joins any user turn beside it.
pub fn user_data(data: Untrusted) -> Message {
    Message::User { parts: vec![Part::Data(data)] }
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
