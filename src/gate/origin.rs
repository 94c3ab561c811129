//! Where a call's values can be found in the conversation.

use std::fmt;

use serde_json::Value;

use crate::{Conversation, Message, Part};

/// One value in a call's arguments.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Argument {
    /// Its place, such as `to` or `items[0].name`.
    pub path: String,
    /// A string, number or boolean.
    pub value: Value,
    /// Every place where it was found. Empty means nowhere: the model composed it.
    pub origins: Vec<Origin>,
}

/// A place where a value appears, ignoring case. A hint: an attacker can reuse the user's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The user's words or the system prompt.
    User,
    /// Untrusted data, by its source or the name of its tool.
    Data(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("the user's words"),
            Self::Data(source) => write!(f, "untrusted data ({source})"),
        }
    }
}

pub(super) fn trace(chat: &Conversation, arguments: &Value) -> Vec<Argument> {
    let mut places = Vec::new();
    for message in chat.messages() {
        for part in message.parts() {
            places.push(match part {
                Part::Instruction(text) => (Origin::User, text.to_lowercase()),
                Part::Data(data) => {
                    (Origin::Data(data.source_name().unwrap_or("a document").into()), data.region_text().to_lowercase())
                }
            });
        }
        if let Message::Tool { call_id, result } = message {
            let tool = chat.calls().rfind(|call| call.id == *call_id).map_or("a tool", |call| &call.name);
            places
                .push((Origin::Data(result.source_name().unwrap_or(tool).into()), result.region_text().to_lowercase()));
        }
    }
    let mut leaves = Vec::new();
    collect_leaves(String::new(), arguments, &mut leaves);
    let locate = |(path, value): (String, &Value)| {
        let needle = value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim().to_lowercase();
        let mut origins = Vec::new();
        for (origin, text) in &places {
            if !origins.contains(origin) && has_whole(text, &needle) {
                origins.push(origin.clone());
            }
        }
        Argument { path, value: value.clone(), origins }
    };
    leaves.into_iter().map(locate).collect()
}

/// So that `10` is not credited to a user who wrote `100`, nor `ann@x.example` to `joann@x.example`.
fn has_whole(text: &str, needle: &str) -> bool {
    let whole = |(start, _): (usize, &str)| {
        let word = |c: char| c.is_ascii_alphanumeric();
        !text[..start].ends_with(word) && !text[start + needle.len()..].starts_with(word)
    };
    !needle.is_empty() && text.match_indices(needle).any(whole)
}

fn collect_leaves<'a>(path: String, value: &'a Value, leaves: &mut Vec<(String, &'a Value)>) {
    match value {
        Value::Null => {}
        Value::Array(items) => {
            (0..).zip(items).for_each(|(index, item)| collect_leaves(format!("{path}[{index}]"), item, leaves))
        }
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            fields.iter().for_each(|(key, field)| collect_leaves(format!("{path}{dot}{key}"), field, leaves));
        }
        leaf => leaves.push((path, leaf)),
    }
}
