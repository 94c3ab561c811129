//! `POST /v1/chat/completions`: one request, from its body to its last chunk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use ltbd::{Event, ReplyStream};
use tokio::sync::OwnedSemaphorePermit;

use crate::Server;
use crate::refusal::Refusal;
use crate::request::{Job, translate};
use crate::response::Writer;

pub(crate) const LARGEST_BODY: usize = 8 << 20;
/// An upload that stalls would otherwise keep its place in the queue for ever.
const LONGEST_UPLOAD: Duration = Duration::from_secs(60);

pub(crate) async fn complete(State(server): State<Arc<Server>>, request: Request) -> Result<Response, Refusal> {
    // Taken before the body is read, so that the queue bounds memory too.
    let place = server.queue.clone().try_acquire_owned().map_err(|_| {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", "too many requests are waiting; try again shortly")
    })?;
    let Job { chat, options, delivery } = translate(&read_body(request).await?, &server.guarded, &server.markers)?;
    let started = Instant::now();
    let events = server.guard().stream_with(&chat, &options).await?;
    let writer = Writer::new(server.guard(), events.sealed_regions(), chat.is_tainted(), delivery);
    let headers = writer.headers();
    let mut generation = Generation { server, events, started, ending: "cancelled", counts: None, _place: place };
    if delivery.streamed {
        let chunks = chunks(generation, writer).map(|data| Ok::<_, axum::Error>(sse::Event::default().data(data)));
        return Ok((headers, Sse::new(chunks).keep_alive(KeepAlive::default())).into_response());
    }
    loop {
        if let Event::Done(reply) = generation.next().await? {
            return Ok((headers, Json(writer.whole(&reply))).into_response());
        }
    }
}

async fn read_body(request: Request) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(LONGEST_UPLOAD, Bytes::from_request(request, &())).await {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(cause)) if cause.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(Refusal::new(
            cause.status(),
            "request_too_large",
            format!("the body is over {} MiB", LARGEST_BODY >> 20),
        )),
        Ok(Err(cause)) => Err(Refusal::new(cause.status(), "unreadable_body", cause.body_text())),
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body took too long to arrive")),
    }
}

/// The data of each server-sent event.
fn chunks(generation: Generation, writer: Writer) -> impl Stream<Item = String> {
    let opening = writer.opening_chunk();
    let rest = stream::unfold(Some((generation, writer)), async |state| {
        let (mut generation, mut writer) = state?;
        Some(match generation.next().await {
            Ok(event @ Event::Done(_)) => (writer.chunks(event), None),
            Ok(event) => (writer.chunks(event), Some((generation, writer))),
            Err(refusal) => (vec![refusal.body()], None),
        })
    });
    let chunks = stream::iter([opening]).chain(rest.flat_map(stream::iter));
    chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]))
}

/// A reply in the making. When the client disconnects it is dropped, which stops the work, frees
/// its place in the queue and still writes its log line.
struct Generation {
    server: Arc<Server>,
    events: ReplyStream,
    started: Instant,
    ending: &'static str,
    counts: Option<(ltbd::Usage, usize)>,
    _place: OwnedSemaphorePermit,
}

impl Generation {
    async fn next(&mut self) -> Result<Event, Refusal> {
        let event = match self.server.cut_off.run_until_cancelled(self.events.next()).await.flatten() {
            Some(event) => event.map_err(Refusal::from),
            None => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", "the server is shutting down")),
        };
        match &event {
            Ok(Event::Done(reply)) => (self.ending, self.counts) = ("done", Some((reply.usage, reply.withheld.len()))),
            Ok(_) => {}
            Err(refusal) => self.ending = refusal.code,
        }
        event
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        tracing::info!(
            outcome = %self.ending,
            sealed_regions = self.events.sealed_regions(),
            protection = ?self.server.guard().protection(),
            withheld_calls = self.counts.map(|(_, withheld)| withheld),
            prompt_tokens = self.counts.map(|(usage, _)| usage.prompt_tokens),
            completion_tokens = self.counts.map(|(usage, _)| usage.completion_tokens),
            elapsed_ms = self.started.elapsed().as_millis(),
            "completion"
        );
    }
}
