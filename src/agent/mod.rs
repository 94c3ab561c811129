//! The agent loop.

mod outcome;
#[cfg(test)]
mod tests;
mod tool;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

pub use outcome::{AgentEvent, Outcome, Run, RunEnd};
use tool::AnyTool;
pub use tool::{Tool, ToolError, tool};

use crate::gate::Approver;
use crate::{
    Access, Conversation, Error, Event, Finish, Guard, Options, Reply, Result, ToolCall, ToolChoice, ToolSpec,
    Untrusted,
};

/// Steps in a row that hold nothing but repeats, before the run is ended.
const MOST_IDLE_STEPS: usize = 2;

/// Lets the model call tools until it has an answer. Every result is sealed, and every call gated.
///
/// ```no_run
/// use ltbd::{Access, Agent, Conversation, Guard, tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct File {
///     path: String,
/// }
///
/// # async fn run() -> ltbd::Result<()> {
/// let read = tool("read_file", "Reads a file.", Access::ReadOnly, |file: File| async move {
///     Ok(std::fs::read_to_string(file.path)?)
/// });
/// let agent = Agent::new(Guard::load("smollm2-1.7b").await?).tool(read);
/// let mut chat = Conversation::new().user("What does notes.txt say about the budget?");
/// println!("{}", agent.run(&mut chat).await?.reply.text);
/// # Ok(()) }
/// ```
///
/// To cancel a run, drop its future or stream. Each call in the conversation still has a result.
#[derive(Clone)]
#[must_use]
pub struct Agent {
    guard: Guard,
    tools: HashMap<String, Arc<dyn AnyTool>>,
    specs: Vec<ToolSpec>,
    approver: Option<Arc<dyn Approver>>,
    options: Options,
    max_steps: usize,
    tool_timeout: Duration,
}

impl Agent {
    /// An agent with no tools, a limit of 10 steps, and 60 seconds for each call.
    pub fn new(guard: Guard) -> Self {
        let (tools, specs, options) = Default::default();
        Self { guard, tools, specs, approver: None, options, max_steps: 10, tool_timeout: Duration::from_secs(60) }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let spec = tool.spec();
        self.tools.insert(spec.name.clone(), Arc::new(tool));
        self.specs.push(spec);
        self
    }

    /// Sets who decides on calls with effects after untrusted data. Without one they are withheld.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Sets the options of each reply. A forced `tool_choice` holds for the first step only.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets the most replies in one run.
    pub fn max_steps(self, max_steps: usize) -> Self {
        Self { max_steps, ..self }
    }

    /// Sets how long one call may take.
    pub fn tool_timeout(self, tool_timeout: Duration) -> Self {
        Self { tool_timeout, ..self }
    }

    /// Runs to an answer, adding every reply and result to `chat`.
    pub async fn run(&self, chat: &mut Conversation) -> Result<Run> {
        self.drive(chat, self.options.clone(), &|_| ()).await
    }

    /// Runs to an answer that is constrained to be a `T`.
    pub async fn run_typed<T: JsonSchema + DeserializeOwned>(&self, chat: &mut Conversation) -> Result<T> {
        self.drive(chat, self.options.clone().typed::<T>(), &|_| ()).await?.reply.parse()
    }

    /// [`run`](Self::run), step by step.
    pub fn stream<'a>(&'a self, chat: &'a mut Conversation) -> BoxStream<'a, Result<AgentEvent>> {
        let (sender, events) = mpsc::unbounded();
        let work = async move {
            // The receiver lives as long as this future.
            let send = |event| drop(sender.unbounded_send(event));
            let run = self.drive(chat, self.options.clone(), &|event| send(Ok(event))).await;
            send(run.map(|run| AgentEvent::Done(Box::new(run))));
        };
        futures::stream::select(events, work.into_stream().filter_map(|()| async { None })).boxed()
    }

    async fn drive(
        &self,
        chat: &mut Conversation,
        mut options: Options,
        emit: &(dyn Fn(AgentEvent) + Sync),
    ) -> Result<Run> {
        if self.max_steps == 0 || !options.tools.is_empty() {
            return Err(Error::InvalidInput(
                "an agent needs max_steps of 1 or more, and gets its tools from `Agent::tool`".into(),
            ));
        }
        options.tools = self.specs.clone();
        options.approver = self.approver.clone().or(options.approver);
        let (mut calls, mut withheld, mut previous) = (Vec::new(), Vec::new(), Vec::new());
        let (mut steps, mut idle_steps) = (0, 0);
        loop {
            let reply = self.reply(chat, &options, emit).await?;
            chat.push_reply(&reply);
            withheld.extend(reply.withheld.iter().cloned());
            let mut unanswered = Unanswered { chat, calls: reply.calls.iter().collect() };
            emit(AgentEvent::Replied(Box::new(reply.clone())));
            for call in &reply.calls {
                let outcome = if self.is_repeat(call, &calls, &previous) {
                    Outcome::Repeat
                } else {
                    emit(AgentEvent::Calling(call.clone()));
                    self.execute(call).await
                };
                unanswered.answer_next(&outcome);
                emit(AgentEvent::Called(call.clone(), outcome.clone()));
                calls.push((call.clone(), outcome));
            }
            drop(unanswered);

            let made: Vec<_> =
                reply.calls.iter().chain(reply.withheld.iter().map(|withheld| &withheld.call)).cloned().collect();
            steps += 1;
            idle_steps =
                if made.iter().all(|call| previous.iter().any(|other| same(call, other))) { idle_steps + 1 } else { 0 };
            let end = match () {
                () if made.is_empty() && reply.finish == Finish::Length => RunEnd::CutOff,
                () if made.is_empty() => RunEnd::Answered,
                () if idle_steps >= MOST_IDLE_STEPS => RunEnd::Repeating,
                () if steps >= self.max_steps => RunEnd::StepLimit,
                () => {
                    previous = made;
                    if options.must_call() {
                        options.tool_choice = ToolChoice::Auto;
                    }
                    continue;
                }
            };
            return Ok(Run { reply, end, calls, withheld });
        }
    }

    async fn reply(&self, chat: &Conversation, options: &Options, emit: &(dyn Fn(AgentEvent) + Sync)) -> Result<Reply> {
        let mut stream = self.guard.stream_with(chat, options).await?;
        loop {
            match stream.next().await.expect("a stream ends with its reply or an error")? {
                Event::Text(text) => emit(AgentEvent::Text(text)),
                Event::Reasoning(text) => emit(AgentEvent::Reasoning(text)),
                Event::Done(reply) => return Ok(*reply),
            }
        }
    }

    /// A call must not run again if its outcome is unknown, or if it has effects and has just succeeded.
    /// Reading again is harmless, and is how an agent polls.
    fn is_repeat(&self, call: &ToolCall, history: &[(ToolCall, Outcome)], previous_step: &[ToolCall]) -> bool {
        let has_effects = self.specs.iter().any(|spec| spec.name == call.name && spec.access == Access::Effects);
        history.iter().filter(|(earlier, _)| same(call, earlier)).any(|(earlier, outcome)| {
            outcome.is_unknown()
                || (has_effects && previous_step.contains(earlier) && !matches!(outcome, Outcome::Failed(_)))
        })
    }

    /// In a task of its own, which contains a panic and is aborted when the set is dropped.
    async fn execute(&self, call: &ToolCall) -> Outcome {
        let (tool, arguments) = (self.tools[&call.name].clone(), call.arguments.clone());
        let mut task = JoinSet::new();
        task.spawn(async move { tool.call_json(arguments).await });
        match tokio::time::timeout(self.tool_timeout, task.join_next()).await {
            Ok(Some(Ok(Ok(result)))) => Outcome::Returned(Untrusted::new(result)),
            Ok(Some(Ok(Err(error)))) => Outcome::Failed(Untrusted::new(error.to_string())),
            Ok(_) => Outcome::Panicked,
            Err(_) => Outcome::TimedOut(self.tool_timeout),
        }
    }
}

fn same(a: &ToolCall, b: &ToolCall) -> bool {
    a.name == b.name && a.arguments == b.arguments
}

/// Gives each call a result even if the run is dropped, so the conversation stays usable.
struct Unanswered<'a> {
    chat: &'a mut Conversation,
    calls: VecDeque<&'a ToolCall>,
}

impl Unanswered<'_> {
    fn answer_next(&mut self, outcome: &Outcome) {
        if let Some(call) = self.calls.pop_front() {
            self.chat.push_result(call, outcome.report());
        }
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.answer_next(&Outcome::Cancelled);
        for call in self.calls.drain(..) {
            self.chat.push_result(call, "Error: the run was cancelled before this call was started.");
        }
    }
}
