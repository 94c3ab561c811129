//! A frozen model that gives gradients at its input, on the user's own GGUF.
//!
//! llama.cpp has no backward pass, so this is the same model as a ggml graph with one written out.

mod architecture;
mod attention;
mod batch;
mod hardware;
mod layer;
mod linear;
mod stack;
#[cfg(test)]
mod tests;

pub(crate) use architecture::Architecture;
use batch::Batch;
pub(crate) use batch::{Branch, Sample};
pub(crate) use hardware::Hardware;
use linear::Loader;
use stack::Stack;

use crate::Result;
use crate::llama::Gguf;
use crate::llama::graph::{Backend, Graph};
use crate::pack::Vectors;

/// Enough tensors for a layer, and for each segment in it, when recomputed and with every option.
const TENSORS_PER_LAYER: usize = 1200;
const TENSORS_PER_SEGMENT: usize = 120;
/// Beyond these, larger batches are no faster.
const CPU_ROWS: usize = 512;
const GPU_ROWS: usize = 6144;

/// One value for each target, by sample and branch.
pub(crate) type PerTarget = Vec<Vec<Vec<f32>>>;

pub(crate) struct Network {
    pub model: Architecture,
    stack: Stack,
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
        let stack = Stack::load(Loader { gguf, backend: &mut backend, epsilon: model.epsilon, lean }, &model)?;
        Ok(Self { model, stack, backend, working_memory, weight_bytes })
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
    pub fn logits(&mut self, prompt: &[crate::prompt::Input], vectors: Option<&Vectors>) -> Result<Vec<f32>> {
        let sample = Sample {
            prompt: prompt.to_vec(),
            branches: vec![Branch { lead: Vec::new(), targets: vec![0] }],
            wanted: Vec::new(),
        };
        let batch = Batch::new(&[sample]);
        let graph = Graph::new(&mut self.backend, capacity(&self.model, &batch));
        let logits = graph.output(self.stack.forward(&graph, &self.model, &batch, vectors).logits);
        graph.allocate()?;
        graph.run(0..graph.scheduled())?;
        Ok(graph.read(logits))
    }

    /// Each token's embedding dotted with each of `rows`.
    pub fn dot_embeddings(&mut self, rows: &[f32]) -> Result<Vec<f32>> {
        let graph = Graph::new(&mut self.backend, 16);
        let products = graph.output(graph.weight(&self.stack.embeddings).dot(graph.floats(self.model.width, rows)));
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
        let forward = self.stack.forward(&graph, &self.model, &batch, vectors);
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
            let factors = derivatives.scaled(-self.model.logit_scale);
            (loss, graph.output(self.stack.backward(&forward, excess, factors, recompute)))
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
