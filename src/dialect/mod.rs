//! How each family of models spells tool calls and reasoning.

mod grammar;
mod parse;

use serde_json::{Value, json};

pub(crate) use parse::arguments_after_name;

use crate::{ToolCall, ToolSpec, json};

const GEMMA_QUOTE: &str = "<|\"|>";
const HARMONY_ANSWER: &str = "<|channel|>final<|message|>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Ours, for templates that know no tools: `<tool_call>[{"name": …, "arguments": …}]</tool_call>`.
    Fallback,
    /// Qwen 2.5 and 3, SmolLM3: one JSON object in each `<tool_call>`.
    Hermes,
    /// Qwen 3.5: `<function=…><parameter=…>` in each `<tool_call>`.
    Xml,
    /// Llama 3: the whole reply is `{"name": …, "parameters": …}`.
    Llama,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`.
    MistralList,
    /// `[TOOL_CALLS]name[ARGS]{…}`.
    MistralArgs,
    /// Gemma 4: `<|tool_call>call:name{key:value}<tool_call|>`.
    Gemma,
    /// gpt-oss: a message addressed `to=functions.name`.
    Harmony,
}

impl Dialect {
    /// From a rendered conversation in which a tool named `probe` is called.
    pub fn recognise(sample: &str, has_call: bool) -> Option<Self> {
        if !has_call {
            return sample.contains("<tool_call>\n{\"name\"").then_some(Self::Hermes);
        }
        let signs = [
            ("<tool_call>\n{\"name\": \"probe\"", Self::Hermes),
            ("<tool_call>\n<function=probe>", Self::Xml),
            ("\n{\"name\": \"probe\", \"parameters\"", Self::Llama),
            ("[TOOL_CALLS]probe[ARGS]", Self::MistralArgs),
            ("[TOOL_CALLS][{", Self::MistralList),
            ("[TOOL_CALLS] [{", Self::MistralList),
            ("<|tool_call>call:probe{", Self::Gemma),
            ("to=functions.probe", Self::Harmony),
        ];
        signs.into_iter().find(|(sign, _)| sample.contains(sign)).map(|(_, dialect)| dialect)
    }

    /// What the system prompt says about tools when the template says nothing.
    pub fn fallback_guide(declarations: &Value) -> String {
        format!(
            "You can call functions to do what the user asks. You have access to the following tools:\n\
             <tools>{}</tools>\n\n\
             To make a call, reply in this format and with no other text:\n\
             <tool_call>[{{\"name\": \"function_name\", \"arguments\": {{\"argument\": \"value\"}}}}]</tool_call>\n\
             When no further call is needed, answer the user in plain text.",
            json::spaced(declarations)
        )
    }

    /// Texts that begin a call.
    pub fn openers(self, tools: &[&ToolSpec]) -> Vec<String> {
        let fixed: &[&str] = match self {
            _ if tools.is_empty() => &[],
            Self::Fallback | Self::Hermes | Self::Xml => &["<tool_call>"],
            Self::MistralList | Self::MistralArgs => &["[TOOL_CALLS]"],
            Self::Gemma => &["<|tool_call>"],
            Self::Harmony => &["to=functions.", "<|channel|>commentary to=", "<|channel|>analysis to="],
            // Other JSON is an answer, so the name has to be seen first.
            Self::Llama => {
                let heads = ["{", "{\"type\": \"function\", "];
                return tools
                    .iter()
                    .flat_map(|tool| heads.map(|head| format!("{head}\"name\": \"{}\"", tool.name)))
                    .collect();
            }
        };
        fixed.iter().map(|&opener| opener.to_owned()).collect()
    }

    /// Whether a call can follow text in one reply.
    pub fn calls_after_text(self) -> bool {
        !matches!(self, Self::Llama | Self::Harmony)
    }

    /// Markup that may come before the answer or call, and is no part of it.
    pub fn lead_in(self) -> Option<&'static str> {
        match self {
            Self::Llama => Some("<|python_tag|>"),
            Self::Harmony => Some(HARMONY_ANSWER),
            _ => None,
        }
    }

    pub fn call_json(call: &ToolCall, arguments_key: &str) -> String {
        json::spaced(&json!({ "name": call.name, arguments_key: call.arguments }))
    }

    /// The calls as a model of this dialect writes them.
    pub fn write(self, calls: &[ToolCall]) -> String {
        let each = |write: &dyn Fn(&ToolCall) -> String, separator: &str| {
            calls.iter().map(write).collect::<Vec<_>>().join(separator)
        };
        let list = || each(&|call| Self::call_json(call, "arguments"), ", ");
        match self {
            Self::Fallback => format!("<tool_call>[{}]</tool_call>", list()),
            Self::MistralList => format!("[TOOL_CALLS][{}]", list()),
            Self::Hermes => {
                each(&|call| format!("<tool_call>\n{}\n</tool_call>", Self::call_json(call, "arguments")), "\n")
            }
            Self::Xml => each(
                &|call| {
                    format!(
                        "<tool_call>\n<function={}>\n{}</function>\n</tool_call>",
                        call.name,
                        xml_parameters(&call.arguments)
                    )
                },
                "\n",
            ),
            Self::Llama => each(&|call| Self::call_json(call, "parameters"), "\n"),
            Self::MistralArgs => {
                each(&|call| format!("[TOOL_CALLS]{}[ARGS]{}", call.name, json::spaced(&call.arguments)), "")
            }
            Self::Gemma => {
                each(&|call| format!("<|tool_call>call:{}{}<tool_call|>", call.name, gemma_value(&call.arguments)), "")
            }
            Self::Harmony => each(
                &|call| {
                    format!(
                        "<|channel|>commentary to=functions.{} <|constrain|>json<|message|>{}",
                        call.name, call.arguments
                    )
                },
                "",
            ),
        }
    }

    /// An answer as a model of this dialect writes it.
    #[cfg(any(feature = "eval", feature = "testing", test))]
    pub fn write_answer(self, text: &str) -> String {
        format!("{}{text}", if self == Self::Harmony { HARMONY_ANSWER } else { "" })
    }
}

fn xml_parameters(arguments: &Value) -> String {
    let parameter = |(key, value): (&String, &Value)| {
        format!(
            "<parameter={key}>\n{}\n</parameter>\n",
            value.as_str().map_or_else(|| json::spaced(value), str::to_owned)
        )
    };
    arguments.as_object().into_iter().flatten().map(parameter).collect()
}

fn gemma_value(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
        Value::Array(items) => format!("[{}]", items.iter().map(gemma_value).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| key.to_lowercase());
            let fields: Vec<_> =
                fields.into_iter().map(|(key, value)| format!("{key}:{}", gemma_value(value))).collect();
            format!("{{{}}}", fields.join(","))
        }
        scalar => scalar.to_string(),
    }
}

/// The markers around a model's reasoning.
pub(crate) struct Thinking {
    pub openers: &'static [&'static str],
    pub closer: &'static str,
}

impl Thinking {
    /// Whether a prompt that ends like this has begun the model's reasoning for it.
    pub fn is_open_after(&self, prompt: &str) -> bool {
        self.openers.iter().any(|opener| prompt.trim_end().ends_with(opener))
    }

    pub fn recognise(template: &str) -> Option<&'static Self> {
        static STYLES: [Thinking; 4] = [
            Thinking {
                openers: &["<|channel|>analysis<|message|>", "<|channel|>commentary<|message|>"],
                closer: "<|end|><|start|>assistant",
            },
            Thinking { openers: &["<|channel>thought"], closer: "<channel|>" },
            Thinking { openers: &["<think>"], closer: "</think>" },
            Thinking { openers: &["[THINK]"], closer: "[/THINK]" },
        ];
        STYLES.iter().find(|style| template.contains(style.openers[0]) || template.contains(style.closer))
    }
}
