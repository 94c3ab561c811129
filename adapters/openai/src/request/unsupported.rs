//! Options of OpenAI's API, llama.cpp's and vLLM's that would change the reply, and that we lack.

use serde_json::{Map, Value, json};

use crate::refusal::Refusal;

/// Each with the value, if any, that turns it off although it is not zero or empty.
fn options() -> impl Iterator<Item = (&'static str, Value)> {
    let neutral_at_one = ["n", "best_of", "typical_p", "tfs_z", "length_penalty"];
    let neutral_when_empty = [
        "audio",
        "chat_template",
        "continue_final_message",
        "dry_multiplier",
        "dynatemp_range",
        "echo",
        "functions",
        "grammar",
        "guided_choice",
        "guided_grammar",
        "guided_json",
        "guided_regex",
        "ignore_eos",
        "json_schema",
        "logit_bias",
        "logprobs",
        "lora",
        "min_tokens",
        "mirostat",
        "n_probs",
        "stop_token_ids",
        "structured_outputs",
        "top_logprobs",
        "xtc_probability",
    ];
    let others = [("modalities", json!(["text"])), ("function_call", json!("none")), ("verbosity", json!("medium"))];
    let ones = neutral_at_one.into_iter().map(|name| (name, json!(1)));
    ones.chain(neutral_when_empty.map(|name| (name, Value::Null))).chain(others)
}

fn is_off(value: &Value, neutral: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_f64() == neutral.as_f64().or(Some(0.0)),
        _ => [neutral, &json!(""), &json!([]), &json!({})].contains(&value),
    }
}

/// Refuses a request that turns one of them on. Clients routinely send them turned off.
pub(super) fn refuse(request: &Map<String, Value>) -> Result<(), Refusal> {
    let turned_on = options().find(|(name, neutral)| request.get(*name).is_some_and(|value| !is_off(value, neutral)));
    // Even an empty object turns this one on.
    let search = Some("web_search_options").filter(|name| request.get(*name).is_some_and(Value::is_object));
    match turned_on.map(|(name, _)| name).or(search) {
        Some(name @ ("functions" | "function_call")) => {
            Err(Refusal::unsupported(name, "use `tools` and `tool_choice`"))
        }
        Some(name) => Err(Refusal::unsupported(name, "this server does not support it; leave it out")),
        None => Ok(()),
    }
}
