//! A request's tools and settings as the guard's options.

use ltbd::{Options, Result, ToolChoice};
use ltbd_adapter::{Declaration, Guarded, unsupported};
use rig_core::completion::options::{Mapping, OptionFields, OptionMap};
use rig_core::completion::{CompletionRequest, Reasoning};
use rig_core::message::ToolChoice as RigChoice;

/// Which generation options [`translate`] honours. rig refuses the rest before it is called.
pub(crate) fn support(fields: OptionFields<'_>) -> OptionMap {
    let honoured = || Mapping::Omit("passed to the guard");
    OptionMap {
        reasoning: Mapping::of(fields.reasoning, |reasoning| match reasoning {
            Reasoning::Off => honoured(),
            _ => Mapping::unsupported("reasoning is only on or off; turn it on in `Guarded::defaults`"),
        }),
        cache: Mapping::of(fields.cache, |_| Mapping::unsupported("set `GuardBuilder::prefix_cache` instead")),
        cache_key: Mapping::of(fields.cache_key, |_| Mapping::Omit("the prefix cache needs no key")),
        service_tier: Mapping::of(fields.service_tier, |_| Mapping::unsupported("the model runs in this process")),
        verbosity: Mapping::of(fields.verbosity, |_| Mapping::unsupported("ask for a length in the preamble")),
        parallel_tool_calls: Mapping::of(fields.parallel_tool_calls, |allowed| {
            if allowed { honoured() } else { Mapping::unsupported("a reply cannot be held to one call") }
        }),
        top_p: Mapping::of(fields.top_p, |_| honoured()),
        seed: Mapping::of(fields.seed, |_| honoured()),
        stop: Mapping::of_stop(fields.stop, |_| honoured()),
    }
}

pub(crate) fn translate(guarded: &Guarded, request: &CompletionRequest) -> Result<Options> {
    if request.model.as_deref().is_some_and(|model| model != guarded.guard().model_name()) {
        return Err(unsupported("naming another model in a request", "load it as a guard of its own"));
    }
    let is_set = |params: &serde_json::Value| !params.is_null() && *params != serde_json::json!({});
    if request.additional_params.as_ref().is_some_and(is_set) {
        return Err(unsupported("`additional_params` or provider tools", "set sampling in `Guarded::defaults`"));
    }

    let chosen = |name| match &request.tool_choice {
        Some(RigChoice::Specific { function_names }) => function_names.contains(name),
        _ => true,
    };
    let mut options = guarded.options(request.tools.iter().filter(|tool| chosen(&tool.name)).map(|tool| Declaration {
        name: tool.name.to_string(),
        description: tool.description.clone(),
        parameters: Some(tool.parameters.clone()),
    }));
    options.tool_choice = match request.tool_choice {
        None => options.tool_choice,
        Some(RigChoice::Auto) => ToolChoice::Auto,
        Some(RigChoice::None) => ToolChoice::None,
        Some(RigChoice::Required | RigChoice::Specific { .. }) => ToolChoice::Required,
    };

    let (asked, sampling) = (&request.options, &mut options.sampling);
    sampling.temperature = request.temperature.map_or(sampling.temperature, |temperature| temperature as f32);
    sampling.top_p = asked.top_p.map_or(sampling.top_p, |top_p| top_p as f32);
    sampling.seed = asked.seed.map(|seed| seed as u32).or(sampling.seed);
    options.max_tokens = request.max_tokens.map(|tokens| tokens as usize).or(options.max_tokens);
    options.stop.extend(asked.stop.iter().cloned());
    options.schema = request.output_schema.clone().map(Into::into).or(options.schema);
    if asked.reasoning == Some(Reasoning::Off) {
        options.reasoning = Some(false);
    }
    Ok(options)
}
