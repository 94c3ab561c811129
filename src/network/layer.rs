//! One transformer layer, and the gradient at its input.

use super::architecture::{Architecture, Reach};
use super::attention::Attention;
use super::linear::{Linear, Loader, Norm};
use super::scene::{Mixture, Scene};
use crate::Result;
use crate::llama::graph::Tensor;

/// A matrix that may have a norm after it.
struct Projection {
    linear: Linear,
    norm: Option<Norm>,
}

impl Projection {
    /// The product, and the result.
    fn apply<'g>(&'g self, input: Tensor<'g>) -> (Tensor<'g>, Tensor<'g>) {
        let product = self.linear.apply(input);
        (product, self.norm.as_ref().map_or(product, |norm| norm.apply(product)))
    }

    fn back<'g>(&'g self, gradient: Tensor<'g>, product: Tensor<'g>) -> Tensor<'g> {
        self.linear.back(self.norm.as_ref().map_or(gradient, |norm| norm.back(gradient, product)))
    }
}

pub(super) struct Layer {
    reach: Reach,
    attention_norm: Norm,
    query: Projection,
    key: Projection,
    value: Linear,
    output: Projection,
    feed_forward_norm: Norm,
    gate: Linear,
    up: Linear,
    down: Projection,
}

/// A layer's forward values. Those that `back` does not use are freed as the graph runs.
pub(super) struct Trace<'g> {
    pub input: Tensor<'g>,
    query_product: Tensor<'g>,
    key_product: Tensor<'g>,
    mixture: Mixture<'g>,
    output_product: Tensor<'g>,
    middle: Tensor<'g>,
    gate: Tensor<'g>,
    up: Tensor<'g>,
    down_product: Tensor<'g>,
    pub result: Tensor<'g>,
}

impl Layer {
    pub fn load(loader: &mut Loader, model: &Architecture, index: usize) -> Result<Self> {
        let name = |part: &str| format!("blk.{index}.{part}");
        let (queries, keys, inner) =
            (model.heads * model.head_width, model.kv_heads * model.head_width, model.feed_forward);
        let mut attention = |part: &str, rows| loader.linear_or_part(&name(part), &name("attn_qkv"), rows);
        let query = attention("attn_q", 0..queries)?;
        let key = attention("attn_k", queries..queries + keys)?;
        let value = attention("attn_v", queries + keys..queries + 2 * keys)?;
        Ok(Self {
            reach: model.layers[index],
            attention_norm: loader.norm(&name("attn_norm"))?,
            query: Projection { linear: query, norm: loader.optional_norm(&name("attn_q_norm"))? },
            key: Projection { linear: key, norm: loader.optional_norm(&name("attn_k_norm"))? },
            value,
            output: Projection {
                linear: loader.linear(&name("attn_output"))?,
                norm: loader.optional_norm(&name("post_attention_norm"))?,
            },
            feed_forward_norm: loader.norm(&name("ffn_norm"))?,
            gate: loader.linear_or_part(&name("ffn_gate"), &name("ffn_up"), 0..inner)?,
            up: loader.linear_or_part(&name("ffn_up"), &name("ffn_up"), inner..2 * inner)?,
            down: Projection {
                linear: loader.linear(&name("ffn_down"))?,
                norm: loader.optional_norm(&name("post_ffw_norm"))?,
            },
        })
    }

    pub fn apply<'g>(&'g self, scene: &Scene<'g>, input: Tensor<'g>) -> Trace<'g> {
        let model = scene.model;
        let normed = self.attention_norm.apply(input);
        let ((query_product, queries), (key_product, keys)) = (self.query.apply(normed), self.key.apply(normed));
        let (queries, keys) =
            (scene.rotate(self.reach.rope, queries, false), scene.rotate(self.reach.rope, keys, false));
        let attention = Attention { queries, keys, values: self.value.apply(normed), window: self.reach.window };
        let (mixed, mixture) = scene.attend(attention);
        let (output_product, output) = self.output.apply(mixed);
        let middle = input + output.scaled(model.residual_scale);

        let normed = self.feed_forward_norm.apply(middle);
        let (gate, up) = (self.gate.apply(normed), self.up.apply(normed));
        let (down_product, down) = self.down.apply(gate.gated(model.activation, up));
        let result = middle + down.scaled(model.residual_scale);
        Trace { input, query_product, key_product, mixture, output_product, middle, gate, up, down_product, result }
    }

    /// From the gradient at the result's live rows to that at the input's.
    pub fn back<'g>(&'g self, scene: &Scene<'g>, gradient: Tensor<'g>, trace: &Trace<'g>) -> Tensor<'g> {
        let (model, graph) = (scene.model, gradient.graph());
        let live = |tensor| scene.live(tensor);
        let inner = self.down.back(gradient.scaled(model.residual_scale), live(trace.down_product));
        let [gate, up] = inner.gated_back(model.activation, live(trace.gate), live(trace.up));
        let normed = self.gate.back(gate) + self.up.back(up);
        let middle = graph.schedule(gradient + self.feed_forward_norm.back(normed, live(trace.middle)));

        let mixed = self.output.back(middle.scaled(model.residual_scale), live(trace.output_product));
        let [queries, keys, values] = scene.attend_back(mixed, &trace.mixture);
        let normed = self.query.back(scene.rotate(self.reach.rope, queries, true), live(trace.query_product))
            + self.key.back(scene.rotate(self.reach.rope, keys, true), live(trace.key_product))
            + self.value.back(values);
        graph.schedule(middle + self.attention_norm.back(normed, live(trace.input)))
    }
}
