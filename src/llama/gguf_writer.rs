//! Writes and quantises GGUF files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::ptr::NonNull;

use super::gguf::Header;
use super::{DataType, c_name, c_path, sys};
use crate::{Error, Result};

/// A metadata value.
pub(crate) enum Meta<'a> {
    Bool(bool),
    Count(usize),
    Float(f32),
    Text(&'a str),
    Texts(&'a [String]),
    Integers(&'a [i32]),
}

/// Collects a header, then streams tensor data after it, so no model is held in memory whole.
pub(crate) struct GgufWriter {
    header: Header,
    sizes: Vec<usize>,
}

impl GgufWriter {
    pub fn new() -> Self {
        super::start();
        // SAFETY: no preconditions.
        let header = NonNull::new(unsafe { sys::gguf_init_empty() }).expect("allocation succeeds");
        Self { header: Header(header), sizes: Vec::new() }
    }

    pub fn set(&mut self, key: &str, value: Meta) {
        let (header, key) = (self.header.0.as_ptr(), c_name(key));
        let key = key.as_ptr();
        // SAFETY: ggml copies every key and value before returning.
        unsafe {
            match value {
                Meta::Bool(value) => sys::gguf_set_val_bool(header, key, value),
                Meta::Count(value) => sys::gguf_set_val_u32(header, key, value as u32),
                Meta::Float(value) => sys::gguf_set_val_f32(header, key, value),
                Meta::Text(value) => sys::gguf_set_val_str(header, key, c_name(value).as_ptr()),
                Meta::Integers(values) => {
                    sys::gguf_set_arr_data(header, key, sys::GGUF_TYPE_INT32, values.as_ptr().cast(), values.len());
                }
                Meta::Texts(values) => {
                    let values: Vec<_> = values.iter().map(|value| c_name(value)).collect();
                    let mut pointers: Vec<_> = values.iter().map(|value| value.as_ptr()).collect();
                    sys::gguf_set_arr_str(header, key, pointers.as_mut_ptr(), pointers.len());
                }
            }
        }
    }

    #[cfg(test)]
    pub fn mark_as_part(&mut self, part: u16, parts: u16, all_tensors: i32) {
        // SAFETY: as in `set`.
        unsafe {
            sys::gguf_set_val_u16(self.header.0.as_ptr(), c"split.no".as_ptr(), part);
            sys::gguf_set_val_u16(self.header.0.as_ptr(), c"split.count".as_ptr(), parts);
            sys::gguf_set_val_i32(self.header.0.as_ptr(), c"split.tensors.count".as_ptr(), all_tensors);
        }
    }

    /// Names must be unique.
    pub fn declare(&mut self, name: &str, data_type: DataType, width: usize, rows: usize) {
        // SAFETY: the scratch context has room for one tensor, which the header copies.
        unsafe {
            let mem_size = sys::ggml_tensor_overhead();
            let scratch =
                sys::ggml_init(sys::ggml_init_params { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true });
            let tensor = sys::ggml_new_tensor_2d(scratch, data_type.0, width as i64, rows as i64);
            sys::ggml_set_name(tensor, c_name(name).as_ptr());
            sys::gguf_add_tensor(self.header.0.as_ptr(), tensor);
            sys::ggml_free(scratch);
        }
        self.sizes.push(data_type.bytes(width) * rows);
    }

    /// `data` gives the bytes of each declared tensor, by its index.
    pub fn write<B: AsRef<[u8]>>(self, path: &Path, mut data: impl FnMut(usize) -> B) -> Result<()> {
        let raw = self.header.0.as_ptr();
        // SAFETY: the buffer has the size that ggml asks for.
        let (header, alignment) = unsafe {
            let mut header = vec![0u8; sys::gguf_get_meta_size(raw)];
            sys::gguf_get_meta_data(raw, header.as_mut_ptr().cast());
            (header, sys::gguf_get_alignment(raw))
        };
        let mut write = || {
            let mut file = BufWriter::new(File::create(path)?);
            file.write_all(&header)?;
            for (index, &size) in self.sizes.iter().enumerate() {
                let bytes = data(index);
                assert_eq!(bytes.as_ref().len(), size, "tensor {index} has its declared size");
                file.write_all(bytes.as_ref())?;
                file.write_all(&vec![0; size.next_multiple_of(alignment) - size])?;
            }
            file.flush()
        };
        write().map_err(Error::io(path))
    }
}

/// The weight formats that named models are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub(crate) enum Quantisation {
    F32,
    F16,
    Q8_0,
    #[serde(rename = "Q4_K_M")]
    Q4KM,
}

pub(crate) fn quantise(source: &Path, target: &Path, to: Quantisation) -> Result<()> {
    super::start();
    // SAFETY: the paths and parameters outlive the call, which reports failure by its result.
    let status = unsafe {
        let mut params = sys::llama_model_quantize_default_params();
        params.ftype = match to {
            Quantisation::F32 => sys::LLAMA_FTYPE_ALL_F32,
            Quantisation::F16 => sys::LLAMA_FTYPE_MOSTLY_F16,
            Quantisation::Q8_0 => sys::LLAMA_FTYPE_MOSTLY_Q8_0,
            Quantisation::Q4KM => sys::LLAMA_FTYPE_MOSTLY_Q4_K_M,
        };
        sys::llama_model_quantize(c_path(source)?.as_ptr(), c_path(target)?.as_ptr(), &params)
    };
    match status {
        0 => Ok(()),
        _ => Err(Error::bad_file(target, "quantising failed; is the disk full?")),
    }
}

/// For files in a download cache, which are replaced by renaming and never changed in place.
#[cfg(feature = "hub")]
pub(crate) fn map_file(path: &Path) -> Result<memmap2::Mmap> {
    // SAFETY: see above; llama.cpp maps models on the same terms.
    File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) }).map_err(Error::io(path))
}
