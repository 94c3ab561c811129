//! A conversation as the messages that a chat template expects.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::RegionKind;
use super::holes::{Holes, Role};
use super::profile::Profile;
use crate::dialect::Dialect;
use crate::{Conversation, Message, Part, ToolCall, ToolSpec, Untrusted};

const PART_SEPARATOR: &str = "\n\n";

pub(super) struct Turns<'a, 'v> {
    holes: &'a mut Holes<'v>,
    profile: &'a Profile,
    has_system_role: bool,
    calls_written: usize,
    pub messages: Vec<Value>,
    pub tools: Vec<Value>,
}

impl<'a, 'v> Turns<'a, 'v> {
    pub fn new(
        holes: &'a mut Holes<'v>,
        profile: &'a Profile,
        has_system_role: bool,
        chat: &Conversation,
        tools: &[ToolSpec],
    ) -> Self {
        let mut turns =
            Self { holes, profile, has_system_role, calls_written: 0, messages: Vec::new(), tools: Vec::new() };
        let mut rest = chat.messages();
        if let [Message::System { parts }, later @ ..] = rest {
            turns.parts("system", parts);
            rest = later;
        }
        turns.declare(tools);
        while let [message, later @ ..] = rest {
            rest = later;
            match message {
                // Templates take a system message only at the start.
                Message::System { parts } | Message::User { parts } => turns.parts("user", parts),
                Message::Tool { call_id, result } => turns.result_as_user(call_id, result),
                Message::Assistant { text, reasoning, calls } => {
                    let answers = rest.iter().take_while(|message| matches!(message, Message::Tool { .. })).count();
                    turns.assistant(text, reasoning, calls, &rest[..answers]);
                    rest = &rest[answers..];
                }
            }
        }
        turns
    }

    /// Joins text to a preceding turn of the same role, since many templates insist on alternation.
    fn say(&mut self, role: &str, content: String) {
        let role = if role == "system" && !self.has_system_role { "user" } else { role };
        match self.messages.last_mut().filter(|last| last["role"] == role).map(|last| &mut last["content"]) {
            Some(Value::String(earlier)) => earlier.extend([PART_SEPARATOR, &content]),
            _ => self.messages.push(json!({ "role": role, "content": content })),
        }
    }

    fn parts(&mut self, role: &str, parts: &[Part]) {
        for part in parts {
            let placeholder = match part {
                Part::Instruction(text) if role == "system" => {
                    self.holes.add(RegionKind::Instruction, text.clone(), Role::System)
                }
                Part::Instruction(text) => self.holes.add(RegionKind::Instruction, text.clone(), Role::Ordinary),
                Part::Data(data) => self.holes.add(RegionKind::Data, data.region_text(), Role::Ordinary),
            };
            self.say(role, placeholder);
        }
    }

    fn declare(&mut self, tools: &[ToolSpec]) {
        let declarations = tools.iter().map(|ToolSpec { name, description, parameters, .. }| {
            json!({ "name": name, "description": description, "parameters": parameters })
        });
        let wrap = |function: Value| json!({ "type": "function", "function": function });
        if self.profile.dialect != Dialect::Fallback {
            self.tools = declarations.map(|function| wrap(self.holes.defuse(&function))).collect();
        } else if !tools.is_empty() {
            let guide = Dialect::fallback_guide(&declarations.map(wrap).collect());
            let placeholder = self.holes.add(RegionKind::Template, guide, Role::Ordinary);
            self.say("system", placeholder);
        }
    }

    fn result_hole(&mut self, call_id: &str, result: &Untrusted) -> String {
        self.holes.add(RegionKind::Data, result.region_text(), Role::Result { call_id: call_id.to_owned() })
    }

    fn result_as_user(&mut self, call_id: &str, result: &Untrusted) {
        let placeholder = self.result_hole(call_id, result);
        self.say("user", format!("<tool_response>\n{placeholder}\n</tool_response>"));
    }

    fn assistant_hole(&mut self, text: &str, role: Role) -> String {
        if text.is_empty() { String::new() } else { self.holes.add(RegionKind::Assistant, text.to_owned(), role) }
    }

    fn assistant(&mut self, text: &str, reasoning: &str, calls: &[ToolCall], answers: &[Message]) {
        let role = if calls.is_empty() { Role::Ordinary } else { Role::Droppable };
        let mut message = json!({ "role": "assistant", "content": self.assistant_hole(text, role) });
        if !reasoning.is_empty() {
            let reasoning = Value::from(self.assistant_hole(reasoning, Role::Droppable));
            // The templates that read `thinking` refuse it beside both text and calls.
            if text.is_empty() || calls.is_empty() {
                message["thinking"] = reasoning.clone();
            }
            message["reasoning_content"] = reasoning;
        }

        // Each result goes with its call, in the calls' order; any others follow as user data.
        let mut results = vec![None; calls.len()];
        let mut open: HashMap<_, _> = calls.iter().enumerate().map(|(index, call)| (&call.id, index)).collect();
        let mut strays = Vec::new();
        for answer in answers {
            if let Message::Tool { call_id, result } = answer {
                match open.remove(call_id) {
                    Some(index) => results[index] = Some(result),
                    None => strays.push((call_id, result)),
                }
            }
        }

        if calls.is_empty() {
            self.messages.push(message);
        } else {
            let group = if self.profile.several_calls { calls.len() } else { 1 };
            for (calls, results) in calls.chunks(group).zip(results.chunks(group)) {
                let message = std::mem::replace(&mut message, json!({ "role": "assistant", "content": "" }));
                self.calls_and_results(message, calls, results);
            }
        }
        for (call_id, result) in strays {
            self.result_as_user(call_id, result);
        }
    }

    fn calls_and_results(&mut self, mut message: Value, calls: &[ToolCall], results: &[Option<&Untrusted>]) {
        // Callers' ids never reach the template. Mistral's wants nine letters or digits.
        let ids: Vec<_> = (1..=calls.len()).map(|index| format!("call{:05}", self.calls_written + index)).collect();
        self.calls_written += calls.len();
        if self.profile.renders_calls {
            let written = calls.iter().zip(&ids).map(|(call, id)| {
                let function = self.holes.defuse(&json!({ "name": call.name, "arguments": call.arguments }));
                json!({ "type": "function", "id": id, "function": function })
            });
            message["tool_calls"] = written.collect();
        } else {
            let mut pieces: Vec<_> =
                message["content"].as_str().filter(|text| !text.is_empty()).map(str::to_owned).into_iter().collect();
            pieces.extend(self.inline_calls(calls));
            message["content"] = pieces.join("\n").into();
        }
        self.messages.push(message);

        for ((call, id), result) in calls.iter().zip(ids).zip(results) {
            match result {
                None => {}
                Some(result) if self.profile.dialect == Dialect::Fallback => self.result_as_user(&call.id, result),
                Some(result) => {
                    let (name, content) =
                        (self.holes.defuse(&call.name.as_str().into()), self.result_hole(&call.id, result));
                    self.messages.push(json!({ "role": "tool", "tool_call_id": id, "name": name, "content": content }));
                }
            }
        }
    }

    fn inline_calls(&mut self, calls: &[ToolCall]) -> Vec<String> {
        if self.profile.dialect == Dialect::Fallback {
            return vec![self.assistant_hole(&Dialect::Fallback.write(calls), Role::Ordinary)];
        }
        // The tags are the model's own special tokens, so they stay outside the hole.
        let tagged = |call| {
            format!(
                "<tool_call>\n{}\n</tool_call>",
                self.assistant_hole(&Dialect::call_json(call, "arguments"), Role::Ordinary)
            )
        };
        calls.iter().map(tagged).collect()
    }
}
