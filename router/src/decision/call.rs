//! One request on its way to a back end: admission, time limits, the retry rule, and counting.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use fissile_model::Method;
use fissile_model::ingress::{Options, Timeouts};
use tokio::time::{sleep, timeout};

use super::forward::put;
use super::reply::RequestId;
use super::{Attempt, Body, Core, Cors, Refusal, Reply, Request};
use crate::admission::{Denial, Target, TimeLimits, Upload, Upstream};
use crate::table::{Backend, Destination, Route};
use crate::telemetry::Observation;

/// The largest body that is kept, so that its request can be sent again.
pub(crate) const REPLAY_LIMIT: u64 = 64 * 1024;
const MOST_ATTEMPTS: u8 = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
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
    origin: Option<usize>,
    time_limits: TimeLimits,
    pub(crate) http2: bool,
    extras: Option<Box<Extras>>,
    explain: bool,
    pub(super) hsts: Option<&'static str>,
    pub(crate) arrived: Instant,
    /// When its last attempt began.
    pub(crate) began: Option<Instant>,
    pub(super) is_upgrade: bool,
    pub(super) observation: Option<Box<Observation>>,
    /// Its batch in its canary's counter, until it is counted.
    pub(super) batch: AtomicU8,
    /// Known only for a body that may be too large to wait for.
    client: Option<IpAddr>,
    upload: Option<Arc<Upload>>,
    /// It has waited for its body.
    pub(crate) is_delayed: bool,
    attempts: u8,
    resent: bool,
}

/// What a call takes from its back end's settings.
pub(super) struct Terms {
    pub time_limits: TimeLimits,
    pub http2: bool,
    pub extras: Option<Box<Extras>>,
}

/// What few calls need for their response.
pub(super) struct Extras {
    /// The request's origin, if a pattern allowed it.
    origin: Vec<u8>,
    cookies: Vec<u8>,
    /// With cookie affinity: the endpoint that the client asked for, and the one that it got.
    wanted: Option<u64>,
    got: AtomicU64,
    is_https: bool,
}

impl Extras {
    pub fn of(
        request: &Request<'_>,
        route: &Route,
        affinity: Option<Option<u64>>,
    ) -> Option<Box<Self>> {
        let is_pattern =
            |_: &_| route.cors.origin(request).is_some_and(|at| route.cors.is_pattern(at));
        let origin = request.facts.origin.filter(is_pattern);
        (origin.is_some() || affinity.is_some() || request.clearance.is_some()).then(|| {
            Box::new(Self {
                origin: origin.unwrap_or_default().into(),
                cookies: request
                    .clearance
                    .map(|all| all.response_headers.clone())
                    .unwrap_or_default(),
                wanted: affinity.flatten(),
                got: 0.into(),
                is_https: request.scheme() == "https",
            })
        })
    }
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
    /// The back end, to take more of the request.
    Intake,
    Function,
}

impl Call {
    pub(super) fn new(
        core: &Core,
        request: &Request<'_>,
        route: Arc<Route>,
        backend: usize,
        Terms { time_limits, http2, extras }: Terms,
        now: Instant,
    ) -> Self {
        let id = RequestId::of(request.facts.request_id);
        let observation = core.telemetry.as_ref().and_then(|telemetry| {
            telemetry.observe(
                request,
                &core.config,
                (Some(&route), Some(backend)),
                id.as_str(),
                now,
            )
        });
        let is_large = !matches!(request.facts.body, Body::None | Body::Length(..=REPLAY_LIMIT));
        let tally = route.backends[backend].tally.as_ref();
        let call = Self {
            batch: tally.map_or(0, |tally| tally.begin()).into(),
            client: is_large.then(|| request.client(&core.config)).flatten(),
            upload: None,
            is_delayed: false,
            origin: route.cors.origin(request),
            route,
            backend,
            method: request.method,
            id,
            time_limits,
            http2,
            extras,
            explain: core.may_explain(request),
            hsts: None,
            arrived: now,
            began: None,
            is_upgrade: request.facts.upgrade.is_some(),
            observation,
            attempts: 0,
            resent: false,
        };
        call.traffic().inspect(|traffic| traffic.enter(call.method));
        call
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.route.backends[self.backend]
    }

    /// Its Ingress's, if it is for a Service.
    pub(crate) fn options(&self) -> Option<&Options> {
        self.route.ingress.as_ref().map(|rule| &*rule.options)
    }

    pub(crate) fn connect_limit(&self) -> Duration {
        self.options().map_or_else(Timeouts::default, |options| options.timeouts).connect
    }

    pub(crate) fn body_limit(&self, core: &Core) -> Option<u64> {
        let own = self.options().and_then(|options| options.body_size);
        own.into_iter().chain(core.config.limits.body_size).min()
    }

    /// Whether its body is awaited before it gets a slot. A Service has no slots, and a function
    /// that streams may have to speak first.
    pub(crate) fn awaits_body(&self) -> bool {
        matches!(self.time_limits, TimeLimits::Total(_)) && !self.http2 && !self.is_upgrade
    }

    /// It goes on though its body has not all come.
    pub(crate) fn begin_upload(&mut self) {
        if let Destination::Function(target) = &self.backend().to {
            self.upload = Some(target.uploads().begin(self.client));
        }
    }

    /// Since when it has held a slot and waited for its client, if it does.
    pub(crate) fn note_silence(&self, since: Option<Instant>) {
        self.upload.iter().for_each(|upload| upload.set_silent(since));
    }

    pub(crate) fn end_upload(&mut self) {
        self.upload = None;
    }

    pub(crate) fn try_admit(&self) -> Option<Attempt> {
        let began =
            if self.attempts == 0 && !self.is_delayed { self.arrived } else { Instant::now() };
        match &self.backend().to {
            Destination::Function(target) => {
                let may_go =
                    self.upload.as_ref().is_none_or(|it| target.uploads().admits(it, began));
                Some(Attempt::at_function(may_go.then(|| target.try_acquire())??, began))
            }
            Destination::Service(upstream) => self.visit(upstream, began),
        }
    }

    fn visit(&self, upstream: &Upstream, now: Instant) -> Option<Attempt> {
        let extras = self.extras.as_deref();
        let visit =
            upstream.visit(extras.and_then(|extras| extras.wanted), self.attempts == 0, now)?;
        extras.inspect(|extras| extras.got.store(visit.tag(), Relaxed));
        Some(Attempt::at_service(visit, now))
    }

    /// For when there was no room at once. `hung_up` tells whether the client has closed its side.
    pub(crate) async fn admit(&self, hung_up: impl Fn() -> bool) -> Result<Attempt, Refusal> {
        let upstream = match &self.backend().to {
            Destination::Function(target) => return self.queue(target, hung_up).await,
            Destination::Service(upstream) => upstream,
        };
        while upstream.is_settling(Instant::now()) {
            sleep(RETRY_PAUSE).await;
        }
        self.visit(upstream, Instant::now()).ok_or_else(|| match self.attempts {
            0 => Refusal::NoEndpoints,
            _ => Refusal::Unreachable {
                refused: false,
                cause: "no endpoint takes connections".into(),
            },
        })
    }

    async fn queue(
        &self,
        target: &Arc<Target>,
        hung_up: impl Fn() -> bool,
    ) -> Result<Attempt, Refusal> {
        let bounds = target
            .settings
            .load()
            .as_ref()
            .map(|settings| (settings.queue_length, settings.patience));
        let ((length, patience), joined) =
            (bounds.ok_or(Refusal::Denied(Denial::Deleted))?, Instant::now());
        let waiter = async {
            let _place = match &self.upload {
                Some(_) if target.uploads().len() > length + target.in_flight() => {
                    return Err(Denial::QueueFull);
                }
                Some(upload) => target.uploads().place(upload).await,
                None => None,
            };
            target.enqueue(length, Instant::now())?.await
        };
        let mut waiter = std::pin::pin!(waiter);
        let (mut half_closed, counted) = (None, self.waiting(target));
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
                    // The wait ends before the attempt begins.
                    drop(counted);
                    return outcome
                        .map(|slot| Attempt::at_function(slot, Instant::now()))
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
            Stall::Intake if let Some(options) = self.options() => {
                Some((moved + options.timeouts.send, Refusal::StreamTooLong))
            }
            Stall::Intake | Stall::Function => {
                self.idle_limit().map(|idle| (moved + idle, Refusal::StreamIdle))
            }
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
        self.attempts += 1;
        let (retry, refusal) = match mishap {
            Mishap::Unsent => (true, Refusal::Broken),
            Mishap::Connect(error) => {
                use io::ErrorKind::{
                    ConnectionRefused, ConnectionReset, HostUnreachable, TimedOut,
                };
                match error.kind() {
                    ConnectionRefused | ConnectionReset | HostUnreachable | TimedOut => {
                        attempt.unreachable()
                    }
                    // Such as a failed TLS handshake, which another endpoint may not have.
                    _ if self.route.ingress.is_some() => attempt.unreachable(),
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
                let again = replayable && attempt.may_resend(self.method, self.resent);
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

    /// Counts the call as failed, and makes the answer.
    pub(crate) fn fail(&self, core: &Core, refusal: &Refusal) -> Box<Reply> {
        let limit = self.options().and_then(|options| match refusal {
            Refusal::BodyTooLarge if options.body_size == self.body_limit(core) => {
                Some("proxy-body-size")
            }
            Refusal::StreamIdle => Some("proxy-read-timeout"),
            Refusal::StreamTooLong => Some("proxy-send-timeout"),
            Refusal::Unreachable { .. } | Refusal::Broken => Some(""),
            _ => None,
        });
        let of_service = limit.map(|limit| Refusal::Service(refusal.clone().into(), limit));
        let mut reply = self.refuse(core, of_service.as_ref().unwrap_or(refusal));
        self.write_cors(false, &mut reply.headers);
        super::response::write_hsts(self.hsts, &mut reply.headers);
        self.count(reply.status, Instant::now(), false);
        reply.is_counted = true;
        reply
    }

    pub(super) fn refuse(&self, core: &Core, refusal: &Refusal) -> Box<Reply> {
        let trace = self.trace().map(|trace| trace.id());
        core.refuse_in_trace(refusal, &self.id, trace.as_deref(), self.explain)
    }

    pub(super) fn write_cors(&self, varies: bool, out: &mut Vec<u8>) {
        if self.route.ingress.is_none() || !matches!(self.route.cors, Cors::Untouched) {
            let asked = self.extras.as_ref().map_or(&[][..], |extras| &extras.origin);
            self.route.cors.write(self.origin, asked, varies, out);
        }
    }

    /// The authentication service's, and one for an endpoint that the client did not ask for.
    pub(super) fn write_cookies(&self, out: &mut Vec<u8>) {
        let Some(extras) = &self.extras else { return };
        put!(out, extras.cookies);
        let (rule, got) = (self.route.ingress.as_deref(), extras.got.load(Relaxed));
        if let Some((rule, affinity)) =
            rule.and_then(|rule| Some((rule, rule.options.affinity.as_ref()?)))
            && extras.wanted != Some(got)
        {
            let own = rule.regex.is_none().then(|| super::escape(rule.path.as_bytes(), b"/"));
            let path = affinity.path.as_deref().or(own.as_deref()).unwrap_or("/");
            let (name, attributes) = (&affinity.cookie, &affinity.attributes);
            let secure = if affinity.is_secure || extras.is_https { "; Secure" } else { "" };
            put!(
                out,
                format!(
                    "Set-Cookie: {name}={got:016x}; Path={path}{attributes}{secure}; HttpOnly\r\n"
                )
            );
        }
    }
}
