//! `tools` and `tool_choice`.

use ltbd::ToolChoice;
use ltbd_adapter::Declaration;
use serde::Deserialize;
use serde_json::Value;

use crate::refusal::Refusal;

const MOST_TOOLS: usize = 512;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Tool {
    Function { function: Function },
}

#[derive(Deserialize)]
pub(super) struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
}

pub(super) fn declarations(tools: Vec<Tool>) -> Result<Vec<Declaration>, Refusal> {
    if tools.len() > MOST_TOOLS {
        return Err(Refusal::invalid("tools", format!("at most {MOST_TOOLS} are allowed")));
    }
    let declaration = |Tool::Function { function: Function { name, description, parameters } }| Declaration {
        name,
        description: description.unwrap_or_default(),
        parameters,
    };
    Ok(tools.into_iter().map(declaration).collect())
}

pub(super) fn choice(choice: Option<Value>) -> Result<ToolChoice, Refusal> {
    let Some(choice) = choice else { return Ok(ToolChoice::Auto) };
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Named(name.to_owned())),
        _ => Err(Refusal::unsupported("tool_choice", "use `auto`, `none`, `required` or one named function")),
    }
}
