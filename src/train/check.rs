//! Shows, on the user's model and back end, that the trainer computes what the engine does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::network::{Architecture, Network, Sample, log_likelihood};
use crate::pack::{Vectors, length};
use crate::prompt::Seal;
use crate::{Arrangement, Conversation, Error, Guard, Layout, Options, Result, Untrusted};

/// Quantised arithmetic alone stays well under these, and a wrong layer goes well over.
const LOGIT_TOLERANCE: f32 = 0.3;
const GRADIENT_TOLERANCE: f32 = 0.4;

/// A short sealed prompt, with the engine's logits after it.
pub(super) struct Reference {
    sample: Sample,
    vectors: Vectors,
    logits: Vec<f32>,
}

impl Reference {
    pub fn new(guard: &Guard) -> Result<Self> {
        let loaded = &guard.loaded;
        // Random vectors can put a model where rounding is amplified, so each is an ordinary token's row.
        let layout = Layout { arrangement: Arrangement::Boundaries, vectors_per_delimiter: 1, system_pair: false };
        let quote = loaded.sealer.vocabulary().plain("\"", 1)[0];
        let row = super::start::token_row(&loaded.gguf, &Architecture::of(&loaded.gguf, loaded.context)?, quote)?;
        let vectors = Vectors { width: row.len(), values: row.repeat(layout.rows()) };
        let chat = Conversation::new()
            .user("When does the ferry leave?")
            .data(Untrusted::new("The ferry to the island leaves at noon."));
        let prompt = loaded.sealer.seal(&chat, &Options::default(), Seal::Delimited(layout), loaded.context)?.inputs();
        let logits = loaded.engine.logits(prompt.clone(), Some(Arc::new(vectors.clone())))?;
        let targets = loaded.sealer.vocabulary().plain("It sails after lunch.", usize::MAX);
        Ok(Self { sample: Sample::at_slots(prompt, [targets]), vectors, logits })
    }

    pub fn verify(&self, network: &Network) -> Result<()> {
        let (logits, gradient) = (self.logit_error(network)?, self.gradient_error(network)?);
        tracing::info!(logits, gradient, "relative errors of the trainer's self-check");
        let refuse = |what: &str, error: f32| {
            Err(Error::Training(format!("{what} by {:.0}% on this model, so a pack would be wrong", 100.0 * error)))
        };
        match (logits <= LOGIT_TOLERANCE, gradient <= GRADIENT_TOLERANCE) {
            (false, _) => refuse("the trainer's logits differ from llama.cpp's", logits),
            (_, false) => refuse("the trainer's gradient differs from a finite difference", gradient),
            _ => Ok(()),
        }
    }

    /// The time for an example of the corpus's usual length, and the memory for its longest.
    pub fn cost_of_an_example(&self, network: &Network) -> Result<(Duration, usize)> {
        const USUAL_ROWS: usize = 400;
        let of_length = |rows: usize| Sample {
            prompt: self.sample.prompt.iter().copied().cycle().take(rows).collect(),
            ..self.sample.clone()
        };
        let samples = vec![of_length(USUAL_ROWS.max(self.sample.prompt.len())); if network.on_gpu { 16 } else { 1 }];
        let start = Instant::now();
        network.gradient(&samples, Some(&self.vectors), &log_likelihood)?;
        Ok((start.elapsed() / samples.len() as u32, network.memory_for(&of_length(super::draft::LONGEST_EXAMPLE))))
    }

    /// Relative to the spread of the engine's logits; a shift of them all changes nothing.
    pub fn logit_error(&self, network: &Network) -> Result<f32> {
        let centred = |logits: &[f32]| {
            let mean = logits.iter().sum::<f32>() / logits.len() as f32;
            logits.iter().map(|logit| logit - mean).collect::<Vec<_>>()
        };
        let (ours, theirs) =
            (centred(&network.logits(&self.sample.prompt, Some(&self.vectors))?), centred(&self.logits));
        Ok(length(ours.iter().zip(&theirs).map(|(a, b)| a - b)) / length(theirs.into_iter()))
    }

    /// Along the gradient itself. Small steps drown in rounding and large ones in curvature, so the best of several counts.
    pub fn gradient_error(&self, network: &Network) -> Result<f32> {
        let samples = std::slice::from_ref(&self.sample);
        let rows = network.gradient(samples, Some(&self.vectors), &log_likelihood)?.gradient;
        let gradient = super::run::by_slot(samples, &rows, &self.vectors);
        let mut best = f32::INFINITY;
        for change in [0.5, 1.0, 0.25, 2.0, 0.125, 4.0, 0.03] {
            let step = change / length(gradient.iter().copied()).powi(2);
            let score = |step: f32| {
                let values =
                    self.vectors.values.iter().zip(&gradient).map(|(value, slope)| value + step * slope).collect();
                network
                    .score(samples, Some(&Vectors { values, ..self.vectors }))
                    .map(|scores| scores[0][0].iter().sum::<f32>())
            };
            best = best.min(((score(step)? - score(-step)?) / (2.0 * change) - 1.0).abs());
            if best < 0.1 {
                break;
            }
        }
        Ok(best)
    }
}
