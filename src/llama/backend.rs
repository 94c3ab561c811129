use std::ptr::{self, NonNull};

use super::cuda::Stream;
use super::{Device, sys};
use crate::{Error, Result};

pub(super) fn out_of_memory() -> Error {
    Error::Training("the device is out of memory; set a lower memory limit, or train on the CPU".into())
}

/// A device that is ready to compute, with working memory that graphs take turns to use.
pub(crate) struct Backend {
    pub(super) raw: NonNull<sys::ggml_backend>,
    pub(super) device: Device,
    pub(super) allocator: sys::ggml_gallocr_t,
    /// Runs the steps on BF16 tensors, if there are to be any.
    pub(super) stream: Option<Stream>,
    /// Whether to use the special kernels that the device has, or only what every device has.
    pub special_kernels: bool,
}

// SAFETY: a back end has no thread affinity, and computing takes `&mut self`.
unsafe impl Send for Backend {}

impl Backend {
    pub fn new(device: Device, threads: usize, halves: bool) -> Result<Self> {
        let stream = halves.then(Stream::open).transpose()?;
        // SAFETY: the device is live, and null results are checked.
        unsafe {
            let raw =
                NonNull::new(sys::ggml_backend_dev_init(device.0.as_ptr(), ptr::null())).ok_or_else(out_of_memory)?;
            if sys::ggml_backend_is_cpu(raw.as_ptr()) {
                sys::ggml_backend_cpu_set_n_threads(raw.as_ptr(), threads as i32);
            }
            let allocator = sys::ggml_gallocr_new(sys::ggml_backend_get_default_buffer_type(raw.as_ptr()));
            Ok(Self { raw, device, allocator, stream, special_kernels: true })
        }
    }

    pub fn has_halves(&self) -> bool {
        self.stream.is_some()
    }

    pub fn is_cpu(&self) -> bool {
        // SAFETY: the back end is live.
        unsafe { sys::ggml_backend_is_cpu(self.raw.as_ptr()) }
    }

    pub(super) fn buffer_type(&self) -> sys::ggml_backend_buffer_type_t {
        // SAFETY: the back end is live.
        unsafe { sys::ggml_backend_get_default_buffer_type(self.raw.as_ptr()) }
    }

    /// Gives back the working memory of the largest graph so far.
    pub fn release_working_memory(&mut self) {
        // SAFETY: `&mut self` shows that no graph is using it.
        unsafe {
            sys::ggml_gallocr_free(self.allocator);
            self.allocator = sys::ggml_gallocr_new(self.buffer_type());
        }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        // SAFETY: both are owned, and freed once.
        unsafe {
            sys::ggml_gallocr_free(self.allocator);
            sys::ggml_backend_free(self.raw.as_ptr());
        }
    }
}
