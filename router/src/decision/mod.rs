//! Every rule about a request, written once for both transports: whether it is well-formed and
//! allowed, where it goes, what the function and the client see, and what happens when it fails.

mod attempt;
mod auth;
mod call;
mod client;
mod cors;
mod counting;
mod errand;
mod field;
mod forward;
mod path;
mod refusal;
mod reply;
mod request;
mod response;
mod routing;
mod signature;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arc_swap::ArcSwap;
pub(crate) use attempt::Attempt;
pub use attempt::may_resend;
use auth::Authenticator;
pub(crate) use auth::jwt_problem;
pub use call::Call;
pub(crate) use call::{Mishap, REPLAY_LIMIT, Stall};
pub(crate) use cors::Cors;
pub use errand::Errand;
use fissile_model::Method;
pub(crate) use path::escape;
pub use path::{decode, is_control_path};
pub use refusal::Refusal;
pub use reply::Reply;
use reply::RequestId;
pub(crate) use reply::random;
pub(crate) use request::absolute_authority;
pub use request::{Body, Door, Peer, Request};
pub use response::ResponseBody;
use routing::Routing;
use signature::Verifier;

pub use crate::guard::{Check, Clearance};
use crate::metrics::Metrics;
use crate::table::Table;
use crate::telemetry::Telemetry;
use crate::{Config, Limits};

/// What all of a router's threads share.
pub struct Core {
    pub(crate) config: Config,
    pub table: ArcSwap<Table>,
    pub(crate) metrics: Metrics,
    pub(crate) telemetry: Option<std::sync::Arc<Telemetry>>,
    pub(crate) ready: AtomicBool,
    /// The router is stopping: it is not ready, and keeps no connection alive.
    pub(crate) draining: AtomicBool,
    auth: Option<Authenticator>,
    verifier: Verifier,
    errands: tokio::sync::Semaphore,
    /// Bytes for the bodies that are held before their sender is known.
    unverified: std::sync::Arc<tokio::sync::Semaphore>,
    internal_limits: Limits,
}

#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each request")]
pub enum Decision {
    /// The head for the function has been written.
    Forward(Call),
    Reply(Box<Reply>),
    /// Read the body, of at most this many bytes, and ask again.
    NeedsBody(u64),
    /// Await this, and ask again with what it gives.
    NeedsCheck(Box<Check>),
    /// Read the body, and give it to this, which has the reply.
    Errand(Box<Errand>),
    /// Only the general transport runs errands, and speaks HTTP/2 or TLS to a back end.
    NeedsGeneral,
}

impl Core {
    pub fn new(config: Config, registry: &prometheus::Registry) -> Result<Self, crate::Error> {
        Ok(Self {
            table: ArcSwap::default(),
            metrics: Metrics::register(
                registry,
                config.auth.as_ref().map(|auth| &*auth.login_path),
            )?,
            telemetry: Telemetry::start(&config, registry)?,
            ready: false.into(),
            draining: false.into(),
            auth: config.auth.clone().map(Authenticator::new).transpose()?,
            verifier: Verifier::new(&config.token),
            errands: tokio::sync::Semaphore::new(Errand::MOST),
            unverified: tokio::sync::Semaphore::new(signature::UNVERIFIED_BYTES).into(),
            internal_limits: config.limits.with_headroom(),
            config,
        })
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub(crate) fn limits(&self, door: Door) -> &Limits {
        if door == Door::Internal { &self.internal_limits } else { &self.config.limits }
    }

    /// Room for a body that [`Decision::NeedsBody`] asks for. A small one needs none, so that large
    /// ones cannot keep it out.
    pub(crate) fn reserve(
        &self,
        length: u64,
    ) -> Result<tokio::sync::OwnedSemaphorePermit, Refusal> {
        let bytes = if length <= REPLAY_LIMIT { 0 } else { length.try_into().unwrap_or(u32::MAX) };
        self.unverified
            .clone()
            .try_acquire_many_owned(bytes)
            .map_err(|_| Refusal::TooManySignedBodies)
    }

    /// If the request goes to a function, the head to send it is appended to `head`.
    pub fn decide(&self, request: &Request<'_>, head: &mut Vec<u8>, now: Instant) -> Decision {
        let decision = (self.try_decide(request, head, now))
            .unwrap_or_else(|refusal| Decision::Reply(self.refuse_request(&refusal, request)));
        if let Decision::Reply(reply) = &decision
            && !reply.is_counted
        {
            self.count_reply(request, reply, now);
        }
        decision
    }

    fn refuse_request(&self, refusal: &Refusal, request: &Request<'_>) -> Box<Reply> {
        self.refuse(refusal, &RequestId::of(request.facts.request_id), self.may_explain(request))
    }

    fn try_decide(
        &self,
        request: &Request<'_>,
        head: &mut Vec<u8>,
        now: Instant,
    ) -> Result<Decision, Refusal> {
        request.check(self.limits(request.peer.door))?;
        let mut decoded = smallvec::SmallVec::new();
        let path = decode(request.path().as_bytes(), &mut decoded).ok_or(path::BAD_ESCAPE)?;
        let routing =
            Routing { core: self, table: &self.table.load(), request, path, now, entrance: None };
        if request.peer.door != Door::Internal {
            return routing.public(head);
        }
        let gate =
            self.probe(request, path).map(Decision::Reply).or_else(|| self.verifier.check(request));
        match gate {
            Some(decision) => Ok(decision),
            None if !path.starts_with(fissile_model::call::DEAD_LETTERS.as_bytes()) => {
                routing.internal(head)
            }
            None if request.fast => Ok(Decision::NeedsGeneral),
            None => Ok(Decision::Errand(Errand::relay(request, path))),
        }
    }

    fn is_ready(&self) -> bool {
        self.ready.load(Relaxed)
    }

    fn probe(&self, request: &Request<'_>, path: &[u8]) -> Option<Box<Reply>> {
        let healthy = match path {
            b"/router-healthz" => fissile_store::vital::dead().is_none(),
            b"/readyz" => self.is_ready() && !self.is_draining(),
            _ => return None,
        };
        Some(Reply::built_in(request, || Reply::new(if healthy { 200 } else { 503 })))
    }

    /// A failure's cause may hold a traceback, which is not for the public.
    fn may_explain(&self, request: &Request<'_>) -> bool {
        request.peer.door == Door::Internal || (self.config.debug_errors && request.facts.debug)
    }

    /// The answer to a head that could not even be read.
    pub(crate) fn reject(&self, refusal: &Refusal) -> Box<Reply> {
        self.refuse(refusal, &RequestId::of(None), false)
    }

    fn refuse(&self, refusal: &Refusal, id: &RequestId, explain: bool) -> Box<Reply> {
        self.refuse_in_trace(refusal, id, None, explain)
    }

    fn refuse_in_trace(
        &self,
        refusal: &Refusal,
        id: &RequestId,
        trace: Option<&str>,
        explain: bool,
    ) -> Box<Reply> {
        let row = refusal.row();
        self.metrics.failures.with_label_values(&[row.component, row.reason]).inc();
        refusal.reply(id, trace, explain, self.config.structured_errors)
    }
}

impl Request<'_> {
    /// If it is a CORS preflight, the method that it asks about.
    fn preflight(&self) -> Option<Method> {
        self.facts
            .asked_method
            .filter(|_| self.method == Method::Options && self.facts.origin.is_some())
    }
}
