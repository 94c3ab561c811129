//! The server's settings, routes and lifetime.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use ltbd::Guard;
use ltbd::gate::Approver;
use ltbd_adapter::Guarded;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::refusal::Refusal;
use crate::{Endpoint, Error, Marker, access, completions, markers};

const DEFAULT_QUEUE: usize = 128;
/// How long replies in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(5);
/// How long their clients then get to read that they were cut off.
const FAREWELL: Duration = Duration::from_secs(1);

/// Serves `/v1/chat/completions`, `/v1/models` and `/health` from a guard.
#[must_use]
pub struct Server {
    pub(crate) guarded: Guarded,
    pub(crate) markers: Vec<Marker>,
    pub(crate) queue: Arc<Semaphore>,
    pub(crate) cut_off: CancellationToken,
}

impl Server {
    /// A server that knows the common clients' markers, and withholds every call after untrusted data.
    pub fn new(guard: Guard) -> Self {
        Self {
            guarded: Guarded::new(guard),
            markers: markers::of_known_clients(),
            queue: Arc::new(Semaphore::new(DEFAULT_QUEUE)),
            cut_off: CancellationToken::new(),
        }
    }

    /// Decides on calls after untrusted data. The protocol cannot declare a tool read-only, so it
    /// is asked about every tool.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { guarded: self.guarded.approver(approver), ..self }
    }

    /// Adds markers to the built-in ones.
    pub fn markers(mut self, markers: impl IntoIterator<Item = Marker>) -> Self {
        self.markers.extend(markers);
        self
    }

    /// The most completions that may run or wait at once; more get status 429. Default: 128.
    pub fn queue(self, requests: u16) -> Self {
        Self { queue: Arc::new(Semaphore::new(requests.into())), ..self }
    }

    /// Serves until `stop` is ready. Replies in flight then get five seconds to finish, and any
    /// that are left end with an error.
    pub async fn serve(self, endpoint: Endpoint, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (address, cut_off, closing) = (endpoint.address(), self.cut_off.clone(), CancellationToken::new());
        // Otherwise a streamed token waits for the one before it to be acknowledged. It only affects speed.
        let listener = endpoint.listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let serving = axum::serve(listener, self.router(endpoint.api_key.map(Arc::from)))
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        let mut serving = std::pin::pin!(serving.into_future());
        tokio::select! {
            outcome = &mut serving => return outcome.map_err(|cause| Error::Listen { address, cause }),
            () = stop => closing.cancel(),
        }
        tracing::info!("shutting down");
        if timeout(GRACE, &mut serving).await.is_err() {
            cut_off.cancel();
            // A client that has stopped reading is not waited for.
            _ = timeout(FAREWELL, serving).await;
        }
        Ok(())
    }

    pub(crate) fn guard(&self) -> &Guard {
        self.guarded.guard()
    }

    fn router(self, api_key: Option<Arc<str>>) -> Router {
        let routes = "this server has POST /v1/chat/completions, GET /v1/models and GET /health";
        Router::new()
            .route("/v1/chat/completions", post(completions::complete))
            .route("/v1/models", get(models))
            .route(access::HEALTH, get(health))
            .fallback(async move || Refusal::new(StatusCode::NOT_FOUND, "unknown_url", routes))
            .method_not_allowed_fallback(async move || {
                Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", routes)
            })
            .layer(DefaultBodyLimit::max(completions::LARGEST_BODY))
            .layer(middleware::from_fn_with_state(api_key, access::admit))
            .with_state(Arc::new(self))
    }
}

async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    let model = json!({
        "id": server.guard().model_name(),
        "object": "model",
        "created": 0,
        "owned_by": "ltbd",
        "context_length": server.guard().context_size(),
    });
    Json(json!({ "object": "list", "data": [model] }))
}

async fn health(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(json!({ "status": "ok", "protection": server.guard().protection() }))
}
