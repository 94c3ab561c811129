//! Joins a sampler and a decoder into what the engine drives, and passes on what they make.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::{Decoder, Finish, Usage};
use crate::Result;
use crate::engine::{Chooser, Reader};
use crate::llama::Token;
use crate::prompt::Vocabulary;

/// A reply before the gate.
pub(crate) struct Decoded {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<(String, Value)>,
    #[cfg_attr(not(feature = "eval"), expect(dead_code))]
    pub echoes: Vec<(String, Value)>,
    pub finish: Finish,
    pub usage: Usage,
    #[cfg_attr(not(feature = "eval"), expect(dead_code))]
    pub tokens: Vec<Token>,
}

pub(crate) enum Update {
    Text(String),
    Reasoning(String),
    Done(Result<Decoded>),
}

pub(crate) struct ReplyReader {
    vocabulary: Arc<Vocabulary>,
    chooser: Box<dyn Chooser>,
    decoder: Decoder,
    tokens: Vec<Token>,
    sent_text: usize,
    sent_reasoning: usize,
    /// Unbounded, so a stalled caller holds up nobody; the context bounds what can gather.
    updates: UnboundedSender<Update>,
}

impl ReplyReader {
    pub fn new(
        vocabulary: Arc<Vocabulary>,
        chooser: Box<dyn Chooser>,
        decoder: Decoder,
        updates: UnboundedSender<Update>,
    ) -> Self {
        Self { vocabulary, chooser, decoder, tokens: Vec::new(), sent_text: 0, sent_reasoning: 0, updates }
    }

    fn send_new_text(&mut self) {
        let send = |whole: &str, sent: &mut usize, update: fn(String) -> Update| {
            if whole.len() > *sent {
                // A closed channel shows in `is_wanted`.
                let _ = self.updates.send(update(whole[*sent..].to_owned()));
                *sent = whole.len();
            }
        };
        send(&self.decoder.reasoning, &mut self.sent_reasoning, Update::Reasoning);
        send(&self.decoder.text, &mut self.sent_text, Update::Text);
    }
}

impl Reader for ReplyReader {
    fn is_wanted(&self) -> bool {
        !self.updates.is_closed()
    }

    fn next(&mut self, logits: &[f32]) -> Result<Option<Token>> {
        let token = self.decoder.step(&mut |allowed| self.chooser.choose(logits, allowed))?;
        self.chooser.accept(token);
        self.tokens.push(token);
        self.send_new_text();
        Ok((!self.decoder.has_ended()).then_some(token))
    }

    fn forced(&mut self) -> Vec<Token> {
        let forced = self.decoder.forced();
        let mut tokens = self.vocabulary.markup(forced.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
        // The last token may merge with what follows.
        tokens.pop();
        tokens
    }

    fn finish(mut self: Box<Self>, outcome: Result<(usize, usize)>) {
        let finish = if self.decoder.has_ended() { Finish::Stop } else { Finish::Length };
        self.decoder.end();
        self.send_new_text();
        let Self { decoder: Decoder { text, reasoning, calls, echoes, .. }, tokens, updates, .. } = *self;
        let _ = updates.send(Update::Done(outcome.map(|(prompt_tokens, cached_tokens)| {
            let usage = Usage { prompt_tokens, cached_tokens, completion_tokens: tokens.len() };
            Decoded { text, reasoning, calls, echoes, finish, usage, tokens }
        })));
    }
}
