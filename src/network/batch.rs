//! Lays samples out as one matrix of rows, with nothing computed twice.
//!
//! A sample's replies share its prompt, and whatever comes before its first wanted gradient is
//! frozen: computed forwards only, and once for all samples that start alike.

use std::collections::HashMap;
use std::ops::Range;

use crate::llama::Token;
use crate::prompt::Input;

/// Matrix kernels are much faster on lengths that divide by this.
const ALIGN: usize = 16;

/// A prompt with several continuations.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub prompt: Vec<Input>,
    pub branches: Vec<Branch>,
    /// Positions of the prompt whose gradient is wanted, in order.
    pub wanted: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Branch {
    /// Goes between the prompt and the targets, unscored.
    pub lead: Vec<Input>,
    /// The tokens whose log-probabilities are wanted.
    pub targets: Vec<Token>,
}

impl Sample {
    /// Replies to a prompt, with the gradient wanted at each of its slots.
    #[cfg(feature = "train")]
    pub fn at_slots(prompt: Vec<Input>, replies: impl IntoIterator<Item = Vec<Token>>) -> Self {
        let wanted = (0..prompt.len()).filter(|&position| matches!(prompt[position], Input::Slot(_))).collect();
        let branches = replies.into_iter().map(|targets| Branch { lead: Vec::new(), targets }).collect();
        Self { prompt, branches, wanted }
    }

    pub fn rows(&self) -> usize {
        let first = &self.branches[0].targets;
        // A lead that only repeats the first branch shares its rows.
        let shared = |lead: &[Input]| lead.iter().zip(first).take_while(|&(&a, &b)| a == Input::Token(b)).count();
        let own = |Branch { lead, targets }: &Branch| lead.len() - shared(lead) + targets.len();
        self.prompt.len() + self.branches.iter().map(own).sum::<usize>()
    }

    fn frozen_prefix(&self) -> &[Input] {
        let live = self.wanted.first().copied().unwrap_or(self.prompt.len() - 1);
        &self.prompt[..live / ALIGN * ALIGN]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub position: usize,
    branch: usize,
    /// It sees the first branch's rows before this position.
    fork: usize,
}

/// Rows that attend together.
pub(super) struct Segment {
    /// Frozen rows that they also attend to.
    pub prefix: Range<usize>,
    pub rows: Range<usize>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub inputs: Vec<Input>,
    pub places: Vec<Place>,
    pub segments: Vec<Segment>,
    /// The rows after the frozen ones.
    pub live: Range<usize>,
    /// Each target, with the row that predicts it.
    pub targets: Vec<(usize, Token)>,
    pub wanted: Vec<usize>,
}

impl Batch {
    pub fn new(samples: &[Sample]) -> Self {
        let mut batch = Self::default();
        let mut prefixes = HashMap::new();
        for prefix in samples.iter().map(Sample::frozen_prefix) {
            prefixes.entry(prefix).or_insert_with(|| {
                let rows = batch.push(prefix, Place { position: 0, branch: 0, fork: 0 });
                batch.segments.extend((!rows.is_empty()).then(|| Segment { prefix: 0..0, rows: rows.clone() }));
                rows
            });
        }
        let frozen = batch.inputs.len();
        for sample in samples {
            batch.push_live(sample, prefixes[sample.frozen_prefix()].clone());
        }
        batch.live = frozen..batch.inputs.len();
        batch
    }

    fn push(&mut self, inputs: &[Input], first: Place) -> Range<usize> {
        let start = self.inputs.len();
        self.inputs.extend(inputs);
        self.places.extend((first.position..).take(inputs.len()).map(|position| Place { position, ..first }));
        start..self.inputs.len()
    }

    fn push_live(&mut self, sample: &Sample, prefix: Range<usize>) {
        let (start, skipped) = (self.inputs.len(), prefix.len());
        let mut trunk = Vec::new();
        for (branch, Branch { lead, targets }) in sample.branches.iter().enumerate() {
            // The last target is predicted, and never read.
            let read = targets[..targets.len() - 1].iter().copied().map(Input::Token);
            let path: Vec<_> = sample.prompt[skipped..].iter().chain(lead).copied().chain(read).collect();
            let shared = path.iter().zip(&trunk).take_while(|(a, b)| a == b).count();
            let own = self.push(&path[shared..], Place { position: skipped + shared, branch, fork: skipped + shared });
            let row = |index: usize| if index < shared { start + index } else { own.start + index - shared };
            self.targets.extend((path.len() - targets.len()..).map(row).zip(targets.iter().copied()));
            if branch == 0 {
                trunk = path;
            }
        }
        let padding = (self.inputs.len() - start).next_multiple_of(ALIGN) - (self.inputs.len() - start);
        self.push(&vec![Input::Token(0); padding], Place { position: 0, branch: usize::MAX, fork: 0 });
        self.wanted.extend(sample.wanted.iter().map(|position| start + position - skipped));
        self.segments.push(Segment { prefix, rows: start..self.inputs.len() });
    }

    /// For each of a segment's rows: whether it may attend to each row of the prefix and the segment.
    pub fn mask(&self, segment: &Segment, window: Option<usize>) -> Vec<bool> {
        let keys: Vec<_> = segment.keys().map(|row| self.places[row]).collect();
        let mut mask = Vec::with_capacity(keys.len() * segment.rows.len());
        for query in &self.places[segment.rows.clone()] {
            let nearest = window.map_or(0, |window| (query.position + 1).saturating_sub(window));
            mask.extend(keys.iter().map(|key| {
                let on_path = key.branch == query.branch || (key.branch == 0 && key.position < query.fork);
                on_path && (nearest..=query.position).contains(&key.position)
            }));
        }
        mask
    }
}

impl Segment {
    pub fn keys(&self) -> impl Iterator<Item = usize> + use<> {
        self.prefix.clone().chain(self.rows.clone())
    }
}
