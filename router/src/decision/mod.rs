//! Every rule about a request: whether it is well-formed and allowed, where it goes, what the back
//! end and the client see, and what follows a failure. It knows no protocol and does no I/O.

mod async_call;
mod call;
mod counting;
mod forward;
mod rebase;
mod response;
mod retry;
mod routing;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
pub use async_call::{ForTriggers, Intake};
pub use call::Call;
pub(crate) use call::{REPLAY_LIMIT, Stall};
pub use forward::Forward;
pub(crate) use retry::{Failure, Precaution};
use routing::Routing;
use tokio::sync::Semaphore;

use crate::config::Config;
pub use crate::filter::{Check, Clearance};
use crate::filter::{Login, Stop, UNVERIFIED_BYTES, Verifier};
use crate::message::{Port, Refusal, Reply, Request, RequestId, path};
use crate::metrics::Metrics;
use crate::table::Table;
use crate::telemetry::{self, Telemetry};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the JWT signing key: {0}")]
    SigningKey(#[from] jsonwebtoken::errors::Error),
    #[error(transparent)]
    Telemetry(#[from] telemetry::Error),
}

/// For so long after its start, a router that is not ready has requests wait for their routes.
const STARTING: std::time::Duration = std::time::Duration::from_secs(35);

/// What all of a router's threads share.
pub struct Core {
    pub(crate) config: Config,
    pub table: ArcSwap<Table>,
    pub(crate) metrics: Metrics,
    pub(crate) telemetry: Option<Arc<Telemetry>>,
    pub(crate) ready: AtomicBool,
    /// The router is stopping: it is not ready, and keeps no connection alive.
    pub(crate) draining: AtomicBool,
    /// It has drained for so long that a connection between two requests is closed.
    pub(crate) closes_idle: AtomicBool,
    /// Nothing takes its place, so WebSockets are told that it goes away.
    pub(crate) closes_websockets: AtomicBool,
    started: Instant,
    login: Option<Login>,
    verifier: Verifier,
    /// For the requests that are on their way to the triggers.
    pub(crate) trigger_calls: Semaphore,
    pub(crate) intake: OnceLock<Intake>,
    /// Bytes for the bodies that are held before their sender is known.
    pub(crate) unverified: Semaphore,
}

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each request")]
pub enum Decision {
    Forward(Call, Forward),
    Reply(Box<Reply>),
    /// Read the body, of at most this many bytes, and ask again.
    NeedsBody(u64),
    /// Await this, and ask again.
    NeedsCheck(Box<Check>),
    /// A guard has changed since the request passed it. Ask again.
    Outdated,
    /// The router has only just started, and may have a route in a moment. Ask again then.
    NeedsRoutes,
    /// The triggers have the reply.
    ForTriggers(Box<ForTriggers>),
}

/// What a decision is made from.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub table: &'a Table,
    pub request: &'a Request<'a>,
    /// Set once [`Decision::NeedsBody`] has been obeyed.
    pub body: Option<&'a [u8]>,
    pub now: Instant,
}

impl From<Stop> for Decision {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Reply(reply) => Self::Reply(reply),
            Stop::NeedsBody(most) => Self::NeedsBody(most),
        }
    }
}

impl Core {
    pub fn new(config: Config, registry: &prometheus::Registry) -> Result<Self, Error> {
        let login_path = config.auth.as_ref().map(|auth| &*auth.login_path);
        Ok(Self {
            table: ArcSwap::default(),
            metrics: Metrics::register(registry, login_path).map_err(telemetry::Error::from)?,
            telemetry: Telemetry::start(&config, registry)?,
            ready: false.into(),
            draining: false.into(),
            closes_idle: false.into(),
            closes_websockets: false.into(),
            started: Instant::now(),
            login: config.auth.clone().map(Login::new).transpose()?,
            verifier: Verifier::new(&config.token),
            trigger_calls: Semaphore::new(ForTriggers::MOST),
            intake: OnceLock::new(),
            unverified: Semaphore::new(UNVERIFIED_BYTES),
            config,
        })
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// `clearance` starts empty, and is given again with each further question about the request.
    pub fn decide(&self, question: Question<'_>, clearance: &mut Clearance) -> Decision {
        let refuse = |refusal| Decision::Reply(self.refuse_request(&refusal, question.request));
        let decision = self.try_decide(question, clearance).unwrap_or_else(refuse);
        if let Decision::Reply(reply) = &decision
            && !reply.is_counted
        {
            self.count_reply(question, reply);
        }
        decision
    }

    fn try_decide(
        &self,
        question: Question<'_>,
        clearance: &mut Clearance,
    ) -> Result<Decision, Refusal> {
        let Question { request, body, .. } = question;
        request.check(&self.config.limits_at(request.peer.port))?;
        let mut decoded = path::Scratch::new();
        let path = path::decode(request.path.as_bytes(), &mut decoded).ok_or(path::BAD_ESCAPE)?;
        let routing = Routing::new(self, question, path);
        if request.peer.port != Port::Internal {
            return routing.public(clearance);
        }
        match self
            .probe(request, path)
            .map(Stop::Reply)
            .or_else(|| self.verifier.check(request, body))
        {
            Some(stop) => Ok(stop.into()),
            None if path.starts_with(fissile_model::call::DEAD_LETTERS.as_bytes()) => {
                Ok(Decision::ForTriggers(ForTriggers::relay(request, path)))
            }
            None => routing.internal(clearance),
        }
    }

    fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    fn probe(&self, request: &Request<'_>, path: &[u8]) -> Option<Box<Reply>> {
        let healthy = match path {
            b"/router-healthz" => fissile_reconcile::vital::dead().is_none(),
            b"/readyz" => self.is_ready() && !self.is_draining(),
            _ => return None,
        };
        Some(Reply::built_in(request, || Reply::new(if healthy { 200 } else { 503 })))
    }

    /// A failure's cause may hold a traceback, which is not for the public.
    fn may_explain(&self, request: &Request<'_>) -> bool {
        request.peer.port == Port::Internal || (self.config.debug_errors && request.facts.debug)
    }

    /// The answer to a head that could not even be read.
    pub(crate) fn reject(&self, refusal: &Refusal) -> Box<Reply> {
        self.refuse(refusal, &RequestId::of(None), None, false)
    }

    pub(crate) fn refuse_request(&self, refusal: &Refusal, request: &Request<'_>) -> Box<Reply> {
        self.refuse(
            refusal,
            &RequestId::of(request.facts.request_id),
            None,
            self.may_explain(request),
        )
    }

    fn refuse(
        &self,
        refusal: &Refusal,
        id: &RequestId,
        trace: Option<&str>,
        explain: bool,
    ) -> Box<Reply> {
        let row = refusal.row();
        self.metrics.failures.record(row.component, row.reason);
        refusal.reply(id, trace, explain, self.config.structured_errors)
    }
}
