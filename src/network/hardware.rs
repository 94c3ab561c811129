use super::Architecture;
use crate::llama::graph::Stream;
use crate::llama::{DataType, Device, Gguf, TensorInfo};

/// Where the network runs, and in how much memory.
#[derive(Clone, Copy)]
pub(crate) struct Hardware {
    pub gpu: Option<Device>,
    pub threads: usize,
    pub memory: Option<usize>,
}

impl Hardware {
    pub fn device(&self) -> Device {
        self.gpu.unwrap_or_else(Device::cpu)
    }

    pub(super) fn budget(&self) -> usize {
        // The CPU reports all of its memory as free.
        let free = self.device().free_bytes();
        self.memory.unwrap_or(if self.gpu.is_some() { free / 10 * 8 } else { free / 2 })
    }

    pub(super) fn weight_plan(&self, gguf: &Gguf, model: &Architecture) -> WeightPlan {
        let tensors = || gguf.tensors().values();
        let exact = |tensor: &TensorInfo| tensor.data_type == DataType::F32;
        let turned = model.layers.iter().filter_map(|layer| Some(layer.rope?.dimensions));
        // Gains and biases must be floats, and a model that is all floats stays exact.
        let halves = tensors().all(|tensor| tensor.rows > 1 || exact(tensor))
            && !tensors().all(exact)
            && Stream::serves(self.device(), model.head_width, [model.width, model.feed_forward], turned);
        let copy = |tensor: &TensorInfo| match exact(tensor) {
            true => tensor.bytes(),
            false => tensor.width * tensor.rows * if self.gpu.is_some() { 2 } else { 1 },
        };
        // Each matrix both ways, or only the head; and the embedding table as it is.
        let (copies, table) = (tensors().map(copy).sum::<usize>(), gguf.embeddings().ok());
        let bytes = copies + table.filter(|_| halves).map_or(copies, copy) + table.map_or(0, TensorInfo::bytes);
        match bytes <= self.budget() / 10 * 7 {
            true => WeightPlan { bytes, lean: false, halves },
            false => WeightPlan { bytes: tensors().map(TensorInfo::bytes).sum(), lean: true, halves: false },
        }
    }
}

pub(super) struct WeightPlan {
    pub bytes: usize,
    /// The weights have to stay in the file's own form.
    pub lean: bool,
    /// The layers work in BF16.
    pub halves: bool,
}
