//! The two bodies of a stream.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http::HeaderMap;

use super::fields;
use crate::body::{Data, Fault, Frame, Sink};
use crate::message::Fields;

/// A body's last bytes, up to this many, are sent without asking for room.
const SHORT_TAIL: usize = 4096;

pub(super) struct Incoming {
    stream: RecvStream,
    pub has_ended: bool,
}

impl Incoming {
    pub fn new(stream: RecvStream) -> Self {
        Self { has_ended: stream.is_end_stream(), stream }
    }

    /// The peer may send more as soon as a frame is taken, so the taker's pace is the peer's.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Fault>> {
        if self.has_ended {
            return Poll::Ready(Ok(None));
        }
        if let Some(data) =
            ready!(self.stream.poll_data(cx)).transpose().map_err(|_| Fault::Source)?
        {
            let _ = self.stream.flow_control().release_capacity(data.len());
            self.has_ended = self.stream.is_end_stream();
            return Poll::Ready(Ok(Some(Frame::Data(Data::Shared(data)))));
        }
        let trailers = ready!(self.stream.poll_trailers(cx)).map_err(|_| Fault::Source)?;
        self.has_ended = true;
        Poll::Ready(Ok(trailers.map(|map| Frame::Trailers(fields::read_trailers(&map)))))
    }
}

#[derive(Default)]
pub(crate) struct Outgoing {
    /// `None` before the head, and if that could not be sent.
    pub(super) stream: Option<SendStream<Bytes>>,
    /// The head has ended the stream.
    is_closed: bool,
    data: Option<Bytes>,
    /// Set at the body's end, until that is sent.
    trailers: Option<HeaderMap>,
    has_failed: bool,
    frames: u32,
}

impl Outgoing {
    /// For what came of sending a head, which has ended the stream if there is no body.
    pub(super) fn begin(&mut self, stream: Option<SendStream<Bytes>>, has_body: bool) {
        (self.has_failed, self.is_closed, self.stream) = (stream.is_none(), !has_body, stream);
    }
}

impl Sink for Outgoing {
    fn data(&mut self, data: Data) {
        self.data = Some(data.into_bytes()).filter(|data| !data.is_empty());
    }

    fn end(&mut self, trailers: &Fields) {
        self.trailers = (!self.is_closed).then(|| fields::write_trailers(trailers));
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let broken = || io::Error::from(io::ErrorKind::BrokenPipe);
        let Some(stream) = &mut self.stream else {
            return Poll::Ready(if self.has_failed { Err(broken()) } else { Ok(()) });
        };
        // The library would keep what the window has no room for, beyond the reach of any time limit.
        let is_tail = |data: &Bytes| self.trailers.is_some() && data.len() <= SHORT_TAIL;
        while let Some(data) = self.data.as_mut().filter(|data| !is_tail(data)) {
            stream.reserve_capacity(data.len());
            match stream.capacity() {
                0 => {
                    _ = ready!(stream.poll_capacity(cx)).and_then(Result::ok).ok_or_else(broken)?
                }
                room if room >= data.len() => break,
                room => {
                    stream.send_data(data.split_to(room), false).map_err(|_| broken())?;
                    self.frames = self.frames.wrapping_add(1);
                }
            }
        }
        let is_last = self.trailers.take_if(|all| all.is_empty()).is_some();
        if let Some(data) = self.data.take().or_else(|| is_last.then(Bytes::new)) {
            stream.send_data(data, is_last).map_err(|_| broken())?;
            self.frames = self.frames.wrapping_add(1);
        }
        Poll::Ready(
            self.trailers
                .take()
                .map_or(Ok(()), |all| stream.send_trailers(all).map_err(|_| broken())),
        )
    }

    fn is_full(&self) -> bool {
        self.data.is_some()
    }

    fn has_unsent(&self) -> bool {
        self.data.is_some() || self.trailers.is_some()
    }

    fn takes_trailers(&self) -> bool {
        true
    }

    fn progress(&self) -> u32 {
        self.frames
    }
}
