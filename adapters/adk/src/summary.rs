//! Compaction that keeps the seal. ADK's own summarizer pastes earlier replies into an instruction,
//! and stores its summary as the model's words.

use adk_core::{BaseEventsSummarizer, Content, EmbeddedResource, Event, EventCompaction, TextResourceContents};
use ltbd::{Message, Part, async_trait};

use crate::reply::adk_error;
use crate::{Model, conversation};

#[async_trait]
impl BaseEventsSummarizer for Model {
    async fn summarize_events(&self, events: &[Event]) -> adk_core::Result<Option<Event>> {
        let Some((first, last)) = events.first().zip(events.last()) else { return Ok(None) };
        let mut chat = conversation::translate(events.iter().filter_map(content)).map_err(adk_error)?;
        self.0.guard().summarize(&mut chat, 0).await.map_err(adk_error)?;
        let [Message::User { parts }] = chat.messages() else { return Ok(None) };
        let [Part::Data(summary)] = parts.as_slice() else { return Ok(None) };

        // As a resource, it is sealed again in every later request.
        let summary = TextResourceContents::new("summary of the conversation so far", None, summary.expose_untrusted());
        let mut event = Event::new("compaction");
        event.author = "system".into();
        event.actions.compaction = Some(EventCompaction {
            start_timestamp: first.timestamp,
            end_timestamp: last.timestamp,
            compacted_content: Content::new("user").with_embedded_resource(EmbeddedResource::Text(summary)),
        });
        Ok(Some(event))
    }
}

/// What an event adds to the history. As in ADK's runner, only the user's own events speak as the user.
fn content(event: &Event) -> Option<Content> {
    if let Some(earlier) = &event.actions.compaction {
        return Some(earlier.compacted_content.clone());
    }
    let Content { role, parts } = event.llm_response.content.clone().filter(|_| !event.llm_response.partial)?;
    let role = match role.as_str() {
        _ if event.author == "user" => "user",
        "function" | "tool" => "function",
        _ => "model",
    };
    Some(Content { role: role.into(), parts })
}
