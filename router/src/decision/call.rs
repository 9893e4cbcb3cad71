//! One request on its way to a back end: its terms, its time limits, and its taking of a slot.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_model::Method;
use fissile_model::ingress::{Protocol, Timeouts};

use super::Core;
use crate::admission::{Ahead, Attempt, TimeLimits, Upload};
use crate::message::{Body, Fields, Refusal, Request, RequestId};
use crate::table::{Backend, Destination, Route, Service};
use crate::telemetry::Observation;

/// The largest body that is kept, so that its request can be sent again.
pub(crate) const REPLAY_LIMIT: u64 = 64 * 1024;
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Call {
    pub(super) route: Arc<Route>,
    backend: usize,
    pub(crate) method: Method,
    pub(super) id: RequestId,
    /// Which of the route's allowed origins it comes from.
    pub(super) origin: Option<usize>,
    pub(super) terms: Terms,
    pub(super) explain: bool,
    pub(crate) arrived: Instant,
    /// When its last attempt began.
    pub(crate) began: Option<Instant>,
    pub(super) is_upgrade: bool,
    pub(crate) is_websocket: bool,
    pub(super) is_grpc: bool,
    pub(super) observation: Option<Box<Observation>>,
    /// Its batch in its canary's counter, until it is counted.
    pub(super) batch: u8,
    /// Known only for a body that may be too large to wait for.
    client: Option<IpAddr>,
    upload: Option<Arc<Upload>>,
    /// It has waited for its body.
    pub(crate) is_delayed: bool,
    /// It is no upgrade, and its whole body is small and at hand, so it can go in one frame.
    pub(crate) fits_link: bool,
    pub(super) attempts: u8,
    pub(super) was_resent: bool,
}

/// What a call takes from its route and its back end's settings.
pub(super) struct Terms {
    pub time_limits: TimeLimits,
    pub protocol: Protocol,
    pub hsts: Option<&'static str>,
    pub extras: Option<Box<Extras>>,
    /// The request's, if the route rebases redirects.
    pub host: Option<smallvec::SmallVec<[u8; 32]>>,
}

/// What few calls need for their response.
pub(super) struct Extras {
    /// The request's origin, if a pattern allowed it.
    pub origin: Vec<u8>,
    /// The authentication service's.
    pub cookies: Fields,
    /// With cookie affinity: the endpoint that the client asked for, and the one that it got.
    pub wanted: Option<u64>,
    pub got: u64,
    pub is_https: bool,
}

impl Extras {
    /// `affinity` is set if the route has it, and holds what the client asked for.
    pub fn of(
        request: &Request<'_>,
        route: &Route,
        cookies: &Fields,
        affinity: Option<Option<u64>>,
    ) -> Option<Box<Self>> {
        let cors = &route.filters.cors;
        let origin = request
            .facts
            .origin
            .filter(|_| cors.origin(request).is_some_and(|at| cors.is_pattern(at)));
        (origin.is_some() || affinity.is_some() || !cookies.is_empty()).then(|| {
            Box::new(Self {
                origin: origin.unwrap_or_default().into(),
                cookies: cookies.clone(),
                wanted: affinity.flatten(),
                got: 0,
                is_https: request.scheme() == "https",
            })
        })
    }
}

/// What an exchange is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stall {
    Client,
    /// The back end, to take more of the request.
    Intake,
    Backend,
}

impl Call {
    pub(super) fn new(
        core: &Core,
        request: &Request<'_>,
        route: Arc<Route>,
        backend: usize,
        terms: Terms,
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
        let media_type = terms.protocol.http2.then(|| request.header("content-type")).flatten();
        let subtype = media_type.and_then(|it| it.strip_prefix(b"application/grpc"));
        let call = Self {
            batch: route.backends[backend].tally.as_ref().map_or(0, |tally| tally.begin()),
            client: is_large.then(|| request.client(&core.config)).flatten(),
            upload: None,
            is_delayed: false,
            fits_link: false,
            origin: route.filters.cors.origin(request),
            is_websocket: request
                .facts
                .upgrade
                .is_some_and(|to| to.eq_ignore_ascii_case(b"websocket")),
            is_upgrade: request.facts.upgrade.is_some() && !terms.protocol.http2,
            is_grpc: matches!(subtype, Some([] | [b'+' | b';', ..])),
            route,
            backend,
            method: request.method,
            id,
            terms,
            explain: core.may_explain(request),
            arrived: now,
            began: None,
            observation,
            attempts: 0,
            was_resent: false,
        };
        call.traffic().inspect(|traffic| traffic.enter(call.method));
        call
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.route.backends[self.backend]
    }

    pub(super) fn service(&self) -> Option<&Service> {
        self.backend().service()
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.terms.protocol
    }

    pub(crate) fn connect_limit(&self) -> Duration {
        self.service().map_or_else(Timeouts::default, |service| service.timeouts).connect
    }

    pub(crate) fn body_limit(&self, core: &Core) -> Option<u64> {
        let own = self.service().and_then(|service| service.body_size);
        own.into_iter().chain(core.config.limits.body_size).min()
    }

    /// Whether its body is awaited before it gets a slot. A Service has no slots, and a function
    /// that streams may have to speak first.
    pub(crate) fn awaits_body(&self) -> bool {
        self.idle_limit().is_none() && !self.terms.protocol.http2
    }

    /// It goes on though its body has not all come.
    pub(crate) fn begin_upload(&mut self) {
        self.upload = self.backend().function().map(|target| target.uploads().begin(self.client));
    }

    pub(crate) fn upload(&self) -> Option<&Upload> {
        self.upload.as_deref()
    }

    pub(crate) fn end_upload(&mut self) {
        self.upload = None;
    }

    /// One that is tried again has had its wait, or may be what crashed an instance.
    pub(crate) fn ahead(&self) -> Ahead {
        match self.method.is_idempotent() {
            _ if !self.fits_link || self.attempts > 0 => Ahead::Never,
            true => Ahead::Always,
            false => Ahead::IfAnnounced,
        }
    }

    /// `None` if there is no room just now.
    pub(crate) fn try_admit(&mut self) -> Option<Attempt> {
        let is_first = self.attempts == 0;
        let began = if is_first && !self.is_delayed { self.arrived } else { Instant::now() };
        match &self.route.backends[self.backend].to {
            Destination::Function(target) => {
                let may_go =
                    self.upload.as_ref().is_none_or(|it| target.uploads().admits(it, began));
                Some(Attempt::at_function(
                    may_go.then(|| target.try_acquire(self.ahead()))??,
                    began,
                ))
            }
            Destination::Service(service) => {
                let extras = self.terms.extras.as_deref_mut();
                let endpoint_slot = service.upstream.acquire(
                    extras.as_ref().and_then(|it| it.wanted),
                    is_first,
                    began,
                )?;
                extras.into_iter().for_each(|extras| extras.got = endpoint_slot.tag());
                Some(Attempt::at_service(endpoint_slot, began))
            }
        }
    }

    /// For a Service that has no endpoint to offer.
    pub(crate) fn lack_of_endpoints(&self) -> Refusal {
        match self.attempts {
            0 => Refusal::NoEndpoints,
            _ => Refusal::Unreachable {
                refused: false,
                cause: "no endpoint takes connections".into(),
            },
        }
    }

    /// The limit on a whole attempt, and what to say when it is reached.
    pub(crate) fn total_limit(&self) -> (Duration, Refusal) {
        match self.terms.time_limits {
            TimeLimits::Total(limit) | TimeLimits::Head(limit) => (limit, Refusal::FunctionTimeout),
            TimeLimits::Streaming { most, .. } => (most.unwrap_or(FOREVER), Refusal::StreamTooLong),
        }
    }

    /// Its response has begun.
    pub(crate) fn let_flow(&mut self) {
        if let TimeLimits::Head(idle) = self.terms.time_limits {
            self.terms.time_limits = TimeLimits::Streaming { idle, most: None };
        }
    }

    /// The limit on an attempt that has become a tunnel.
    pub(crate) fn tunnel_limit(&self) -> Duration {
        self.idle_limit().map_or(FOREVER, |_| self.total_limit().0)
    }

    /// How long the back end may be silent.
    fn idle_limit(&self) -> Option<Duration> {
        match self.terms.time_limits {
            TimeLimits::Total(_) | TimeLimits::Head(_) => None,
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
            Stall::Intake if let Some(service) = self.service() => {
                Some((moved + service.timeouts.send, Refusal::StreamTooLong))
            }
            Stall::Intake | Stall::Backend => {
                self.idle_limit().map(|idle| (moved + idle, Refusal::StreamIdle))
            }
        };
        let end = began + total;
        stalled.filter(|(at, _)| *at < end).unwrap_or((end, refusal))
    }
}
