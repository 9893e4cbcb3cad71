//! A TCP or Unix socket. Unlike Tokio's it joins the reactor only once it has to wait, which a
//! connection for one request seldom does, and it can say that more is to follow a write.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

const SHORTAGE_PAUSE: std::time::Duration = std::time::Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Socket {
    /// It is declared first so that it leaves the reactor before the descriptor is closed.
    registration: OnceCell<AsyncFd<RawFd>>,
    /// A Unix socket turns writable anew whenever its peer reads, which would wake the thread for
    /// nothing. So it is watched for that only once it has been full, through this copy.
    writability: OnceCell<Box<AsyncFd<OwnedFd>>>,
    descriptor: OwnedFd,
    is_unix: bool,
    /// The first read is tried before the reactor is asked.
    may_have_data: Cell<bool>,
}

impl Socket {
    /// Each of these takes a descriptor that does not block. A client has often sent its request by now.
    pub fn accepted(descriptor: OwnedFd) -> Self {
        Self { may_have_data: true.into(), ..Self::connected(descriptor) }
    }

    pub fn connected(descriptor: OwnedFd) -> Self {
        let (registration, writability, may_have_data) = Default::default();
        Self { registration, writability, descriptor, is_unix: false, may_have_data }
    }

    pub fn unix(descriptor: OwnedFd) -> Self {
        Self { is_unix: true, ..Self::connected(descriptor) }
    }

    pub fn is_unix(&self) -> bool {
        self.is_unix
    }

    /// Ready when a write may find room.
    fn poll_room(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_unix {
            return self.registered()?.poll_write_ready(cx).map_ok(|mut it| it.clear_ready());
        }
        let writability = match self.writability.get() {
            Some(writability) => writability,
            None => {
                // To fail the write for want of a descriptor would leave the peer waiting for the rest.
                let Ok(copy) = self.descriptor.try_clone() else {
                    let waker = cx.waker().clone();
                    tokio::spawn(async move {
                        (tokio::time::sleep(SHORTAGE_PAUSE).await, waker.wake())
                    });
                    return Poll::Pending;
                };
                // SAFETY: the registration owns the descriptor.
                let new = unsafe { AsyncFd::register_with_interest(copy, Interest::WRITABLE) }?;
                self.writability.get_or_init(|| new.into())
            }
        };
        writability.poll_write_ready(cx).map_ok(|mut it| it.clear_ready())
    }

    fn registered(&self) -> io::Result<&AsyncFd<RawFd>> {
        if let Some(registration) = self.registration.get() {
            return Ok(registration);
        }
        let both = Interest::READABLE | Interest::WRITABLE;
        let (number, interest) =
            (self.descriptor.as_raw_fd(), if self.is_unix { Interest::READABLE } else { both });
        // SAFETY: the descriptor is owned here, is never replaced, and outlives the registration.
        let registration = unsafe { AsyncFd::register_with_interest(number, interest) }?;
        Ok(self.registration.get_or_init(|| registration))
    }

    /// `call` says whether it has surely emptied the socket, which saves a call that would block.
    #[inline]
    pub fn poll_receive<T>(
        &self,
        cx: &mut Context<'_>,
        mut call: impl FnMut(BorrowedFd<'_>) -> Result<(T, bool), Errno>,
    ) -> Poll<io::Result<T>> {
        loop {
            let guard = match self.may_have_data.take() {
                true => None,
                false => Some(ready!(self.registered()?.poll_read_ready(cx))?),
            };
            let outcome = call(self.as_fd());
            if let (Some(mut guard), Ok((_, true)) | Err(Errno::AGAIN)) = (guard, &outcome) {
                guard.clear_ready();
            }
            match outcome {
                Err(Errno::AGAIN) => {}
                outcome => return Poll::Ready(Ok(outcome?.0)),
            }
        }
    }

    /// A socket nearly always has room, so the call is tried before the reactor is asked.
    #[inline]
    pub fn poll_transmit(
        &self,
        cx: &mut Context<'_>,
        call: impl Fn(BorrowedFd<'_>) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match call(self.as_fd()) {
                Err(Errno::AGAIN) => ready!(self.poll_room(cx))?,
                outcome => return Poll::Ready(Ok(outcome?)),
            }
        }
    }

    /// With `more`, the kernel holds the bytes back for the next write or the close, to share a packet.
    pub fn poll_send(
        &self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        let flags = SendFlags::NOSIGNAL | if more { SendFlags::MORE } else { SendFlags::empty() };
        self.poll_transmit(cx, |socket| match parts {
            [only] => net::send(socket, only, flags),
            _ => net::sendmsg(socket, parts, &mut Default::default(), flags),
        })
    }

    /// Copies what has come, and leaves it unread.
    pub fn poll_peek(&self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_receive(cx, |socket| {
            Ok((net::recv(socket, &mut *into, RecvFlags::PEEK)?.0, false))
        })
    }

    /// Whether the peer has neither sent anything nor closed. It makes a system call only if it may have.
    pub fn is_quiet(&self) -> bool {
        let peek = |_: &RawFd| Ok(net::recv(self, &mut [0; 1], RecvFlags::PEEK)?);
        let outcome = self.registered().and_then(|it| it.try_io(Interest::READABLE, peek));
        outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Whether the peer has closed its sending side, whatever is still unread.
    pub fn has_hung_up(&self) -> bool {
        self.is_now(PollFlags::RDHUP)
    }

    /// Whether a listener has a connection to give. An `accept` makes a socket before it looks.
    pub fn has_backlog(&self) -> bool {
        self.is_now(PollFlags::IN)
    }

    fn is_now(&self, state: PollFlags) -> bool {
        let mut watched = [PollFd::new(self, state)];
        loop {
            match poll(&mut watched, Some(&Timespec::default())) {
                Err(Errno::INTR) => {}
                outcome => return outcome.is_ok_and(|ready| ready > 0),
            }
        }
    }

    /// A close would then be a reset, which discards what is still to be sent.
    pub fn has_unread(&self) -> bool {
        net::recv(self, &mut [0; 1], RecvFlags::PEEK).is_ok_and(|(count, _)| count > 0)
    }

    /// What has come can still be read, and then the stream ends.
    pub fn stop_receiving(&self) {
        let _ = net::shutdown(self, Shutdown::Read);
    }

    /// Makes its close a reset.
    pub fn reset_on_close(&self) {
        let _ = net::sockopt::set_socket_linger(self, Some(Duration::ZERO));
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // SAFETY: `recv` only writes to it, and so leaves nothing uninitialized that was not before.
        let room = unsafe { buffer.unfilled_mut() };
        let count = ready!(self.poll_receive(cx, |socket| {
            let ((filled, rest), _) = net::recv(socket, &mut *room, RecvFlags::empty())?;
            Ok((filled.len(), !filled.is_empty() && !rest.is_empty()))
        }))?;
        // SAFETY: `recv` has written that many bytes at the start of the unfilled part.
        unsafe { buffer.assume_init(count) };
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, &[IoSlice::new(bytes)], false)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, parts, false)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(net::shutdown(&*self, Shutdown::Write)?))
    }
}
