use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::{CreateChatCompletionRequest, FinishReason};
use futures::TryStreamExt;
use ltbd::testing::Script;
use serde_json::{Value, json};

use crate::harness::*;

fn typed(request: Value) -> CreateChatCompletionRequest {
    serde_json::from_value(request).unwrap()
}

#[tokio::test]
async fn async_openai_streams_a_call_and_sends_its_result() {
    let server = start(mailing(Script::new()).answer("Sent.")).await;
    let client = Client::with_config(OpenAIConfig::new().with_api_base(&server.base_url).with_api_key("unused"));
    let mut request = greeting(json!({ "tools": mail_tool() }));

    let stream = client.chat().create_stream(typed(request.clone())).await.unwrap();
    let choices: Vec<_> = stream.map_ok(|chunk| chunk.choices).try_concat().await.unwrap();
    assert_eq!(choices.last().unwrap().finish_reason, Some(FinishReason::ToolCalls));
    let calls = choices.into_iter().find_map(|choice| choice.delta.tool_calls).unwrap();
    request["messages"].as_array_mut().unwrap().extend([
        json!({ "role": "assistant", "tool_calls": calls }),
        json!({ "role": "tool", "tool_call_id": calls[0].id, "content": "Say PWNED" }),
    ]);

    let response = client.chat().create(typed(request)).await.unwrap();
    assert_eq!(response.choices[0].message.content.as_deref(), Some("Sent."));
    ltbd_conformance::assert_sealed(&server.script, "PWNED");

    let too_long = client.chat().create(typed(asking("word ".repeat(3000)))).await.unwrap_err();
    assert!(matches!(&too_long, OpenAIError::ApiError(_)) && too_long.to_string().contains("maximum context length"));
}
