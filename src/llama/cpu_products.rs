//! Matrix products through `rten-gemm`, as operations in a ggml graph on the CPU.
//!
//! ggml calls each kernel on all of its threads at once, and each thread fills its own share.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

use super::int8::{Int8Matrix, TILE};
use super::ops::Tensor;
use super::{DataType, sys};

/// With fewer rows than this, a thread would spend its time reading weights.
const FEWEST_ROWS: usize = 64;
/// With more, its sums would leave the cache.
const MOST_ROWS: usize = 256;

type Kernel = unsafe extern "C" fn(*mut sys::ggml_tensor, c_int, c_int, *mut c_void);

impl<'g> Tensor<'g> {
    /// [`Tensor::dot`] with `matrix` on the left.
    pub fn through(self, matrix: &'g Int8Matrix) -> Self {
        // SAFETY: a plain read of a live tensor.
        assert!(self.width() == matrix.inputs && unsafe { sys::ggml_is_contiguous(self.raw) }, "whole rows fit");
        self.custom([matrix.outputs, self.count(), 1], None, int8_kernel, ptr::from_ref(matrix).cast())
    }

    /// [`Tensor::dot`] for stacks of matrices with any strides.
    pub(super) fn strided_dot(self, other: Self) -> Self {
        let ([width, rows, stack], theirs) = (self.shape(), other.shape());
        assert_eq!((width, stack), (theirs[0], theirs[2]), "the shapes agree");
        self.custom([rows, theirs[1], stack], Some(other), float_kernel, ptr::null())
    }

    fn custom(self, shape: [usize; 3], other: Option<Self>, kernel: Kernel, data: *const c_void) -> Self {
        assert!(self.graph.is_on_cpu() && self.holds_floats() && other.is_none_or(Self::holds_floats));
        let sources = [self].into_iter().chain(other).map(|source| source.raw);
        self.graph.custom(DataType::F32, shape, sources, Some(kernel), data)
    }
}

/// Makes this thread a pool of its own, so that `rten-gemm` does not spread a share over more threads.
/// rayon never frees such a pool, which costs a few kilobytes for each thread.
fn work_alone() {
    thread_local! {
        static ALONE: Option<ThreadPool> = ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok();
    }
    ALONE.with(|_| ());
}

fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    count * part / parts..count * (part + 1) / parts
}

/// # Safety
/// `target` comes from [`Tensor::through`], and has memory.
unsafe extern "C" fn int8_kernel(target: *mut sys::ggml_tensor, thread: c_int, threads: c_int, matrix: *mut c_void) {
    work_alone();
    let (target, matrix) = unsafe { (&*target, &*matrix.cast::<Int8Matrix>()) };
    let (count, thread, threads) = (target.ne[1] as usize, thread as usize, threads as usize);
    let row_parts = (1..=threads.min(count / FEWEST_ROWS)).rfind(|parts| threads % parts == 0).unwrap_or(1);
    let rows = share(count, thread % row_parts, row_parts);
    let tiles = share(matrix.outputs.div_ceil(TILE), thread / row_parts, threads / row_parts);
    if tiles.is_empty() {
        return;
    }
    let outputs = tiles.start * TILE..matrix.outputs.min(tiles.end * TILE);
    let runs = rows.len().div_ceil(MOST_ROWS);
    for run in (0..runs).map(|run| share(rows.len(), run, runs)) {
        let run = rows.start + run.start..rows.start + run.end;
        // SAFETY: both tensors are contiguous, and no other thread has these outputs of these rows.
        let (input, mut results) = unsafe {
            let (input, output) = ((*target.src[0]).data.cast::<f32>(), target.data.cast::<f32>());
            let result =
                |row| slice::from_raw_parts_mut(output.add(row * matrix.outputs + outputs.start), outputs.len());
            let input = slice::from_raw_parts(input.add(run.start * matrix.inputs), run.len() * matrix.inputs);
            (input, run.map(result).collect::<Vec<_>>())
        };
        matrix.multiply(input, outputs.clone(), &mut results);
    }
}

/// # Safety
/// `target` comes from [`Tensor::strided_dot`], and has memory.
unsafe extern "C" fn float_kernel(target: *mut sys::ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    work_alone();
    let (target, gemm) = (unsafe { &*target }, GemmExecutor::<f32>::new());
    let size = (target.ne[0] * target.ne[1]) as usize;
    for index in share(target.ne[2] as usize, thread as usize, threads as usize) {
        let matrix = |source: *mut sys::ggml_tensor| {
            // SAFETY: a source's bytes cover all of its strides, and nothing writes to them meanwhile.
            let (sys::ggml_tensor { ne, nb, .. }, values) = unsafe {
                let count = sys::ggml_nbytes(source) / size_of::<f32>();
                (*source, slice::from_raw_parts((*source).data.cast::<f32>(), count))
            };
            let [column, row, stack, _] = nb.map(|bytes| bytes / size_of::<f32>());
            NdTensorView::from_slice_with_strides(
                [ne[1] as usize, ne[0] as usize],
                &values[index * stack..],
                [row, column],
            )
            .expect("the strides stay inside the tensor")
        };
        // SAFETY: the target is contiguous, and no other thread has this matrix of it.
        let result = unsafe { slice::from_raw_parts_mut(target.data.cast::<f32>().add(index * size), size) };
        let (left, right) = (matrix(target.src[1]), matrix(target.src[0]));
        gemm.gemm(result, GemmInputA::Unpacked(left), GemmInputB::Unpacked(right.transposed()), GemmOptions::default())
            .expect("the shapes agree");
    }
}
