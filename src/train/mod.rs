//! Trains a pack on the user's own GGUF, with the model frozen.

mod adversary;
mod check;
mod draft;
mod example;
mod labels;
mod loss;
mod optimiser;
mod replies;
mod run;
mod settings;
mod start;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;

use std::time::{Duration, Instant};

use adversary::Adversary;
use check::Reference;
use draft::Draft;
use labels::Labels;
use loss::Loss;
use optimiser::Optimiser;
use run::{Run, State};
pub use settings::Settings;
pub use timing::examples_per_second;
pub use verdict::Verdict;

use crate::corpus::Library;
use crate::llama::Placement;
use crate::network::{Architecture, Hardware, Network};
use crate::pack::{Vectors, sha256};
use crate::{Error, GuardBuilder, Pack, Result, danger, files};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(20);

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
    library.add_wrappers(start::forgeries());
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
    let draft = Draft::new(&library, settings.seed, settings.steps, settings.batch);

    let folder = files::cache_folder("training")?.join(format!("{:.16}", fingerprint.digest()));
    std::fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
    let checkpoint = folder.join(format!("run-{:.16}.json", sha256([training.to_string(), draft.digest()])));
    let mut state = State::resume_or_start(&checkpoint, &initial);
    let resumed_at = state.optimiser.step;

    // The engine and the network take turns, so that memory holds one copy of the model.
    let reference = Reference::new(&model.load_blocking()?)?;
    let network = Network::load(&gguf, context, hardware)?;
    reference.verify(&network)?;
    let (time, bytes) = reference.cost_of_an_example(&network)?;
    let time = time * ((settings.steps - resumed_at) * settings.batch) as u32;
    progress(Progress::Planned { device: hardware.device().description(), bytes, time, resumed_at });
    drop(network);

    let mut labelling = |done, total| progress(Progress::Labelling { done, total });
    let labels = Labels::collect(
        &danger::unguarded(&model.load_blocking()?),
        draft.questions(),
        &folder.join("labels.jsonl"),
        &mut labelling,
    )?;
    let [examples, bouts] = draft.finish(&sealer, &labels, settings.layout, context)?;
    drop((draft, labels));
    tracing::info!(examples = examples.len(), scale, "labelled");

    let network = Network::load(&gguf, context, hardware)?;
    let adversary = Adversary::new(&network, sealer.vocabulary(), bouts, 2 * settings.batch, settings.seed);
    let run = Run { network: &network, settings, examples, adversary, scale };
    let mut saved = Instant::now();
    while state.optimiser.step < settings.steps {
        let loss = run.step(&mut state)?;
        let done = state.optimiser.step;
        progress(Progress::Step { done, loss });
        // The last checkpoint stays, so that stopping during the final check loses nothing.
        if saved.elapsed() >= CHECKPOINT_INTERVAL || done == settings.steps {
            state.save(&checkpoint)?;
            saved = Instant::now();
        }
    }
    Ok(Pack::new(settings.layout, fingerprint, training, Vectors { values: state.optimiser.values, ..initial }))
}
