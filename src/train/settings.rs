use std::path::PathBuf;

use serde::Serialize;

use crate::{Arrangement, Error, Layout, Pack, Result};

/// How to train. The defaults are meant for any model.
#[derive(Clone, Debug, Serialize)]
pub struct Settings {
    /// Updates of the vectors.
    pub steps: usize,
    /// Examples in each update.
    pub batch: usize,
    /// Fixes the examples.
    pub seed: u64,
    /// Adam's peak rate, as a fraction of the embedding table's scale.
    pub rate: f32,
    /// λ, the weight of the preference term. Zero leaves plain cross-entropy.
    pub preference: f32,
    /// β, the scale of log-probabilities inside it.
    pub beta: f32,
    /// Where the vectors go.
    pub layout: Layout,
    /// A pack to go on training, in place of a fresh start. Its layout must be `layout`.
    #[serde(skip)]
    pub start: Option<Pack>,
    /// More examples: Dolly or Alpaca records, or TOML in the corpus's format.
    #[serde(serialize_with = "file_names")]
    pub data: Vec<PathBuf>,
    /// The bytes to plan for on the device. Default: half of main memory, or most of a GPU's.
    #[serde(skip)]
    pub memory: Option<usize>,
}

/// A pack gets shared, so it does not record where on a disk its data was.
fn file_names<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()))
}

impl Default for Settings {
    fn default() -> Self {
        let layout = Layout { arrangement: Arrangement::Boundaries, vectors_per_delimiter: 8, system_pair: false };
        Self {
            steps: 400,
            batch: 16,
            seed: 0,
            rate: 0.3,
            preference: 0.5,
            beta: 0.1,
            layout,
            start: None,
            data: Vec::new(),
            memory: None,
        }
    }
}

impl Settings {
    pub(super) fn validate(&self) -> Result<()> {
        if self.start.as_ref().is_some_and(|pack| pack.layout() != self.layout) {
            return Err(Error::InvalidInput("the pack to start from has another layout".into()));
        }
        let sound = (1..=1_000_000).contains(&self.steps.saturating_mul(self.batch))
            && (1..=crate::pack::MOST_VECTORS_PER_DELIMITER).contains(&self.layout.vectors_per_delimiter)
            && [self.rate, self.beta].iter().all(|value| value.is_finite() && *value > 0.0)
            && (0.0..f32::INFINITY).contains(&self.preference);
        let rule = "steps × batch must be 1 to 1,000,000, vectors per delimiter 1 to 64, rate and beta above zero, and preference not negative";
        sound.then_some(()).ok_or_else(|| Error::InvalidInput(rule.into()))
    }
}
