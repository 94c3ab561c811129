//! An inference context: the attention cache, and batches that mix tokens with vectors.

use std::ptr::NonNull;
use std::sync::Arc;

use super::{Model, Token, sys};
use crate::{Error, Result};

/// One position of input.
#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Token(Token),
    Vector(&'a [f32]),
}

/// A row, and where it goes.
pub(crate) struct Entry<'a> {
    pub row: Row<'a>,
    pub sequence: usize,
    pub position: usize,
    pub wants_logits: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct ContextSize {
    /// Cache cells, shared by all sequences.
    pub cells: usize,
    pub sequences: usize,
    /// Rows in one call of `process`.
    pub batch: usize,
    pub threads: usize,
    /// Keeps the cache in F32, where it is usually F16.
    pub exact: bool,
}

/// A sequence's cells, outside the cache.
pub(crate) struct Parked(Vec<u8>);

pub(crate) struct Context {
    raw: NonNull<sys::llama_context>,
    batch: NonNull<sys::llama_batch_ext>,
    model: Arc<Model>,
    size: ContextSize,
    has_logits: Vec<bool>,
}

// SAFETY: a context has no thread affinity, and every use takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    pub fn new(model: Arc<Model>, size: ContextSize) -> Result<Self> {
        let failed = || Error::Engine(format!("cannot allocate a context of {} tokens; try a smaller one", size.cells));
        // SAFETY: the model outlives the context, and null results are checked.
        unsafe {
            let mut params = sys::llama_context_default_params();
            params.n_ctx = size.cells.try_into().map_err(|_| failed())?;
            params.n_batch = size.batch as u32;
            params.n_ubatch = size.batch as u32;
            params.n_seq_max = size.sequences as u32;
            params.n_threads = size.threads as i32;
            params.n_threads_batch = size.threads as i32;
            // Sequences share prefixes, and sliding-window layers must be able to roll back.
            params.kv_unified = true;
            params.swa_full = true;
            if size.exact {
                (params.type_k, params.type_v) = (sys::GGML_TYPE_F32, sys::GGML_TYPE_F32);
                params.flash_attn_type = sys::LLAMA_FLASH_ATTN_TYPE_DISABLED;
            }
            let raw = NonNull::new(sys::llama_init_from_model(model.raw.as_ptr(), params)).ok_or_else(failed)?;
            let batch = NonNull::new(sys::llama_batch_ext_init(raw.as_ptr())).expect("allocation succeeds");
            let size = ContextSize { batch: sys::llama_n_batch(raw.as_ptr()) as usize, ..size };
            Ok(Self { raw, batch, model, size, has_logits: Vec::new() })
        }
    }

    pub fn size(&self) -> ContextSize {
        self.size
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Runs the model over one batch. After an error the cache may hold part of it.
    pub fn process<'a>(&mut self, entries: impl IntoIterator<Item = Entry<'a>>) -> Result<()> {
        let batch = self.batch.as_ptr();
        let mut has_logits = std::mem::take(&mut self.has_logits);
        has_logits.clear();
        // SAFETY: the batch copies each row, and refuses bad tokens, widths and overflow by a negative index.
        let status = unsafe {
            sys::llama_batch_ext_clear(batch);
            for entry in entries {
                let sequence = self.checked(entry.sequence);
                let index = match entry.row {
                    Row::Token(token) => sys::llama_batch_ext_add_token(batch, sequence, token as i32),
                    Row::Vector(values) => {
                        let row = sys::llama_embd { data: values.as_ptr(), n_rows: 1, n_embd: values.len() };
                        sys::llama_batch_ext_add_embd(batch, sequence, row)
                    }
                };
                if index < 0 {
                    return Err(Error::Engine(format!("llama.cpp refused a row of the batch (code {index})")));
                }
                // Models with multi-axis positions read four values.
                let position = entry.position as i32;
                sys::llama_batch_ext_set_pos(batch, index, [position, position, position, 0].as_ptr());
                sys::llama_batch_ext_set_output_logits(batch, index, entry.wants_logits);
                has_logits.push(entry.wants_logits);
            }
            sys::llama_process(self.raw.as_ptr(), sys::LLAMA_PROCESS_TYPE_DECODE, batch)
        };
        if status != 0 {
            return Err(Error::Engine(format!("llama.cpp could not process a batch (code {status})")));
        }
        self.has_logits = has_logits;
        Ok(())
    }

    /// The logits of a row of the last batch that asked for them.
    pub fn logits(&mut self, row: usize) -> &[f32] {
        assert_eq!(self.has_logits.get(row), Some(&true), "row {row} asked for logits");
        // SAFETY: the row has one logit for each token, valid until the next `&mut` call.
        unsafe {
            let logits = sys::llama_get_logits_ith(self.raw.as_ptr(), row as i32);
            assert!(!logits.is_null(), "the model gives logits");
            std::slice::from_raw_parts(logits, self.model.vocabulary_size())
        }
    }

    /// Keeps a sequence's first `length` positions. False if the model cannot; zero always works.
    pub fn truncate(&mut self, sequence: usize, length: usize) -> bool {
        // SAFETY: the sequence is in range.
        unsafe { sys::llama_memory_seq_rm(self.memory(), self.checked(sequence), length as i32, -1) }
    }

    /// Whether a sequence can go on from `length`. A sliding window lets go of old cells.
    pub fn can_resume(&self, sequence: usize, length: usize) -> bool {
        // SAFETY: plain reads, of a sequence that is in range.
        let (oldest, window) = unsafe {
            (
                sys::llama_memory_seq_pos_min(self.memory(), self.checked(sequence)),
                sys::llama_model_n_swa(self.model.raw.as_ptr()),
            )
        };
        oldest <= 0 || oldest as usize + window as usize <= length
    }

    /// Lets the empty sequence `to` share the first `length` cells of `from`.
    pub fn share(&mut self, from: usize, to: usize, length: usize) {
        // SAFETY: both are in range, and a unified cache allows a partial copy.
        unsafe { sys::llama_memory_seq_cp(self.memory(), self.checked(from), self.checked(to), 0, length as i32) }
    }

    /// Moves a sequence's cells out of the cache, into main memory. `None` if they were lost.
    pub fn take(&mut self, sequence: usize) -> Option<Parked> {
        let (raw, id) = (self.raw.as_ptr(), self.checked(sequence));
        // SAFETY: the length passed is the buffer's, and llama.cpp reports how much it wrote.
        let bytes = unsafe {
            let mut bytes = Vec::with_capacity(sys::llama_state_seq_get_size(raw, id));
            let written = sys::llama_state_seq_get_data(raw, bytes.as_mut_ptr(), bytes.capacity(), id);
            bytes.set_len(written);
            bytes
        };
        self.truncate(sequence, 0);
        (!bytes.is_empty()).then_some(Parked(bytes))
    }

    /// Puts cells back, in the lowest free places. False if they were lost.
    pub fn put_back(&mut self, sequence: usize, Parked(bytes): Parked) -> bool {
        // SAFETY: llama.cpp wrote these bytes, and reports failure by reading none.
        unsafe {
            sys::llama_state_seq_set_data(self.raw.as_ptr(), bytes.as_ptr(), bytes.len(), self.checked(sequence)) > 0
        }
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: a plain read of a live context.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }

    fn checked(&self, sequence: usize) -> i32 {
        assert!(sequence < self.size.sequences, "sequence {sequence} exists");
        sequence as i32
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: both are owned, and freed once.
        unsafe {
            sys::llama_batch_ext_free(self.batch.as_ptr());
            sys::llama_free(self.raw.as_ptr());
        }
    }
}
