//! Ends a WebSocket with a close frame when the router stops. That can stand only between two of
//! the back end's frames, so their heads are read as they pass.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use crate::body::{Data, Demand, Fault, Frame, Source};

const CLOSE: u8 = 8;
/// A final close frame with the code 1001.
const GOING_AWAY: &[u8] = &[0x80 | CLOSE, 2, 0x03, 0xe9];

/// How far the frames towards the client have come.
#[derive(Default)]
pub(super) struct Frames {
    head: [u8; 10],
    filled: usize,
    /// Of the present frame, after its head.
    left: u64,
    has_closed: bool,
}

impl Frames {
    fn pass(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.left.min(bytes.len() as u64);
            self.left -= skipped;
            let [byte, rest @ ..] = &bytes[skipped as usize..] else { return };
            (self.head[self.filled], bytes) = (*byte, rest);
            self.filled += 1;
            let length = match self.head[..self.filled] {
                [_, short] if short & 0x7f < 126 => (short & 0x7f).into(),
                [_, short, a, b] if short & 0x7f == 126 => u16::from_be_bytes([a, b]).into(),
                [_, _, a, b, c, d, e, f, g, h] => u64::from_be_bytes([a, b, c, d, e, f, g, h]),
                _ => continue,
            };
            let mask = if self.head[1] & 0x80 == 0 { 0 } else { 4 };
            self.has_closed |= self.head[0] & 0x0f == CLOSE;
            (self.left, self.filled) = (length.saturating_add(mask), 0);
        }
    }

    fn is_between(&self) -> bool {
        self.left == 0 && self.filled == 0
    }
}

/// The back end's frames, up to the first boundary after the router has begun to leave.
pub(super) struct Closing<'a, S> {
    pub frames: &'a mut Frames,
    pub from: &'a mut S,
    pub is_leaving: bool,
}

impl<S: Source> Source for Closing<'_, S> {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        let frame = match self.is_leaving && self.frames.is_between() {
            true => Some(Frame::Data(Data::Shared(Bytes::from_static(GOING_AWAY)))),
            false => ready!(self.from.poll_frame(cx, Demand { takes_pipes: false, ..demand }))?,
        };
        if let Some(Frame::Data(data)) = &frame {
            self.frames.pass(data.bytes());
        }
        Poll::Ready(Ok(frame))
    }

    fn is_end(&self) -> bool {
        self.from.is_end()
            || (self.is_leaving && self.frames.has_closed && self.frames.is_between())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_are_found_however_the_bytes_are_cut() {
        let frame = |head: &[u8], length| [head, &vec![0x88; length]].concat();
        let frames = [
            frame(&[0x81, 0], 0),
            frame(&[0x01, 125], 125),
            frame(&[0x80, 126, 1, 0], 256),
            frame(&[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0], 65_536),
            frame(&[0x82, 0x81], 5),
        ];
        for size in [1, 2, 3, 7, 100_000] {
            let mut seen = Frames::default();
            for frame in &frames {
                let between = frame.chunks(size).map(|part| (seen.pass(part), seen.is_between()).1);
                assert_eq!(between.filter(|it| *it).count(), 1);
                assert!(seen.is_between() && !seen.has_closed);
            }
            seen.pass(&[&frames.concat(), GOING_AWAY].concat());
            assert!(seen.is_between() && seen.has_closed);
        }
    }
}
