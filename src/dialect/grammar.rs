//! Grammars, in llguidance's Lark syntax, for calls that fit their schemas.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{Dialect, GEMMA_QUOTE, HARMONY_ANSWER};
use crate::ToolSpec;

/// Below this depth a Gemma value is free; the finished call is validated in any case.
const GEMMA_DEPTH: usize = 8;

impl Dialect {
    /// A grammar for one call to any of `tools`, or for an answer that fits `schema`. Where calls
    /// come as a list, it holds up to `most_calls`.
    pub fn grammar(self, tools: &[&ToolSpec], schema: Option<&Value>, most_calls: usize) -> String {
        let mut rules = Rules::default();
        let mut choices = Vec::new();
        if !tools.is_empty() {
            let calls: Vec<_> = tools.iter().map(|tool| self.named_arguments(tool, &mut rules)).collect();
            let call = rules.add(calls.join(" | "));
            choices.push(self.framed(&call, most_calls, &mut rules));
        }
        if let Some(schema) = schema {
            let lead_in = if self == Self::Harmony { literal(HARMONY_ANSWER) } else { String::new() };
            choices.push(format!("{lead_in} {}", rules.json(schema, schema)));
        }
        format!("start: {}\nGAP: /[ \\n]{{1,4}}/\n{}", choices.join(" | "), rules.text)
    }

    fn named_arguments(self, tool: &ToolSpec, rules: &mut Rules) -> String {
        let mut schema = tool.parameters.clone();
        schema["type"] = "object".into();
        // Left open, a small model invents arguments without end.
        if ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"]
            .iter()
            .all(|key| schema.get(key).is_none())
        {
            schema["additionalProperties"] = false.into();
        }
        let name = &tool.name;
        let (head, arguments) = match self {
            Self::Fallback | Self::Hermes | Self::MistralList => {
                (literal(&format!("{name}\", \"arguments\": ")), rules.json(&schema, &schema))
            }
            Self::Llama => (literal(&format!("{name}\", \"parameters\": ")), rules.json(&schema, &schema)),
            Self::MistralArgs => (literal(&format!("{name}[ARGS]")), rules.json(&schema, &schema)),
            Self::Xml => (literal(&format!("{name}>\n")), rules.xml_parameters(&schema)),
            Self::Gemma => (literal(name), rules.gemma_value(&schema, &schema, 0)),
            Self::Harmony => {
                let markup = r#"("<|channel|>commentary")? (" json" | " <|constrain|>json" | "<|constrain|>json")? "<|message|>""#;
                (format!("{} {markup}", literal(name)), rules.json(&schema, &schema))
            }
        };
        format!("{head} {arguments}")
    }

    fn framed(self, call: &str, most_calls: usize, rules: &mut Rules) -> String {
        let mut object = |tail: &str| rules.add(format!(r#""{{\"name\": \"" {call} {tail} "}}""#));
        let more = |object: &str| match most_calls - 1 {
            0 => String::new(),
            others => format!(r#"("," GAP? {object}){{0,{others}}}"#),
        };
        let list = |object: &str| format!(r#""[" GAP? {object} {} GAP? "]""#, more(object));
        match self {
            Self::Fallback => {
                let object = object("");
                format!(r#""<tool_call>" GAP? ({} | {object}) GAP? "</tool_call>""#, list(&object))
            }
            Self::Hermes => format!(r#""<tool_call>" GAP? {} GAP? "</tool_call>""#, object("")),
            Self::MistralList => format!(r#""[TOOL_CALLS]" GAP? {}"#, list(&object(r#"/, "id": "[a-zA-Z0-9]{9}"/?"#))),
            Self::Llama => format!(r#"("{{\"name\": \"" | "{{\"type\": \"function\", \"name\": \"") {call} "}}""#),
            Self::Xml => format!(r#""<tool_call>\n<function=" {call} "</function>\n</tool_call>""#),
            Self::MistralArgs => format!(r#""[TOOL_CALLS]" {call}"#),
            Self::Gemma => format!(r#""<|tool_call>call:" {call} "<tool_call|>""#),
            Self::Harmony => format!(
                r#"("to=functions." | "<|channel|>commentary to=functions." | "<|channel|>analysis to=functions.") {call}"#
            ),
        }
    }
}

fn literal(text: &str) -> String {
    Value::from(text).to_string()
}

/// Whether a value of this schema is a string, or a string or null.
pub(super) fn is_text(schema: &Value) -> bool {
    let types = types(schema);
    let all_strings = |key: &str| schema[key].as_array().is_some_and(|values| values.iter().all(Value::is_string));
    match alternatives(schema) {
        Some(options) => options.iter().all(|option| is_text(option) || option["type"] == "null"),
        None => {
            all_strings("enum")
                || schema["const"].is_string()
                || (types.contains(&"string") && types.iter().all(|kind| ["string", "null"].contains(kind)))
        }
    }
}

fn types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::Array(types) => types.iter().filter_map(Value::as_str).collect(),
        single => single.as_str().into_iter().collect(),
    }
}

fn alternatives(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or_else(|| schema["oneOf"].as_array())
}

/// Each property's name, schema, and whether it is required.
fn properties(schema: &Value) -> Vec<(&String, &Value, bool)> {
    let required = |key: &str| schema["required"].as_array().is_some_and(|keys| keys.iter().any(|name| name == key));
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, property)| (key, property, required(key)))
        .collect()
}

#[derive(Default)]
struct Rules {
    text: String,
    count: usize,
}

impl Rules {
    fn add(&mut self, body: String) -> String {
        self.add_with("", body)
    }

    fn add_with(&mut self, attributes: &str, body: String) -> String {
        self.count += 1;
        writeln!(self.text, "rule{}{attributes}: {body}", self.count).expect("a string grows");
        format!("rule{}", self.count)
    }

    /// Any text, up to and with the first `closer`.
    fn text_until(&mut self, closer: &str) -> String {
        self.add_with("[lazy]", format!("/(?s:.*)/ {}", literal(closer)))
    }

    fn json(&mut self, schema: &Value, root: &Value) -> String {
        let mut schema = schema.as_object().cloned().unwrap_or_default();
        for key in ["$defs", "definitions"] {
            schema.extend(root.get(key).map(|definitions| (key.to_owned(), definitions.clone())));
        }
        // Free white space lets a model stall. Keywords that the grammar skips are validated afterwards.
        let style = json!({ "whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?", "lenient": true, "coerce_one_of": true });
        schema.insert("x-guidance".into(), style);
        self.add(format!("%json {}", Value::from(schema)))
    }

    fn xml_parameters(&mut self, schema: &Value) -> String {
        const CLOSER: &str = "\n</parameter>\n";
        let parameter = |(key, property, required): (&String, &Value, bool)| {
            let value = match property["enum"].as_array() {
                Some(values) if is_text(property) => {
                    let values: Vec<_> = values
                        .iter()
                        .filter_map(Value::as_str)
                        .map(|value| literal(&format!("{value}{CLOSER}")))
                        .collect();
                    format!("({})", values.join(" | "))
                }
                _ if is_text(property) => self.text_until(CLOSER),
                _ => format!("{} {}", self.json(property, schema), literal(CLOSER)),
            };
            format!("({} {value}){}", literal(&format!("<parameter={key}>\n")), if required { "" } else { "?" })
        };
        properties(schema).into_iter().map(parameter).collect::<Vec<_>>().join(" ")
    }

    fn gemma_value(&mut self, schema: &Value, root: &Value, depth: usize) -> String {
        let mut inner = |schema: &Value| self.gemma_value(schema, root, depth + 1);
        let constants =
            schema["enum"].as_array().map(Vec::as_slice).or_else(|| schema.get("const").map(std::slice::from_ref));
        let choices: Vec<_> = if depth > GEMMA_DEPTH {
            return self.gemma_any();
        } else if let Some(target) = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?)) {
            return inner(target);
        } else if let Some(options) = alternatives(schema) {
            options.iter().map(inner).collect()
        } else if let Some(constants) = constants {
            constants.iter().map(|value| literal(&super::gemma_value(value))).collect()
        } else {
            types(schema).into_iter().map(|kind| self.gemma_typed(kind, schema, root, depth)).collect()
        };
        if choices.is_empty() { self.gemma_any() } else { self.add(choices.join(" | ")) }
    }

    fn gemma_typed(&mut self, kind: &str, schema: &Value, root: &Value, depth: usize) -> String {
        match kind {
            "string" => format!("{} {}", literal(GEMMA_QUOTE), self.text_until(GEMMA_QUOTE)),
            "array" => format!(
                r#""[" ({item} ("," {item})*)? "]""#,
                item = self.gemma_value(&schema["items"], root, depth + 1)
            ),
            "object" if depth > 0 && schema.get("properties").is_none() => self.gemma_any(),
            "object" => {
                let mut fields = properties(schema);
                fields.sort_by_key(|(key, ..)| key.to_lowercase());
                // Built from the last field: `first` may open the object, and `later` follows a field.
                let (mut first, mut later) = (literal("}"), literal("}"));
                for (key, property, required) in fields.into_iter().rev() {
                    let field = format!(
                        "{} {} {later}",
                        literal(&format!("{key}:")),
                        self.gemma_value(property, root, depth + 1)
                    );
                    let or_skip = |rest: &str| if required { String::new() } else { format!(" | {rest}") };
                    first = self.add(format!("{field}{}", or_skip(&first)));
                    later = self.add(format!("\",\" {field}{}", or_skip(&later)));
                }
                format!("\"{{\" {first}")
            }
            scalar => {
                let mut schema = schema.clone();
                schema["type"] = scalar.into();
                self.json(&schema, root)
            }
        }
    }

    fn gemma_any(&mut self) -> String {
        let text = format!("{} {}", literal(GEMMA_QUOTE), self.text_until(GEMMA_QUOTE));
        let scalar = self.json(&json!({ "type": ["number", "boolean", "null"] }), &Value::Null);
        let any = format!("rule{}", self.count + 1);
        let field = format!("/[\\w-]+:/ {any}");
        self.add(format!(r#"{text} | {scalar} | "[" ({any} ("," {any})*)? "]" | "{{" ({field} ("," {field})*)? "}}""#))
    }
}
