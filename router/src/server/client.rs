//! A client's connection, with or without TLS.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

/// How long a closing connection goes on reading. Closing with something unread would reset it,
/// and the client might lose the answer.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) enum Client {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

macro_rules! either {
    ($client:expr, $stream:ident => $action:expr) => {
        match $client.get_mut() {
            Client::Plain($stream) => $action,
            Client::Secure($stream) => $action,
        }
    };
}

impl Client {
    pub fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => stream.get_ref().0,
        }
    }

    /// Whether the client has closed its sending side, whatever is still unread.
    pub fn has_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(self.socket(), PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    pub async fn close(&mut self) {
        let drain = async {
            self.shutdown().await?;
            tokio::io::copy(self, &mut tokio::io::sink()).await
        };
        let _ = tokio::time::timeout(LINGER, drain).await;
    }

    /// Lingers in the background, for a connection that someone else is about to close.
    pub fn linger(&self) {
        let socket = self.socket().as_fd().try_clone_to_owned().map(std::net::TcpStream::from);
        if let Ok(mut socket) = socket.and_then(TcpStream::from_std) {
            tokio::spawn(async move {
                tokio::time::timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink()))
                    .await
            });
        }
    }

    /// Closes an idle connection. With TLS the client is told, if that takes no waiting.
    pub fn say_goodbye(self) {
        if let Self::Secure(mut stream) = self {
            let _ = Pin::new(&mut stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl AsyncRead for Client {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self, stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        either!(self, stream => Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self, stream => Pin::new(stream).poll_write_vectored(cx, parts))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, stream => Pin::new(stream).poll_shutdown(cx))
    }
}
