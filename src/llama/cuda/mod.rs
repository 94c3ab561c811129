//! Layers in BF16 on an NVIDIA GPU, through cuBLAS and the kernels beside this file.
//!
//! ggml holds every activation in F32 and has no gradient for its fused attention, so most of its time goes on moving
//! memory. It still describes the graph and plans its memory; the steps on BF16 tensors run here.

mod ops;

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

pub(crate) use ops::{Attended, Sight};

use super::Device;
use super::backend::out_of_memory;
use crate::{Error, Result};

/// Memory on the GPU.
type Data = *mut c_void;
/// Zero for success, from CUDA or cuBLAS.
pub(super) type Status = c_int;

/// `Attention` in `attention.cu`.
#[repr(C)]
struct Attention {
    tensors: [Data; 6],
    shape: Shape,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Shape {
    rows: c_int,
    frozen: c_int,
    heads: c_int,
    kv_heads: c_int,
    head_width: c_int,
    scale: f32,
}

/// Without the feature the callers are still compiled, and so checked, but [`Stream::serves`] keeps them from running.
macro_rules! kernels {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        #[cfg(feature = "cuda")]
        unsafe extern "C" {
            $(fn $name($($argument: $kind),*) $(-> $result)?;)*
        }
        $(
            #[cfg(not(feature = "cuda"))]
            #[allow(clippy::too_many_arguments)]
            unsafe fn $name($(_: $kind),*) $(-> $result)? {
                unreachable!("this build has no CUDA")
            }
        )*
    };
}

kernels! {
    fn ltbd_shared_bytes() -> c_int;
    fn ltbd_attention_bytes(head_width: c_int) -> c_int;
    fn ltbd_open() -> Data;
    fn ltbd_close(stream: Data);
    fn ltbd_finish(stream: Data) -> Status;
    fn ltbd_product(
        stream: Data, result: Data, input: Data, matrix: Data, inputs: c_int, outputs: c_int, rows: c_int, back: bool
    ) -> Status;
    fn ltbd_sum(
        stream: Data, result: Data, input: Data, scale: f32, matrix: Data, row: Data, width: c_int, rows: c_int
    ) -> Status;
    fn ltbd_norm(
        stream: Data, result: Data, input: Data, gain: Data, gradient: Data, epsilon: f32, width: c_int, rows: c_int
    ) -> Status;
    fn ltbd_gate(
        stream: Data, result: Data, gate: Data, up: Data, linear: f32, cubic: f32, width: c_int, rows: c_int
    ) -> Status;
    fn ltbd_gate_back(
        stream: Data, at_gate: Data, at_up: Data, gradient: Data, gate: Data, up: Data, linear: f32, cubic: f32,
        width: c_int, rows: c_int
    ) -> Status;
    fn ltbd_rotate(
        stream: Data, result: Data, input: Data, turns: Data, turned: c_int, halves: bool, back: bool,
        head_width: c_int, width: c_int, rows: c_int
    ) -> Status;
    fn ltbd_attend(stream: Data, attention: *const Attention) -> Status;
    fn ltbd_attend_back(
        stream: Data, attention: *const Attention, gradient: Data, at_queries: Data, at_keys: Data, at_values: Data
    ) -> Status;
}

/// Queues one step of a graph, given the stream and the step's result.
pub(super) type Launch = Box<dyn Fn(Data, Data) -> Status>;

pub(crate) struct Stream(NonNull<c_void>);

impl Stream {
    /// Whether the kernels run on this device, for a model with these widths and rotated parts of a head.
    pub fn serves(
        device: Device,
        head_width: usize,
        widths: [usize; 2],
        mut turned: impl Iterator<Item = usize>,
    ) -> bool {
        cfg!(feature = "cuda")
            && device.is_first_of_cuda()
            && head_width <= 256
            && widths.into_iter().chain([head_width]).all(|width| width % 8 == 0)
            && turned.all(|turned| turned % 16 == 0 && turned <= head_width)
            // SAFETY: both only read.
            && unsafe { ltbd_attention_bytes(head_width as c_int) <= ltbd_shared_bytes() }
    }

    pub(super) fn open() -> Result<Self> {
        // SAFETY: a null result is checked.
        NonNull::new(unsafe { ltbd_open() }).map(Self).ok_or_else(out_of_memory)
    }

    /// Runs steps on their results' memory, and waits for them.
    pub(super) fn run<'a>(&self, steps: impl IntoIterator<Item = (&'a Launch, Data)>) -> Result<()> {
        let stream = self.0.as_ptr();
        let failure = steps.into_iter().map(|(launch, result)| launch(stream, result)).find(|&status| status != 0);
        // SAFETY: the stream is live. It is waited for after a failure too, since the memory is then reused.
        let finished = unsafe { ltbd_finish(stream) };
        match failure.unwrap_or(finished) {
            0 => Ok(()),
            status => Err(Error::Training(format!("a CUDA kernel failed (code {status})"))),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: owned, and freed once.
        unsafe { ltbd_close(self.0.as_ptr()) }
    }
}
