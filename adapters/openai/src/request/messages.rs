//! `messages` and `documents`: which text is instruction, and which is data.

use ltbd::{Conversation, Part, ToolCall, Untrusted};
use serde::Deserialize;
use serde_json::Value;

use crate::markers::{self, Marker};
use crate::refusal::Refusal;

/// Messages, content parts, calls and documents together. No context holds this many.
const MOST_PIECES: usize = 20_000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Function,
}

#[derive(Deserialize)]
pub(super) struct Message {
    role: Role,
    #[serde(default)]
    content: Value,
    untrusted: Option<bool>,
    name: Option<String>,
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
    function_call: Option<Function>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: Value,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    Text { text: String, untrusted: Option<bool> },
    Refusal { refusal: String },
}

#[derive(Deserialize)]
pub(super) struct Document {
    title: Option<String>,
    text: String,
}

pub(super) fn conversation(
    messages: Vec<Message>,
    documents: Vec<Document>,
    markers: &[Marker],
) -> Result<Conversation, Refusal> {
    if messages.is_empty() {
        return Err(Refusal::invalid("messages", "there must be at least one"));
    }
    if messages.iter().map(Message::pieces).sum::<usize>() + documents.len() > MOST_PIECES {
        let problem = format!("at most {MOST_PIECES} messages, content parts, calls and documents are allowed");
        return Err(Refusal::invalid("messages", problem));
    }
    let translate =
        |(index, message): (usize, Message)| message.translate(&format!("messages[{index}].content"), markers);
    let mut messages = messages.into_iter().enumerate().map(translate).collect::<Result<Vec<_>, _>>()?;
    if !documents.is_empty() {
        // They join the latest user turn, where they stay while the model calls tools about them.
        let latest = messages.iter().rposition(|message| matches!(message, ltbd::Message::User { .. }));
        let parts = documents.into_iter().map(Document::into_part).collect();
        messages.insert(latest.map_or(messages.len(), |index| index + 1), ltbd::Message::User { parts });
    }
    Ok(messages.into_iter().collect())
}

impl Message {
    fn pieces(&self) -> usize {
        self.content.as_array().map_or(0, Vec::len).max(1) + self.tool_calls.as_ref().map_or(0, Vec::len)
    }

    fn translate(self, param: &str, markers: &[Marker]) -> Result<ltbd::Message, Refusal> {
        let parts = parts(self.content, self.untrusted == Some(true), matches!(self.role, Role::Assistant), param)?;
        Ok(match self.role {
            Role::System | Role::Developer => ltbd::Message::System { parts: markers::split(markers, parts) },
            Role::User => ltbd::Message::User { parts: markers::split(markers, parts) },
            Role::Tool | Role::Function => {
                let call_id = self.tool_call_id.or(self.name).unwrap_or_default();
                ltbd::Message::Tool { call_id, result: Untrusted::new(joined(&parts)) }
            }
            Role::Assistant if parts.iter().any(|part| matches!(part, Part::Data(_))) => {
                return Err(Refusal::unsupported(param, "an assistant turn cannot be sealed; send it as a user part"));
            }
            Role::Assistant => {
                let legacy = self.function_call.map(|function| Call { id: None, function });
                let calls = self.tool_calls.into_iter().flatten().chain(legacy).map(Call::translate).collect();
                let reasoning = self.reasoning_content.unwrap_or_default();
                ltbd::Message::Assistant { text: joined(&parts), reasoning, calls }
            }
        })
    }
}

fn parts(content: Value, all_untrusted: bool, is_assistant: bool, param: &str) -> Result<Vec<Part>, Refusal> {
    let part = |text: String, untrusted: bool| {
        if untrusted || all_untrusted { Part::Data(Untrusted::new(text)) } else { Part::Instruction(text) }
    };
    let read = |(index, item): (usize, Value)| match ContentPart::deserialize(item) {
        Ok(ContentPart::Text { text, untrusted }) => Ok(part(text, untrusted == Some(true))),
        Ok(ContentPart::Refusal { refusal }) => Ok(part(refusal, !is_assistant)),
        Err(cause) => {
            Err(Refusal::unsupported(&format!("{param}[{index}]"), format!("only text parts are supported: {cause}")))
        }
    };
    match content {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![part(text, false)]),
        Value::Array(items) => items.into_iter().enumerate().map(read).collect(),
        _ => Err(Refusal::invalid(param, "expected a string or a list of text parts")),
    }
}

fn joined(parts: &[Part]) -> String {
    let texts = parts.iter().map(|part| match part {
        Part::Instruction(text) => text.as_str(),
        Part::Data(data) => data.expose_untrusted(),
    });
    texts.collect::<Vec<_>>().join("\n")
}

impl Call {
    fn translate(self) -> ToolCall {
        let Function { name, arguments } = self.function;
        let text = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        // A legacy `function` result names its tool, and has no id.
        ltbd_adapter::call_from_text(self.id.as_ref().unwrap_or(&name), &name, &text)
    }
}

impl Document {
    fn into_part(self) -> Part {
        Part::Data(self.title.into_iter().fold(Untrusted::new(self.text), Untrusted::source))
    }
}
