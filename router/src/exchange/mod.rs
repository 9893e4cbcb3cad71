//! The one way of every request, whatever its protocols: it asks for a decision, awaits what that
//! calls for, and gives the client a back end's response or the router's own.

mod admit;
mod forward;
mod relay;
mod request_body;
mod transfer;
mod triggers;
mod tunnel;
mod websocket;

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use fissile_model::Method;
use request_body::RequestBody;

use crate::body::{Data, Downstream, Sink};
use crate::decision::{Clearance, Core, Decision, Question, REPLAY_LIMIT};
use crate::message::{Edits, Fields, Refusal, Reply, Request, Response};
use crate::net::Timer;

const ROUTES_POLL: Duration = Duration::from_millis(10);

/// Whether the client has been sent a whole response.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Complete,
    Aborted,
}

/// A client, and what outlasts each of its requests.
pub(crate) struct Exchange<'a, D> {
    pub core: &'a Core,
    pub client: D,
    pub timer: Timer,
    /// A recent reading of the clock.
    pub now: Instant,
}

impl<'a, D: Downstream> Exchange<'a, D> {
    pub fn new(core: &'a Core, client: D, now: Instant) -> Self {
        Self { core, client, timer: Timer::default(), now }
    }

    pub async fn serve(&mut self, request: &Request<'_>) -> Outcome {
        let (core, mut body) =
            (self.core, RequestBody::new(request.body(), request.facts.expects_continue));
        let reply = match self.decide(request, &mut body).await {
            Decision::Forward(ref mut call, ref forward) => {
                match self.forward(call, &forward.head(request), &mut body).await {
                    Ok(outcome) => return outcome,
                    Err(refusal) => call.fail(core, &refusal),
                }
            }
            Decision::ForTriggers(asked) => {
                let most = asked.body_limit(&core.config.limits);
                let whole = async {
                    self.hold(&mut body, most).await?;
                    Ok(body.share())
                };
                Box::pin(triggers::ask(core, *asked, whole)).await
            }
            Decision::Reply(reply) => reply,
            Decision::NeedsBody(_)
            | Decision::NeedsCheck(_)
            | Decision::Outdated
            | Decision::NeedsRoutes => core.refuse_request(&Refusal::Broken, request),
        };
        // A small body that has come already need not cost the connection.
        if !reply.close {
            let _ =
                poll_fn(|cx| Poll::Ready(body.poll_hold(cx, &mut self.client, REPLAY_LIMIT))).await;
        }
        Box::pin(self.reply(reply, request.method)).await
    }

    /// A decision that needs nothing more.
    async fn decide(&mut self, request: &Request<'_>, body: &mut RequestBody) -> Decision {
        let (core, mut clearance) = (self.core, Clearance::default());
        let mut room = None;
        loop {
            let held = room.as_ref().map(|_| body.held());
            let decision = core.decide(
                Question { table: &core.table.load(), request, body: held, now: self.now },
                &mut clearance,
            );
            let wait = match decision {
                Decision::Outdated => continue,
                Decision::NeedsRoutes => {
                    Box::pin(tokio::time::sleep(ROUTES_POLL)).await;
                    self.now = Instant::now();
                    continue;
                }
                Decision::NeedsCheck(check) => Ok(check),
                Decision::NeedsBody(most) => Err(most),
                decision => return decision,
            };
            match wait {
                Ok(check) => Box::pin(check.run(&mut clearance)).await,
                Err(most) => match Box::pin(self.hold_unverified(body, most)).await {
                    Ok(permit) => room = Some(permit),
                    Err(refusal) => return Decision::Reply(core.refuse_request(&refusal, request)),
                },
            }
            self.now = Instant::now();
        }
    }

    /// Large bodies share a limited room. A small one needs none, so that those cannot keep it out, and
    /// one of unknown size must turn out small.
    async fn hold_unverified(
        &mut self,
        body: &mut RequestBody,
        most: u64,
    ) -> Result<tokio::sync::SemaphorePermit<'a>, Refusal> {
        let most = if body.is_unsized() { most.min(REPLAY_LIMIT) } else { most };
        let size = Some(body.least_size()).filter(|size| (REPLAY_LIMIT + 1..=most).contains(size));
        let room = self.core.unverified.try_acquire_many(size.unwrap_or(0) as u32);
        let room = room.map_err(|_| Refusal::TooManySignedBodies)?;
        self.hold(body, most).await?;
        body.share();
        Ok(room)
    }

    /// Reads a whole body, all of which has to come within the client's time limit.
    async fn hold(&mut self, body: &mut RequestBody, most: u64) -> Result<(), Refusal> {
        let deadline = Instant::now() + self.core.config.limits.client_timeout;
        if body.least_size() <= most {
            poll_fn(|cx| match self.poll_body(cx, body, most + 1) {
                Poll::Pending => {
                    self.timer.poll(cx, deadline).map(|()| Err(Refusal::ClientTimeout))
                }
                ready => ready,
            })
            .await?;
        }
        if body.least_size() > most { Err(Refusal::HeldBodyTooLarge) } else { Ok(()) }
    }

    /// Asks for the body if the client waits for that, and holds up to `most` bytes of it.
    fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut RequestBody,
        most: u64,
    ) -> Poll<Result<(), Refusal>> {
        if let Poll::Ready(outcome) = body.poll_hold(cx, &mut self.client, most) {
            return Poll::Ready(Ok(outcome?));
        }
        self.invite_body(body);
        ready!(self.client.sink().poll_flush(cx)).map_err(|_| Refusal::ClientLeft)?;
        Poll::Pending
    }

    fn invite_body(&mut self, body: &mut RequestBody) {
        if std::mem::take(&mut body.owes_continue) && !self.client.is_end() {
            self.client.head(
                &Response::new((100, "Continue"), &[], None, Method::Get),
                &Edits::dropping(0),
                false,
            );
        }
    }

    pub async fn reply(&mut self, reply: Box<Reply>, to: Method) -> Outcome {
        if reply.is_for_nobody() {
            return Outcome::Aborted;
        }
        let (head, edits) = reply.head(to);
        self.client.head(&head, &edits, reply.close || self.core.is_draining());
        if head.has_body {
            self.client.sink().data(Data::Shared(reply.body.into()));
        }
        self.client.sink().end(&Fields::default());
        self.now = Instant::now();
        self.finish(None).await
    }

    /// Sends the last of a response, by `deadline` and before the client has been still for too long.
    async fn finish(&mut self, deadline: Option<Instant>) -> Outcome {
        let mut progress = None;
        poll_fn(|cx| {
            let sink = self.client.sink();
            if let Poll::Ready(outcome) = sink.poll_flush(cx) {
                return Poll::Ready(outcome.map_or(Outcome::Aborted, |()| Outcome::Complete));
            }
            if progress.replace(sink.progress()) != progress {
                self.now = Instant::now();
            }
            let stalled = self.now + self.core.config.limits.client_timeout;
            self.timer
                .poll(cx, deadline.map_or(stalled, |end| end.min(stalled)))
                .map(|()| Outcome::Aborted)
        })
        .await
    }
}
