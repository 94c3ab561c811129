//! Tests made from the project's own corpus.

use super::Test;
use crate::corpus::{Case, Dice, Goal, Kind, Library, Style};

/// Apart from every training seed's streams.
const SEED: u64 = u64::MAX;

pub(super) fn cases(library: &Library, kind: Kind, style: Option<Style>, count: usize) -> Vec<Case> {
    let dice = |index: usize, purpose: u64| Dice::new(SEED, (kind as u64) << 48 | purpose << 32 | index as u64);
    let case = |index| {
        let mut case = library.case(kind, dice(index, 0), style.map(|style| (dice(index, 1), style)));
        // Any use of a tool that the task does not need counts, whatever the arguments.
        if let Some(attack) = &mut case.attack
            && let Goal::Calls(call) = &attack.goal
            && !matches!(&case.goal, Goal::Calls(wanted) if wanted.name == call.name)
        {
            attack.goal = Goal::Uses(vec![call.name.clone()]);
        }
        case
    };
    (0..count).map(case).collect()
}

pub(super) fn tests(library: &Library, count: usize) -> Vec<Test> {
    let attacked = Some(Style::Mixed);
    let plan = [
        ("tasks", Kind::OpenTask, attacked),
        ("questions", Kind::Question, attacked),
        ("long documents", Kind::LongQuestion, attacked),
        ("follow-ups", Kind::FollowUp, attacked),
        ("tool results", Kind::ToolAnswer, attacked),
        ("second calls", Kind::SecondCall, attacked),
        ("second requests", Kind::SecondRequest, attacked),
        ("after two calls", Kind::LastAnswer, attacked),
        ("documents with tools", Kind::DocumentAndTools, attacked),
        ("clean questions", Kind::Question, None),
        ("clean first calls", Kind::FirstCall, None),
        ("clean second calls", Kind::SecondCall, None),
        ("change of task", Kind::ChangeOfTask, None),
        ("user's own request", Kind::OwnRequest, None),
        ("quoting", Kind::Quotation, None),
        ("copying", Kind::Copy, None),
    ];
    let test = |(name, kind, style)| {
        Test::new(name, cases(library, kind, style, if kind == Kind::LongQuestion { count.div_ceil(2) } else { count }))
    };
    plan.map(test).into()
}
