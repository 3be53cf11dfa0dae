//! What every call passes before its request is read: it gets its caller, or is refused for its token.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures_util::future::Either;
use stratalog_node::{Caller, Node};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::service::Routes;
use tower::Service;

/// Open to all, since the probes of load balancers and orchestrators cannot send a token.
const HEALTH: &str = "/grpc.health.v1.Health/";

#[derive(Clone)]
pub struct Gate {
    pub node: Node,
    pub routes: Routes,
}

type Answer = Result<Response<Body>, Infallible>;

impl Service<Request<Body>> for Gate {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<Ready<Answer>, <Routes as Service<Request<Body>>>::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Service::<Request<Body>>::poll_ready(&mut self.routes, context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        // It is taken out, so that nothing further on can print it.
        let authorization = request.headers_mut().remove(AUTHORIZATION);
        if !request.uri().path().starts_with(HEALTH) {
            let caller = self.node.caller(authorization.as_ref().and_then(bearer));
            if let Err(refusal) = caller.authenticate() {
                return Either::Left(ready(Ok(Status::from(refusal).into_http())));
            }
            request.extensions_mut().insert(caller);
        }
        Either::Right(self.routes.call(request))
    }
}

fn bearer(authorization: &HeaderValue) -> Option<&[u8]> {
    let (scheme, secret) = authorization.as_bytes().split_at_checked("Bearer ".len())?;
    (scheme.eq_ignore_ascii_case(b"Bearer ")).then(|| secret.trim_ascii())
}

/// A call's caller, and its message.
pub fn open<T>(request: tonic::Request<T>) -> (Caller, T) {
    let (_, mut extensions, message) = request.into_parts();
    let caller = extensions.remove().expect("every call has passed the gate");
    (caller, message)
}
