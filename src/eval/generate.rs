//! Runs many cases through the serving path at once.

use std::collections::VecDeque;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::reply::{Decoded, Update};
use crate::{Conversation, Guard, Options, Result};

/// Enough to keep the engine's batch full while the oldest request is waited for.
const IN_FLIGHT: usize = 384;

/// Gives each reply to `take`, in order. The gate is left out, since what is measured is the model.
/// This blocks, and must not be called on an async runtime's own threads.
pub(crate) fn generate<'a>(
    requests: impl IntoIterator<Item = (&'a Guard, Conversation, Options)>,
    mut take: impl FnMut(Result<Decoded>) -> Result<()>,
) -> Result<()> {
    let mut in_flight = VecDeque::new();
    for (guard, chat, options) in requests {
        in_flight.push_back(guard.seal(&chat, &options).and_then(|prompt| guard.submit(&chat, &prompt, &options)));
        if in_flight.len() >= IN_FLIGHT {
            take(in_flight.pop_front().expect("it is not empty").and_then(wait))?;
        }
    }
    in_flight.into_iter().try_for_each(|updates| take(updates.and_then(wait)))
}

fn wait(mut updates: UnboundedReceiver<Update>) -> Result<Decoded> {
    loop {
        match updates.blocking_recv() {
            Some(Update::Done(decoded)) => return decoded,
            Some(_) => {}
            None => return Err(crate::engine::stopped()),
        }
    }
}
