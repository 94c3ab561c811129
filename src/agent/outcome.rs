//! What a run reports.

use std::time::Duration;

use crate::{Reply, ToolCall, Untrusted, Withheld};

/// A finished run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The model's last reply.
    pub reply: Reply,
    /// Why the run ended.
    pub end: RunEnd,
    /// Each call that passed the gate, and what came of it.
    pub calls: Vec<(ToolCall, Outcome)>,
    /// Each call that the gate held back.
    pub withheld: Vec<Withheld>,
}

/// Why a run ended. The conversation can go on after any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    /// The model answered.
    Answered,
    /// Its last reply reached the token limit, perhaps in the middle of a call.
    CutOff,
    /// It was still calling tools at the step limit.
    StepLimit,
    /// It kept making the same calls.
    Repeating,
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The tool's result.
    Returned(Untrusted),
    /// The tool's error.
    Failed(Untrusted),
    /// The tool panicked, and may have had its effect.
    Panicked,
    /// The tool ran past this limit, and may have had its effect.
    TimedOut(Duration),
    /// The run was cancelled before the tool finished, and it may have had its effect.
    Cancelled,
    /// The call repeats an earlier one, and was not run again.
    Repeat,
}

impl Outcome {
    /// Whether it is unknown if the tool had its effect. Such a call is never run again in its run.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Panicked | Self::TimedOut(_) | Self::Cancelled)
    }

    /// What the model is told.
    pub(super) fn report(&self) -> String {
        const UNKNOWN: &str = "Its outcome is unknown. Do not call it again.";
        match self {
            Self::Returned(result) => result.expose_untrusted().to_owned(),
            Self::Failed(error) => format!("Error: {}", error.expose_untrusted()),
            Self::Panicked => format!("Error: the tool crashed. {UNKNOWN}"),
            Self::TimedOut(limit) => format!("Error: the tool timed out after {limit:?}. {UNKNOWN}"),
            Self::Cancelled => format!("Error: the call was cancelled. {UNKNOWN}"),
            Self::Repeat => "Error: this call was already made, and was not run again.".into(),
        }
    }
}

/// A step of a streamed run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AgentEvent {
    /// More of the model's text.
    Text(String),
    /// More of its reasoning.
    Reasoning(String),
    /// The model finished a reply, whose withheld calls and shortened results are in it.
    Replied(Box<Reply>),
    /// A tool is about to run.
    Calling(ToolCall),
    /// A call is over.
    Called(ToolCall, Outcome),
    /// The whole run, and the last event.
    Done(Box<Run>),
}
