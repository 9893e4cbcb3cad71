//! Moves one body from a source to a sink, with back-pressure: it takes a frame only when the sink has room.

use std::task::{Context, Poll, ready};

use crate::body::{Demand, Fault, Frame, Sink, Source};
use crate::message::Fields;
use crate::net::Buffer;

#[derive(Default)]
pub(super) struct Relay {
    /// The sink has been given the body's end.
    pub has_ended: bool,
    /// Counts the frames, so that a caller can tell whether anything moved.
    pub frames: u32,
    /// It returns `Pending` in place of a flush, without a wake-up, so that a caller can act first.
    pub holds_back: bool,
}

impl Relay {
    /// Ready once the whole body has been read. The last of it is then still to be flushed.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Source,
        to: &mut impl Sink,
    ) -> Poll<Result<(), Fault>> {
        while !self.has_ended {
            let frame = match from.is_end() {
                true => None,
                false => ready!(self.poll_next(cx, from, to))?,
            };
            self.frames = self.frames.wrapping_add(1);
            self.has_ended = !matches!(frame, Some(Frame::Data(_)));
            match frame {
                Some(Frame::Data(data)) => to.data(data),
                Some(Frame::Trailers(trailers)) => to.end(&trailers),
                None => to.end(&Fields::default()),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready once the sink's peer has been sent all of it.
    pub fn poll_all(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut impl Source,
        to: &mut impl Sink,
    ) -> Poll<Result<(), Fault>> {
        ready!(self.poll_read(cx, from, to))?;
        to.poll_flush(cx).map_err(|_| Fault::Sink)
    }

    /// What is at hand goes out together, and nothing is held back for what is not.
    fn poll_next(
        &self,
        cx: &mut Context<'_>,
        from: &mut impl Source,
        to: &mut impl Sink,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        if to.is_full() {
            if self.holds_back {
                return Poll::Pending;
            }
            ready!(to.poll_flush(cx)).map_err(|_| Fault::Sink)?;
        }
        let next =
            from.poll_frame(cx, Demand { most: Buffer::READ, takes_pipes: to.takes_pipes() });
        if self.holds_back && next.is_pending() {
            return next;
        }
        if matches!(next, Poll::Pending | Poll::Ready(Err(Fault::Source)))
            && to.has_unsent()
            && let Poll::Ready(Err(_)) = to.poll_flush(cx)
        {
            return Poll::Ready(Err(Fault::Sink));
        }
        next
    }
}
