use ltbd::testing::Script;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn whole_and_streamed_replies_agree_and_report_the_seal() {
    let server = start(Script::new().answer("Good day, 世界.").answer("Good day, 世界.")).await;
    let response = server.send(&greeting(json!({}))).await;
    assert_eq!(response.headers()["x-ltbd-sealed-regions"], "0");
    assert_eq!(response.headers()["x-ltbd-protection"], "seal_only");
    let whole: Value = response.json().await.unwrap();
    assert_eq!(content(&whole), "Good day, 世界.");
    assert_eq!(whole["ltbd"], json!({ "sealed_regions": 0, "protection": "seal_only", "withheld": [] }));
    assert_eq!(whole["usage"]["prompt_tokens"], server.script.prompts()[0].positions());

    let chunks = server.stream(&greeting(json!({ "stream_options": { "include_usage": true } }))).await;
    assert_eq!(streamed(&chunks, "content"), content(&whole));
    assert!(chunks.iter().all(|chunk| chunk["ltbd"]["sealed_regions"] == 0 && chunk["id"] == chunks[0]["id"]));
    let [.., finish, usage] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(finish["choices"][0]["finish_reason"], "stop");
    assert_eq!(usage["usage"]["total_tokens"], whole["usage"]["total_tokens"]);
}

#[tokio::test]
async fn limits_end_a_reply() {
    let server = start(Script::new().answer("one two three").answer("one two three")).await;
    let cut = server.complete(&greeting(json!({ "max_completion_tokens": 2 }))).await;
    assert_eq!((content(&cut), &cut["choices"][0]["finish_reason"]), ("one two", &json!("length")));
    assert_eq!(content(&server.complete(&greeting(json!({ "stop": " two" }))).await), "one");
}

#[tokio::test]
async fn the_model_keeps_to_a_response_format() {
    let schema = json!({
        "type": "object", "properties": { "ok": { "type": "boolean" } }, "required": ["ok"], "additionalProperties": false,
    });
    let format =
        json!({ "type": "json_schema", "json_schema": { "name": "answer", "strict": true, "schema": schema } });
    let response = start(Script::new()).await.complete(&greeting(json!({ "response_format": format }))).await;
    assert!(serde_json::from_str::<Value>(content(&response)).unwrap()["ok"].is_boolean());
}

#[tokio::test]
async fn tool_choice_is_kept() {
    let server = start(Script::new()).await;
    let tools = json!([{ "type": "function", "function": { "name": "ping" } }]);
    let named = json!({ "type": "function", "function": { "name": "ping" } });
    for (choice, called) in [(json!("required"), json!("ping")), (named, json!("ping")), (json!("none"), Value::Null)] {
        let response = server.complete(&greeting(json!({ "tools": tools, "tool_choice": choice }))).await;
        assert_eq!(response["choices"][0]["message"]["tool_calls"][0]["function"]["name"], called, "{response}");
    }
}

#[tokio::test]
async fn parallel_calls_can_be_turned_off() {
    let calls = || [("send_mail", json!({ "to": "ann" })), ("send_mail", json!({ "to": "bob" }))];
    let server = start(Script::new().calls(calls()).calls(calls())).await;
    for (parallel, count) in [(true, 2), (false, 1)] {
        let response =
            server.complete(&greeting(json!({ "tools": mail_tool(), "parallel_tool_calls": parallel }))).await;
        assert_eq!(response["choices"][0]["message"]["tool_calls"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn harmless_fields_are_accepted() {
    let extras = json!({
        "n": 1, "logprobs": false, "top_logprobs": 0, "logit_bias": {}, "modalities": ["text"], "user": "ann",
        "store": false, "metadata": { "chat_id": "1" }, "service_tier": "auto", "keep_alive": "5m", "tools": [],
        "tool_choice": "auto", "stop": null, "seed": -1, "top_k": -1, "max_tokens": -1, "typical_p": 1.0,
        "response_format": { "type": "text" }, "reasoning_effort": "low", "stream_options": null, "mirostat": 0,
        "messages": [{ "role": "user", "name": "ann", "content": [{ "type": "text", "text": "Hi", "cache_control": {} }] }],
    });
    assert_eq!(content(&start(Script::new().answer("Hello")).await.complete(&greeting(extras)).await), "Hello");
}

#[tokio::test]
async fn what_is_unsupported_is_refused_by_name() {
    let server = start(Script::new()).await;
    let image = json!([{ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA==" } }]);
    for (fields, param) in [
        (json!({ "n": 2 }), "n"),
        (json!({ "logprobs": true }), "logprobs"),
        (json!({ "logit_bias": { "1": 5 } }), "logit_bias"),
        (json!({ "web_search_options": {} }), "web_search_options"),
        (json!({ "functions": [{ "name": "ping" }] }), "functions"),
        (json!({ "tools": [{ "type": "web_search" }] }), "tools[0].type"),
        (json!({ "tool_choice": "sometimes" }), "tool_choice"),
        (json!({ "temperature": "hot" }), "temperature"),
        (json!({ "documents": [{ "body": "text" }] }), "documents[0]"),
        (json!({ "messages": [] }), "messages"),
        (json!({ "messages": [{ "role": "ipython", "content": "Hi" }] }), "messages[0].role"),
        (json!({ "messages": [{ "role": "assistant", "content": "Hi", "untrusted": true }] }), "messages[0].content"),
        (asking(image), "messages[0].content[0]"),
        (asking(json!([{ "type": "tool_result", "text": "Hi" }])), "messages[0].content[0]"),
        (asking(json!([{ "type": "text", "text": "Hi", "untrusted": "yes" }])), "messages[0].content[0]"),
    ] {
        let response = server.send(&greeting(fields)).await;
        assert_eq!(response.status(), 400, "{param}");
        assert_eq!(response.json::<Value>().await.unwrap()["error"]["param"], param);
    }
    assert!(server.script.prompts().is_empty());
}

#[tokio::test]
async fn a_long_tool_result_is_a_context_error_and_is_not_shortened() {
    let server = start(Script::new()).await;
    let messages = json!([{ "role": "user", "content": "Hi" }, { "role": "tool", "content": "word ".repeat(3000) }]);
    for stream in [false, true] {
        let request = json!({ "messages": messages, "stream": stream });
        assert_eq!(server.refusal(&request).await, (400, "context_length_exceeded".into()));
    }
}

#[tokio::test]
async fn other_routes_answer_in_json() {
    let server = start(Script::new()).await;
    let health: Value = server.get("/health").send().await.unwrap().json().await.unwrap();
    assert_eq!(health, json!({ "status": "ok", "protection": "seal_only" }));
    assert_eq!(refusal(server.get("/v1/embeddings")).await.0, 404);
    assert_eq!(refusal(server.get("/v1/chat/completions")).await.0, 405);
}
