//! Bodies as frames of data and trailers, and what each protocol must offer to give and take them.

use std::io;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use fissile_model::Method;

use crate::message::{Edits, Fields, Response};
use crate::net::{Buffer, Pipe};

pub(crate) enum Frame {
    Data(Data),
    /// They end the body.
    Trailers(Fields),
}

pub(crate) enum Data {
    Buffer(Buffer),
    Shared(Bytes),
    /// The bytes are in the kernel. Only a sink that [takes pipes](Sink::takes_pipes) is given one.
    Pipe(Pipe),
}

impl Data {
    pub fn len(&self) -> usize {
        if let Self::Pipe(pipe) = self { pipe.len() } else { self.bytes().len() }
    }

    /// Empty for a pipe.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Buffer(buffer) => buffer,
            Self::Shared(bytes) => bytes,
            Self::Pipe(_) => &[],
        }
    }

    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Buffer(buffer) => buffer.into_bytes(),
            Self::Shared(bytes) => bytes,
            Self::Pipe(_) => Bytes::new(),
        }
    }
}

/// Why a body did not get through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The sender's connection or stream ended early.
    Source,
    Sink,
    Malformed,
    TooLarge,
}

/// What the taker of a frame can use.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// A source that has more at hand may give it.
    pub most: usize,
    pub takes_pipes: bool,
}

pub(crate) trait Source {
    /// `None` is the end.
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>>;

    /// Whether it is known that no frame is left.
    fn is_end(&self) -> bool;
}

/// What it is given goes out at the next flush, so a head, its data and its end can share one write.
/// The defaults are for a sink that has nothing to write.
pub(crate) trait Sink {
    /// Call it only while the sink is not [full](Self::is_full).
    fn data(&mut self, data: Data);

    fn end(&mut self, _trailers: &Fields) {}

    fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn is_full(&self) -> bool {
        false
    }

    fn has_unsent(&self) -> bool {
        false
    }

    /// It changes whenever the peer has taken something.
    fn progress(&self) -> u32 {
        0
    }

    /// Whether the body may end here and now, with trailers.
    fn takes_trailers(&self) -> bool {
        false
    }

    fn takes_pipes(&self) -> bool {
        false
    }
}

/// A client's side of an exchange: the source of the request's body, and the sink of the response's.
pub(crate) trait Downstream: Source {
    type Sink: Sink;

    fn sink(&mut self) -> &mut Self::Sink;

    /// An interim head or the final one. With `is_last`, no request is to follow on the connection.
    fn head(&mut self, response: &Response<'_>, edits: &Edits, is_last: bool);

    /// Whether the client has closed its sending side or reset its stream, whatever is still unread.
    fn has_hung_up(&mut self) -> bool;

    /// Whether it has said that it wants no response. To close the sending side does not say that.
    fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> bool;

    /// As [`Self::has_hung_up`], once the request has been read, and the task is woken if it does.
    fn poll_left(&mut self, cx: &mut Context<'_>) -> bool;
}

/// A back end's side of an exchange: the sink of the request's body, and the source of the response's.
pub(crate) trait Upstream: Source {
    type Sink: Sink;

    fn sink(&mut self) -> &mut Self::Sink;

    /// Gives `take` the next head, interim or final. `to` is the request's method.
    fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        to: Method,
        take: impl FnOnce(&Response<'_>) -> T,
    ) -> Poll<Result<T, NoResponse>>;

    /// Whether the back end can be told that its answer is not wanted, which dropping this does.
    fn can_cancel(&self) -> bool;

    /// Whether it says when it has stopped working on an answer that was cut.
    fn confirms_cancel(&self) -> bool {
        false
    }

    /// Says that no more of the request comes. Ready once the back end has stopped working on it.
    fn poll_abandon(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// The request was sent whole and the response read whole, so the connection can serve another.
    fn release(self, key: u64, now: Instant);
}

/// Why a back end gave no head.
pub(crate) enum NoResponse {
    /// It has said that it did nothing with the request.
    Refused,
    /// The same, because the call before it is slow.
    Returned,
    /// The connection ended before a byte of a response.
    Silent,
    Invalid,
}
