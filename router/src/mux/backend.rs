//! One call on a link, as one side of an exchange.

use std::task::{Context, Poll};
use std::time::Instant;

use fissile_model::Method;
use httparse::EMPTY_HEADER;

use super::Link;
use super::frame::{self, ANNOUNCE, CANCEL, HEADER, IN_TURN, UNREPEATABLE, WINDOW};
use super::inbox::{Call, Ending};
use super::link::Shared;
use crate::admission::Turn;
use crate::body::{Data, Demand, Fault, Frame, NoResponse, Sink, Source, Upstream};
use crate::config::Limits;
use crate::message::{Name, Outgoing, Response, may_be_trailer, parse_length};

/// Credit is given once this much has been taken.
const LEAST_CREDIT: u32 = frame::FIRST_WINDOW / 4;

pub(crate) struct Terms {
    pub turn: Turn,
    pub is_repeatable: bool,
}

pub(crate) struct ToBackend {
    link: Link,
    number: u32,
    /// Where its frame ends in all that the link writes.
    position: u64,
    is_announced: bool,
    has_heard: bool,
    /// Set by the final head. It holds what is left of a length that was stated.
    rest: Option<Option<u64>>,
    /// Taken from the body, and not given back as credit yet.
    taken: u32,
    has_ended: bool,
    request: Sent,
}

impl ToBackend {
    pub fn new(link: Link, head: &Outgoing<'_>, body: &[u8], terms: Terms) -> Self {
        let flags = match (terms.turn, terms.is_repeatable) {
            (Turn::Alone, _) => 0,
            (_, true) => IN_TURN,
            // The first too, since another thread's call may overtake it.
            (_, false) => IN_TURN | UNREPEATABLE | ANNOUNCE,
        };
        let mut shared = link.shared();
        let number = shared.inbox.open();
        if head.edits.update_constants(&mut shared.constants) {
            let constants = shared.constants.clone();
            frame::write_constants(&constants, shared.output());
        }
        frame::write_call(number, flags, head, body, shared.output());
        let position = shared.position();
        drop(shared);
        Self {
            link,
            number,
            position,
            is_announced: flags & ANNOUNCE != 0,
            has_heard: false,
            rest: None,
            taken: 0,
            has_ended: false,
            request: Sent,
        }
    }

    /// Why a call that has ended gave no final head.
    fn silence(&self, shared: &mut Shared, ending: Ending) -> NoResponse {
        let is_unsent = shared.written < self.position;
        let would_have_told = shared.is_lossless && (self.is_announced || !shared.has_switched);
        let has_begun = shared.inbox.call(self.number).has_begun;
        match ending {
            Ending::Returned => NoResponse::Returned,
            _ if shared.has_declined => NoResponse::Returned,
            _ if self.has_heard => NoResponse::Invalid,
            Ending::Closed if is_unsent || (would_have_told && !has_begun) => NoResponse::Refused,
            _ => NoResponse::Silent,
        }
    }
}

fn wait<T>(call: &mut Call, cx: &Context<'_>) -> Poll<T> {
    call.waker = Some(cx.waker().clone());
    Poll::Pending
}

/// The oldest of its heads, and the size that it has there.
fn first_head(call: &Call) -> Option<(frame::Frame, &[u8], usize)> {
    let frame = frame::Frame::read(&call.heads)?;
    let size = HEADER + frame.length as usize;
    Some((frame, &call.heads[HEADER..size], size))
}

fn cancel(shared: &mut Shared, number: u32) {
    let call = shared.inbox.call(number);
    call.body = Default::default();
    if !std::mem::replace(&mut call.is_cancelled, true) && call.ending.is_none() {
        let frame = frame::Frame { kind: CANCEL, call: number, ..Default::default() };
        shared.output().extend_from_slice(&frame.to_bytes());
    }
}

impl Source for ToBackend {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        _: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        let shared = &mut *self.link.shared();
        let (call, rest) = (shared.inbox.call(self.number), self.rest.get_or_insert(None));
        if call.body.is_empty() {
            let Some(ending) = call.ending else { return wait(call, cx) };
            let is_whole = rest.map_or(ending == Ending::Complete, |left| left == 0);
            self.has_ended = is_whole;
            let mut space = [EMPTY_HEADER; Limits::MOST_HEADERS];
            return Poll::Ready(match first_head(call) {
                _ if !is_whole => Err(Fault::Source),
                None => Ok(None),
                Some((_, lines, _)) => {
                    let all = frame::read_lines(lines, &mut space).ok_or(Fault::Malformed)?;
                    let allowed = all.iter().filter(|it| may_be_trailer(it.name));
                    Ok(Some(Frame::Trailers(allowed.map(|it| (it.name, it.value)).collect())))
                }
            });
        }
        let data = std::mem::take(&mut call.body);
        if let Some(left) = rest {
            *left = left.checked_sub(data.len() as u64).ok_or(Fault::Malformed)?;
        }
        self.has_ended = call.ending == Some(Ending::Complete)
            && call.heads.is_empty()
            && rest.is_none_or(|left| left == 0);
        self.taken += data.len() as u32;
        if self.taken >= LEAST_CREDIT && call.ending.is_none() {
            let count = std::mem::take(&mut self.taken);
            call.window += count;
            let frame =
                frame::Frame { kind: WINDOW, call: self.number, count, ..Default::default() };
            shared.output().extend_from_slice(&frame.to_bytes());
        }
        Poll::Ready(Ok(Some(Frame::Data(Data::Buffer(data)))))
    }

    fn is_end(&self) -> bool {
        self.has_ended
    }
}

impl Upstream for ToBackend {
    type Sink = Sent;

    fn sink(&mut self) -> &mut Sent {
        &mut self.request
    }

    fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        to: Method,
        take: impl FnOnce(&Response<'_>) -> T,
    ) -> Poll<Result<T, NoResponse>> {
        let shared = &mut *self.link.shared();
        let call = shared.inbox.call(self.number);
        let Some((frame, head, size)) = first_head(call) else {
            let Some(ending) = call.ending else { return wait(call, cx) };
            return Poll::Ready(Err(self.silence(shared, ending)));
        };
        self.has_heard = true;
        let mut space = [EMPTY_HEADER; Limits::MOST_HEADERS];
        let (reason, lines) = frame::split_reason(head).ok_or(NoResponse::Invalid)?;
        let headers = frame::read_lines(lines, &mut space).ok_or(NoResponse::Invalid)?;
        let mut stated = None;
        for header in headers.iter().filter(|it| Name::of(it.name) == Name::ContentLength) {
            let length =
                parse_length(header.value).filter(|it| stated.is_none_or(|own| own == *it));
            stated = Some(length.ok_or(NoResponse::Invalid)?);
        }
        let is_whole = call.ending == Some(Ending::Complete) && call.heads.len() == size;
        let known =
            (is_whole && to != Method::Head && frame.status != 304).then(|| call.body.len() as u64);
        let usual = || http::StatusCode::from_u16(frame.status).ok()?.canonical_reason();
        let reason = if reason.is_empty() { usual().unwrap_or("") } else { reason };
        let response = Response::new((frame.status, reason), headers, stated.or(known), to);
        let (has_body, length, taken) = (response.has_body, response.length, take(&response));
        call.heads.drain(..size);
        if frame.status >= 200 {
            self.rest = Some(if has_body { length } else { Some(0) });
            if !has_body {
                self.has_ended = call.ending.is_some();
                if to == Method::Head || !call.body.is_empty() {
                    cancel(shared, self.number);
                }
            }
        }
        Poll::Ready(Ok(taken))
    }

    fn can_cancel(&self) -> bool {
        false
    }

    fn confirms_cancel(&self) -> bool {
        true
    }

    fn poll_abandon(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = &mut *self.link.shared();
        cancel(shared, self.number);
        let call = shared.inbox.call(self.number);
        if call.ending.is_some() { Poll::Ready(()) } else { wait(call, cx) }
    }

    fn release(self, _: u64, _: Instant) {}
}

impl Drop for ToBackend {
    fn drop(&mut self) {
        let shared = &mut *self.link.shared();
        cancel(shared, self.number);
        shared.inbox.release(self.number);
        shared.idle_sweeps = 0;
    }
}

/// The request's sink, which has nothing left to do: the call's frame holds all of it.
pub(crate) struct Sent;

impl Sink for Sent {
    fn data(&mut self, _: Data) {}
}
