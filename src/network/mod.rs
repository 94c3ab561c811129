//! A frozen model that gives gradients at its input, on the user's own GGUF.
//!
//! llama.cpp has no backward pass, so this is the same model as a ggml graph with one written out.

mod architecture;
mod attention;
mod batch;
mod layer;
mod linear;
#[cfg(test)]
mod tests;

pub(crate) use architecture::Architecture;
use attention::Scene;
use batch::Batch;
pub(crate) use batch::{Branch, Sample};
use layer::Layer;
use linear::{Linear, Loader, Norm};

use crate::Result;
use crate::llama::graph::{Backend, Graph, Tensor, Weight};
use crate::llama::{Device, Gguf};
use crate::pack::Vectors;
use crate::prompt::Input;

/// Enough tensors for a layer, and for each segment in it, when recomputed and with every option.
const TENSORS_PER_LAYER: usize = 1200;
const TENSORS_PER_SEGMENT: usize = 120;
/// Beyond these, larger batches are no faster.
const CPU_ROWS: usize = 512;
const GPU_ROWS: usize = 6144;

/// One value for each target, by sample and branch.
pub(crate) type PerTarget = Vec<Vec<Vec<f32>>>;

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

    fn budget(&self) -> usize {
        // The CPU reports all of its memory as free.
        let free = self.device().free_bytes();
        self.memory.unwrap_or(if self.gpu.is_some() { free / 10 * 8 } else { free / 2 })
    }

    /// The bytes that the weights take, and whether they had to stay in the file's own form.
    pub fn weight_plan(&self, gguf: &Gguf) -> (usize, bool) {
        let stored: usize = gguf.tensors().values().map(|tensor| tensor.bytes()).sum();
        let dense: usize =
            gguf.tensors().values().map(|tensor| tensor.bytes().max(2 * tensor.width * tensor.rows)).sum();
        let fast = dense + if self.gpu.is_some() { dense } else { stored };
        if fast <= self.budget() / 10 * 7 { (fast, false) } else { (stored, true) }
    }
}

struct Weights {
    embeddings: Weight,
    rope_factors: Option<Weight>,
    layers: Vec<Layer>,
    output_norm: Norm,
    head: Linear,
}

pub(crate) struct Network {
    pub model: Architecture,
    weights: Weights,
    pub backend: Backend,
    /// Bytes for activations; a batch that needs more recomputes each layer on the way back.
    working_memory: usize,
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    weight_bytes: usize,
}

impl Network {
    pub fn load(gguf: &Gguf, context: usize, hardware: Hardware) -> Result<Self> {
        let model = Architecture::of(gguf, context)?;
        let (weight_bytes, lean) = hardware.weight_plan(gguf);
        // The other half is for what one layer needs while it runs.
        let working_memory = hardware.budget().saturating_sub(weight_bytes) / 2;
        let mut backend = Backend::new(hardware.device(), hardware.threads)?;
        let mut loader = Loader { gguf, backend: &mut backend, epsilon: model.epsilon, lean };
        let head = loader.linear(if loader.find("output").is_some() { "output" } else { "token_embd" })?;
        loader.backend.release_working_memory();
        let weights = Weights {
            head,
            embeddings: loader.weight("token_embd")?.ok_or_else(|| loader.missing("token_embd"))?,
            rope_factors: loader.weight(model.rope_factors)?,
            layers: (0..model.layers.len())
                .map(|index| Layer::load(&mut loader, &model, index))
                .collect::<Result<_>>()?,
            output_norm: loader.norm("output_norm")?,
        };
        backend.release_working_memory();
        Ok(Self { model, weights, backend, working_memory, weight_bytes })
    }

    /// The log-probability of each target.
    pub fn score(&mut self, samples: &[Sample], vectors: Option<&Vectors>) -> Result<PerTarget> {
        let mut scores = Vec::new();
        for group in self.groups(samples) {
            scores.extend(self.pass(group, vectors, None)?.0);
        }
        Ok(scores)
    }

    /// The gradient of a loss at each wanted position, row after row. For each sample, `loss` turns
    /// its targets' log-probabilities into the loss's derivatives by them.
    pub fn gradient(&mut self, samples: &[Sample], vectors: Option<&Vectors>, loss: &mut Loss) -> Result<Vec<f32>> {
        let mut gradient = Vec::new();
        for group in self.groups(samples) {
            gradient.extend(self.pass(group, vectors, Some(loss))?.1);
        }
        Ok(gradient)
    }

    /// Every token's logit after a prompt.
    #[cfg(feature = "train")]
    pub fn logits(&mut self, prompt: &[Input], vectors: Option<&Vectors>) -> Result<Vec<f32>> {
        let sample = Sample {
            prompt: prompt.to_vec(),
            branches: vec![Branch { lead: Vec::new(), targets: vec![0] }],
            wanted: Vec::new(),
        };
        let batch = Batch::new(&[sample]);
        let graph = Graph::new(&mut self.backend, capacity(&self.model, &batch));
        let logits = graph.output(self.weights.forward(&graph, &self.model, &batch, vectors).logits);
        graph.allocate()?;
        graph.run(0..graph.scheduled())?;
        Ok(graph.read(logits))
    }

    /// Each token's embedding dotted with each of `rows`.
    pub fn dot_embeddings(&mut self, rows: &[f32]) -> Result<Vec<f32>> {
        let graph = Graph::new(&mut self.backend, 16);
        let products = graph.output(graph.weight(&self.weights.embeddings).dot(graph.floats(self.model.width, rows)));
        graph.allocate()?;
        graph.run(0..graph.scheduled())?;
        Ok(graph.read(products))
    }

    /// Roughly the most bytes in use when this is the longest sample.
    #[cfg(feature = "train")]
    pub fn memory_for(&self, sample: &Sample) -> usize {
        let attention = 4 * size_of::<f32>() * self.model.heads * sample.rows().pow(2);
        self.weight_bytes + self.activation_bytes(sample).min(self.working_memory) + attention
    }

    /// What the layers keep for the way back.
    fn activation_bytes(&self, sample: &Sample) -> usize {
        let Architecture { width, feed_forward, .. } = self.model;
        size_of::<f32>() * self.model.layers.len() * sample.rows() * (6 * width + 2 * feed_forward)
    }

    /// Runs of samples that are worth computing together, and fit.
    fn groups<'s>(&self, mut samples: &'s [Sample]) -> Vec<&'s [Sample]> {
        let most_rows = if self.backend.is_cpu() { CPU_ROWS } else { GPU_ROWS };
        let mut groups = Vec::new();
        while !samples.is_empty() {
            let (mut rows, mut bytes) = (0, 0);
            let fitting = samples.iter().take_while(|sample| {
                rows += sample.rows();
                bytes += self.activation_bytes(sample);
                rows <= most_rows && bytes <= self.working_memory
            });
            let (group, rest) = samples.split_at(fitting.count().max(1));
            groups.push(group);
            samples = rest;
        }
        groups
    }

    fn pass(
        &mut self,
        samples: &[Sample],
        vectors: Option<&Vectors>,
        loss: Option<&mut Loss>,
    ) -> Result<(PerTarget, Vec<f32>)> {
        let recompute = samples.iter().map(|sample| self.activation_bytes(sample)).sum::<usize>() > self.working_memory;
        let batch = Batch::new(samples);
        let graph = Graph::new(&mut self.backend, capacity(&self.model, &batch));
        let forward = self.weights.forward(&graph, &self.model, &batch, vectors);
        let probabilities = forward.logits.softmax(None, 1.0);
        let vocabulary = probabilities.width();
        let cells =
            graph.indices(batch.targets.iter().enumerate().map(|(row, &(_, token))| row * vocabulary + token as usize));
        let chosen = graph.output(probabilities.with_width(1).gather(cells));
        let forward_steps = graph.scheduled();

        // The loss is the caller's, so its derivatives are written in between the two stages.
        let derivatives = graph.floats(1, &vec![0.0; batch.targets.len()]);
        let backward = loss.map(|loss| {
            // A log-probability's gradient at the logits is one-hot minus the probabilities.
            let excess = probabilities.with_width(1).scatter(cells, chosen.affine(1.0, -1.0)).with_width(vocabulary);
            (
                loss,
                graph.output(self.weights.backward(
                    &forward,
                    excess,
                    derivatives.scaled(-self.model.logit_scale),
                    recompute,
                )),
            )
        });
        graph.allocate()?;
        graph.run(0..forward_steps)?;

        let mut flat = graph.read(chosen).into_iter().map(|probability| probability.clamp(f32::MIN_POSITIVE, 1.0).ln());
        let mut next_branch = |branch: &Branch| flat.by_ref().take(branch.targets.len()).collect();
        let scores: PerTarget =
            samples.iter().map(|sample| sample.branches.iter().map(&mut next_branch).collect()).collect();
        let Some((loss, gradient)) = backward else { return Ok((scores, Vec::new())) };
        graph.write(derivatives, &scores.iter().flat_map(|sample| loss(sample)).flatten().collect::<Vec<_>>());
        graph.run(forward_steps..graph.scheduled())?;
        Ok((scores, graph.read(gradient)))
    }
}

pub(crate) type Loss<'a> = dyn FnMut(&[Vec<f32>]) -> Vec<Vec<f32>> + 'a;

fn capacity(model: &Architecture, batch: &Batch) -> usize {
    (model.layers.len() + 2) * (TENSORS_PER_LAYER + TENSORS_PER_SEGMENT * batch.segments.len())
}

struct Forward<'g> {
    scene: Scene<'g>,
    traces: Vec<layer::Trace<'g>>,
    /// The last layer's result at the rows that predict a target.
    predictors: Tensor<'g>,
    logits: Tensor<'g>,
}

impl Weights {
    fn forward<'g>(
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
        state = state.scaled(model.input_scale);

        let mut traces = Vec::new();
        for layer in &self.layers {
            let trace = layer.apply(&scene, state);
            state = graph.schedule(trace.result);
            traces.push(trace);
        }
        let predictors = state.gather(graph.indices(batch.targets.iter().map(|&(row, _)| row)));
        let logits = self.head.apply(self.output_norm.apply(predictors)).scaled(model.logit_scale);
        Forward { scene, traces, predictors, logits }
    }

    /// The gradient at the logits is each row of `excess` times its entry in `factors`.
    fn backward<'g>(
        &'g self,
        forward: &Forward<'g>,
        excess: Tensor<'g>,
        factors: Tensor<'g>,
        recompute: bool,
    ) -> Tensor<'g> {
        let Forward { scene, traces, predictors, .. } = forward;
        let (graph, batch) = (excess.graph(), scene.batch);
        let at_predictors = self.output_norm.back(self.head.back(excess) * factors, *predictors);

        // One row can predict several targets, so their gradients are summed by a product.
        let mut membership = vec![0.0; batch.targets.len() * batch.live.len()];
        for (target, (row, _)) in batch.targets.iter().enumerate() {
            membership[(row - batch.live.start) * batch.targets.len() + target] = 1.0;
        }
        let mut gradient =
            graph.schedule(at_predictors.transposed().dot(graph.floats(batch.targets.len(), &membership)));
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
