//! Moves one message, head and body, from one connection to another, with back-pressure: it
//! reads only when all that it has read is written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::buffer::{BODY_READ, Buffer, Input};
use super::chunked::{self, Decoder, Piece};
use super::splice::Pipe;
use crate::decision::{Body, REPLAY_LIMIT, ResponseBody};
use crate::server::Client;

/// Below this, two more system calls cost more than a copy.
const SPLICE_FROM: u64 = 32 * 1024;

pub(crate) trait Wire: AsyncRead + AsyncWrite + Unpin {
    /// The socket, if the bytes on it are the message's own.
    fn plain(&self) -> Option<&TcpStream>;
}

impl Wire for TcpStream {
    fn plain(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Wire for Client {
    fn plain(&self) -> Option<&TcpStream> {
        match self {
            Self::Plain(socket) => Some(socket),
            Self::Secure(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The sender's connection ended or failed.
    Source,
    Sink,
    Malformed,
    TooLarge,
}

/// What is still to be read.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Bytes(u64),
    Chunks(Decoder),
    /// It is sent on in chunks.
    UntilClose,
}

pub(super) struct Relay {
    pub out: Buffer,
    sent: usize,
    pipe: Pipe,
    rest: Rest,
    /// Body bytes read so far, and the most that are allowed.
    size: u64,
    most: u64,
    /// `out` holds the message from its first byte.
    whole: bool,
    keeps_trailers: bool,
    unflushed: bool,
    /// Counts reads and writes, so that a caller can tell whether anything moved.
    pub steps: u32,
}

impl Relay {
    /// It has nothing to send until a head is put in `out`.
    pub fn new() -> Self {
        Self {
            out: Buffer::default(),
            sent: 0,
            pipe: Pipe::default(),
            rest: Rest::Bytes(0),
            size: 0,
            most: u64::MAX,
            whole: false,
            keeps_trailers: true,
            unflushed: false,
            steps: 0,
        }
    }

    /// A request's trailers are dropped: servers that merge them would let a client set headers
    /// that only the router may.
    pub fn for_request(head: Buffer, body: Body, most: Option<u64>) -> Self {
        let rest = match body {
            Body::None => Rest::Bytes(0),
            Body::Length(length) => Rest::Bytes(length),
            Body::Chunked => Rest::Chunks(Decoder::default()),
        };
        Self {
            out: head,
            rest,
            most: most.unwrap_or(u64::MAX),
            whole: true,
            keeps_trailers: false,
            ..Self::new()
        }
    }

    pub fn expect_response(&mut self, body: ResponseBody) {
        self.rest = match body {
            ResponseBody::Length(length) => Rest::Bytes(length),
            ResponseBody::Chunked => Rest::Chunks(Decoder::default()),
            ResponseBody::UntilClose => Rest::UntilClose,
        };
    }

    pub fn has_read_all(&self) -> bool {
        self.rest == Rest::Bytes(0)
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.out.len() || !self.pipe.is_empty() || self.unflushed
    }

    /// How much more of the body it keeps before any is sent.
    pub fn room(&self) -> usize {
        // Small chunks take several times their size.
        let is_full = self.has_read_all() || self.out.len() as u64 >= 2 * REPLAY_LIMIT;
        if is_full { 0 } else { REPLAY_LIMIT.saturating_sub(self.size) as usize }
    }

    pub fn is_chunked(&self) -> bool {
        matches!(self.rest, Rest::Chunks(_))
    }

    pub fn is_untouched(&self) -> bool {
        self.whole && self.sent == 0
    }

    pub fn is_replayable(&self) -> bool {
        self.whole && self.is_small()
    }

    fn is_small(&self) -> bool {
        self.size + if let Rest::Bytes(left) = self.rest { left } else { 0 } <= REPLAY_LIMIT
    }

    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// It will not be sent again, so what has been sent can go.
    pub fn commit(&mut self) {
        self.whole = false;
        self.recycle();
    }

    fn recycle(&mut self) {
        if self.sent == self.out.len() && !self.is_replayable() {
            (self.whole, self.sent) = (false, 0);
            self.out.close();
        }
    }

    /// Moves what `input` has of the body to `out`.
    pub fn absorb(&mut self, input: &mut Input) -> Result<(), Fault> {
        while !input.is_empty() {
            let used = match &mut self.rest {
                Rest::Bytes(0) => break,
                Rest::Bytes(left) => {
                    let count = input.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                    self.out.open().extend_from_slice(&input[..count]);
                    (*left, self.size) = (*left - count as u64, self.size + count as u64);
                    count
                }
                Rest::UntilClose => {
                    chunked::write_chunk(input, self.out.open());
                    input.len()
                }
                Rest::Chunks(decoder) => {
                    let (piece, used) = decoder.next(input).map_err(|_| Fault::Malformed)?;
                    match piece {
                        Piece::Incomplete => break,
                        Piece::Nothing => {}
                        Piece::Data(data) => {
                            self.size += data.len() as u64;
                            if self.size > self.most {
                                return Err(Fault::TooLarge);
                            }
                            chunked::write_chunk(data, self.out.open());
                        }
                        Piece::End(trailers) => {
                            self.end_chunks(if self.keeps_trailers { trailers } else { b"\r\n" })
                        }
                    }
                    used
                }
            };
            input.consume(used);
        }
        Ok(())
    }

    fn end_chunks(&mut self, trailers: &[u8]) {
        chunked::write_end(trailers, self.out.open());
        self.rest = Rest::Bytes(0);
    }

    /// Writes all that has been read.
    pub fn poll_send(&mut self, cx: &mut Context<'_>, to: &mut impl Wire) -> Poll<io::Result<()>> {
        while self.sent < self.out.len() {
            match ready!(Pin::new(&mut *to).poll_write(cx, &self.out[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
            (self.steps, self.unflushed) = (self.steps.wrapping_add(1), to.plain().is_none());
        }
        self.recycle();
        if self.unflushed {
            ready!(Pin::new(&mut *to).poll_flush(cx))?;
            self.unflushed = false;
        }
        let Some(socket) = to.plain().filter(|_| !self.pipe.is_empty()) else {
            return Poll::Ready(Ok(()));
        };
        let (before, drained) = (self.pipe.len(), self.pipe.poll_drain(cx, socket));
        self.steps = self.steps.wrapping_add((self.pipe.len() < before).into());
        drained
    }

    /// Ready once the whole body has been read. The last of it may be unsent.
    pub fn poll_read_all(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Wire,
        input: &mut Input,
        to: &mut impl Wire,
    ) -> Poll<Result<(), Fault>> {
        while !self.has_read_all() {
            ready!(self.poll_send(cx, to)).map_err(|_| Fault::Sink)?;
            match (&mut self.rest, from.plain()) {
                (Rest::Bytes(left @ SPLICE_FROM..), Some(socket))
                    if !self.whole && to.plain().is_some() && self.pipe.open() =>
                {
                    *left -= ready!(self.pipe.poll_fill(cx, socket, *left))
                        .map_err(|_| Fault::Source)? as u64;
                }
                _ => match ready!(input.poll_fill(cx, from, BODY_READ)) {
                    Ok(()) => self.absorb(input)?,
                    Err(error)
                        if self.rest == Rest::UntilClose
                            && error.kind() == io::ErrorKind::UnexpectedEof =>
                    {
                        self.end_chunks(b"\r\n");
                    }
                    Err(_) => return Poll::Ready(Err(Fault::Source)),
                },
            }
            self.steps = self.steps.wrapping_add(1);
        }
        Poll::Ready(Ok(()))
    }
}
