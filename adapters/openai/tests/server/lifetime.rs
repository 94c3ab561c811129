use ltbd::gate::{Decision, ask};
use ltbd::testing::Script;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::harness::*;

/// A server with one place in its queue, whose first reply waits for the test at the gate.
async fn stalling() -> (Running, mpsc::UnboundedReceiver<oneshot::Sender<Decision>>) {
    let (asks, asked) = mpsc::unbounded_channel();
    let approver = ask(move |_| {
        let (decide, decision) = oneshot::channel();
        asks.send(decide).unwrap();
        async { decision.await.unwrap() }
    });
    (start_with(mailing(Script::new()), None, |server| server.queue(1).approver(approver)).await, asked)
}

fn gated(stream: bool) -> Value {
    greeting(json!({ "tools": mail_tool(), "documents": [{ "text": "a" }], "stream": stream }))
}

#[tokio::test]
async fn a_full_queue_refuses_and_a_disconnect_frees_its_place() {
    for stream in [false, true] {
        let (server, mut asked) = stalling().await;
        let request = server.post().json(&gated(stream));
        let client = tokio::spawn(async { request.send().await?.text().await });
        let mut decide = asked.recv().await.unwrap();
        assert_eq!(server.refusal(&asking("Hi")).await, (429, "queue_full".into()));
        client.abort();
        decide.closed().await;
        assert_eq!(server.send(&asking("Hi")).await.status(), 200);
    }
}

#[tokio::test]
async fn shutdown_lets_a_reply_finish_or_tells_its_client() {
    for finishes in [true, false] {
        let (server, mut asked) = stalling().await;
        let response = server.send(&gated(true)).await;
        let mut decide = asked.recv().await;
        server.stop.send(()).unwrap();
        if let Some(decide) = decide.take_if(|_| finishes) {
            decide.send(Decision::Allow).unwrap();
        }
        let last = chunks(response).await.pop().unwrap();
        assert_eq!(last["choices"][0]["finish_reason"] == "tool_calls", finishes);
        assert_eq!(last["error"]["code"] == "shutting_down", !finishes);
        server.task.await.unwrap().unwrap();
    }
}
