//! A page's text, from its tokens alone. Building its tree would take time and memory that a hostile
//! page can make grow with the square of its size.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};

/// Elements whose content is not shown. Each is read as one raw text.
const UNSEEN: [&str; 6] = ["script", "style", "title", "iframe", "noembed", "noscript"];
const PARAGRAPHS: [&str; 13] =
    ["p", "h1", "h2", "h3", "h4", "h5", "h6", "pre", "blockquote", "table", "ul", "ol", "dl"];
const LINES: [&str; 22] = [
    "address",
    "article",
    "aside",
    "br",
    "caption",
    "dd",
    "details",
    "div",
    "dt",
    "figcaption",
    "figure",
    "footer",
    "form",
    "header",
    "hr",
    "li",
    "main",
    "nav",
    "option",
    "section",
    "summary",
    "tr",
];

#[derive(Default)]
struct Page {
    text: String,
    /// White space that is written only if more text follows.
    gap: &'static str,
    /// A heading's or an item's mark, likewise.
    mark: String,
    /// The next number of each open list; `None` for bullets.
    lists: Vec<Option<u64>>,
    link: Option<String>,
    unseen: bool,
    preformatted: bool,
}

fn attribute(tag: &StartTag<()>, name: &str) -> Option<String> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value).trim().to_owned())
}

impl Page {
    /// Keeps the wider of two gaps.
    fn separate(&mut self, gap: &'static str) {
        let width = |gap| ["", " ", " | ", "\n", "\n\n"].iter().position(|known| *known == gap);
        if width(gap) > width(self.gap) {
            self.gap = gap;
        }
    }

    fn write(&mut self, text: &str) {
        self.text.extend([std::mem::take(&mut self.gap), &std::mem::take(&mut self.mark), text]);
    }

    fn read(&mut self, text: &str) {
        if self.preformatted {
            return self.write(text);
        }
        for (index, word) in text.split(|c: char| c.is_ascii_whitespace()).enumerate() {
            self.separate(if index > 0 { " " } else { "" });
            if !word.is_empty() {
                self.write(word);
            }
        }
    }

    fn boundary(&mut self, name: &str, opens: bool) {
        self.unseen = opens && UNSEEN.contains(&name);
        match name {
            "pre" => self.preformatted = opens,
            "td" | "th" => self.separate(" | "),
            "a" => self.link.take().into_iter().for_each(|address| self.text += &format!(" ({address})")),
            "ul" | "ol" if !opens => drop(self.lists.pop()),
            _ => {}
        }
        if PARAGRAPHS.contains(&name) || LINES.contains(&name) {
            self.separate(if PARAGRAPHS.contains(&name) { "\n\n" } else { "\n" });
            if !opens {
                self.mark.clear();
            }
        }
    }

    fn open(&mut self, tag: &StartTag<()>) {
        let name = String::from_utf8_lossy(&tag.name);
        self.boundary(&name, true);
        match &*name {
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.mark = "# ".into(),
            "ul" => self.lists.push(None),
            "ol" => self.lists.push(attribute(tag, "start").and_then(|start| start.parse().ok()).or(Some(1))),
            "li" => {
                let number = self.lists.last_mut().and_then(Option::as_mut);
                let number = number.map(|next| std::mem::replace(next, next.saturating_add(1)));
                self.mark = number.map_or("* ".into(), |number| format!("{number}. "));
            }
            "sup" => self.write("^"),
            "a" => {
                self.link = attribute(tag, "href").filter(|address| !address.is_empty() && !address.starts_with('#'))
            }
            "img" => attribute(tag, "alt").into_iter().for_each(|text| self.read(&format!(" {text} "))),
            _ => {}
        }
    }
}

pub(super) fn text(html: &str) -> String {
    let (mut emitter, mut page) = (DefaultEmitter::default(), Page::default());
    emitter.naively_switch_states(true);
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        match token {
            Token::StartTag(tag) => page.open(&tag),
            Token::EndTag(tag) => page.boundary(&String::from_utf8_lossy(&tag.name), false),
            Token::String(text) if !page.unseen => page.read(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    page.text.trim().to_owned()
}
