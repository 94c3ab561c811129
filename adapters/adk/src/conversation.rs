//! ADK's contents as a conversation. A part's kind decides its trust before its role does.

use adk_core::{Content, EmbeddedResource, FunctionResponseData, Part};
use ltbd::{Conversation, Message, Result, ToolCall, Untrusted};
use ltbd_adapter::{UNREADABLE, as_text, system_prompt, unsupported, user_data, user_words};
use serde_json::{Value, json};

pub(crate) fn translate(contents: impl IntoIterator<Item = Content>) -> Result<Conversation> {
    let mut messages = Vec::new();
    for Content { role, parts } in contents {
        let others = match role.as_str() {
            "model" | "assistant" => assistant(parts, &mut messages),
            _ => parts,
        };
        for part in others {
            messages.push(message(&role, part)?);
        }
    }
    Ok(messages.into_iter().collect())
}

/// Adds the parts that a model writes as one turn, and returns the rest.
fn assistant(parts: Vec<Part>, messages: &mut Vec<Message>) -> Vec<Part> {
    let (mut text, mut reasoning, mut calls, mut others) = (String::new(), String::new(), Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::Text { text: piece } => text.push_str(&piece),
            Part::Thinking { thinking, .. } => reasoning.push_str(&thinking),
            Part::FunctionCall { name, args, id, .. } => {
                calls.push(ToolCall { id: id.unwrap_or_else(|| name.clone()), name, arguments: args });
            }
            other => others.push(other),
        }
    }
    if !(text.is_empty() && reasoning.is_empty() && calls.is_empty()) {
        messages.push(Message::Assistant { text, reasoning, calls });
    }
    others
}

fn message(role: &str, part: Part) -> Result<Message> {
    let file = |text: Option<&str>, uri: Option<String>| {
        let data = Untrusted::new(text.ok_or_else(|| unsupported("files that are not text", "pass their text"))?);
        Ok(user_data(uri.into_iter().fold(data, Untrusted::source)))
    };
    match part {
        Part::Text { text } => Ok(match role {
            "system" => system_prompt(text),
            "user" => user_words(text),
            _ => user_data(Untrusted::new(text)),
        }),
        Part::FunctionResponse { function_response, id, .. } => Ok(tool_result(id, function_response)),
        Part::InlineData { mime_type, data, uri, .. } => file(as_text(Some(&mime_type), &data), uri),
        Part::EmbeddedResource { resource: EmbeddedResource::Text(page) } => file(Some(&page.text), Some(page.uri)),
        Part::EmbeddedResource { resource: EmbeddedResource::Blob(blob) } => {
            file(as_text(blob.mime_type.as_deref(), &blob.data), Some(blob.uri))
        }
        Part::FileData { .. } => Err(unsupported("a file by its address", "fetch it and pass its text")),
        other => Ok(user_data(Untrusted::new(json!(other).to_string()))),
    }
}

fn tool_result(id: Option<String>, result: FunctionResponseData) -> Message {
    let mut pieces = vec![match result.response {
        Value::String(text) => text,
        other => other.to_string(),
    }];
    let attached = result.inline_data.iter().map(|file| as_text(Some(&file.mime_type), &file.data));
    pieces.extend(attached.map(|text| text.unwrap_or(UNREADABLE).to_owned()));
    pieces.extend(result.file_data.into_iter().map(|file| file.file_uri));
    Message::Tool { call_id: id.unwrap_or(result.name), result: Untrusted::new(pieces.join("\n")) }
}
