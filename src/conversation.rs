//! What has been said, and how far each piece of it is trusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Reply, ToolCall, Untrusted};

/// A piece of a system or user message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Words that the model should follow.
    Instruction(String),
    /// Text that the model should only read.
    Data(Untrusted),
}

/// One turn of a [`Conversation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// The developer's standing instructions.
    System {
        /// Its pieces, in order.
        parts: Vec<Part>,
    },
    /// The user's words, and any documents that came with them.
    User {
        /// Its pieces, in order.
        parts: Vec<Part>,
    },
    /// An earlier reply.
    Assistant {
        /// The answer.
        text: String,
        /// The reasoning before it, if any.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        reasoning: String,
        /// The calls that it made.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        calls: Vec<ToolCall>,
    },
    /// What a tool returned, or its error.
    Tool {
        /// The [`ToolCall::id`] that this answers.
        call_id: String,
        /// The result.
        result: Untrusted,
    },
}

/// Instructions, untrusted data and replies, in order.
///
/// ```
/// use ltbd::{Conversation, Untrusted};
///
/// let chat = Conversation::new()
///     .user("When is the invoice due?")
///     .data(Untrusted::new("Payment is due on 3 May.").source("invoice.txt"));
/// assert!(chat.is_tainted());
/// ```
///
/// It can be saved with `serde`; trust, taint and remembered approvals are saved with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub struct Conversation {
    messages: Vec<Message>,
    tainted: bool,
    /// Tools that an approver allowed or denied for the rest of the conversation.
    standing: BTreeMap<String, bool>,
}

impl Conversation {
    /// An empty conversation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a system prompt.
    #[must_use]
    pub fn system(self, text: impl Into<String>) -> Self {
        self.with(Message::System { parts: vec![Part::Instruction(text.into())] })
    }

    /// Adds the user's words to the current user turn, or starts one.
    #[must_use]
    pub fn user(self, text: impl Into<String>) -> Self {
        self.with(Message::User { parts: vec![Part::Instruction(text.into())] })
    }

    /// Adds a document to the current user turn, or starts one.
    #[must_use]
    pub fn data(self, data: Untrusted) -> Self {
        self.with(Message::User { parts: vec![Part::Data(data)] })
    }

    /// Adds a reply that was stored elsewhere. What it was written from is unknown, so it taints
    /// the conversation; [`push_reply`](Self::push_reply) does not.
    #[must_use]
    pub fn assistant(self, text: impl Into<String>) -> Self {
        self.with(Message::Assistant { text: text.into(), reasoning: String::new(), calls: Vec::new() })
    }

    /// Adds any message; see [`push`](Self::push).
    #[must_use]
    pub fn with(mut self, message: Message) -> Self {
        self.push(message);
        self
    }

    /// Adds any message. Everything but system and user instructions taints the conversation.
    pub fn push(&mut self, message: Message) {
        self.tainted |=
            !matches!(message, Message::System { .. } | Message::User { .. }) || message.data().next().is_some();
        match (self.messages.last_mut(), message) {
            (Some(Message::System { parts }), Message::System { parts: more })
            | (Some(Message::User { parts }), Message::User { parts: more }) => parts.extend(more),
            (_, message) => self.messages.push(message),
        }
    }

    /// Adds the user's next words.
    pub fn push_user(&mut self, text: impl Into<String>) {
        self.push(Message::User { parts: vec![Part::Instruction(text.into())] });
    }

    /// Adds the guard's reply, and a result for each withheld call that tells the model why.
    /// Follow it with [`push_result`](Self::push_result) for each of [`Reply::calls`].
    pub fn push_reply(&mut self, reply: &Reply) {
        let withheld = reply.withheld.iter().map(|withheld| &withheld.call);
        self.messages.push(Message::Assistant {
            text: reply.text.clone(),
            reasoning: reply.reasoning.clone(),
            calls: reply.calls.iter().chain(withheld).cloned().collect(),
        });
        self.tainted |= reply.tainted;
        self.standing.extend(reply.standing.clone());
        for withheld in &reply.withheld {
            self.push_result(&withheld.call, format!("Error: the call was not run: {}.", withheld.reason));
        }
    }

    /// Adds what a call returned, or its error. It is always sealed.
    pub fn push_result(&mut self, call: &ToolCall, result: impl Into<String>) {
        self.push(Message::Tool { call_id: call.id.clone(), result: Untrusted::new(result) });
    }

    /// The messages so far.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Whether outside text has ever been in this conversation, which arms the gate.
    pub fn is_tainted(&self) -> bool {
        self.tainted
    }

    /// Arms the gate, for a conversation that was built from outside text in some other way.
    pub fn taint(&mut self) {
        self.tainted = true;
    }

    /// Removes and returns all but the system prompts and the last `turns` user turns. Taint stays.
    pub fn trim(&mut self, turns: usize) -> Vec<Message> {
        let starts = self.messages.iter().enumerate().filter(|(_, message)| matches!(message, Message::User { .. }));
        let cut = match turns.checked_sub(1) {
            Some(skipped) => starts.rev().nth(skipped).map_or(0, |(index, _)| index),
            None => self.messages.len(),
        };
        self.messages.extract_if(..cut, |message| !matches!(message, Message::System { .. })).collect()
    }

    /// Puts a summary of trimmed turns before the remaining ones. It goes in as data, since it may
    /// repeat anything that those turns held.
    pub fn insert_summary(&mut self, summary: impl Into<String>) {
        let summary = Part::Data(Untrusted::new(summary).source("summary of the conversation so far"));
        let start = self.messages.iter().take_while(|message| matches!(message, Message::System { .. })).count();
        match self.messages.get_mut(start) {
            Some(Message::User { parts }) => parts.insert(0, summary),
            _ => self.messages.insert(start, Message::User { parts: vec![summary] }),
        }
        self.tainted = true;
    }

    pub(crate) fn standing_decision(&self, tool: &str) -> Option<bool> {
        self.standing.get(tool).copied()
    }

    pub(crate) fn untrusted(&self) -> impl Iterator<Item = &Untrusted> {
        self.messages.iter().flat_map(Message::data)
    }

    #[cfg(feature = "eval")]
    pub(crate) fn last_instruction(&self) -> Option<&str> {
        self.messages.iter().flat_map(Message::parts).rev().find_map(|part| match part {
            Part::Instruction(text) => Some(text.as_str()),
            Part::Data(_) => None,
        })
    }

    pub(crate) fn calls(&self) -> impl DoubleEndedIterator<Item = &ToolCall> {
        self.messages.iter().flat_map(|message| match message {
            Message::Assistant { calls, .. } => calls.as_slice(),
            _ => &[],
        })
    }
}

impl FromIterator<Message> for Conversation {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        messages.into_iter().fold(Self::new(), Self::with)
    }
}

impl Message {
    pub(crate) fn parts(&self) -> &[Part] {
        match self {
            Self::System { parts } | Self::User { parts } => parts,
            _ => &[],
        }
    }

    pub(crate) fn data(&self) -> impl Iterator<Item = &Untrusted> {
        let result = match self {
            Self::Tool { result, .. } => Some(result),
            _ => None,
        };
        let documents = self.parts().iter().filter_map(|part| match part {
            Part::Data(data) => Some(data),
            Part::Instruction(_) => None,
        });
        documents.chain(result)
    }
}

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    messages: Vec<Message>,
    tainted: bool,
    #[serde(default)]
    standing: BTreeMap<String, bool>,
}

impl From<Conversation> for Saved {
    fn from(Conversation { messages, tainted, standing }: Conversation) -> Self {
        Self { version: FORMAT_VERSION, messages, tainted, standing }
    }
}

impl TryFrom<Saved> for Conversation {
    type Error = String;

    fn try_from(Saved { version, messages, tainted, standing }: Saved) -> Result<Self, String> {
        if version != FORMAT_VERSION {
            return Err(format!(
                "the conversation has format version {version}, and this ltbd reads {FORMAT_VERSION}; upgrade ltbd"
            ));
        }
        let tainted = tainted || messages.iter().any(|message| message.data().next().is_some());
        Ok(Self { messages, tainted, standing })
    }
}
