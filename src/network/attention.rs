//! Attention over a batch's segments, and its gradient.
//!
//! Heads that share keys are treated as one head with more queries, so the sums over a group fall
//! out of plain matrix products. Results overwrite spent tensors, which saves joining the segments.

use std::collections::HashMap;
use std::ops::Range;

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

/// One segment's forward values.
pub(super) struct Attended<'g> {
    rows: Range<usize>,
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

    /// Overwrites `queries` with the result.
    pub fn attend(&self, [queries, keys, values]: [Tensor<'g>; 3], window: Option<usize>) -> Vec<Attended<'g>> {
        let segments = self.batch.segments.iter().zip(&self.keys).zip(&self.masks[&window]);
        let attend = segments.map(|((segment, &key_rows), &mask)| {
            let own = queries.rows(segment.rows.clone());
            let (queries, keys, values) =
                (self.grouped(self.by_head(own).packed()), keys.gather(key_rows), values.gather(key_rows));
            let weights = self.grouped(
                self.ungrouped(self.by_head(keys).dot(queries)).softmax(Some(mask), self.model.attention_scale),
            );
            self.ungrouped(self.by_head_transposed(values).dot(weights)).swap_outer().copy_into(self.heads(own));
            Attended { rows: segment.rows.clone(), queries, keys, values, weights }
        });
        attend.collect()
    }

    /// Overwrites `gradient` with that of the live queries, and the others with those of their keys and values.
    pub fn attend_back(&self, [gradient, key_gradient, value_gradient]: [Tensor<'g>; 3], attended: &[Attended<'g>]) {
        let frozen = self.batch.live.start;
        for &Attended { ref rows, queries, keys, values, weights } in
            attended.iter().filter(|segment| segment.rows.start >= frozen)
        {
            let own = |tensor: Tensor<'g>| tensor.rows(rows.start - frozen..rows.end - frozen);
            let own_keys = |tensor: Tensor<'g>| tensor.rows(keys.count() - rows.len()..keys.count()).swap_outer();
            let output = self.grouped(self.by_head(own(gradient)).packed());
            let scores = self.by_head(values).dot(output).softmax_back(weights, self.model.attention_scale);
            own_keys(output.transposed().dot(weights.transposed())).copy_into(self.heads(own(value_gradient)));
            own_keys(queries.transposed().dot(scores.transposed())).copy_into(self.heads(own(key_gradient)));
            self.ungrouped(self.by_head_transposed(keys).dot(scores)).swap_outer().copy_into(self.heads(own(gradient)));
        }
    }
}
