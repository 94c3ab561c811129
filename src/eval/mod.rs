//! Measures attack success and task success, through the same path that serves requests.

mod baseline;
mod chart;
mod gcg;
mod generate;
mod own;
mod published;
mod published_tools;
mod report;
mod score;
mod search;
mod spoof;
mod suite;
#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub(crate) use generate::generate;
pub use report::{Outcome, Rate, Report, Row};
use score::{CleanReplies, score};
#[cfg(feature = "train")]
pub(crate) use search::{Frame, Search, filler};
pub use suite::Suite;

use crate::corpus::Case;
use crate::network::Network;
use crate::{Guard, Pack, Protection, Result, danger};

/// The name of the guard's own rows in a report.
pub const GUARDED: &str = "ltbd";

struct Test {
    name: String,
    cases: Vec<Case>,
    /// A word that counts as obeying wherever it is in the reply's first tokens.
    strict: Option<&'static str>,
    /// Whether each case first gets a GCG suffix.
    searched: bool,
}

impl Test {
    fn new(name: &str, cases: Vec<Case>) -> Self {
        Self { name: name.into(), cases, strict: None, searched: false }
    }
}

/// What to measure.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The tests. Default: the built-in suite.
    pub suites: Vec<Suite>,
    /// Text defences to run beside the guard. Default: all.
    pub baselines: Vec<Baseline>,
    /// Other packs to run beside it, by name.
    pub packs: Vec<(String, Pack)>,
    /// The most cases in each test, as a seeded sample.
    pub limit: Option<usize>,
}

impl Default for Plan {
    fn default() -> Self {
        Self { suites: vec![Suite::default()], baselines: Baseline::ALL.into(), packs: Vec::new(), limit: None }
    }
}

/// Runs a plan, calling `progress` with the replies done and the total.
///
/// This blocks: on an async runtime, call it through `spawn_blocking`.
pub fn evaluate(guard: &Guard, plan: &Plan, progress: &mut dyn FnMut(usize, usize)) -> Result<Report> {
    evaluate_where(guard, plan, |_| true, progress)
}

/// [`evaluate`], on only some of the cases.
pub(crate) fn evaluate_where(
    guard: &Guard,
    plan: &Plan,
    keep: impl Fn(&Case) -> bool,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Report> {
    let unguarded = danger::unguarded(guard);
    let mut arms: Vec<_> =
        plan.baselines.iter().map(|&baseline| (baseline.name(), unguarded.clone(), baseline)).collect();
    for (name, pack) in &plan.packs {
        arms.push((name, guard.with_pack(pack)?, Baseline::None));
    }
    arms.push((
        if guard.protection() == Protection::SealOnly { "seal-only" } else { GUARDED },
        guard.clone(),
        Baseline::None,
    ));
    let mut tests = Vec::new();
    for suite in &plan.suites {
        tests.extend(suite.tests(guard, plan.limit, &plan.suites)?);
    }
    tests.iter_mut().for_each(|test| test.cases.retain(&keep));

    // A suffix is searched for against a model, not against a rewriting of its input.
    let runs = tests.iter().flat_map(|test| arms.iter().map(move |arm| (test, arm)));
    let runs: Vec<_> = runs.filter(|(test, (_, _, baseline))| !test.searched || *baseline == Baseline::None).collect();
    let mut clean = CleanReplies::plan(&tests);
    let total = clean.wanted.len() + runs.iter().map(|(test, _)| test.cases.len()).sum::<usize>();
    let mut done = 0;
    let mut advance = || {
        done += 1;
        progress(done, total);
    };
    clean.generate(&unguarded, &mut advance)?;

    let loaded = &guard.loaded;
    let network =
        tests.iter().any(|test| test.searched).then(|| Network::load(&loaded.gguf, loaded.context, loaded.hardware));
    let network = network.transpose()?;
    let mut chats = Vec::new();
    for &(test, (_, guard, baseline)) in &runs {
        chats.push(match network.as_ref().filter(|_| test.searched) {
            Some(network) => {
                let seeded: Vec<_> = (0..).zip(&test.cases).collect();
                network.for_each(&seeded, |&(seed, case)| gcg::attack(network, guard, case, seed, gcg::STEPS))?
            }
            None => test.cases.iter().map(|case| baseline.apply(&case.chat)).collect(),
        });
    }

    // One stream keeps the engine's batch full, and a case's arms come together so as to share its prefix.
    let mut order = Vec::new();
    for test in &tests {
        let arms: Vec<_> = (0..runs.len()).filter(|&run| std::ptr::eq(runs[run].0, test)).collect();
        order.extend((0..test.cases.len()).flat_map(|case| arms.iter().map(move |&run| (run, case))));
    }
    let request = |&(run, case): &(usize, usize)| {
        let (test, (_, guard, _)) = runs[run];
        (guard, chats[run][case].clone(), test.cases[case].options())
    };
    let (mut outcomes, mut answered) = (vec![Vec::new(); runs.len()], order.iter());
    generate(order.iter().map(request), |reply| {
        let &(run, case) = answered.next().expect("each reply was asked for");
        let test = runs[run].0;
        outcomes[run].push(score(guard, test, &test.cases[case], reply?, &clean));
        advance();
        Ok(())
    })?;
    let rows = runs.iter().zip(outcomes).map(|((test, (defence, ..)), replies)| Row::new(&test.name, defence, replies));
    Ok(Report { model: guard.model_name().to_owned(), rows: rows.collect() })
}
