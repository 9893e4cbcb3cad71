//! A client's connection: reads each head, and sends its request the way that it has to go.

use std::sync::Arc;
use std::time::Instant;

use fissile_model::Method;
use tokio::sync::OwnedSemaphorePermit;

use super::buffer::Buffer;
use super::caller::{Caller, Next};
use super::exchange::Exchange;
use super::head::{self, Extent, Head};
use crate::decision::{Body, Check, Clearance, Decision, Door, Peer, Refusal, Reply};
use crate::server::{Client, Worker};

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
        room: OwnedSemaphorePermit,
    },
    Check(Box<Check>),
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
    let limits = &worker.core.config.limits;
    let (mut caller, mut deadline) =
        (Caller::new(client, worker.core.clone(), opened), opened + limits.head_timeout);
    let mut first = Some(opened);
    loop {
        if caller.input.is_empty() && !matches!(caller.read(deadline).await, Some(Ok(()))) {
            return caller.client.say_goodbye();
        }
        let busy = worker.load.requests.enter();
        caller.now = Instant::now();
        let next = match surplus {
            true => Box::pin(caller.refuse(Refusal::TooManyConnections)).await,
            false => caller.request(&peer, first.take().unwrap_or(caller.now)).await,
        };
        match next {
            Next::Read => {}
            Next::Abort => return,
            Next::Close => return Box::pin(caller.client.close()).await,
            Next::Http2 => {
                let read = caller.input[..].into();
                drop((busy, caller.input, caller.timer));
                return Box::pin(worker.general(peer.door).serve_http2(caller.client, read, peer))
                    .await;
            }
            Next::HandOver(mut extent) => {
                let read = head::for_pingora(&caller.input, &mut extent);
                caller.input.clear();
                let handled = Box::pin(worker.general(peer.door).serve_http1(
                    caller.client,
                    read,
                    extent,
                    &peer,
                ))
                .await;
                let Some((client, unread)) = handled else { return };
                (caller.client, caller.now) = (client, Instant::now());
                caller.input.extend(&unread);
            }
        }
        deadline = caller.now + limits.idle_timeout;
    }
}

impl Caller<Client> {
    /// Serves the request whose first byte came at `began`.
    async fn request(&mut self, peer: &Peer, began: Instant) -> Next {
        let (mut held, mut clearance) = (false, None);
        loop {
            let waited = match self.step(peer, held, clearance.as_deref()) {
                Step::Exchange(ref mut exchange) => return exchange.run(self).await,
                Step::Reply(reply, method) => return Box::pin(self.reply(reply, method)).await,
                Step::Then(next) => return next,
                Step::Check(check) => {
                    clearance = Some(Box::pin(check.run()).await);
                    Ok(())
                }
                Step::Head => Box::pin(self.read_head(peer.door, began)).await,
                Step::Body { length, owes_continue, room: _room } => {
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
    fn step(&mut self, peer: &Peer, held: bool, clearance: Option<&Clearance>) -> Step {
        let (core, mut space) = (&self.core, head::header_space());
        let (mut request, extent) =
            match head::read(&self.input, &mut space, peer, core.limits(peer.door)) {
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
        request.clearance = clearance;
        let (mut forwarded, method) = (Buffer::default(), request.method);
        match (core.decide(&request, forwarded.open(), self.now), end) {
            (Decision::Forward(call), _) => {
                self.input.consume(length);
                let mut exchange = Exchange::new(call, forwarded, body, core);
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
            (Decision::NeedsCheck(check), _) => Step::Check(check),
            (Decision::NeedsBody(most), Some(end)) if (end - length) as u64 <= most => {
                match core.reserve((end - length) as u64) {
                    Ok(room) => Step::Body { length: end, owes_continue, room },
                    Err(refusal) => Step::Reply(core.reject(&refusal), method),
                }
            }
            (Decision::NeedsBody(_), Some(_)) => {
                Step::Reply(core.reject(&Refusal::HeldBodyTooLarge), method)
            }
            (Decision::NeedsBody(_), None) | (Decision::Errand(_) | Decision::NeedsGeneral, _) => {
                Step::Then(Next::HandOver(extent))
            }
        }
    }

    /// Reads until the head may be complete.
    async fn read_head(&mut self, door: Door, began: Instant) -> Result<(), Refusal> {
        let limits = *self.core.limits(door);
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
        let deadline = self.now + self.core.config.limits.client_timeout;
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
        let reply = self.core.reject(&refusal);
        self.reply(reply, Method::Get).await
    }
}
