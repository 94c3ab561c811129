//! Finds the retrieved text that clients paste into system and user messages.
//!
//! A document can hold any marker, so a span runs from a format's first opener to its last closer,
//! and the spans of all formats are united. A forged marker can then only widen what is sealed.

#[cfg(test)]
mod tests;

use std::ops::Range;

use ltbd::{Part, Untrusted};
use regex::Regex;

use crate::Error;

/// Openers and closers. An opener is enough of the envelope that a question about a tag is not one.
const KNOWN_CLIENTS: [(&str, Option<&str>); 9] = [
    // Open WebUI: retrieval, the names of uploads, and the history in its title, query and tool tasks.
    (r"<context>\s*<source[\s>]", Some("</context>")),
    (r"<attached_files>\s*<", Some("</attached_files>")),
    (r"<chat_history>\r?\n", Some("</chat_history>")),
    (r#"History:\n[A-Z]+: """"#, Some(r#""""\nQuery:"#)),
    // AnythingLLM.
    (r"\[CONTEXT [0-9]+\]:", Some(r"\[END CONTEXT [0-9]+\]")),
    (r"<attached_documents>(?:\r?\n|\s*<)", Some("</attached_documents>")),
    // Zed, and any other client that puts the tag on a line of its own.
    (r"(?m:^)<context>\r?\n|<context>\s*The following items were attached", Some("</context>")),
    // Goose's tool shim.
    (r"\A\s*Tool (?:result|error):|(?m:^)Tool result:\r?\n", None),
    // Continue's text tools.
    (r"(?m:^)Tool output for [^\n]+? tool call:", None),
];

/// How a client sets off untrusted text inside a system or user message.
///
/// ```
/// let attachments = ltbd_openai::Marker::between("<upload>", "</upload>")?;
/// # Ok::<(), ltbd_openai::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Marker {
    opener: Regex,
    closer: Option<Regex>,
}

impl Marker {
    /// Seals from the first `opener` in a message to its last `closer`, or to its end if the last
    /// opener is never closed. Both are literal text, and are sealed too.
    pub fn between(opener: &str, closer: &str) -> Result<Self, Error> {
        Ok(Self { opener: literal(opener)?, closer: Some(literal(closer)?) })
    }

    /// Seals from the first `opener` in a message to the message's end.
    pub fn to_end(opener: &str) -> Result<Self, Error> {
        Ok(Self { opener: literal(opener)?, closer: None })
    }

    fn span(&self, text: &str) -> Option<Range<usize>> {
        let opened = self.opener.find(text)?;
        let rest = &text[opened.end()..];
        let closed = self.closer.as_ref().and_then(|closer| closer.find_iter(rest).last());
        let end = closed.map(|closed| opened.end() + closed.end()).filter(|&end| !self.opener.is_match_at(text, end));
        Some(opened.start()..end.unwrap_or(text.len()))
    }
}

fn literal(text: &str) -> Result<Regex, Error> {
    Regex::new(&regex::escape(text)).ok().filter(|_| !text.trim().is_empty()).ok_or(Error::UnusableMarker)
}

pub(crate) fn of_known_clients() -> Vec<Marker> {
    let compile = |pattern| Regex::new(pattern).expect("the built-in patterns are valid");
    KNOWN_CLIENTS.map(|(opener, closer)| Marker { opener: compile(opener), closer: closer.map(compile) }).into()
}

/// What to seal in `text`: in order, apart from each other, and at most one for each marker.
fn spans(markers: &[Marker], text: &str) -> Vec<Range<usize>> {
    let mut spans: Vec<_> = markers.iter().filter_map(|marker| marker.span(text)).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    spans
}

/// One message's parts, with the marked stretches of its instructions turned into data.
pub(crate) fn split(markers: &[Marker], parts: Vec<Part>) -> Vec<Part> {
    // An envelope may open in one part and close in another.
    let mut whole = String::new();
    for part in &parts {
        if let Part::Instruction(text) = part {
            whole.extend([text, "\n"]);
        }
    }
    let spans = spans(markers, &whole);
    let (mut split, mut start) = (Vec::new(), 0);
    for part in parts {
        match part {
            Part::Instruction(text) => {
                split.extend(cut(&whole, start..start + text.len(), &spans));
                start += text.len() + 1;
            }
            data => split.push(data),
        }
    }
    split
}

fn cut(whole: &str, Range { mut start, end }: Range<usize>, spans: &[Range<usize>]) -> Vec<Part> {
    let sealed = spans.iter().map(|span| span.start.max(start)..span.end.min(end)).filter(|span| !span.is_empty());
    let sealed: Vec<_> = sealed.collect();
    if sealed.is_empty() {
        return vec![Part::Instruction(whole[start..end].to_owned())];
    }
    // The prompt puts its own blank line between parts.
    let instruction = |text: &str| (!text.trim().is_empty()).then(|| Part::Instruction(text.trim().to_owned()));
    let mut parts = Vec::new();
    for span in sealed {
        parts.extend(instruction(&whole[start..span.start]));
        start = span.end;
        parts.push(Part::Data(Untrusted::new(&whole[span])));
    }
    parts.extend(instruction(&whole[start..end]));
    parts
}
