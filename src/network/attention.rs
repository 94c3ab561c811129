//! Attention over a batch's segments and its gradient, from ggml's own operations.
//!
//! Heads that share keys are treated as one head with more queries, so the sums over a group fall
//! out of plain matrix products. Results overwrite spent tensors, which saves joining the segments.

use std::collections::HashMap;

use super::architecture::Architecture;
use super::batch::Batch;
use crate::llama::graph::{Graph, Tensor};

pub(super) struct Masks<'g> {
    model: &'g Architecture,
    batch: &'g Batch,
    /// Each segment's key rows.
    keys: Vec<Tensor<'g>>,
    /// Each segment's mask, by window.
    masks: HashMap<Option<usize>, Vec<Tensor<'g>>>,
}

/// What a layer's attention works on, for all rows.
#[derive(Clone, Copy)]
pub(super) struct Attention<'g> {
    pub queries: Tensor<'g>,
    pub keys: Tensor<'g>,
    pub values: Tensor<'g>,
    pub window: Option<usize>,
}

/// One segment's share, as `[head width, rows, heads]`.
struct Look<'g> {
    queries: Tensor<'g>,
    keys: Tensor<'g>,
    values: Tensor<'g>,
    mask: Tensor<'g>,
}

impl<'g> Masks<'g> {
    pub fn new(graph: &'g Graph<'g>, model: &'g Architecture, batch: &'g Batch) -> Self {
        let mut masks = HashMap::new();
        for layer in &model.layers {
            masks.entry(layer.window).or_insert_with(|| {
                batch
                    .segments
                    .iter()
                    .map(|segment| graph.mask(segment.keys().count(), &batch.mask(segment, layer.window)))
                    .collect()
            });
        }
        let keys = batch.segments.iter().map(|segment| graph.indices(segment.keys())).collect();
        Self { model, batch, keys, masks }
    }

    /// `[head width, heads, rows]`
    pub fn heads(&self, matrix: Tensor<'g>) -> Tensor<'g> {
        matrix.reshape([self.model.head_width, matrix.width() / self.model.head_width, matrix.count()])
    }

    /// A view as `[head width, rows, heads]`.
    fn by_head(&self, matrix: Tensor<'g>) -> Tensor<'g> {
        self.heads(matrix).swap_outer()
    }

    /// With the heads of each group joined along the second dimension.
    fn grouped(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.reshape([tensor.width(), tensor.count() / self.model.kv_heads, self.model.kv_heads])
    }

    fn ungrouped(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.reshape([tensor.width(), tensor.count() / self.model.heads, self.model.heads])
    }

    fn look(&self, segment: usize, Attention { queries, keys, values, window }: Attention<'g>) -> Look<'g> {
        let [keys, values] = [keys, values].map(|matrix| self.by_head(matrix.gather(self.keys[segment])));
        let queries = self.by_head(queries.rows(self.batch.segments[segment].rows.clone()));
        Look { queries, keys, values, mask: self.masks[&window][segment] }
    }

    /// The grouped queries, and their weights on the keys. These are computed again on the way back: kept, they
    /// would take memory that grows with the square of the length, in more pieces than ggml's allocator can track.
    fn weigh(&self, look: &Look<'g>) -> (Tensor<'g>, Tensor<'g>) {
        let alone = self.model.heads == self.model.kv_heads;
        let queries = if alone { look.queries } else { self.grouped(look.queries.packed()) };
        let scores = self.ungrouped(look.keys.dot_views(queries));
        (queries, self.grouped(scores.softmax(Some(look.mask), self.model.attention_scale)))
    }

    pub fn attend(&self, attention: Attention<'g>) -> Tensor<'g> {
        let mixed = attention.queries.packed();
        for (index, segment) in self.batch.segments.iter().enumerate() {
            let look = self.look(index, attention);
            let fused = look.queries.flash_attention(look.keys, look.values, look.mask, self.model.attention_scale);
            let stepwise = || self.ungrouped(look.values.flipped().dot_views(self.weigh(&look).1)).swap_outer();
            fused.unwrap_or_else(stepwise).copy_into(self.heads(mixed.rows(segment.rows.clone())));
        }
        mixed
    }

    /// `gradients` are the gradient at the result, the keys and the values, for the live rows. They are overwritten
    /// with the gradients at the queries, keys and values.
    pub fn attend_back(&self, gradients: [Tensor<'g>; 3], attention: Attention<'g>) -> [Tensor<'g>; 3] {
        let frozen = self.batch.live.start;
        let segments = self.batch.segments.iter().map(|segment| &segment.rows).enumerate();
        for (index, rows) in segments.filter(|(_, rows)| rows.start >= frozen) {
            let own = gradients.map(|tensor| self.heads(tensor.rows(rows.start - frozen..rows.end - frozen)));
            let output = own[0].graph().schedule(self.grouped(own[0].swap_outer().packed()));
            let look = self.look(index, attention);
            let (queries, weights) = self.weigh(&look);
            let scores = look.values.dot_views(output).softmax_back(weights, self.model.attention_scale);
            let keys = scores.width();
            let own_keys = |tensor: Tensor<'g>| tensor.rows(keys - rows.len()..keys).swap_outer();
            self.ungrouped(look.keys.flipped().dot_views(scores)).swap_outer().copy_into(own[0]);
            own_keys(queries.flipped().dot_views(scores.flipped())).copy_into(own[1]);
            own_keys(output.flipped().dot_views(weights.flipped())).copy_into(own[2]);
        }
        gradients
    }
}
