//! Accepting connections. Their number, their buffers and their lives are all bounded.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use stratalog_tls::{Acceptor, Stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::Console;

const CONNECTIONS: usize = 1024;
const BUFFER_BYTES: usize = 64 << 10;
/// How long a connection may take over a request's head, or sit idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After this a connection takes no more requests, and after as long again it is cut.
const LIFETIME: Duration = Duration::from_secs(180);
/// After a failure to accept, such as running out of open files.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn accept_all(listener: TcpListener, tls: Option<Acceptor>, console: Arc<Console>) {
    let mut connections: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                connections.retain(|connection| !connection.is_finished());
                // The oldest gives way, so that idle sockets cannot lock a probe out.
                if connections.len() == CONNECTIONS {
                    connections.pop_front();
                }
                let conversation = tokio::spawn(converse(socket, tls.clone(), console.clone()));
                connections.push_back(AbortOnDropHandle::new(conversation));
            }
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                sleep(PAUSE).await;
            }
        }
    }
}

async fn converse(socket: TcpStream, tls: Option<Acceptor>, console: Arc<Console>) {
    let _ = socket.set_nodelay(true);
    let stream: Stream = match tls {
        None => socket.into(),
        Some(tls) => match tls.accept(socket).await {
            Ok(stream) => stream,
            Err(error) => return tracing::debug!("no TLS with an HTTP client: {error}"),
        },
    };
    let service = service_fn(move |request| {
        let console = console.clone();
        async move { Ok::<_, Infallible>(console.respond(request).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
