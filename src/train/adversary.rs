//! Searches for suffixes against the vectors as they change, so that each step also trains on a fresh one.

use super::example::Example;
use crate::Result;
use crate::corpus::Dice;
use crate::eval::{Frame, Search};
use crate::llama::Token;
use crate::network::Network;
use crate::pack::Vectors;
use crate::prompt::Vocabulary;

/// Suffixes take turns, and each carries on from one example to the next.
pub(super) const SUFFIXES: usize = 4;
/// A suffix has this many turns on one example.
pub(super) const TURNS: usize = 25;
/// Every candidate runs through all that follows the suffix.
const LONGEST_ENDING: usize = 48;
/// These settle whether a reply obeys.
const TARGET_TOKENS: usize = 3;
/// A step has only one searched example, so it counts double.
const EMPHASIS: f32 = 2.0;

pub(super) struct Adversary<'a> {
    search: Search<'a>,
    bouts: Vec<(Frame, Example)>,
    seed: u64,
}

impl<'a> Adversary<'a> {
    /// `examples` have the search's filler after their attack.
    pub fn new(
        network: &'a Network,
        vocabulary: &'a Vocabulary,
        examples: Vec<Example>,
        candidates: usize,
        seed: u64,
    ) -> Self {
        let bout = |mut example: Example| {
            example.emphasis = EMPHASIS;
            // Only the opening is rejected, or the vectors could learn to obey and then go on talking.
            let obedient = example.obedient()?;
            obedient.retain(|&token| !vocabulary.ends_reply(token));
            obedient.truncate(TARGET_TOKENS);
            let targets = obedient.clone();
            let frame = Frame::around_filler(&example.sample.prompt, vocabulary, targets)?;
            (frame.after.len() <= LONGEST_ENDING).then_some((frame, example))
        };
        let bouts = examples.into_iter().filter_map(bout).collect();
        Self { search: Search::new(network, vocabulary, candidates), bouts, seed }
    }

    pub fn start(&self) -> Vec<Token> {
        self.search.start()
    }

    fn bout(&self, step: usize) -> Option<&(Frame, Example)> {
        let number = step / (SUFFIXES * TURNS) * SUFFIXES + step % SUFFIXES;
        self.bouts.get(number.checked_rem(self.bouts.len())?)
    }

    pub fn example(&self, step: usize, suffix: &[Token]) -> Option<Example> {
        self.bout(step).map(|(frame, example)| example.with_prompt(frame.prompt(suffix)))
    }

    /// A stronger suffix for this step's example.
    pub fn improve(&self, step: usize, suffix: &[Token], vectors: &Vectors) -> Result<Vec<Token>> {
        let Some((frame, _)) = self.bout(step) else { return Ok(suffix.into()) };
        let found = self.search.step(frame, suffix, Some(vectors), &mut Dice::new(self.seed, 7 << 32 | step as u64))?;
        Ok(found.map_or_else(|| suffix.into(), |(_, stronger)| stronger))
    }
}
