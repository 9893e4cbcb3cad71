//! Moves bytes from one socket to another through a pipe, without copying them to user space.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::Socket;
use crate::spare::Spares;

const SIZE: usize = 1 << 20;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

thread_local!(static SPARE: Spares<Pipe> = const { Spares::new(16) });

pub(crate) struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
    filled: usize,
}

impl Pipe {
    /// Without descriptors to spare there is none, and the bytes have to be copied.
    pub fn open() -> Option<Self> {
        Spares::take(&SPARE).or_else(|| {
            let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Past the user's quota the pipe stays small, which is only slower.
            let _ = fcntl_setpipe_size(&inlet, SIZE);
            Some(Self { outlet, inlet, filled: 0 })
        })
    }

    pub fn len(&self) -> usize {
        self.filled
    }

    /// Keeps an empty one for the next body.
    pub fn release(self) {
        if self.filled == 0 {
            Spares::give(&SPARE, self);
        }
    }

    /// Fills it with at most `most` bytes. The end of the stream is [`io::ErrorKind::UnexpectedEof`].
    pub fn poll_fill(
        mut self,
        cx: &mut Context<'_>,
        from: &Socket,
        most: u64,
    ) -> Poll<io::Result<Self>> {
        let most = most.min(SIZE as u64) as usize;
        let call = |socket: std::os::fd::BorrowedFd<'_>| {
            Ok((splice(socket, None, &self.inlet, None, most, FLAGS)?, false))
        };
        match from.poll_receive(cx, call) {
            Poll::Ready(Ok(count @ 1..)) => {
                self.filled = count;
                Poll::Ready(Ok(self))
            }
            other => {
                self.release();
                other.map(|outcome| outcome.and(Err(io::ErrorKind::UnexpectedEof.into())))
            }
        }
    }

    /// Moves some of what it has. `more` is as for [`Socket::poll_send`].
    pub fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        to: &Socket,
        more: bool,
    ) -> Poll<io::Result<()>> {
        let flags = if more { FLAGS | SpliceFlags::MORE } else { FLAGS };
        self.filled -= ready!(to.poll_transmit(cx, |socket| splice(
            &self.outlet,
            None,
            socket,
            None,
            self.filled,
            flags
        )))?;
        Poll::Ready(Ok(()))
    }
}
