//! Tells the metrics, the access log and the traces how a request went.

use std::time::Instant;

use super::routing::Routing;
use super::{Call, Core, Question};
use crate::admission::{Counter, Target};
use crate::message::{Port, Reply, RequestId, path};
use crate::metrics::{Metrics, Traffic, Wait};
use crate::table::{Backend, Destination};
use crate::telemetry::Trace;

impl Core {
    /// For an answer of the router's own. Its route is looked for again, so that the requests that
    /// go on pay nothing for this.
    #[cold]
    pub(super) fn count_reply(&self, question: Question<'_>, reply: &Reply) {
        let (Question { request, now, .. }, mut scratch) = (question, path::Scratch::new());
        let path = path::decode(request.path.as_bytes(), &mut scratch).unwrap_or(b"/%");
        let is_public = request.peer.port != Port::Internal;
        let is_probe = matches!(path, b"/readyz" | b"/router-healthz");
        let routing = Routing::new(self, question, path);
        let route = (is_public && !is_probe && path.starts_with(b"/"))
            .then(|| routing.find().ok())
            .flatten();
        let traffic = match (route, reply.status) {
            (Some(route), _) => route.traffic.as_ref(),
            (None, 405) => self.metrics.own_path(Metrics::NOT_ALLOWED.as_ref()),
            (None, status) => Some(path)
                .filter(|path| status != 404 && path.starts_with(b"/"))
                .and_then(|path| self.metrics.own_path(path))
                .or_else(|| self.metrics.own_path(Metrics::NOT_FOUND.as_ref())),
        };
        if let Some(traffic) = traffic.filter(|_| is_public) {
            traffic.answers.record(request.method, reply.status, now.elapsed());
        }
        if let Some(telemetry) = self.telemetry.as_ref().filter(|_| !is_probe) {
            let id = RequestId::of(
                reply.headers.get("X-Fission-Request-Id").or(request.facts.request_id),
            );
            let place = (route.map(|route| &**route), None);
            let observation = telemetry.observe(request, &self.config, place, id.as_str(), now);
            observation.inspect(|it| it.answered(reply.status, None, Instant::now()));
        }
    }
}

impl Call {
    /// As in Fission, upgrades are left out.
    pub(super) fn traffic(&self) -> Option<&Traffic> {
        self.route.traffic.as_deref().filter(|_| !self.is_upgrade)
    }

    /// Its trace, if this router records it.
    pub(super) fn trace(&self) -> Option<Trace> {
        self.observation.as_ref()?.trace.filter(|trace| trace.is_recorded)
    }

    /// Counts the call, when its response head has come.
    pub(crate) fn record(&mut self, status: u16, now: Instant) {
        self.count(status, now, true);
    }

    /// A canary's latency is the function's own, without the wait for a first instance.
    pub(super) fn count(&mut self, status: u16, now: Instant, answered: bool) {
        let Backend { to, series, tally, .. } = self.backend();
        let total = now.saturating_duration_since(self.arrived);
        let own = self.began.filter(|_| answered).map(|began| now.saturating_duration_since(began));
        series.record(self.method, status, total);
        if let Destination::Function(target) = to {
            target.record(status, total, own);
        }
        if let Some(tally) = tally {
            tally.record(status, own);
            self.end_in_tally();
        }
        self.count_request(status, now);
    }

    fn end_in_tally(&mut self) {
        let batch = std::mem::replace(&mut self.batch, Counter::ENDED);
        self.backend().tally.iter().for_each(|it| it.end(batch));
    }

    /// Counts it as a request to the router, and not as a call of its back end.
    pub(super) fn count_request(&self, status: u16, now: Instant) {
        if let Some(traffic) = self.traffic() {
            traffic.answers.record(
                self.method,
                status,
                now.saturating_duration_since(self.arrived),
            );
        }
        if let Some(observation) = &self.observation {
            observation.answered(status, self.began, now);
        }
    }

    /// Counts the time until it is dropped as a wait for a slot.
    pub(crate) fn waiting<'a>(&'a self, target: &'a Target) -> Waiting<'a> {
        let wait = if target.has_open_instance() { Wait::Queue } else { Wait::ColdStart };
        // Its backlog is a series from now on, and not only once the wait has ended.
        target.timings();
        Waiting { call: self, target, wait, since: Instant::now() }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.traffic().inspect(|traffic| traffic.leave(self.method));
        self.end_in_tally();
    }
}

pub(crate) struct Waiting<'a> {
    call: &'a Call,
    target: &'a Target,
    wait: Wait,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        if self.target.has_adopted_instance() {
            self.wait = Wait::Queue;
        }
        self.target.timings().waited(self.wait, now - self.since);
        self.call.observation.iter().for_each(|it| it.waited(self.wait, self.since, now));
    }
}
