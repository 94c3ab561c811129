use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use crate::{Error, Event, Reply, Result};

/// A reply as it is generated. Dropping it stops the work.
#[must_use = "dropping a stream cancels its reply"]
pub struct ReplyStream {
    pub(super) events: BoxStream<'static, Result<Event>>,
    pub(super) sealed_regions: usize,
}

impl ReplyStream {
    /// [`Reply::sealed_regions`], which is known before the first event.
    pub fn sealed_regions(&self) -> usize {
        self.sealed_regions
    }

    /// Waits for the whole reply.
    pub async fn reply(mut self) -> Result<Reply> {
        while let Some(event) = self.next().await {
            if let Event::Done(reply) = event? {
                return Ok(*reply);
            }
        }
        Err(Error::InvalidInput("the reply has already been taken from this stream".into()))
    }
}

impl Stream for ReplyStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.poll_next_unpin(context)
    }
}
