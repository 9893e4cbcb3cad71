//! One attempt's request and response. Both directions move at once, because a back end may answer
//! before it has read the request, or while it does.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Exchange;
use super::relay::Relay;
use super::request_body::RequestBody;
use crate::body::{Downstream, Fault, NoResponse, Sink, Upstream};
use crate::decision::{Call, Failure, Stall};
use crate::message::{Fields, Refusal, Response};

/// After a wait this long it is worth a system call to learn whether the client is still there.
const LONG_WAIT: Duration = Duration::from_millis(50);
/// So it is for a body of this size, or of none that is stated.
const LONG_BODY: u64 = 1 << 20;

/// Later ones are dropped, since HTTP/2 has no flow control for them.
const MOST_INTERIM: u32 = 64;

pub(super) struct Transfer {
    interim_heads: u32,
    began: Instant,
    upload: Upload,
    request: Relay,
    response: Relay,
    answer: Option<Answer>,
    /// When something last moved, and the count of all movement at that time.
    moved: (Instant, Option<u32>),
}

#[derive(Clone, Copy, PartialEq)]
enum Upload {
    /// The head and what is held of the body are going out. The sink's progress was this before.
    Starting(u32),
    Going,
    Done,
    /// The back end stopped reading. It may have answered all the same.
    Rejected,
}

#[derive(Clone, Copy)]
struct Answer {
    status: u16,
    /// Whether the client's closing means that it has left. It does not if it had closed its sending
    /// side before the head, which is asked only once the body has to be waited for.
    watches_client: Option<bool>,
}

pub(super) enum Ending {
    /// The response has been read whole. The client's sink has the last of it.
    Answered {
        status: u16,
        is_reusable: bool,
    },
    /// The two sides speak another protocol now.
    Switched,
    /// The response broke off, at this time limit if at one.
    Cut(Option<Refusal>),
    Failed(Failure),
    /// The client did not finish the request, or wants no answer.
    Abandoned(Fault),
}

impl Transfer {
    pub fn begin(body: &RequestBody, backend: &mut impl Upstream, began: Instant) -> Self {
        let sink = backend.sink();
        body.replay().into_iter().for_each(|held| sink.data(held));
        Self {
            interim_heads: 0,
            began,
            upload: Upload::Starting(sink.progress()),
            request: Relay::default(),
            response: Relay::default(),
            answer: None,
            moved: (began, None),
        }
    }

    pub fn poll<D: Downstream>(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, D>,
        call: &mut Call,
        body: &mut RequestBody,
        backend: &mut impl Upstream,
    ) -> Poll<Ending> {
        if let Err(ending) = self.send_request(cx, &mut exchange.client, body, backend) {
            return Poll::Ready(ending);
        }
        let was_answered = self.answer.is_some();
        if !was_answered
            && let Poll::Ready(outcome) = self.poll_head(cx, exchange, call, body, backend)
        {
            match outcome {
                Ok(Answer { status: 101, .. }) => return Poll::Ready(Ending::Switched),
                Ok(answer) => self.answer = Some(answer),
                Err(ending) => return Poll::Ready(ending),
            }
        }
        let client = &mut exchange.client;
        let is_uploading = self.is_uploading();
        if let Some(Answer { status, watches_client }) = &mut self.answer {
            let status = *status;
            self.response.holds_back = watches_client.is_none();
            let mut read = self.response.poll_read(cx, backend, client.sink());
            if std::mem::take(&mut self.response.holds_back) && read.is_pending() {
                *watches_client = Some(!client.has_hung_up());
                read = self.response.poll_read(cx, backend, client.sink());
            }
            match read {
                Poll::Ready(Ok(())) => {
                    if was_answered {
                        exchange.now = Instant::now();
                    }
                    return Poll::Ready(Ending::Answered {
                        status,
                        is_reusable: self.upload == Upload::Done,
                    });
                }
                Poll::Ready(Err(_)) => return Poll::Ready(Ending::Cut(None)),
                Poll::Pending => {
                    let is_watched = *watches_client == Some(true);
                    if client.poll_cancelled(cx)
                        || (is_watched && !is_uploading && client.poll_left(cx))
                    {
                        return Poll::Ready(Ending::Cut(None));
                    }
                }
            }
        } else if backend.can_cancel() && client.poll_cancelled(cx) {
            return Poll::Ready(Ending::Abandoned(Fault::Sink));
        }
        let (limit, stall) = ready!(self.poll_deadline(cx, exchange, call, backend));
        Poll::Ready(match self.answer {
            Some(_) => Ending::Cut(Some(limit)),
            None => {
                let awaits_client =
                    stall == Stall::Client || (stall == Stall::Backend && is_uploading);
                Ending::Failed(Failure::Late { limit, delivered: !awaits_client })
            }
        })
    }

    fn is_uploading(&self) -> bool {
        matches!(self.upload, Upload::Starting(_) | Upload::Going)
    }

    fn send_request(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut impl Downstream,
        body: &mut RequestBody,
        backend: &mut impl Upstream,
    ) -> Result<(), Ending> {
        let sink = backend.sink();
        // No more is taken from the client until the connection has shown that it works.
        if let Upload::Starting(before) = self.upload {
            if client.is_end() && !std::mem::replace(&mut self.request.has_ended, true) {
                sink.end(&Fields::default());
            }
            self.upload = match sink.poll_flush(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) if self.request.has_ended => Upload::Done,
                Poll::Ready(Ok(())) => Upload::Going,
                // A stream's head has gone out by itself, and only its answer tells what came of it.
                Poll::Ready(Err(_)) if sink.progress() == before && !backend.can_cancel() => {
                    return Err(Ending::Failed(Failure::Unsent));
                }
                Poll::Ready(Err(_)) => Upload::Rejected,
            };
        }
        if self.upload == Upload::Going {
            self.upload = match self.request.poll_all(cx, &mut body.rest(client), backend.sink()) {
                Poll::Pending => Upload::Going,
                Poll::Ready(Ok(())) => Upload::Done,
                Poll::Ready(Err(Fault::Sink)) => Upload::Rejected,
                Poll::Ready(Err(_)) if self.answer.is_some() => return Err(Ending::Cut(None)),
                Poll::Ready(Err(fault)) => return Err(Ending::Abandoned(fault)),
            };
        }
        Ok(())
    }

    /// Passes interim responses on, and then the final head.
    fn poll_head<D: Downstream>(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, D>,
        call: &mut Call,
        body: &mut RequestBody,
        backend: &mut impl Upstream,
    ) -> Poll<Result<Answer, Ending>> {
        let Exchange { core, client, now, .. } = exchange;
        let (status, is_long) = loop {
            // If the client has left, the exchange goes on without it.
            let is_gone =
                client.sink().has_unsent() && ready!(client.sink().poll_flush(cx)).is_err();
            let drops_interim = is_gone || self.interim_heads >= MOST_INTERIM;
            let pass_on = |response: &Response<'_>| {
                // The router answers `Expect` itself.
                if !(response.status == 100 || (drops_interim && response.is_interim())) {
                    client.head(response, &call.edit_response(response), core.is_draining());
                }
                let is_long =
                    response.has_body && response.length.is_none_or(|length| length >= LONG_BODY);
                (!response.is_interim()).then_some((response.status, is_long))
            };
            match ready!(backend.poll_head(cx, call.method, pass_on)) {
                Ok(None) => self.interim_heads = self.interim_heads.saturating_add(1),
                Ok(Some(head)) => break head,
                Err(cause) => {
                    return Poll::Ready(Err(Ending::Failed(match cause {
                        NoResponse::Refused if body.is_whole() => Failure::Unsent,
                        NoResponse::Returned => Failure::Returned,
                        NoResponse::Silent => Failure::Broken { replayable: body.is_replayable() },
                        NoResponse::Refused | NoResponse::Invalid => {
                            Failure::Broken { replayable: false }
                        }
                    })));
                }
            }
        };
        body.let_go();
        call.let_flow();
        *now = Instant::now();
        let is_slow = *now >= call.arrived + LONG_WAIT;
        let has_hung_up = is_slow && client.has_hung_up();
        call.record(if has_hung_up { 499 } else { status }, *now);
        self.moved = (*now, None);
        Poll::Ready(Ok(Answer {
            status,
            watches_client: if is_slow { Some(!has_hung_up) } else { (!is_long).then_some(false) },
        }))
    }

    /// Ready at a time limit, with what was being waited for.
    fn poll_deadline<D: Downstream>(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange<'_, D>,
        call: &mut Call,
        backend: &mut impl Upstream,
    ) -> Poll<(Refusal, Stall)> {
        let (to_client, to_backend) = (exchange.client.sink(), backend.sink());
        let counts = [
            self.request.frames,
            self.response.frames,
            to_client.progress(),
            to_backend.progress(),
        ];
        let count = counts.into_iter().fold(0, u32::wrapping_add);
        if self.moved.1.replace(count).is_some_and(|before| before != count) {
            self.moved.0 = Instant::now();
        }
        let stall = match self.is_uploading() && self.answer.is_none() {
            _ if to_client.has_unsent() => Stall::Client,
            true if to_backend.has_unsent() => Stall::Intake,
            // A stream that runs both ways may be silent in this one.
            true if !call.protocol().http2 => Stall::Client,
            _ => Stall::Backend,
        };
        match call.upload() {
            Some(upload) if self.is_uploading() => {
                upload.set_silent((!to_backend.has_unsent()).then_some(self.moved.0))
            }
            Some(_) => call.end_upload(),
            None => {}
        }
        let (deadline, limit) = call.deadline(exchange.core, self.began, self.moved.0, stall);
        exchange.timer.poll(cx, deadline).map(|()| (limit, stall))
    }
}
