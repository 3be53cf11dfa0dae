//! What every call passes before its request is read. It gets its caller, or is refused for its token,
//! and it goes on its connection's account.
//!
//! Only a call that names a compression for its own messages gets its replies that way. Accepting one
//! is no wish for it: the stubs of Java, Python and C++ always say that they accept gzip.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use http_body_util::Full;
use parking_lot::Mutex;
use stratalog_compress::framing::HEADER_BYTES;
use stratalog_compress::wire::{ACCEPT_ENCODING, ACCEPTED, Codec};
use stratalog_node::{Caller, Node};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{Extensions, HeaderValue, Request, Response};
use tonic::service::Routes;
use tower::Service;

use crate::STANDARD_REQUEST_BYTES;
use crate::memory::Account;
use crate::replies::{Charged, charged};
use crate::requests::{Metered, Requests};
use crate::shape::Shape;

/// Open to all, since the probes of load balancers and orchestrators cannot send a token.
const HEALTH: &str = "/grpc.health.v1.Health/";
/// What an open call costs besides its messages: its tasks, its buffers and its share of HTTP/2.
const CALL_BYTES: usize = 32 << 10;
const EMPTY_REQUEST: Bytes = Bytes::from_static(&[0; HEADER_BYTES]);

#[derive(Clone)]
pub struct Gate {
    pub node: Node,
    pub routes: Routes,
}

impl Service<Request<Body>> for Gate {
    type Response = Response<Charged>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Charged>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Service::<Request<Body>>::poll_ready(&mut self.routes, context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (mut parts, body) = request.into_parts();
        let account: Arc<Account> = parts
            .extensions
            .remove()
            .expect("a connection has an account");
        let (call, body) = (
            account.stand(CALL_BYTES),
            Metered::new(body, account.clone()),
        );
        // It is taken out, so that nothing further on can print it.
        let authorization = parts.headers.remove(AUTHORIZATION);
        let caller = self.node.caller(authorization.as_ref().and_then(bearer));
        match caller.authenticate() {
            Ok(()) => account.admit(),
            Err(_) if parts.uri.path().starts_with(HEALTH) => {}
            Err(refusal) => {
                let response = Status::from(refusal).into_http();
                return ready(Ok(charged(response, account, call, None))).boxed();
            }
        }
        let codec = match Codec::take_from(&mut parts.headers) {
            Ok(codec) => codec,
            Err(refusal) => {
                let mut response = refusal.into_http();
                response.headers_mut().insert(ACCEPT_ENCODING, ACCEPTED);
                return ready(Ok(charged(response, account, call, None))).boxed();
            }
        };
        let body = match Shape::of_method(parts.uri.path()) {
            Some(shape) => {
                let opened = (caller, Requests::new(body, shape, codec));
                parts.extensions.insert(Handover::new(opened));
                Body::new(Full::new(EMPTY_REQUEST))
            }
            None => match codec {
                Some(codec) => codec.decompress_body(Body::new(body), STANDARD_REQUEST_BYTES),
                None => Body::new(body),
            },
        };
        let codec = codec.filter(|codec| codec.is_accepted_by(&parts.headers));
        let response = self.routes.call(Request::from_parts(parts, body));
        (response.map(move |response| Ok(charged(response?, account, call, codec)))).boxed()
    }
}

fn bearer(authorization: &HeaderValue) -> Option<&[u8]> {
    let (scheme, secret) = authorization.as_bytes().split_at_checked("Bearer ".len())?;
    (scheme.eq_ignore_ascii_case(b"Bearer ")).then(|| secret.trim_ascii())
}

/// A call's caller, and its real requests.
pub fn open<T>(mut request: tonic::Request<T>) -> (Caller, Requests) {
    Handover::take_from(request.extensions_mut()).expect("every call has passed the gate")
}

/// Carries a value past tonic, in an extension, which has to be `Clone` and `Sync`.
pub struct Handover<T>(Arc<Mutex<Option<T>>>);

impl<T: Send + 'static> Handover<T> {
    pub fn new(value: T) -> Self {
        Handover(Arc::new(Mutex::new(Some(value))))
    }

    pub fn take_from(extensions: &mut Extensions) -> Option<T> {
        extensions.remove::<Self>()?.0.lock().take()
    }
}

impl<T> Clone for Handover<T> {
    fn clone(&self) -> Self {
        Handover(self.0.clone())
    }
}
