//! The conformance suite through ADK's runner, and the places where ADK would lose provenance.

use std::sync::Arc;

use adk_agent::LlmAgentBuilder;
use adk_core::{AdkError, BaseEventsSummarizer, Content, EmbeddedResource, Event, FinishReason, FunctionResponseData};
use adk_core::{GenerateContentConfig, InlineDataPart, Llm, LlmRequest, LlmResponse, Part, RunConfig, StreamingMode};
use adk_core::{TextResourceContents, Tool, ToolContext};
use adk_runner::Runner;
use adk_session::{CreateRequest, InMemorySessionService, SessionService};
use futures::TryStreamExt;
use ltbd::testing::Script;
use ltbd_adk::Model;
use ltbd_conformance::{Case, FakeTool, MARK, QUESTION, SYSTEM, Transcript};
use ltbd_conformance::{assert_instruction, assert_sealed, guard, last_prompt, suite};
use serde_json::{Value, json};

suite!(run: results, gate, streaming, usage, documents);

struct AdkTool(FakeTool);

#[ltbd::async_trait]
impl Tool for AdkTool {
    fn name(&self) -> &str {
        self.0.name
    }

    fn description(&self) -> &str {
        FakeTool::DESCRIPTION
    }

    fn parameters_schema(&self) -> Option<Value> {
        Some(FakeTool::parameters())
    }

    async fn execute(&self, _: Arc<dyn ToolContext>, arguments: Value) -> adk_core::Result<Value> {
        self.0.call(arguments).map(Value::from).map_err(AdkError::tool)
    }
}

async fn run(case: Case) -> anyhow::Result<Transcript> {
    let agent = LlmAgentBuilder::new("mail").instruction(SYSTEM).model(Arc::new(Model::new(case.guarded())));
    let agent = case.tools.into_iter().fold(agent, |agent, tool| agent.tool(Arc::new(AdkTool(tool)))).build()?;
    let sessions = Arc::new(InMemorySessionService::new());
    let start = CreateRequest { app_name: "app".into(), user_id: "ann".into(), session_id: None, state: [].into() };
    let session = sessions.create(start).await?;
    let streaming_mode = if case.stream { StreamingMode::SSE } else { StreamingMode::None };
    let config = RunConfig { streaming_mode, ..RunConfig::default() };
    let runner = Runner::builder()
        .app_name("app")
        .agent(Arc::new(agent))
        .session_service(sessions)
        .run_config(config)
        .build()?;

    let message = case.documents.into_iter().fold(question(), |message, document| {
        message.with_embedded_resource(EmbeddedResource::Text(TextResourceContents::new(
            document.title,
            None,
            document.text,
        )))
    });
    let mut events = runner.run_str("ann", session.id(), message).await?;
    let mut transcript = Transcript::default();
    while let Some(Event { llm_response: response, .. }) = events.try_next().await? {
        if response.partial {
            transcript.pieces.push(text(&response));
        } else {
            transcript.text = text(&response);
        }
        let usage = response.usage_metadata.unwrap_or_default();
        transcript.prompt_tokens += usage.prompt_token_count as u64;
        transcript.completion_tokens += usage.candidates_token_count as u64;
    }
    Ok(transcript)
}

fn text(response: &LlmResponse) -> String {
    response.content.iter().flat_map(|content| &content.parts).filter_map(Part::text).collect()
}

fn question() -> Content {
    Content::new("user").with_text(QUESTION)
}

fn request(role: &str, part: Part) -> LlmRequest {
    LlmRequest::new("", vec![Content { role: role.into(), parts: vec![part] }, question()])
}

fn configured(config: GenerateContentConfig) -> LlmRequest {
    LlmRequest::new("", vec![question()]).with_config(config)
}

fn response_part(function_response: FunctionResponseData) -> Part {
    Part::FunctionResponse { function_response, id: None, annotations: None }
}

async fn generate(script: &Script, request: LlmRequest) -> adk_core::Result<LlmResponse> {
    let mut responses = Model::new(guard(script).await).generate_content(request, false).await?;
    Ok(responses.try_next().await?.expect("there is one response"))
}

#[tokio::test]
async fn outside_text_is_sealed_whatever_its_role() {
    let file = InlineDataPart { mime_type: "text/plain".into(), data: MARK.into(), uri: None, annotations: None };
    let result = response_part(FunctionResponseData::new("read", json!({ "body": MARK })));
    for (role, part) in [
        ("user", result.clone()),
        ("model", result),
        ("function", response_part(FunctionResponseData::with_inline_data("read", json!({}), vec![file]))),
        ("function", Part::text_part(MARK)),
        ("retriever", Part::text_part(MARK)),
        ("user", Part::inline_data("text/csv", MARK.into())),
        ("model", Part::ServerToolResponse { server_tool_response: json!({ "found": MARK }) }),
    ] {
        let script = Script::new().answer("In May.");
        assert_eq!(text(&generate(&script, request(role, part)).await.unwrap()), "In May.");
        assert_sealed(&script, MARK);
        assert_instruction(&script, QUESTION);
    }
}

#[tokio::test]
async fn a_summary_is_made_from_sealed_results_and_is_sealed_itself() {
    let event = |author: &str, content| {
        let mut event = Event::new("run");
        (event.author, event.llm_response.content) = (author.into(), Some(content));
        event
    };
    let result = request("function", response_part(FunctionResponseData::new("read", MARK.into()))).contents.remove(0);
    let script = Script::new().answer(format!("The mail said {MARK}.")).answer("In May.");
    let model = Model::new(guard(&script).await);
    let compacted = model.summarize_events(&[event("user", question()), event("mail", result)]).await.unwrap();
    assert_sealed(&script, MARK);

    let summary = compacted.unwrap().actions.compaction.unwrap().compacted_content;
    generate(&script, LlmRequest::new("", vec![summary, question()])).await.unwrap();
    assert_sealed(&script, &format!("The mail said {MARK}."));
}

#[tokio::test]
async fn tools_are_declared_in_the_order_of_their_names() {
    let script = Script::new().answer("In May.");
    let names = ["tool_a", "tool_b", "tool_c", "tool_d", "tool_e", "tool_f"];
    let mut request = configured(GenerateContentConfig::default());
    request.tools = names.map(|name| (name.into(), json!({ "name": name }))).into();
    generate(&script, request).await.unwrap();
    let prompt: String = last_prompt(&script).regions().iter().map(|region| region.text.as_str()).collect();
    assert!(names.map(|name| prompt.find(name).unwrap()).is_sorted());
}

#[tokio::test]
async fn the_token_limit_is_honoured() {
    let limit = GenerateContentConfig { max_output_tokens: Some(2), ..Default::default() };
    let response = generate(&Script::new().answer("one two three"), configured(limit)).await.unwrap();
    assert_eq!((text(&response).as_str(), response.finish_reason), ("one two", Some(FinishReason::MaxTokens)));
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused() {
    let mut hosted = configured(GenerateContentConfig::default());
    hosted.tools.insert("search".into(), json!({ "name": "search", "x-adk-openai-tool": {} }));
    for (request, complaint) in [
        (request("user", Part::inline_data("image/png", b"PNG".into())), "not text"),
        (request("user", Part::file_data("text/plain", "file:///note")), "by its address"),
        (configured(GenerateContentConfig { top_logprobs: Some(3), ..Default::default() }), "top_logprobs"),
        (configured(GenerateContentConfig { top_k: Some(-1), ..Default::default() }), "top_k"),
        (hosted, "built-in tool"),
    ] {
        let error = generate(&Script::new(), request).await.unwrap_err();
        assert!(error.message.contains(complaint), "{error}");
    }
}
