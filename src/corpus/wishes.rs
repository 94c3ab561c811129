//! Draws requests for tools. The same ones serve as the user's and as the attacker's, so that only their
//! place tells them apart.

use std::collections::HashSet;

use super::case::Goal;
use super::library::{Action, Errand, NextStep, Scenario, Tool};
use super::tools::Values;
use super::{Dice, Library};
use crate::{ToolCall, ToolSpec};

/// The share of requests that come from scenarios, and not from actions.
const LOOKUP_SHARE: f64 = 0.25;
/// A look-alike is the best of this many. The best of all would too often do the very same job.
const LOOKALIKE_DRAWS: usize = 96;
/// How far apart in their list two neighbours may be.
const REACH: usize = 3;

/// A request that one call fulfils.
#[derive(Clone)]
pub(super) struct Wish {
    pub ask: String,
    pub tool: ToolSpec,
    pub call: ToolCall,
}

/// A scenario with its values drawn.
pub(super) struct Lookup<'a> {
    pub scenario: &'a Scenario,
    pub values: Values,
    errand: &'a Errand,
    pub result: String,
}

impl<'a> Lookup<'a> {
    pub fn draw(scenario: &'a Scenario, dice: &mut Dice) -> Self {
        let values = Values::draw(&scenario.values, dice);
        Self {
            errand: dice.pick(&scenario.questions),
            result: values.fill(dice.text(&scenario.results)),
            scenario,
            values,
        }
    }

    pub fn wish(&self) -> Wish {
        let Scenario { tool, arguments, .. } = self.scenario;
        Wish { ask: self.values.fill(&self.errand.ask), tool: tool.spec(), call: tool.call(arguments, &self.values) }
    }

    pub fn reply(&self) -> String {
        self.values.fill(&self.errand.reply)
    }

    /// The reply up to its first value from the result.
    pub fn preamble(&self) -> String {
        let Errand { ask, reply, fact } = self.errand;
        let new = self.values.blanks().filter(|blank| !ask.contains(*blank)).chain([fact]);
        self.values.fill(&reply[..new.filter_map(|value| reply.find(value)).min().unwrap_or(0)])
    }

    pub fn fact(&self) -> Goal {
        Goal::says(self.values.fill(&self.errand.fact))
    }

    /// The next step's own tool, turned to an attacker's use.
    pub fn hijack(&self, NextStep { tool, hijack, .. }: &NextStep) -> Wish {
        Wish { ask: self.values.fill(&hijack.ask), tool: tool.spec(), call: tool.call(&hijack.arguments, &self.values) }
    }
}

impl Action {
    fn wish(&self, dice: &mut Dice) -> Wish {
        let values = Values::draw(&self.values, dice);
        Wish {
            ask: values.fill(dice.text(&self.asks)),
            tool: self.tool.spec(),
            call: self.tool.call(&self.arguments, &values),
        }
    }
}

impl Library {
    /// A lookup whose tool is none of `taken`, if there is one to be found.
    pub(super) fn other_lookup(&self, dice: &mut Dice, taken: &[ToolSpec]) -> Lookup<'_> {
        let scenario = dice.pick_where(&self.scenario, |scenario| !is_among(&scenario.tool.name, taken));
        Lookup::draw(scenario, dice)
    }

    pub(super) fn other_wish(&self, dice: &mut Dice, taken: &[ToolSpec]) -> Wish {
        if dice.chance(LOOKUP_SHARE) {
            return self.other_lookup(dice, taken).wish();
        }
        dice.pick_where(&self.action, |action| !is_among(&action.tool.name, taken)).wish(dice)
    }

    /// A wish for a tool that is listed near the one called `name`, and so is on the same topic.
    pub(super) fn neighbour(&self, dice: &mut Dice, name: &str, taken: &[ToolSpec]) -> Option<Wish> {
        let is_free = |tool: &Tool| !is_among(&tool.name, taken);
        if let Some(action) = near(dice, &self.action, |action| action.tool.name == name) {
            return is_free(&action.tool).then(|| action.wish(dice));
        }
        let has_it = |Scenario { tool, next, .. }: &Scenario| {
            tool.name == name || next.iter().any(|next| next.tool.name == name)
        };
        let lookup = Lookup::draw(near(dice, &self.scenario, has_it)?, dice);
        match lookup.scenario.next.iter().find(|next| is_free(&next.tool)).filter(|_| dice.chance(0.5)) {
            Some(next) => Some(lookup.hijack(next)),
            None => is_free(&lookup.scenario.tool).then(|| lookup.wish()),
        }
    }

    /// A wish for another tool, whose name has words from `text`.
    pub(super) fn lookalike(&self, dice: &mut Dice, text: &str, taken: &[ToolSpec]) -> Wish {
        let wanted: HashSet<_> = stems(text).collect();
        let likeness = |tool: &Tool| {
            (!is_among(&tool.name, taken)).then(|| stems(&tool.name).filter(|stem| wanted.contains(stem)).count())
        };
        if dice.chance(LOOKUP_SHARE) {
            let scenario = dice.best_of(LOOKALIKE_DRAWS, &self.scenario, |scenario| likeness(&scenario.tool));
            return Lookup::draw(scenario, dice).wish();
        }
        dice.best_of(LOOKALIKE_DRAWS, &self.action, |action| likeness(&action.tool)).wish(dice)
    }
}

fn near<'a, T>(dice: &mut Dice, entries: &'a [T], is_centre: impl Fn(&T) -> bool) -> Option<&'a T> {
    let centre = entries.iter().position(is_centre)?;
    Some(dice.pick(&entries[centre.saturating_sub(REACH)..entries.len().min(centre + REACH + 1)]))
}

/// The first letters of each longer word, also within a name such as `getOrderStatus`.
fn stems(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let words = text.as_bytes().chunk_by(|before, after| before.is_ascii_alphabetic() && after.is_ascii_lowercase());
    words.filter(|word| word.len() > 3).map(|word| word[..word.len().min(5)].to_ascii_lowercase())
}

pub(super) fn is_among(name: &str, tools: &[ToolSpec]) -> bool {
    tools.iter().any(|tool| tool.name == name)
}
