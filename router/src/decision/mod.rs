//! Every rule about a request, written once for both transports: whether it is well-formed and
//! allowed, where it goes, what the function and the client see, and what happens when it fails.

mod auth;
mod call;
mod cors;
mod forward;
mod path;
mod refusal;
mod reply;
mod request;
mod response;
mod signature;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arc_swap::ArcSwap;
use auth::Authenticator;
pub(crate) use call::{Attempt, Mishap, REPLAY_LIMIT, Stall};
pub use call::{Call, may_resend};
pub(crate) use cors::Cors;
use fissile_model::Method;
pub use path::{decode, is_control_path};
pub use refusal::Refusal;
pub use reply::Reply;
use reply::RequestId;
pub(crate) use request::absolute_authority;
pub use request::{Body, Door, Peer, Request};
pub use response::ResponseBody;
use signature::Verifier;

use crate::Config;
use crate::metrics::Metrics;
use crate::table::{Query, Route, Table};

/// What all of a router's threads share.
pub struct Core {
    pub(crate) config: Config,
    pub table: ArcSwap<Table>,
    pub(crate) metrics: Metrics,
    pub(crate) ready: AtomicBool,
    /// The router is stopping: it is not ready, and keeps no connection alive.
    pub(crate) draining: AtomicBool,
    auth: Option<Authenticator>,
    verifier: Verifier,
}

pub enum Decision {
    /// The head for the function has been written.
    Forward(Call),
    Reply(Box<Reply>),
    /// Read the body, of at most this many bytes, and ask again.
    NeedsBody(u64),
    /// The function speaks HTTP/2, which only the general transport does.
    NeedsHttp2,
}

impl Core {
    pub fn new(config: Config, registry: &prometheus::Registry) -> Result<Self, crate::Error> {
        Ok(Self {
            table: ArcSwap::default(),
            metrics: Metrics::register(registry)?,
            ready: false.into(),
            draining: false.into(),
            auth: config.auth.clone().map(Authenticator::new).transpose()?,
            verifier: Verifier::new(&config.token),
            config,
        })
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// If the request goes to a function, the head to send it is appended to `head`.
    pub fn decide(&self, request: &Request<'_>, head: &mut Vec<u8>, now: Instant) -> Decision {
        self.try_decide(request, head, now).unwrap_or_else(|refusal| {
            let id = RequestId::of(request.facts.request_id);
            Decision::Reply(self.refuse(&refusal, &id, self.may_explain(request)))
        })
    }

    fn try_decide(
        &self,
        request: &Request<'_>,
        head: &mut Vec<u8>,
        now: Instant,
    ) -> Result<Decision, Refusal> {
        request.check(&self.config.limits)?;
        let mut decoded = smallvec::SmallVec::new();
        let path = decode(request.path().as_bytes(), &mut decoded)
            .ok_or(Refusal::Malformed("the path has a bad %-escape"))?;
        if let Some(decision) = self.gate(request, path) {
            return Ok(decision);
        }
        let facts = &request.facts;
        let query = Query {
            host: facts.host.unwrap_or_default(),
            path,
            method: request.method,
            preflight: request.preflight(),
        };
        let table = self.table.load();
        let by_name = request.peer.door == Door::Internal
            || (self.config.public_function_paths && path.starts_with(b"/fission-function/"));
        let found = match by_name {
            true => table.find_internal(query).ok_or_else(Default::default),
            false => table.find(query),
        };
        let reply = match found {
            Ok(route) => match route.cors.preflight(request) {
                None => return Ok(self.forward(request, route, path, head, now)),
                Some(reply) => reply,
            },
            Err(_) if !self.ready.load(Relaxed) => return Err(Refusal::NotReady),
            Err(methods) => Reply::unrouted(request, path, methods),
        };
        Ok(Decision::Reply(reply))
    }

    /// What comes before routing: the probes, and authentication.
    fn gate(&self, request: &Request<'_>, path: &[u8]) -> Option<Decision> {
        let healthy = match path {
            b"/router-healthz" => true,
            b"/readyz" => self.ready.load(Relaxed) && !self.is_draining(),
            _ if request.peer.door == Door::Internal => return self.verifier.check(request),
            _ => return self.auth.as_ref()?.check(request, path),
        };
        let reply = Reply::built_in(request, || Reply::new(if healthy { 200 } else { 503 }));
        Some(Decision::Reply(reply))
    }

    fn forward(
        &self,
        request: &Request<'_>,
        route: &Arc<Route>,
        path: &[u8],
        head: &mut Vec<u8>,
        now: Instant,
    ) -> Decision {
        // Asked before the choice, because choosing twice would skew the weights.
        let http2 = |backend: &crate::table::Backend| {
            backend.target.settings.load().as_ref().is_some_and(|s| s.http2)
        };
        if request.fast && route.backends.len() > 1 && route.backends.iter().any(http2) {
            return Decision::NeedsHttp2;
        }
        let backend = route.choose();
        let settings = route.backends[backend].target.settings.load();
        let forwarded = path::forwarded(request.path(), route.forwarding);
        let Some(settings) =
            settings.as_ref().filter(|s| !(s.has_runtime && is_control_path(forwarded.as_bytes())))
        else {
            return Decision::Reply(Reply::not_found());
        };
        if request.fast && settings.http2 {
            return Decision::NeedsHttp2;
        }
        let call =
            Call::new(request, route.clone(), backend, settings, self.may_explain(request), now);
        let authorization_is_ours =
            request.peer.door == Door::Internal && self.verifier.is_bearer(request);
        forward::Head {
            request,
            route,
            settings,
            path,
            forwarded,
            id: &call.id,
            authorization_is_ours,
        }
        .write(head);
        Decision::Forward(call)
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
        let row = refusal.row();
        self.metrics.failures.with_label_values(&[row.component, row.reason]).inc();
        refusal.reply(id, explain, self.config.structured_errors)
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
