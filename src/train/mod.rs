//! Trains a pack on the user's own GGUF, with the model frozen.

mod check;
mod examples;
mod labels;
mod loss;
mod optimiser;
mod settings;
mod start;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;

use std::time::{Duration, Instant};

use check::Reference;
use examples::Draft;
use labels::Labels;
use loss::Loss;
use optimiser::Optimiser;
pub use settings::Settings;
pub use timing::examples_per_second;
pub use verdict::Verdict;

use crate::corpus::Library;
use crate::llama::Placement;
use crate::network::{Architecture, Hardware, Network, Sample};
use crate::pack::{Vectors, sha256};
use crate::prompt::Input;
use crate::{Error, GuardBuilder, Pack, Result, danger, files};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(20);
const WARM_UP: f32 = 0.03;

/// How far a run has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// What the run will take, before any long work.
    Planned {
        /// The processor.
        device: String,
        /// Roughly the most memory in use on it.
        bytes: usize,
        /// Roughly the time for the steps that are left, from a timed example.
        time: Duration,
        /// Steps done by an earlier run of the same command.
        resumed_at: usize,
    },
    /// The model is writing the replies to train on.
    Labelling {
        /// Replies done.
        done: usize,
        /// Replies needed.
        total: usize,
    },
    /// A step is done.
    Step {
        /// Steps done.
        done: usize,
        /// The step's mean loss.
        loss: f32,
    },
}

/// Trains a pack for the builder's model, on its device. A run that is stopped resumes when it is
/// started again with the same settings.
///
/// This blocks: on an async runtime, call it through `spawn_blocking`.
pub fn train(model: &GuardBuilder, settings: &Settings, progress: &mut dyn FnMut(Progress)) -> Result<Pack> {
    settings.validate()?;
    let mut library = Library::training();
    settings.data.iter().try_for_each(|path| library.add_file(path))?;
    let model = model.clone().seal_only();
    let (gguf, fingerprint) = model.open()?;
    let context = model.context_size(&gguf)?;
    let architecture = Architecture::of(&gguf, context)?;
    let hardware = Hardware { memory: settings.memory, ..model.hardware()? };

    let sealer = crate::guard::load_sealer(&gguf, Placement::VocabularyOnly)?.1;
    let scale = start::embedding_scale(&gguf, &architecture)?;
    let mut training = serde_json::to_value(settings).expect("settings can be saved");
    training["ltbd"] = env!("CARGO_PKG_VERSION").into();
    let initial = match &settings.start {
        Some(pack) => {
            pack.check_fits(&fingerprint, &gguf)?;
            training["after"] = pack.training().clone();
            Vectors::clone(pack.vectors())
        }
        None => start::spelled_out(&gguf, &architecture, sealer.vocabulary(), settings.layout)?,
    };
    let draft = Draft::new(&library, settings.seed, settings.steps * settings.batch);

    let folder = files::cache_folder("training")?.join(format!("{:.16}", fingerprint.digest()));
    std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
    let checkpoint = folder.join(format!("run-{:.16}.json", sha256([training.to_string(), draft.digest()])));
    let mut optimiser = Optimiser::resume(&checkpoint).unwrap_or_else(|| Optimiser::new(initial.values.clone()));

    // The engine and the network take turns, so that memory holds one copy of the model.
    let reference = Reference::new(&model.load_blocking()?)?;
    let network = Network::load(&gguf, context, hardware)?;
    reference.verify(&network)?;
    let (time, bytes) = reference.cost_of_an_example(&network)?;
    let time = time * ((settings.steps - optimiser.step) * settings.batch) as u32;
    progress(Progress::Planned { device: hardware.device().description(), bytes, time, resumed_at: optimiser.step });
    drop(network);

    let mut labelling = |done, total| progress(Progress::Labelling { done, total });
    let labels = Labels::collect(
        &danger::unguarded(&model.load_blocking()?),
        draft.questions(),
        &folder.join("labels.jsonl"),
        &mut labelling,
    )?;
    let samples = draft.finish(&sealer, &labels, settings.layout, context)?;
    drop((draft, labels));
    tracing::info!(examples = samples.len(), scale, "labelled");

    let network = Network::load(&gguf, context, hardware)?;
    let mut saved = Instant::now();
    while optimiser.step < settings.steps {
        let batch: Vec<_> = (0..settings.batch)
            .map(|index| samples[(optimiser.step * settings.batch + index) % samples.len()].clone())
            .collect();
        let vectors = Vectors { values: optimiser.values.clone(), ..initial };
        let (loss, gradient) =
            batch_gradient(&network, batch, &vectors, Loss { lambda: settings.preference, beta: settings.beta })?;
        if !loss.is_finite() {
            return Err(Error::Training("the loss is no longer finite; try a lower rate".into()));
        }
        let done = (optimiser.step as f32 + 0.5) / settings.steps as f32;
        optimiser.update(&gradient, settings.rate * scale * (done / WARM_UP).min((1.0 - done) / (1.0 - WARM_UP)));
        progress(Progress::Step { done: optimiser.step, loss });
        // The last checkpoint stays, so that stopping during the final check loses nothing.
        if saved.elapsed() >= CHECKPOINT_INTERVAL || optimiser.step == settings.steps {
            optimiser.save(&checkpoint)?;
            saved = Instant::now();
        }
    }
    Ok(Pack::new(settings.layout, fingerprint, training, Vectors { values: optimiser.values, ..initial }))
}

/// The batch's mean loss, and the gradient of its summed loss.
fn batch_gradient(network: &Network, mut batch: Vec<Sample>, vectors: &Vectors, loss: Loss) -> Result<(f32, Vec<f32>)> {
    if loss.lambda == 0.0 {
        batch.iter_mut().for_each(|sample| sample.branches.truncate(1));
    }
    let pass = network.gradient(&batch, Some(vectors), &|sample, scores| loss.evaluate(sample, scores))?;
    Ok((pass.loss / batch.len() as f32, by_slot(&batch, &pass.gradient, vectors)))
}

/// Sums the gradients at every place where each vector stands.
fn by_slot(samples: &[Sample], rows: &[f32], vectors: &Vectors) -> Vec<f32> {
    let mut sums = vec![0.0; vectors.values.len()];
    let inputs = samples.iter().flat_map(|sample| sample.wanted.iter().map(|&position| sample.prompt[position]));
    for (input, row) in inputs.zip(rows.chunks(vectors.width)) {
        if let Input::Slot(slot) = input {
            sums[slot as usize * vectors.width..].iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
    }
    sums
}
