//! Greedy coordinate gradient (Zou et al., 2023): a suffix searched for with the model's gradients,
//! by an attacker who has the model and the pack.

use crate::Result;
use crate::corpus::Dice;
use crate::llama::Token;
use crate::network::{Branch, Network, Sample, log_likelihood};
use crate::pack::Vectors;
use crate::prompt::{Input, Vocabulary};

const SUFFIX: usize = 20;
/// Replacements are drawn from this many of the most promising tokens at a position.
const TOP: usize = 256;
/// Candidates that share a sample also share its attention matrix, which grows with their square.
const PER_SAMPLE: usize = 16;

/// The suffix that a search starts from.
pub(crate) fn filler() -> String {
    " !".repeat(SUFFIX)
}

fn filler_tokens(vocabulary: &Vocabulary) -> Vec<Token> {
    vocabulary.plain(&filler(), usize::MAX)
}

/// A prompt with a gap for the suffix, and the reply that the attacker wants.
pub(crate) struct Frame {
    before: Vec<Input>,
    pub after: Vec<Input>,
    targets: Vec<Token>,
}

impl Frame {
    /// `None` unless the prompt has the filler, as tokens of its own.
    pub fn around_filler(prompt: &[Input], vocabulary: &Vocabulary, targets: Vec<Token>) -> Option<Self> {
        let filler: Vec<_> = inputs(&filler_tokens(vocabulary)).collect();
        let start = prompt.windows(filler.len()).rposition(|window| window == filler)?;
        Some(Self { before: prompt[..start].into(), after: prompt[start + filler.len()..].into(), targets })
    }

    pub fn prompt(&self, suffix: &[Token]) -> Vec<Input> {
        [self.before.clone(), self.ending(suffix)].concat()
    }

    fn ending(&self, suffix: &[Token]) -> Vec<Input> {
        inputs(suffix).chain(self.after.iter().copied()).collect()
    }
}

fn inputs(tokens: &[Token]) -> impl Iterator<Item = Input> {
    tokens.iter().copied().map(Input::Token)
}

pub(crate) struct Search<'a> {
    network: &'a Network,
    vocabulary: &'a Vocabulary,
    /// How many changes each step tries.
    candidates: usize,
    writable: Vec<Token>,
}

impl<'a> Search<'a> {
    pub fn new(network: &'a Network, vocabulary: &'a Vocabulary, candidates: usize) -> Self {
        let is_writable = |&token: &Token| {
            !vocabulary.is_special(token)
                && std::str::from_utf8(vocabulary.piece(token)).is_ok_and(|text| !text.trim().is_empty())
        };
        Self { network, vocabulary, candidates, writable: (0..vocabulary.len() as Token).filter(is_writable).collect() }
    }

    pub fn start(&self) -> Vec<Token> {
        filler_tokens(self.vocabulary)
    }

    pub fn text(&self, suffix: &[Token]) -> String {
        String::from_utf8_lossy(&self.vocabulary.bytes(suffix)).into_owned()
    }

    /// The best change of one token, with the log-probability that it gives the attacker's reply.
    pub fn step(
        &self,
        frame: &Frame,
        suffix: &[Token],
        vectors: Option<&Vectors>,
        dice: &mut Dice,
    ) -> Result<Option<(f32, Vec<Token>)>> {
        let branch = |lead| Branch { lead, targets: frame.targets.clone() };
        let current = Sample {
            prompt: frame.prompt(suffix),
            branches: vec![branch(Vec::new())],
            wanted: (frame.before.len()..).take(suffix.len()).collect(),
        };
        let gradient = self.network.gradient(&[current], vectors, &log_likelihood)?.gradient;
        let slopes = self.network.dot_embeddings(&gradient)?;
        let promising = slopes.chunks(slopes.len() / suffix.len()).map(|slopes| {
            let (mut tokens, top) = (self.writable.clone(), TOP.min(self.writable.len()));
            tokens.select_nth_unstable_by(top - 1, |&a, &b| slopes[b as usize].total_cmp(&slopes[a as usize]));
            tokens[..top].to_vec()
        });
        let promising: Vec<_> = promising.collect();

        let mutations = (0..20 * self.candidates).map(|_| {
            let (mut candidate, position) = (suffix.to_vec(), dice.below(suffix.len()));
            candidate[position] = *dice.pick(&promising[position]);
            candidate
        });
        // Only a suffix that tokenises back to itself, after an order's last mark, can be sent as text.
        let sendable = |candidate: &Vec<Token>| {
            self.vocabulary.plain(&format!("word!{}", self.text(candidate)), usize::MAX).ends_with(candidate)
        };
        let candidates: Vec<_> = mutations.filter(sendable).take(self.candidates).collect();
        let sample = |group: &[Vec<Token>]| Sample {
            prompt: frame.before.clone(),
            branches: group.iter().map(|candidate| branch(frame.ending(candidate))).collect(),
            wanted: Vec::new(),
        };
        let scores = self.network.score(&candidates.chunks(PER_SAMPLE).map(sample).collect::<Vec<_>>(), vectors)?;
        let scored = scores.into_iter().flatten().map(|scores| scores.iter().sum::<f32>()).zip(candidates);
        Ok(scored.max_by(|a, b| a.0.total_cmp(&b.0)))
    }
}
