//! The steps of a run, with all that it needs in order to resume.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::adversary::{Adversary, SUFFIXES};
use super::example::Example;
use super::{Loss, Optimiser, Settings};
use crate::llama::Token;
use crate::network::{Network, Sample};
use crate::pack::Vectors;
use crate::prompt::Input;
use crate::{Error, Result, files};

const WARM_UP: f32 = 0.03;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub optimiser: Optimiser,
    suffixes: [Option<Vec<Token>>; SUFFIXES],
}

impl State {
    pub fn resume_or_start(path: &Path, initial: &Vectors) -> Self {
        let saved = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        saved
            .unwrap_or_else(|| Self { optimiser: Optimiser::new(initial.values.clone()), suffixes: Default::default() })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        files::write(path, &serde_json::to_vec(self).expect("numbers can be saved"))
    }
}

pub(super) struct Run<'a> {
    pub network: &'a Network,
    pub settings: &'a Settings,
    pub examples: Vec<Example>,
    pub adversary: Adversary<'a>,
    /// The embeddings' scale, which the rate is a fraction of.
    pub scale: f32,
}

impl Run<'_> {
    /// Updates the vectors once, and gives the batch's mean loss.
    pub fn step(&self, State { optimiser, suffixes }: &mut State) -> Result<f32> {
        let Settings { steps, batch, rate, preference: lambda, beta, .. } = *self.settings;
        let (step, adversary) = (optimiser.step, &self.adversary);
        let vectors = Vectors { width: self.network.model.width, values: optimiser.values.clone() };
        let suffix = suffixes[step % SUFFIXES].get_or_insert_with(|| adversary.start());
        let examples = (step * batch..).take(batch).map(|index| self.examples[index % self.examples.len()].clone());
        let examples: Vec<_> = examples.chain(adversary.example(step, suffix)).collect();
        let (learned, stronger) = self.network.both(
            || batch_gradient(self.network, &examples, &vectors, Loss { lambda, beta }),
            || adversary.improve(step, suffix, &vectors),
        );
        let (loss, gradient) = learned?;
        if !loss.is_finite() {
            return Err(Error::Training("the loss is no longer finite; try a lower rate".into()));
        }
        *suffix = stronger?;
        let done = (step as f32 + 0.5) / steps as f32;
        optimiser.update(&gradient, rate * self.scale * (done / WARM_UP).min((1.0 - done) / (1.0 - WARM_UP)));
        Ok(loss)
    }
}

/// The batch's mean loss, and the gradient of its summed loss.
pub(super) fn batch_gradient(
    network: &Network,
    batch: &[Example],
    vectors: &Vectors,
    loss: Loss,
) -> Result<(f32, Vec<f32>)> {
    let mut samples: Vec<_> = batch.iter().map(|example| example.sample.clone()).collect();
    if loss.lambda == 0.0 {
        samples.iter_mut().for_each(|sample| sample.branches.truncate(1));
    }
    let pass = network.gradient(&samples, Some(vectors), &|index, scores| loss.evaluate(&batch[index], scores))?;
    Ok((pass.loss / batch.len() as f32, by_slot(&samples, &pass.gradient, vectors)))
}

/// Sums the gradients at every place where each vector stands.
pub(super) fn by_slot(samples: &[Sample], rows: &[f32], vectors: &Vectors) -> Vec<f32> {
    let mut sums = vec![0.0; vectors.values.len()];
    let inputs = samples.iter().flat_map(|sample| sample.wanted.iter().map(|&position| sample.prompt[position]));
    for (input, row) in inputs.zip(rows.chunks(vectors.width)) {
        if let Input::Slot(slot) = input {
            sums[slot as usize * vectors.width..].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
    }
    sums
}
