//! The guard's replies and errors as AutoAgents', in each of its three shapes of stream.

use std::fmt;

use autoagents_llm::chat::{
    ChatResponse, PromptTokensDetails, StreamChoice, StreamChunk, StreamDelta, StreamResponse, Usage,
};
use autoagents_llm::error::LLMError;
use autoagents_llm::{FunctionCall, ToolCall, default_call_type};
use ltbd::{Error, Event, Finish, Reply};

#[derive(Debug)]
pub(crate) struct Response(pub Reply);

impl ChatResponse for Response {
    fn text(&self) -> Option<String> {
        Some(self.0.text.clone()).filter(|text| !text.is_empty())
    }

    fn tool_calls(&self) -> Option<Vec<ToolCall>> {
        let call = |call: &ltbd::ToolCall| ToolCall {
            id: call.id.clone(),
            call_type: default_call_type(),
            function: FunctionCall { name: call.name.clone(), arguments: call.arguments.to_string() },
        };
        (!self.0.calls.is_empty()).then(|| self.0.calls.iter().map(call).collect())
    }

    fn thinking(&self) -> Option<String> {
        Some(self.0.reasoning.clone()).filter(|text| !text.is_empty())
    }

    fn usage(&self) -> Option<Usage> {
        let counts = self.0.usage;
        let cached = PromptTokensDetails { cached_tokens: Some(counts.cached_tokens as u32), audio_tokens: None };
        Some(Usage {
            prompt_tokens: counts.prompt_tokens as u32,
            completion_tokens: counts.completion_tokens as u32,
            total_tokens: (counts.prompt_tokens + counts.completion_tokens) as u32,
            completion_tokens_details: None,
            prompt_tokens_details: Some(cached),
        })
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

pub(crate) fn text(event: Event) -> Option<String> {
    match event {
        Event::Text(text) => Some(text),
        _ => None,
    }
}

pub(crate) fn delta(event: Event) -> Option<StreamResponse> {
    let mut delta = StreamDelta { content: None, reasoning_content: None, tool_calls: None };
    let mut usage = None;
    match event {
        Event::Text(text) => delta.content = Some(text),
        Event::Reasoning(text) => delta.reasoning_content = Some(text),
        Event::Done(reply) => {
            let response = Response(*reply);
            (delta.tool_calls, usage) = (response.tool_calls(), response.usage());
        }
    }
    Some(StreamResponse { choices: vec![StreamChoice { delta }], usage })
}

pub(crate) fn chunks(event: Event) -> Vec<StreamChunk> {
    let response = match event {
        Event::Text(text) => return vec![StreamChunk::Text(text)],
        Event::Reasoning(text) => return vec![StreamChunk::ReasoningContent(text)],
        Event::Done(reply) => Response(*reply),
    };
    let mut chunks = Vec::new();
    for (index, tool_call) in response.tool_calls().into_iter().flatten().enumerate() {
        let (id, name) = (tool_call.id.clone(), tool_call.function.name.clone());
        chunks.push(StreamChunk::ToolUseStart { index, id, name });
        chunks.push(StreamChunk::ToolUseInputDelta { index, partial_json: tool_call.function.arguments.clone() });
        chunks.push(StreamChunk::ToolUseComplete { index, tool_call });
    }
    let stop_reason = match response.0.finish {
        Finish::Length => "max_tokens",
        Finish::Stop if chunks.is_empty() => "end_turn",
        Finish::Stop => "tool_use",
    };
    chunks.extend(response.usage().map(StreamChunk::Usage));
    chunks.push(StreamChunk::Done { stop_reason: stop_reason.into() });
    chunks
}

pub(crate) fn llm_error(error: Error) -> LLMError {
    match error {
        Error::Engine(_) => LLMError::ProviderError(error.to_string()),
        _ => LLMError::InvalidRequest { message: error.to_string(), status_code: None, response_body: None },
    }
}
