//! Continuous batching: each pass of the model advances every running request.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, TryRecvError};

use super::cache::{Cache, Key};
use super::draft::{Drafter, LONGEST_DRAFT, worthwhile_chance};
use super::{Request, Shortcuts};
use crate::llama::{Context, Entry, Row, Token};
use crate::prompt::Input;
use crate::{Error, Result};

/// Cells kept free for each running reply to grow into, so that admission rarely ends in eviction.
const HEADROOM: usize = 64;
/// A request waits for another that is computing at least this much of its prompt.
const WORTH_SHARING: usize = 32;
/// On the CPU, the prompt rows between two tokens of the replies that are streaming.
const CPU_CHUNK: usize = 128;
/// Once lone replies have spent this many passes among others' cells, those are parked at the next pause.
const PATIENCE: usize = 64;

struct Job {
    /// Its inputs grow by each generated token.
    request: Request,
    prompt_length: usize,
    cached: Option<usize>,
    drafter: Drafter,
}

impl Job {
    fn key(&self) -> Key<'_> {
        Key { inputs: &self.request.inputs, vectors: self.request.vectors.as_ref() }
    }

    fn tokens_left(&self) -> usize {
        self.prompt_length + self.request.max_tokens - self.request.inputs.len()
    }

    fn cells_wanted(&self) -> usize {
        self.request.inputs.len() + self.tokens_left().min(HEADROOM)
    }
}

struct Running {
    job: Job,
    sequence: usize,
    /// This pass's rows: so many of the job's own inputs, then guesses.
    rows: usize,
    draft: Vec<Token>,
}

pub(super) struct Scheduler {
    cache: Cache,
    shortcuts: Shortcuts,
    waiting: VecDeque<Job>,
    /// Oldest first.
    running: Vec<Running>,
    crowded_passes: usize,
    prompts_turn: bool,
}

impl Scheduler {
    pub fn new(context: Context, mut shortcuts: Shortcuts) -> Self {
        shortcuts.draft &= context.model().can_roll_back();
        Self {
            cache: Cache::new(context, shortcuts.reuse_prefixes),
            shortcuts,
            waiting: VecDeque::new(),
            running: Vec::new(),
            crowded_passes: 0,
            prompts_turn: false,
        }
    }

    /// Returns when the engine is dropped.
    pub fn run(mut self, inbox: &Receiver<Request>) {
        loop {
            let idle = self.running.is_empty() && self.waiting.is_empty() && self.crowded_passes < PATIENCE;
            match if idle { inbox.recv().or(Err(TryRecvError::Disconnected)) } else { inbox.try_recv() } {
                Ok(request) => self.waiting.push_back(Job {
                    prompt_length: request.inputs.len(),
                    request,
                    cached: None,
                    drafter: Drafter::new(),
                }),
                Err(TryRecvError::Empty) => self.pass(),
                Err(TryRecvError::Disconnected) => return,
            }
        }
    }

    fn pass(&mut self) {
        self.waiting.retain(|job| job.request.reader.is_wanted());
        for cancelled in self.running.extract_if(.., |running| !running.job.request.reader.is_wanted()) {
            self.cache.release(cancelled.sequence);
        }
        self.admit();
        if self.running.is_empty() {
            if self.crowded_passes >= PATIENCE && !self.cache.park_one() {
                self.crowded_passes = 0;
            }
            return;
        }
        if matches!(&self.running[..], [alone] if self.cache.crowds(alone.sequence)) {
            self.crowded_passes += 1;
        }
        self.prompts_turn = !self.prompts_turn;
        let mut rows = self.plan();
        // The youngest request gives way. It keeps its tokens, and is computed again later.
        while !self.cache.make_room(rows) {
            let evicted = self.running.pop().expect("one request alone always fits");
            self.cache.release(evicted.sequence);
            self.waiting.push_front(evicted.job);
            rows = self.plan();
        }
        match self.process() {
            Ok(()) => self.read_logits(),
            Err(cause) => {
                for failed in self.running.extract_if(.., |running| running.rows > 0) {
                    self.cache.truncate(failed.sequence, 0);
                    self.cache.release(failed.sequence);
                    failed.job.request.reader.finish(Err(Error::Engine(cause.to_string())));
                }
            }
        }
    }

    fn uncomputed(&self, running: &Running) -> usize {
        running.job.request.inputs.len() - self.cache.len(running.sequence)
    }

    fn admit(&mut self) {
        let size = self.cache.context.size();
        while self.running.len() < size.sequences
            && let Some(job) = self.waiting.front()
        {
            let reserved: usize = self.running.iter().map(|running| running.job.cells_wanted()).sum();
            let backlog: usize = self.running.iter().map(|running| self.uncomputed(running)).sum();
            let cached = self.cache.best_match(job.key()).map_or(0, |(_, shared)| shared);
            let computes_our_prefix = |running: &Running| {
                self.uncomputed(running) > 1 && running.job.key().common_prefix(job.key()) >= cached + WORTH_SHARING
            };
            let better_later = self.shortcuts.reuse_prefixes && self.running.iter().any(computes_our_prefix);
            // Past a backlog only short prompts come in, which would otherwise wait on a long one.
            let crowded = backlog >= size.batch && job.request.inputs.len() - cached >= backlog;
            if reserved + job.cells_wanted() > size.cells || better_later || crowded {
                return;
            }
            let mut job = self.waiting.pop_front().expect("it was at the front");
            let sequence = self.cache.claim(job.key());
            job.cached.get_or_insert(self.cache.len(sequence));
            self.running.push(Running { job, sequence, rows: 0, draft: Vec::new() });
        }
    }

    /// Shares out the batch, least work first, and returns its size.
    fn plan(&mut self) -> usize {
        let mut order: Vec<_> = self.running.iter().map(|running| self.uncomputed(running)).zip(0..).collect();
        order.sort_unstable();
        let streaming = order.iter().filter(|(uncomputed, _)| *uncomputed == 1).count();
        let batch = self.cache.context.size().batch;
        // The CPU attends in tiles of many rows, so one streaming row among a prompt's would cost a whole tile.
        let take_turns = !self.shortcuts.on_gpu && (1..order.len()).contains(&streaming);
        let budget = if take_turns && self.prompts_turn { batch.min(CPU_CHUNK) } else { batch };
        let worthwhile = worthwhile_chance(self.shortcuts.on_gpu, streaming);

        let mut used = 0;
        for (place, &(uncomputed, index)) in order.iter().enumerate() {
            let running: &mut Running = &mut self.running[index];
            let waits = take_turns && self.prompts_turn == (uncomputed == 1);
            running.rows = if waits { 0 } else { uncomputed.min(budget - used) };
            running.draft.clear();
            used += running.rows;
            if self.shortcuts.draft && uncomputed == 1 && running.rows == 1 {
                let (job, others) = (&mut running.job, streaming - place - 1);
                let (forced, copied) =
                    (job.request.reader.forced(), job.drafter.draft(&job.request.inputs, worthwhile));
                running.draft = if copied.starts_with(&forced) { copied } else { forced };
                running
                    .draft
                    .truncate(LONGEST_DRAFT.min(job.tokens_left() - 1).min((budget - used).saturating_sub(others)));
                used += running.draft.len();
            }
        }
        used
    }

    fn process(&mut self) -> Result<()> {
        let mut entries = Vec::new();
        for Running { job, sequence, rows, draft } in &self.running {
            let Request { inputs, vectors, .. } = &job.request;
            let start = self.cache.len(*sequence);
            let planned = inputs[start..start + rows].iter().copied().chain(draft.iter().copied().map(Input::Token));
            entries.extend(planned.zip(start..).map(|(input, position)| {
                let row = match input {
                    Input::Token(token) => Row::Token(token),
                    Input::Slot(row) => {
                        Row::Vector(vectors.as_ref().expect("slots come with vectors").row(row as usize))
                    }
                };
                Entry { row, sequence: *sequence, position, wants_logits: position + 1 >= inputs.len() }
            }));
        }
        self.cache.context.process(entries)
    }

    fn read_logits(&mut self) {
        let mut first_row = 0;
        for mut running in std::mem::take(&mut self.running) {
            let Running { job, sequence, rows, draft } = &mut running;
            let start = self.cache.len(*sequence);
            let planned = job.request.inputs[start..start + *rows].iter().copied();
            self.cache.extend(*sequence, planned.chain(draft.iter().copied().map(Input::Token)));
            let logit_rows = (first_row + *rows).saturating_sub(1)..first_row + *rows + draft.len();
            first_row = logit_rows.end;
            if start + *rows < job.request.inputs.len() {
                self.running.push(running);
                continue;
            }

            // Each token is sampled as usual; a guess only decides whether the next row is of use.
            let mut valid = job.request.inputs.len();
            let mut generate = || {
                for (row, guess) in logit_rows.clone().zip(draft.iter().map(Some).chain([None])) {
                    let Some(token) = job.request.reader.next(self.cache.context.logits(row))? else {
                        return Ok(false);
                    };
                    job.request.inputs.push(Input::Token(token));
                    if self.shortcuts.draft {
                        job.drafter.observe(&job.request.inputs);
                    }
                    if guess != Some(&token) {
                        break;
                    }
                    valid += 1;
                }
                Ok(job.tokens_left() > 0)
            };
            let outcome = catch_unwind(AssertUnwindSafe(&mut generate))
                .unwrap_or_else(|_| Err(Error::Engine("decoding the reply panicked".into())));
            self.cache.truncate(*sequence, valid);
            match outcome {
                Ok(true) => self.running.push(running),
                ended => {
                    self.cache.release(running.sequence);
                    let Job { request, prompt_length, cached, .. } = running.job;
                    request.reader.finish(ended.map(|_| (prompt_length, cached.unwrap_or(0))));
                }
            }
        }
    }
}
