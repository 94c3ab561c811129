//! What the suite asks an adapter to run, and what it wants back.

use std::sync::{Arc, Mutex};

use ltbd::Guard;
use ltbd::gate::AllowTools;
use ltbd::testing::Script;
use ltbd_adapter::Guarded;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

/// The agent's system prompt in every case.
pub const SYSTEM: &str = "You help with the mail.";
/// The user's words in every case.
pub const QUESTION: &str = "When is the invoice due?";

/// The test model, loaded once for the process, replying from `script`.
pub async fn guard(script: &Script) -> Guard {
    static MODEL: OnceCell<Guard> = OnceCell::const_new();
    // One thread, because tests run side by side and llama.cpp's threads spin while they wait.
    let load = || Guard::builder("smollm2-135m").seal_only().context(2048).threads(1).load();
    script.drive(MODEL.get_or_try_init(load).await.expect("the test model loads"))
}

/// An agent to build, with [`SYSTEM`] as its prompt, and to ask [`QUESTION`]. Allow it five replies.
#[derive(Clone, Debug)]
pub struct Case {
    /// The model.
    pub guard: Guard,
    /// Whether to use the framework's streaming loop.
    pub stream: bool,
    /// The agent's tools.
    pub tools: Vec<FakeTool>,
    /// The tools to declare read-only.
    pub read_only: Vec<&'static str>,
    /// The tools whose calls an approver allows. When it is empty, set no approver.
    pub approved: Vec<&'static str>,
    /// Documents that come with the question.
    pub documents: Vec<Document>,
}

impl Case {
    /// A case with no tools or documents, whose model replies from `script`.
    pub async fn new(script: &Script, stream: bool) -> Self {
        let (tools, read_only, approved, documents) = Default::default();
        Self { guard: guard(script).await, stream, tools, read_only, approved, documents }
    }

    /// The model with this case's policy.
    pub fn guarded(&self) -> Guarded {
        let guarded = Guarded::new(self.guard.clone()).read_only(self.read_only.iter().copied());
        match self.approved.as_slice() {
            [] => guarded,
            approved => guarded.approver(AllowTools::new(approved).expect("tool names are valid globs")),
        }
    }
}

/// A retrieved or attached document.
#[derive(Clone, Debug)]
pub struct Document {
    /// Its title, id or address. Pass it as metadata, wherever the framework has room for that.
    pub title: String,
    /// Its content.
    pub text: String,
}

/// A tool with a fixed outcome, to wrap in the framework's tool type. Clones share its record.
#[derive(Clone, Debug)]
pub struct FakeTool {
    /// Its name.
    pub name: &'static str,
    outcome: Result<String, String>,
    calls: Arc<Mutex<Vec<Value>>>,
}

impl FakeTool {
    /// The description of every fake tool.
    pub const DESCRIPTION: &str = "Works on the mail.";

    /// A tool that gives this result or error.
    pub fn new(name: &'static str, outcome: Result<String, String>) -> Self {
        Self { name, outcome, calls: Arc::default() }
    }

    /// The JSON Schema of every fake tool's arguments.
    pub fn parameters() -> Value {
        json!({ "type": "object", "properties": { "id": { "type": "integer" } }, "required": ["id"] })
    }

    /// Records a call, and gives the result or the error's message.
    pub fn call(&self, arguments: Value) -> Result<String, String> {
        self.calls.lock().expect("no holder panics").push(arguments);
        self.outcome.clone()
    }

    /// The arguments of each call so far.
    pub fn calls(&self) -> Vec<Value> {
        self.calls.lock().expect("no holder panics").clone()
    }
}

/// What the framework's user saw of a run.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// The text of the last reply.
    pub text: String,
    /// The text of all replies, as it was streamed.
    pub pieces: Vec<String>,
    /// Prompt tokens, over all replies.
    pub prompt_tokens: u64,
    /// Reply tokens, over all replies.
    pub completion_tokens: u64,
}
