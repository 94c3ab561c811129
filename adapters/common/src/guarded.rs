//! A guard, with the settings that a framework's requests cannot carry.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ltbd::gate::Approver;
use ltbd::{Access, Conversation, Event, Guard, Options, Reply, Result, ToolSpec};
use serde_json::json;

use crate::{Declaration, notice};

const REMEDY: &str = "To allow it, set `Guarded::approver`, or name the tool in `Guarded::read_only` if it changes \
                      nothing and sends nothing out.";

/// A reply as it is generated. Dropping it stops the work.
pub type Events = BoxStream<'static, Result<Event>>;

/// A [`Guard`] and the policy of its gate. A bare guard converts into one that takes every tool to
/// have effects, and approves nothing.
///
/// ```no_run
/// use ltbd::Guard;
/// use ltbd::gate::AllowTools;
/// # use ltbd_adapter::Guarded;
///
/// # async fn run() -> ltbd::Result<()> {
/// let guarded = Guarded::new(Guard::load("smollm2-1.7b").await?)
///     .read_only(["read_inbox"])
///     .approver(AllowTools::new(["calendar_*"])?);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Guarded {
    guard: Guard,
    read_only: BTreeSet<String>,
    third_party_tools: bool,
    approver: Option<Arc<dyn Approver>>,
    defaults: Options,
}

impl Guarded {
    /// Withholds every call that follows untrusted data.
    pub fn new(guard: Guard) -> Self {
        let (read_only, defaults) = Default::default();
        Self { guard, read_only, third_party_tools: false, approver: None, defaults }
    }

    /// Names tools that change nothing and send nothing out. Their calls need no approval.
    pub fn read_only(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.read_only.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Sets who decides on other calls after untrusted data.
    ///
    /// The framework owns the conversation, so a decision to always allow or deny a tool lasts for
    /// one reply.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Says that someone else, such as an MCP server, wrote some of the tools' descriptions.
    /// They cannot be sealed, so this arms the gate from the first reply.
    pub fn third_party_tools(self) -> Self {
        Self { third_party_tools: true, ..self }
    }

    /// Sets the options that hold wherever a request sets none. Tools always come from the request.
    pub fn defaults(self, defaults: Options) -> Self {
        Self { defaults, ..self }
    }

    /// The running model.
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// The default options, with the approver and a request's tools.
    pub fn options(&self, tools: impl IntoIterator<Item = Declaration>) -> Options {
        let mut tools: Vec<_> = tools.into_iter().map(|tool| self.spec(tool)).collect();
        // Some frameworks keep tools in a hash table, and a changing order would defeat the prefix cache.
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let approver = self.approver.clone().or_else(|| self.defaults.approver.clone());
        Options { tools, approver, ..self.defaults.clone() }
    }

    fn spec(&self, Declaration { name, description, parameters }: Declaration) -> ToolSpec {
        let access = if self.read_only.contains(&name) { Access::ReadOnly } else { Access::Effects };
        let parameters = parameters.filter(|schema| !schema.is_null());
        let parameters = parameters.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
        let spec = ToolSpec::new(name, description, parameters, access);
        if self.third_party_tools { spec.third_party() } else { spec }
    }

    /// [`Guard::chat_with`], with the [`notice`] of any withheld calls at the end of the text.
    pub async fn chat(&self, chat: &Conversation, options: &Options) -> Result<Reply> {
        let mut reply = self.guard.chat_with(chat, options).await?;
        append_notice(&mut reply);
        Ok(reply)
    }

    /// [`chat`](Self::chat), as it is generated.
    pub async fn stream(&self, chat: &Conversation, options: &Options) -> Result<Events> {
        let with_notice = |mut event| {
            let notice = match &mut event {
                Event::Done(reply) => append_notice(reply).map(Event::Text),
                _ => None,
            };
            stream::iter(notice.into_iter().chain([event]).map(Ok))
        };
        Ok(self.guard.stream_with(chat, options).await?.map_ok(with_notice).try_flatten().boxed())
    }
}

fn append_notice(reply: &mut Reply) -> Option<String> {
    notice(reply, REMEDY).inspect(|notice| reply.text.push_str(notice))
}

impl From<Guard> for Guarded {
    fn from(guard: Guard) -> Self {
        Self::new(guard)
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded")
            .field("guard", &self.guard)
            .field("read_only", &self.read_only)
            .finish_non_exhaustive()
    }
}
