use std::ptr::NonNull;

use super::sys;

/// A processor that ggml can compute on.
#[derive(Clone, Copy)]
pub(crate) struct Device(pub(super) NonNull<sys::ggml_backend_device>);

// SAFETY: devices are immutable entries of a registry that lives as long as the process.
unsafe impl Send for Device {}
unsafe impl Sync for Device {}

impl Device {
    fn of_type(kind: sys::ggml_backend_dev_type) -> Option<Self> {
        super::start();
        // SAFETY: the registry is initialised, and null means that there is no such device.
        NonNull::new(unsafe { sys::ggml_backend_dev_by_type(kind) }).map(Self)
    }

    pub fn cpu() -> Self {
        Self::of_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU).expect("the CPU back end is always built")
    }

    pub fn gpu() -> Option<Self> {
        Self::of_type(sys::GGML_BACKEND_DEVICE_TYPE_GPU).or_else(|| Self::of_type(sys::GGML_BACKEND_DEVICE_TYPE_IGPU))
    }

    /// Vector instructions that this CPU has, and llama.cpp was built without.
    pub fn unused_instructions() -> Option<&'static str> {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: these return constants of the build.
        let sets = unsafe {
            [
                ("AVX2", is_x86_feature_detected!("avx2"), sys::ggml_cpu_has_avx2()),
                ("AVX-512", is_x86_feature_detected!("avx512f"), sys::ggml_cpu_has_avx512()),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        let sets = [("dot product", std::arch::is_aarch64_feature_detected!("dotprod"), unsafe {
            sys::ggml_cpu_has_dotprod()
        })];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let sets: [(&str, bool, i32); 0] = [];
        sets.into_iter().find(|&(_, present, built)| present && built == 0).map(|(name, ..)| name)
    }

    pub fn description(self) -> String {
        // SAFETY: a device's description is a static C string.
        unsafe { super::owned(sys::ggml_backend_dev_description(self.0.as_ptr())) }
    }

    #[cfg(feature = "eval")]
    pub(super) fn is_first_of_cuda(self) -> bool {
        // SAFETY: a device's name is a static C string.
        unsafe { super::owned(sys::ggml_backend_dev_name(self.0.as_ptr())) == "CUDA0" }
    }

    pub fn free_bytes(self) -> usize {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid for writes.
        unsafe { sys::ggml_backend_dev_memory(self.0.as_ptr(), &mut free, &mut total) };
        free
    }
}
