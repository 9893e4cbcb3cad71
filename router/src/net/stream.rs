//! A connection's bytes, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

use super::{Buffer, Socket};

pub(crate) enum Stream {
    Plain(Socket),
    /// From a client.
    Accepted(Box<TlsStream<Socket>>),
    /// To a back end, by Pingora's connector.
    Connected(pingora_core::protocols::Stream),
}

macro_rules! each {
    ($own:expr, $stream:ident => $action:expr) => {
        match $own.get_mut() {
            Stream::Plain($stream) => $action,
            Stream::Accepted($stream) => $action,
            Stream::Connected($stream) => $action,
        }
    };
}

impl Stream {
    /// The socket, if the bytes on it are the messages' own.
    pub fn plain(&self) -> Option<&Socket> {
        if let Self::Plain(socket) = self { Some(socket) } else { None }
    }

    pub fn socket(&self) -> Option<&Socket> {
        if let Self::Accepted(stream) = self { Some(stream.get_ref().0) } else { self.plain() }
    }

    /// Whether the peer has neither sent anything nor closed. If not, the stream is of no further use.
    pub fn is_quiet(&mut self) -> bool {
        match self {
            Self::Plain(socket) => socket.is_quiet(),
            _ => Buffer::default()
                .poll_fill(&mut Context::from_waker(Waker::noop()), self, 1)
                .is_pending(),
        }
    }

    /// Closes it. With TLS the peer is told, if that takes no waiting.
    pub fn close(mut self) {
        if self.plain().is_none() {
            let _ = Pin::new(&mut self).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// `more` is as for [`Socket::poll_send`].
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Plain(socket) => socket.poll_send(cx, parts, more),
            _ => Pin::new(self).poll_write_vectored(cx, parts),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        each!(self, stream => Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        each!(self, stream => Pin::new(stream).poll_write_vectored(cx, parts))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_shutdown(cx))
    }
}
