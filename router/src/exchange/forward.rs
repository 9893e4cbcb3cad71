//! Takes a call to a back end: through admission and a connection, and again if the retry rule allows.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout, timeout_at};

use super::request_body::RequestBody;
use super::transfer::{Ending, Transfer};
use super::{Exchange, Outcome, admit};
use crate::admission::{Attempt, STALL, Turn};
use crate::body::{Downstream, Fault, Sink, Upstream};
use crate::decision::{Call, Failure, Precaution, REPLAY_LIMIT, Stall};
use crate::message::{Outgoing, Refusal};
use crate::{http1, http2, mux, upstream};

/// What an attempt has come to.
enum Step {
    Done(Outcome),
    Refused(Refusal),
    Failed(Attempt, Failure),
}

impl<D: Downstream> Exchange<'_, D> {
    /// The error is for the client, which has had no final head then.
    pub(super) async fn forward(
        &mut self,
        call: &mut Call,
        head: &Outgoing<'_>,
        body: &mut RequestBody,
    ) -> Result<Outcome, Refusal> {
        if !self.client.is_end() {
            body.limit = call.body_limit(self.core).unwrap_or(u64::MAX);
            let mut moved = None;
            poll_fn(|cx| self.poll_start_of_body(cx, call, body, &mut moved)).await?;
            call.is_delayed = moved.is_some();
            if !self.client.is_end() && call.awaits_body() {
                call.begin_upload();
            }
        }
        call.fits_link = self.client.is_end()
            && body.is_replayable()
            && head.upgrade.is_none()
            && !call.protocol().http2;
        loop {
            let attempt = match call.try_admit() {
                Some(attempt) => attempt,
                None => Box::pin(admit::wait(call, &mut self.client)).await?,
            };
            let step = match call.protocol().http2 {
                true => Box::pin(self.over_http2(call, head, body, attempt)).await,
                false if call.fits_link && attempt.offer().is_some_and(|offer| offer.mux) => {
                    self.over_link(call, head, body, attempt).await
                }
                false => self.over_http1(call, head, body, attempt).await,
            };
            let (attempt, failure) = match step {
                Step::Done(outcome) => return Ok(outcome),
                Step::Refused(refusal) => return Err(refusal),
                Step::Failed(attempt, failure) => (attempt, failure),
            };
            let (precaution, verdict) = call.judge(self.core, &attempt, failure);
            match precaution {
                Precaution::None => {}
                Precaution::Pause(pause) => Box::pin(sleep(pause)).await,
                Precaution::Probe => Box::pin(upstream::probe(&attempt)).await,
            }
            verdict?;
            call.upload().inspect(|upload| upload.set_silent(None));
        }
    }

    /// Takes what has come of a body. Where slots are at stake it waits for a small one, or the start of a
    /// large one, so that a client that stalls holds none. Chunks may be a dialogue with the function, so
    /// their sender's silence ends the wait. `moved` is when it last grew, and its size then.
    fn poll_start_of_body(
        &mut self,
        cx: &mut Context<'_>,
        call: &Call,
        body: &mut RequestBody,
        moved: &mut Option<(Instant, usize)>,
    ) -> Poll<Result<(), Refusal>> {
        if !call.awaits_body() {
            let _ = body.poll_hold(cx, &mut self.client, REPLAY_LIMIT)?;
            return Poll::Ready(Ok(()));
        }
        if self.poll_body(cx, body, REPLAY_LIMIT)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        moved.take_if(|(_, size)| *size != body.held().len());
        let (since, _) = *moved.get_or_insert_with(|| (Instant::now(), body.held().len()));
        let (limit, _) = call.deadline(self.core, call.arrived, since, Stall::Client);
        let pause = Some(since + STALL).filter(|end| body.is_unsized() && *end < limit);
        ready!(self.timer.poll(cx, pause.unwrap_or(limit)));
        Poll::Ready(pause.map(drop).ok_or(Refusal::ClientTimeout))
    }

    async fn over_http1(
        &mut self,
        call: &mut Call,
        head: &Outgoing<'_>,
        body: &mut RequestBody,
        attempt: Attempt,
    ) -> Step {
        let (key, idle) = (attempt.key(call.protocol()), upstream::longest_idle(call.method));
        let stream = match http1::pool::take(key, idle, attempt.began) {
            Some(pooled) => pooled,
            None => {
                let connecting = upstream::connect(&attempt, call.protocol());
                match Box::pin(within_limit(call, connecting)).await {
                    Ok(stream) => http1::pool::Pooled { stream, is_bulk: false },
                    Err(error) => return Step::Failed(attempt, Failure::Connect(error)),
                }
            }
        };
        let backend = http1::ToBackend::new(stream, &keyed(head, &attempt));
        self.transfer(call, body, attempt, backend).await
    }

    async fn over_link(
        &mut self,
        call: &mut Call,
        head: &Outgoing<'_>,
        body: &mut RequestBody,
        attempt: Attempt,
    ) -> Step {
        let key = attempt.key(call.protocol());
        let link = match mux::pool::find(key) {
            Some(link) => link,
            None => match Box::pin(within_limit(call, upstream::open_link(key, &attempt))).await {
                Ok(link) => link,
                Err(error) => return Step::Failed(attempt, Failure::Connect(error)),
            },
        };
        if attempt.turn() == Turn::Ahead {
            // A runtime that is busy with a slow call may accept no link, and so return nothing.
            if !link.has_switched() {
                return Step::Failed(attempt, Failure::Unsent);
            }
            self.core.metrics.sent_ahead.inc();
        }
        let terms = mux::Terms { turn: attempt.turn(), is_repeatable: call.method.is_idempotent() };
        let backend = mux::ToBackend::new(link, head, body.held(), terms);
        self.transfer(call, body, attempt, backend).await
    }

    async fn over_http2(
        &mut self,
        call: &mut Call,
        head: &Outgoing<'_>,
        body: &mut RequestBody,
        attempt: Attempt,
    ) -> Step {
        let Some(encoded) = http2::encode(&keyed(head, &attempt), call.protocol().tls) else {
            return Step::Refused(Refusal::Malformed("HTTP/2 cannot carry this host or target"));
        };
        let (key, idle) = (attempt.key(call.protocol()), upstream::longest_idle(call.method));
        let lease = match http2::pool::take(key, idle, attempt.began) {
            Some(lease) => lease,
            None => {
                // A server that is busy takes the connection at once, and speaks only later.
                let connecting = within_limit(call, upstream::connect(&attempt, call.protocol()));
                let (deadline, limit) =
                    call.deadline(self.core, attempt.began, attempt.began, Stall::Backend);
                match Box::pin(timeout_at(
                    deadline.into(),
                    http2::pool::grow(key, idle, connecting),
                ))
                .await
                {
                    Ok(Ok(lease)) => lease,
                    Ok(Err(error)) => return Step::Failed(attempt, Failure::Connect(error)),
                    Err(_) => {
                        return Step::Failed(attempt, Failure::Late { limit, delivered: true });
                    }
                }
            }
        };
        let backend = http2::ToBackend::new(lease, encoded, !head.body.is_empty());
        self.transfer(call, body, attempt, backend).await
    }

    async fn transfer<U: Upstream + 'static>(
        &mut self,
        call: &mut Call,
        body: &mut RequestBody,
        attempt: Attempt,
        mut backend: U,
    ) -> Step {
        let began = attempt.began;
        call.began = Some(began);
        self.invite_body(body);
        let mut transfer = Transfer::begin(body, &mut backend, began);
        match poll_fn(|cx| transfer.poll(cx, self, call, body, &mut backend)).await {
            // The connection and the slot are freed before the client has the last bytes, so that
            // its next request finds both.
            Ending::Answered { status, is_reusable } => {
                if is_reusable {
                    backend.release(attempt.key(call.protocol()), self.now);
                }
                attempt.finish(status, self.now);
                Step::Done(self.finish(Some(began + call.total_limit().0)).await)
            }
            Ending::Switched => Step::Done(
                Box::pin(self.tunnel(
                    backend,
                    attempt,
                    call.is_websocket,
                    began + call.tunnel_limit(),
                ))
                .await,
            ),
            Ending::Cut(limit) => {
                let trailers = limit.and_then(|limit| call.grpc_status(&limit));
                let sink = self.client.sink();
                let Some(trailers) =
                    trailers.filter(|_| sink.takes_trailers() && !sink.has_unsent())
                else {
                    if backend.confirms_cancel() {
                        drop(self.abandon(call, backend, attempt));
                    }
                    return Step::Done(Outcome::Aborted);
                };
                drop((backend, attempt));
                self.client.sink().end(&trailers);
                Step::Done(self.finish(None).await)
            }
            Ending::Failed(failure) => Step::Failed(attempt, failure),
            Ending::Abandoned(fault) => {
                let staying = self.abandon(call, backend, attempt);
                // Until then it counts against the limits on connections and streams.
                if fault == Fault::Source {
                    let _ = staying.await;
                }
                Step::Refused(fault.into())
            }
        }
    }

    /// The function may still be at work, and keeps its slot until it has stopped or its time is up.
    fn abandon(
        &self,
        call: &Call,
        mut backend: impl Upstream + 'static,
        attempt: Attempt,
    ) -> JoinHandle<()> {
        let (end, _) = call.deadline(self.core, attempt.began, Instant::now(), Stall::Backend);
        tokio::task::spawn_local(async move {
            if attempt.has_slot() {
                let _ = timeout_at(end.into(), poll_fn(|cx| backend.poll_abandon(cx))).await;
            }
            drop(attempt);
        })
    }
}

fn keyed<'a>(head: &Outgoing<'a>, attempt: &'a Attempt) -> Outgoing<'a> {
    Outgoing {
        key: attempt.offer().map(|offer| &*offer.key).filter(|key| !key.is_empty()),
        ..*head
    }
}

async fn within_limit<T>(
    call: &Call,
    connecting: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(call.connect_limit(), connecting).await?
}
