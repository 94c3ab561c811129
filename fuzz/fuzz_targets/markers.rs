//! Any message against the server's context markers.

#![no_main]
// The server's modules are private, so they are compiled in here, and only partly used.
#![allow(dead_code)]

#[path = "../../adapters/openai/src/error.rs"]
mod error;
#[path = "../../adapters/openai/src/markers/mod.rs"]
mod markers;

use std::sync::LazyLock;

use error::Error;
use ltbd::Part;

static MARKERS: LazyLock<Vec<markers::Marker>> = LazyLock::new(markers::of_known_clients);

const ENVELOPES: [(&str, &str); 4] = [
    ("<context>\n<source id=\"1\">", "</source>\n</context>"),
    ("[CONTEXT 0]:\n", "\n[END CONTEXT 0]"),
    ("<chat_history>\nUSER: ", "\n</chat_history>"),
    ("\nTool result:\n", ""),
];

/// Stands only inside the document: at its ends, and wherever the input has a tilde.
const DYE: char = '\u{e000}';

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let text = input.1.replace(DYE, "");
    let mut pieces = text.splitn(3, '\0');
    let [before, document, after] = std::array::from_fn(|_| pieces.next().unwrap_or_default());
    let (opener, closer) = ENVELOPES[usize::from(input.0) % ENVELOPES.len()];
    let message = format!("{before}{opener}{DYE}{}{DYE}{closer}{after}", document.replace('~', &DYE.to_string()));
    let parts = message.split('\u{1}').map(|part| Part::Instruction(part.into())).collect();

    let mut kept = String::new();
    for part in markers::split(&MARKERS, parts) {
        match part {
            Part::Instruction(text) => {
                assert!(!text.contains(DYE), "part of the document is not sealed");
                kept += &text;
            }
            Part::Data(data) => kept += data.expose_untrusted(),
        }
    }
    let visible = |text: &str| text.replace(|c: char| c.is_whitespace() || c == '\u{1}', "");
    assert_eq!(visible(&kept), visible(&message), "text was lost");
});
