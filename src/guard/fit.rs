//! How much of a model and its cache a GPU can hold.

use crate::llama::Gguf;

/// GPU memory left for llama.cpp's working buffers.
const GPU_RESERVE: usize = 1536 << 20;

/// How many layers fit, and how many cache cells: two contexts' worth if there is plenty of room.
pub(super) fn fit_gpu(gguf: &Gguf, context: usize, free: usize) -> (usize, usize) {
    let number = |key: &str| gguf.hyperparameter(key).map(|value| value as usize);
    let (layers, width) = (number("block_count").unwrap_or(1), number("embedding_length").unwrap_or(0));
    let heads = number("attention.head_count").unwrap_or(1).max(1);
    let key_width =
        number("attention.key_length").unwrap_or(width / heads) * number("attention.head_count_kv").unwrap_or(heads);
    let cache = context * layers * key_width * 2 * size_of::<u16>();
    let weights: usize = gguf.tensors().values().map(|tensor| tensor.bytes()).sum();
    match free.saturating_sub(GPU_RESERVE) {
        room if room >= weights + 4 * cache => (layers + 1, 2 * context),
        room if room >= weights + cache => (layers + 1, context),
        room => (room * layers / (weights + cache), context),
    }
}
