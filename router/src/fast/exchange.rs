//! One request and its response, between a client and an instance. Both directions move at once,
//! because a function may answer before it has read the request, or while it does.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use httparse::Status;
use tokio::net::TcpStream;

use super::buffer::{Buffer, HEAD_READ, Input};
use super::caller::{Caller, Downstream, Next};
use super::relay::{Fault, Relay};
use super::{head, pool};
use crate::admission::STALL;
use crate::decision::{Attempt, Body, Call, Core, Mishap, Refusal, ResponseBody, Stall};

/// After a wait this long it is worth a system call to learn whether the client is still there.
pub(crate) const LONG_WAIT: Duration = Duration::from_millis(50);

const MAX_RESPONSE_HEAD: usize = 64 * 1024;

pub(crate) struct Exchange {
    call: Call,
    request: Relay,
    response: Relay,
    /// What has been read from the instance.
    input: Input,
    upload: Upload,
    /// The client waits for `100 Continue`.
    pub owes_continue: bool,
    pub close: bool,
    /// Whether the instance has sent anything.
    heard: bool,
    answer: Option<Answer>,
    /// When something last moved, and the relays' steps at that time.
    moved: (Instant, u32),
}

#[derive(Clone, Copy, PartialEq)]
enum Upload {
    Going,
    Done,
    /// The instance stopped reading. It may have answered all the same.
    Rejected,
}

#[derive(Clone, Copy)]
struct Answer {
    status: u16,
    at: Instant,
    reusable: bool,
    /// The client had closed its sending side before the head, so that is no sign of its leaving.
    half_closed: bool,
}

/// Why an attempt ended without a whole response.
enum Failure {
    BeforeHead(Mishap),
    AfterHead,
    /// The client did not finish the request.
    Abandoned(Fault),
}

impl Exchange {
    /// `head` is what the decision core wrote for the function.
    pub fn new(call: Call, head: Buffer, body: Body, core: &Core) -> Self {
        let request = Relay::for_request(head, body, call.body_limit(core));
        Self {
            moved: (call.arrived, 0),
            call,
            request,
            response: Relay::new(),
            input: Input::default(),
            upload: Upload::Going,
            owes_continue: false,
            close: false,
            heard: false,
            answer: None,
        }
    }

    pub async fn run(&mut self, caller: &mut Caller<impl Downstream>) -> Next {
        let refusal = loop {
            if let Err(fault) = self.request.absorb(&mut caller.input) {
                break refusal_for(fault);
            }
            if !self.request.has_read_all() && !self.call.is_delayed && self.call.awaits_body() {
                self.moved.0 = Instant::now();
                if let Err(refusal) = poll_fn(|cx| self.poll_body(cx, caller)).await {
                    break refusal;
                }
                self.call.is_delayed = true;
                if !self.request.has_read_all() {
                    self.call.begin_upload();
                }
            }
            let attempt = match self.call.try_admit() {
                Some(attempt) => attempt,
                None => match Box::pin(caller.client.admit(&self.call)).await {
                    Ok(attempt) => attempt,
                    Err(refusal) => break refusal,
                },
            };
            let upstream =
                match pool::take(attempt.key(), self.call.method.is_idempotent(), attempt.began) {
                    Some(upstream) => Ok(upstream),
                    None => {
                        Box::pin(pool::connect(attempt.address(), self.call.connect_limit())).await
                    }
                };
            let mishap = match upstream {
                Err(error) => Mishap::Connect(error),
                Ok(mut upstream) => {
                    self.begin(attempt.began);
                    match poll_fn(|cx| self.poll(cx, caller, &mut upstream, attempt.began)).await {
                        Ok(answer) => {
                            let began = attempt.began;
                            self.release(upstream, attempt, answer, caller);
                            return poll_fn(|cx| self.poll_finish(cx, caller, began)).await;
                        }
                        Err(Failure::AfterHead) => return Next::Abort,
                        Err(Failure::BeforeHead(mishap)) => mishap,
                        Err(Failure::Abandoned(fault)) => {
                            let deadline = attempt.began + self.call.total_limit().0;
                            let staying = tokio::spawn(attempt.outlast(upstream, false, deadline));
                            // Until then it counts against the limits on connections and streams.
                            if fault == Fault::Source {
                                let _ = staying.await;
                            }
                            break refusal_for(fault);
                        }
                    }
                }
            };
            if let Err(refusal) = Box::pin(self.call.recover(&caller.core, attempt, mishap)).await {
                break refusal;
            }
            self.call.note_silence(None);
            self.request.rewind();
        };
        let mut reply = self.call.fail(&caller.core, &refusal);
        reply.close |= self.close || !self.request.has_read_all();
        match self.response.has_unsent() {
            true => Next::Abort,
            false => Box::pin(caller.reply(reply, self.call.method)).await,
        }
    }

    /// Reads a small body, or the start of a large one, so that a client that stalls holds no slot.
    /// Chunks may be a dialogue with the function, so their sender's silence ends the wait.
    fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
    ) -> Poll<Result<(), Refusal>> {
        self.answer_expectation();
        while let room @ 1.. = self.request.room() {
            let read = match self.response.poll_send(cx, &mut caller.client) {
                Poll::Ready(Ok(())) => caller.input.poll_fill(cx, &mut caller.client, room),
                other => other,
            };
            let Poll::Ready(read) = read else {
                let (now, core) = (self.moved.0, &caller.core);
                let (limit, _) = self.call.deadline(core, self.call.arrived, now, Stall::Client);
                let pause =
                    Some(now + STALL).filter(|end| self.request.is_chunked() && *end < limit);
                ready!(caller.timer.poll(cx, pause.unwrap_or(limit)));
                return Poll::Ready(pause.map(drop).ok_or(Refusal::ClientTimeout));
            };
            read.map_err(|_| Refusal::ClientLeft)?;
            self.request.absorb(&mut caller.input).map_err(refusal_for)?;
            self.moved.0 = Instant::now();
        }
        Poll::Ready(Ok(()))
    }

    fn answer_expectation(&mut self) {
        if std::mem::take(&mut self.owes_continue) && !self.request.has_read_all() {
            self.response.out.open().extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    fn begin(&mut self, now: Instant) {
        self.call.began = Some(now);
        (self.upload, self.moved) = (Upload::Going, (now, self.request.steps.wrapping_add(1)));
        self.answer_expectation();
    }

    /// Ready once the response has been read to its end.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
        upstream: &mut TcpStream,
        began: Instant,
    ) -> Poll<Result<Answer, Failure>> {
        if self.upload == Upload::Going {
            self.poll_upload(cx, caller, upstream)?;
        }
        if self.answer.is_none()
            && let Poll::Ready(answer) = self.poll_head(cx, caller, upstream)
        {
            self.answer = Some(answer.map_err(Failure::BeforeHead)?);
        }
        if let Some(answer) = self.answer {
            match self.response.poll_read_all(cx, upstream, &mut self.input, &mut caller.client) {
                Poll::Ready(outcome) => {
                    return Poll::Ready(outcome.map(|()| answer).map_err(|_| Failure::AfterHead));
                }
                Poll::Pending
                    if self.upload != Upload::Going
                        && !answer.half_closed
                        && caller.poll_left(cx) =>
                {
                    return Poll::Ready(Err(Failure::AfterHead));
                }
                Poll::Pending => {}
            }
        }
        self.poll_deadline(cx, caller, began).map(|limit| {
            Err(match self.answer {
                Some(_) => Failure::AfterHead,
                None => Failure::BeforeHead(Mishap::Late {
                    limit,
                    delivered: self.stall() != Stall::Client,
                }),
            })
        })
    }

    fn poll_upload(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
        upstream: &mut TcpStream,
    ) -> Result<(), Failure> {
        let sent =
            match self.request.poll_read_all(cx, &mut caller.client, &mut caller.input, upstream) {
                Poll::Ready(Ok(())) => {
                    self.request.poll_send(cx, upstream).map_err(|_| Fault::Sink)
                }
                other => other,
            };
        self.upload = match sent {
            Poll::Pending => Upload::Going,
            Poll::Ready(Ok(())) => Upload::Done,
            Poll::Ready(Err(Fault::Sink)) if self.request.is_untouched() => {
                return Err(Failure::BeforeHead(Mishap::Unsent));
            }
            Poll::Ready(Err(Fault::Sink)) => Upload::Rejected,
            Poll::Ready(Err(_)) if self.answer.is_some() => return Err(Failure::AfterHead),
            Poll::Ready(Err(fault)) => return Err(Failure::Abandoned(fault)),
        };
        Ok(())
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
        upstream: &mut TcpStream,
    ) -> Poll<Result<Answer, Mishap>> {
        loop {
            // Interim responses. If the client has left, the exchange goes on without it.
            if self.response.has_unsent()
                && ready!(self.response.poll_send(cx, &mut caller.client)).is_err()
            {
                self.response = Relay::new();
            }
            if !self.input.is_empty() {
                match self.take_head(caller)? {
                    Status::Complete(Some(answer)) => return Poll::Ready(Ok(answer)),
                    Status::Complete(None) => continue,
                    Status::Partial => {}
                }
            }
            let read = ready!(self.input.poll_fill(cx, upstream, HEAD_READ));
            read.map_err(|_| Mishap::Broken {
                replayable: !self.heard && self.request.is_replayable(),
            })?;
            self.heard = true;
        }
    }

    /// Turns a head in `input` into one for the client. An interim response gives no answer.
    fn take_head(
        &mut self,
        caller: &mut Caller<impl Downstream>,
    ) -> Result<Status<Option<Answer>>, Mishap> {
        const INVALID: Mishap = Mishap::Broken { replayable: false };
        let (mut space, mut head) = (head::header_space(), httparse::Response::new(&mut []));
        let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut head,
            &self.input,
            &mut space,
        );
        let length = match parsed {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if self.input.len() < MAX_RESPONSE_HEAD => {
                return Ok(Status::Partial);
            }
            _ => return Err(INVALID),
        };
        let (status, reason) = (head.code.unwrap_or(0), head.reason.unwrap_or(""));
        if status == 101 {
            return Err(INVALID);
        }
        let out = self.response.out.open();
        let (body, reusable) =
            self.call.write_response(status, reason, head.headers, out).ok_or(INVALID)?;
        let reusable = reusable && head.version == Some(1);
        self.input.consume(length);
        if status < 200 {
            // The router answers `Expect` itself.
            if status == 100 {
                out.clear()
            } else {
                out.extend_from_slice(b"\r\n")
            }
            return Ok(Status::Complete(None));
        }
        self.close |= !self.request.has_read_all() || caller.core.is_draining();
        if !matches!(body, ResponseBody::Length(_)) {
            out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        out.extend_from_slice(if self.close { b"Connection: close\r\n\r\n" } else { b"\r\n" });
        self.request.commit();
        self.response.expect_response(body);
        if self.response.absorb(&mut self.input).is_err() {
            self.response = Relay::new();
            return Err(INVALID);
        }
        let at = Instant::now();
        let slow = at >= self.call.arrived + LONG_WAIT;
        let streams = !matches!(body, ResponseBody::Length(..65_536));
        let half_closed =
            (slow || (streams && !self.response.has_read_all())) && caller.client.has_hung_up();
        self.call.record(if slow && half_closed { 499 } else { status }, at);
        self.moved = (at, self.steps());
        Ok(Status::Complete(Some(Answer {
            status,
            at,
            reusable,
            half_closed: half_closed || !(slow || streams),
        })))
    }

    /// Frees the connection and the slot before the client has the last bytes, so that its next
    /// request finds both.
    fn release(
        &mut self,
        upstream: TcpStream,
        attempt: Attempt,
        answer: Answer,
        caller: &mut Caller<impl Downstream>,
    ) {
        let now = if self.moved == (answer.at, self.steps()) { answer.at } else { Instant::now() };
        if answer.reusable && self.upload == Upload::Done && self.input.is_empty() {
            pool::put(attempt.key(), upstream, now);
        }
        attempt.finish(answer.status, now);
        caller.now = now;
    }

    fn poll_finish(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
        began: Instant,
    ) -> Poll<Next> {
        match self.response.poll_send(cx, &mut caller.client) {
            Poll::Ready(Err(_)) => Poll::Ready(Next::Abort),
            Poll::Ready(Ok(())) => Poll::Ready(if self.close { Next::Close } else { Next::Read }),
            Poll::Pending => self.poll_deadline(cx, caller, began).map(|_| Next::Abort),
        }
    }

    fn steps(&self) -> u32 {
        self.request.steps.wrapping_add(self.response.steps)
    }

    fn stall(&self) -> Stall {
        match (self.upload == Upload::Going && self.answer.is_none(), self.request.has_unsent()) {
            _ if self.response.has_unsent() => Stall::Client,
            (true, false) => Stall::Client,
            (true, true) => Stall::Intake,
            (false, _) => Stall::Function,
        }
    }

    fn poll_deadline(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Caller<impl Downstream>,
        began: Instant,
    ) -> Poll<Refusal> {
        if self.moved.1 != self.steps() {
            self.moved = (Instant::now(), self.steps());
            caller.now = self.moved.0;
        }
        match self.upload {
            Upload::Going => {
                self.call.note_silence((!self.request.has_unsent()).then_some(self.moved.0))
            }
            Upload::Done | Upload::Rejected => self.call.end_upload(),
        }
        let (deadline, limit) = self.call.deadline(&caller.core, began, self.moved.0, self.stall());
        caller.timer.poll(cx, deadline).map(|()| limit)
    }
}

fn refusal_for(fault: Fault) -> Refusal {
    match fault {
        Fault::Malformed => Refusal::Framing("the chunked body is malformed"),
        Fault::TooLarge => Refusal::BodyTooLarge,
        Fault::Source | Fault::Sink => Refusal::ClientLeft,
    }
}
