//! Asks Linux for huge pages under a model's weights.
//!
//! Each token reads every weight, and in small pages the address lookups cost nearly a tenth of that time. llama.cpp
//! does not say where it puts the weights, so they are found as the large mappings that appear while it loads.

use std::ffi::c_void;
use std::ops::Range;

use super::sys;

const SMALLEST: usize = 32 << 20;

/// The mappings from before a load.
pub(super) struct Watch(Option<Vec<Range<usize>>>);

/// Those that are private, writable and of no file.
fn large_mappings() -> Vec<Range<usize>> {
    let mapping = |line: &str| {
        let [addresses, "rw-p", _, _, _] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let (start, end) = addresses.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines().filter_map(mapping).filter(|mapping| mapping.len() >= SMALLEST).collect()
}

impl Watch {
    pub fn start() -> Self {
        Self(Some(large_mappings()))
    }

    /// `self` must stay where it is until the load has ended.
    pub fn attach(&mut self, params: &mut sys::llama_model_params) {
        params.progress_callback = Some(advise);
        params.progress_callback_user_data = std::ptr::from_mut(self).cast();
    }
}

/// The first call comes when the weights have memory and none of it is touched.
unsafe extern "C" fn advise(_: f32, watch: *mut c_void) -> bool {
    // SAFETY: `attach` gave this pointer.
    if let Some(earlier) = unsafe { &mut *watch.cast::<Watch>() }.0.take() {
        for mapping in large_mappings().into_iter().filter(|mapping| !earlier.contains(mapping)) {
            // SAFETY: this advice changes no contents, whoever owns the memory.
            unsafe { libc::madvise(mapping.start as *mut c_void, mapping.len(), libc::MADV_HUGEPAGE) };
        }
    }
    true
}
