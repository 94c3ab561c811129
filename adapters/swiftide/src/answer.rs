//! The last step of a query pipeline.

use ltbd::{Conversation, Untrusted, async_trait};
use ltbd_adapter::{Guarded, with_metadata};
use swiftide_core::querying::{Answer, Query, states};

const INSTRUCTION: &str = "Answer the question from the documents. If they do not hold the answer, say so.";

/// Answers a query with each document sealed, in place of Swiftide's `Simple`, which pastes them
/// into the instruction.
#[derive(Clone, Debug)]
#[must_use]
pub struct SealedAnswer {
    guarded: Guarded,
    system: String,
}

impl SealedAnswer {
    /// Takes a [`Guard`](ltbd::Guard), or a [`Guarded`] with default options.
    pub fn new(guarded: impl Into<Guarded>) -> Self {
        Self { guarded: guarded.into(), system: INSTRUCTION.into() }
    }

    /// Replaces the system prompt, which by default says to answer from the documents alone.
    pub fn system(self, system: impl Into<String>) -> Self {
        Self { system: system.into(), ..self }
    }
}

#[async_trait]
impl Answer for SealedAnswer {
    async fn answer(&self, query: Query<states::Retrieved>) -> anyhow::Result<Query<states::Answered>> {
        let context = match query.history().last() {
            // A response transformer's digest stands in for the documents, and is no safer than they are.
            Some(event) if event.is_transformation() => vec![Untrusted::new(query.current())],
            _ => query.documents().iter().map(|page| with_metadata(page.content(), page.metadata())).collect(),
        };
        let chat = context.into_iter().fold(Conversation::new().system(&self.system), Conversation::data);
        let reply = self.guarded.chat(&chat.user(query.original()), &self.guarded.options([])).await?;
        Ok(query.answered(reply.text))
    }
}
