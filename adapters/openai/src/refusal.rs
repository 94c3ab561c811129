//! Errors in OpenAI's shape.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// A message may quote the request, which may be megabytes long.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    pub code: &'static str,
    /// It may quote content, so it goes to the client and never to the log.
    message: String,
    param: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl AsRef<str>) -> Self {
        Self { status, code, message: clipped(message.as_ref()), param: None }
    }

    /// A fault in the request's field `param`.
    pub fn invalid(param: &str, problem: impl AsRef<str>) -> Self {
        Self::in_field("invalid_value", param, problem.as_ref())
    }

    /// Something that OpenAI's API or a similar one has, and this server does not.
    pub fn unsupported(param: &str, problem: impl AsRef<str>) -> Self {
        Self::in_field("unsupported_parameter", param, problem.as_ref())
    }

    fn in_field(code: &'static str, param: &str, problem: &str) -> Self {
        Self { param: Some(clipped(param)), ..Self::new(StatusCode::BAD_REQUEST, code, format!("{param}: {problem}")) }
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({ "error": { "message": self.message, "type": kind, "param": self.param, "code": self.code } })
    }
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_MESSAGE)].to_owned()
}

impl From<ltbd::Error> for Refusal {
    fn from(error: ltbd::Error) -> Self {
        match error {
            // Clients look for OpenAI's wording as well as its code.
            ltbd::Error::ContextOverflow { tokens, context } => {
                let message = format!(
                    "This model's maximum context length is {context} tokens. However, your messages resulted in \
                     at least {tokens} tokens. Please reduce the length of the messages."
                );
                let refusal = Self::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message);
                Self { param: Some("messages".into()), ..refusal }
            }
            ltbd::Error::InvalidInput(_) | ltbd::Error::Template(_) => {
                Self::new(StatusCode::BAD_REQUEST, "invalid_value", error.to_string())
            }
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "inference_failed", error.to_string()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        tracing::warn!(status = self.status.as_u16(), code = %self.code, "refused");
        (self.status, Json(self.body())).into_response()
    }
}
