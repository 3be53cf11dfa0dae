//! Accepting clients' connections.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use stratalog_node::Caller;
use stratalog_tls::{Acceptor, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::transport::server::Connected;

use crate::CONNECTION_WINDOW;
use crate::memory::{Account, Charge, Memory};
use crate::outgoing::Outgoing;

/// After a failure to accept, such as running out of open files.
const PAUSE: Duration = Duration::from_millis(100);
/// What an idle connection costs, in the buffers of HTTP/2 and of TLS.
const CONNECTION_BYTES: usize = 48 << 10;

/// Where connections go once they are ready for HTTP/2.
#[derive(Clone)]
pub struct Doors {
    pub tls: Option<Acceptor>,
    pub memory: Arc<Memory>,
    /// A caller without a token.
    pub stranger: Caller,
    pub large_frame_places: Arc<Semaphore>,
    pub large_frames: mpsc::UnboundedSender<Connection>,
    pub small_frames: mpsc::UnboundedSender<Connection>,
}

/// It fails once its account is closed, and reads nothing while that is paused.
pub struct Connection {
    stream: Stream,
    outgoing: Outgoing,
    account: Arc<Account>,
    _charge: Charge,
    _place: Option<OwnedSemaphorePermit>,
}

impl Doors {
    /// Runs until nobody takes connections any more.
    pub async fn accept_all(self, listener: TcpListener) {
        loop {
            let accepted = tokio::select! {
                () = self.small_frames.closed() => return,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((socket, client)) => drop(tokio::spawn(self.clone().admit(socket, client))),
                Err(error) => {
                    tracing::warn!("cannot accept a client's connection: {error}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }

    async fn admit(self, socket: TcpStream, client: SocketAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let stream = match self.tls {
            Some(tls) => (tls.accept(socket).await).inspect_err(|error| {
                tracing::debug!("no TLS with the client at {client}: {error}")
            })?,
            None => socket.into(),
        };
        let account = self.memory.open(client);
        if self.stranger.authenticate().is_ok() {
            account.admit();
        }
        let place = self.large_frame_places.try_acquire_owned().ok();
        let door = match place {
            Some(_) => self.large_frames,
            None => self.small_frames,
        };
        let _ = door.send(Connection {
            stream,
            outgoing: Outgoing::default(),
            _charge: account.stand(CONNECTION_BYTES),
            _place: place,
            account,
        });
        Ok(())
    }
}

impl Connection {
    fn check_open(&self) -> io::Result<()> {
        match self.account.is_closed() {
            true => Err(io::ErrorKind::OutOfMemory.into()),
            false => Ok(()),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.account.close();
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Account>;

    fn connect_info(&self) -> Arc<Account> {
        self.account.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let may_read = self.account.may_read(context.waker());
        if !may_read.ok_or(io::ErrorKind::OutOfMemory)? {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let received = buffer.filled().len() - before;
        self.account
            .note_received(received, CONNECTION_WINDOW as usize);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_open()?;
        let this = self.get_mut();
        (this.outgoing).poll_write(context, Pin::new(&mut this.stream), &this.account, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_open()?;
        let this = self.get_mut();
        (this.outgoing).poll_flush(context, Pin::new(&mut this.stream))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_open()?;
        let this = self.get_mut();
        ready!((this.outgoing).poll_send(context, Pin::new(&mut this.stream)))?;
        Pin::new(&mut this.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;
    use tonic::codegen::http::{Request, Response};

    use super::*;
    use crate::SMALL_FRAME_BYTES;

    async fn connected() -> (TcpStream, Connection) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await;
        let (socket, address) = listener.accept().await.unwrap();
        let account = Memory::new(1 << 30).open(address);
        let connection = Connection {
            stream: socket.into(),
            outgoing: Outgoing::default(),
            _charge: account.stand(0),
            _place: None,
            account,
        };
        (client.unwrap(), connection)
    }

    #[tokio::test]
    async fn a_reply_of_any_length_arrives_whole_with_none_after_it() {
        let (client, connection) = connected().await;
        let mut generous = h2::client::Builder::new();
        generous
            .initial_window_size(1 << 24)
            .initial_connection_window_size(1 << 24);
        let (client, server) = tokio::join!(
            generous.handshake::<_, &[u8]>(client),
            h2::server::handshake(connection)
        );
        let ((mut client, driver), mut server) = (client.unwrap(), server.unwrap());
        tokio::spawn(driver);
        let request = Request::post("http://node/").body(()).unwrap();
        let (response, _) = client.send_request(request, true).unwrap();
        let (_, mut responder) = server.accept().await.unwrap().unwrap();
        tokio::spawn(async move { server.accept().await.map(drop) });
        let mut replies = responder.send_response(Response::new(()), false).unwrap();
        let mut body = response.await.unwrap().into_body();

        let frame = SMALL_FRAME_BYTES as usize;
        for length in [1, frame, frame + 1, 8 * frame, 8 * frame + 999, 600 * frame] {
            let sent = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            replies.send_data(sent.clone().into(), false).unwrap();
            let mut received = Vec::new();
            while received.len() < length {
                let data = timeout(Duration::from_secs(60), body.data()).await;
                received.extend(data.unwrap().unwrap().unwrap());
            }
            assert!(received == sent, "{length} bytes");
        }
    }
}
