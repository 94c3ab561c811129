//! rig's history and documents as a conversation, part by part.

use std::sync::Arc;

use ltbd::{Conversation, Error, Message, Part, Result, ToolCall, Untrusted};
use ltbd_adapter::{UNREADABLE, system_prompt, unsupported, user_data, with_metadata};
use rig_core::completion::Document;
use rig_core::message::{self as rig, AssistantContent, DocumentData, ToolResultContent, UserContent};

use crate::memory;

/// How a summary starts in a history that was stored under rig 0.44.
const SUMMARY_HEADER: &str = "[Conversation summary so far]";

pub(crate) fn translate(history: Vec<Arc<rig::Message>>, documents: &[Document]) -> Result<Conversation> {
    let mut messages = Vec::new();
    for (index, message) in history.into_iter().enumerate() {
        match Arc::unwrap_or_clone(message) {
            rig::Message::System { content } if index == 0 && !content.starts_with(SUMMARY_HEADER) => {
                messages.push(system_prompt(content));
            }
            // Programs put summaries in later system messages, and those may repeat any tool's output.
            rig::Message::System { content } => messages.push(user_data(Untrusted::new(content))),
            rig::Message::User { content } => {
                messages.extend(content.into_iter().map(user_part).collect::<Result<Vec<_>>>()?);
            }
            rig::Message::Assistant(turn) => messages.push(assistant(turn.content)?),
        }
    }
    // Just before the latest question, which keeps them in one place through that question's calls.
    let is_question =
        |message: &Message| matches!(message, Message::User { parts } if matches!(parts[..], [Part::Instruction(_)]));
    let place = messages.iter().rposition(is_question).unwrap_or(messages.len());
    messages.splice(place..place, documents.iter().map(retrieved));
    Ok(messages.into_iter().collect())
}

fn retrieved(Document { id, text, additional_props }: &Document) -> Message {
    user_data(with_metadata(text, additional_props).source(id))
}

fn user_part(part: UserContent) -> Result<Message> {
    match part {
        UserContent::Text(text) => Ok(memory::user_text(text.text)),
        UserContent::ToolResult(result) => Ok(tool_result(result)),
        UserContent::Document(rig::Document { data: DocumentData::Text(text), .. }) => {
            Ok(user_data(Untrusted::new(text)))
        }
        UserContent::Document(_) => Err(unsupported("a document as bytes or a link", "pass its text")),
        UserContent::Image(_) | UserContent::Audio(_) | UserContent::Video(_) => Err(media()),
    }
}

fn tool_result(result: rig::ToolResult) -> Message {
    let piece = |content| match content {
        ToolResultContent::Text(text) => text.text,
        ToolResultContent::Json { value } => value.to_string(),
        ToolResultContent::Image(_) => UNREADABLE.into(),
    };
    let text = result.content.into_iter().map(piece).collect::<Vec<_>>().join("\n");
    let text = if result.is_error { format!("Error: {text}") } else { text };
    Message::Tool { call_id: result.call.wire().into_owned(), result: Untrusted::new(text) }
}

fn assistant(content: Vec<AssistantContent>) -> Result<Message> {
    let (mut text, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
    for block in content {
        match block {
            AssistantContent::Text(more) => text.push_str(&more.text),
            AssistantContent::Reasoning(more) => reasoning.push_str(&more.text),
            AssistantContent::ToolCall(rig::ToolCall { id, function, .. }) => calls.push(ToolCall {
                id: id.wire().into_owned(),
                name: function.name.to_string(),
                arguments: function.arguments.into(),
            }),
            _ => return Err(media()),
        }
    }
    Ok(Message::Assistant { text, reasoning, calls })
}

fn media() -> Error {
    unsupported("images, audio or video", "send text")
}
