//! Sorts what a runtime sends by call, and holds it to the protocol's bounds. It does no I/O.

use std::task::Waker;

use super::frame::{self, ANSWER, BEGIN, DATA, END, Frame, RESET, RETURN, TRAILERS};
use crate::net::Buffer;

/// What a call may have waiting of interim answers, which take nothing from its window.
const MOST_HEADS: usize = 4 * frame::MOST_HEAD as usize;
const KEPT_CAPACITY: usize = 2048;

/// The runtime has broken the protocol.
#[derive(Debug, PartialEq)]
pub struct Violation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    Reset,
    Returned,
    /// The link closed first.
    Closed,
}

/// What has come for one call.
#[derive(Default)]
pub struct Call {
    /// Its ANSWER and TRAILERS frames without their bodies, each with an empty line added.
    pub heads: Vec<u8>,
    pub(super) body: Buffer,
    pub ending: Option<Ending>,
    pub has_begun: bool,
    pub window: u32,
    pub waker: Option<Waker>,
    /// Nobody reads what comes.
    pub is_cancelled: bool,
    is_answered: bool,
    /// Its number is free once it has ended and nobody holds it.
    is_held: bool,
}

#[derive(Default)]
pub struct Inbox {
    calls: Vec<Call>,
    free: Vec<u32>,
    /// The frame whose body is arriving, with the bytes that are still to come as its length.
    arriving: Option<Frame>,
}

impl Inbox {
    /// Returns the new call's number.
    pub fn open(&mut self) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.calls.push(Call::default());
            self.calls.len() as u32 - 1
        });
        let call = self.call(number);
        let heads = std::mem::take(&mut call.heads);
        *call = Call { heads, window: frame::FIRST_WINDOW, is_held: true, ..Call::default() };
        number
    }

    pub fn call(&mut self, number: u32) -> &mut Call {
        &mut self.calls[number as usize]
    }

    /// Its holder has no more use for the call.
    pub fn release(&mut self, number: u32) {
        let call = self.call(number);
        (call.is_held, call.is_cancelled, call.waker, call.body) =
            (false, true, None, Buffer::default());
        call.heads.clear();
        call.heads.shrink_to(KEPT_CAPACITY);
        if call.ending.is_some() {
            self.free.push(number);
        }
    }

    /// Whether anybody waits for a call, or holds what it has brought.
    pub fn is_used(&self) -> bool {
        self.calls.iter().any(|call| call.is_held)
    }

    pub fn close(&mut self) {
        for call in self.calls.iter_mut().filter(|call| call.ending.is_none()) {
            call.ending = Some(Ending::Closed);
            call.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns how much of `input` it has used. The rest is the start of a frame.
    pub fn receive(&mut self, input: &[u8]) -> Result<usize, Violation> {
        let mut rest = input;
        loop {
            if let Some(frame) = self.arriving {
                let body;
                (body, rest) = rest.split_at(rest.len().min(frame.length as usize));
                let call = self.call(frame.call);
                if !call.is_cancelled {
                    call.body.extend(body);
                }
                self.advance(body.len());
            }
            let Some(frame) = Frame::read(rest).filter(|_| self.arriving.is_none()) else { break };
            let head = self.check(frame)?;
            let Some((head, after)) = rest[frame::HEADER..].split_at_checked(head) else { break };
            self.begin(frame, head);
            rest = after;
        }
        Ok(input.len() - rest.len())
    }

    /// Where the next bytes belong and how many they are, if they are a body's. They can then be read
    /// into place, and told to [`Self::advance`].
    pub(super) fn body_in_progress(&mut self) -> Option<(&mut Buffer, usize)> {
        let frame = self.arriving?;
        let call = Some(self.call(frame.call)).filter(|call| !call.is_cancelled)?;
        Some((&mut call.body, frame.length as usize))
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.arriving.iter_mut().for_each(|frame| frame.length -= count as u32);
        let Some(frame) = self.arriving.take_if(|frame| frame.length == 0) else { return };
        let call = self.call(frame.call);
        call.ending = match frame.kind {
            RESET => Some(Ending::Reset),
            RETURN => Some(Ending::Returned),
            BEGIN => return,
            _ => (frame.kind == TRAILERS || frame.flags & END != 0).then_some(Ending::Complete),
        };
        call.waker.take().into_iter().for_each(Waker::wake);
        if call.ending.is_some() && !call.is_held {
            self.free.push(frame.call);
        }
    }

    /// Returns the size of its head.
    fn check(&self, frame: Frame) -> Result<usize, Violation> {
        let call = self.calls.get(frame.call as usize).filter(|it| it.ending.is_none());
        let (call, Frame { length, count, flags, .. }) = (call.ok_or(Violation)?, frame);
        let (head, is_in_order) = match frame.kind {
            ANSWER => match frame.status {
                102..200 => (count, !call.is_answered && count == length && flags & END == 0),
                status => (count, !call.is_answered && (200..1000).contains(&status)),
            },
            DATA => (0, call.is_answered),
            TRAILERS => (length, call.is_answered),
            RESET => (0, length == 0),
            RETURN | BEGIN => (0, length == 0 && !call.has_begun),
            _ => return Err(Violation),
        };
        let fits = length <= frame::MOST_PAYLOAD
            && head <= frame::MOST_HEAD
            && call.heads.len() <= MOST_HEADS
            && length.checked_sub(head).is_some_and(|body| body <= call.window);
        if is_in_order && fits { Ok(head as usize) } else { Err(Violation) }
    }

    fn begin(&mut self, frame: Frame, head: &[u8]) {
        let (call, body) = (self.call(frame.call), frame.length - head.len() as u32);
        call.has_begun |= frame.kind != RETURN;
        call.is_answered |= frame.kind == ANSWER && frame.status >= 200;
        call.window -= body;
        if matches!(frame.kind, ANSWER | TRAILERS) && !call.is_cancelled {
            let kept = Frame { length: head.len() as u32 + 2, ..frame };
            [&kept.to_bytes()[..], head, b"\r\n"]
                .iter()
                .for_each(|it| call.heads.extend_from_slice(it));
        }
        if body as usize > Buffer::READ && !call.is_cancelled {
            call.body.reserve(body as usize);
        }
        self.arriving = Some(Frame { length: body, ..frame });
    }
}
