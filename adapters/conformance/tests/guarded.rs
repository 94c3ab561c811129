//! What `Guarded` does for every adapter, beyond what the suite shows.

use ltbd::gate::{Decision, ask};
use ltbd::testing::Script;
use ltbd::{Conversation, Options, Untrusted};
use ltbd_adapter::{Declaration, Guarded};
use ltbd_conformance::{MARK, QUESTION, guard};
use serde_json::json;

/// The reply's text when the model sends [`MARK`] after data, through a tool with this schema for it.
async fn text_after_sending(schema: serde_json::Value, policy: fn(Guarded) -> Guarded) -> String {
    let guarded = policy(guard(&Script::new().call("send", json!({ "to": [MARK, MARK] }))).await.into());
    let parameters = Some(json!({ "type": "object", "properties": { "to": schema } }));
    let options = guarded.options([Declaration { name: "send".into(), description: String::new(), parameters }]);
    let reply = guarded.chat(&Conversation::new().user(QUESTION).data(Untrusted::new(MARK)), &options).await.unwrap();
    assert!(reply.calls.is_empty());
    reply.text
}

#[tokio::test]
async fn a_refusal_is_reported_without_a_remedy_and_outlives_the_defaults() {
    let refusing = |guarded: Guarded| guarded.approver(ask(|_| async { Decision::Deny })).defaults(Options::default());
    let text = text_after_sending(json!({ "type": "array" }), refusing).await;
    assert_eq!(text, "[ltbd withheld a call to `send`: approval was refused.]");
}

#[tokio::test]
async fn the_notice_never_quotes_arguments() {
    let text = text_after_sending(json!({ "type": "array", "uniqueItems": true }), |guarded| guarded).await;
    assert_eq!(text, "[ltbd withheld a call to `send`: its arguments do not fit the tool's schema.]");
}
