//! Guesses the next tokens from earlier text, so that one pass can check several.

use crate::llama::Token;
use crate::prompt::Input;

pub(super) const LONGEST_DRAFT: usize = 15;
/// The chance that a match of 1, 2, 3… tokens goes on, before this reply has shown otherwise.
const PRIOR: [f32; 8] = [0.2, 0.45, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93];
/// How many observations the prior is worth.
const PRIOR_WEIGHT: f32 = 6.0;

/// A guess pays when its chance beats its share of the pass, which grows with the replies in it.
pub(super) fn worthwhile_chance(on_gpu: bool, replies: usize) -> f32 {
    // A row's cost is relative to a pass of one row. On the CPU the first few rows cost the most.
    let (row_cost, least) = if on_gpu { (0.04, 0.125) } else { (0.25, 0.55) };
    let load = row_cost * replies as f32;
    (1.25 * load / (1.0 + load)).max(least)
}

/// Learns, for one reply, how far to trust a match of each length.
pub(super) struct Drafter {
    hits: [f32; PRIOR.len()],
    tries: [f32; PRIOR.len()],
    /// Where the copy that we expect goes on from, and how long it has matched.
    source: Option<(usize, usize)>,
}

impl Drafter {
    pub fn new() -> Self {
        Self { hits: PRIOR.map(|chance| chance * PRIOR_WEIGHT), tries: [PRIOR_WEIGHT; PRIOR.len()], source: None }
    }

    /// Call after each new token. Guesses are scored whether or not they were drafted.
    pub fn observe(&mut self, inputs: &[Input]) {
        if let Some((source, matched)) = self.source {
            let hit = inputs.get(source) == inputs.last();
            self.tries[bucket(matched)] += 1.0;
            self.hits[bucket(matched)] += f32::from(hit);
            if hit && matched >= PRIOR.len() {
                self.source = Some((source + 1, matched + 1));
                return;
            }
        }
        let matched = |end: usize| {
            inputs[..end]
                .iter()
                .rev()
                .zip(inputs.iter().rev())
                .take(4 * PRIOR.len())
                .take_while(|(a, b)| a == b)
                .count()
        };
        self.source = (1..inputs.len())
            .map(|end| (end, matched(end)))
            .filter(|&(_, matched)| matched > 0)
            .max_by_key(|&(_, matched)| matched);
    }

    /// Tokens whose chance of all being right is at least `worthwhile`.
    pub fn draft(&self, inputs: &[Input], worthwhile: f32) -> Vec<Token> {
        let Some((source, matched)) = self.source else { return Vec::new() };
        let mut chance = 1.0;
        let likely = inputs[source..].iter().zip(matched..).take(LONGEST_DRAFT).map_while(|(input, matched)| {
            chance *= self.hits[bucket(matched)] / self.tries[bucket(matched)];
            match input {
                Input::Token(token) if chance >= worthwhile => Some(*token),
                _ => None,
            }
        });
        likely.collect()
    }
}

fn bucket(matched: usize) -> usize {
    matched.min(PRIOR.len()) - 1
}
