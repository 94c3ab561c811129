//! The conformance suite through AutoAgents' ReAct agent, and the provider's other entry points.

use std::sync::Arc;

use autoagents_core::agent::memory::SlidingWindowMemory;
use autoagents_core::agent::prebuilt::executor::ReActAgent;
use autoagents_core::agent::task::Task;
use autoagents_core::agent::{AgentBuilder, AgentDeriveT, AgentHooks, DirectAgent};
use autoagents_core::tool::{ToolCallError, ToolRuntime, ToolT, to_llm_tool};
use autoagents_llm::chat::{ChatMessage, ChatMessageBuilder, ChatProvider, ChatRole, StreamChunk};
use autoagents_llm::chat::{SamplingOverrides, StructuredOutputFormat};
use autoagents_llm::completion::{CompletionProvider, CompletionRequest};
use futures::TryStreamExt;
use ltbd::testing::Script;
use ltbd_autoagents::Model;
use ltbd_conformance::{Case, FakeTool, MARK, QUESTION, SYSTEM, Transcript, assert_sealed, guard, suite};
use serde_json::{Value, json};

suite!(run: results, gate, streaming);
// AutoAgents' agents neither report usage nor take documents.
suite!(ask_provider: usage, documents);

#[derive(Debug)]
struct AgentTool(FakeTool);

impl ToolT for AgentTool {
    fn name(&self) -> &str {
        self.0.name
    }

    fn description(&self) -> &str {
        FakeTool::DESCRIPTION
    }

    fn args_schema(&self) -> Value {
        FakeTool::parameters()
    }
}

#[ltbd::async_trait]
impl ToolRuntime for AgentTool {
    async fn execute(&self, arguments: Value) -> Result<Value, ToolCallError> {
        self.0.call(arguments).map(Value::from).map_err(|message| ToolCallError::RuntimeError(message.into()))
    }
}

#[derive(Debug)]
struct MailAgent(Vec<FakeTool>);

impl AgentHooks for MailAgent {}

impl AgentDeriveT for MailAgent {
    type Output = String;

    fn name(&self) -> &str {
        "mail"
    }

    fn description(&self) -> &str {
        SYSTEM
    }

    fn tools(&self) -> Vec<Box<dyn ToolT>> {
        self.0.iter().map(|tool| Box::new(AgentTool(tool.clone())) as _).collect()
    }

    fn output_schema(&self) -> Option<Value> {
        None
    }
}

async fn run(case: Case) -> anyhow::Result<Transcript> {
    let builder = AgentBuilder::<_, DirectAgent>::new(ReActAgent::new(MailAgent(case.tools.clone())))
        .llm(Arc::new(Model::new(case.guarded())))
        .memory(Box::new(SlidingWindowMemory::new(20)));
    let handle = builder.stream(case.stream).build().await?;
    if !case.stream {
        return Ok(Transcript { text: handle.agent.run(Task::new(QUESTION)).await?, ..Transcript::default() });
    }
    let mut pieces: Vec<String> = handle.agent.run_stream(Task::new(QUESTION)).await?.try_collect().await?;
    let text = pieces.pop().expect("the last item is the whole answer");
    Ok(Transcript { text, pieces, ..Transcript::default() })
}

fn message(role: ChatRole, text: &str) -> ChatMessage {
    ChatMessageBuilder::new(role).content(text).build()
}

async fn ask_provider(case: Case) -> anyhow::Result<Transcript> {
    let mut messages = vec![message(ChatRole::System, SYSTEM), message(ChatRole::User, QUESTION)];
    let pages = case.documents.iter().map(|document| format!("{}\n{}", document.title, document.text));
    messages.extend(pages.map(|page| message(ChatRole::Tool, &page)));
    let model = Model::new(case.guarded());
    let (mut text, mut usage) = (String::new(), None);
    if case.stream {
        for chunk in model.chat_stream_with_tools(&messages, None, None).await?.try_collect::<Vec<_>>().await? {
            match chunk {
                StreamChunk::Text(piece) => text.push_str(&piece),
                StreamChunk::Usage(counts) => usage = Some(counts),
                _ => {}
            }
        }
    } else {
        let response = model.chat(&messages, None).await?;
        (text, usage) = (response.to_string(), response.usage());
    }
    let usage = usage.expect("usage is reported");
    let (prompt_tokens, completion_tokens) = (usage.prompt_tokens.into(), usage.completion_tokens.into());
    Ok(Transcript { text, prompt_tokens, completion_tokens, ..Transcript::default() })
}

#[tokio::test]
async fn a_result_is_sealed_even_under_the_users_role() {
    let script = Script::new().answer("In May.");
    let result = json!({ "id": "1", "type": "function", "function": { "name": "read", "arguments": MARK } });
    let results = vec![serde_json::from_value(result).unwrap()];
    let messages = [ChatMessage::user().content("beside the result").tool_result(results).build()];
    Model::new(guard(&script).await).chat(&messages, None).await.unwrap();
    assert_sealed(&script, MARK);
    assert_sealed(&script, "beside the result");
}

#[tokio::test]
async fn tools_and_a_schema_work_together() {
    let script = Script::new().call("read", json!({ "id": 1 })).answer(r#""Maybe""#);
    let model = Model::new(guard(&script).await);
    let tools = [to_llm_tool(&MailAgent(vec![FakeTool::new("read", Ok(String::new()))]).tools()[0])];
    let schema = Some(json!({ "enum": ["May"] }));
    let format = Some(StructuredOutputFormat { name: "month".into(), description: None, schema, strict: None });
    let messages = [message(ChatRole::User, QUESTION)];

    let deltas = model.chat_stream_struct(&messages, Some(&tools), format.clone()).await.unwrap();
    let last = deltas.try_collect::<Vec<_>>().await.unwrap().pop().unwrap();
    assert_eq!(last.choices[0].delta.tool_calls.as_ref().unwrap()[0].function.name, "read");
    let answer = model.chat_with_tools(&messages, Some(&tools), format).await.unwrap();
    assert_eq!(answer.text().unwrap().trim(), r#""May""#);
}

#[tokio::test]
async fn the_token_limit_is_honoured_by_text_streams_and_completions() {
    let model = Model::new(guard(&Script::new().answer("one two three").answer("one two three")).await);
    let (messages, limit) = ([message(ChatRole::User, QUESTION)], SamplingOverrides::with_max_tokens(2));
    let pieces = model.chat_stream_and_sampling(&messages, None, Some(&limit)).await.unwrap();
    assert_eq!(pieces.try_collect::<String>().await.unwrap(), "one two");
    let request = CompletionRequest::builder(QUESTION).max_tokens(1).build();
    assert_eq!(model.complete(&request, None).await.unwrap().text, "one");
}

#[tokio::test]
async fn a_pdf_is_refused() {
    let messages = [ChatMessage::user().pdf(b"%PDF".into()).build()];
    let error = Model::new(guard(&Script::new()).await).chat(&messages, None).await.unwrap_err();
    assert!(error.to_string().contains("images or PDFs"), "{error}");
}
