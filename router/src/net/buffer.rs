//! Buffers that are borrowed from the thread only while they hold something, so that an idle
//! connection has none and busy ones share the few that are in the processor's cache.

use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use tokio::io::AsyncRead;

use crate::spare::Spares;

/// Room for a read, and for a head before it.
const CAPACITY: usize = 80 * 1024;
const SMALL_CAPACITY: usize = 4096;
/// Room for all that a call on a link may have waiting.
const LARGE_CAPACITY: usize = 256 * 1024;

thread_local!(static SPARE: Spares<Vec<u8>> = const { Spares::new(256) });
thread_local!(static SPARE_SMALL: Spares<Vec<u8>> = const { Spares::new(1024) });
thread_local!(static SPARE_LARGE: Spares<Vec<u8>> = const { Spares::new(32) });

/// Bytes that are added at the end and used from the start. It has no memory while it is empty.
#[derive(Default)]
pub(crate) struct Buffer {
    memory: Vec<u8>,
    used: usize,
}

impl Buffer {
    /// The most that one read takes.
    pub const READ: usize = 64 * 1024;

    /// From this size on, a read into place is cheaper than a copy.
    pub const WORTH_A_READ: usize = 16 * 1024;

    pub fn of(bytes: &[u8]) -> Self {
        let mut buffer = Self::default();
        buffer.extend(bytes);
        buffer
    }

    /// To append to.
    #[inline]
    pub fn open(&mut self) -> &mut Vec<u8> {
        if self.memory.capacity() == 0 {
            self.memory = Spares::take(&SPARE).unwrap_or_else(|| Vec::with_capacity(CAPACITY));
        }
        &mut self.memory
    }

    /// Makes room for `count` more bytes.
    pub fn reserve(&mut self, count: usize) {
        if self.memory.capacity() == 0 && count > CAPACITY {
            self.memory =
                Spares::take(&SPARE_LARGE).unwrap_or_else(|| Vec::with_capacity(LARGE_CAPACITY));
        }
        self.open().reserve(count);
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.open().extend_from_slice(bytes);
        }
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.used += count;
        if self.used == self.memory.len() {
            *self = Self::default();
        }
    }

    /// For a buffer that may never become empty: frees what is used, once that is most of it.
    pub fn reclaim(&mut self) {
        if self.used >= self.len() {
            self.memory.drain(..std::mem::take(&mut self.used));
        }
    }

    /// Takes up to `count` bytes off the start. That copies nothing if it is all of them.
    pub fn split_to(&mut self, count: usize) -> Self {
        if count >= self.len() {
            return std::mem::take(self);
        }
        let start = Self::of(&self[..count]);
        self.consume(count);
        start
    }

    /// For what may be held for long, as is the head of a WebSocket.
    pub fn compact(self) -> Self {
        if self.len() > SMALL_CAPACITY {
            return self;
        }
        let mut memory =
            Spares::take(&SPARE_SMALL).unwrap_or_else(|| Vec::with_capacity(SMALL_CAPACITY));
        memory.extend_from_slice(&self);
        Self { memory, used: 0 }
    }

    pub fn into_bytes(mut self) -> Bytes {
        match self.memory.capacity() {
            CAPACITY => Bytes::copy_from_slice(&self),
            _ => Bytes::from(std::mem::take(&mut self.memory)).slice(self.used..),
        }
    }

    /// Reads up to `most` more bytes. The end of the stream is [`io::ErrorKind::UnexpectedEof`].
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        most: usize,
    ) -> Poll<io::Result<()>> {
        self.open();
        let Self { memory, used } = self;
        if memory.len() == memory.capacity() {
            memory.drain(..std::mem::take(used));
            memory.reserve(1);
        }
        let outcome = tokio_util::io::poll_read_buf(Pin::new(from), cx, &mut memory.limit(most));
        self.consume(0);
        outcome.map(
            |count| if count? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) },
        )
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let spares = match self.memory.capacity() {
            CAPACITY => &SPARE,
            SMALL_CAPACITY => &SPARE_SMALL,
            LARGE_CAPACITY => &SPARE_LARGE,
            _ => return,
        };
        self.memory.clear();
        Spares::give(spares, std::mem::take(&mut self.memory));
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory[self.used..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standing_backlog_takes_no_more_memory_as_bytes_pass_through_it() {
        let mut buffer = Buffer::of(&[0; 1000]);
        for round in 1..=255 {
            buffer.extend(&[round; 1000]);
            buffer.consume(1000);
            buffer.reclaim();
            assert_eq!((&buffer[..], buffer.memory.capacity()), (&[round; 1000][..], CAPACITY));
        }
    }
}
