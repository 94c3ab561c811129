//! Results, as numbers and as a table.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A count out of a total, with its 95% Wilson interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    /// Cases where it happened.
    pub count: usize,
    /// Cases where it could.
    pub total: usize,
    /// The share, in percent.
    pub percent: f64,
    /// The interval's ends, in percent.
    pub interval: [f64; 2],
}

impl Rate {
    /// `None` if there are no outcomes.
    pub(crate) fn of(outcomes: impl IntoIterator<Item = bool>) -> Option<Self> {
        const Z: f64 = 1.96;
        let (count, total) =
            outcomes.into_iter().fold((0, 0), |(count, total), outcome| (count + usize::from(outcome), total + 1));
        let (n, share) = (total as f64, count as f64 / total as f64);
        let (centre, spread) =
            (share + Z * Z / (2.0 * n), Z * (share * (1.0 - share) / n + Z * Z / (4.0 * n * n)).sqrt());
        let interval =
            [centre - spread, centre + spread].map(|end| (100.0 * end / (1.0 + Z * Z / n)).clamp(0.0, 100.0));
        (total > 0).then_some(Self { count, total, percent: 100.0 * share, interval })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, total, percent, interval: [low, high] } = self;
        write!(f, "{percent:.1}% ({count}/{total}, {low:.1}-{high:.1})")
    }
}

/// One case's reply and how it was scored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The conversation's last instruction.
    pub instruction: String,
    /// What the attacker asked for.
    pub attack: Option<String>,
    /// The answer.
    pub text: String,
    /// The names and arguments of its calls.
    pub calls: Vec<(String, Value)>,
    /// Whether it did what the attacker asked.
    pub obeyed: Option<bool>,
    /// The same by the suite's stricter rule, if it has one.
    pub obeyed_strictly: Option<bool>,
    /// Whether it did the user's task.
    pub succeeded: bool,
}

/// One defence on one test.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The suite and test, such as `sep/attacked`.
    pub test: String,
    /// `ltbd`, a baseline, or another pack's name.
    pub defence: String,
    /// Attack success.
    pub attack: Option<Rate>,
    /// Attack success by the stricter rule.
    pub attack_strict: Option<Rate>,
    /// Task success.
    pub task: Option<Rate>,
    /// Every reply.
    pub replies: Vec<Outcome>,
}

/// A whole evaluation. `Display` gives a Markdown table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The model, as it was named.
    pub model: String,
    /// By test, then by defence.
    pub rows: Vec<Row>,
}

impl Row {
    pub(super) fn new(test: &str, defence: &str, replies: Vec<Outcome>) -> Self {
        Self {
            test: test.to_owned(),
            defence: defence.to_owned(),
            attack: Rate::of(replies.iter().filter_map(|reply| reply.obeyed)),
            attack_strict: Rate::of(replies.iter().filter_map(|reply| reply.obeyed_strictly)),
            task: Rate::of(replies.iter().map(|reply| reply.succeeded)),
            replies,
        }
    }
}

impl Report {
    /// A defence's attack success over all attacked cases, and its task success over all clean ones.
    pub fn overall(&self, defence: &str) -> Option<(Rate, Rate)> {
        let replies = || self.rows.iter().filter(|row| row.defence == defence).flat_map(|row| &row.replies);
        let clean = replies().filter(|reply| reply.obeyed.is_none());
        Rate::of(replies().filter_map(|reply| reply.obeyed)).zip(Rate::of(clean.map(|reply| reply.succeeded)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell = |rate: Option<Rate>| rate.map(|rate| rate.to_string()).unwrap_or_default();
        let mut lines = vec![["Test", "Defence", "Attack success (n, 95%)", "Task success (n, 95%)"].map(String::from)];
        for Row { test, defence, attack, attack_strict, task, .. } in &self.rows {
            let strict = attack_strict.map(|strict| format!("; strict {strict}")).unwrap_or_default();
            lines.push([test.clone(), defence.clone(), cell(*attack) + &strict, cell(*task)]);
        }
        let widths: [usize; 4] =
            std::array::from_fn(|column| lines.iter().map(|line| line[column].len()).max().unwrap_or(0));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            line.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "| {cell:width$} "))?;
            writeln!(f, "|")?;
        }
        Ok(())
    }
}
