//! The client's side of an exchange: a connection, or an HTTP/2 stream that reads and writes as one.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use fissile_model::Method;

use super::buffer::{HEAD_READ, Input};
use super::head::Extent;
use super::relay::{Relay, Wire};
use super::timer::Timer;
use crate::decision::{Attempt, Call, Core, Refusal, Reply};
use crate::server::Client;

pub(crate) trait Downstream: Wire {
    /// Whether the client has closed its sending side, whatever is still unread.
    fn has_hung_up(&mut self) -> bool;

    /// Waits for a slot, unless the client leaves first.
    fn admit(&mut self, call: &Call) -> impl Future<Output = Result<Attempt, Refusal>> + Send;
}

impl Downstream for Client {
    fn has_hung_up(&mut self) -> bool {
        Client::has_hung_up(self)
    }

    async fn admit(&mut self, call: &Call) -> Result<Attempt, Refusal> {
        call.admit(|| Client::has_hung_up(self)).await
    }
}

pub(crate) struct Caller<D> {
    pub client: D,
    pub(super) input: Input,
    pub(super) timer: Timer,
    pub(super) core: Arc<Core>,
    /// A recent reading of the clock.
    pub(super) now: Instant,
}

/// What happens to a connection after a request.
pub(crate) enum Next {
    Read,
    /// Closed in good order, so that the client can read all that was sent.
    Close,
    Abort,
    /// The next request goes to the general transport.
    HandOver(Extent),
    Http2,
}

impl<D: Downstream> Caller<D> {
    pub fn new(client: D, core: Arc<Core>, now: Instant) -> Self {
        Self { client, input: Input::default(), timer: Timer::new(now), core, now }
    }

    /// `None` if the deadline passed first.
    pub(super) fn read(
        &mut self,
        deadline: Instant,
    ) -> impl Future<Output = Option<std::io::Result<()>>> {
        poll_fn(move |cx| match self.input.poll_fill(cx, &mut self.client, HEAD_READ) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending => self.timer.poll(cx, deadline).map(|()| None),
        })
    }

    /// Whether the client has closed. It cannot tell once the client has sent more.
    pub(super) fn poll_left(&mut self, cx: &mut Context<'_>) -> bool {
        self.input.is_empty()
            && matches!(self.input.poll_fill(cx, &mut self.client, HEAD_READ), Poll::Ready(Err(_)))
    }

    pub async fn reply(&mut self, reply: Box<Reply>, method: Method) -> Next {
        if reply.is_for_nobody() {
            return Next::Abort;
        }
        let close = reply.close || self.core.is_draining();
        let write = |out: &mut Vec<u8>| {
            reply.write_head(out);
            out.extend_from_slice(if close { b"Connection: close\r\n\r\n" } else { b"\r\n" });
            out.extend_from_slice(if method == Method::Head { &[] } else { &reply.body });
        };
        match (self.send(write).await, close) {
            (false, _) => Next::Abort,
            (true, true) => Next::Close,
            (true, false) => Next::Read,
        }
    }

    /// Says whether the client took it all.
    pub(super) async fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut relay = Relay::new();
        write(relay.out.open());
        self.now = Instant::now();
        let deadline = self.now + self.core.config.limits.client_timeout;
        poll_fn(|cx| match relay.poll_send(cx, &mut self.client) {
            Poll::Ready(outcome) => Poll::Ready(outcome.is_ok()),
            Poll::Pending => self.timer.poll(cx, deadline).map(|()| false),
        })
        .await
    }
}
