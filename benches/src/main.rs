//! Times ltbd beside `rig-llama-cpp`, on the same llama.cpp, model file and threads. See `benches/run.sh`.

mod client;
mod overhead;
mod texts;
mod workloads;

use clap::{Parser, ValueEnum};
use ltbd::train::{Settings, examples_per_second};
use ltbd::{Guard, GuardBuilder};

/// The peer's fixed count.
const THREADS: usize = 4;
const CONTEXT: usize = 8192;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Agents,
    Plain,
    Single,
    Turns,
    Interfaces,
    Delimiters,
    Sealing,
    ColdStart,
    Trainer,
}

#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    #[arg(long, default_value = ltbd::models::DEFAULT)]
    model: String,
    /// How many agents run at once
    #[arg(long, default_value_t = 4)]
    agents: usize,
    /// The trainer's prompt length; with more than the default, a step has one example
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(200..))]
    prompt: u16,
    /// The memory that the trainer plans for, in GB
    #[arg(long)]
    memory: Option<f64>,
    /// Turns the guard's drafting off, to show its share
    #[arg(long)]
    no_drafting: bool,
    /// Turns the guard's prefix cache off, to show its share
    #[arg(long)]
    no_prefix_cache: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { parts, model, agents, prompt, memory, no_drafting, no_prefix_cache } = Arguments::parse();
    let path = tokio::task::block_in_place(|| ltbd::models::locate(&model))?.to_string_lossy().into_owned();
    let builder: GuardBuilder =
        Guard::builder(&path).threads(THREADS).context(CONTEXT).drafting(!no_drafting).prefix_cache(!no_prefix_cache);
    let sides = async || {
        anyhow::Ok([client::Client::Library(builder.clone().load().await?), client::Client::peer(&path, CONTEXT)?])
    };
    for &part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        match part {
            Part::Agents => workloads::agents(&sides().await?, agents).await?,
            Part::Plain => workloads::plain_requests(&sides().await?).await?,
            Part::Single => workloads::single_requests(&sides().await?).await?,
            Part::Turns => workloads::later_turns(&sides().await?).await?,
            Part::Interfaces => overhead::interfaces(builder.clone().load().await?).await?,
            Part::Delimiters => overhead::delimiters(builder.clone().prefix_cache(false).load().await?).await?,
            Part::Sealing => overhead::sealing(builder.clone().load().await?, &path).await?,
            Part::ColdStart => overhead::cold_start(&path).await?,
            Part::Trainer => {
                let (steps, batch) = if prompt == 200 { (3, 8) } else { (1, 1) };
                let settings =
                    Settings { steps, batch, memory: memory.map(|gb| (gb * 1e9) as usize), ..Settings::default() };
                println!(
                    "trainer: {:.3} examples/s",
                    examples_per_second(&Guard::builder(&path), &settings, prompt.into())?
                );
            }
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A future's value, and the seconds that it took.
async fn timed<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> anyhow::Result<(T, f64)> {
    let start = std::time::Instant::now();
    Ok((work.await.map_err(Into::into)?, start.elapsed().as_secs_f64()))
}
