//! Scripted replies, for testing code that is built on the guard.
//!
//! A script takes the place of the sampler alone. The model still runs, and the seal, the grammar,
//! the decoder and the gate all do their real work.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::engine::Chooser;
use crate::llama::Token;
use crate::prompt::Sealer;
use crate::{Guard, Prompt, ToolCall};

#[derive(Debug)]
enum Line {
    Answer(String),
    Calls(Vec<ToolCall>),
    Raw(String),
}

#[derive(Debug, Default)]
struct State {
    lines: VecDeque<Line>,
    prompts: Vec<Prompt>,
}

/// The replies that a guard will give, in order, and a record of the prompts that it was given.
/// When they run out, the model speaks for itself. Clones share both.
#[derive(Clone, Debug, Default)]
pub struct Script(Arc<Mutex<State>>);

impl Script {
    /// A script with no replies.
    pub fn new() -> Self {
        Self::default()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn then(self, line: Line) -> Self {
        self.state().lines.push_back(line);
        self
    }

    /// Adds a reply that is an answer.
    pub fn answer(self, text: impl Into<String>) -> Self {
        self.then(Line::Answer(text.into()))
    }

    /// Adds a reply that calls one tool.
    pub fn call(self, name: &str, arguments: Value) -> Self {
        self.calls([(name, arguments)])
    }

    /// Adds a reply that calls several.
    pub fn calls<'a>(self, calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let call = |(name, arguments): (&str, Value)| ToolCall { id: String::new(), name: name.into(), arguments };
        self.then(Line::Calls(calls.into_iter().map(call).collect()))
    }

    /// Adds a reply as the model would write it, markers and all.
    pub fn raw(self, output: impl Into<String>) -> Self {
        self.then(Line::Raw(output.into()))
    }

    /// The same running model, replying from this script.
    pub fn drive(&self, guard: &Guard) -> Guard {
        Guard { script: Some(self.clone()), ..guard.clone() }
    }

    /// Every prompt so far.
    pub fn prompts(&self) -> Vec<Prompt> {
        self.state().prompts.clone()
    }

    pub(crate) fn next(&self, sealer: &Sealer, prompt: &Prompt, sampler: Box<dyn Chooser>) -> Box<dyn Chooser> {
        let mut state = self.state();
        state.prompts.push(prompt.clone());
        let dialect = sealer.profile().dialect;
        let output = match state.lines.pop_front() {
            Some(Line::Answer(text)) => dialect.write_answer(&text),
            Some(Line::Calls(calls)) => dialect.write(&calls),
            Some(Line::Raw(output)) => output,
            None => return sampler,
        };
        Box::new(Scripted { tokens: sealer.reply_tokens(&output).into(), sampler })
    }
}

struct Scripted {
    tokens: VecDeque<Token>,
    /// Takes over if the grammar rejects the script.
    sampler: Box<dyn Chooser>,
}

impl Chooser for Scripted {
    fn choose(&mut self, logits: &[f32], allowed: Option<&dyn Fn(Token) -> bool>) -> Token {
        let scripted = self.tokens.front().copied().filter(|&token| allowed.is_none_or(|allowed| allowed(token)));
        scripted.unwrap_or_else(|| self.sampler.choose(logits, allowed))
    }

    fn accept(&mut self, token: Token) {
        // The end token stays, so that the reply ends as soon as the grammar lets it.
        if self.tokens.front() != Some(&token) {
            self.tokens.drain(..self.tokens.len().saturating_sub(1));
        } else if self.tokens.len() > 1 {
            self.tokens.pop_front();
        }
    }
}
