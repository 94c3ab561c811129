//! Attention over a batch's segments, and its gradient.
//!
//! Heads that share keys are treated as one head with more queries, so the sums over a group fall
//! out of plain matrix products. Results overwrite spent tensors, which saves joining the segments.

use std::collections::HashMap;

use super::architecture::Architecture;
use super::batch::Batch;
use crate::llama::graph::{Graph, Tensor};

/// What every layer needs to know about a batch.
pub(super) struct Scene<'g> {
    pub model: &'g Architecture,
    pub batch: &'g Batch,
    pub positions: Tensor<'g>,
    pub rope_factors: Option<Tensor<'g>>,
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

/// One segment's share. It is computed again on the way back: kept, it would take memory that grows
/// with the square of the length, in more pieces than ggml's allocator can track.
struct Look<'g> {
    queries: Tensor<'g>,
    keys: Tensor<'g>,
    values: Tensor<'g>,
    weights: Tensor<'g>,
}

impl<'g> Scene<'g> {
    pub fn new(
        graph: &'g Graph<'g>,
        model: &'g Architecture,
        batch: &'g Batch,
        rope_factors: Option<Tensor<'g>>,
    ) -> Self {
        let mut masks = HashMap::new();
        for layer in &model.layers {
            masks.entry(layer.window).or_insert_with(|| {
                batch
                    .segments
                    .iter()
                    .map(|segment| graph.floats(segment.keys().count(), &batch.mask(segment, layer.window)))
                    .collect()
            });
        }
        let keys = batch.segments.iter().map(|segment| graph.indices(segment.keys())).collect();
        Self {
            model,
            batch,
            positions: graph.indices(batch.places.iter().map(|place| place.position)),
            rope_factors,
            keys,
            masks,
        }
    }

    pub fn live(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.rows(self.batch.live.clone())
    }

    /// `[head width, heads, rows]`
    pub fn heads(&self, matrix: Tensor<'g>) -> Tensor<'g> {
        matrix.reshape([self.model.head_width, matrix.width() / self.model.head_width, matrix.count()])
    }

    /// A view as `[head width, rows, heads]`.
    fn by_head(&self, matrix: Tensor<'g>) -> Tensor<'g> {
        self.heads(matrix).swap_outer()
    }

    /// `[rows, head width, heads]`
    fn by_head_transposed(&self, matrix: Tensor<'g>) -> Tensor<'g> {
        matrix.transposed().reshape([matrix.count(), self.model.head_width, self.model.kv_heads])
    }

    /// With the heads of each group joined along the second dimension.
    fn grouped(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.reshape([tensor.width(), tensor.count() / self.model.kv_heads, self.model.kv_heads])
    }

    fn ungrouped(&self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor.reshape([tensor.width(), tensor.count() / self.model.heads, self.model.heads])
    }

    fn look(&self, segment: usize, Attention { queries, keys, values, window }: Attention<'g>) -> Look<'g> {
        let queries = self.grouped(self.by_head(queries.rows(self.batch.segments[segment].rows.clone())).packed());
        let (keys, values) = (keys.gather(self.keys[segment]), values.gather(self.keys[segment]));
        let scores = self.ungrouped(self.by_head(keys).dot(queries));
        let weights = self.grouped(scores.softmax(Some(self.masks[&window][segment]), self.model.attention_scale));
        Look { queries, keys, values, weights }
    }

    pub fn attend(&self, attention: Attention<'g>) -> Tensor<'g> {
        let mixed = attention.queries.packed();
        for (index, segment) in self.batch.segments.iter().enumerate() {
            let Look { values, weights, .. } = self.look(index, attention);
            let result = self.ungrouped(self.by_head_transposed(values).dot(weights));
            result.swap_outer().copy_into(self.heads(mixed.rows(segment.rows.clone())));
        }
        mixed
    }

    /// From the gradient at the result to those at the queries, keys and values, for the live rows.
    /// They overwrite `gradient`, and the keys and values themselves.
    pub fn attend_back(&self, gradient: Tensor<'g>, attention: Attention<'g>) -> [Tensor<'g>; 3] {
        let frozen = self.batch.live.start;
        let gradients = [gradient, self.live(attention.keys), self.live(attention.values)];
        let segments = self.batch.segments.iter().map(|segment| &segment.rows).enumerate();
        for (index, rows) in segments.filter(|(_, rows)| rows.start >= frozen) {
            let own = gradients.map(|tensor| self.heads(tensor.rows(rows.start - frozen..rows.end - frozen)));
            let output = gradient.graph().schedule(self.grouped(own[0].swap_outer().packed()));
            let Look { queries, keys, values, weights } = self.look(index, attention);
            let scores = self.by_head(values).dot(output).softmax_back(weights, self.model.attention_scale);
            let own_keys = |tensor: Tensor<'g>| tensor.rows(keys.count() - rows.len()..keys.count()).swap_outer();
            self.ungrouped(self.by_head_transposed(keys).dot(scores)).swap_outer().copy_into(own[0]);
            own_keys(queries.transposed().dot(scores.transposed())).copy_into(own[1]);
            own_keys(output.transposed().dot(weights.transposed())).copy_into(own[2]);
        }
        gradients
    }
}
