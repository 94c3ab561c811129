//! The conformance suite through rig's agent, and the places where rig would lose provenance.

use futures::TryStreamExt;
use ltbd::testing::Script;
use ltbd_conformance::{Case, FakeTool, MARK, QUESTION, SYSTEM, Transcript};
use ltbd_conformance::{assert_instruction, assert_sealed, guard, last_prompt, suite};
use ltbd_rig::Guarded;
use rig_agent::AgentBuilder;
use rig_agent::agent::MultiTurnStreamItem;
use rig_core::completion::{CompletionRequest, CompletionResponse, Document, FinishReason, ToolDefinition, Verbosity};
use rig_core::message::{self, AssistantContent, AssistantMessage, CallId, DocumentData, DocumentSourceKind, Message};
use rig_core::message::{ToolChoice, ToolName, UserContent};
use rig_core::streaming::{Item, StreamEvent};
use rig_core::tool::{DynamicTool, ToolErrorKind, ToolExecutionError, ToolOutput};
use serde_json::json;

suite!(run: results, gate, streaming, usage, documents);

fn name(name: &str) -> ToolName {
    ToolName::new(name).unwrap()
}

fn tool(fake: FakeTool) -> DynamicTool {
    DynamicTool::new(name(fake.name), FakeTool::DESCRIPTION, FakeTool::parameters(), move |arguments| {
        let outcome = fake.call(arguments).map(ToolOutput::text);
        Box::pin(async { outcome.map_err(|message| ToolExecutionError::new(ToolErrorKind::Other, message)) })
    })
}

async fn run(case: Case) -> anyhow::Result<Transcript> {
    let builder = AgentBuilder::new(ltbd_rig::model(case.guarded())).preamble(SYSTEM);
    let agent = builder.dynamic_tools(case.tools.into_iter().map(tool).collect()).build();
    let documents = case.documents.into_iter().map(|document| Document {
        id: format!("{MARK}-id"),
        text: document.text,
        additional_props: [("title".into(), document.title)].into(),
    });
    let runner = agent.prompt(QUESTION).documents(documents).max_turns(5);
    let (mut pieces, mut response) = (Vec::new(), None);
    if case.stream {
        let mut items = runner.stream();
        while let Some(item) = items.try_next().await? {
            match item {
                MultiTurnStreamItem::StreamAssistantItem(Item::Event(StreamEvent::Text { text, .. })) => {
                    pieces.push(text)
                }
                MultiTurnStreamItem::FinalResponse(last) => response = Some(last),
                _ => {}
            }
        }
    } else {
        response = Some(runner.await?);
    }
    let response = response.expect("the stream ends with a response");
    Ok(Transcript {
        text: response.output(),
        pieces,
        prompt_tokens: response.usage.input_tokens.unwrap_or_default(),
        completion_tokens: response.usage.output_tokens.unwrap_or_default(),
    })
}

async fn complete(script: &Script, request: CompletionRequest) -> anyhow::Result<CompletionResponse> {
    Ok(ltbd_rig::model(guard(script).await).call(request).await?)
}

fn definition(tool: &str) -> ToolDefinition {
    ToolDefinition::new(name(tool), FakeTool::DESCRIPTION, FakeTool::parameters())
}

fn attachment(data: DocumentData) -> Message {
    let document = message::Document { data, media_type: None, additional_params: None };
    Message::User { content: vec![UserContent::Document(document), UserContent::text(QUESTION)] }
}

#[tokio::test]
async fn old_results_stay_sealed_in_an_agent_without_tools() {
    let script = Script::new().answer("In May.");
    let call = AssistantContent::tool_call("1", name("read"), json!({}));
    let history = [
        Message::user("Read my mail."),
        Message::Assistant(AssistantMessage::new(vec![call])),
        Message::tool_result(CallId::from_wire("1"), name("read"), MARK),
    ];
    let agent = AgentBuilder::new(ltbd_rig::model(guard(&script).await)).build();
    agent.prompt(QUESTION).history(history).await.unwrap();
    assert_sealed(&script, MARK);
    assert_instruction(&script, QUESTION);
}

#[tokio::test]
async fn a_document_inside_a_user_message_is_sealed() {
    let script = Script::new().answer("In May.");
    let response = complete(&script, CompletionRequest::new(attachment(DocumentData::Text(MARK.into())))).await;
    assert_eq!(response.unwrap().raw["sealed_regions"], 1);
    assert_sealed(&script, MARK);
    assert_instruction(&script, QUESTION);
}

#[tokio::test]
async fn summaries_in_system_messages_are_sealed_with_or_without_a_preamble() {
    for (preamble, summary) in [(SYSTEM, MARK.into()), ("", format!("[Conversation summary so far]\n{MARK}"))] {
        let script = Script::new().answer("In May.");
        let agent = AgentBuilder::new(ltbd_rig::model(guard(&script).await)).preamble(preamble).build();
        agent.prompt(QUESTION).history([Message::system(summary)]).await.unwrap();
        assert_sealed(&script, MARK);
    }
}

#[tokio::test]
async fn a_document_or_a_third_party_tool_arms_the_gate() {
    let script = Script::new().call("send", json!({ "id": 1 })).call("send", json!({ "id": 1 }));
    let guarded = Guarded::new(guard(&script).await);
    for (guarded, prompt) in [
        (guarded.clone(), attachment(DocumentData::Text(MARK.into()))),
        (guarded.third_party_tools(), Message::user(QUESTION)),
    ] {
        let request = CompletionRequest::new(prompt).tool(definition("send"));
        let response = ltbd_rig::model(guarded).call(request).await.unwrap();
        assert_eq!(response.tool_calls().count(), 0);
        assert_eq!(response.raw["withheld"][0]["name"], "send");
    }
}

#[tokio::test]
async fn a_specific_choice_forces_one_of_those_tools() {
    let script = Script::new().call("wanted", json!({ "id": 1 }));
    let request = CompletionRequest::new(QUESTION)
        .tools(vec![definition("unasked"), definition("wanted")])
        .tool_choice(ToolChoice::Specific { function_names: vec![name("wanted")] });
    assert_eq!(complete(&script, request).await.unwrap().finish_reason(), Some(FinishReason::ToolCalls));
    assert!(last_prompt(&script).regions().iter().all(|region| !region.text.contains("unasked")));
}

#[tokio::test]
async fn limits_stop_strings_and_schemas_are_honoured() {
    let script = Script::new().answer("one two three").answer("one two three").answer("not JSON");
    let ask = || CompletionRequest::new(QUESTION);
    let cut = complete(&script, ask().max_tokens(2)).await.unwrap();
    assert_eq!((cut.text().as_str(), cut.finish_reason()), ("one two", Some(FinishReason::Length)));
    assert_eq!(complete(&script, ask().stop([" two"])).await.unwrap().text(), "one");
    let schema = rig_core::schemars::Schema::try_from(json!({ "enum": ["May"] })).unwrap();
    assert_eq!(complete(&script, ask().output_schema(schema)).await.unwrap().text().trim(), r#""May""#);
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused() {
    let script = Script::new();
    let ask = || CompletionRequest::new(QUESTION);
    let image = message::Image { data: DocumentSourceKind::base64("AAAA"), ..Default::default() };
    for (request, complaint) in [
        (ask().verbosity(Verbosity::Low), "verbosity"),
        (ask().parallel_tool_calls(false), "parallel_tool_calls"),
        (ask().additional_params(json!({ "mirostat": 2 })), "additional_params"),
        (ask().model("another"), "another model"),
        (CompletionRequest::new(attachment(DocumentSourceKind::base64("AAAA").into())), "pass its text"),
        (CompletionRequest::new(Message::User { content: vec![UserContent::Image(image)] }), "images"),
    ] {
        let error = complete(&script, request).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    assert!(script.prompts().is_empty());
}
