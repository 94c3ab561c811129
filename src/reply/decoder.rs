//! Splits a model's output into reasoning, answer and calls, and keeps calls within their grammar.

use std::sync::Arc;

use serde_json::Value;

use super::constraint::{Constraint, Grammars};
use super::echo::Sealed;
use crate::dialect::{Dialect, Thinking};
use crate::llama::Token;
use crate::prompt::{Sealer, Vocabulary};
use crate::{Conversation, Options, Prompt, RegionKind, Result, ToolChoice, ToolSpec};

/// A list of calls that never closed would lose them all.
const MOST_CALLS: usize = 32;

/// Picks a token, from those that the filter allows if there is one.
pub(crate) type Pick<'a> = dyn FnMut(Option<&dyn Fn(Token) -> bool>) -> Token + 'a;

enum State {
    /// Nothing of the answer has come yet.
    Start,
    Reasoning,
    Answer,
    /// Inside a call or a typed answer; `pending` holds all of it.
    Constrained(Box<Constraint>),
    Ended,
}

pub(crate) struct Decoder {
    vocabulary: Arc<Vocabulary>,
    dialect: Dialect,
    thinking: Option<&'static Thinking>,
    tools: Vec<ToolSpec>,
    openers: Vec<String>,
    stops: Vec<String>,
    call_grammar: Option<Constraint>,
    /// What the reply has to start with, once any reasoning is over.
    opening_grammar: Option<Constraint>,
    typed: bool,
    most_calls: usize,
    sealed: Sealed,
    state: State,
    /// The start of a character whose other bytes have not come.
    partial: Vec<u8>,
    /// Text whose meaning depends on what follows.
    pending: String,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<(String, Value)>,
    /// Calls that stay text, because sealed text spells them out.
    pub echoes: Vec<(String, Value)>,
}

impl Decoder {
    pub fn new(
        sealer: &Sealer,
        grammars: &Grammars,
        chat: &Conversation,
        prompt: &Prompt,
        options: &Options,
    ) -> Result<Self> {
        let (dialect, thinking) = (sealer.profile().dialect, sealer.profile().thinking);
        let tools = options.callable_tools();
        let most_calls = if matches!(options.tool_choice, ToolChoice::Named(_)) { 1 } else { MOST_CALLS };
        let schema = options.schema.as_ref().filter(|_| !options.must_call());
        let compile = |wanted: bool, schema| {
            wanted.then(|| grammars.compile(dialect.grammar(&tools, schema, most_calls))).transpose()
        };
        let tail = prompt.regions().last().filter(|region| region.kind == RegionKind::Template);
        let mid_thought = thinking.zip(tail).is_some_and(|(thinking, tail)| thinking.is_open_after(&tail.text));
        Ok(Self {
            vocabulary: sealer.vocabulary().clone(),
            dialect,
            thinking,
            openers: dialect.openers(&tools),
            stops: options.stop.clone(),
            call_grammar: compile(!tools.is_empty(), None)?,
            opening_grammar: compile(schema.is_some() || options.must_call(), schema)?,
            tools: tools.into_iter().cloned().collect(),
            typed: schema.is_some(),
            most_calls,
            sealed: Sealed::new(chat),
            state: if mid_thought { State::Reasoning } else { State::Start },
            partial: Vec::new(),
            pending: String::new(),
            text: String::new(),
            reasoning: String::new(),
            calls: Vec::new(),
            echoes: Vec::new(),
        })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// Picks and takes in the next token. A free pick that breaks the grammar is drawn again from
    /// the allowed tokens, which gives the same distribution as masking first at a fraction of the cost.
    pub fn step(&mut self, pick: &mut Pick) -> Result<Token> {
        let vocabulary = self.vocabulary.clone();
        let mut token = pick(None);
        let mut piece = String::from_utf8_lossy(vocabulary.piece(token));
        if matches!(self.state, State::Start) && self.opening_grammar.is_some() && !self.precedes_answer(token, &piece)
        {
            self.pending.retain(|c| !c.is_whitespace());
            let opening = self.opening_grammar.take().and_then(|grammar| {
                grammar.after(self.pending.as_bytes()).or_else(|| {
                    self.pending.clear();
                    Some(grammar)
                })
            });
            self.state = opening.map(Box::new).map_or(State::Answer, State::Constrained);
        }

        if let State::Constrained(constraint) = &mut self.state {
            let fits = if vocabulary.ends_reply(token) { constraint.may_end() } else { constraint.allows(token) };
            let bare_opener = self.openers.iter().any(|opener| self.pending.trim_end() == opener);
            let quoting = || {
                self.openers.iter().any(|opener| self.pending.starts_with(opener))
                    && self.sealed.holds(&format!("{}{}", self.pending, if bare_opener { "" } else { &piece }))
            };
            if !fits && !self.typed && quoting() {
                // Forcing a quotation into the grammar would make a call of it.
                self.text.push_str(&std::mem::take(&mut self.pending));
                self.state = State::Answer;
            } else {
                if !fits {
                    token = pick(Some(&constraint.allowed()?));
                    piece = String::from_utf8_lossy(vocabulary.piece(token));
                }
                if vocabulary.ends_reply(token) {
                    self.close_constrained();
                    self.end();
                    return Ok(token);
                }
                constraint.advance(token)?;
            }
        }

        if vocabulary.ends_reply(token) {
            match self.spelled_instead(&piece, pick) {
                Some(spelled) => token = spelled,
                None => {
                    self.end();
                    return Ok(token);
                }
            }
        }
        self.take_in(token);
        Ok(token)
    }

    /// The bytes that the grammar forces next.
    pub fn forced(&mut self) -> Vec<u8> {
        match &mut self.state {
            State::Constrained(constraint) => constraint.forced(),
            _ => Vec::new(),
        }
    }

    /// Settles whatever is pending; an unfinished call stays text.
    pub fn end(&mut self) {
        let rest = std::mem::take(&mut self.pending) + &String::from_utf8_lossy(&std::mem::take(&mut self.partial));
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Reasoning => self.reasoning.push_str(rest.trim_end()),
            State::Ended => {}
            _ => self.text.push_str(rest.trim_end()),
        }
    }

    /// Whether a token is white space or part of a reasoning opener, which no grammar covers.
    fn precedes_answer(&self, token: Token, piece: &str) -> bool {
        const MOST_BLANK: usize = 8;
        let written = format!("{}{piece}", self.pending);
        let marker = written.trim_start();
        let marked = self.vocabulary.is_special(token) || !self.pending.trim_start().is_empty();
        let opens = |opener: &&str| marked && (opener.starts_with(marker) || marker.starts_with(opener));
        !piece.is_empty()
            && if marker.is_empty() {
                written.len() <= MOST_BLANK
            } else {
                self.thinking.is_some_and(|thinking| thinking.openers.iter().any(opens))
            }
    }

    /// An end token in the middle of a quotation is spelled out, if that is the model's next choice.
    fn spelled_instead(&self, marker: &str, pick: &mut Pick) -> Option<Token> {
        let written = if matches!(self.state, State::Reasoning) { &self.reasoning } else { &self.text };
        if marker.is_empty() || !self.sealed.continues(&format!("{written}{}", self.pending), marker) {
            return None;
        }
        let second = pick(Some(&|token| !self.vocabulary.ends_reply(token)));
        let start = self.vocabulary.piece(second).trim_ascii_start();
        (!start.is_empty() && marker.as_bytes().starts_with(start)).then_some(second)
    }

    fn take_in(&mut self, token: Token) {
        self.partial.extend(self.vocabulary.piece(token));
        let unfinished = match self.partial.utf8_chunks().last().map(|chunk| chunk.invalid()) {
            Some(tail) if std::str::from_utf8(tail).is_err_and(|cause| cause.error_len().is_none()) => tail.len(),
            _ => 0,
        };
        let whole: Vec<_> = self.partial.drain(..self.partial.len() - unfinished).collect();
        self.pending.push_str(&String::from_utf8_lossy(&whole));
        loop {
            let changed_state = match &self.state {
                State::Start => self.read_start(),
                State::Reasoning => self.read_reasoning(self.vocabulary.is_special(token)),
                State::Answer => self.read_answer(),
                State::Constrained(constraint) => constraint.has_ended() && self.close_constrained(),
                State::Ended => false,
            };
            if !changed_state {
                break;
            }
        }
    }

    fn read_start(&mut self) -> bool {
        let written = self.pending.trim_start();
        let thoughts = self.thinking.map_or(&[][..], |thinking| thinking.openers);
        let lead_in = self.dialect.lead_in();
        if let Some(rest) = thoughts.iter().find_map(|opener| written.strip_prefix(opener)) {
            (self.pending, self.state) = (rest.to_owned(), State::Reasoning);
            return true;
        }
        if let Some(rest) = lead_in.and_then(|lead_in| written.strip_prefix(lead_in)) {
            self.pending = rest.to_owned();
            return true;
        }
        let mut markers = thoughts.iter().copied().chain(lead_in).chain(self.openers.iter().map(String::as_str));
        if written.is_empty() || markers.any(|marker| marker.len() > written.len() && marker.starts_with(written)) {
            return false;
        }
        let opens_call = self.openers.iter().any(|opener| written.starts_with(opener));
        (self.pending, self.state) = (written.to_owned(), State::Answer);
        if opens_call {
            self.open_call(0);
        }
        true
    }

    fn read_reasoning(&mut self, by_special_token: bool) -> bool {
        let closer = self.thinking.expect("only a thinking model reasons").closer;
        if self.reasoning.is_empty() {
            self.pending = self.pending.trim_start().to_owned();
        }
        let Some(start) = self.pending.find(closer) else {
            let settled = settled_length(&self.pending, [closer]);
            self.reasoning.extend(self.pending.drain(..settled));
            return false;
        };
        let (thought, end) = (format!("{}{}", self.reasoning, &self.pending[..start]), start + closer.len());
        let spelled = !by_special_token && self.vocabulary.has_special(closer);
        if spelled || (!thought.is_empty() && self.sealed.continues(&thought, closer)) {
            self.reasoning.extend(self.pending.drain(..end));
        } else {
            self.reasoning.push_str(self.pending[..start].trim_end());
            self.pending.drain(..end);
            self.state = State::Start;
        }
        true
    }

    fn read_answer(&mut self) -> bool {
        let openers = if self.dialect.calls_after_text() { self.openers.as_slice() } else { &[] };
        let earliest = |markers: &[String]| markers.iter().filter_map(|marker| self.pending.find(marker)).min();
        match (earliest(&self.stops), earliest(openers)) {
            (Some(stop), call) if call.is_none_or(|call| stop <= call) => {
                self.pending.truncate(stop);
                self.partial.clear();
                self.end();
                false
            }
            (_, Some(call)) => {
                self.open_call(call);
                true
            }
            _ => {
                let settled = settled_length(&self.pending, self.stops.iter().chain(openers).map(String::as_str));
                let settled: String = self.pending.drain(..settled).collect();
                self.text.push_str(if self.text.is_empty() { settled.trim_start() } else { &settled });
                false
            }
        }
    }

    /// `pending` has an opener at `start`. If the grammar cannot follow it, it is text.
    fn open_call(&mut self, start: usize) {
        let written = [&self.pending.as_bytes()[start..], &self.partial].concat();
        match self.call_grammar.as_ref().and_then(|grammar| grammar.after(&written)) {
            Some(constraint) => {
                let before: String = self.pending.drain(..start).collect();
                if !self.text.is_empty() || !before.trim().is_empty() {
                    self.text.push_str(&before);
                }
                self.state = State::Constrained(Box::new(constraint));
            }
            None => self.text.extend(self.pending.drain(..=start)),
        }
    }

    fn close_constrained(&mut self) -> bool {
        let written = std::mem::take(&mut self.pending);
        let is_call = self.openers.iter().any(|opener| written.starts_with(opener));
        let parsed = is_call.then(|| self.dialect.parse(&written, &self.tools)).flatten();
        self.state = State::Answer;
        let Some(calls) = parsed else {
            self.text
                .push_str(self.dialect.lead_in().and_then(|lead_in| written.strip_prefix(lead_in)).unwrap_or(&written));
            self.end();
            return false;
        };
        let echoed = |(name, arguments): &(String, Value)| {
            self.tools.iter().any(|tool| tool.name == *name && self.sealed.has_call(name, arguments, &tool.parameters))
        };
        let (echoes, own): (Vec<_>, Vec<_>) = calls.into_iter().partition(echoed);
        let all_own = echoes.is_empty();
        self.echoes.extend(echoes);
        if !all_own {
            self.text.push_str(&written);
        }
        // A small model can repeat one call until the context is full.
        let repeats = own.iter().any(|call| self.calls.contains(call));
        for call in own {
            if !self.calls.contains(&call) {
                self.calls.push(call);
            }
        }
        if repeats || self.calls.len() >= self.most_calls || (all_own && !self.dialect.calls_after_text()) {
            self.end();
        }
        true
    }
}

/// How much of `text` can be released: all but the start of a marker, and the white space before it.
fn settled_length<'a>(text: &str, markers: impl IntoIterator<Item = &'a str>) -> usize {
    let held = |marker: &str| {
        let lengths = (1..marker.len().min(text.len() + 1)).rev();
        lengths.filter(|&length| marker.is_char_boundary(length)).find(|&length| text.ends_with(&marker[..length]))
    };
    text[..text.len() - markers.into_iter().filter_map(held).max().unwrap_or(0)].trim_end().len()
}
