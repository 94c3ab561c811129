//! The whole model as a graph: from inputs to logits, and back.

use super::architecture::Architecture;
use super::batch::Batch;
use super::layer::{Layer, Trace};
use super::linear::{Linear, Loader, Norm};
use super::scene::Scene;
use crate::Result;
use crate::llama::graph::{Graph, Tensor, Weight};
use crate::pack::Vectors;
use crate::prompt::Input;

pub(super) struct Stack {
    pub embeddings: Weight,
    rope_factors: Option<Weight>,
    layers: Vec<Layer>,
    output_norm: Norm,
    head: Linear,
}

pub(super) struct Forward<'g> {
    scene: Scene<'g>,
    traces: Vec<Trace<'g>>,
    /// The last layer's result at the rows that predict a target.
    predictors: Tensor<'g>,
    pub logits: Tensor<'g>,
}

impl Stack {
    pub fn load(mut loader: Loader, model: &Architecture) -> Result<Self> {
        // The head is the largest matrix, so it is transposed while memory is still free.
        let head = loader.linear(if loader.find("output").is_some() { "output" } else { "token_embd" })?;
        loader.backend.release_working_memory();
        loader.halves = loader.backend.has_halves();
        let stack = Self {
            head,
            embeddings: loader.weight("token_embd")?.ok_or_else(|| loader.missing("token_embd"))?,
            rope_factors: loader.weight(model.rope_factors)?,
            layers: (0..model.layers.len())
                .map(|index| Layer::load(&mut loader, model, index))
                .collect::<Result<_>>()?,
            output_norm: loader.norm("output_norm")?,
        };
        loader.backend.release_working_memory();
        Ok(stack)
    }

    pub fn forward<'g>(
        &'g self,
        graph: &'g Graph<'g>,
        model: &'g Architecture,
        batch: &'g Batch,
        vectors: Option<&Vectors>,
    ) -> Forward<'g> {
        let scene = Scene::new(graph, model, batch, self.rope_factors.as_ref().map(|factors| graph.weight(factors)));
        let (mut tokens, mut slot_rows, mut slot_values) = (Vec::new(), Vec::new(), Vec::new());
        for (row, input) in batch.inputs.iter().enumerate() {
            tokens.push(match *input {
                Input::Token(token) => token as usize,
                Input::Slot(slot) => {
                    slot_rows.push(row);
                    slot_values.extend(vectors.expect("slots come with vectors").row(slot as usize));
                    0
                }
            });
        }
        let mut state = graph.weight(&self.embeddings).gather(graph.indices(tokens)).scaled(model.token_scale);
        if !slot_rows.is_empty() {
            state = state.scatter(graph.indices(slot_rows), graph.floats(model.width, &slot_values));
        }
        state = state.scaled(model.input_scale).for_layers();

        let mut traces = Vec::new();
        for layer in &self.layers {
            let trace = layer.apply(&scene, state);
            state = graph.schedule(trace.result);
            traces.push(trace);
        }
        let predictors = state.gather(graph.indices(batch.predictors.iter().copied()));
        let logits = self.head.apply(self.output_norm.apply(predictors)).scaled(model.logit_scale);
        Forward { scene, traces, predictors, logits }
    }

    /// From the gradient at the logits to that at the wanted rows.
    pub fn backward<'g>(&'g self, forward: &Forward<'g>, at_logits: Tensor<'g>, recompute: bool) -> Tensor<'g> {
        let Forward { scene, traces, predictors, .. } = forward;
        let (graph, batch) = (at_logits.graph(), scene.batch);
        let at_predictors = self.output_norm.back(self.head.back(at_logits), *predictors);

        // The other rows take any predictor's gradient, times zero.
        let (mut sources, mut factors) = (vec![0; batch.live.len()], vec![0.0; batch.live.len()]);
        for (predictor, row) in batch.predictors.iter().enumerate() {
            (sources[row - batch.live.start], factors[row - batch.live.start]) = (predictor, scene.model.logit_scale);
        }
        let at_live = at_predictors.gather(graph.indices(sources)) * graph.floats(1, &factors);
        let mut gradient = graph.schedule(at_live.for_layers());
        for (layer, trace) in self.layers.iter().zip(traces).rev() {
            gradient = match recompute {
                true => layer.back(scene, gradient, &layer.apply(scene, trace.input)),
                false => layer.back(scene, gradient, trace),
            };
        }
        gradient
            .gather(graph.indices(batch.wanted.iter().map(|row| row - batch.live.start)))
            .scaled(scene.model.input_scale)
    }
}
