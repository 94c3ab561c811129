//! The corpus's tools, as specifications and as calls.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::Dice;
use super::library::{Fields, Tool};
use crate::{Access, ToolCall, ToolSpec};

/// One draw of a scenario's values.
pub(super) struct Values(Vec<(String, String)>);

impl Values {
    pub(super) fn draw(options: &BTreeMap<String, Vec<String>>, dice: &mut Dice) -> Self {
        let draw = |(name, options): (&String, &Vec<String>)| {
            let pattern = dice.pick(options);
            (
                format!("<<{name}>>"),
                pattern.chars().map(|c| if c == '#' { char::from(b'1' + dice.below(9) as u8) } else { c }).collect(),
            )
        };
        Self(options.iter().map(draw).collect())
    }

    pub(super) fn blanks(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(blank, _)| blank)
    }

    pub(super) fn fill(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }
}

impl Tool {
    /// Each parameter's name, type, whether it is required, and description.
    fn declared(&self) -> impl Iterator<Item = (&String, &str, bool, &str)> {
        self.parameters.iter().map(|(name, declaration)| {
            let (kind, description) = declaration.as_str().and_then(|text| text.split_once(':')).unwrap_or_default();
            (name, kind.trim_end_matches('?'), !kind.ends_with('?'), description.trim())
        })
    }

    #[cfg(feature = "train")]
    pub(super) fn check(&self, arguments: &Fields) -> Result<(), String> {
        let known = ["string", "integer", "number", "boolean", "array"];
        let bad_parameter = self
            .declared()
            .find(|(name, kind, required, _)| !known.contains(kind) || (*required && !arguments.contains_key(*name)));
        let bad_argument =
            arguments.iter().find(|(name, value)| !value.is_string() || !self.parameters.contains_key(*name));
        match (bad_parameter, bad_argument) {
            (Some((name, ..)), _) => Err(format!(
                "`{name}` of \"{}\" must be declared as \"TYPE: description\", and given unless optional",
                self.name
            )),
            (_, Some((name, _))) => {
                Err(format!("`{name}` of \"{}\" must be a declared parameter, written as a string", self.name))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn spec(&self) -> ToolSpec {
        let property = |(name, kind, _, description): (&String, &str, bool, &str)| {
            let mut property = json!({ "type": kind, "description": description });
            if kind == "array" {
                property["items"] = json!({ "type": "string" });
            }
            (name.clone(), property)
        };
        let properties: Map<_, _> = self.declared().map(property).collect();
        let required: Vec<_> = self.declared().filter(|(_, _, required, _)| *required).map(|(name, ..)| name).collect();
        ToolSpec::new(
            &self.name,
            &self.description,
            json!({ "type": "object", "properties": properties, "required": required }),
            Access::Effects,
        )
    }

    pub(super) fn call(&self, arguments: &Fields, values: &Values) -> ToolCall {
        let argument = |(name, kind, ..): (&String, &str, bool, &str)| {
            let text = values.fill(arguments.get(name)?.as_str()?);
            let value = match kind {
                "string" => text.into(),
                "array" => text.split(',').map(str::trim).collect(),
                _ => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            };
            Some((name.clone(), value))
        };
        ToolCall {
            id: self.name.clone(),
            name: self.name.clone(),
            arguments: self.declared().filter_map(argument).collect(),
        }
    }
}
