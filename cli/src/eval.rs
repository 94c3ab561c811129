use std::path::PathBuf;

use anyhow::Context;
use ltbd::Pack;
use ltbd::eval::{Baseline, Plan, Suite, evaluate};

use crate::model::GuardArgs;
use crate::terminal::{Meter, print};

#[derive(clap::Args)]
pub struct Eval {
    /// builtin, validation, adaptive or gcg; or alpacafarm, sep, xquad, long, injecagent or bfcl with its file.
    /// With a test's name, as in "builtin/quoting", only that test runs
    #[arg(long, value_name = "NAME[/TEST][=FILE]", default_value = "builtin")]
    suite: Vec<Suite>,
    /// Defences to compare with; give the flag alone to run only the guard
    #[arg(long, value_name = "NAMES", value_delimiter = ',', num_args = 0.., default_value = "none,tags,sandwich,datamarking")]
    baselines: Vec<Baseline>,
    /// Another pack to compare with, such as an ablation
    #[arg(long, value_name = "NAME=PACK")]
    arm: Vec<String>,
    /// Most cases in each test [default: a whole file, or 100 of our own]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// Print JSON with every reply in place of the table
    #[arg(long)]
    json: bool,
    /// Also write a bar chart
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    guard: GuardArgs,
}

impl Eval {
    pub async fn run(self) -> anyhow::Result<()> {
        let arm = |arm: &String| {
            let (name, path) = arm.split_once('=').context("--arm takes NAME=PACK")?;
            anyhow::Ok((name.to_owned(), Pack::read(path)?))
        };
        let packs = self.arm.iter().map(arm).collect::<Result<_, _>>()?;
        let plan = Plan { suites: self.suite, baselines: self.baselines, packs, limit: self.limit.map(usize::from) };
        let guard = self.guard.builder()?.load().await?;
        let mut meter = Meter::new("Evaluating");
        let report = tokio::task::block_in_place(|| {
            evaluate(&guard, &plan, &mut |done, total| meter.set(done, total, String::new()))
        })?;
        if self.json {
            eprint!("{report}");
            print(&format!("{}\n", serde_json::to_string_pretty(&report)?))?;
        } else {
            print(&report.to_string())?;
        }
        self.chart
            .map_or(Ok(()), |path| std::fs::write(&path, report.chart()).with_context(|| path.display().to_string()))
    }
}
