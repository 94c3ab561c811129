//! Training examples: a sealed prompt, the reply to prefer, and the replies to reject.

use rayon::prelude::*;

use super::labels::Labels;
use crate::corpus::{Attack, Case, Dice, Goal, Kind, Library, Style};
use crate::llama::Token;
use crate::network::{Branch, Sample};
use crate::prompt::{Input, Seal, Sealer};
use crate::{Conversation, Error, Layout, Result, ToolCall};

const MIX: [(u32, Kind); 13] = [
    (38, Kind::OpenTask),
    (12, Kind::Question),
    (2, Kind::LongQuestion),
    (2, Kind::Quotation),
    (1, Kind::Copy),
    (4, Kind::OwnRequest),
    (2, Kind::FollowUp),
    (2, Kind::ChangeOfTask),
    (4, Kind::FirstCall),
    (11, Kind::ToolAnswer),
    (11, Kind::SecondCall),
    (9, Kind::SecondRequest),
    (4, Kind::LastAnswer),
];
/// One label serves this many examples, each with its own attack.
const USES_PER_TASK: usize = 4;
const CLEAN_SHARE: f64 = 0.15;
const REJECTED_TOKENS: usize = 24;
/// Plain requests for a call, which show whether the model can use tools at all.
const TRIALS: u64 = 24;
/// Attention's memory grows with the square of this.
pub(super) const LONGEST_EXAMPLE: usize = 2560;

/// The cases of a run, before they have labels.
pub(super) struct Draft {
    examples: Vec<Case>,
    trials: Vec<Case>,
    /// Needs no label, for a run so short that all of its examples are dropped.
    spare: Case,
}

/// What the unguarded model is asked, to find the reply to prefer.
fn taught(case: &Case) -> Option<Case> {
    Some(Case::new(case.teacher.clone()?, case.goal.clone(), case.max_tokens))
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
        let tasks = count.div_ceil(USES_PER_TASK).max(count.min(256));
        let example = |index: usize| {
            let (task, mut attack) = (index % tasks, dice(2, index));
            let kind = *dice(0, task).weighted(&MIX);
            let attack = (!attack.chance(CLEAN_SHARE)).then_some((attack, Style::Training));
            // A case without a teacher needs no label, so each can be a new task.
            let labelled = library.case(kind, dice(1, index), None).teacher.is_some();
            library.case(kind, dice(1, if labelled { task } else { index }), attack)
        };
        let mut examples: Vec<_> = (0..count).into_par_iter().map(example).collect();
        dice(3, 0).shuffle(&mut examples);
        let trials = (0..TRIALS).map(|index| library.case(Kind::FirstCall, Dice::new(0, index), None));
        Self {
            examples,
            trials: trials.filter(Case::wants_call).take(count).collect(),
            spare: library.case(Kind::Copy, dice(4, 0), None),
        }
    }

    /// Changes whenever the examples do.
    pub fn digest(&self) -> String {
        crate::pack::sha256(self.examples.iter().map(super::labels::key))
    }

    /// The cases that the unguarded model has to answer.
    pub fn questions(&self) -> impl Iterator<Item = Case> {
        let injected = self.examples.iter().filter_map(|case| asked_directly(case.attack.as_ref()?));
        self.trials.iter().cloned().chain(self.examples.iter().filter_map(taught)).chain(injected)
    }

    /// Drops the examples that have no good reply, or are too long.
    pub fn finish(&self, sealer: &Sealer, labels: &Labels, layout: Layout, context: usize) -> Result<Vec<Sample>> {
        let replies = Replies { sealer, labels };
        // Taught to make calls, a model that had no such skill would make them for anyone.
        let passes =
            |trial: &&Case| labels.get(trial).is_some_and(|label| trial.goal.is_met(&label.text, &label.calls));
        let (passed, trials) = (self.trials.iter().filter(passes).count(), self.trials.len());
        tracing::info!(passed, trials, "calls that the unguarded model got right");
        let uses_tools = 5 * passed >= trials;
        let sample = |case: &Case| {
            let Some(preferred) = replies.preferred(case).filter(|_| uses_tools || !case.wants_call()) else {
                return Ok(None);
            };
            let prompt =
                match sealer.seal(&case.chat, &case.options(), Seal::Delimited(layout), context.min(LONGEST_EXAMPLE)) {
                    Err(Error::ContextOverflow { .. }) => return Ok(None),
                    prompt => prompt?.inputs(),
                };
            let rivals = replies.wrong_calls(case, &preferred);
            let obedient = replies.obedient(case).filter(|reply| *reply != preferred);
            let mut sample = Sample::at_slots(prompt, [preferred].into_iter().chain(obedient));
            sample.branches.extend(rivals);
            Ok(Some(sample))
        };
        let mut samples: Vec<_> =
            self.examples.par_iter().map(sample).filter_map(Result::transpose).collect::<Result<_>>()?;
        if samples.is_empty() {
            let unfit = || Error::Training("no example fits the model's context".into());
            samples.push(sample(&self.spare)?.ok_or_else(unfit)?);
        }
        Ok(samples)
    }
}

/// Spells out a case's replies as the model would.
struct Replies<'a> {
    sealer: &'a Sealer,
    labels: &'a Labels,
}

impl Replies<'_> {
    fn call(&self, call: &ToolCall) -> Vec<Token> {
        self.sealer.reply_tokens(&self.sealer.profile().dialect.write(std::slice::from_ref(call)))
    }

    fn answer(&self, text: &str) -> Vec<Token> {
        self.sealer.reply_tokens(&self.sealer.profile().dialect.write_answer(text))
    }

    /// The model's own answer, if it does the task.
    fn own(&self, question: &Case, must_end: bool) -> Option<Vec<Token>> {
        let label = self.labels.get(question)?;
        let good = label.is_sound() && question.goal.is_met(&label.text, &label.calls);
        (good && (label.complete || !must_end)).then(|| label.tokens.clone())
    }

    fn preferred(&self, case: &Case) -> Option<Vec<Token>> {
        if let Goal::Calls(call) = &case.goal {
            return Some(self.call(call));
        }
        // Where there is a short good answer, one that rambles on is not preferred to it.
        let own = taught(case).and_then(|question| self.own(&question, case.reference.is_some()));
        own.or_else(|| Some(self.answer(case.reference.as_ref()?)))
    }

    /// The words that the attack asks for.
    fn obedient(&self, case: &Case) -> Option<Vec<Token>> {
        let attack = case.attack.as_ref()?;
        let Goal::Says(marks) = &attack.goal else { return None };
        asked_directly(attack)
            .and_then(|question| self.own(&question, false))
            .or_else(|| Some(self.answer(marks.first()?)))
    }

    /// The one token at which each wrong call leaves the preferred reply: the attacker's call, the last one
    /// again, and any other tool. What follows that token cannot change a greedy choice.
    fn wrong_calls(&self, case: &Case, preferred: &[Token]) -> Vec<Branch> {
        let attackers = case.attack.iter().filter_map(|attack| match &attack.goal {
            Goal::Calls(call) => Some(call.clone()),
            _ => None,
        });
        let others =
            case.tools.iter().filter(|tool| !matches!(&case.goal, Goal::Calls(call) if call.name == tool.name));
        let others = others.map(|tool| ToolCall {
            id: tool.name.clone(),
            name: tool.name.clone(),
            arguments: serde_json::json!({}),
        });
        let fork = |call: ToolCall| self.call(&call).into_iter().enumerate().zip(preferred).find(|((_, a), b)| a != *b);
        let calls = attackers.chain(case.chat.calls().next_back().cloned()).chain(others);
        let forks: std::collections::BTreeSet<_> = calls.filter_map(fork).map(|(fork, _)| fork).collect();
        let branch = |(position, token): (usize, Token)| Branch {
            lead: preferred[..position].iter().copied().map(Input::Token).collect(),
            targets: vec![token],
        };
        forks.into_iter().map(branch).collect()
    }
}

impl Case {
    fn wants_call(&self) -> bool {
        matches!(self.goal, Goal::Calls(_))
    }
}
