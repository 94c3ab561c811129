//! AutoAgents' messages and settings as the guard's.

use autoagents_llm::ToolCall;
use autoagents_llm::chat::{ChatMessage, ChatRole, MessageType, SamplingOverrides, StructuredOutputFormat, Tool};
use ltbd::{Conversation, Message, Options, Result, Untrusted};
use ltbd_adapter::{Declaration, Guarded, call_from_text, system_prompt, unsupported, user_data, user_words};

/// The arguments that the provider's many methods have in common.
pub(crate) struct Request<'a> {
    pub messages: &'a [ChatMessage],
    pub tools: Option<&'a [Tool]>,
    pub format: Option<StructuredOutputFormat>,
    pub sampling: Option<&'a SamplingOverrides>,
}

impl Request<'_> {
    pub fn translate(self, guarded: &Guarded) -> Result<(Conversation, Options)> {
        let mut chat = Conversation::new();
        for message in self.messages {
            push(&mut chat, message)?;
        }
        let mut options = guarded.options(self.tools.into_iter().flatten().map(|Tool { function, .. }| Declaration {
            name: function.name.clone(),
            description: function.description.clone(),
            parameters: Some(function.parameters.clone()),
        }));
        options.schema = self.format.and_then(|format| format.schema).or(options.schema);
        if let Some(&SamplingOverrides { temperature, top_p, max_tokens }) = self.sampling {
            options.sampling.temperature = temperature.unwrap_or(options.sampling.temperature);
            options.sampling.top_p = top_p.unwrap_or(options.sampling.top_p);
            options.max_tokens = max_tokens.map(|tokens| tokens as usize).or(options.max_tokens);
        }
        Ok((chat, options))
    }
}

fn push(chat: &mut Conversation, ChatMessage { role, message_type, content }: &ChatMessage) -> Result<()> {
    let assistant = |calls| Message::Assistant { text: content.clone(), reasoning: String::new(), calls };
    match message_type {
        MessageType::Text => chat.push(match role {
            ChatRole::System => system_prompt(content),
            ChatRole::User => user_words(content),
            ChatRole::Assistant => assistant(Vec::new()),
            ChatRole::Tool => user_data(Untrusted::new(content)),
        }),
        MessageType::ToolUse(calls) => {
            let call = |ToolCall { id, function, .. }: &_| call_from_text(id, &function.name, &function.arguments);
            chat.push(assistant(calls.iter().map(call).collect()));
        }
        MessageType::ToolResult(results) => {
            // A result reuses the type of a call, with its text in place of the arguments.
            for ToolCall { id, function, .. } in results {
                chat.push(Message::Tool { call_id: id.clone(), result: Untrusted::new(&function.arguments) });
            }
            if !content.is_empty() {
                chat.push(user_data(Untrusted::new(content)));
            }
        }
        _ => return Err(unsupported("images or PDFs", "pass their text in a message with the role `Tool`")),
    }
    Ok(())
}
