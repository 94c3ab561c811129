//! The model behind a Swiftide agent.

use futures::{StreamExt, TryStreamExt, future};
use ltbd::{Error, Event, Reply, async_trait};
use ltbd_adapter::Guarded;
use swiftide_core::chat_completion::errors::LanguageModelError;
use swiftide_core::chat_completion::{
    ChatCompletion, ChatCompletionRequest, ChatCompletionResponse, ChatCompletionStream, InputTokenDetails,
    ReasoningItem, ToolCall, Usage, UsageDetails,
};

use crate::request::translate;

/// A guarded model, as Swiftide's [`ChatCompletion`].
///
/// It is not a `SimplePrompt`, on purpose: that trait's callers paste documents into one string,
/// where they cannot be told from the instruction.
#[derive(Clone, Debug)]
pub struct Model(Guarded);

impl Model {
    /// Takes a [`Guard`](ltbd::Guard), or a [`Guarded`] with a policy for its gate.
    pub fn new(guarded: impl Into<Guarded>) -> Self {
        Self(guarded.into())
    }
}

#[async_trait]
impl ChatCompletion for Model {
    async fn complete(
        &self,
        request: &ChatCompletionRequest<'_>,
    ) -> Result<ChatCompletionResponse, LanguageModelError> {
        let (chat, options) = translate(&self.0, request).map_err(model_error)?;
        finished(ChatCompletionResponse::default(), self.0.chat(&chat, &options).await.map_err(model_error)?)
    }

    /// Each item is the whole response so far, with the newest piece as its delta.
    async fn complete_stream(&self, request: &ChatCompletionRequest<'_>) -> ChatCompletionStream {
        let events = async {
            let (chat, options) = translate(&self.0, request)?;
            self.0.stream(&chat, &options).await
        };
        let mut so_far = ChatCompletionResponse::default();
        let grow = move |event| {
            future::ready(match event {
                Event::Text(text) => Ok(Some(so_far.append_message_delta(Some(&text)).clone())),
                Event::Reasoning(_) => Ok(None),
                Event::Done(reply) => finished(so_far.clone(), *reply).map(Some),
            })
        };
        match events.await {
            Ok(events) => events.map_err(model_error).try_filter_map(grow).boxed(),
            Err(error) => model_error(error).into(),
        }
    }
}

fn finished(started: ChatCompletionResponse, reply: Reply) -> Result<ChatCompletionResponse, LanguageModelError> {
    let call =
        |call: ltbd::ToolCall| ToolCall::builder().id(call.id).name(call.name).args(call.arguments.to_string()).build();
    let calls: Vec<_> =
        reply.calls.into_iter().map(call).collect::<Result<_, _>>().map_err(LanguageModelError::permanent)?;
    let (prompt_tokens, completion_tokens) = (reply.usage.prompt_tokens as u32, reply.usage.completion_tokens as u32);
    let cached = InputTokenDetails { cached_tokens: Some(reply.usage.cached_tokens as u32) };
    Ok(ChatCompletionResponse {
        id: started.id,
        message: Some(reply.text).filter(|text| !text.is_empty()),
        tool_calls: Some(calls).filter(|calls| !calls.is_empty()),
        usage: Some(Usage {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            details: Some(UsageDetails { input_tokens_details: Some(cached), ..UsageDetails::default() }),
        }),
        reasoning: (!reply.reasoning.is_empty())
            .then(|| vec![ReasoningItem { content: Some(vec![reply.reasoning]), ..ReasoningItem::default() }]),
        delta: None,
    })
}

fn model_error(error: Error) -> LanguageModelError {
    match error {
        Error::ContextOverflow { .. } => LanguageModelError::context_length_exceeded(error),
        _ => LanguageModelError::permanent(error),
    }
}

#[cfg(test)]
mod tests {
    use ltbd::testing::Script;
    use ltbd::{Conversation, Message};
    use swiftide_core::chat_completion::ChatMessage;

    use super::*;

    #[tokio::test]
    async fn reasoning_goes_out_and_comes_back_with_its_reply() {
        let guard = ltbd_conformance::guard(&Script::new().answer("In May.")).await;
        // The test model does not reason.
        let mut reply = guard.chat(&Conversation::new().user("When?")).await.unwrap();
        reply.reasoning = "Hmm.".into();
        let response = finished(ChatCompletionResponse::default(), reply).unwrap();
        let thoughts = response.reasoning.into_iter().flatten().map(ChatMessage::Reasoning);
        let answer = ChatMessage::Assistant(response.message, None);
        let history: Vec<_> = thoughts.chain([answer.clone(), answer]).collect();
        let (chat, _) = translate(&guard.into(), &history.into()).unwrap();
        let said =
            |reasoning: &str| Message::Assistant { text: "In May.".into(), reasoning: reasoning.into(), calls: vec![] };
        assert_eq!(chat, Conversation::new().with(said("Hmm.")).with(said("")));
    }
}
