//! Bounds on a JSON Schema. The grammar compiler and the validator follow `$ref` by recursion, so
//! a long chain or a tight loop of references would overflow the stack and end the process.

use percent_encoding::percent_decode_str;
use serde_json::Value;

const MOST_BYTES: usize = 128 << 10;
const DEEPEST: usize = 128;
/// The grammar for one object grows with the square of its optional properties.
const MOST_OPTIONAL: usize = 1000;
const MOST_VALUES: usize = 1_000_000;

/// Keywords whose value maps names to schemas.
const MAPS: [&str; 4] = ["properties", "patternProperties", "dependentSchemas", "dependencies"];
/// Keywords whose schemas apply to a part of the value, so that recursion through them ends.
const PARTS: [&str; 10] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
];
/// Keywords that hold no schema, or only ones that count when they are referred to.
const INERT: [&str; 6] = ["const", "enum", "default", "examples", "$defs", "definitions"];

/// Checks the schemas of one request, which share one budget.
#[derive(Default)]
pub(crate) struct SchemaBounds<'a> {
    values: usize,
    /// The targets of the references being followed, each with how far into the value it applied.
    following: Vec<(&'a Value, usize)>,
}

impl<'a> SchemaBounds<'a> {
    /// What is wrong with `schema`, if it is out of bounds.
    pub fn check(&mut self, schema: &'a Value) -> Result<(), String> {
        self.visit(schema, schema, 0, 0)?;
        if schema.to_string().len() > MOST_BYTES { Err(format!("it is over {} KiB", MOST_BYTES >> 10)) } else { Ok(()) }
    }

    fn visit(&mut self, schema: &'a Value, root: &'a Value, depth: usize, parts: usize) -> Result<(), String> {
        self.values += 1;
        if depth > DEEPEST || self.values > MOST_VALUES {
            return Err(format!("with references followed, it is over {DEEPEST} deep or {MOST_VALUES} values"));
        }
        if let Value::Array(schemas) = schema {
            return schemas.iter().try_for_each(|schema| self.visit(schema, root, depth + 1, parts));
        }
        let required = schema["required"].as_array().map_or(0, Vec::len);
        if schema["properties"].as_object().is_some_and(|properties| properties.len() > required + MOST_OPTIONAL) {
            return Err(format!("an object in it has over {MOST_OPTIONAL} optional properties"));
        }
        let root = if schema["$id"].as_str().is_some_and(|id| !id.starts_with('#')) { schema } else { root };
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let keyword = keyword.as_str();
            let parts_within = parts + usize::from(PARTS.contains(&keyword));
            match value {
                Value::String(reference) if ["$ref", "$dynamicRef", "$recursiveRef"].contains(&keyword) => {
                    self.follow(reference, root, depth, parts)?;
                }
                _ if INERT.contains(&keyword) => {}
                Value::Object(schemas) if MAPS.contains(&keyword) => {
                    schemas.values().try_for_each(|schema| self.visit(schema, root, depth + 1, parts_within))?;
                }
                _ => self.visit(value, root, depth + 1, parts_within)?,
            }
        }
        Ok(())
    }

    fn follow(&mut self, reference: &str, root: &'a Value, depth: usize, parts: usize) -> Result<(), String> {
        let target = reference
            .strip_prefix('#')
            .and_then(|pointer| root.pointer(&percent_decode_str(pointer).decode_utf8_lossy()))
            .ok_or_else(|| format!("the reference {reference:?} is not a pointer into it, such as \"#/$defs/Name\""))?;
        match self.following.iter().find(|(followed, _)| std::ptr::eq(*followed, target)) {
            Some(&(_, parts_then)) if parts_then == parts => Err(format!("{reference:?} is defined as itself")),
            Some(_) => Ok(()),
            None => {
                self.following.push((target, parts));
                let outcome = self.visit(target, root, depth + 1, parts);
                self.following.pop();
                outcome
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::SchemaBounds;

    #[test]
    fn only_optional_properties_are_limited() {
        let names: Vec<_> = (0..1001).map(|index| format!("p{index}")).collect();
        let properties: serde_json::Map<_, _> = names.iter().map(|name| (name.clone(), json!({}))).collect();
        let check =
            |required| SchemaBounds::default().check(&json!({ "properties": properties, "required": required }));
        assert!(check(&names[..1]).is_ok() && check(&[]).unwrap_err().contains("1000 optional"));
    }

    #[test]
    fn recursion_must_go_through_a_part_of_the_value() {
        let tree = json!({ "properties": { "children": { "items": { "$ref": "#/$defs/A%20tree" } } } });
        assert_eq!(
            SchemaBounds::default().check(&json!({ "$ref": "#/$defs/A%20tree", "$defs": { "A tree": tree } })),
            Ok(())
        );
        let circle = json!({ "properties": { "enum": { "anyOf": [{ "$ref": "#/properties/enum" }] } } });
        assert!(SchemaBounds::default().check(&circle).unwrap_err().contains("defined as itself"));
    }
}
