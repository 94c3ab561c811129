//! Hands a translated request to the guard.

use futures::TryStreamExt;
use ltbd::{Conversation, Error, Event, Options};
use ltbd_adapter::Guarded;
use rig_core::driver::{Exchange, Opened, Opening, Transport};
use rig_core::error::ProviderError;

use crate::GuardedWire;

/// The half of a [`Model`](crate::Model) that runs requests.
#[derive(Clone, Debug)]
pub struct InProcess(pub(crate) Guarded);

impl Transport<GuardedWire> for InProcess {
    fn send(&self, (chat, options): (Conversation, Options), _: Exchange) -> Opening<Event> {
        let guarded = self.0.clone();
        Opening::new(async move {
            let events = guarded.stream(&chat, &options).await.map_err(provider_error)?;
            Ok(Opened::new(events.map_err(provider_error)))
        })
    }
}

fn provider_error(error: Error) -> ProviderError {
    match error {
        Error::Engine(_) => ProviderError::Provider(error.to_string()),
        _ => ProviderError::request(error),
    }
}
