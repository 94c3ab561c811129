//! Who may call: the holder of the key, or, without one, a program on this machine.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;

use crate::refusal::Refusal;

/// The one path that a local program may call without the key.
pub(crate) const HEALTH: &str = "/health";

pub(crate) async fn admit(
    State(api_key): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let headers = request.headers();
    match api_key {
        Some(key) if bears(headers, &key) => {}
        Some(_) if request.uri().path() != HEALTH => {
            let remedy = "send the server's API key as `Authorization: Bearer KEY`";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", remedy));
        }
        // Browsers name the page in every POST, even one that CORS lets through unasked.
        _ if headers.contains_key(header::ORIGIN) => {
            let problem = "a request with an `Origin` header may come from a web page, so it needs an API key";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "origin_not_allowed", problem));
        }
        // A page whose DNS name was rebound to this machine still sends that name.
        _ if !names_loopback(headers) => {
            let problem = "a `Host` other than localhost needs an API key; start the server with `--api-key`";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "host_not_allowed", problem));
        }
        _ => {}
    }
    Ok(next.run(request).await)
}

fn bears(headers: &HeaderMap, key: &str) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && token.trim().as_bytes().ct_eq(key.as_bytes()).into()
    })
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|value| Authority::try_from(value.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
