//! A TCP connection, with TLS or without.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

/// What is written to it is on its way only after a flush.
#[derive(Debug)]
pub struct Stream(Kind);

#[derive(Debug)]
enum Kind {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Stream {
        Stream(Kind::Plain(socket))
    }
}

impl Stream {
    pub(crate) fn secured(stream: impl Into<TlsStream<TcpStream>>) -> Stream {
        Stream(Kind::Tls(Box::new(stream.into())))
    }

    /// Hands the connection over to the runtime that is current.
    pub fn move_here(self) -> io::Result<Stream> {
        match self.0 {
            Kind::Plain(socket) => Ok(TcpStream::from_std(socket.into_std()?)?.into()),
            Kind::Tls(mut stream) => {
                // The socket cannot be taken out of its session, so a duplicate takes its place.
                let socket = stream.get_mut().0;
                *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
                Ok(Stream(Kind::Tls(stream)))
            }
        }
    }

    /// Its two directions, for two tasks. Only with TLS do they share a lock.
    pub fn split(
        self,
    ) -> (
        impl AsyncRead + Send + Unpin + 'static,
        impl AsyncWrite + Send + Unpin + 'static,
    ) {
        match self.0 {
            Kind::Plain(socket) => {
                let (from, to) = socket.into_split();
                (Either::Left(from), Either::Left(to))
            }
            Kind::Tls(stream) => {
                let (from, to) = tokio::io::split(stream);
                (Either::Right(from), Either::Right(to))
            }
        }
    }
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match &mut $stream.get_mut().0 {
            Kind::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Kind::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(context, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(context))
    }
}
