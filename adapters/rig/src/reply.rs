//! The guard's events as rig's reply.

use ltbd::{Event, Reply};
use rig_core::completion::{FinishReason, Usage};
use rig_core::error::ProviderError;
use rig_core::operation::{Block, CallFragment, Completion, Finish};
use rig_core::wire::document::{Reassemble, Serves};
use rig_core::wire::{Decoder, Flow, Out, WireEvent};
use serde_json::{Value, json};

/// Writes events into rig's turn.
pub struct EventDecoder;

impl<'id> Decoder<'id, Completion, Event> for EventDecoder {
    type Event = Event;

    fn classify(&self, event: Event) -> WireEvent<Event> {
        WireEvent::Known(event)
    }

    fn decode(&mut self, event: Event, mut out: Out<'id, Completion>) -> Result<Flow, ProviderError> {
        match event {
            Event::Text(text) => out.run(Block::Text, &text).map(|_| Flow::More),
            Event::Reasoning(text) => out.run(Block::Reasoning { redacted: false }, &text).map(|_| Flow::More),
            Event::Done(reply) => {
                out.end_run()?;
                for call in &reply.calls {
                    let (index, arguments) = (out.fresh_index(), call.arguments.to_string());
                    let whole =
                        CallFragment { id: Some(&call.id), name: Some(&call.name), arguments: Some(&arguments) };
                    out.fragment(Some(index), whole)?;
                    out.finish(index)?;
                }
                Ok(out.end(finish(&reply)))
            }
        }
    }
}

fn finish(reply: &Reply) -> Finish {
    let (prompt, completion) = (reply.usage.prompt_tokens as u64, reply.usage.completion_tokens as u64);
    let usage = Usage::new()
        .input_tokens(prompt)
        .output_tokens(completion)
        .total_tokens(prompt + completion)
        .cached_input_tokens(reply.usage.cached_tokens as u64);
    let reason = match reply.finish {
        ltbd::Finish::Length => FinishReason::Length,
        ltbd::Finish::Stop => FinishReason::Stop.reconcile_with_output(!reply.calls.is_empty()),
    };
    Finish { usage, reason: Some(reason), ..Finish::default() }
}

/// What the guard did, which rig keeps as the response's `raw`.
#[derive(Default)]
pub struct GuardReport(Value);

impl Serves<Completion> for GuardReport {}

impl Reassemble<Event> for GuardReport {
    fn absorb(&mut self, event: &Event) {
        if let Event::Done(reply) = event {
            let withheld: Vec<_> = reply.withheld.iter().map(|withheld| &withheld.call).collect();
            self.0 =
                json!({ "protection": reply.protection, "sealed_regions": reply.sealed_regions, "withheld": withheld });
        }
    }

    fn finish(self) -> Value {
        self.0
    }
}
