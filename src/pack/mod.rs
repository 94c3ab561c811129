//! Packs: trained delimiter vectors, with the model that they fit.

mod fingerprint;
mod store;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

pub(crate) use fingerprint::Fingerprint;
#[cfg(any(feature = "hub", feature = "train"))]
pub(crate) use fingerprint::sha256;
pub use store::StoredPack;
pub(crate) use store::find;

use crate::llama::Gguf;
use crate::{Error, Layout, Result, files};

const FORMAT_VERSION: &str = "1";
const VERSION_KEY: &str = "ltbd.version";
const HEADER_KEY: &str = "ltbd.pack";
pub(crate) const MOST_VECTORS_PER_DELIMITER: usize = 64;

/// Rows in a model's input space.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Vectors {
    pub width: usize,
    pub values: Vec<f32>,
}

/// A vector's Euclidean length.
pub(crate) fn length(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

impl Vectors {
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Header {
    layout: Layout,
    model: Fingerprint,
    training: serde_json::Value,
}

/// Trained delimiter vectors for one model, in any quantisation.
#[derive(Clone, Debug)]
pub struct Pack {
    header: Header,
    vectors: Arc<Vectors>,
}

impl Pack {
    #[cfg(any(feature = "train", feature = "fuzzing", test))]
    pub(crate) fn new(layout: Layout, model: Fingerprint, training: serde_json::Value, vectors: Vectors) -> Self {
        Self { header: Header { layout, model, training }, vectors: Arc::new(vectors) }
    }

    /// Reads a pack file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&std::fs::read(path).map_err(Error::io(path))?, path)
    }

    /// Reads a pack from memory, such as one built into a program.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes, Path::new("the pack"))
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let bad = |problem: String| Error::bad_file(path, problem);
        let damaged = |cause| bad(format!("not a pack, or a truncated one ({cause})"));
        let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let metadata = SafeTensors::read_metadata(bytes).map_err(damaged)?.1.metadata().clone().unwrap_or_default();
        let entry = |key: &str| metadata.get(key).ok_or_else(|| bad(format!("not a pack: it has no `{key}` entry")));
        let version = entry(VERSION_KEY)?;
        if version != FORMAT_VERSION {
            return Err(bad(format!(
                "the pack has format version {version}, and this ltbd reads {FORMAT_VERSION}; upgrade ltbd"
            )));
        }
        let mut header: Header = serde_json::from_str(entry(HEADER_KEY)?)
            .map_err(|cause| bad(format!("the pack's header is damaged ({cause})")))?;
        let floats = |name: &str| {
            let tensor = tensors.tensor(name).ok().filter(|tensor| tensor.dtype() == Dtype::F32);
            let values = tensor
                .map(|tensor| tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>());
            values
                .filter(|values| values.iter().all(|value| value.is_finite()))
                .ok_or_else(|| bad(format!("the pack has no finite F32 tensor `{name}`")))
        };
        header.model.samples = floats("samples")?;
        let vectors = Vectors { width: header.model.width, values: floats("vectors")? };
        let whole = (1..=MOST_VECTORS_PER_DELIMITER).contains(&header.layout.vectors_per_delimiter)
            && header.layout.rows().checked_mul(vectors.width) == Some(vectors.values.len())
            && header.model.is_consistent();
        whole
            .then(|| Self { header, vectors: Arc::new(vectors) })
            .ok_or_else(|| bad("the pack's tensors do not match its header".into()))
    }

    /// Writes the pack. A failed write leaves any earlier file as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let tensors = [
            ("vectors", self.header.layout.rows(), &self.vectors.values),
            ("samples", self.header.model.sampled.len(), &self.header.model.samples),
        ];
        let tensors = tensors.map(|(name, rows, values)| {
            let view = TensorView::new(Dtype::F32, vec![rows, values.len() / rows], bytemuck::cast_slice(values));
            (name, view.expect("the shape fits the values"))
        });
        let header = serde_json::to_string(&self.header).expect("the header is plain data");
        let metadata = [(VERSION_KEY.to_owned(), FORMAT_VERSION.to_owned()), (HEADER_KEY.to_owned(), header)];
        files::write(
            path.as_ref(),
            &safetensors::serialize(tensors, Some(metadata.into())).expect("the tensors are valid"),
        )
    }

    /// What the model was called when the pack was trained. It plays no part in matching.
    pub fn model_name(&self) -> &str {
        &self.header.model.name
    }

    /// Where its vectors go.
    pub fn layout(&self) -> Layout {
        self.header.layout
    }

    /// How it was trained.
    pub fn training(&self) -> &serde_json::Value {
        &self.header.training
    }

    pub(crate) fn vectors(&self) -> &Arc<Vectors> {
        &self.vectors
    }

    pub(crate) fn check_fits(&self, model: &Fingerprint, gguf: &Gguf) -> Result<()> {
        match self.header.model.difference(model, gguf)? {
            Some(difference) => Err(Error::PackMismatch { trained_for: self.model_name().to_owned(), difference }),
            None => Ok(()),
        }
    }
}
