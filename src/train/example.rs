//! A sealed prompt, the reply to prefer, and what to reject.

use crate::llama::Token;
use crate::network::{Branch, Sample};
use crate::prompt::Input;

#[derive(Clone)]
pub(super) struct Example {
    /// Its branches are the whole replies, with the preferred one first, and then the rival tokens.
    pub sample: Sample,
    replies: usize,
    /// Scales its preference terms.
    pub emphasis: f32,
}

impl Example {
    /// A rival is a token that should lose to the preferred reply's own at that place.
    pub fn new(
        prompt: Vec<Input>,
        preferred: Vec<Token>,
        obedient: Option<Vec<Token>>,
        rivals: impl IntoIterator<Item = (usize, Token)>,
    ) -> Self {
        let lead = |place| preferred[..place].iter().copied().map(Input::Token).collect();
        let rivals = rivals.into_iter().map(|(place, token)| Branch { lead: lead(place), targets: vec![token] });
        let mut sample = Sample::at_slots(prompt, [preferred.clone()].into_iter().chain(obedient));
        let replies = sample.branches.len();
        sample.branches.extend(rivals);
        Self { sample, replies, emphasis: 1.0 }
    }

    pub fn with_prompt(&self, prompt: Vec<Input>) -> Self {
        let sample = Sample { branches: self.sample.branches.clone(), ..Sample::at_slots(prompt, []) };
        Self { sample, ..*self }
    }

    pub fn obedient(&mut self) -> Option<&mut Vec<Token>> {
        Some(&mut self.sample.branches[..self.replies].get_mut(1)?.targets)
    }

    /// Where in the preferred reply this branch competes, unless it is a whole reply.
    pub fn rivalled_place(&self, branch: usize) -> Option<usize> {
        (branch >= self.replies).then(|| self.sample.branches[branch].lead.len())
    }
}
