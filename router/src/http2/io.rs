//! What an HTTP/2 connection reads and writes through.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::{Buffer, Stream};

/// The library flushes after each frame of data. Here its writes are only gathered, and go out
/// together when the connection's task has nothing more to do.
#[derive(Clone)]
pub(crate) struct Io(Rc<RefCell<Inner>>);

struct Inner {
    stream: Stream,
    /// What was read before the protocol was known.
    unread: Buffer,
    unsent: Buffer,
    has_refused: bool,
}

impl Io {
    pub fn new(stream: Stream, unread: Buffer) -> Self {
        Self(Rc::new(
            Inner { stream, unread, unsent: Buffer::default(), has_refused: false }.into(),
        ))
    }

    /// Polls a connection that uses this, and writes what that has produced.
    pub fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if let Poll::Ready(outcome) = poll(cx) {
            return Poll::Ready(outcome);
        }
        let inner = &mut *self.0.borrow_mut();
        // The library waits for the room that there is now.
        if inner.poll_send(cx).is_ready() && std::mem::take(&mut inner.has_refused) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Inner {
    /// A failure is left for reading to find, because a GOAWAY before it tells which streams were begun.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent)) {
                Ok(0) | Err(_) => self.unsent = Buffer::default(),
                Ok(count) => self.unsent.consume(count),
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx).map(drop)
    }
}

impl AsyncRead for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Inner { stream, unread, .. } = &mut *self.0.borrow_mut();
        if unread.is_empty() {
            return Pin::new(stream).poll_read(cx, buffer);
        }
        buffer.put_slice(&unread.split_to(buffer.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.borrow_mut();
        if inner.unsent.open().len() >= Buffer::READ - 1024 {
            inner.has_refused = true;
            ready!(inner.poll_send(cx));
            inner.has_refused = false;
        }
        parts.iter().for_each(|part| inner.unsent.extend(part));
        Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.borrow_mut();
        ready!(inner.poll_send(cx));
        Pin::new(&mut inner.stream).poll_shutdown(cx)
    }
}
