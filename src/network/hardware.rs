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

    /// The bytes that the weights take, and whether they had to stay in the file's own form.
    pub(super) fn weight_plan(&self, gguf: &Gguf) -> (usize, bool) {
        let stored: usize = gguf.tensors().values().map(|tensor| tensor.bytes()).sum();
        let copy = |tensor: &TensorInfo| match tensor.data_type {
            DataType::F32 => tensor.bytes(),
            _ => tensor.width * tensor.rows * if self.gpu.is_some() { 2 } else { 1 },
        };
        // Each matrix both ways, and the embedding table as it is.
        let table = gguf.embeddings().map_or(0, TensorInfo::bytes);
        let fast = 2 * gguf.tensors().values().map(copy).sum::<usize>() + table;
        if fast <= self.budget() / 10 * 7 { (fast, false) } else { (stored, true) }
    }
}
