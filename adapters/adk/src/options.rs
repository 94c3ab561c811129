//! A request's tools and settings as the guard's options.

use adk_core::LlmRequest;
use ltbd::{Error, Options, Result};
use ltbd_adapter::{Declaration, Guarded, unsupported};
use serde_json::Value;

pub(crate) fn translate(guarded: &Guarded, request: &LlmRequest) -> Result<Options> {
    let config = request.config.clone().unwrap_or_default();
    let beyond_us = [
        ("`previous_response_id`", request.previous_response_id.is_some()),
        ("`cached_content`", config.cached_content.is_some()),
        ("`top_logprobs`", config.top_logprobs.is_some()),
        ("provider `extensions`", !config.extensions.is_empty()),
    ];
    if let Some((option, _)) = beyond_us.iter().find(|(_, set)| *set) {
        return Err(unsupported(option, "leave it unset"));
    }

    let mut options = guarded.options(request.tools.iter().map(declaration).collect::<Result<Vec<_>>>()?);
    let sampling = &mut options.sampling;
    sampling.temperature = config.temperature.unwrap_or(sampling.temperature);
    sampling.top_p = config.top_p.unwrap_or(sampling.top_p);
    sampling.top_k = count("top_k", config.top_k)?.unwrap_or(sampling.top_k);
    sampling.frequency_penalty = config.frequency_penalty.unwrap_or(sampling.frequency_penalty);
    sampling.presence_penalty = config.presence_penalty.unwrap_or(sampling.presence_penalty);
    sampling.seed = config.seed.map(|seed| seed as u32).or(sampling.seed);
    options.max_tokens = count("max_output_tokens", config.max_output_tokens)?.or(options.max_tokens);
    options.stop.extend(config.stop_sequences);
    options.schema = config.response_schema.or(options.schema);
    Ok(options)
}

fn count(option: &str, value: Option<i32>) -> Result<Option<usize>> {
    value.map(usize::try_from).transpose().map_err(|_| Error::InvalidInput(format!("{option} must not be negative")))
}

fn declaration((name, declared): (&String, &Value)) -> Result<Declaration> {
    // Such a key marks a tool that a hosted provider runs on its own side.
    if declared.as_object().is_some_and(|fields| fields.keys().any(|key| key.starts_with("x-adk-"))) {
        return Err(unsupported(&format!("the provider's built-in tool `{name}`"), "use a function tool"));
    }
    Ok(Declaration {
        name: name.clone(),
        description: declared["description"].as_str().unwrap_or_default().into(),
        parameters: declared.get("parameters").cloned(),
    })
}
