//! A client's connection: reads each head, and sends its request the way that it has to go.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use fissile_model::Method;

use super::buffer::{HEAD_READ, Input};
use super::exchange::Exchange;
use super::head::{self, Extent, Head};
use super::relay::Relay;
use super::timer::Timer;
use crate::decision::{Body, Decision, Peer, Refusal, Reply};
use crate::server::{Client, Worker};

pub(super) struct Connection {
    pub client: Client,
    pub input: Input,
    pub timer: Timer,
    pub worker: Arc<Worker>,
    /// A recent reading of the clock.
    pub now: Instant,
    peer: Peer,
}

/// What happens to a connection after a request.
pub(super) enum Next {
    Read,
    /// Closed in good order, so that the client can read all that was sent.
    Close,
    Abort,
    /// The next request goes to the general transport.
    HandOver(Extent),
    Http2,
}

/// What the bytes read so far amount to.
#[expect(
    clippy::large_enum_variant,
    reason = "boxing the exchange would allocate for each request"
)]
enum Step {
    /// The head is not complete.
    Head,
    /// The request's head and body are this long, and needed whole.
    Body {
        length: usize,
        owes_continue: bool,
    },
    Exchange(Exchange),
    Reply(Box<Reply>, Method),
    Then(Next),
}

/// `surplus`: it is past the limit on connections, and is only told so.
pub(crate) async fn serve(
    client: Client,
    peer: Peer,
    worker: Arc<Worker>,
    opened: Instant,
    surplus: bool,
) {
    let mut deadline = opened + worker.core.config.limits.head_timeout;
    let mut connection = Connection {
        client,
        input: Input::default(),
        timer: Timer::new(opened),
        worker,
        now: opened,
        peer,
    };
    let (load, mut first) = (connection.worker.load.clone(), true);
    loop {
        if connection.input.is_empty() && !matches!(connection.read(deadline).await, Some(Ok(()))) {
            return connection.client.say_goodbye();
        }
        let busy = load.requests.enter();
        connection.now = Instant::now();
        let began = if std::mem::take(&mut first) { opened } else { connection.now };
        let next = match surplus {
            true => Box::pin(connection.refuse(Refusal::TooManyConnections)).await,
            false => connection.request(began).await,
        };
        match next {
            Next::Read => {}
            Next::Abort => return,
            Next::Close => return Box::pin(connection.client.close()).await,
            Next::Http2 => {
                drop(busy);
                let Connection { client, mut input, worker, peer, .. } = connection;
                let preface = input[..].into();
                input.clear();
                return Box::pin(worker.general(peer.door).serve_http2(client, preface)).await;
            }
            Next::HandOver(mut extent) => {
                let general = connection.worker.general(connection.peer.door).clone();
                let read = head::for_pingora(&connection.input, &mut extent);
                connection.input.clear();
                let handled = Box::pin(general.serve_http1(connection.client, read, extent)).await;
                let Some((client, unread)) = handled else { return };
                (connection.client, connection.now) = (client, Instant::now());
                connection.input.extend(&unread);
            }
        }
        deadline = connection.now + connection.worker.core.config.limits.idle_timeout;
    }
}

impl Connection {
    /// `None` if the deadline passed first.
    fn read(&mut self, deadline: Instant) -> impl Future<Output = Option<std::io::Result<()>>> {
        poll_fn(move |cx| match self.input.poll_fill(cx, &mut self.client, HEAD_READ) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending => self.timer.poll(cx, deadline).map(|()| None),
        })
    }

    /// Whether the client has closed. It cannot tell once the client has sent more.
    pub fn poll_left(&mut self, cx: &mut Context<'_>) -> bool {
        self.input.is_empty()
            && matches!(self.input.poll_fill(cx, &mut self.client, HEAD_READ), Poll::Ready(Err(_)))
    }

    async fn request(&mut self, began: Instant) -> Next {
        let mut held = false;
        loop {
            let waited = match self.step(held) {
                Step::Exchange(ref mut exchange) => return exchange.run(self).await,
                Step::Reply(reply, method) => return Box::pin(self.reply(reply, method)).await,
                Step::Then(next) => return next,
                Step::Head => Box::pin(self.read_head(began)).await,
                Step::Body { length, owes_continue } => {
                    held = true;
                    Box::pin(self.read_body(length, owes_continue)).await
                }
            };
            if let Err(refusal) = waited {
                return Box::pin(self.refuse(refusal)).await;
            }
            self.now = Instant::now();
        }
    }

    /// `held`: the request's whole body has been read.
    fn step(&mut self, held: bool) -> Step {
        let core = &self.worker.core;
        let mut space = head::header_space();
        let (mut request, extent) =
            match head::read(&self.input, &mut space, &self.peer, &core.config.limits) {
                Ok(Head::Whole(request, extent)) => (request, extent),
                Ok(Head::Partial) => return Step::Head,
                Ok(Head::Http2) => return Step::Then(Next::Http2),
                Err(refusal) => return Step::Reply(core.reject(&refusal), Method::Get),
            };
        if !extent.ordinary || !core.config.fast_path {
            return Step::Then(Next::HandOver(extent));
        }
        let Extent { head: length, body, .. } = extent;
        let (close, owes_continue) = (request.facts.close, request.facts.expects_continue);
        let end = match body {
            Body::None => Some(length),
            Body::Length(size) => {
                usize::try_from(size).ok().and_then(|size| size.checked_add(length))
            }
            Body::Chunked => None,
        };
        request.content = end.filter(|_| held).and_then(|end| self.input.get(length..end));
        let (mut relay, method) = (Relay::new(), request.method);
        match (core.decide(&request, relay.out.open(), self.now), end) {
            (Decision::Forward(call), _) => {
                relay.expect_request(body, core.config.limits.body_size);
                self.input.consume(length);
                let mut exchange = Exchange::new(call, relay);
                (exchange.close, exchange.owes_continue) = (close, owes_continue);
                Step::Exchange(exchange)
            }
            (Decision::Reply(mut reply), _) => {
                match end.filter(|&end| end <= self.input.len() && !close) {
                    Some(end) => self.input.consume(end),
                    None => reply.close = true,
                }
                Step::Reply(reply, method)
            }
            (Decision::NeedsBody(most), Some(end)) if (end - length) as u64 <= most => {
                Step::Body { length: end, owes_continue }
            }
            (Decision::NeedsBody(_), Some(_)) => {
                Step::Reply(core.reject(&Refusal::HeldBodyTooLarge), method)
            }
            (Decision::NeedsBody(_), None) | (Decision::NeedsHttp2, _) => {
                Step::Then(Next::HandOver(extent))
            }
        }
    }

    /// Reads until the head may be complete.
    async fn read_head(&mut self, began: Instant) -> Result<(), Refusal> {
        let limits = self.worker.core.config.limits;
        loop {
            let seen = self.input.len();
            let read = self.read(began + limits.head_timeout).await.ok_or(Refusal::HeadTimeout)?;
            read.map_err(|_| Refusal::ClientLeft)?;
            if self.input.len() >= limits.head_size || head::may_be_complete(&self.input, seen) {
                return Ok(());
            }
        }
    }

    /// All of it has to come within the client's time limit.
    async fn read_body(&mut self, length: usize, owes_continue: bool) -> Result<(), Refusal> {
        let deadline = self.now + self.worker.core.config.limits.client_timeout;
        if owes_continue && self.input.len() < length {
            self.send(|out| out.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n")).await;
        }
        while self.input.len() < length {
            self.read(deadline)
                .await
                .ok_or(Refusal::ClientTimeout)?
                .map_err(|_| Refusal::ClientLeft)?;
        }
        Ok(())
    }

    async fn refuse(&mut self, refusal: Refusal) -> Next {
        let reply = self.worker.core.reject(&refusal);
        self.reply(reply, Method::Get).await
    }

    pub async fn reply(&mut self, reply: Box<Reply>, method: Method) -> Next {
        if reply.is_for_nobody() {
            return Next::Abort;
        }
        let close = reply.close || self.worker.core.is_draining();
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
    async fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut relay = Relay::new();
        write(relay.out.open());
        self.now = Instant::now();
        let deadline = self.now + self.worker.core.config.limits.client_timeout;
        poll_fn(|cx| match relay.poll_send(cx, &mut self.client) {
            Poll::Ready(outcome) => Poll::Ready(outcome.is_ok()),
            Poll::Pending => self.timer.poll(cx, deadline).map(|()| false),
        })
        .await
    }
}
