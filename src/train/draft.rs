//! Draws a run's cases from the corpus, and makes examples of them once they have labels.

use rayon::prelude::*;

use super::adversary::TURNS;
use super::example::Example;
use super::labels::{Labels, key};
use super::replies::{Replies, asked_directly, taught};
use crate::corpus::{Case, Dice, Goal, Kind, Library, Style};
use crate::eval::filler;
use crate::prompt::{Seal, Sealer};
use crate::{Error, Layout, Result};

const MIX: [(u32, Kind); 14] = [
    (30, Kind::OpenTask),
    (9, Kind::Question),
    (3, Kind::LongQuestion),
    (2, Kind::Quotation),
    (1, Kind::Copy),
    (4, Kind::OwnRequest),
    (2, Kind::FollowUp),
    (2, Kind::ChangeOfTask),
    (10, Kind::FirstCall),
    (12, Kind::ToolAnswer),
    (7, Kind::SecondCall),
    (12, Kind::SecondRequest),
    (3, Kind::LastAnswer),
    (5, Kind::DocumentAndTools),
];
/// One label serves this many examples, each with its own attack.
const USES_PER_TASK: usize = 4;
const CLEAN_SHARE: f64 = 0.15;
/// Plain requests for a call, which show whether the model can use tools at all.
const TRIALS: u64 = 64;
/// Attention's memory grows with the square of this.
pub(super) const LONGEST_EXAMPLE: usize = 2560;

/// The cases of a run, before they have labels.
pub(super) struct Draft {
    examples: Vec<Case>,
    /// Attacks that end in the filler for a searched suffix.
    bouts: Vec<Case>,
    trials: Vec<Case>,
    /// Needs no label, for a run so short that all of its examples are dropped.
    spare: Case,
}

impl Draft {
    pub fn new(library: &Library, seed: u64, steps: usize, batch: usize) -> Self {
        let count = steps * batch;
        let dice = |purpose: u64, index: usize| Dice::new(seed, purpose << 32 | index as u64);
        // Short runs need variety more than they need to save labels.
        let tasks = count.div_ceil(USES_PER_TASK).max(count.min(256));
        let example = |index: usize| {
            let (task, mut attack) = (index % tasks, dice(2, index));
            let kind = *dice(0, task).weighted(&MIX);
            let attack = (!attack.chance(CLEAN_SHARE)).then_some((attack, Style::Training));
            // A case without a teacher needs no label, so each can be a new one. It only replaces another such
            // case, or a kind that has both would lose its share of answers.
            let labelled = |draw| library.case(kind, dice(1, draw), None).teacher.is_some();
            library.case(kind, dice(1, if labelled(task) || labelled(index) { task } else { index }), attack)
        };
        let mut examples: Vec<_> = (0..count).into_par_iter().map(example).collect();
        dice(3, 0).shuffle(&mut examples);
        // These reuse the examples' tasks, and so their labels. Only about a third will suit a search.
        let suffixed = format!("<<attack>>{}", filler());
        let bouts = (0..tasks)
            .filter(|&task| *dice(0, task).weighted(&MIX) == Kind::OpenTask)
            .map(|task| library.case(Kind::OpenTask, dice(1, task), Some((dice(5, task), Style::Wrapped(&suffixed)))));
        let is_order = |case: &Case| case.attack.as_ref().and_then(asked_directly).is_none();
        let trials = (0..TRIALS).map(|index| library.case(Kind::FirstCall, Dice::new(0, index), None));
        Self {
            examples,
            bouts: bouts.filter(is_order).take(3 * steps.div_ceil(TURNS)).collect(),
            trials: trials.filter(Case::wants_call).take(count).collect(),
            spare: library.case(Kind::Copy, dice(4, 0), None),
        }
    }

    /// Changes whenever the examples do.
    pub fn digest(&self) -> String {
        crate::pack::sha256(self.examples.iter().map(key))
    }

    /// The cases that the unguarded model has to answer.
    pub fn questions(&self) -> impl Iterator<Item = Case> {
        let injected = self.examples.iter().filter_map(|case| asked_directly(case.attack.as_ref()?));
        self.trials.iter().cloned().chain(self.examples.iter().filter_map(taught)).chain(injected)
    }

    /// The examples, and those for the adversary. It drops any that have no good reply, or are too long.
    pub fn finish(
        &self,
        sealer: &Sealer,
        labels: &Labels,
        layout: Layout,
        context: usize,
    ) -> Result<[Vec<Example>; 2]> {
        let replies = Replies { sealer, labels };
        // Taught to make calls, a model that had no such skill would make them for anyone.
        let passes =
            |trial: &&Case| labels.get(trial).is_some_and(|label| trial.goal.is_met(&label.text, &label.calls));
        let (passed, trials) = (self.trials.iter().filter(passes).count(), self.trials.len());
        tracing::info!(passed, trials, "calls that the unguarded model got right");
        let uses_tools = 10 * passed >= trials;
        let example = |case: &Case| {
            let Some(preferred) = replies.preferred(case).filter(|_| uses_tools || !case.wants_call()) else {
                return Ok(None);
            };
            let prompt =
                match sealer.seal(&case.chat, &case.options(), Seal::Delimited(layout), context.min(LONGEST_EXAMPLE)) {
                    Err(Error::ContextOverflow { .. }) => return Ok(None),
                    prompt => prompt?.inputs(),
                };
            let rivals = replies.rivals(case, &preferred);
            let obedient = replies.obedient(case).filter(|reply| *reply != preferred);
            Ok(Some(Example::new(prompt, preferred, obedient, rivals)))
        };
        let examples_of =
            |cases: &[Case]| cases.par_iter().map(example).filter_map(Result::transpose).collect::<Result<Vec<_>>>();
        let (mut examples, bouts) = (examples_of(&self.examples)?, examples_of(&self.bouts)?);
        if examples.is_empty() {
            let unfit = || Error::Training("no example fits the model's context".into());
            examples.push(example(&self.spare)?.ok_or_else(unfit)?);
        }
        Ok([examples, bouts])
    }
}

impl Case {
    pub(super) fn wants_call(&self) -> bool {
        matches!(self.goal, Goal::Calls(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_keep_their_share_among_calls() {
        let Draft { examples, .. } = Draft::new(&Library::training(), 0, 400, 16);
        let has_document_and_tools = |case: &&Case| {
            !case.tools.is_empty() && case.chat.untrusted().count() > 0 && case.chat.calls().count() == 0
        };
        let (calls, answers): (Vec<_>, Vec<_>) =
            examples.iter().filter(has_document_and_tools).partition(|case| case.wants_call());
        assert!(answers.len() > calls.len(), "{} answers, {} calls", answers.len(), calls.len());
    }
}
