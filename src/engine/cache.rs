//! What each of the context's sequences holds, and the reuse of it by later prompts.

use std::sync::Arc;

use crate::llama::{Context, Parked};
use crate::pack::Vectors;
use crate::prompt::Input;

/// llama.cpp attends over at least this many cells.
const SHORTEST_SPAN: usize = 256;
/// A parked sequence is brought back whole, so at least this much must be of use.
const WORTH_UNPARKING: usize = 64;

/// Inputs, with the vectors that give their slots a meaning.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub inputs: &'a [Input],
    pub vectors: Option<&'a Arc<Vectors>>,
}

impl Key<'_> {
    /// A slot matches only the same slot of the same pack.
    pub fn common_prefix(self, other: Key) -> usize {
        let same_pack = self.vectors.map(Arc::as_ptr) == other.vectors.map(Arc::as_ptr);
        self.inputs
            .iter()
            .zip(other.inputs)
            .take_while(|(a, b)| a == b && (same_pack || matches!(a, Input::Token(_))))
            .count()
    }
}

#[derive(Default)]
struct Sequence {
    inputs: Vec<Input>,
    vectors: Option<Arc<Vectors>>,
    parked: Option<Parked>,
    busy: bool,
    last_used: u64,
}

impl Sequence {
    fn is_resident(&self) -> bool {
        self.parked.is_none() && !self.inputs.is_empty()
    }
}

pub(super) struct Cache {
    pub context: Context,
    sequences: Vec<Sequence>,
    reuse: bool,
    clock: u64,
    /// Roughly the highest cell in use. Every pass attends up to it, whoever owns the cells.
    span: usize,
}

impl Cache {
    pub fn new(context: Context, reuse: bool) -> Self {
        let sequences = (0..context.size().sequences).map(|_| Sequence::default()).collect();
        Self { context, sequences, reuse, clock: 0, span: 0 }
    }

    pub fn len(&self, sequence: usize) -> usize {
        self.sequences[sequence].inputs.len()
    }

    /// The sequence that holds most of `key`, and how much. The last input is always left to
    /// compute, since its logits are needed.
    pub fn best_match(&self, key: Key) -> Option<(usize, usize)> {
        let key = Key { inputs: &key.inputs[..key.inputs.len() - 1], ..key };
        let can_roll_back = self.context.model().can_roll_back();
        let matches = self.sequences.iter().enumerate().filter(|_| self.reuse).filter_map(|(index, sequence)| {
            let shared = key.common_prefix(Key { inputs: &sequence.inputs, vectors: sequence.vectors.as_ref() });
            let continues = shared == sequence.inputs.len() && !sequence.busy;
            let usable = continues || (can_roll_back && self.context.can_resume(index, shared));
            let worthwhile = sequence.parked.is_none() || shared >= WORTH_UNPARKING;
            (usable && worthwhile && shared > 0).then_some((index, shared))
        });
        matches.max_by_key(|&(index, shared)| {
            (shared, self.sequences[index].parked.is_none(), !self.sequences[index].busy)
        })
    }

    /// Takes a sequence for `key`, holding whatever prefix of it is cached. One must be idle.
    pub fn claim(&mut self, key: Key) -> usize {
        // Only once it is back is it known whether a sliding window lets a sequence resume.
        while let Some((index, _)) = self.best_match(key).filter(|&(index, _)| self.sequences[index].parked.is_some()) {
            self.unpark(index);
        }
        let index = match self.best_match(key) {
            // Most of it matches, so it is this conversation's last turn and not another's.
            Some((index, shared)) if !self.sequences[index].busy && 4 * shared >= 3 * self.len(index) => {
                self.truncate(index, shared);
                index
            }
            best => {
                let index = self.least_recently_used(|_| true).expect("a sequence is idle");
                match best {
                    Some((source, shared)) if source == index => self.truncate(index, shared),
                    Some((source, shared)) => {
                        self.truncate(index, 0);
                        self.context.share(source, index, shared);
                        self.sequences[index].inputs = key.inputs[..shared].to_vec();
                    }
                    None => self.truncate(index, 0),
                }
                index
            }
        };
        self.sequences[index].busy = true;
        self.sequences[index].vectors = key.vectors.cloned();
        index
    }

    pub fn release(&mut self, sequence: usize) {
        self.clock += 1;
        self.sequences[sequence].busy = false;
        self.sequences[sequence].last_used = self.clock;
        if !self.reuse {
            self.truncate(sequence, 0);
        }
    }

    /// Records inputs that the context has just processed.
    pub fn extend(&mut self, sequence: usize, inputs: impl IntoIterator<Item = Input>) {
        self.sequences[sequence].inputs.extend(inputs);
        let resident = self.sequences.iter().filter(|sequence| sequence.is_resident());
        self.span = self.span.max(resident.map(|sequence| sequence.inputs.len()).sum());
    }

    /// Whether most of the cells that a pass attends over are of no use to `sequence`.
    pub fn crowds(&self, sequence: usize) -> bool {
        self.context.model().can_roll_back() && self.span > SHORTEST_SPAN.max(2 * self.len(sequence))
    }

    /// Moves one idle sequence out of the cache. False if none is left.
    pub fn park_one(&mut self) -> bool {
        let Some(index) = self.least_recently_used(Sequence::is_resident) else {
            self.span = 0;
            return false;
        };
        let sequence = &mut self.sequences[index];
        sequence.parked = self.context.take(index);
        if sequence.parked.is_none() {
            sequence.inputs.clear();
        }
        true
    }

    fn unpark(&mut self, sequence: usize) {
        let parked = self.sequences[sequence].parked.take();
        if parked.is_some_and(|parked| !self.context.put_back(sequence, parked)) {
            self.truncate(sequence, 0);
        }
    }

    /// Keeps the first `length` inputs, or none if the model cannot drop just the rest.
    pub fn truncate(&mut self, sequence: usize, length: usize) {
        if length > 0 && length >= self.len(sequence) {
            return;
        }
        let kept = if self.context.truncate(sequence, length) { length } else { 0 };
        if kept != length {
            self.context.truncate(sequence, 0);
        }
        self.sequences[sequence].inputs.truncate(kept);
        self.sequences[sequence].parked = None;
    }

    /// Evicts idle sequences until `rows` more fit. Shared cells count twice, which errs safely,
    /// and parked ones count too, which bounds their memory.
    pub fn make_room(&mut self, rows: usize) -> bool {
        while rows + self.sequences.iter().map(|sequence| sequence.inputs.len()).sum::<usize>()
            > self.context.size().cells
        {
            match self.least_recently_used(|sequence| !sequence.inputs.is_empty()) {
                Some(index) => self.truncate(index, 0),
                None => return false,
            }
        }
        true
    }

    fn least_recently_used(&self, eligible: impl Fn(&Sequence) -> bool) -> Option<usize> {
        let idle = self.sequences.iter().enumerate().filter(|(_, sequence)| !sequence.busy && eligible(sequence));
        idle.min_by_key(|(_, sequence)| (!sequence.inputs.is_empty(), sequence.last_used)).map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::Tiny;
    use crate::llama::{ContextSize, Entry, Model, Placement, Row, Token};

    /// Computes what is not cached. Gives the sequence, how much was cached, and the last logits.
    fn run(cache: &mut Cache, tokens: &[Token]) -> (usize, usize, Vec<f32>) {
        let inputs: Vec<_> = tokens.iter().copied().map(Input::Token).collect();
        let sequence = cache.claim(Key { inputs: &inputs, vectors: None });
        let cached = cache.len(sequence);
        let entry = |position| Entry { row: Row::Token(tokens[position]), sequence, position, wants_logits: true };
        cache.context.process((cached..tokens.len()).map(entry)).unwrap();
        cache.extend(sequence, inputs[cached..].iter().copied());
        cache.release(sequence);
        (sequence, cached, cache.context.logits(tokens.len() - cached - 1).to_vec())
    }

    #[test]
    fn parking_ends_the_crowding_and_loses_nothing() {
        let file = Tiny::default().write();
        let model = Arc::new(Model::load(&file.gguf(), Placement::GpuLayers(0)).unwrap());
        let size = ContextSize { cells: 1024, sequences: 3, batch: 512, threads: 1, exact: true };
        let [mut parking, mut staying] = [(); 2].map(|()| Cache::new(Context::new(model.clone(), size).unwrap(), true));
        let (long, short): (Vec<Token>, _) = ((0..400).map(|index| 40 + index % 53).collect(), [100, 101]);
        for cache in [&mut parking, &mut staying] {
            run(cache, &long[..399]);
            let (alone, ..) = run(cache, &short);
            assert!(cache.crowds(alone));
        }

        while parking.park_one() {}
        assert_eq!(parking.sequences.iter().filter(|sequence| sequence.parked.is_some()).count(), 2);
        let (alone, ..) = run(&mut parking, &short);
        assert!(!parking.crowds(alone));

        let ((_, cached, logits), (.., expected)) = (run(&mut parking, &long), run(&mut staying, &long));
        assert_eq!(cached, 399);
        assert!(logits.iter().zip(expected).all(|(logit, expected)| (logit - expected).abs() < 1e-4));
    }
}
