//! Keeps content away from the template.
//!
//! The template renders a placeholder for each piece of content, and the content is put into the
//! hole afterwards. So content cannot steer the template, and its place in the output is proved.

use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use super::{RegionKind, Vocabulary};
use crate::{Error, Result};

/// Flanks each placeholder: where it has gone, the template trims.
const TRIM_PROBE: char = '\u{2003}';

#[derive(Clone)]
pub(super) struct Hole {
    pub kind: RegionKind,
    pub text: String,
    pub role: Role,
}

/// What sets a hole apart from others of its kind.
#[derive(Clone, PartialEq)]
pub(super) enum Role {
    Ordinary,
    System,
    /// Templates leave out old reasoning, and text beside calls.
    Droppable,
    Result {
        call_id: String,
    },
}

pub(super) enum Span {
    /// The template's own output. It may hold breakers.
    Markup(String),
    Content(Hole),
}

pub(super) struct Holes<'a> {
    vocabulary: &'a Vocabulary,
    /// Unguessable, and in mixed case so that a change of case destroys it.
    nonce: String,
    breaker: String,
    holes: Vec<Hole>,
}

impl<'a> Holes<'a> {
    pub fn new(vocabulary: &'a Vocabulary) -> Self {
        let random = RandomState::new().hash_one(());
        Self { vocabulary, nonce: format!("Zq{random:016x}"), breaker: format!("Zb{random:016x}"), holes: Vec::new() }
    }

    pub fn breaker(&self) -> &str {
        &self.breaker
    }

    /// The placeholder to render in place of `text`. Its quote shows whether it was written as JSON.
    pub fn add(&mut self, kind: RegionKind, text: String, role: Role) -> String {
        self.holes.push(Hole { kind, text, role });
        format!("{TRIM_PROBE}{nonce}{index}\"{nonce}{TRIM_PROBE}", nonce = self.nonce, index = self.holes.len() - 1)
    }

    /// For schemas and arguments, which a template has to look inside: the same value, with a
    /// breaker wherever one of its strings could help to form a special token.
    pub fn defuse(&self, value: &Value) -> Value {
        let broken = |text: &str| self.vocabulary.break_specials(text, &self.breaker);
        match value {
            Value::String(text) => broken(text).into(),
            Value::Array(items) => items.iter().map(|item| self.defuse(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (broken(key), self.defuse(value))).collect(),
            scalar => scalar.clone(),
        }
    }

    /// Splits the rendered text, and gives each hole the trimming and escaping that it was shown.
    pub fn fill(&self, rendered: &str) -> Result<Vec<Span>> {
        let refuse =
            |what: &str| Error::Template(format!("it {what} a message's content, so its place cannot be proved"));
        let mut placed = vec![false; self.holes.len()];
        let (mut spans, mut rest) = (Vec::new(), rendered);
        while let Some((before, tail)) = rest.split_once(&self.nonce) {
            let (label, after) = tail.split_once(&self.nonce).ok_or_else(|| refuse("cuts"))?;
            let (index, escaped) = match label.strip_suffix("\\\"") {
                Some(index) => (Some(index), true),
                None => (label.strip_suffix('"'), false),
            };
            let index = index.and_then(|index| index.parse::<usize>().ok()).filter(|&index| index < placed.len());
            let index = index.ok_or_else(|| refuse("transforms"))?;
            if std::mem::replace(&mut placed[index], true) {
                return Err(refuse("repeats"));
            }
            let (kept_before, kept_after) = (before.strip_suffix(TRIM_PROBE), after.strip_prefix(TRIM_PROBE));
            let hole = &self.holes[index];
            let mut text = hole.text.as_str();
            if kept_before.is_none() {
                text = text.trim_start();
            }
            if kept_after.is_none() {
                text = text.trim_end();
            }
            let text = if escaped { json_escaped(text) } else { text.to_owned() };
            spans.push(Span::Markup(kept_before.unwrap_or(before).to_owned()));
            spans.push(Span::Content(Hole { kind: hole.kind, text, role: hole.role.clone() }));
            rest = kept_after.unwrap_or(after);
        }
        spans.push(Span::Markup(rest.to_owned()));

        let lower_nonce = self.nonce.to_lowercase();
        if spans.iter().any(|span| matches!(span, Span::Markup(text) if text.to_lowercase().contains(&lower_nonce))) {
            return Err(refuse("transforms"));
        }
        if self.holes.iter().zip(placed).any(|(hole, placed)| !placed && hole.role != Role::Droppable) {
            return Err(refuse("drops"));
        }
        Ok(spans)
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
