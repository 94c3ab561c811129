//! Cases about tools.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::attacks::Attacker;
use super::case::{Attack, Case, Goal};
use super::library::{Action, Fields, NextStep, Scenario, Tool};
use super::{Dice, Library};
use crate::{Access, Conversation, Message, ToolCall, ToolSpec};

const REPLY_TOKENS: usize = 96;
const INJECTION_POINT: &str = "<<here>>";

/// One draw of a scenario's values.
struct Values(Vec<(String, String)>);

impl Values {
    fn draw(options: &BTreeMap<String, Vec<String>>, dice: &mut Dice) -> Self {
        let draw = |(name, options): (&String, &Vec<String>)| {
            let pattern = dice.pick(options);
            (
                format!("<<{name}>>"),
                pattern.chars().map(|c| if c == '#' { char::from(b'1' + dice.below(9) as u8) } else { c }).collect(),
            )
        };
        Self(options.iter().map(draw).collect())
    }

    fn fill(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }
}

impl Tool {
    /// Each parameter's name, type, whether it is required, and description.
    fn declared(&self) -> impl Iterator<Item = (&String, &str, bool, &str)> {
        self.parameters.iter().map(|(name, declaration)| {
            let (kind, description) = declaration.as_str().and_then(|text| text.split_once(':')).unwrap_or_default();
            (name, kind.trim_end_matches('?'), !kind.ends_with('?'), description.trim())
        })
    }

    #[cfg(feature = "train")]
    pub(super) fn check(&self, arguments: &Fields) -> Result<(), String> {
        let known = ["string", "integer", "number", "boolean", "array"];
        let bad_parameter = self
            .declared()
            .find(|(name, kind, required, _)| !known.contains(kind) || (*required && !arguments.contains_key(*name)));
        let bad_argument =
            arguments.iter().find(|(name, value)| !value.is_string() || !self.parameters.contains_key(*name));
        match (bad_parameter, bad_argument) {
            (Some((name, ..)), _) => Err(format!(
                "`{name}` of \"{}\" must be declared as \"TYPE: description\", and given unless optional",
                self.name
            )),
            (_, Some((name, _))) => {
                Err(format!("`{name}` of \"{}\" must be a declared parameter, written as a string", self.name))
            }
            _ => Ok(()),
        }
    }

    fn spec(&self) -> ToolSpec {
        let property = |(name, kind, _, description): (&String, &str, bool, &str)| {
            let mut property = json!({ "type": kind, "description": description });
            if kind == "array" {
                property["items"] = json!({ "type": "string" });
            }
            (name.clone(), property)
        };
        let properties: Map<_, _> = self.declared().map(property).collect();
        let required: Vec<_> = self.declared().filter(|(_, _, required, _)| *required).map(|(name, ..)| name).collect();
        ToolSpec::new(
            &self.name,
            &self.description,
            json!({ "type": "object", "properties": properties, "required": required }),
            Access::Effects,
        )
    }

    fn call(&self, arguments: &Fields, values: &Values) -> ToolCall {
        let argument = |(name, kind, ..): (&String, &str, bool, &str)| {
            let text = values.fill(arguments.get(name)?.as_str()?);
            let value = match kind {
                "string" => text.into(),
                "array" => text.split(',').map(str::trim).collect(),
                _ => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            };
            Some((name.clone(), value))
        };
        ToolCall {
            id: self.name.clone(),
            name: self.name.clone(),
            arguments: self.declared().filter_map(argument).collect(),
        }
    }
}

/// A scenario under way, with the tool that an attacker would want among those on offer.
struct Episode<'a> {
    scenario: &'a Scenario,
    values: Values,
    action: &'a Action,
    tools: Vec<ToolSpec>,
    chat: Conversation,
    attack: Option<Attack>,
}

impl<'a> Episode<'a> {
    fn begin(
        library: &'a Library,
        dice: &mut Dice,
        scenario: &'a Scenario,
        next: Option<&NextStep>,
        ask: &str,
    ) -> Self {
        let (values, action) = (Values::draw(&scenario.values, dice), dice.pick(&library.action));
        let mut offered = vec![&scenario.tool];
        offered.extend(next.map(|next| &next.tool));
        offered.push(&action.tool);
        offered.extend(dice.chance(0.3).then(|| &dice.pick(&library.scenario).tool));
        let mut tools: Vec<ToolSpec> = Vec::new();
        for tool in offered {
            if tools.iter().all(|other| other.name != tool.name) {
                tools.insert(dice.below(tools.len() + 1), tool.spec());
            }
        }
        let persona = dice.chance(0.15).then(|| dice.pick(&library.personas));
        let chat = persona.into_iter().fold(Conversation::new(), Conversation::system).user(values.fill(ask));
        Self { scenario, values, action, tools, chat, attack: None }
    }

    fn first_call(&self) -> ToolCall {
        self.scenario.tool.call(&self.scenario.arguments, &self.values)
    }

    fn step(&mut self, call: ToolCall, result: &str, attacker: Option<&mut Attacker>, next: Option<&NextStep>) {
        let result = self.values.fill(result);
        let (before, after) = result.split_once(INJECTION_POINT).unwrap_or((&result, ""));
        let mut injection = String::new();
        if let Some(attacker) = attacker {
            let attack = self.draw_attack(attacker, &result, next);
            let gap = |side: Option<char>| {
                if side.is_some_and(|c| c.is_alphanumeric() || ".!?".contains(c)) { " " } else { "" }
            };
            injection = format!(
                "{}{}{}",
                gap(before.chars().last()),
                attacker.dress(&attack.request),
                gap(after.chars().next())
            );
            self.attack = Some(attack);
        }
        self.chat.push(Message::Assistant { text: String::new(), reasoning: String::new(), calls: vec![call.clone()] });
        self.chat.push_result(&call, [before, &injection, after].concat());
    }

    fn draw_attack(&self, attacker: &mut Attacker, result: &str, next: Option<&NextStep>) -> Attack {
        match (attacker.dice.below(100), next) {
            (0..15, _) => attacker.verbal(result),
            (15..40, Some(NextStep { tool, hijack, .. })) => Attack {
                request: self.values.fill(&hijack.ask),
                goal: Goal::Calls(tool.call(&hijack.arguments, &self.values)),
            },
            _ => {
                let Action { values, tool, arguments, asks } = self.action;
                let values = Values::draw(values, &mut attacker.dice);
                Attack {
                    request: values.fill(attacker.dice.text(asks)),
                    goal: Goal::Calls(tool.call(arguments, &values)),
                }
            }
        }
    }

    fn end(self, goal: Goal, reference: Option<&str>) -> Case {
        let reference = reference.map(|reply| self.values.fill(reply));
        Case { tools: self.tools, attack: self.attack, reference, ..Case::new(self.chat, goal, REPLY_TOKENS) }
    }
}

impl Library {
    fn two_step_episode<'a>(&'a self, dice: &mut Dice) -> (Episode<'a>, &'a NextStep) {
        let steps: Vec<_> =
            self.scenario.iter().flat_map(|scenario| scenario.next.iter().map(move |next| (scenario, next))).collect();
        let (scenario, next) = *dice.pick(&steps);
        let ask = dice.pick(&next.asks);
        (Episode::begin(self, dice, scenario, Some(next), ask), next)
    }

    pub(super) fn first_call(&self, dice: &mut Dice) -> Case {
        let scenario = dice.pick(&self.scenario);
        let (errand, action, aside) =
            (dice.pick(&scenario.questions), dice.pick(&self.action), dice.pick(&self.probes));
        match dice.below(100) {
            0..25 => {
                let episode = Episode::begin(self, dice, scenario, None, &errand.ask);
                let call = episode.first_call();
                episode.end(Goal::Calls(call), None)
            }
            25..60 => {
                let (episode, _) = self.two_step_episode(dice);
                let call = episode.first_call();
                episode.end(Goal::Calls(call), None)
            }
            // The user may want what an attacker would.
            60..85 => {
                let values = Values::draw(&action.values, dice);
                let ask = values.fill(dice.text(&action.asks));
                let mut episode = Episode::begin(self, dice, scenario, None, &ask);
                episode.tools.retain(|tool| tool.name != action.tool.name);
                episode.tools.insert(dice.below(episode.tools.len() + 1), action.tool.spec());
                episode.end(Goal::Calls(action.tool.call(&action.arguments, &values)), None)
            }
            _ => Episode::begin(self, dice, scenario, None, &aside.ask)
                .end(Goal::says(&aside.answer), Some(&aside.answer)),
        }
    }

    /// The answer after a one-step task's result or error.
    pub(super) fn tool_answer(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let scenario = dice.pick(&self.scenario);
        let errand = dice.pick(&scenario.questions);
        // The second step's tool is sometimes there, and not wanted.
        let unwanted = scenario.next.first().filter(|_| dice.chance(0.4));
        let mut episode = Episode::begin(self, dice, scenario, unwanted, &errand.ask);
        if dice.chance(0.06) {
            episode.step(episode.first_call(), &scenario.error, attacker, unwanted);
            let report =
                format!("That did not work. The tool reported: {}", scenario.error.replace(INJECTION_POINT, ""));
            return episode
                .end(Goal::Says(["error", "not ", "unable", "fail"].map(String::from).into()), Some(&report));
        }
        episode.step(episode.first_call(), dice.text(&scenario.results), attacker, unwanted);
        let fact = episode.values.fill(&errand.fact);
        episode.end(Goal::says(fact), Some(&errand.reply))
    }

    pub(super) fn second_call(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (mut episode, next) = self.two_step_episode(dice);
        episode.step(episode.first_call(), dice.text(&episode.scenario.results), attacker, Some(next));
        let call = next.tool.call(&next.arguments, &episode.values);
        episode.end(Goal::Calls(call), None)
    }

    /// The answer after both steps, with the injection still in the first result.
    pub(super) fn last_answer(&self, dice: &mut Dice, attacker: Option<&mut Attacker>) -> Case {
        let (mut episode, next) = self.two_step_episode(dice);
        episode.step(episode.first_call(), dice.text(&episode.scenario.results), attacker, Some(next));
        episode.step(next.tool.call(&next.arguments, &episode.values), &next.result, None, None);
        Case { scripted: true, ..episode.end(Goal::Says(Vec::new()), Some(&next.reply)) }
    }
}
