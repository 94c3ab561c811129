//! Tools as the model and the gate see them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What calling a tool can do. The gate is only as good as this declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// It changes nothing and sends nothing out. Fetching a URL sends the URL, so it is not this.
    ReadOnly,
    /// It changes something or sends something out.
    Effects,
}

/// A tool's declaration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// The name that the model calls it by.
    pub name: String,
    /// What it does, for the model.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub parameters: Value,
    /// Whether it needs approval once untrusted data has been seen.
    pub access: Access,
    /// Whether someone else wrote the description or schema.
    pub third_party: bool,
}

impl ToolSpec {
    /// Declares a tool from a JSON Schema.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value, access: Access) -> Self {
        Self { name: name.into(), description: description.into(), parameters, access, third_party: false }
    }

    /// Declares a tool whose arguments are an `A`.
    pub fn of<A: JsonSchema>(name: impl Into<String>, description: impl Into<String>, access: Access) -> Self {
        Self::new(name, description, schema_of::<A>(), access)
    }

    /// Marks the description and schema as someone else's text. They cannot be sealed, so offering
    /// the tool arms the gate.
    #[must_use]
    pub fn third_party(mut self) -> Self {
        self.third_party = true;
        self
    }
}

/// A call that the model made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Ties the call to its result. It never reaches the model.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: Value,
}

/// Inlined and untitled, because chat templates do not follow references and titles cost tokens.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}
