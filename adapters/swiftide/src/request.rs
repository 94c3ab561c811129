//! Swiftide's messages and tools as the guard's.

use ltbd::{Conversation, Message, Options, Result, Untrusted};
use ltbd_adapter::{Declaration, Guarded, as_text, call_from_text, system_prompt, unsupported, user_data, user_words};
use swiftide_core::chat_completion::{
    ChatCompletionRequest, ChatMessage, ChatMessageContentPart as ContentPart, ChatMessageContentSource as Source,
    ToolCall,
};

pub(crate) fn translate(guarded: &Guarded, request: &ChatCompletionRequest) -> Result<(Conversation, Options)> {
    let tools = request.tools_spec().iter().map(|tool| Declaration {
        name: tool.name.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters_schema.clone().map(Into::into),
    });
    let call = |call: &ToolCall| call_from_text(call.id(), call.name(), call.args().unwrap_or_default());
    let (mut chat, mut reasoning) = (Conversation::new(), Vec::new());
    for message in request.messages() {
        match message {
            ChatMessage::System(text) => chat.push(system_prompt(text)),
            ChatMessage::User(text) => chat.push(user_words(text)),
            ChatMessage::UserWithParts(parts) => {
                for part in parts {
                    chat.push(user_part(part)?);
                }
            }
            // It belongs to the reply that follows.
            ChatMessage::Reasoning(item) => reasoning.extend(item.content.clone().unwrap_or_default()),
            ChatMessage::Assistant(text, calls) => chat.push(Message::Assistant {
                text: text.clone().unwrap_or_default(),
                reasoning: std::mem::take(&mut reasoning).join("\n"),
                calls: calls.iter().flatten().map(call).collect(),
            }),
            ChatMessage::ToolOutput(call, output) => {
                chat.push(Message::Tool { call_id: call.id().into(), result: Untrusted::new(output.to_string()) });
            }
            ChatMessage::Summary(text) => {
                chat.push(user_data(Untrusted::new(text).source("summary of the conversation so far")));
            }
        }
    }
    Ok((chat, guarded.options(tools)))
}

fn user_part(part: &ContentPart) -> Result<Message> {
    match part {
        ContentPart::Text { text } => Ok(user_words(text)),
        ContentPart::Document { source: Source::Bytes { data, media_type }, name, .. } => {
            let text = as_text(media_type.as_deref(), data);
            let text = text.ok_or_else(|| unsupported("documents that are not text", "pass their text"))?;
            Ok(user_data(name.iter().fold(Untrusted::new(text), Untrusted::source)))
        }
        ContentPart::Document { .. } => Err(unsupported("a document by its address", "fetch it and pass its text")),
        ContentPart::Image { .. } | ContentPart::Audio { .. } | ContentPart::Video { .. } => {
            Err(unsupported("images, audio or video", "send text"))
        }
    }
}
