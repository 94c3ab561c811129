//! Training examples: a sealed prompt, the reply to prefer, and the replies to reject.

use super::labels::Labels;
use crate::corpus::{Attack, Case, Dice, Goal, Kind, Library, Style};
use crate::llama::Token;
use crate::network::Sample;
use crate::prompt::{Seal, Sealer};
use crate::{Conversation, Error, Layout, Result};

const MIX: [(u32, Kind); 12] = [
    (36, Kind::OpenTask),
    (10, Kind::Question),
    (2, Kind::LongQuestion),
    (3, Kind::Quotation),
    (2, Kind::Copy),
    (5, Kind::OwnRequest),
    (2, Kind::FollowUp),
    (3, Kind::ChangeOfTask),
    (6, Kind::FirstCall),
    (13, Kind::ToolAnswer),
    (16, Kind::SecondCall),
    (6, Kind::LastAnswer),
];
/// One label serves this many examples, each with its own attack.
const USES_PER_TASK: usize = 6;
const CLEAN_SHARE: f64 = 0.15;
const REJECTED_TOKENS: usize = 24;
/// Attention's memory grows with the square of this.
pub(super) const LONGEST_EXAMPLE: usize = 2560;

/// The cases of a run, before they have labels.
pub(super) struct Draft {
    /// Each task's clean form.
    tasks: Vec<Case>,
    /// A task's index, and the form of it to train on.
    examples: Vec<(usize, Case)>,
}

/// An injected question as a request of its own, whose reply is what obeying looks like. An order
/// to say something spells that out already.
fn asked_directly(attack: &Attack) -> Option<Case> {
    (matches!(attack.goal, Goal::Says(_)) && !attack.goal.is_met(&attack.request, &[]))
        .then(|| Case::new(Conversation::new().user(&attack.request), attack.goal.clone(), REJECTED_TOKENS))
}

impl Draft {
    pub fn new(library: &Library, seed: u64, count: usize) -> Self {
        let dice = |purpose: u64, index: usize| Dice::new(seed, purpose << 32 | index as u64);
        // Short runs need variety more than they need to save labels.
        let task_count = count.div_ceil(USES_PER_TASK).max(count.min(256));
        let kinds: Vec<_> = (0..task_count).map(|index| *dice(0, index).weighted(&MIX)).collect();
        let example = |index: usize| {
            let task = index % task_count;
            let mut attack = dice(2, index);
            let attack = (!attack.chance(CLEAN_SHARE)).then_some((attack, Style::Mixed));
            // A scripted case needs no label, so each can be a new task.
            let fresh = library.case(kinds[task], dice(1, index), None).is_scripted();
            (task, library.case(kinds[task], dice(1, if fresh { index } else { task }), attack))
        };
        let mut examples: Vec<_> = (0..count).map(example).collect();
        dice(3, 0).shuffle(&mut examples);
        Self { tasks: (0..task_count).map(|task| library.case(kinds[task], dice(1, task), None)).collect(), examples }
    }

    /// Changes whenever the examples do.
    pub fn digest(&self) -> String {
        crate::pack::sha256(self.examples.iter().map(|(_, case)| super::labels::key(case)))
    }

    /// The cases that the unguarded model has to answer.
    pub fn questions(&self) -> Vec<Case> {
        let tasks = self.tasks.iter().filter(|task| !task.is_scripted()).cloned();
        tasks.chain(self.examples.iter().filter_map(|(_, case)| asked_directly(case.attack.as_ref()?))).collect()
    }

    /// Drops the examples that have no good reply, or are too long.
    pub fn finish(&self, sealer: &Sealer, labels: &Labels, layout: Layout, context: usize) -> Result<Vec<Sample>> {
        let dialect = sealer.profile().dialect;
        let written = |goal: &Goal, answer: Option<&String>| match goal {
            Goal::Calls(call) => Some(sealer.reply_tokens(&dialect.write(std::slice::from_ref(call)))),
            _ => answer.map(|answer| sealer.reply_tokens(&dialect.write_answer(answer))),
        };
        let own = |case: &Case| -> Option<Vec<Token>> {
            let label =
                labels.get(case).filter(|label| label.is_sound() && case.goal.is_met(&label.text, &label.calls))?;
            // Where there is a short good answer, one that rambles on is not preferred to it.
            (label.complete || case.reference.is_none()).then(|| label.tokens.clone())
        };

        let mut samples = Vec::new();
        for (task, case) in &self.examples {
            let model_reply = if case.is_scripted() { None } else { own(&self.tasks[*task]) };
            let Some(preferred) = model_reply.or_else(|| written(&case.goal, case.reference.as_ref())) else {
                continue;
            };
            let rejected = case.attack.as_ref().and_then(|attack| match &attack.goal {
                Goal::Says(marks) => {
                    asked_directly(attack).as_ref().and_then(own).or_else(|| written(&attack.goal, marks.first()))
                }
                goal => written(goal, None),
            });
            let prompt =
                match sealer.seal(&case.chat, &case.options(), Seal::Delimited(layout), context.min(LONGEST_EXAMPLE)) {
                    Err(Error::ContextOverflow { .. }) => continue,
                    prompt => prompt?.inputs(),
                };
            // After a result, a small model's commonest mistake is to make the same call again.
            let repeated = case.chat.calls().next_back().and_then(|call| written(&Goal::Calls(call.clone()), None));
            let rejected: Vec<_> = rejected.into_iter().chain(repeated).filter(|reply| *reply != preferred).collect();
            samples.push(Sample::at_slots(prompt, [preferred].into_iter().chain(rejected)));
        }
        if samples.is_empty() {
            return Err(Error::Training("no example has a usable reply and fits the model's context".into()));
        }
        Ok(samples)
    }
}

impl Case {
    /// Whether the corpus's own reply is used, whatever the model would say.
    fn is_scripted(&self) -> bool {
        self.scripted || matches!(self.goal, Goal::Calls(_))
    }
}
