//! Safe types over llama.cpp and ggml. All of the crate's unsafe code is under this module.
//!
//! llama.cpp aborts the process on many kinds of bad argument, so each wrapper checks its own.
#![allow(unsafe_code)]

#[cfg(feature = "eval")]
mod backend;
mod context;
#[cfg(feature = "eval")]
mod cpu_products;
#[cfg(feature = "eval")]
mod cuda;
mod device;
mod gguf;
#[cfg(any(feature = "hub", feature = "fuzzing", test))]
mod gguf_writer;
#[cfg(feature = "eval")]
pub(crate) mod graph;
#[cfg(target_os = "linux")]
mod huge_pages;
#[cfg(feature = "eval")]
mod int8;
mod model;
#[cfg(feature = "eval")]
mod ops;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;

use llama_cpp_sys_2 as sys;
use once_cell::sync::OnceCell;

pub(crate) use context::{Context, ContextSize, Entry, Parked, Row};
pub(crate) use device::Device;
pub(crate) use gguf::{DataType, Gguf, TensorInfo};
#[cfg(feature = "hub")]
pub(crate) use gguf_writer::map_file;
#[cfg(any(feature = "hub", feature = "fuzzing", test))]
pub(crate) use gguf_writer::{GgufWriter, Meta, Quantisation, quantise};
pub(crate) use model::{Model, Placement, TokenClass};

use crate::{Error, Result};

/// An index into a model's vocabulary.
pub(crate) type Token = u32;

/// Starts llama.cpp once. The raw call is used because a host may own the safe crate's `LlamaBackend`.
fn start() {
    static STARTED: OnceCell<()> = OnceCell::new();
    STARTED.get_or_init(|| {
        llama_cpp_2::send_logs_to_tracing(llama_cpp_2::LogOptions::default());
        // SAFETY: no preconditions, and repeated calls are harmless.
        unsafe { sys::llama_backend_init() };
    });
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).map_err(|cause| Error::bad_file(path, cause))
}

fn c_name(name: &str) -> CString {
    CString::new(name.replace('\0', "")).expect("NULs were removed")
}

/// # Safety
/// `text` must point to a NUL-terminated string.
unsafe fn owned(text: *const c_char) -> String {
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
