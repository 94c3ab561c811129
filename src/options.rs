//! How one reply is generated.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use crate::gate::Approver;
use crate::schema::SchemaBounds;
use crate::{Error, Result, ToolSpec};

/// How each token is picked. The default is greedy.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// Zero always picks the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens; zero keeps all.
    pub top_k: usize,
    /// Keeps the likeliest tokens up to this total probability.
    pub top_p: f32,
    /// Drops tokens below this fraction of the likeliest one's probability.
    pub min_p: f32,
    /// Above one, scales down tokens that the reply has lately used.
    pub repeat_penalty: f32,
    /// Subtracted from a token's logit for each recent use.
    pub frequency_penalty: f32,
    /// Subtracted from the logit of any token used recently.
    pub presence_penalty: f32,
    /// Makes sampling repeatable.
    pub seed: Option<u32>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: None,
        }
    }
}

/// Whether the model has to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It is offered no tools.
    None,
    /// It must call one.
    Required,
    /// It must call this one.
    Named(String),
}

/// Options for one reply.
///
/// ```
/// let options = ltbd::Options { max_tokens: Some(200), stop: vec!["\n\n".into()], ..Default::default() };
/// ```
#[derive(Clone, Default)]
pub struct Options {
    /// How tokens are picked.
    pub sampling: Sampling,
    /// The most tokens to generate. Without it the reply may fill the context.
    pub max_tokens: Option<usize>,
    /// Strings that end the answer, and are left out of it.
    pub stop: Vec<String>,
    /// The tools on offer.
    pub tools: Vec<ToolSpec>,
    /// Whether one must be called.
    pub tool_choice: ToolChoice,
    /// A JSON Schema that the answer must fit. The model may still call tools first.
    pub schema: Option<Value>,
    /// Decides on calls with effects once the conversation is tainted. Without one they are withheld.
    pub approver: Option<Arc<dyn Approver>>,
    /// Turns a reasoning model's thinking on or off, in place of its template's default.
    pub reasoning: Option<bool>,
    /// Makes tool results that do not fit the context an error, where they would be shortened.
    pub keep_results_whole: bool,
}

impl Options {
    /// Sets [`schema`](Self::schema) to that of `T`; read the answer with [`Reply::parse`](crate::Reply::parse).
    #[must_use]
    pub fn typed<T: schemars::JsonSchema>(self) -> Self {
        Self { schema: Some(crate::tool::schema_of::<T>()), ..self }
    }

    /// The tools that the model is told about.
    pub(crate) fn offered_tools(&self) -> &[ToolSpec] {
        match self.tool_choice {
            ToolChoice::None => &[],
            _ => &self.tools,
        }
    }

    /// The tools that this reply may call.
    pub(crate) fn callable_tools(&self) -> Vec<&ToolSpec> {
        let chosen = |tool: &&ToolSpec| !matches!(&self.tool_choice, ToolChoice::Named(name) if *name != tool.name);
        self.offered_tools().iter().filter(chosen).collect()
    }

    pub(crate) fn must_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let check = |holds: bool, problem: &str| holds.then_some(()).ok_or_else(|| Error::InvalidInput(problem.into()));
        let sampling = &self.sampling;
        check((0.0..f32::INFINITY).contains(&sampling.temperature), "temperature must be zero or more")?;
        check((0.0..=1.0).contains(&sampling.top_p), "top_p must be between 0 and 1")?;
        check((0.0..=1.0).contains(&sampling.min_p), "min_p must be between 0 and 1")?;
        check(
            sampling.repeat_penalty.is_finite() && sampling.repeat_penalty > 0.0,
            "repeat_penalty must be above zero",
        )?;
        check((sampling.frequency_penalty + sampling.presence_penalty).is_finite(), "penalties must be finite")?;
        check(self.max_tokens != Some(0), "max_tokens must be at least 1")?;
        check(self.stop.iter().all(|stop| !stop.is_empty()), "a stop string must not be empty")?;
        check(
            !self.must_call() || !self.callable_tools().is_empty(),
            "tool_choice asks for a tool that is not declared",
        )?;
        check(self.schema.as_ref().is_none_or(Value::is_object), "the reply's JSON Schema must be an object")?;
        let mut bounds = SchemaBounds::default();
        let mut bounded = |schema, owner: &str| {
            let refusal =
                |problem| Error::InvalidInput(format!("the JSON Schema of {owner} cannot be used: {problem}"));
            bounds.check(schema).map_err(refusal)
        };
        self.schema.iter().try_for_each(|schema| bounded(schema, "the reply"))?;
        let mut names = HashSet::new();
        for ToolSpec { name, parameters, .. } in &self.tools {
            let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c));
            check(plain, &format!("the tool name {name:?} may hold only letters, digits and _-.:/"))?;
            check(names.insert(name), &format!("two tools are named `{name}`"))?;
            let object = parameters.is_object() && parameters.get("type").is_none_or(|kind| kind == "object");
            check(object, &format!("the parameters of `{name}` must be the JSON Schema of an object"))?;
            bounded(parameters, &format!("`{name}`"))?;
        }
        Ok(())
    }
}
