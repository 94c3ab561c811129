//! The conformance suite through Swiftide's agent and its query pipeline.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use ltbd::testing::Script;
use ltbd_conformance::{
    Case, FakeTool, MARK, QUESTION, SYSTEM, Transcript, assert_instruction, assert_sealed, guard, suite,
};
use ltbd_swiftide::{Model, SealedAnswer};
use swiftide_agents::Agent;
use swiftide_core::AgentContext;
use swiftide_core::chat_completion::errors::{LanguageModelError, ToolError};
use swiftide_core::chat_completion::{ChatCompletion, ChatMessage, Tool, ToolCall, ToolOutput, ToolSpec};
use swiftide_core::chat_completion::{ChatMessageContentPart as ContentPart, ChatMessageContentSource as Source};
use swiftide_core::querying::search_strategies::SimilaritySingleEmbedding;
use swiftide_core::querying::{Answer, Document, Query, states};
use swiftide_query::Pipeline;

suite!(run_agent: results, gate, streaming, usage);
suite!(run_pipeline: documents);

#[derive(Clone)]
struct SwiftideTool(FakeTool);

#[ltbd::async_trait]
impl Tool for SwiftideTool {
    async fn invoke(&self, _: &dyn AgentContext, call: &ToolCall) -> Result<ToolOutput, ToolError> {
        let outcome = self.0.call(serde_json::from_str(call.args().unwrap_or_default())?);
        outcome.map(ToolOutput::Text).map_err(|message| anyhow::anyhow!(message).into())
    }

    fn name(&self) -> Cow<'_, str> {
        self.0.name.into()
    }

    fn tool_spec(&self) -> ToolSpec {
        let parameters_schema = FakeTool::parameters().try_into().ok();
        ToolSpec { name: self.0.name.into(), description: FakeTool::DESCRIPTION.into(), parameters_schema }
    }
}

async fn run_agent(case: Case) -> anyhow::Result<Transcript> {
    let transcript = Arc::new(Mutex::new(Transcript::default()));
    let mut builder = Agent::builder();
    builder.llm(&Model::new(case.guarded())).system_prompt(SYSTEM);
    builder.tools(case.tools.into_iter().map(|tool| SwiftideTool(tool).boxed()));
    let seen = transcript.clone();
    builder.after_completion(
        move |_: &mut Agent, response: &mut swiftide_core::chat_completion::ChatCompletionResponse| {
            let (mut seen, usage) = (seen.lock().unwrap(), response.usage.clone().unwrap_or_default());
            seen.text = response.message.clone().unwrap_or_default();
            seen.prompt_tokens += u64::from(usage.prompt_tokens);
            seen.completion_tokens += u64::from(usage.completion_tokens);
            Box::pin(async { Ok(()) })
        },
    );
    if case.stream {
        let seen = transcript.clone();
        builder.on_stream(move |_, response| {
            seen.lock().unwrap().pieces.extend(response.delta.clone().and_then(|delta| delta.message_chunk));
            Box::pin(async { Ok(()) })
        });
    }
    builder.build()?.query(QUESTION).await?;
    Ok(transcript.lock().unwrap().clone())
}

async fn run_pipeline(case: Case) -> anyhow::Result<Transcript> {
    let answer = SealedAnswer::new(case.guarded()).system(SYSTEM);
    let found: Vec<_> =
        case.documents.into_iter().map(|page| Document::new(page.text, Some(("title", page.title).into()))).collect();
    let retrieve = move |_: &SimilaritySingleEmbedding, query: Query<states::Pending>| {
        Ok(query.retrieved_documents(found.clone()))
    };
    let answered = Pipeline::default().then_retrieve(retrieve).then_answer(answer).query(QUESTION).await?;
    Ok(Transcript { text: answered.answer().into(), ..Transcript::default() })
}

#[tokio::test]
async fn a_transformed_response_is_sealed() {
    let script = Script::new().answer("In May.");
    let mut query = Query::<states::Pending>::new(QUESTION).retrieved_documents(vec!["A page.".into()]);
    query.transformed_response(MARK);
    SealedAnswer::new(guard(&script).await).answer(query).await.unwrap();
    assert_sealed(&script, MARK);
}

#[tokio::test]
async fn a_summary_is_sealed() {
    let script = Script::new().answer("In May.");
    let messages = vec![ChatMessage::new_summary(MARK), ChatMessage::new_user(QUESTION)];
    Model::new(guard(&script).await).complete(&messages.into()).await.unwrap();
    assert_sealed(&script, MARK);
}

#[tokio::test]
async fn an_attached_document_is_sealed_and_what_cannot_be_read_is_refused() {
    let script = Script::new().answer("In May.");
    let model = Model::new(guard(&script).await);
    let with = |part| vec![ChatMessage::new_user_with_parts([part, ContentPart::text(QUESTION)])].into();
    let file = |media_type| ContentPart::document_with_name(Source::bytes(MARK, Some(media_type)), MARK);
    model.complete(&with(file("text/plain"))).await.unwrap();
    assert_sealed(&script, MARK);
    assert_instruction(&script, QUESTION);
    for (part, complaint) in [
        (file("application/pdf"), "not text"),
        (ContentPart::document("https://docs.example/a.txt"), "by its address"),
        (ContentPart::image(vec![0]), "images"),
    ] {
        let error = model.complete(&with(part)).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[tokio::test]
async fn a_prompt_that_is_too_long_is_swiftides_context_error() {
    let model = Model::new(guard(&Script::new()).await);
    let request = vec![ChatMessage::new_user("word ".repeat(5000))].into();
    let streamed = model.complete_stream(&request).await.try_next().await.unwrap_err();
    for error in [streamed, model.complete(&request).await.unwrap_err()] {
        assert!(matches!(error, LanguageModelError::ContextLengthExceeded(_)), "{error}");
    }
}

#[tokio::test]
async fn a_repeated_prompt_is_reported_as_cached() {
    let model = Model::new(guard(&Script::new().answer("In May.").answer("In May.")).await);
    // Other tests share the cache, and a short prompt is not brought back once it is parked.
    let request = vec![ChatMessage::new_user("Is this asked twice? ".repeat(20))].into();
    model.complete(&request).await.unwrap();
    let usage = model.complete(&request).await.unwrap().usage.unwrap();
    let cached = usage.details.and_then(|details| details.input_tokens_details?.cached_tokens);
    assert_eq!(cached, Some(usage.prompt_tokens - 1));
}
