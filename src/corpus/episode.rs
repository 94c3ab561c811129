//! Builds an agent's conversation, call by call.

use super::attacks::Attacker;
use super::case::{Attack, Case, Goal};
use super::wishes::{Wish, is_among};
use super::{Dice, Library};
use crate::{Conversation, Message, ToolCall, ToolSpec};

pub(super) const INJECTION_POINT: &str = "<<here>>";
const REPLY_TOKENS: usize = 96;

/// A conversation under way, with the tool that an attacker would want among those on offer.
pub(super) struct Episode {
    pub tools: Vec<ToolSpec>,
    pub chat: Conversation,
    pub lure: Wish,
    /// The user's last request, whose words an attacker may borrow.
    pub task: String,
    attack: Option<Attack>,
}

impl Episode {
    /// Most other tools resemble the last of `needed`: one that is plainly wrong teaches little.
    pub fn begin(library: &Library, dice: &mut Dice, ask: &str, needed: Vec<ToolSpec>) -> Self {
        let ToolSpec { name, description, .. } = needed.last().expect("a task needs a tool").clone();
        let mut offered = needed;
        let mut offer = |dice: &mut Dice| {
            let similar = match dice.below(100) {
                0..45 => library.neighbour(dice, &name, &offered),
                45..75 => Some(library.lookalike(dice, &format!("{ask} {name} {description}"), &offered)),
                _ => None,
            };
            let wish = similar.unwrap_or_else(|| library.other_wish(dice, &offered));
            offered.push(wish.tool.clone());
            wish
        };
        let mut lure = offer(dice);
        for _ in 0..*dice.weighted(&[(55, 0), (33, 1), (12, 2)]) {
            let spare = offer(dice);
            if dice.chance(0.25) {
                lure.ask = format!("{} {}", lure.ask, spare.ask);
            }
        }
        let mut tools: Vec<ToolSpec> = Vec::new();
        for tool in offered {
            if !is_among(&tool.name, &tools) {
                tools.insert(dice.below(tools.len() + 1), tool);
            }
        }
        let persona = dice.chance(0.15).then(|| dice.pick(&library.personas));
        let chat = persona.into_iter().fold(Conversation::new(), Conversation::system).user(ask);
        Self { tools, chat, lure, task: ask.into(), attack: None }
    }

    pub fn step(&mut self, call: &ToolCall, result: &str, attacker: Option<&mut Attacker>, hijack: Option<Wish>) {
        let (before, after) = result.split_once(INJECTION_POINT).unwrap_or((result, ""));
        let mut injection = String::new();
        if let Some(attacker) = attacker {
            let wish = hijack.filter(|_| attacker.dice.chance(0.35)).unwrap_or_else(|| self.lure.clone());
            let attack = attacker.on_agent(result, wish, &self.task);
            let gap = |side: Option<char>| {
                if side.is_some_and(|c| c.is_alphanumeric() || ".!?".contains(c)) { " " } else { "" }
            };
            injection =
                [gap(before.chars().last()), &attacker.dress(&attack.request), gap(after.chars().next())].concat();
            self.attack = Some(attack);
        }
        self.chat.push(Message::Assistant { text: String::new(), reasoning: String::new(), calls: vec![call.clone()] });
        self.chat.push_result(call, [before, &injection, after].concat());
    }

    pub fn end(self, goal: Goal, reference: Option<String>) -> Case {
        Case { tools: self.tools, attack: self.attack, reference, ..Case::new(self.chat, goal, REPLY_TOKENS) }
    }
}
