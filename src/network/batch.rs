//! Lays samples out as one matrix of rows, with nothing computed twice.
//!
//! A sample's replies share its prompt, and whatever comes before its first wanted gradient is
//! frozen: computed forwards only, and once for all samples that start alike.

use std::collections::HashMap;
use std::ops::Range;

use crate::llama::Token;
use crate::prompt::Input;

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

    fn frozen_prefix(&self, align: usize) -> &[Input] {
        let live = self.wanted.first().copied().unwrap_or(self.prompt.len() - 1);
        &self.prompt[..live / align * align]
    }
}

#[derive(Clone, Copy)]
struct Place {
    position: usize,
    /// Its branch begins at this position. Before that, it sees the prefix and the first branch.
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
    places: Vec<Place>,
    pub segments: Vec<Segment>,
    /// The rows after the frozen ones.
    pub live: Range<usize>,
    /// The rows that predict a target, each once.
    pub predictors: Vec<usize>,
    /// Each target, with its place in `predictors`.
    pub targets: Vec<(usize, Token)>,
    pub wanted: Vec<usize>,
}

impl Batch {
    /// Each segment's length divides by `align`.
    pub fn new(samples: &[Sample], align: usize) -> Self {
        let mut batch = Self::default();
        let mut prefixes = HashMap::new();
        for prefix in samples.iter().map(|sample| sample.frozen_prefix(align)) {
            prefixes.entry(prefix).or_insert_with(|| {
                let rows = batch.push(prefix, Place { position: 0, fork: 0 });
                batch.segments.extend((!rows.is_empty()).then(|| Segment { prefix: 0..0, rows: rows.clone() }));
                rows
            });
        }
        let frozen = batch.inputs.len();
        for sample in samples {
            batch.push_live(sample, prefixes[sample.frozen_prefix(align)].clone(), align);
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

    fn push_live(&mut self, sample: &Sample, prefix: Range<usize>, align: usize) {
        let (start, skipped) = (self.inputs.len(), prefix.len());
        let (mut trunk, mut predictors) = (Vec::new(), HashMap::new());
        for (branch, Branch { lead, targets }) in sample.branches.iter().enumerate() {
            // The last target is predicted, and never read.
            let read = targets[..targets.len() - 1].iter().copied().map(Input::Token);
            let path: Vec<_> = sample.prompt[skipped..].iter().chain(lead).copied().chain(read).collect();
            let shared = path.iter().zip(&trunk).take_while(|(a, b)| a == b).count();
            let own = self.push(&path[shared..], Place { position: skipped + shared, fork: skipped + shared });
            let row = |index: usize| if index < shared { start + index } else { own.start + index - shared };
            for (row, &target) in (path.len() - targets.len()..).map(row).zip(targets) {
                let predictor = predictors.entry(row).or_insert_with(|| {
                    self.predictors.push(row);
                    self.predictors.len() - 1
                });
                self.targets.push((*predictor, target));
            }
            if branch == 0 {
                trunk = path;
            }
        }
        let padding = (self.inputs.len() - start).next_multiple_of(align) - (self.inputs.len() - start);
        self.push(&vec![Input::Token(0); padding], Place { position: 0, fork: 0 });
        self.wanted.extend(sample.wanted.iter().map(|position| start + position - skipped));
        self.segments.push(Segment { prefix, rows: start..self.inputs.len() });
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.places.iter().map(|place| place.position)
    }

    /// For each of a segment's rows, those that it attends to: in the prefix, in the first branch and in its own.
    pub fn seen(&self, segment: &Segment, window: Option<usize>) -> impl Iterator<Item = [Range<usize>; 3]> {
        segment.rows.clone().map(move |row| {
            let Place { position, fork } = self.places[row];
            let (nearest, frozen) =
                (window.map_or(0, |window| (position + 1).saturating_sub(window)), segment.prefix.len().min(fork));
            let runs = [
                (segment.prefix.start, 0..frozen),
                (segment.rows.start, frozen..fork),
                (row - (position - fork), fork..position + 1),
            ];
            runs.map(|(first, run)| first + (nearest.clamp(run.start, run.end) - run.start)..first + run.len())
        })
    }

    /// The same, as whether each row attends to each of the segment's keys.
    pub fn mask(&self, segment: &Segment, window: Option<usize>) -> Vec<bool> {
        let row = |seen: [Range<usize>; 3]| segment.keys().map(move |key| seen.iter().any(|run| run.contains(&key)));
        self.seen(segment, window).flat_map(row).collect()
    }

    /// The gradient at the logits, as a factor for each predictor's probabilities and a value for each target's cell.
    ///
    /// It takes the targets' probabilities, and the loss's derivatives by their logarithms.
    pub fn at_logits(&self, probabilities: &[f32], derivatives: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (mut factors, mut own) = (vec![0.0; self.predictors.len()], HashMap::<_, f32>::new());
        for (target, derivative) in self.targets.iter().zip(derivatives) {
            factors[target.0] -= derivative;
            *own.entry(target).or_default() += derivative;
        }
        let cells =
            self.targets.iter().zip(probabilities).map(|(target, p)| own[target] + factors[target.0] * p).collect();
        (factors, cells)
    }
}

impl Segment {
    pub fn keys(&self) -> impl Iterator<Item = usize> + use<> {
        self.prefix.clone().chain(self.rows.clone())
    }
}
