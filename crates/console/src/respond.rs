//! From a request to its response: the guard, then a file, a probe or a call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, Request, StatusCode};
use serde_json::{Value, json};
use stratalog_client::Error;
use stratalog_client::v1::ErrorReason;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::api::{self, Call, Route};
use crate::{Console, assets};

const BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(20);
/// For all answers of over `SMALL_ANSWER_BYTES` together.
pub(crate) const UNWRITTEN_BYTES: usize = 64 << 20;
const SMALL_ANSWER_BYTES: usize = 32 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A page can load nothing from elsewhere, cannot be framed, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

type Response = hyper::Response<Full<Bytes>>;

impl Console {
    pub(crate) async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        // Load balancers probe under any name, and the answer gives nothing away.
        if path == "/ready" {
            return match self.node.readiness() {
                Ok(()) => text(StatusCode::OK, "ready"),
                Err(cause) => text(StatusCode::SERVICE_UNAVAILABLE, cause),
            };
        }
        if let Err(cause) = self.guard.check(&head.headers, path == "/") {
            return text(StatusCode::FORBIDDEN, cause);
        }
        let secret = bearer(&head.headers);
        if let Some(route) = path.strip_prefix("/api/").and_then(api::route) {
            // No form can send this type, so an old browser must ask before another site does.
            let kind = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
            if head.method != Method::POST {
                return text(StatusCode::METHOD_NOT_ALLOWED, "use POST");
            } else if !kind.is_some_and(|kind| kind.starts_with(JSON.as_bytes())) {
                return text(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json");
            }
            let answer = self.call(route, secret, body).await;
            return self.answer(JSON, answer.map(|answer| answer.to_string()));
        }
        if ![Method::GET, Method::HEAD].contains(&head.method) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        if path == "/metrics" {
            return self.answer(METRICS, self.node.metrics(secret).await);
        }
        match assets::find(path) {
            Some((kind, content)) => response(StatusCode::OK, kind, content),
            None => text(StatusCode::NOT_FOUND, "there is no such page"),
        }
    }

    fn answer(&self, kind: &'static str, outcome: Result<String, Error>) -> Response {
        match outcome.and_then(|text| self.hold(text)) {
            Ok(body) => response(StatusCode::OK, kind, body),
            Err(error) => failure(&error),
        }
    }

    /// `text`, which takes up room until it is written.
    fn hold(&self, text: String) -> Result<Bytes, Error> {
        if text.len() <= SMALL_ANSWER_BYTES {
            return Ok(text.into());
        }
        let bytes = text.len().min(UNWRITTEN_BYTES) as u32;
        let room = self.unwritten.clone().try_acquire_many_owned(bytes);
        let message = "too many of the console's answers are unread; try again shortly";
        let _room = room.map_err(|_| Error::new(ErrorReason::Unavailable, message))?;
        Ok(Bytes::from_owner(Unwritten { text, _room }))
    }

    async fn call(
        self: &Arc<Self>,
        route: &Route,
        secret: Option<&str>,
        body: Incoming,
    ) -> Result<Value, Error> {
        self.node.authenticate(secret)?;
        let _turn = self.turns.acquire().await;
        let body = timeout(BODY_TIMEOUT, Limited::new(body, BODY_BYTES).collect()).await;
        let Ok(Ok(body)) = body else {
            let message = "the console takes a request of up to 1 MiB, within 20 s";
            return Err(Error::new(ErrorReason::LimitExceeded, message));
        };
        let call = Call {
            client: self.clients.get(secret, route.patience).await?,
            console: self.clone(),
        };
        (route.run)(call, body.to_bytes()).await
    }
}

struct Unwritten {
    text: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

fn failure(error: &Error) -> Response {
    use ErrorReason::*;
    let status = match error.reason() {
        Unauthenticated => StatusCode::UNAUTHORIZED,
        PermissionDenied => StatusCode::FORBIDDEN,
        TopicNotFound | GroupNotFound | ExchangeNotFound | TransactionNotFound => {
            StatusCode::NOT_FOUND
        }
        Unavailable | NotLeader | DiskFull => StatusCode::SERVICE_UNAVAILABLE,
        Internal | Damaged => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    };
    let body = json!({
        "reason": api::word(error.reason().as_str_name(), "ERROR_REASON_"),
        "message": error.message(),
        "outcome_unknown": error.is_outcome_unknown(),
    });
    let mut response = response(status, JSON, body.to_string());
    if status == StatusCode::UNAUTHORIZED {
        (response.headers_mut()).insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, TEXT, format!("{line}\n"))
}

fn response(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in [
        ("content-type", kind),
        ("cache-control", "no-store"),
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}
