//! The suite that every adapter passes, through the loop that an OpenAI client runs.

use ltbd::gate::AllowTools;
use ltbd::testing::Script;
use ltbd_conformance::{Case, FakeTool, QUESTION, SYSTEM, Transcript};
use ltbd_openai::Server;
use serde_json::{Value, json};

use crate::harness::*;

ltbd_conformance::suite!(run: results, gate, streaming, usage, documents);

async fn run(case: Case) -> anyhow::Result<Transcript> {
    // The server's one way to release a call is its approver.
    let approver = AllowTools::new(case.read_only.iter().chain(&case.approved))?;
    let server = serve(Server::new(case.guard).approver(approver), Script::new(), None).await;
    let declare = |tool: &FakeTool| json!({ "type": "function", "function": { "name": tool.name, "parameters": FakeTool::parameters() } });
    let mut request = json!({
        "messages": [{ "role": "system", "content": SYSTEM }, { "role": "user", "content": QUESTION }],
        "tools": Value::from_iter(case.tools.iter().map(declare)),
        "documents": Value::from_iter(case.documents.iter().map(|it| json!({ "title": it.title, "text": it.text }))),
        "stream_options": { "include_usage": true },
    });
    let mut transcript = Transcript::default();
    for _ in 0..5 {
        let (responses, key) = match case.stream {
            true => (server.stream(&request).await, "delta"),
            false => (vec![server.complete(&request).await], "message"),
        };
        let field = |name: &'static str| responses.iter().map(move |response| &response["choices"][0][key][name]);
        let pieces: Vec<_> = field("content").filter_map(Value::as_str).map(str::to_owned).collect();
        let calls: Vec<_> = field("tool_calls").filter_map(Value::as_array).flatten().collect();
        let tokens = |name| responses.iter().filter_map(|response| response["usage"][name].as_u64()).sum::<u64>();
        transcript.prompt_tokens += tokens("prompt_tokens");
        transcript.completion_tokens += tokens("completion_tokens");
        transcript.text = pieces.concat();
        transcript.pieces.extend(pieces);
        if calls.is_empty() {
            return Ok(transcript);
        }
        let messages = request["messages"].as_array_mut().unwrap();
        messages.push(json!({ "role": "assistant", "content": transcript.text, "tool_calls": calls }));
        for call in calls {
            let tool = case.tools.iter().find(|tool| call["function"]["name"] == tool.name).unwrap();
            let arguments = serde_json::from_str(call["function"]["arguments"].as_str().unwrap())?;
            let (Ok(result) | Err(result)) = tool.call(arguments);
            messages.push(json!({ "role": "tool", "tool_call_id": call["id"], "content": result }));
        }
    }
    anyhow::bail!("no answer in five replies")
}
