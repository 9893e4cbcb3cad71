//! Buffers that are borrowed from the thread only while they hold something, so that an idle
//! connection has none and busy ones share the few that are in the processor's cache.

use std::cell::RefCell;
use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BufMut;
use tokio::io::AsyncRead;

/// The most that one read takes. A head's is smaller, to leave a large body to `splice`.
pub(super) const HEAD_READ: usize = 16 * 1024;
pub(super) const BODY_READ: usize = 64 * 1024;
/// Room for a read, and for a rewritten head before it.
const CAPACITY: usize = BODY_READ + HEAD_READ;
const MOST_SPARE: usize = 256;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = RefCell::new(Vec::with_capacity(MOST_SPARE));
}

/// Has no memory until [`Buffer::open`] is called.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    pub fn open(&mut self) -> &mut Vec<u8> {
        if self.0.capacity() == 0 {
            self.0 =
                SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        }
        &mut self.0
    }

    /// Empties it, and gives its memory back.
    pub fn close(&mut self) {
        if self.0.capacity() == 0 {
            return;
        }
        let mut memory = std::mem::take(&mut self.0);
        if memory.capacity() == CAPACITY {
            memory.clear();
            // It fails while the thread is ending.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MOST_SPARE {
                    spare.push(memory);
                }
            });
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.close();
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// What has been read from a connection and not used yet.
#[derive(Default)]
pub(super) struct Input {
    buffer: Buffer,
    used: usize,
}

impl Input {
    pub fn consume(&mut self, count: usize) {
        self.used += count;
        if self.used == self.buffer.len() {
            self.used = 0;
            self.buffer.close();
        }
    }

    pub fn clear(&mut self) {
        self.consume(self.len());
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.buffer.open().extend_from_slice(bytes);
        }
    }

    /// Reads more. The end of the stream is [`io::ErrorKind::UnexpectedEof`].
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        most: usize,
    ) -> Poll<io::Result<()>> {
        let memory = self.buffer.open();
        if memory.len() == memory.capacity() {
            memory.drain(..std::mem::take(&mut self.used));
            memory.reserve(1);
        }
        let outcome = tokio_util::io::poll_read_buf(Pin::new(from), cx, &mut memory.limit(most));
        if memory.is_empty() {
            self.buffer.close();
        }
        outcome.map(
            |count| if count? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) },
        )
    }
}

impl Deref for Input {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.used..]
    }
}
