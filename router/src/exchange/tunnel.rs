//! What follows an upgrade: two bodies that are not HTTP, each of which ends when its sender closes.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::relay::Relay;
use super::websocket::{Closing, Frames};
use super::{Exchange, Outcome};
use crate::admission::Attempt;
use crate::body::{Downstream, Fault, Sink, Upstream};

/// Once one side has closed, the other may be silent for this long.
const HALF_OPEN: Duration = Duration::from_secs(2);

impl<D: Downstream> Exchange<'_, D> {
    /// The attempt's slot is held meanwhile. How long that was says nothing about the function's speed.
    pub(super) async fn tunnel(
        &mut self,
        mut backend: impl Upstream,
        _attempt: Attempt,
        is_websocket: bool,
        end: Instant,
    ) -> Outcome {
        let (mut up, mut down, mut still) = (Relay::default(), Relay::default(), None);
        let (mut sent, mut frames) = (Poll::Pending, is_websocket.then(Frames::default));
        poll_fn(|cx| {
            if sent.is_pending() {
                sent = up.poll_all(cx, &mut self.client, backend.sink());
            }
            let received = match &mut frames {
                Some(frames) => {
                    let is_leaving = self.core.closes_websockets.load(Relaxed);
                    let mut from = Closing { frames, from: &mut backend, is_leaving };
                    down.poll_all(cx, &mut from, self.client.sink())
                }
                None => down.poll_all(cx, &mut backend, self.client.sink()),
            };
            let patience = match (sent, received) {
                (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => {
                    return Poll::Ready(Outcome::Complete);
                }
                (Poll::Ready(Err(Fault::Source)), _) | (_, Poll::Ready(Err(_))) => {
                    return Poll::Ready(Outcome::Aborted);
                }
                (Poll::Ready(Err(_)), Poll::Ready(_)) => return Poll::Ready(Outcome::Complete),
                _ if self.client.sink().has_unsent() => self.core.config.limits.client_timeout,
                (Poll::Pending, Poll::Pending) => {
                    return self.timer.poll(cx, end).map(|()| Outcome::Aborted);
                }
                _ if backend.sink().has_unsent() && sent.is_pending() => {
                    self.core.config.limits.client_timeout
                }
                _ => HALF_OPEN,
            };
            let count =
                [up.frames, down.frames, self.client.sink().progress(), backend.sink().progress()];
            still.take_if(|(before, _)| *before != count);
            let (_, since) = *still.get_or_insert_with(|| (count, Instant::now()));
            self.timer.poll(cx, end.min(since + patience)).map(|()| Outcome::Aborted)
        })
        .await
    }
}
