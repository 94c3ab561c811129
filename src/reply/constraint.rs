//! Constrained decoding, on llguidance.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use once_cell::sync::OnceCell;

use crate::llama::Token;
use crate::prompt::Vocabulary;
use crate::{Error, Result};

/// An agent sends the same tools on every turn, and a server sees few sets of them.
const CACHED_GRAMMARS: usize = 64;
/// llguidance recurses once for each property of an object. This covers the largest schema allowed.
const COMPILER_STACK: usize = 256 << 20;

/// Compiles grammars for one vocabulary.
pub(crate) struct Grammars {
    vocabulary: Arc<Vocabulary>,
    factory: OnceCell<ParserFactory>,
    compiled: Mutex<HashMap<String, Matcher>>,
}

impl Grammars {
    pub fn new(vocabulary: Arc<Vocabulary>) -> Self {
        Self { vocabulary, factory: OnceCell::new(), compiled: Mutex::default() }
    }

    fn build_factory(&self) -> Result<ParserFactory> {
        let vocabulary = &self.vocabulary;
        let tokens = 0..vocabulary.len() as Token;
        // Special tokens count as their text, so a grammar holds whichever way a marker is written.
        let word = |token| if vocabulary.ends_reply(token) { Vec::new() } else { vocabulary.piece(token).to_vec() };
        let words: Vec<_> = tokens.clone().map(word).collect();
        let end = tokens.clone().find(|&token| vocabulary.ends_reply(token));
        let end =
            end.ok_or_else(|| Error::InvalidInput("the model has no end token, so it cannot call tools".into()))?;
        let environment: TokEnv =
            Arc::new(ApproximateTokEnv::new(TokTrie::from(&TokRxInfo::new(tokens.end, end), &words)));
        let mut factory = ParserFactory::new_simple(&environment).map_err(|cause| Error::Engine(cause.to_string()))?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(factory)
    }

    pub(super) fn compile(&self, grammar: String) -> Result<Constraint> {
        let factory = self.factory.get_or_try_init(|| self.build_factory())?;
        let constraint =
            |matcher: &Matcher| Constraint { matcher: matcher.deep_clone(), environment: factory.tok_env().clone() };
        let compiled = || self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(matcher) = compiled().get(&grammar) {
            return Ok(constraint(matcher));
        }
        let matcher = std::thread::scope(|scope| {
            let work = || Matcher::new(factory.create_parser(TopLevelGrammar::from_lark(grammar.clone())));
            let compiler = std::thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, work);
            compiler.map_err(failed)?.join().map_err(|_| failed("the grammar compiler panicked"))
        })?;
        if let Some(problem) = matcher.get_error() {
            let problem = problem.lines().next().unwrap_or_default();
            return Err(Error::InvalidInput(format!("a tool's or reply's JSON Schema cannot be used: {problem}")));
        }
        let mut compiled = compiled();
        if compiled.len() >= CACHED_GRAMMARS {
            compiled.clear();
        }
        Ok(constraint(compiled.entry(grammar).or_insert(matcher)))
    }
}

/// A position in a grammar.
pub(super) struct Constraint {
    matcher: Matcher,
    environment: TokEnv,
}

impl Constraint {
    /// The position after `bytes`, if the grammar has one.
    pub fn after(&self, bytes: &[u8]) -> Option<Self> {
        let mut next = Self { matcher: self.matcher.deep_clone(), environment: self.environment.clone() };
        let tokens = self.environment.tok_trie().greedy_tokenize(bytes);
        (next.matcher.try_consume_tokens(&tokens).ok()? == tokens.len()).then_some(next)
    }

    pub fn allows(&mut self, token: Token) -> bool {
        !self.environment.tok_trie().token(token).is_empty()
            && self.matcher.validate_tokens(&[token]).is_ok_and(|valid| valid == 1)
    }

    pub fn allowed(&mut self) -> Result<impl Fn(Token) -> bool + use<>> {
        let mask = self.matcher.compute_mask().map_err(failed)?;
        Ok(move |token| mask.is_allowed(token))
    }

    pub fn advance(&mut self, token: Token) -> Result<()> {
        self.matcher.consume_token(token).map_err(failed)
    }

    pub fn may_end(&mut self) -> bool {
        self.matcher.is_accepting().unwrap_or(false)
    }

    pub fn has_ended(&self) -> bool {
        self.matcher.is_stopped()
    }

    /// The bytes that have to come next.
    pub fn forced(&mut self) -> Vec<u8> {
        self.matcher.compute_ff_bytes()
    }
}

fn failed(cause: impl ToString) -> Error {
    Error::Engine(format!("constrained decoding: {}", cause.to_string().lines().next().unwrap_or_default()))
}
