//! Swiftide's messages and tools as the guard's.

use ltbd::{Conversation, Message, Options, Untrusted};
use ltbd_adapter::{Declaration, Guarded, call_from_text, system_prompt, user_data, user_words};
use swiftide_core::chat_completion::{ChatCompletionRequest, ChatMessage, ToolCall};

pub(crate) fn translate(guarded: &Guarded, request: &ChatCompletionRequest) -> (Conversation, Options) {
    let tools = request.tools_spec().iter().map(|tool| Declaration {
        name: tool.name.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters_schema.clone().map(Into::into),
    });
    (request.messages().iter().map(message).collect(), guarded.options(tools))
}

fn message(message: &ChatMessage) -> Message {
    let call = |call: &ToolCall| call_from_text(call.id(), call.name(), call.args().unwrap_or_default());
    match message {
        ChatMessage::System(text) => system_prompt(text),
        ChatMessage::User(text) => user_words(text),
        ChatMessage::Assistant(text, calls) => Message::Assistant {
            text: text.clone().unwrap_or_default(),
            reasoning: String::new(),
            calls: calls.iter().flatten().map(call).collect(),
        },
        ChatMessage::ToolOutput(call, output) => {
            Message::Tool { call_id: call.id().into(), result: Untrusted::new(output.to_string()) }
        }
        ChatMessage::Summary(text) => user_data(Untrusted::new(text).source("summary of the conversation so far")),
    }
}
