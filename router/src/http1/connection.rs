//! The bodies on one connection: those that come are decoded into frames, and those that go are
//! encoded from them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use tokio::io::AsyncWrite;

use super::chunked::{self, Decoder, Piece};
use crate::body::{Data, Demand, Fault, Frame, Sink, Source};
use crate::message::Fields;
use crate::net::{Buffer, Pipe, Stream};

/// Below this, two more system calls cost more than a copy.
pub(super) const SPLICE_FROM: u64 = 32 * 1024;
/// Less than this is copied into one write with what is around it.
const COPY_BELOW: usize = 16 * 1024 + 1;

/// What is still to be read of a body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    Bytes(u64),
    Chunks(Decoder),
    /// `is_bulk`: the last read was large, so the next is worth a pipe.
    UntilClose {
        is_bulk: bool,
    },
}

/// How the body that is being written is delimited.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// By a length, or by a close that is the connection's own business.
    Plain,
    Chunks,
    /// Its end shuts the sending side.
    Tunnel,
}

pub(crate) struct Connection {
    pub stream: Stream,
    /// What has been read and not used yet.
    pub input: Buffer,
    pub(super) rest: Rest,
    pub(super) framing: Framing,
    /// What is to be written: `out`, then `held`, then `tail`.
    pub(super) out: Buffer,
    held: Option<Data>,
    tail: Buffer,
    /// The connection is closed right after the body's end, so the two can share a packet.
    pub(super) closes: bool,
    has_ended: bool,
    is_unflushed: bool,
    writes: u32,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            input: Buffer::default(),
            rest: Rest::Bytes(0),
            framing: Framing::Plain,
            out: Buffer::default(),
            held: None,
            tail: Buffer::default(),
            closes: false,
            has_ended: false,
            is_unflushed: false,
            writes: 0,
        }
    }

    pub fn poll_fill(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<()>> {
        self.input.poll_fill(cx, &mut self.stream, most)
    }

    /// For a head, whose body is then written with this framing.
    pub(super) fn begin(&mut self, framing: Framing) -> &mut Vec<u8> {
        (self.framing, self.has_ended) = (framing, false);
        self.out.open()
    }

    /// From now on the bytes are not HTTP.
    pub(super) fn switch_protocols(&mut self) {
        (self.rest, self.framing, self.has_ended) =
            (Rest::UntilClose { is_bulk: false }, Framing::Tunnel, false);
    }

    /// What the input has of the body. Small chunks are joined.
    fn decode(&mut self) -> Result<Option<Frame>, Fault> {
        let (input, mut data) = (&mut self.input, Buffer::default());
        match &mut self.rest {
            Rest::UntilClose { is_bulk } => {
                *is_bulk |= input.len() as u64 >= SPLICE_FROM;
                data = std::mem::take(input);
            }
            Rest::Bytes(left) => {
                data = input.split_to(usize::try_from(*left).unwrap_or(usize::MAX));
                *left -= data.len() as u64;
            }
            Rest::Chunks(Decoder::Data(left)) if *left > input.len() as u64 => {
                *left -= input.len() as u64;
                data = std::mem::take(input);
            }
            Rest::Chunks(decoder) => loop {
                let before = *decoder;
                let (piece, used) = decoder.next(input).map_err(|_| Fault::Malformed)?;
                let trailers = match piece {
                    Piece::Incomplete => break,
                    Piece::Nothing => None,
                    Piece::Data(part) => {
                        data.extend(part);
                        None
                    }
                    Piece::End(section) => Some(chunked::read_trailers(section)),
                };
                // Trailers are a frame of their own, so they wait for the next call.
                if trailers.as_ref().is_some_and(|all| !all.is_empty() && !data.is_empty()) {
                    *decoder = before;
                    break;
                }
                input.consume(used);
                if let Some(trailers) = trailers {
                    self.rest = Rest::Bytes(0);
                    if data.is_empty() {
                        return Ok(Some(Frame::Trailers(trailers)));
                    }
                    break;
                }
            },
        }
        Ok((!data.is_empty()).then(|| Frame::Data(Data::Buffer(data))))
    }

    /// `None` if the next bytes are better copied.
    fn poll_splice(&mut self, cx: &mut Context<'_>) -> Option<Poll<io::Result<Pipe>>> {
        let most = match self.rest {
            Rest::Bytes(left @ SPLICE_FROM..) => left,
            // The last byte is left to the decoder, which then looks for the chunk's end.
            Rest::Chunks(Decoder::Data(left @ SPLICE_FROM..)) => left - 1,
            Rest::UntilClose { is_bulk: true } => u64::MAX,
            _ => return None,
        };
        let socket = self.stream.plain()?;
        let outcome = Pipe::open()?.poll_fill(cx, socket, most);
        if let Poll::Ready(Ok(pipe)) = &outcome {
            match &mut self.rest {
                Rest::Bytes(left) | Rest::Chunks(Decoder::Data(left)) => *left -= pipe.len() as u64,
                Rest::UntilClose { is_bulk } => *is_bulk = pipe.len() as u64 >= SPLICE_FROM,
                Rest::Chunks(_) => {}
            }
        }
        Some(outcome)
    }

    fn last_buffer(&mut self) -> &mut Vec<u8> {
        if self.held.is_some() { self.tail.open() } else { self.out.open() }
    }

    /// One system call's worth of what is to be written.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, out, held, tail, .. } = self;
        let is_final = self.closes && self.has_ended;
        let mut count = match (&mut *held, stream.plain()) {
            (None, _) => ready!(stream.poll_send(cx, &[IoSlice::new(out)], is_final))?,
            (Some(Data::Pipe(pipe)), Some(socket)) if out.is_empty() => {
                return pipe.poll_drain(cx, socket, is_final || !tail.is_empty());
            }
            (Some(Data::Pipe(_)), _) => ready!(stream.poll_send(cx, &[IoSlice::new(out)], true))?,
            (Some(data), _) => ready!(stream.poll_send(
                cx,
                &[out, data.bytes(), tail].map(IoSlice::new),
                is_final
            ))?,
        };
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let mut take = |length: usize| {
            let part = count.min(length);
            count -= part;
            part
        };
        out.consume(take(out.len()));
        match held {
            Some(Data::Buffer(buffer)) => buffer.consume(take(buffer.len())),
            Some(Data::Shared(bytes)) => bytes.advance(take(bytes.len())),
            Some(Data::Pipe(_)) | None => return Poll::Ready(Ok(())),
        }
        tail.consume(take(tail.len()));
        Poll::Ready(Ok(()))
    }
}

impl Source for Connection {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        while !self.is_end() {
            if !self.input.is_empty()
                && let frame @ Some(_) = self.decode()?
            {
                return Poll::Ready(Ok(frame));
            }
            let spliced =
                (demand.takes_pipes && self.input.is_empty()).then(|| self.poll_splice(cx));
            let outcome = match spliced.flatten() {
                Some(outcome) => ready!(outcome).map(Some),
                None => ready!(self.poll_fill(cx, demand.most)).map(|()| None),
            };
            match outcome {
                Ok(Some(pipe)) => return Poll::Ready(Ok(Some(Frame::Data(Data::Pipe(pipe))))),
                Ok(None) => {}
                Err(error)
                    if error.kind() == io::ErrorKind::UnexpectedEof
                        && matches!(self.rest, Rest::UntilClose { .. }) =>
                {
                    self.rest = Rest::Bytes(0)
                }
                Err(_) => return Poll::Ready(Err(Fault::Source)),
            }
        }
        Poll::Ready(Ok(None))
    }

    fn is_end(&self) -> bool {
        matches!(self.rest, Rest::Bytes(0))
    }
}

impl Sink for Connection {
    fn data(&mut self, data: Data) {
        let is_chunk = self.framing == Framing::Chunks && data.len() > 0;
        if is_chunk {
            chunked::write_size(data.len(), self.out.open());
        }
        match data {
            Data::Buffer(buffer) if self.out.is_empty() && self.framing == Framing::Tunnel => {
                self.out = buffer
            }
            Data::Buffer(_) | Data::Shared(_) if data.len() < COPY_BELOW => {
                self.out.extend(data.bytes())
            }
            _ => self.held = Some(data),
        }
        if is_chunk {
            self.last_buffer().extend_from_slice(b"\r\n");
        }
    }

    fn end(&mut self, trailers: &Fields) {
        self.has_ended = true;
        match self.framing {
            Framing::Plain => {}
            Framing::Chunks => chunked::write_end(trailers, self.last_buffer()),
            Framing::Tunnel => self.is_unflushed = true,
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.out.is_empty() || self.held.is_some() {
            ready!(self.poll_write(cx))?;
            self.writes = self.writes.wrapping_add(1);
            self.is_unflushed |= self.stream.plain().is_none();
            if let Some(data) = self.held.take_if(|data| data.len() == 0) {
                self.out = std::mem::take(&mut self.tail);
                if let Data::Pipe(pipe) = data {
                    pipe.release();
                }
            }
        }
        if self.is_unflushed {
            let (stream, shuts) =
                (Pin::new(&mut self.stream), self.has_ended && self.framing == Framing::Tunnel);
            ready!(if shuts { stream.poll_shutdown(cx) } else { stream.poll_flush(cx) })?;
            self.is_unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn is_full(&self) -> bool {
        self.held.is_some() || self.out.len() >= Buffer::READ - COPY_BELOW
    }

    fn has_unsent(&self) -> bool {
        !self.out.is_empty() || self.held.is_some() || self.is_unflushed
    }

    fn progress(&self) -> u32 {
        self.writes
    }

    fn takes_trailers(&self) -> bool {
        self.framing == Framing::Chunks
    }

    fn takes_pipes(&self) -> bool {
        self.stream.plain().is_some()
    }
}
