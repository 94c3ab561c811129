//! JSON laid out as Python writes it, which is what chat models were trained on.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

struct Separators<'a> {
    item: &'a str,
    key: &'a str,
}

impl Formatter for Separators<'_> {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { self.item.as_bytes() })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(self.key.as_bytes())
    }
}

fn write(value: &impl Serialize, formatter: impl Formatter) -> serde_json::Result<String> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))?;
    Ok(String::from_utf8(bytes).expect("JSON is UTF-8"))
}

pub(crate) fn separated(value: &impl Serialize, item: &str, key: &str) -> serde_json::Result<String> {
    write(value, Separators { item, key })
}

pub(crate) fn indented(value: &impl Serialize, indent: usize) -> serde_json::Result<String> {
    write(value, PrettyFormatter::with_indent(&vec![b' '; indent]))
}

/// On one line, with a space after each comma and colon.
pub(crate) fn spaced(value: &serde_json::Value) -> String {
    separated(value, ", ", ": ").expect("a JSON value can be written")
}

/// The value that `text` starts with, and the text after it.
pub(crate) fn leading_value(text: &str) -> Option<(serde_json::Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}
