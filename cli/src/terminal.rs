//! Printing that text from a model or a document cannot hijack.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Control characters, and those that reorder the text around them.
fn is_active(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with each character that a terminal would act on written as a JSON escape.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) {
            shown.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Writes to stdout at once. JSON keeps its meaning.
pub fn print(text: &str) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(inert(text).as_bytes())?;
    stdout.flush()
}

/// A progress bar on a terminal, and a line for each tenth elsewhere.
pub struct Meter {
    bar: ProgressBar,
    tenths: usize,
}

impl Meter {
    pub fn new(label: &'static str) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg} {eta} left").expect("valid");
        Self {
            bar: ProgressBar::no_length().with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear),
            tenths: 0,
        }
    }

    pub fn set(&mut self, done: usize, total: usize, note: String) {
        if self.bar.length().is_none() {
            self.bar.set_position(done as u64);
            self.bar.reset_elapsed();
            self.bar.reset_eta();
        }
        if self.bar.is_hidden() && done * 10 / total > self.tenths {
            self.tenths = done * 10 / total;
            eprintln!("{} {done}/{total} in {:.0?} {note}", self.bar.prefix(), self.bar.elapsed());
        }
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(note);
        if done == total {
            self.bar.finish_and_clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn escape_sequences_are_shown_and_not_sent() {
        assert_eq!(inert("a\x1b[2J\u{9b}\r\u{202e}é\n\t"), "a\\u001b[2J\\u009b\\u000d\\u202eé\n\t");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let value = serde_json::json!({ "text": "\x1b\u{9b}\u{7f}\\\u{202e}" });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&inert(&value.to_string())).unwrap(), value);
    }
}
