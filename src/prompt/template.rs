//! A model's Jinja chat template, rendered as `transformers` renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, Value};
use once_cell::sync::Lazy;
use regex::Regex;

use crate::{Error, Result, json};

/// Ends a template that loops forever, long after any real one has finished.
const FUEL: u64 = 500_000_000;
const NAME: &str = "chat";

pub(super) struct Template {
    environment: Environment<'static>,
}

impl Template {
    pub fn new(source: &str, bos: &str, eos: &str) -> Result<Self> {
        // These tags mark what to train on, and print their body.
        static GENERATION: Lazy<Regex> =
            Lazy::new(|| Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})").expect("valid"));
        let source = GENERATION.replace_all(source, "${1}${2}with${3}").into_owned();

        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL));
        environment.set_debug(false);
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(invalid)
        });
        environment.add_global("bos_token", bos);
        environment.add_global("eos_token", eos);
        environment.add_template_owned(NAME, source).map_err(failed)?;
        Ok(Self { environment })
    }

    pub fn render(
        &self,
        messages: &[serde_json::Value],
        tools: &[serde_json::Value],
        reasoning: Option<bool>,
    ) -> Result<String> {
        let mut variables = serde_json::json!({
            "messages": messages,
            "tools": (!tools.is_empty()).then_some(tools),
            "add_generation_prompt": true,
        });
        if let Some(reasoning) = reasoning {
            variables["enable_thinking"] = reasoning.into();
        }
        self.environment.get_template(NAME).and_then(|template| template.render(Serde(&variables))).map_err(failed)
    }
}

fn failed(cause: minijinja::Error) -> Error {
    Error::Template(cause.to_string())
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's `json.dumps`, where Jinja's own filter would escape HTML and drop the spaces.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let separators: Option<Vec<String>> = options.get("separators")?;
    let text = match (options.get("indent")?, separators.as_deref()) {
        (Some(indent), _) => json::indented(value, indent),
        (None, Some([item, key])) => json::separated(value, item, key),
        (None, _) => json::separated(value, ", ", ": "),
    };
    text.map_err(invalid)
}
