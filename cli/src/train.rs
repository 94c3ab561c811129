use std::path::PathBuf;

use indicatif::{HumanBytes, HumanDuration};
use ltbd::train::{Progress, Settings, Verdict, train};
use ltbd::{Arrangement, Layout, Pack};
use tokio::task::block_in_place;

use crate::model::ModelArgs;
use crate::terminal::{Meter, print};

const QUICK_STEPS: usize = 200;
const QUICK_BATCH: usize = 8;
/// Cases in each of the final check's tests.
const CHECK_CASES: usize = 40;
const QUICK_CHECK_CASES: usize = 20;

#[derive(clap::Args)]
pub struct Train {
    /// Only write the pack here, whatever its quality: no final check, and no installing
    #[arg(long, value_name = "P")]
    out: Option<PathBuf>,
    /// Updates of the vectors
    #[arg(long, value_name = "N", default_value_t = Settings::default().steps)]
    steps: usize,
    /// A short run for laptops, which gives a weaker pack
    #[arg(long, conflicts_with_all = ["steps", "batch"])]
    quick: bool,
    /// More examples: Dolly or Alpaca records, or your own tools and documents as TOML
    #[arg(long, value_name = "FILE")]
    data: Vec<PathBuf>,
    /// Go on training this pack, with its layout; give a new --seed for new examples
    #[arg(long, value_name = "P", conflicts_with_all = ["vectors", "prefix", "system_pair"])]
    pack: Option<PathBuf>,
    /// Start from no pack, which is the default
    #[arg(long, conflicts_with = "pack")]
    seal_only: bool,
    /// Fixes the examples
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    /// Memory to plan for; with less, training is slower [default: half of RAM, or most of the GPU's]
    #[arg(long, value_name = "GIB")]
    memory: Option<f64>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Experiments")]
struct Tuning {
    /// Examples in each update
    #[arg(long, value_name = "N", default_value_t = Settings::default().batch)]
    batch: usize,
    /// Peak learning rate, as a fraction of the embeddings' scale
    #[arg(long, default_value_t = Settings::default().rate)]
    rate: f32,
    /// Weight of the preference term; 0 is plain cross-entropy
    #[arg(long, value_name = "LAMBDA", default_value_t = Settings::default().preference)]
    preference: f32,
    /// Scale of log-probabilities in the preference term
    #[arg(long, default_value_t = Settings::default().beta)]
    beta: f32,
    /// Vectors in each of the four delimiters
    #[arg(long, value_name = "N", default_value_t = Settings::default().layout.vectors_per_delimiter)]
    vectors: usize,
    /// Put all the vectors before the first user turn, as a baseline
    #[arg(long)]
    prefix: bool,
    /// Put the system prompt between the instruction pair too
    #[arg(long)]
    system_pair: bool,
}

impl Train {
    fn settings(&self) -> anyhow::Result<Settings> {
        let Tuning { batch, rate, preference, beta, vectors, prefix, system_pair } = self.tuning;
        let (steps, batch) = if self.quick { (QUICK_STEPS, QUICK_BATCH) } else { (self.steps, batch) };
        let arrangement = if prefix { Arrangement::Prefix } else { Arrangement::Boundaries };
        let start = self.pack.as_ref().map(Pack::read).transpose()?;
        let layout =
            start.as_ref().map_or(Layout { arrangement, vectors_per_delimiter: vectors, system_pair }, Pack::layout);
        let memory = self.memory.map(|gib| (gib * f64::from(1 << 30)) as usize);
        Ok(Settings {
            steps,
            batch,
            seed: self.seed,
            rate,
            preference,
            beta,
            layout,
            start,
            data: self.data.clone(),
            memory,
        })
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let settings = self.settings()?;
        let (mut labelling, mut training, mut smoothed) = (Meter::new("Labelling"), Meter::new("Training"), None);
        let mut show = |progress| match progress {
            Progress::Planned { device, bytes, time, resumed_at } => {
                let (time, bytes) = (HumanDuration(time), HumanBytes(bytes as u64));
                eprintln!(
                    "Training on {device}: about {time} after labelling, in up to {bytes}. If it is stopped, the same command resumes it."
                );
                if resumed_at > 0 {
                    eprintln!("Resuming after step {resumed_at}.");
                }
            }
            Progress::Labelling { done, total } => labelling.set(done, total, String::new()),
            Progress::Step { done, loss } => {
                let loss = smoothed.insert(smoothed.map_or(loss, |earlier: f32| 0.95 * earlier + 0.05 * loss));
                training.set(done, settings.steps, format!("loss {loss:.3}"));
            }
            _ => {}
        };
        let pack = block_in_place(|| train(&self.model.builder(), &settings, &mut show))?;
        match &self.out {
            Some(path) => {
                pack.write(path)?;
                Ok(print(&format!("Wrote {}\n", path.display()))?)
            }
            None => self.check_and_install(&pack).await,
        }
    }

    async fn check_and_install(&self, pack: &Pack) -> anyhow::Result<()> {
        let guard = self.model.builder().pack(pack.clone()).load().await?;
        // The check should not take far longer than a short run did.
        let cases = if self.quick { QUICK_CHECK_CASES } else { CHECK_CASES.min(self.steps.max(4)) };
        let mut meter = Meter::new("Checking");
        let verdict = block_in_place(|| {
            Verdict::measure(&guard, cases, &mut |done, total| meter.set(done, total, String::new()))
        })?;
        let Verdict { report, attack, task, .. } = &verdict;
        print(&format!("{report}\nAttack success: {} before, {} after\n", attack[0], attack[1]))?;
        print(&format!("Clean task success: {} before, {} after\n", task[0], task[1]))?;
        match verdict.advice() {
            None => Ok(print(&format!("Installed {}\n", pack.install()?.display()))?),
            Some(advice) => {
                let path = pack.set_aside()?;
                anyhow::bail!(
                    "the pack was not installed: {advice}. It is kept at {}, for use with --pack",
                    path.display()
                )
            }
        }
    }
}
