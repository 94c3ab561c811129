//! What a template can do, found by rendering samples and never by the model's name.

use serde_json::{Value, json};

use super::template::Template;
use crate::dialect::{Dialect, Thinking};

pub(crate) struct Profile {
    pub dialect: Dialect,
    pub thinking: Option<&'static Thinking>,
    /// Whether it writes out `tool_calls` itself.
    pub(super) renders_calls: bool,
    /// Whether one assistant message can hold several.
    pub(super) several_calls: bool,
}

impl Profile {
    pub(super) fn probe(template: &Template, source: &str) -> Self {
        let sample = |calls: &[&str]| {
            let id = |index: usize| format!("call0000{index}");
            let call = |(index, argument)| json!({ "type": "function", "id": id(index), "function": { "name": "probe", "arguments": { "key": argument } } });
            let mut messages = vec![
                json!({ "role": "user", "content": "Hello" }),
                json!({ "role": "assistant", "content": "", "tool_calls": calls.iter().enumerate().map(call).collect::<Value>() }),
            ];
            messages.extend((0..calls.len()).map(|index| {
                json!({ "role": "tool", "tool_call_id": id(index), "name": "probe", "content": "PROBE_RESULT" })
            }));
            let parameters = json!({ "type": "object", "properties": { "key": { "type": "string", "description": "A key" } }, "required": ["key"] });
            let tool = json!({ "type": "function", "function": { "name": "probe", "description": "PROBE_TOOL", "parameters": parameters } });
            template.render(&messages, &[tool], None).unwrap_or_default()
        };

        let one = sample(&["PROBE_FIRST"]);
        let has_tools = one.contains("PROBE_TOOL") && one.contains("PROBE_RESULT");
        let renders_calls = one.contains("PROBE_FIRST");
        let dialect = has_tools.then(|| Dialect::recognise(&one, renders_calls)).flatten().unwrap_or(Dialect::Fallback);
        let renders_calls = renders_calls && dialect != Dialect::Fallback;
        let several_calls = !renders_calls || sample(&["PROBE_FIRST", "PROBE_SECOND"]).contains("PROBE_SECOND");
        Self { dialect, thinking: Thinking::recognise(source), renders_calls, several_calls }
    }
}
