//! Reads calls out of text.

use serde_json::{Map, Value};

use super::{Dialect, GEMMA_QUOTE};
use crate::ToolSpec;
use crate::json::leading_value;

/// As deep as `serde_json` goes.
const MAX_DEPTH: usize = 128;

impl Dialect {
    /// The names and arguments in `text`, which starts with one of this dialect's openers.
    pub fn parse(self, text: &str, tools: &[ToolSpec]) -> Option<Vec<(String, Value)>> {
        let after = |marker: &str| text.split_once(marker).map(|(_, rest)| rest.trim_start());
        let named = |marker: &str| {
            let rest = after(marker)?;
            let (name, rest) = rest.split_at(rest.find(['>', '<', '[', '{', ' '])?);
            let tool = tools.iter().find(|tool| tool.name == name)?;
            Some(vec![(name.to_owned(), arguments_after_name(rest, &tool.parameters)?)])
        };
        match self {
            Self::Fallback | Self::Hermes => json_calls(after("<tool_call>")?),
            Self::MistralList => json_calls(after("[TOOL_CALLS]")?),
            Self::Llama => json_calls(text),
            Self::Xml => named("<function="),
            Self::MistralArgs => named("[TOOL_CALLS]"),
            Self::Gemma => named("call:"),
            Self::Harmony => named("functions."),
        }
    }
}

fn json_calls(text: &str) -> Option<Vec<(String, Value)>> {
    let call = |call: &Value| {
        let arguments = call.get("arguments").or_else(|| call.get("parameters"))?;
        Some((call.get("name")?.as_str()?.to_owned(), arguments.clone()))
    };
    match leading_value(text)?.0 {
        Value::Array(calls) => calls.iter().map(call).collect(),
        single => Some(vec![call(&single)?]),
    }
}

/// The arguments that closely follow a tool's name, in any dialect.
pub(crate) fn arguments_after_name(text: &str, schema: &Value) -> Option<Value> {
    /// Longer than any dialect's markup between a name and its arguments.
    const GAP: usize = 96;
    if let Some(body) = text.strip_prefix('>').map(str::trim_start)
        && (body.starts_with("<parameter=") || body.starts_with("</function>"))
    {
        return xml_arguments(body, schema);
    }
    let object = &text[text[..text.floor_char_boundary(GAP)].find('{')?..];
    leading_value(object).or_else(|| gemma_value(object, 0)).map(|(value, _)| value)
}

fn xml_arguments(mut text: &str, schema: &Value) -> Option<Value> {
    let mut arguments = Map::new();
    while let Some(rest) = text.trim_start().strip_prefix("<parameter=") {
        let (key, rest) = rest.split_once('>')?;
        let (body, rest) = rest.split_once("</parameter>")?;
        let body = body.strip_prefix('\n').unwrap_or(body);
        let body = body.strip_suffix('\n').unwrap_or(body);
        let property = &schema["properties"][key];
        // Only the schema tells the string "12" from the number.
        let parsed = serde_json::from_str(body).ok().filter(|value: &Value| {
            !super::grammar::is_text(property) || (value.is_null() && property["type"] != "string")
        });
        arguments.insert(key.to_owned(), parsed.unwrap_or_else(|| body.into()));
        text = rest;
    }
    Some(arguments.into())
}

fn gemma_value(text: &str, depth: usize) -> Option<(Value, &str)> {
    let text = text.trim_start();
    if depth > MAX_DEPTH {
        None
    } else if let Some(rest) = text.strip_prefix(GEMMA_QUOTE) {
        rest.split_once(GEMMA_QUOTE).map(|(string, rest)| (string.into(), rest))
    } else if let Some(rest) = text.strip_prefix('[') {
        let (items, rest) = separated(rest, ']', |item| gemma_value(item, depth + 1))?;
        Some((items.into(), rest))
    } else if let Some(rest) = text.strip_prefix('{') {
        let (fields, rest) = separated(rest, '}', |field| {
            let (key, value) = field.split_once(':')?;
            let (value, rest) = gemma_value(value, depth + 1)?;
            Some(((key.trim().to_owned(), value), rest))
        })?;
        Some((fields.into_iter().collect(), rest))
    } else {
        leading_value(text)
    }
}

fn separated<'a, T>(
    mut text: &'a str,
    closer: char,
    item: impl Fn(&'a str) -> Option<(T, &'a str)>,
) -> Option<(Vec<T>, &'a str)> {
    let mut items = Vec::new();
    loop {
        if let Some(rest) = text.trim_start().strip_prefix(closer) {
            return Some((items, rest));
        }
        let (next, rest) = item(text)?;
        items.push(next);
        text = rest.trim_start().strip_prefix(',').unwrap_or(rest);
    }
}
