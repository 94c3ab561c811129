//! The seal: a conversation becomes tokens and delimiter slots. Serving, training and evaluation
//! all come through [`Sealer::seal`].

mod holes;
mod layout;
mod profile;
mod shorten;
mod template;
#[cfg(test)]
mod tests;
mod turns;
mod vocabulary;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use holes::{Hole, Holes, Role, Span};
pub(crate) use layout::DELIMITERS;
pub use layout::{Arrangement, Layout};
pub(crate) use profile::Profile;
pub use shorten::Shortened;
use template::Template;
use turns::Turns;
pub(crate) use vocabulary::Vocabulary;

use crate::llama::Token;
use crate::{Conversation, Error, Options, Result};

/// Room kept for the reply when results are shortened and the caller set no limit.
const REPLY_RESERVE: usize = 1024;

/// What a stretch of a prompt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RegionKind {
    /// The template's markup, and the tool declarations and calls that it writes out.
    Template,
    /// The system prompt, or the user's words.
    Instruction,
    /// Untrusted text.
    Data,
    /// An earlier reply.
    Assistant,
    /// A slot for trained vectors.
    Delimiter,
}

/// A stretch of a [`Prompt`].
#[derive(Clone, Debug, Serialize)]
pub struct Region {
    /// What it is.
    pub kind: RegionKind,
    /// Its text, which is empty for a delimiter.
    pub text: String,
    /// Its token ids, which are empty for a delimiter.
    pub tokens: Vec<u32>,
    /// Which delimiter it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<&'static str>,
    #[serde(skip)]
    rows: Range<usize>,
}

impl Region {
    fn text(kind: RegionKind, text: String, tokens: Vec<Token>) -> Self {
        Self { kind, text, tokens, delimiter: None, rows: 0..0 }
    }

    fn len(&self) -> usize {
        self.tokens.len() + self.rows.len()
    }
}

/// One position of a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Token(Token),
    /// A row of the pack.
    Slot(u32),
}

/// What the model is given. Only this crate's seal can make one.
#[derive(Clone, Debug, Serialize)]
pub struct Prompt {
    regions: Vec<Region>,
    #[serde(skip)]
    shortened: Vec<Shortened>,
}

impl Prompt {
    /// Its regions, in order.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// How many positions of the context it takes.
    pub fn positions(&self) -> usize {
        self.regions.iter().map(Region::len).sum()
    }

    pub(crate) fn shortened(&self) -> &[Shortened] {
        &self.shortened
    }

    pub(crate) fn inputs(&self) -> Vec<Input> {
        let mut inputs = Vec::with_capacity(self.positions());
        for region in &self.regions {
            inputs.extend(region.tokens.iter().copied().map(Input::Token));
            inputs.extend(region.rows.clone().map(|row| Input::Slot(row as u32)));
        }
        inputs
    }
}

/// How content is set off from the template.
#[derive(Clone, Copy)]
pub(crate) enum Seal {
    Delimited(Layout),
    /// No special tokens from content, but no vectors either.
    Plain,
    /// As unguarded programs do it: one string, with special tokens matched anywhere.
    Off,
}

pub(crate) struct Sealer {
    vocabulary: Arc<Vocabulary>,
    template: Template,
    profile: Profile,
    #[cfg_attr(not(any(feature = "train", feature = "testing", test)), expect(dead_code))]
    reply_end: OnceLock<Option<Token>>,
}

impl Sealer {
    pub fn new(vocabulary: Arc<Vocabulary>, source: &str) -> Result<Self> {
        let spelled = |token: Option<Token>| String::from_utf8_lossy(&vocabulary.bytes(token.as_slice())).into_owned();
        let template = Template::new(source, &spelled(vocabulary.model().bos()), &spelled(vocabulary.model().eos()))?;
        let profile = Profile::probe(&template, source);
        Ok(Self { vocabulary, template, profile, reply_end: OnceLock::new() })
    }

    pub fn vocabulary(&self) -> &Arc<Vocabulary> {
        &self.vocabulary
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn seal(&self, chat: &Conversation, options: &Options, seal: Seal, context: usize) -> Result<Prompt> {
        if chat.messages().is_empty() {
            return Err(Error::InvalidInput("the conversation is empty".into()));
        }
        // A template may refuse or drop a system message; it then opens the first user turn.
        let (spans, breaker) =
            self.render(chat, options, true).or_else(|cause| self.render(chat, options, false).or(Err(cause)))?;
        let (mut regions, results) = self.encode(spans, &breaker, seal, context);

        let mut shortened = Vec::new();
        let total: usize = regions.iter().map(Region::len).sum();
        let overflow = |tokens| Error::ContextOverflow { tokens, context };
        let budget = context - options.max_tokens.unwrap_or(REPLY_RESERVE).min(context / 4);
        if total > budget && !results.is_empty() && !options.keep_results_whole {
            let results: Vec<_> = regions
                .iter_mut()
                .enumerate()
                .filter_map(|(index, region)| {
                    let found = results.binary_search_by_key(&index, |(index, _)| *index).ok()?;
                    Some((results[found].1.as_str(), region))
                })
                .collect();
            let fixed = total - results.iter().map(|(_, region)| region.len()).sum::<usize>();
            shortened = shorten::shorten(&self.vocabulary, results, budget.saturating_sub(fixed)).unwrap_or_default();
        }
        let prompt = Prompt { regions, shortened };
        match prompt.positions() {
            0 => Err(Error::Template("it printed nothing".into())),
            positions if positions >= context => Err(overflow(positions)),
            _ => Ok(prompt),
        }
    }

    /// The tokens of a whole reply, given as the model would write it, with its end token.
    #[cfg(any(feature = "train", feature = "testing", test))]
    pub fn reply_tokens(&self, output: &str) -> Vec<Token> {
        let find_end = || {
            let turn = |role: &str, content: &str| serde_json::json!({ "role": role, "content": content });
            let turns = [turn("user", "?"), turn("assistant", "PROBE_END"), turn("user", "?")];
            let sample = self.template.render(&turns, &[], None).unwrap_or_default();
            let after_answer = self.vocabulary.markup(sample.split_once("PROBE_END").map_or("", |(_, after)| after));
            after_answer.into_iter().find(|&token| self.vocabulary.ends_reply(token)).or(self.vocabulary.model().eos())
        };
        self.vocabulary.markup(output).into_iter().chain(*self.reply_end.get_or_init(find_end)).collect()
    }

    fn render(&self, chat: &Conversation, options: &Options, has_system_role: bool) -> Result<(Vec<Span>, String)> {
        let mut holes = Holes::new(&self.vocabulary);
        let turns = Turns::new(&mut holes, &self.profile, has_system_role, chat, options.offered_tools());
        let mut rendered = self.template.render(&turns.messages, &turns.tools, options.reasoning)?;
        // Some templates have no switch, and always open a thought.
        if let Some(thinking) = self
            .profile
            .thinking
            .filter(|thinking| options.reasoning == Some(false) && thinking.is_open_after(&rendered))
        {
            rendered += &format!("\n{}\n\n", thinking.closer);
        }
        Ok((holes.fill(&rendered)?, holes.breaker().to_owned()))
    }

    /// Also returns the index and call id of each region that is a tool result.
    fn encode(&self, spans: Vec<Span>, breaker: &str, seal: Seal, limit: usize) -> (Vec<Region>, Vec<(usize, String)>) {
        let mut encoder = self.vocabulary.encoder();
        let (mut regions, mut results) = (Vec::new(), Vec::new());
        let (spans, layout) = match seal {
            Seal::Delimited(layout) => (spans, Some(layout)),
            Seal::Plain => (spans, None),
            Seal::Off => {
                let whole = spans.into_iter().map(|(Span::Markup(text) | Span::Content(Hole { text, .. }))| text);
                (vec![Span::Markup(whole.collect::<String>().replace(breaker, ""))], None)
            }
        };

        let mut prefix_due = true;
        let mut spans = spans.into_iter().peekable();
        while let Some(span) = spans.next() {
            let hole = match span {
                Span::Content(hole) => hole,
                Span::Markup(mut text) => {
                    // A word's token includes the space before it.
                    if let Some(Span::Content(next)) = spans.peek_mut()
                        && text.ends_with(' ')
                        && (layout.is_none() || next.kind == RegionKind::Assistant)
                    {
                        text.pop();
                        next.text.insert(0, ' ');
                    }
                    if !text.is_empty() {
                        let tokens = encoder.markup(&text, Some(breaker), limit);
                        regions.push(Region::text(RegionKind::Template, text.replace(breaker, ""), tokens));
                    }
                    continue;
                }
            };
            let (before, after) =
                layout.map_or((0..0, 0..0), |layout| delimiters_around(&hole, layout, &mut prefix_due));
            let slot = |delimiter: usize| Region {
                delimiter: Some(DELIMITERS[delimiter]),
                rows: layout.map_or(0..0, |layout| layout.rows_of(delimiter)),
                ..Region::text(RegionKind::Delimiter, String::new(), Vec::new())
            };
            if !before.is_empty() {
                encoder.skip_vectors();
            }
            regions.extend(before.map(slot));
            if let Role::Result { call_id } = hole.role {
                results.push((regions.len(), call_id));
            }
            let tokens = encoder.plain(&hole.text, limit);
            regions.push(Region::text(hole.kind, hole.text, tokens));
            regions.extend(after.map(slot));
        }

        let model = self.vocabulary.model();
        if let Some(bos) = model.bos().filter(|_| model.wants_bos())
            && regions.first().and_then(|region| region.tokens.first()) != Some(&bos)
        {
            regions.insert(0, Region::text(RegionKind::Template, String::new(), vec![bos]));
            results.iter_mut().for_each(|(index, _)| *index += 1);
        }
        (regions, results)
    }
}

/// The indices in `DELIMITERS` of those that go before and after a hole.
fn delimiters_around(hole: &Hole, layout: Layout, prefix_due: &mut bool) -> (Range<usize>, Range<usize>) {
    let first = match hole.kind {
        RegionKind::Instruction if layout.system_pair || hole.role != Role::System => 0,
        RegionKind::Data => 2,
        _ => return (0..0, 0..0),
    };
    match layout.arrangement {
        Arrangement::Boundaries => (first..first + 1, first + 1..first + 2),
        Arrangement::Prefix if std::mem::take(prefix_due) => (0..DELIMITERS.len(), 0..0),
        Arrangement::Prefix => (0..0, 0..0),
    }
}
