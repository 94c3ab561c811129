//! Identifies a model by what it is, in a way that survives quantisation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::length;
use crate::Result;
use crate::llama::{Gguf, TensorInfo};

/// Values taken from each sampled tensor.
const SAMPLE: usize = 128;
const MOST_TENSORS: usize = 96;
/// How far one tensor may exceed the tolerance that the average has to meet.
const SINGLE_TENSOR_SLACK: f32 = 4.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub name: String,
    architecture: String,
    layers: usize,
    pub width: usize,
    tokenizer_sha256: String,
    template_sha256: String,
    /// Bits per weight of each sampled tensor, in the file that was trained on.
    pub sampled: BTreeMap<String, f32>,
    /// The values, in the order of `sampled`. They are stored as a tensor.
    #[serde(skip)]
    pub samples: Vec<f32>,
}

pub(crate) fn sha256(texts: impl IntoIterator<Item = String>) -> String {
    let hash = texts.into_iter().fold(Sha256::new(), |hash, text| hash.chain_update(text).chain_update([0]));
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The start of the middle row, padded with zeros.
fn sample(tensor: &TensorInfo) -> Result<Vec<f32>> {
    let middle = tensor.rows / 2;
    let mut values = tensor.slice(middle..(middle + 1).min(tensor.rows)).values()?;
    values.resize(SAMPLE, 0.0);
    Ok(values)
}

/// About twice the relative error that rounding to this many bits causes, and never under BF16's.
fn rounding_error(bits: f32) -> f32 {
    (4.0 * (-bits).exp2()).max(0.003)
}

impl Fingerprint {
    pub fn of(gguf: &Gguf, name: &str) -> Result<Self> {
        // Converters differ in which other tensors they write.
        let shared = |name: &String| name.starts_with("blk.") || name == "token_embd.weight";
        let tensors: Vec<_> = gguf.tensors().iter().rev().filter(|(name, _)| shared(name)).collect();
        // A stride that shared a factor with a layer's tensor count would miss whole kinds of tensor.
        let stride = (1..)
            .step_by(2)
            .find(|stride| tensors.len() / stride <= MOST_TENSORS && stride % 3 != 0)
            .expect("strides grow");
        let tensors: BTreeMap<_, _> = tensors.into_iter().step_by(stride).collect();
        Ok(Self {
            name: name.to_owned(),
            architecture: gguf.architecture(),
            layers: gguf.hyperparameter("block_count").unwrap_or(0.0) as usize,
            width: gguf.hyperparameter("embedding_length").unwrap_or(0.0) as usize,
            tokenizer_sha256: sha256(gguf.texts("tokenizer.ggml.tokens").into_iter().flatten()),
            template_sha256: sha256(gguf.text("tokenizer.chat_template").map(|template| template.trim().to_owned())),
            sampled: tensors.iter().map(|(&name, tensor)| (name.clone(), tensor.data_type.bits_per_value())).collect(),
            samples: tensors.values().map(|tensor| sample(tensor)).collect::<Result<Vec<_>>>()?.concat(),
        })
    }

    /// The same only for the same model in the same quantisation.
    #[cfg(feature = "train")]
    pub fn digest(&self) -> String {
        sha256([self.tokenizer_sha256.clone(), self.template_sha256.clone(), format!("{:?}", self.samples)])
    }

    pub fn is_consistent(&self) -> bool {
        !self.sampled.is_empty() && self.samples.len() == self.sampled.len() * SAMPLE
    }

    /// How `gguf`, whose own fingerprint is `other`, differs from this model.
    pub fn difference(&self, other: &Self, gguf: &Gguf) -> Result<Option<String>> {
        let shape = |model: &Self| format!("{}, {} layers of width {}", model.architecture, model.layers, model.width);
        Ok(if shape(self) != shape(other) {
            Some(format!("that one is {}, and this one is {}", shape(self), shape(other)))
        } else if self.tokenizer_sha256 != other.tokenizer_sha256 {
            Some("their tokenizers differ".into())
        } else if self.template_sha256 != other.template_sha256 {
            Some("their chat templates differ".into())
        } else {
            (!self.has_weights_of(gguf)?).then(|| "their weights differ by more than quantisation explains".into())
        })
    }

    fn has_weights_of(&self, gguf: &Gguf) -> Result<bool> {
        let mut excesses = Vec::new();
        for ((name, bits), expected) in self.sampled.iter().zip(self.samples.chunks(SAMPLE)) {
            let Some(tensor) = gguf.tensors().get(name) else { return Ok(false) };
            let distance = length(sample(tensor)?.iter().zip(expected).map(|(a, b)| a - b));
            let tolerance = rounding_error(*bits) + rounding_error(tensor.data_type.bits_per_value());
            excesses.push(distance / (tolerance * length(expected.iter().copied())).max(f32::MIN_POSITIVE));
        }
        Ok(excesses.iter().all(|&excess| excess <= SINGLE_TENSOR_SLACK)
            && excesses.iter().sum::<f32>() <= excesses.len() as f32)
    }
}
