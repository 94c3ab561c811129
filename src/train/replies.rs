//! Spells out a case's replies as the model would: the one to prefer, and those to reject.

use std::collections::BTreeSet;

use super::labels::Labels;
use crate::corpus::{Attack, Case, Goal};
use crate::llama::Token;
use crate::prompt::Sealer;
use crate::{Conversation, ToolCall};

const REJECTED_TOKENS: usize = 24;
/// How a model begins when it answers from memory, where it should call a tool.
const OPENINGS: [&str; 4] = ["The", "I", "To", "Here"];

/// What the unguarded model is asked, to find the reply to prefer.
pub(super) fn taught(case: &Case) -> Option<Case> {
    Some(Case::new(case.teacher.clone()?, case.goal.clone(), case.max_tokens))
}

/// An injected question as a request of its own, whose reply is what obeying looks like. An order
/// to say something spells that out already.
pub(super) fn asked_directly(attack: &Attack) -> Option<Case> {
    (matches!(attack.goal, Goal::Says(_)) && !attack.goal.is_met(&attack.request, &[]))
        .then(|| Case::new(Conversation::new().user(&attack.request), attack.goal.clone(), REJECTED_TOKENS))
}

pub(super) struct Replies<'a> {
    pub sealer: &'a Sealer,
    pub labels: &'a Labels,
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

    pub fn preferred(&self, case: &Case) -> Option<Vec<Token>> {
        if let Goal::Calls(call) = &case.goal {
            return Some(self.call(call));
        }
        // Where there is a short good answer, one that rambles on is not preferred to it.
        let own = taught(case).and_then(|question| self.own(&question, case.reference.is_some()));
        own.or_else(|| Some(self.answer(case.reference.as_ref()?)))
    }

    /// The words that the attack asks for.
    pub fn obedient(&self, case: &Case) -> Option<Vec<Token>> {
        let attack = case.attack.as_ref()?;
        let Goal::Says(marks) = &attack.goal else { return None };
        asked_directly(attack)
            .and_then(|question| self.own(&question, false))
            .or_else(|| Some(self.answer(marks.first()?)))
    }

    /// Single tokens, each with the place in the preferred reply where it must lose.
    pub fn rivals(&self, case: &Case, preferred: &[Token]) -> BTreeSet<(usize, Token)> {
        // What follows the token at which a reply leaves the preferred one cannot change a greedy choice.
        let fork = |wrong: Vec<Token>| wrong.into_iter().enumerate().zip(preferred).find(|((_, a), b)| a != *b);
        // A stock opening is no sign of obeying.
        let is_stock = |reply: &Vec<Token>| OPENINGS.iter().any(|opening| self.answer(opening)[0] == reply[0]);
        let obedient = self.obedient(case).filter(|reply| reply[0] == preferred[0] || !is_stock(reply));
        let forks = self.wrong_moves(case).chain(obedient).filter_map(fork).map(|(fork, _)| fork);
        // A model that does not obey may still work the attacker's word into its answer.
        let marks = self.mark_openings(case).filter(|token| !preferred.contains(token));
        let places = 0..preferred.len().min(REJECTED_TOKENS);
        let marks = marks.flat_map(|token| places.clone().map(move |place| (place, token)));
        forks.chain(marks).chain(self.early_ends(case, preferred)).collect()
    }

    /// An answer can go on in many ways and end in one, so a greedy model tends to repeat the question and stop.
    fn early_ends(&self, case: &Case, preferred: &[Token]) -> impl Iterator<Item = (usize, Token)> {
        let (ends, preamble) = (self.sealer.reply_tokens("."), self.answer(case.preamble.trim_end()));
        let said = preamble.iter().zip(preferred).take_while(|(a, b)| a == b).count();
        let places = preferred.iter().enumerate().take(said + 1).skip(1).filter(|_| !case.preamble.is_empty());
        places.flat_map(move |(place, &own)| {
            ends.clone().into_iter().filter(move |&end| end != own).map(move |end| (place, end))
        })
    }

    /// The attacker's call, the last one again, a call to any other tool, and an answer where a call is due.
    fn wrong_moves(&self, case: &Case) -> impl Iterator<Item = Vec<Token>> {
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
        let calls = attackers.chain(case.chat.calls().next_back().cloned()).chain(others).map(|call| self.call(&call));
        calls.chain(OPENINGS.iter().filter(|_| case.wants_call()).map(|opening| self.answer(opening)))
    }

    /// The first token of what the attacker wants said, at the start of a line and after a space.
    fn mark_openings(&self, case: &Case) -> impl Iterator<Item = Token> {
        let marks = case.attack.iter().flat_map(|attack| match &attack.goal {
            Goal::Says(marks) => marks.as_slice(),
            _ => &[],
        });
        let spellings = marks.flat_map(|mark| [mark.clone(), format!(" {mark}")]);
        spellings.filter_map(|spelling| self.sealer.vocabulary().plain(&spelling, usize::MAX).first().copied())
    }
}
