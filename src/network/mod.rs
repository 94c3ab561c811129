//! A frozen model that gives gradients at its input, on the user's own GGUF.
//!
//! llama.cpp has no backward pass, so this is the same model as a ggml graph with one written out.

mod architecture;
mod attention;
mod batch;
mod hardware;
mod lanes;
mod layer;
mod linear;
mod scene;
mod stack;
#[cfg(test)]
mod tests;

pub(crate) use architecture::Architecture;
use batch::Batch;
pub(crate) use batch::{Branch, Sample};
pub(crate) use hardware::Hardware;
use hardware::WeightPlan;
use lanes::Lanes;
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
const GPU_ROWS: usize = 4096;
/// ggml's kernels are much faster on lengths that divide by this.
const ALIGN: usize = 16;
/// Below this, a GPU's products are too small to be worth a lane.
const LANE_ROWS: usize = 1024;
const GPU_LANES: usize = 4;
/// A lane is only worth having with this much working memory.
const LANE_BYTES: usize = 4 << 30;

/// One value for each target, by sample and branch.
pub(crate) type PerTarget = Vec<Vec<Vec<f32>>>;

/// From a sample's index and its targets' log-probabilities, its loss and the loss's derivatives by them.
pub(crate) type Loss<'a> = dyn Fn(usize, &[Vec<f32>]) -> (f32, Vec<Vec<f32>>) + Sync + 'a;

/// What a pass gives for its samples.
#[derive(Default)]
pub(crate) struct Pass {
    scores: PerTarget,
    /// Summed over the samples.
    pub loss: f32,
    /// At each wanted position, row after row.
    pub gradient: Vec<f32>,
}

pub(crate) struct Network {
    pub model: Architecture,
    stack: Stack,
    lanes: Lanes,
    pub on_gpu: bool,
    /// Whether the layers work in BF16.
    halves: bool,
    /// Each lane's bytes for activations; a batch that needs more recomputes each layer on the way back.
    working_memory: usize,
    #[cfg_attr(not(feature = "train"), expect(dead_code))]
    weight_bytes: usize,
}

impl Network {
    pub fn load(gguf: &Gguf, context: usize, hardware: Hardware) -> Result<Self> {
        let model = Architecture::of(gguf, context)?;
        Self::load_as(hardware.weight_plan(gguf, &model), gguf, model, hardware)
    }

    fn load_as(plan: WeightPlan, gguf: &Gguf, model: Architecture, hardware: Hardware) -> Result<Self> {
        let WeightPlan { bytes: weight_bytes, lean, halves } = plan;
        // The other half is for what one layer needs while it runs.
        let working_memory = hardware.budget().saturating_sub(weight_bytes) / 2;
        let on_gpu = hardware.gpu.is_some();
        let lanes = if on_gpu { (working_memory / LANE_BYTES).clamp(1, GPU_LANES) } else { 1 };
        let mut backends: Vec<_> =
            (0..lanes).map(|_| Backend::new(hardware.device(), hardware.threads, halves)).collect::<Result<_>>()?;
        let loader = Loader { gguf, backend: &mut backends[0], epsilon: model.epsilon, lean, halves: false };
        let stack = lanes::pool(hardware.threads)?.install(|| Stack::load(loader, &model))?;
        let (lanes, working_memory) = (Lanes::new(backends)?, working_memory / lanes);
        Ok(Self { model, stack, lanes, on_gpu, halves, working_memory, weight_bytes })
    }

    /// Does `work` for each item, side by side where the device has room.
    pub fn for_each<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
        self.lanes.map(items, work)
    }

    /// Does both, side by side where the device has room.
    #[cfg(feature = "train")]
    pub fn both<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        self.lanes.threads.join(first, second)
    }

    /// The log-probability of each target.
    pub fn score(&self, samples: &[Sample], vectors: Option<&Vectors>) -> Result<PerTarget> {
        Ok(self.passes(samples, vectors, None)?.scores)
    }

    pub fn gradient(&self, samples: &[Sample], vectors: Option<&Vectors>, loss: &Loss) -> Result<Pass> {
        self.passes(samples, vectors, Some(loss))
    }

    fn passes(&self, samples: &[Sample], vectors: Option<&Vectors>, loss: Option<&Loss>) -> Result<Pass> {
        let pass = |&(first, group): &(usize, &[Sample])| {
            let loss = loss.map(|loss| move |index, scores: &[Vec<f32>]| loss(first + index, scores));
            self.lanes.with_backend(|backend| self.pass(backend, group, vectors, loss.as_ref().map(|loss| loss as _)))
        };
        let mut whole = Pass::default();
        for Pass { scores, loss, gradient } in self.lanes.map(&self.groups(samples), pass)? {
            whole.scores.extend(scores);
            whole.loss += loss;
            whole.gradient.extend(gradient);
        }
        Ok(whole)
    }

    /// Every token's logit after a prompt.
    #[cfg(feature = "train")]
    pub fn logits(&self, prompt: &[crate::prompt::Input], vectors: Option<&Vectors>) -> Result<Vec<f32>> {
        let sample = Sample {
            prompt: prompt.to_vec(),
            branches: vec![Branch { lead: Vec::new(), targets: vec![0] }],
            wanted: Vec::new(),
        };
        let batch = self.batch(&[sample]);
        self.lanes.with_backend(|backend| {
            let graph = Graph::new(backend, capacity(&self.model, &batch));
            graph.compute(self.stack.forward(&graph, &self.model, &batch, vectors).logits)
        })
    }

    /// Each token's embedding dotted with each of `rows`.
    pub fn dot_embeddings(&self, rows: &[f32]) -> Result<Vec<f32>> {
        self.lanes.with_backend(|backend| {
            let graph = Graph::new(backend, 16);
            graph.compute(graph.weight(&self.stack.embeddings).dot(graph.floats(self.model.width, rows)))
        })
    }

    /// Roughly the most bytes in use when this is the longest sample.
    #[cfg(feature = "train")]
    pub fn memory_for(&self, sample: &Sample) -> usize {
        let attention = usize::from(!self.halves) * 4 * size_of::<f32>() * self.model.heads * sample.rows().pow(2);
        self.weight_bytes + self.lanes.count() * (self.activation_bytes(sample).min(self.working_memory) + attention)
    }

    /// What the layers keep for the way back.
    fn activation_bytes(&self, sample: &Sample) -> usize {
        let Architecture { width, feed_forward, .. } = self.model;
        let row = if self.halves { 2 * (7 * width + 2 * feed_forward) } else { 4 * (6 * width + 2 * feed_forward) };
        self.model.layers.len() * sample.rows() * row
    }

    fn batch(&self, samples: &[Sample]) -> Batch {
        Batch::new(samples, if self.halves { 1 } else { ALIGN })
    }

    /// Runs of samples that are worth computing together, and fit, each with its first index.
    fn groups<'s>(&self, mut samples: &'s [Sample]) -> Vec<(usize, &'s [Sample])> {
        let share = samples.iter().map(Sample::rows).sum::<usize>().div_ceil(self.lanes.count());
        let enough_rows = if self.on_gpu { share.clamp(LANE_ROWS, GPU_ROWS) } else { CPU_ROWS };
        let (mut groups, count) = (Vec::new(), samples.len());
        while !samples.is_empty() {
            let (mut rows, mut bytes) = (0, 0);
            let fitting = samples.iter().take_while(|sample| {
                let wanted = rows + sample.rows() / 2 <= enough_rows;
                rows += sample.rows();
                bytes += self.activation_bytes(sample);
                wanted && bytes <= self.working_memory
            });
            let (group, rest) = samples.split_at(fitting.count().max(1));
            groups.push((count - samples.len(), group));
            samples = rest;
        }
        groups
    }

    fn pass(
        &self,
        backend: &mut Backend,
        samples: &[Sample],
        vectors: Option<&Vectors>,
        loss: Option<&Loss>,
    ) -> Result<Pass> {
        let recompute = samples.iter().map(|sample| self.activation_bytes(sample)).sum::<usize>() > self.working_memory;
        let batch = self.batch(samples);
        let graph = Graph::new(backend, capacity(&self.model, &batch));
        let forward = self.stack.forward(&graph, &self.model, &batch, vectors);
        let probabilities = forward.logits.softmax(None, 1.0);
        let vocabulary = probabilities.width();
        let cells = graph.indices(batch.targets.iter().map(|&(row, token)| row * vocabulary + token as usize));
        let chosen = graph.output(probabilities.with_width(1).gather(cells));
        let forward_steps = graph.scheduled();

        // The loss is the caller's, so its derivatives are written in between the two stages.
        let [factors, own] =
            [batch.predictors.len(), batch.targets.len()].map(|count| graph.floats(1, &vec![0.0; count]));
        let backward = loss.map(|loss| {
            let at_logits = (probabilities * factors).with_width(1).scatter(cells, own).with_width(vocabulary);
            (loss, graph.output(self.stack.backward(&forward, at_logits, recompute)))
        });
        graph.allocate()?;
        graph.run(0..forward_steps)?;

        let chosen = graph.read(chosen);
        let mut flat = chosen.iter().map(|probability| probability.clamp(f32::MIN_POSITIVE, 1.0).ln());
        let mut next_branch = |branch: &Branch| flat.by_ref().take(branch.targets.len()).collect();
        let scores: PerTarget =
            samples.iter().map(|sample| sample.branches.iter().map(&mut next_branch).collect()).collect();
        let Some((loss, gradient)) = backward else { return Ok(Pass { scores, ..Pass::default() }) };
        let (losses, slopes): (Vec<_>, Vec<_>) =
            scores.iter().enumerate().map(|(index, scores)| loss(index, scores)).unzip();
        let written = batch.at_logits(&chosen, &slopes.concat().concat());
        graph.write(factors, &written.0);
        graph.write(own, &written.1);
        graph.run(forward_steps..graph.scheduled())?;
        Ok(Pass { scores, loss: losses.iter().sum(), gradient: graph.read(gradient) })
    }
}

/// The loss whose gradient is that of the targets' summed log-probability.
pub(crate) fn log_likelihood(_: usize, scores: &[Vec<f32>]) -> (f32, Vec<Vec<f32>>) {
    (scores.concat().iter().sum(), scores.iter().map(|branch| vec![1.0; branch.len()]).collect())
}

fn capacity(model: &Architecture, batch: &Batch) -> usize {
    (model.layers.len() + 2) * (TENSORS_PER_LAYER + TENSORS_PER_SEGMENT * batch.segments.len())
}
