//! ggml graphs of our own, on whichever back end llama.cpp was built with.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};

pub(crate) use super::backend::Backend;
use super::backend::out_of_memory;
use super::cuda::Launch;
pub(crate) use super::cuda::{Attended, Sight, Stream};
pub(crate) use super::int8::Int8Matrix;
pub(crate) use super::ops::{Activation, Rope, Tensor};
use super::{DataType, TensorInfo, sys};
use crate::{Error, Result};

/// Tensor descriptions, without their data.
struct Arena(NonNull<sys::ggml_context>);

impl Arena {
    fn new(mem_size: usize) -> Self {
        // SAFETY: ggml allocates and owns the memory.
        let raw =
            unsafe { sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer: ptr::null_mut(), no_alloc: true }) };
        Self(NonNull::new(raw).expect("allocation succeeds"))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: owned, and freed once.
        unsafe { sys::ggml_free(self.0.as_ptr()) }
    }
}

/// A matrix or vector that stays on the device.
pub(crate) struct Weight {
    tensor: *mut sys::ggml_tensor,
    buffer: NonNull<sys::ggml_backend_buffer>,
    _arena: Arena,
}

// SAFETY: a weight is only read once it is filled.
unsafe impl Send for Weight {}
unsafe impl Sync for Weight {}

impl Weight {
    fn allocate(
        buffer_type: sys::ggml_backend_buffer_type_t,
        data_type: DataType,
        width: usize,
        rows: usize,
    ) -> Result<Self> {
        // SAFETY: the arena has room for the one tensor, and a null buffer is checked.
        unsafe {
            let arena = Arena::new(sys::ggml_tensor_overhead());
            let tensor = sys::ggml_new_tensor_2d(arena.0.as_ptr(), data_type.0, width as i64, rows as i64);
            let buffer = NonNull::new(sys::ggml_backend_alloc_ctx_tensors_from_buft(arena.0.as_ptr(), buffer_type))
                .ok_or_else(out_of_memory)?;
            sys::ggml_backend_buffer_set_usage(buffer.as_ptr(), sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
            Ok(Self { tensor, buffer, _arena: arena })
        }
    }

    pub fn load(backend: &Backend, source: &TensorInfo) -> Result<Self> {
        let weight = Self::allocate(backend.buffer_type(), source.data_type, source.width, source.rows)?;
        let bytes = source.read()?;
        // SAFETY: the tensor was allocated with the source's type and shape.
        unsafe { sys::ggml_backend_tensor_set(weight.tensor, bytes.as_ptr().cast(), 0, bytes.len()) };
        Ok(weight)
    }

    /// Holds what `compute` makes of `source`, converted to `data_type`.
    pub fn derive(
        backend: &mut Backend,
        source: &Weight,
        data_type: DataType,
        compute: impl Fn(Tensor) -> Tensor,
    ) -> Result<Self> {
        let buffer_type = backend.buffer_type();
        let graph = Graph::new(backend, 64);
        let values = compute(graph.weight(source));
        let target = Self::allocate(buffer_type, data_type, values.width(), values.count())?;
        values.copy_into(graph.tensor(target.tensor));
        graph.allocate()?;
        graph.run(0..graph.scheduled())?;
        Ok(target)
    }
}

impl Drop for Weight {
    fn drop(&mut self) {
        // SAFETY: owned, and freed once.
        unsafe { sys::ggml_backend_buffer_free(self.buffer.as_ptr()) }
    }
}

/// A computation that is built, allocated once, and then run in stages.
pub(crate) struct Graph<'b> {
    backend: &'b mut Backend,
    arena: Arena,
    raw: *mut sys::ggml_cgraph,
    uploads: RefCell<Vec<(*mut sys::ggml_tensor, Vec<u8>)>>,
    /// The steps that are not ggml's to run.
    pub(super) launches: RefCell<HashMap<*mut sys::ggml_tensor, Launch>>,
}

impl<'b> Graph<'b> {
    /// `capacity` bounds the number of tensors; going past it aborts.
    pub fn new(backend: &'b mut Backend, capacity: usize) -> Self {
        // SAFETY: the arena has room for the tensors and the graph.
        unsafe {
            let arena =
                Arena::new(capacity * sys::ggml_tensor_overhead() + sys::ggml_graph_overhead_custom(capacity, false));
            let raw = sys::ggml_new_graph_custom(arena.0.as_ptr(), capacity, false);
            Self { backend, arena, raw, uploads: RefCell::default(), launches: RefCell::default() }
        }
    }

    pub(super) fn context(&self) -> *mut sys::ggml_context {
        self.arena.0.as_ptr()
    }

    pub(super) fn tensor(&self, raw: *mut sys::ggml_tensor) -> Tensor<'_> {
        Tensor { graph: self, raw }
    }

    /// A step that ggml plans memory for, and does not know. On the CPU it calls `kernel` on all of its threads.
    pub(super) fn custom(
        &self,
        data_type: DataType,
        shape: [usize; 3],
        sources: impl IntoIterator<Item = *mut sys::ggml_tensor>,
        kernel: sys::ggml_custom_op_t,
        data: *const c_void,
    ) -> Tensor<'_> {
        const ALL_THREADS: c_int = -1;
        let mut sources: Vec<_> = sources.into_iter().collect();
        let (list, count, data) = (sources.as_mut_ptr(), sources.len() as c_int, data.cast_mut());
        let (context, [width, rows, stack]) = (self.context(), shape.map(|length| length as i64));
        // SAFETY: ggml copies the list of sources, and callers keep `data` alive as long as the graph.
        self.tensor(unsafe {
            sys::ggml_custom_4d(context, data_type.0, width, rows, stack, 1, list, count, kernel, ALL_THREADS, data)
        })
    }

    /// Whether its layers work on BF16 tensors.
    pub fn has_halves(&self) -> bool {
        self.backend.has_halves()
    }

    pub(super) fn is_on_cpu(&self) -> bool {
        self.backend.is_cpu()
    }

    /// `tensor`, if the device has the special kernel that makes it.
    pub(super) fn if_supported<'g>(&self, tensor: Tensor<'g>) -> Option<Tensor<'g>> {
        // SAFETY: both are live.
        let supported = unsafe { sys::ggml_backend_supports_op(self.backend.raw.as_ptr(), tensor.raw) };
        (self.backend.special_kernels && supported).then_some(tensor)
    }

    pub fn weight<'g>(&'g self, weight: &'g Weight) -> Tensor<'g> {
        self.tensor(weight.tensor)
    }

    fn input(&self, data_type: sys::ggml_type, width: usize, rows: usize, bytes: &[u8]) -> Tensor<'_> {
        // SAFETY: the tensor lives in this graph's arena.
        let raw = unsafe { sys::ggml_new_tensor_2d(self.context(), data_type, width as i64, rows as i64) };
        unsafe { sys::ggml_set_input(raw) };
        self.uploads.borrow_mut().push((raw, bytes.to_vec()));
        self.tensor(raw)
    }

    pub fn floats(&self, width: usize, values: &[f32]) -> Tensor<'_> {
        self.input(sys::GGML_TYPE_F32, width, values.len() / width, bytemuck::cast_slice(values))
    }

    /// An attention mask, from whether each key is visible.
    pub fn mask(&self, keys: usize, visible: &[bool]) -> Tensor<'_> {
        const MINUS_INFINITY: u16 = 0xFC00;
        let halves: Vec<_> = visible.iter().map(|&visible| if visible { 0 } else { MINUS_INFINITY }).collect();
        self.input(sys::GGML_TYPE_F16, keys, visible.len() / keys, bytemuck::cast_slice(&halves))
    }

    pub fn indices(&self, values: impl IntoIterator<Item = usize>) -> Tensor<'_> {
        let values: Vec<_> =
            values.into_iter().map(|value| i32::try_from(value).expect("indices fit 31 bits")).collect();
        self.input(sys::GGML_TYPE_I32, values.len(), 1, bytemuck::cast_slice(&values))
    }

    /// Puts a tensor, and whatever it needs that is not yet there, next in the order of work.
    pub fn schedule<'g>(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        // SAFETY: both are live.
        unsafe { sys::ggml_build_forward_expand(self.raw, tensor.raw) };
        tensor
    }

    /// Schedules a tensor, and keeps its memory from being reused so that it can be read.
    pub fn output<'g>(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        // SAFETY: the tensor is live.
        unsafe { sys::ggml_set_output(tensor.raw) };
        self.schedule(tensor)
    }

    pub fn scheduled(&self) -> usize {
        // SAFETY: the graph is live.
        unsafe { sys::ggml_graph_n_nodes(self.raw) as usize }
    }

    fn nodes(&self, steps: Range<usize>) -> impl Iterator<Item = *mut sys::ggml_tensor> {
        assert!(steps.end <= self.scheduled(), "the steps were scheduled");
        // SAFETY: each index is in range.
        steps.map(|step| unsafe { sys::ggml_graph_node(self.raw, step as i32) })
    }

    pub fn allocate(&self) -> Result<()> {
        // SAFETY: everything is live. Inputs that nothing uses get no memory, and are skipped.
        unsafe {
            if let Some(node) = self
                .nodes(0..self.scheduled())
                .filter(|node| !self.launches.borrow().contains_key(node))
                .find(|&node| !sys::ggml_backend_supports_op(self.backend.raw.as_ptr(), node))
            {
                let (device, operation) = (self.backend.device.description(), super::owned(sys::ggml_op_desc(node)));
                return Err(Error::Training(format!(
                    "{device} lacks {operation} for this model's weights; train on the CPU"
                )));
            }
            if !sys::ggml_gallocr_reserve(self.backend.allocator, self.raw)
                || !sys::ggml_gallocr_alloc_graph(self.backend.allocator, self.raw)
            {
                return Err(out_of_memory());
            }
            for (tensor, bytes) in self.uploads.take().into_iter().filter(|(tensor, _)| !(**tensor).data.is_null()) {
                sys::ggml_backend_tensor_set(tensor, bytes.as_ptr().cast(), 0, bytes.len());
            }
        }
        Ok(())
    }

    /// Runs some of the scheduled steps. Call it after `allocate`, on consecutive ranges.
    pub fn run(&self, steps: Range<usize>) -> Result<()> {
        assert!(self.uploads.borrow().is_empty(), "the graph is allocated");
        let launches = self.launches.borrow();
        // A view among our steps would otherwise cost a wait for each side.
        let steps: Vec<_> = self.nodes(steps).filter(|&node| !self.tensor(node).is_mere_view()).collect();
        for stage in steps.chunk_by(|a, b| launches.contains_key(a) == launches.contains_key(b)) {
            match self.backend.stream.as_ref().filter(|_| launches.contains_key(&stage[0])) {
                // SAFETY: each step is live.
                Some(stream) => stream.run(stage.iter().map(|node| (&launches[node], unsafe { (**node).data })))?,
                None => self.run_in_ggml(stage)?,
            }
        }
        Ok(())
    }

    fn run_in_ggml(&self, steps: &[*mut sys::ggml_tensor]) -> Result<()> {
        // SAFETY: the stage has room for the steps, whose tensors all have memory.
        let status = unsafe {
            let arena = Arena::new(sys::ggml_graph_overhead_custom(steps.len(), false));
            let stage = sys::ggml_new_graph_custom(arena.0.as_ptr(), steps.len(), false);
            steps.iter().for_each(|&node| sys::ggml_graph_add_node(stage, node));
            sys::ggml_backend_graph_compute(self.backend.raw.as_ptr(), stage)
        };
        match status {
            sys::GGML_STATUS_SUCCESS => Ok(()),
            _ => Err(Error::Training(format!("the back end failed (code {status})"))),
        }
    }

    /// Allocates and runs all that `tensor` needs, and reads it.
    pub fn compute(&self, tensor: Tensor) -> Result<Vec<f32>> {
        self.output(tensor);
        self.allocate()?;
        self.run(0..self.scheduled())?;
        Ok(self.read(tensor))
    }

    pub fn read(&self, tensor: Tensor) -> Vec<f32> {
        let mut values = vec![0.0; tensor.width() * tensor.count()];
        // SAFETY: ggml checks that the tensor has memory of at least this size.
        unsafe {
            sys::ggml_backend_tensor_get(tensor.raw, values.as_mut_ptr().cast(), 0, size_of_val(values.as_slice()))
        };
        values
    }

    pub fn write(&self, tensor: Tensor, values: &[f32]) {
        // SAFETY: as in `read`.
        unsafe { sys::ggml_backend_tensor_set(tensor.raw, values.as_ptr().cast(), 0, size_of_val(values)) };
    }
}
