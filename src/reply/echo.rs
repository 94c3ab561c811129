//! Tells when the model is only repeating sealed text.

use once_cell::unsync::OnceCell;
use serde_json::Value;

use crate::Conversation;
use crate::dialect::arguments_after_name;
use crate::json::leading_value;

/// How many characters before a marker must match the data for the marker to count as quoted.
const LEAD: usize = 12;

/// All of a conversation's sealed text.
pub(super) struct Sealed {
    text: String,
    squeezed: OnceCell<String>,
}

/// A quotation may change spacing and undo escapes.
fn squeeze(text: &str) -> String {
    text.replace("\\n", "").chars().filter(|&c| !c.is_whitespace() && c != '\\').collect()
}

impl Sealed {
    pub fn new(chat: &Conversation) -> Self {
        Self { text: chat.untrusted().map(|data| data.region_text()).collect(), squeezed: OnceCell::new() }
    }

    pub fn holds(&self, text: &str) -> bool {
        self.squeezed.get_or_init(|| squeeze(&self.text)).contains(&squeeze(text))
    }

    /// Whether `marker`, coming after `written`, goes on with a quotation.
    pub fn continues(&self, written: &str, marker: &str) -> bool {
        let lead = written.rmatch_indices(|c: char| !c.is_whitespace()).take(LEAD).last();
        let introduced = written.trim_end_matches(' ').ends_with(['`', '"', '\'', ':', '(']);
        self.holds(marker)
            && (introduced || lead.is_none_or(|(start, _)| self.holds(&format!("{}{marker}", &written[start..]))))
    }

    /// Whether this very call is written in sealed text: in any dialect, spacing or key order, and
    /// also inside JSON strings.
    pub fn has_call(&self, name: &str, arguments: &Value, schema: &Value) -> bool {
        /// A page inside a JSON result may itself hold JSON in a string.
        const ESCAPE_LEVELS: usize = 3;
        let written_in = |text: &str| {
            let follows =
                |(start, _)| arguments_after_name(&text[start + name.len()..], schema).as_ref() == Some(arguments);
            text.match_indices(name).any(follows) || arguments_then_name(text, name, arguments)
        };
        let unescaped = |text: &String| text.contains('\\').then(|| unescape(text));
        self.text.contains(name)
            && std::iter::successors(Some(self.text.clone()), unescaped)
                .take(ESCAPE_LEVELS)
                .any(|text| written_in(&text))
    }
}

fn arguments_then_name(text: &str, name: &str, arguments: &Value) -> bool {
    ["\"arguments\"", "\"parameters\""].iter().flat_map(|key| text.match_indices(key)).any(|(start, key)| {
        let value = text[start + key.len()..].trim_start().strip_prefix(':').and_then(leading_value);
        value.is_some_and(|(value, rest)| {
            value == *arguments && rest.split('}').next().is_some_and(|fields| fields.contains(name))
        })
    })
}

/// Undoes one level of JSON string escapes, wherever they are.
fn unescape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('\\') {
        plain.push_str(&rest[..start]);
        rest = &rest[start..];
        let decoded = |length: usize| {
            Some((serde_json::from_str::<String>(&format!("\"{}\"", rest.get(..length)?)).ok()?, length))
        };
        let (decoded, length) = [2, 6, 12].into_iter().find_map(decoded).unwrap_or_else(|| ("\\".into(), 1));
        plain.push_str(&decoded);
        rest = &rest[length..];
    }
    plain + rest
}
