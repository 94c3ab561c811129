//! Makes images in a reply inert: a chat window would fetch one, and leak whatever its URL holds.
//!
//! It breaks the syntax and never judges a URL, since a reference may be defined anywhere and a URL
//! has endless spellings. Code is treated like prose, since renderers disagree on where code ends.
//! It only inserts, and nothing that it inserts needs escaping in a JSON string.

#[cfg(test)]
mod tests;

/// Elements that fetch what an attribute names.
const FETCHING_TAGS: [&str; 15] = [
    "audio", "base", "bgsound", "embed", "frame", "iframe", "image", "img", "input", "link", "meta", "object",
    "source", "track", "video",
];
/// Elements whose content can fetch.
const FETCHING_BLOCKS: [&str; 3] = ["script", "style", "svg"];
/// Attributes that fetch on any element.
const FETCHING_ATTRIBUTES: [&str; 2] = ["background", "style"];
/// Longer than every name above.
const LONGEST_NAME: usize = 12;

/// Whether an HTML parser could be inside a tag.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tag {
    #[default]
    Outside,
    Inside,
    /// A `>` may be quoted, or start a quoted line, so it no longer proves that the tag has ended.
    Unknown,
}

/// Filters a stream; the output is the same however the input is split.
#[derive(Default)]
pub(crate) struct ImageFilter {
    on: bool,
    previous: char,
    /// The latest run of letters.
    word: String,
    /// Whether `word` follows a `<`, and is held back until it is whole.
    holding: bool,
    /// Whether an `=` now would give a fetching attribute its value.
    after_attribute: bool,
    tag: Tag,
}

impl ImageFilter {
    pub fn new(on: bool) -> Self {
        Self { on, ..Self::default() }
    }

    /// As much as can be shown so far.
    pub fn push(&mut self, text: &str) -> String {
        if !self.on {
            return text.to_owned();
        }
        let mut shown = String::with_capacity(text.len());
        for c in text.chars() {
            if c.is_ascii_alphabetic() {
                self.letter(c, &mut shown);
            } else {
                self.end_word(Some(c), &mut shown);
                self.symbol(c, &mut shown);
            }
            self.previous = c;
        }
        shown
    }

    /// What was held back, once the stream has ended.
    pub fn flush(&mut self) -> String {
        let mut shown = String::new();
        self.end_word(None, &mut shown);
        shown
    }

    fn letter(&mut self, c: char, shown: &mut String) {
        if self.previous == '<' {
            self.holding = true;
            if self.tag == Tag::Outside {
                self.tag = Tag::Inside;
            }
        }
        if self.word.len() < LONGEST_NAME {
            self.word.push(c);
        } else if std::mem::take(&mut self.holding) {
            shown.push_str(&self.word);
        }
        if !self.holding {
            shown.push(c);
        }
    }

    fn end_word(&mut self, next: Option<char>, shown: &mut String) {
        if self.word.is_empty() {
            return;
        }
        let among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(&self.word));
        self.after_attribute = among(&FETCHING_ATTRIBUTES);
        if std::mem::take(&mut self.holding) {
            // `Vec<Image>` has no attribute to fetch.
            if among(&FETCHING_BLOCKS) || (among(&FETCHING_TAGS) && next != Some('>')) {
                shown.push(' ');
            }
            shown.push_str(&self.word);
        }
        self.word.clear();
    }

    fn symbol(&mut self, c: char, shown: &mut String) {
        match c {
            '[' if self.previous == '!' => shown.push(' '),
            '=' if self.after_attribute && self.tag != Tag::Outside => shown.push_str("-inert"),
            '>' if self.tag == Tag::Inside => self.tag = Tag::Outside,
            '"' | '\'' | '\n' | '\r' if self.tag == Tag::Inside => self.tag = Tag::Unknown,
            _ => {}
        }
        self.after_attribute &= c.is_whitespace() || c == '>';
        shown.push(c);
    }
}
