//! One request on its way to a function: admission, time limits, the retry rule, and counting.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_model::Method;
use fissile_model::link::Closed;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout, timeout_at};

use super::reply::RequestId;
use super::{Core, Refusal, Reply, Request};
use crate::admission::{Denial, Settings, Slot, TimeLimits};
use crate::table::{Backend, Route};

/// The largest body that is kept, so that its request can be sent again.
pub(crate) const REPLAY_LIMIT: u64 = 64 * 1024;
const MOST_ATTEMPTS: u8 = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// How long an instance that broke a connection has to show whether it lives.
const VERDICT: Duration = Duration::from_secs(1);
/// A client that only closes its sending side does so at once. One that does later has left.
const HALF_CLOSE: Duration = Duration::from_millis(100);
const PRESENCE_CHECK: Duration = Duration::from_secs(1);
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Call {
    pub(super) route: Arc<Route>,
    backend: usize,
    pub(crate) method: Method,
    pub(super) id: RequestId,
    /// Which of the route's allowed origins it comes from.
    pub(super) origin: Option<usize>,
    time_limits: TimeLimits,
    pub(crate) http2: bool,
    explain: bool,
    pub(crate) arrived: Instant,
    attempts: u8,
    resent: bool,
}

/// One try of a call at one instance.
pub(crate) struct Attempt {
    pub slot: Slot,
    pub began: Instant,
    calls_before: u64,
}

/// How an attempt failed before the response head.
pub(crate) enum Mishap {
    Connect(io::Error),
    /// The connection failed before it took a byte.
    Unsent,
    /// `replayable`: nothing of a response came, and all that was sent is still at hand.
    Broken {
        replayable: bool,
    },
    /// `delivered`: the function has had the whole request.
    Late {
        limit: Refusal,
        delivered: bool,
    },
}

/// What an exchange is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stall {
    Client,
    Function,
}

/// Whether a request that may have arrived, and got no response, may be sent again.
pub fn may_resend(method: Method, slot: &Slot, resent_before: bool) -> bool {
    method.is_idempotent() && !slot.is_once() && !resent_before
}

impl Attempt {
    fn new(slot: Slot, began: Instant) -> Self {
        Self { calls_before: slot.calls(), slot, began }
    }

    /// The function has had the whole request, and did not answer in time. That call still
    /// occupies its slot; where there are no slots, only silence towards all requests condemns.
    fn timed_out(self) {
        if !self.slot.is_unlimited() || self.slot.calls() == self.calls_before {
            self.slot.close(Closed::Stuck);
        }
    }

    /// Holds the slot after the client has gone, because the function is still at work, until it
    /// answers or its time is up. Unless the request was `delivered`, it is told that no more comes.
    pub async fn outlast(self, mut upstream: TcpStream, delivered: bool, deadline: Instant) {
        if !delivered {
            let _ = upstream.shutdown().await;
        }
        if timeout_at(deadline.into(), upstream.peek(&mut [0])).await.is_err() && delivered {
            self.timed_out();
        }
    }

    /// Holds the slot after a broken connection, until the instance shows that it lives or is gone.
    ///
    /// The kernel accepts connections for a dying process until it closes the listening socket,
    /// and the next request would be lost in one. So an empty connection goes first. A live server
    /// closes it, and the end of a dead one resets it.
    async fn await_verdict(&self) {
        let probe = async {
            let mut probe = TcpStream::connect(self.slot.address()).await?;
            probe.shutdown().await?;
            probe.peek(&mut [0]).await
        };
        let _ = timeout(VERDICT, probe).await;
    }

    /// The response has been read to its end.
    pub fn finish(self, status: u16, now: Instant) {
        self.slot.finish(now.saturating_duration_since(self.began), status >= 500);
    }
}

impl Call {
    pub(super) fn new(
        request: &Request<'_>,
        route: Arc<Route>,
        backend: usize,
        settings: &Settings,
        explain: bool,
        now: Instant,
    ) -> Self {
        Self {
            origin: route.cors.origin(request),
            route,
            backend,
            method: request.method,
            id: RequestId::of(request.facts.request_id),
            time_limits: settings.time_limits,
            http2: settings.http2,
            explain,
            arrived: now,
            attempts: 0,
            resent: false,
        }
    }

    fn backend(&self) -> &Backend {
        &self.route.backends[self.backend]
    }

    pub(crate) fn try_admit(&self) -> Option<Attempt> {
        let slot = self.backend().target.try_acquire()?;
        Some(Attempt::new(slot, if self.attempts == 0 { self.arrived } else { Instant::now() }))
    }

    /// Waits in the function's queue. `hung_up` tells whether the client has closed its side.
    pub(crate) async fn admit(&self, hung_up: impl Fn() -> bool) -> Result<Attempt, Refusal> {
        let target = &self.backend().target;
        let bounds = target
            .settings
            .load()
            .as_ref()
            .map(|settings| (settings.queue_length, settings.patience));
        let ((length, patience), joined) =
            (bounds.ok_or(Refusal::Denied(Denial::Deleted))?, Instant::now());
        let mut waiter = target.enqueue(length, joined).map_err(Refusal::Denied)?;
        let mut half_closed = None;
        loop {
            let outcome = timeout(
                if half_closed.is_none() { HALF_CLOSE } else { PRESENCE_CHECK },
                &mut waiter,
            )
            .await;
            if half_closed == Some(false) && hung_up() {
                return Err(Refusal::ClientLeft);
            }
            match outcome {
                Ok(outcome) => {
                    return outcome
                        .map(|slot| Attempt::new(slot, Instant::now()))
                        .map_err(Refusal::Denied);
                }
                Err(_) if joined.elapsed() >= patience => {
                    return Err(Refusal::QueueTimeout { busy: target.has_open_instance() });
                }
                Err(_) => half_closed = half_closed.or_else(|| Some(hung_up())),
            }
        }
    }

    /// The limit on a whole attempt, and what to say when it is reached.
    pub(crate) fn total_limit(&self) -> (Duration, Refusal) {
        match self.time_limits {
            TimeLimits::Total(limit) => (limit, Refusal::FunctionTimeout),
            TimeLimits::Streaming { most, .. } => (most.unwrap_or(FOREVER), Refusal::StreamTooLong),
        }
    }

    /// How long the function may be silent.
    pub(crate) fn idle_limit(&self) -> Option<Duration> {
        match self.time_limits {
            TimeLimits::Total(_) => None,
            TimeLimits::Streaming { idle, .. } => Some(idle),
        }
    }

    /// When an attempt that last made progress at `moved` runs out of time, and why.
    pub(crate) fn deadline(
        &self,
        core: &Core,
        began: Instant,
        moved: Instant,
        stall: Stall,
    ) -> (Instant, Refusal) {
        let (total, refusal) = self.total_limit();
        let stalled = match stall {
            Stall::Client => {
                Some((moved + core.config.limits.client_timeout, Refusal::ClientTimeout))
            }
            Stall::Function => self.idle_limit().map(|idle| (moved + idle, Refusal::StreamIdle)),
        };
        let end = began + total;
        stalled.filter(|(at, _)| *at < end).unwrap_or((end, refusal))
    }

    /// The retry rule. `Ok` means: try again.
    ///
    /// A request that provably was not sent may go to another instance. One that may have arrived
    /// is sent again only once, and only if it is idempotent, replayable, and not for a `onceOnly`
    /// function.
    pub(crate) async fn recover(
        &mut self,
        core: &Core,
        attempt: Attempt,
        mishap: Mishap,
    ) -> Result<(), Refusal> {
        let slot = &attempt.slot;
        self.attempts += 1;
        let (retry, refusal) = match mishap {
            Mishap::Unsent => (true, Refusal::Broken),
            Mishap::Connect(error) => {
                use io::ErrorKind::{
                    ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut,
                };
                match error.kind() {
                    ConnectionRefused | ConnectionReset | HostUnreachable | TimedOut => {
                        slot.close(Closed::Unreachable)
                    }
                    // The fault is here, such as a lack of descriptors, and may pass.
                    _ => sleep(RETRY_PAUSE * u32::from(self.attempts)).await,
                }
                (
                    true,
                    Refusal::Unreachable {
                        refused: error.kind() == ConnectionRefused,
                        cause: error.to_string().into(),
                    },
                )
            }
            Mishap::Broken { replayable } => {
                let again = replayable && may_resend(self.method, slot, self.resent);
                self.resent |= again;
                core.metrics.resends.inc_by(again.into());
                attempt.await_verdict().await;
                (again, Refusal::Broken)
            }
            Mishap::Late { limit, delivered } => {
                if delivered {
                    attempt.timed_out();
                }
                (false, limit)
            }
        };
        if retry && self.attempts < MOST_ATTEMPTS { Ok(()) } else { Err(refusal) }
    }

    /// Counts the call, when its response head is known.
    pub(crate) fn record(&self, status: u16, now: Instant) {
        self.backend().series.record(
            self.method,
            status,
            now.saturating_duration_since(self.arrived),
        );
    }

    /// Counts the call as failed, and makes the answer.
    pub(crate) fn fail(&self, core: &Core, refusal: &Refusal) -> Box<Reply> {
        let mut reply = core.refuse(refusal, &self.id, self.explain);
        self.route.cors.write(self.origin, false, &mut reply.headers);
        self.record(reply.status, Instant::now());
        reply
    }
}
