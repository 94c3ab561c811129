//! Reads a GGUF's metadata and tensors, without loading the model.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use super::{c_name, c_path, owned, sys};
use crate::{Error, Result};

/// How a tensor's values are stored.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct DataType(pub(super) sys::ggml_type);

impl DataType {
    pub const F32: Self = Self(sys::GGML_TYPE_F32);
    #[cfg(any(feature = "hub", feature = "eval", test))]
    pub const BF16: Self = Self(sys::GGML_TYPE_BF16);

    fn traits(self) -> &'static sys::ggml_type_traits {
        // SAFETY: the type is a constant, or came from a GGUF that ggml validated.
        unsafe { &*sys::ggml_get_type_traits(self.0) }
    }

    pub fn bytes(self, values: usize) -> usize {
        values / self.traits().blck_size as usize * self.traits().type_size
    }

    pub fn bits_per_value(self) -> f32 {
        8.0 * self.traits().type_size as f32 / self.traits().blck_size as f32
    }

    /// `None` for types that hold no real numbers.
    pub fn decode(self, bytes: &[u8]) -> Option<Vec<f32>> {
        let aligned: Vec<f32> = bytemuck::pod_collect_to_vec(bytes);
        if self == Self::F32 {
            return Some(aligned);
        }
        let traits = self.traits();
        let mut values = vec![0.0; bytes.len() / traits.type_size * traits.blck_size as usize];
        // SAFETY: `aligned` holds as many whole blocks as `values` has room for.
        unsafe { traits.to_float?(aligned.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) };
        Some(values)
    }
}

/// Where a tensor lies on disk. Tensors of more than two dimensions count all their rows.
#[derive(Clone)]
pub(crate) struct TensorInfo {
    pub data_type: DataType,
    pub width: usize,
    pub rows: usize,
    file: PathBuf,
    offset: u64,
}

impl TensorInfo {
    pub fn bytes(&self) -> usize {
        self.data_type.bytes(self.width) * self.rows
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows, "rows lie inside the tensor");
        let offset = self.offset + (self.data_type.bytes(self.width) * rows.start) as u64;
        Self { rows: rows.len(), offset, ..self.clone() }
    }

    /// Part of an unquantised vector.
    #[cfg(feature = "eval")]
    pub fn columns(&self, columns: Range<usize>) -> Self {
        Self { width: columns.len(), offset: self.offset + self.data_type.bytes(columns.start) as u64, ..self.clone() }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.bytes()];
        File::open(&self.file)
            .and_then(|mut file| {
                file.seek(SeekFrom::Start(self.offset))?;
                file.read_exact(&mut bytes)
            })
            .map_err(Error::io(&self.file))?;
        Ok(bytes)
    }

    pub fn values(&self) -> Result<Vec<f32>> {
        let values = self.data_type.decode(&self.read()?);
        values.ok_or_else(|| Error::bad_file(&self.file, "a weight tensor holds integers"))
    }
}

pub(super) struct Header(pub(super) NonNull<sys::gguf_context>);

// SAFETY: a header is plain owned data, and is only read through shared references.
unsafe impl Send for Header {}
unsafe impl Sync for Header {}

impl Drop for Header {
    fn drop(&mut self) {
        // SAFETY: owned, and freed once.
        unsafe { sys::gguf_free(self.0.as_ptr()) }
    }
}

/// A GGUF, or all the parts of a split one, checked to be whole.
pub(crate) struct Gguf {
    header: Header,
    path: PathBuf,
    tensors: BTreeMap<String, TensorInfo>,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        super::start();
        let mut tensors = BTreeMap::new();
        let header = read_part(path, &mut tensors)?;
        let mut gguf = Self { header, path: path.to_owned(), tensors };
        let parts = gguf.number("split.count").unwrap_or(1.0) as usize;
        let suffix = |part: usize| format!("-{part:05}-of-{parts:05}.gguf");
        for part in 2..=parts {
            let stem = path.to_str().and_then(|path| path.strip_suffix(&suffix(1))).ok_or_else(|| {
                Error::bad_file(path, format!("this model is split; name the part that ends in {}", suffix(1)))
            })?;
            read_part(Path::new(&format!("{stem}{}", suffix(part))), &mut gguf.tensors)?;
        }
        Ok(gguf)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn tensors(&self) -> &BTreeMap<String, TensorInfo> {
        &self.tensors
    }

    #[cfg(feature = "eval")]
    pub fn embeddings(&self) -> Result<&TensorInfo> {
        self.tensors.get("token_embd.weight").ok_or_else(|| Error::bad_file(&self.path, "it has no embedding table"))
    }

    pub fn architecture(&self) -> String {
        self.text("general.architecture").unwrap_or_default()
    }

    /// A number from the architecture's own section, such as `block_count`.
    pub fn hyperparameter(&self, key: &str) -> Option<f64> {
        self.number(&format!("{}.{key}", self.architecture()))
    }

    fn find(&self, key: &str) -> Option<(*const sys::gguf_context, i64, sys::gguf_type)> {
        let header = self.header.0.as_ptr();
        // SAFETY: the type is only asked of a key that exists.
        unsafe {
            let id = sys::gguf_find_key(header, c_name(key).as_ptr());
            (id >= 0).then(|| (header.cast_const(), id, sys::gguf_get_kv_type(header, id)))
        }
    }

    pub fn text(&self, key: &str) -> Option<String> {
        let (header, id, kind) = self.find(key)?;
        // SAFETY: the value is a string.
        (kind == sys::GGUF_TYPE_STRING).then(|| unsafe { owned(sys::gguf_get_val_str(header, id)) })
    }

    pub fn texts(&self, key: &str) -> Option<impl Iterator<Item = String>> {
        let (header, id, kind) = self.find(key)?;
        // SAFETY: the value is an array of strings, and the iterator borrows `self`.
        unsafe {
            (kind == sys::GGUF_TYPE_ARRAY && sys::gguf_get_arr_type(header, id) == sys::GGUF_TYPE_STRING).then(|| {
                (0..sys::gguf_get_arr_n(header, id)).map(move |index| owned(sys::gguf_get_arr_str(header, id, index)))
            })
        }
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        let (header, id, kind) = self.find(key)?;
        // SAFETY: each getter is called for its own type.
        unsafe {
            Some(match kind {
                sys::GGUF_TYPE_BOOL => sys::gguf_get_val_bool(header, id).into(),
                sys::GGUF_TYPE_UINT16 => sys::gguf_get_val_u16(header, id).into(),
                sys::GGUF_TYPE_UINT32 => sys::gguf_get_val_u32(header, id).into(),
                sys::GGUF_TYPE_INT32 => sys::gguf_get_val_i32(header, id).into(),
                sys::GGUF_TYPE_UINT64 => sys::gguf_get_val_u64(header, id) as f64,
                sys::GGUF_TYPE_FLOAT32 => sys::gguf_get_val_f32(header, id).into(),
                _ => return None,
            })
        }
    }
}

fn read_part(path: &Path, tensors: &mut BTreeMap<String, TensorInfo>) -> Result<Header> {
    let mut file = File::open(path).map_err(Error::io(path))?;
    let length = file.metadata().map_err(Error::io(path))?.len();
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic).map_err(Error::io(path))?;
    if magic != b"GGUF" {
        return Err(Error::bad_file(path, "not a GGUF file"));
    }

    let mut shapes = ptr::null_mut();
    let params = sys::gguf_init_params { no_alloc: true, ctx: &mut shapes };
    // SAFETY: ggml validates the header and returns null if it is bad.
    let header = NonNull::new(unsafe { sys::gguf_init_from_file(c_path(path)?.as_ptr(), params) })
        .map(Header)
        .ok_or_else(|| Error::bad_file(path, "the GGUF header is truncated or damaged; fetch the file again"))?;

    let mut end = 0;
    // SAFETY: `shapes` lists the header's tensors in order, and is freed after its last use.
    unsafe {
        let raw = header.0.as_ptr();
        let mut tensor = sys::ggml_get_first_tensor(shapes);
        for index in 0..sys::gguf_get_n_tensors(raw) {
            let info = TensorInfo {
                data_type: DataType((*tensor).type_),
                width: (*tensor).ne[0] as usize,
                rows: sys::ggml_nrows(tensor) as usize,
                file: path.to_owned(),
                offset: (sys::gguf_get_data_offset(raw) + sys::gguf_get_tensor_offset(raw, index)) as u64,
            };
            end = end.max(info.offset.saturating_add(info.bytes() as u64));
            tensors.insert(owned(sys::gguf_get_tensor_name(raw, index)), info);
            tensor = sys::ggml_get_next_tensor(shapes, tensor);
        }
        sys::ggml_free(shapes);
    }
    if end > length {
        let problem = format!("the file is truncated: it has {length} of {end} bytes; fetch it again");
        return Err(Error::bad_file(path, problem));
    }
    Ok(header)
}
