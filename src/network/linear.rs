//! Frozen matrices and norms: applied forwards, and carrying gradients back.

use std::ops::Range;

use crate::llama::graph::{Backend, Int8Matrix, Tensor, Weight};
use crate::llama::{DataType, Gguf, TensorInfo};
use crate::{Error, Result};

/// Weights transposed at a time when no transposed copy is kept.
const SLAB: usize = 16 << 20;

pub(super) struct Linear {
    matrix: Matrix,
    bias: Option<Weight>,
}

/// The input gradient is a plain product with the transpose, so that is kept where there is room.
enum Matrix {
    /// The file's own weights, and the type that slabs of the transpose are made in.
    Lean(Weight, DataType),
    Dense([Weight; 2]),
    Int8([Int8Matrix; 2]),
    /// For BF16 activations. cuBLAS reads it either way.
    Halves(Weight),
}

fn dequantised(matrix: Tensor, rows: Range<usize>) -> Tensor {
    matrix.gather(matrix.graph().indices(rows))
}

impl Linear {
    pub fn apply<'g>(&'g self, input: Tensor<'g>) -> Tensor<'g> {
        let graph = input.graph();
        let product = match &self.matrix {
            Matrix::Lean(forward, _) | Matrix::Dense([forward, _]) => graph.weight(forward).dot(input),
            Matrix::Int8([forward, _]) => input.through(forward),
            Matrix::Halves(matrix) => input.half_product(graph.weight(matrix), false),
        };
        self.bias.as_ref().map_or(product, |bias| product + graph.weight(bias))
    }

    pub fn back<'g>(&'g self, gradient: Tensor<'g>) -> Tensor<'g> {
        let graph = gradient.graph();
        match &self.matrix {
            Matrix::Dense([_, transposed]) => graph.weight(transposed).dot(gradient),
            Matrix::Int8([_, transposed]) => gradient.through(transposed),
            Matrix::Halves(matrix) => gradient.half_product(graph.weight(matrix), true),
            Matrix::Lean(stored, slab_type) => {
                // Scheduled piece by piece, so that only one slab is in memory.
                let (gradient, matrix) = (graph.schedule(gradient), graph.weight(stored));
                let step = (SLAB / matrix.width()).next_multiple_of(256);
                let slabs = (0..matrix.count()).step_by(step).map(|start| {
                    let rows = start..matrix.count().min(start + step);
                    dequantised(matrix, rows.clone()).transposed().cast(*slab_type).dot(gradient.columns(rows))
                });
                slabs.reduce(|sum, slab| graph.schedule(sum + slab)).expect("a matrix has rows")
            }
        }
    }
}

pub(super) struct Norm {
    gain: Weight,
    epsilon: f32,
}

impl Norm {
    /// Norms each stretch of a row that is as wide as the gain: the whole row, or each head.
    pub fn apply<'g>(&'g self, input: Tensor<'g>) -> Tensor<'g> {
        let gain = input.graph().weight(&self.gain);
        input.with_width(gain.width()).norm(gain, self.epsilon).with_width(input.width())
    }

    pub fn back<'g>(&'g self, gradient: Tensor<'g>, input: Tensor<'g>) -> Tensor<'g> {
        let gain = input.graph().weight(&self.gain);
        gradient
            .with_width(gain.width())
            .norm_back(input.with_width(gain.width()), gain, self.epsilon)
            .with_width(input.width())
    }
}

/// Moves a GGUF's tensors to a back end.
pub(super) struct Loader<'a> {
    pub gguf: &'a Gguf,
    pub backend: &'a mut Backend,
    pub epsilon: f32,
    /// Keeps only the file's own quantised weights.
    pub lean: bool,
    /// Whether the matrices will get BF16 activations.
    pub halves: bool,
}

impl<'a> Loader<'a> {
    pub fn find(&self, name: &str) -> Option<&'a TensorInfo> {
        self.gguf.tensors().get(&format!("{name}.weight"))
    }

    pub fn missing(&self, name: &str) -> Error {
        Error::bad_file(self.gguf.path(), format!("it has no tensor `{name}.weight` of the expected shape"))
    }

    pub fn weight(&self, name: &str) -> Result<Option<Weight>> {
        self.find(name).map(|source| Weight::load(self.backend, source)).transpose()
    }

    pub fn optional_norm(&self, name: &str) -> Result<Option<Norm>> {
        Ok(self.weight(name)?.map(|gain| Norm { gain, epsilon: self.epsilon }))
    }

    pub fn norm(&self, name: &str) -> Result<Norm> {
        self.optional_norm(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn linear(&mut self, name: &str) -> Result<Linear> {
        self.linear_rows(name, 0..self.find(name).ok_or_else(|| self.missing(name))?.rows)
    }

    /// `name` if the file has it, and otherwise these rows of the matrix that it is fused into.
    pub fn linear_or_part(&mut self, name: &str, fused: &str, rows: Range<usize>) -> Result<Linear> {
        match self.find(name) {
            Some(own) if own.rows == rows.len() => self.linear(name),
            _ => self.linear_rows(fused, rows),
        }
    }

    fn linear_rows(&mut self, name: &str, rows: Range<usize>) -> Result<Linear> {
        let source = self
            .find(name)
            .filter(|source| source.rows >= rows.end)
            .ok_or_else(|| self.missing(name))?
            .slice(rows.clone());
        let bias = self
            .gguf
            .tensors()
            .get(&format!("{name}.bias"))
            .map(|bias| Weight::load(self.backend, &bias.columns(rows)))
            .transpose()?;
        Ok(Linear { matrix: self.matrix(&source)?, bias })
    }

    fn matrix(&mut self, source: &TensorInfo) -> Result<Matrix> {
        // F32 models stay exact. Otherwise BF16 has the range that gradients need.
        let exact = source.data_type == DataType::F32;
        let dense_type = if exact { DataType::F32 } else { DataType::BF16 };
        if self.backend.is_cpu() && !exact && !self.lean {
            return Int8Matrix::both_ways(source).map(Matrix::Int8);
        }
        let stored = Weight::load(self.backend, source)?;
        if self.lean {
            return Ok(Matrix::Lean(stored, dense_type));
        }
        if self.halves {
            let whole =
                Weight::derive(self.backend, &stored, DataType::BF16, |matrix| dequantised(matrix, 0..matrix.count()));
            return whole.map(Matrix::Halves);
        }
        // On a GPU, large batches go faster through dense products than quantised ones.
        Ok(Matrix::Dense([
            Weight::derive(self.backend, &stored, dense_type, |matrix| dequantised(matrix, 0..matrix.count()))?,
            Weight::derive(self.backend, &stored, dense_type, |matrix| {
                dequantised(matrix, 0..matrix.count()).transposed()
            })?,
        ]))
    }
}
