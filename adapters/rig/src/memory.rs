//! Finds what `rig-memory` passes off as the user's words, though it may repeat any tool's output.

use ltbd::{Message, Part, Untrusted};
use ltbd_adapter::{user_data, user_words};

/// How a summary starts, and how the notes on cleared tool outputs do.
const DIGESTS: [&str; 2] =
    ["The conversation before this point was compacted into this summary:", "<cleared-output-notes>"];
/// A request for a summary has a transcript, perhaps the summary before it, and then its instruction.
const TRANSCRIPT_START: &str = "<conversation>\n";
const TRANSCRIPT_ENDS: [&str; 2] = ["\n</conversation>\n\n", "\n</previous-summary>\n\n"];

pub(crate) fn user_text(mut text: String) -> Message {
    if DIGESTS.iter().any(|start| text.starts_with(start)) {
        return user_data(Untrusted::new(text));
    }
    // The last one, since a tool's output can hold an earlier one.
    let end = || TRANSCRIPT_ENDS.iter().filter_map(|end| Some(text.rfind(end)? + end.len())).max();
    match text.starts_with(TRANSCRIPT_START).then(end).flatten() {
        Some(end) => {
            let instruction = Part::Instruction(text.split_off(end));
            Message::User { parts: vec![Part::Data(Untrusted::new(text)), instruction] }
        }
        None => user_words(text),
    }
}
