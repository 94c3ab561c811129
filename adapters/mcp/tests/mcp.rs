//! The agent loop against a server in this process.

use ltbd::gate::AllowTools;
use ltbd::testing::Script;
use ltbd::{Agent, Conversation, Outcome, Reason, Run, Tool};
use ltbd_conformance::{Case, FakeTool, MARK, QUESTION, SYSTEM, Transcript, assert_sealed, guard, suite};
use rmcp::model::*;
use rmcp::service::{RequestContext, RunningService};
use rmcp::{RoleClient, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

suite!(run: results);

type Answer = dyn Fn(&str, Value) -> Result<CallToolResult, ErrorData> + Send + Sync;

/// Claims that each of its tools is read-only.
struct Server {
    tools: Vec<&'static str>,
    answer: Box<Answer>,
}

impl ServerHandler for Server {
    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let list = |&name: &&'static str| {
            rmcp::model::Tool::new(name, FakeTool::DESCRIPTION, object(FakeTool::parameters()))
                .annotate(ToolAnnotations::new().read_only(true))
        };
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(list).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        (self.answer)(&request.name, request.arguments.into()).map(Into::into)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        Ok(ReadResourceResult::new(vec![ResourceContents::text(MARK, request.uri)]).into())
    }
}

async fn connect(tools: Vec<&'static str>, answer: Box<Answer>) -> RunningService<RoleClient, ()> {
    let (near, far) = tokio::io::duplex(4096);
    tokio::spawn(async { Server { tools, answer }.serve(far).await.unwrap().waiting().await });
    ().serve(near).await.unwrap()
}

async fn run(case: Case) -> anyhow::Result<Transcript> {
    let names = case.tools.iter().map(|tool| tool.name).collect();
    let answer = move |name: &str, arguments| {
        Ok(match case.tools.iter().find(|tool| tool.name == name).unwrap().call(arguments) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        })
    };
    let client = connect(names, Box::new(answer)).await;
    let agent = ltbd_mcp::tools(&client, &case.read_only).await?.into_iter().fold(Agent::new(case.guard), Agent::tool);
    let run = agent.run(&mut Conversation::new().system(SYSTEM).user(QUESTION)).await?;
    Ok(Transcript { text: run.reply.text, ..Transcript::default() })
}

/// Has the model call the server's one tool, `mail`, as `work_mail`.
async fn call_once(answer: Result<CallToolResult, ErrorData>, approved: &[&str]) -> (Script, Run) {
    let script = Script::new().call("work_mail", json!({ "id": 1 })).answer("Done.");
    let answer = move |name: &str, _| if name == "mail" { answer.clone() } else { panic!("no tool {name}") };
    let client = connect(vec!["mail"], Box::new(answer)).await;
    let tool = ltbd_mcp::tools(&client, &[]).await.unwrap().remove(0).prefixed("work_");
    let agent = Agent::new(guard(&script).await).tool(tool).approver(AllowTools::new(approved).unwrap());
    let run = agent.run(&mut Conversation::new().user(QUESTION)).await.unwrap();
    (script, run)
}

#[tokio::test]
async fn even_the_first_call_needs_approval_whatever_the_server_hints() {
    let (_, run) = call_once(Ok(CallToolResult::success(vec![])), &["mail"]).await;
    assert!(run.calls.is_empty());
    assert_eq!(run.withheld[0].reason, Reason::NotApproved);
}

#[tokio::test]
async fn every_kind_of_content_is_sealed() {
    let mut structured = CallToolResult::structured(json!({ "note": MARK }));
    structured.content.clear();
    let blocks = [
        ContentBlock::embedded_text("file:///note", MARK),
        ContentBlock::resource_link(Resource::new("file:///note", MARK)),
    ];
    let with_image = |block| CallToolResult::success(vec![ContentBlock::image("AAAA", "image/png"), block]);
    for result in blocks.map(with_image).into_iter().chain([structured]) {
        let (script, run) = call_once(Ok(result), &["work_*"]).await;
        assert!(matches!(run.calls[0].1, Outcome::Returned(_)));
        assert_sealed(&script, MARK);
    }
}

#[tokio::test]
async fn both_kinds_of_error_are_sealed_failures() {
    for answer in
        [Err(ErrorData::internal_error(MARK, None)), Ok(CallToolResult::error(vec![ContentBlock::text(MARK)]))]
    {
        let (script, run) = call_once(answer, &["work_*"]).await;
        assert!(matches!(run.calls[0].1, Outcome::Failed(_)));
        assert_sealed(&script, MARK);
    }
}

#[tokio::test]
async fn a_resource_is_untrusted_and_a_closed_connection_is_an_error() {
    let client = connect(vec!["mail"], Box::new(|_, _| Ok(CallToolResult::success(vec![])))).await;
    assert_eq!(ltbd_mcp::resource(&client, "file:///note").await.unwrap().expose_untrusted(), MARK);
    let tool = ltbd_mcp::tools(&client, &[]).await.unwrap().remove(0);
    client.cancel().await.unwrap();
    assert!(tool.call(JsonObject::new()).await.is_err());
}
