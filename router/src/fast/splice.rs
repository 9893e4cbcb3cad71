//! Moves bytes from one socket to another through a pipe, without copying them to user space.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 1 << 20;
const MOST_SPARE: usize = 16;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

thread_local! {
    static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = RefCell::new(Vec::with_capacity(MOST_SPARE));
}

/// Holds a pipe only while there is something in it.
#[derive(Default)]
pub(super) struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    filled: usize,
}

impl Pipe {
    pub fn is_empty(&self) -> bool {
        self.filled == 0
    }

    /// Gets a pipe. Without descriptors to spare there is none, and the bytes have to be copied.
    pub fn open(&mut self) -> bool {
        let new = || {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Past the user's quota the pipe stays small, which is only slower.
            let _ = fcntl_setpipe_size(&ends.1, PIPE_SIZE);
            Some(ends)
        };
        self.ends = self.ends.take().or_else(|| SPARE.with_borrow_mut(Vec::pop)).or_else(new);
        self.ends.is_some()
    }

    fn release_if_empty(&mut self) {
        if let Some(ends) = self.ends.take_if(|_| self.filled == 0) {
            SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MOST_SPARE).then_some(ends)));
        }
    }

    /// Fills an open, empty pipe with at most `most` bytes, and says how many.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        from: &TcpStream,
        most: u64,
    ) -> Poll<io::Result<usize>> {
        let Some((_, inlet)) = &self.ends else {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        };
        let most = most.min(PIPE_SIZE as u64) as usize;
        let moved =
            poll_io(cx, from, Interest::READABLE, || splice(from, None, inlet, None, most, FLAGS));
        if let Poll::Ready(Ok(count)) = moved {
            self.filled = count;
        }
        self.release_if_empty();
        moved
    }

    pub fn poll_drain(&mut self, cx: &mut Context<'_>, to: &TcpStream) -> Poll<io::Result<()>> {
        while let Some((outlet, _)) = &self.ends {
            let filled = self.filled;
            self.filled -= ready!(poll_io(cx, to, Interest::WRITABLE, || splice(
                outlet, None, to, None, filled, FLAGS
            )))?;
            self.release_if_empty();
        }
        Poll::Ready(Ok(()))
    }

    pub fn len(&self) -> usize {
        self.filled
    }
}

fn poll_io(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    interest: Interest,
    call: impl Fn() -> rustix::io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(if interest.is_readable() {
            socket.poll_read_ready(cx)
        } else {
            socket.poll_write_ready(cx)
        })?;
        match socket.try_io(interest, || Ok(call()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            outcome => return Poll::Ready(outcome),
        }
    }
}
