//! The guard's replies and errors as ADK's.

use adk_core::{AdkError, Content, ErrorCategory, ErrorComponent, FinishReason, LlmResponse, Part, UsageMetadata};
use ltbd::{Error, Event, Finish, Reply, ToolCall};

/// One event of a stream. ADK joins the chunks, so the last one does not repeat the text.
pub(crate) fn chunk(event: Event) -> LlmResponse {
    let partial = |part| LlmResponse { content: Some(content(vec![part])), partial: true, ..LlmResponse::default() };
    match event {
        Event::Text(text) => partial(Part::Text { text }),
        Event::Reasoning(text) => partial(thinking(text)),
        Event::Done(reply) => last(Vec::new(), *reply),
    }
}

pub(crate) fn whole(reply: Reply) -> LlmResponse {
    let said = |text: &String| (!text.is_empty()).then(|| text.clone());
    let parts = [said(&reply.reasoning).map(thinking), said(&reply.text).map(Part::text_part)];
    last(parts.into_iter().flatten().collect(), reply)
}

fn last(mut parts: Vec<Part>, Reply { calls, finish, usage, .. }: Reply) -> LlmResponse {
    parts.extend(calls.into_iter().map(|ToolCall { id, name, arguments }| Part::FunctionCall {
        name,
        args: arguments,
        id: Some(id),
        thought_signature: None,
    }));
    LlmResponse {
        content: Some(content(parts)),
        usage_metadata: Some(UsageMetadata {
            prompt_token_count: usage.prompt_tokens as i32,
            candidates_token_count: usage.completion_tokens as i32,
            total_token_count: (usage.prompt_tokens + usage.completion_tokens) as i32,
            cache_read_input_token_count: Some(usage.cached_tokens as i32),
            ..UsageMetadata::default()
        }),
        finish_reason: Some(match finish {
            Finish::Stop => FinishReason::Stop,
            Finish::Length => FinishReason::MaxTokens,
        }),
        turn_complete: true,
        ..LlmResponse::default()
    }
}

fn content(parts: Vec<Part>) -> Content {
    Content { role: "model".into(), parts }
}

fn thinking(thinking: String) -> Part {
    Part::Thinking { thinking, signature: None }
}

pub(crate) fn adk_error(error: Error) -> AdkError {
    let (category, code) = match error {
        Error::ContextOverflow { .. } => (ErrorCategory::InvalidInput, "model.ltbd.context_length_exceeded"),
        Error::InvalidInput(_) | Error::Template(_) => (ErrorCategory::InvalidInput, "model.ltbd.invalid_request"),
        _ => (ErrorCategory::Internal, "model.ltbd.failed"),
    };
    AdkError::new(ErrorComponent::Model, category, code, error.to_string()).with_source(error)
}
