//! OpenAI's request as a conversation and options.

mod messages;
mod tools;
mod unsupported;

use axum::http::StatusCode;
use ltbd::{Conversation, Options, Sampling};
use ltbd_adapter::Guarded;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Marker;
use crate::refusal::Refusal;

/// Schemas are compiled, and arguments rendered, by recursion.
const DEEPEST_JSON: usize = 64;
/// Each stop string is looked for after every token, on the thread that all requests share.
const MOST_STOPS: usize = 64;
const LONGEST_STOP: usize = 256;

pub(crate) struct Job {
    pub chat: Conversation,
    pub options: Options,
    pub delivery: Delivery,
}

/// How the client wants its reply.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub streamed: bool,
    pub usage_chunk: bool,
    pub most_calls: usize,
}

/// Clients send `null` for what they leave unset, so nearly everything is an `Option`.
#[derive(Deserialize)]
struct Request {
    messages: Vec<messages::Message>,
    documents: Option<Vec<messages::Document>>,
    tools: Option<Vec<tools::Tool>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    stop: Option<Stop>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    seed: Option<i64>,
    reasoning_effort: Option<String>,
    chat_template_kwargs: Option<TemplateArguments>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject { schema: Option<Value> },
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TemplateArguments {
    enable_thinking: Option<bool>,
}

pub(crate) fn translate(body: &[u8], guarded: &Guarded, markers: &[Marker]) -> Result<Job, Refusal> {
    let malformed = |problem: String| Refusal::new(StatusCode::BAD_REQUEST, "invalid_json", problem);
    let body = parse_json(body).map_err(|problem| malformed(format!("the body is not usable JSON: {problem}")))?;
    unsupported::refuse(body.as_object().ok_or_else(|| malformed("the body must be a JSON object".into()))?)?;
    let request: Request = serde_path_to_error::deserialize(body).map_err(|cause| match cause.path().iter().len() {
        0 => malformed(cause.inner().to_string()),
        _ => Refusal::invalid(&cause.path().to_string(), cause.inner().to_string()),
    })?;
    request.into_job(guarded, markers)
}

fn parse_json(text: &[u8]) -> Result<Value, String> {
    let value = serde_json::from_slice(text).map_err(|cause| cause.to_string())?;
    if depth(&value) > DEEPEST_JSON { Err(format!("it is nested more than {DEEPEST_JSON} deep")) } else { Ok(value) }
}

/// `serde_json` has already bounded this recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Request {
    fn into_job(self, guarded: &Guarded, markers: &[Marker]) -> Result<Job, Refusal> {
        let thinking = self.chat_template_kwargs.as_ref().and_then(|arguments| arguments.enable_thinking);
        let options = Options {
            sampling: self.sampling(),
            // Clients of llama.cpp send -1 for no limit.
            max_tokens: self.max_completion_tokens.or(self.max_tokens).filter(|&limit| limit != -1).map(count),
            stop: self.stop.map_or(Ok(Vec::new()), Stop::into_strings)?,
            tool_choice: tools::choice(self.tool_choice)?,
            schema: self.response_format.and_then(ResponseFormat::into_schema),
            reasoning: thinking.or(self.reasoning_effort.map(|effort| effort != "none")),
            // The client owns the history, so it has to hear that it no longer fits.
            keep_results_whole: true,
            ..guarded.options(tools::declarations(self.tools.unwrap_or_default())?)
        };
        let delivery = Delivery {
            streamed: self.stream == Some(true),
            usage_chunk: self.stream_options.is_some_and(|options| options.include_usage == Some(true)),
            most_calls: if self.parallel_tool_calls == Some(false) { 1 } else { usize::MAX },
        };
        let chat = messages::conversation(self.messages, self.documents.unwrap_or_default(), markers)?;
        Ok(Job { chat, options, delivery })
    }

    fn sampling(&self) -> Sampling {
        let usual = Sampling::default();
        Sampling {
            temperature: self.temperature.unwrap_or(usual.temperature),
            top_k: self.top_k.map_or(usual.top_k, count),
            top_p: self.top_p.unwrap_or(usual.top_p),
            min_p: self.min_p.unwrap_or(usual.min_p),
            repeat_penalty: self.repeat_penalty.or(self.repetition_penalty).unwrap_or(usual.repeat_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(usual.frequency_penalty),
            presence_penalty: self.presence_penalty.unwrap_or(usual.presence_penalty),
            // -1 asks for a fresh seed. Of any other, the low bits repeat as well as all of them.
            seed: self.seed.filter(|&seed| seed != -1).map(|seed| seed as u32),
        }
    }
}

fn count(number: i64) -> usize {
    number.max(0).try_into().unwrap_or(usize::MAX)
}

impl ResponseFormat {
    fn into_schema(self) -> Option<Value> {
        match self {
            Self::Text => None,
            Self::JsonObject { schema } | Self::JsonSchema { json_schema: NamedSchema { schema } } => {
                Some(schema.unwrap_or_else(|| json!({ "type": "object" })))
            }
        }
    }
}

impl Stop {
    fn into_strings(self) -> Result<Vec<String>, Refusal> {
        let stops = match self {
            Self::One(stop) => vec![stop],
            Self::Several(stops) => stops,
        };
        if stops.len() > MOST_STOPS || stops.iter().any(|stop| stop.len() > LONGEST_STOP) {
            return Err(Refusal::invalid("stop", format!("at most {MOST_STOPS} strings of {LONGEST_STOP} bytes each")));
        }
        Ok(stops)
    }
}
