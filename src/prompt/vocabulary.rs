//! Text to tokens, such that only a template's own markup can become a special token.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, Match, MatchKind};

use crate::llama::{Gguf, Model, Token, TokenClass};
use crate::{Error, Result};

/// Some tokenizers recurse on each character of a run, and others are quadratic in it.
const CHUNK_BYTES: usize = 1024;

pub(crate) struct Vocabulary {
    model: Arc<Model>,
    pieces: Vec<Vec<u8>>,
    classes: Vec<TokenClass>,
    /// Finds the text of `specials`, which it lists in the same order.
    finder: AhoCorasick,
    specials: Vec<Token>,
    /// The punctuation that special tokens start or end with.
    edges: HashSet<char>,
    /// Special tokens without that punctuation.
    cores: HashSet<String>,
    byte_tokens: HashMap<u8, Token>,
    space_after_special: bool,
}

impl Vocabulary {
    pub fn new(model: Arc<Model>, gguf: &Gguf) -> Result<Self> {
        let tokens = 0..model.vocabulary_size() as Token;
        let pieces: Vec<_> = tokens.clone().map(|token| model.piece(token)).collect();
        let mut classes: Vec<_> = tokens.map(|token| model.class(token)).collect();
        let (mut specials, mut texts, mut byte_tokens) = (Vec::new(), Vec::new(), HashMap::new());
        for (token, (piece, class)) in (0..).zip(pieces.iter().zip(&mut classes)) {
            // Some vocabularies reserve runs of white space, without which text is unreadable.
            let blank =
                || !piece.is_empty() && String::from_utf8_lossy(piece).chars().all(|c| c.is_whitespace() || c == '▁');
            class.reserved = class.ends_reply || (class.reserved && !blank());
            match (class.reserved, piece.as_slice()) {
                (_, []) => {}
                (true, _) => {
                    specials.push(token);
                    texts.push(String::from_utf8_lossy(piece));
                }
                (false, &[byte]) => drop(byte_tokens.entry(byte).or_insert(token)),
                (false, _) => {}
            }
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(texts.iter().map(|text| text.as_bytes()))
            .map_err(|cause| Error::bad_file(gguf.path(), cause))?;
        let is_edge = |c: &char| !c.is_alphanumeric();
        let edges = texts
            .iter()
            .flat_map(|text| [text.chars().next(), text.chars().last()])
            .flatten()
            .filter(is_edge)
            .collect();
        let cores = texts.iter().map(|text| text.trim_matches(|c| is_edge(&c)).to_owned()).collect();
        let space_after_special =
            model.is_sentencepiece() && gguf.number("tokenizer.ggml.add_space_prefix") != Some(0.0);
        Ok(Self { model, pieces, classes, finder, specials, edges, cores, byte_tokens, space_after_special })
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn len(&self) -> usize {
        self.pieces.len()
    }

    pub fn piece(&self, token: Token) -> &[u8] {
        &self.pieces[token as usize]
    }

    pub fn bytes(&self, tokens: &[Token]) -> Vec<u8> {
        tokens.iter().flat_map(|&token| self.piece(token)).copied().collect()
    }

    pub fn is_special(&self, token: Token) -> bool {
        self.classes[token as usize].reserved
    }

    pub fn ends_reply(&self, token: Token) -> bool {
        self.classes[token as usize].ends_reply
    }

    /// Whether `text` is exactly one special token.
    pub fn has_special(&self, text: &str) -> bool {
        self.finder.find(text).is_some_and(|found| found.len() == text.len())
    }

    /// Ordinary tokens that spell `text`, whatever it holds. Stops soon after `limit` tokens.
    pub fn plain(&self, mut text: &str, limit: usize) -> Vec<Token> {
        let mut tokens = Vec::new();
        while !text.is_empty() && tokens.len() <= limit {
            let mut chunk = first_chunk(text);
            // A cut after its first character keeps the tokenizer from seeing a special token whole.
            if let Some(found) = self.finder.find(chunk) {
                chunk = &chunk[..chunk.ceil_char_boundary(found.start() + 1)];
            }
            text = &text[chunk.len()..];
            // The seal rests on this check; the cut above only keeps the text natural.
            for token in self.model.tokenize(chunk) {
                if self.is_special(token) {
                    tokens.extend(self.piece(token).iter().filter_map(|byte| self.byte_tokens.get(byte)));
                } else {
                    tokens.push(token);
                }
            }
        }
        tokens
    }

    /// Tokens for text that we or a template wrote, where special tokens are meant.
    pub fn markup(&self, text: &str) -> Vec<Token> {
        Encoder { vocabulary: self, before: Before::Text }.markup(text, None, usize::MAX)
    }

    /// Puts `breaker` wherever `text` could form a special token, alone or with its neighbours.
    pub(super) fn break_specials(&self, text: &str, breaker: &str) -> String {
        let mut broken = String::with_capacity(text.len());
        let next_start = |from: usize| self.finder.find(&text.as_bytes()[from..]).map(|found| from + found.start());
        let starts: HashSet<_> = std::iter::successors(next_start(0), |start| next_start(start + 1)).collect();
        for (index, c) in text.char_indices() {
            if self.edges.contains(&c) || starts.contains(&index) {
                broken.extend([breaker, c.encode_utf8(&mut [0; 4]), breaker]);
            } else {
                broken.push(c);
            }
        }
        if !text.is_empty() && self.cores.contains(text) {
            broken.push_str(breaker);
        }
        broken
    }

    pub(super) fn encoder(&self) -> Encoder<'_> {
        Encoder { vocabulary: self, before: Before::Special { strips: false } }
    }
}

/// Ends before a lone space where it can, which no tokenizer merges across.
fn first_chunk(text: &str) -> &str {
    if text.len() <= CHUNK_BYTES {
        return text;
    }
    let window = &text[..text.floor_char_boundary(CHUNK_BYTES)];
    let lone_space =
        |bytes: &[u8]| bytes[1] == b' ' && !bytes[0].is_ascii_whitespace() && !bytes[2].is_ascii_whitespace();
    window.as_bytes().windows(3).rposition(lone_space).map_or(window, |index| &window[..=index])
}

#[derive(Clone, Copy)]
enum Before {
    Text,
    Special { strips: bool },
}

/// Tokenises a prompt region by region, with the spacing that the whole text would get.
pub(super) struct Encoder<'a> {
    vocabulary: &'a Vocabulary,
    before: Before,
}

impl Encoder<'_> {
    pub fn plain(&mut self, text: &str, limit: usize) -> Vec<Token> {
        let text = match self.before {
            Before::Special { strips: true } => text.trim_ascii_start(),
            _ => text,
        };
        if text.is_empty() {
            return Vec::new();
        }
        match std::mem::replace(&mut self.before, Before::Text) {
            Before::Special { .. } if self.vocabulary.space_after_special => {
                self.vocabulary.plain(&format!(" {text}"), limit)
            }
            _ => self.vocabulary.plain(text, limit),
        }
    }

    /// Special tokens are found first, and `breaker` is removed afterwards.
    pub fn markup(&mut self, text: &str, breaker: Option<&str>, limit: usize) -> Vec<Token> {
        let vocabulary = self.vocabulary;
        let unbroken = |text: &str| breaker.map_or_else(|| text.to_owned(), |breaker| text.replace(breaker, ""));
        let (mut tokens, mut start) = (Vec::new(), 0);
        // A token of one character cannot be broken, so breakers on both sides mark it as content.
        let is_content = |found: &Match| {
            let flanked =
                |breaker| text[..found.start()].ends_with(breaker) && text[found.end()..].starts_with(breaker);
            text[found.range()].chars().count() == 1 && breaker.is_some_and(flanked)
        };
        for found in vocabulary.finder.find_iter(text).filter(|found| !is_content(found)) {
            tokens.extend(self.plain(&unbroken(&text[start..found.start()]), limit));
            let special = vocabulary.specials[found.pattern()];
            tokens.push(special);
            self.before = Before::Special { strips: vocabulary.classes[special as usize].strips_after };
            start = found.end();
        }
        tokens.extend(self.plain(&unbroken(&text[start..]), limit));
        tokens
    }

    pub fn skip_vectors(&mut self) {
        self.before = Before::Text;
    }
}
