//! What the driver tells of the functions: instances, figures and metrics.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use fissile_exposition::{Pieces, joined};
use fissile_model::ObjectName;
use fissile_model::report::{Figures, InstanceInfo, InstanceState, Point, Reading};
use futures_util::future::BoxFuture;

use super::Driver;
use crate::figures::PAST_SECONDS;
use crate::history::whole;
use crate::metrics::{Counts, Gauges};
use crate::scheduler::{Instance, State};

pub(super) fn time() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Driver {
    pub fn list(&self) -> Vec<InstanceInfo> {
        let describe = |(name, instance): (&ObjectName, &Instance)| {
            let function = self.catalog.runnable(name);
            let function = function.as_deref();
            InstanceInfo {
                name: instance.id.to_string(),
                namespace: name.namespace.clone(),
                environment: function.map(|f| f.spec.environment.name.clone()).unwrap_or_default(),
                function: name.function().name,
                version: name.qualifier().unwrap_or_default().into(),
                executor_type: function.map(|f| f.executor_type()).unwrap_or_default(),
                state: match instance.state {
                    State::Standby | State::Serving => InstanceState::Running,
                    State::Draining { .. } | State::Stopping => InstanceState::Draining,
                },
                address: instance.endpoint.address.to_string(),
                pid: self.pids.get(&instance.id).copied(),
                revision: instance.revision.to_string(),
            }
        };
        self.scheduler.instances().map(describe).chain(self.backend.warm()).collect()
    }

    /// Of the last seconds or, with a `range`, of so many.
    pub fn figures(
        &self,
        namespace: Option<String>,
        range: Option<u32>,
    ) -> BoxFuture<'static, Vec<Figures>> {
        let (all, now) =
            (self.planned.keys().filter(|it| it.qualifier().is_none()), Instant::now());
        let wanted = all.filter(|name| namespace.as_ref().is_none_or(|it| *it == name.namespace));
        let read = |name| self.tracks.figures(name, self.scheduler.load_of(Some(name)), now);
        let mut all: Vec<_> = wanted.map(read).collect();
        let Some(range) = range.map(i64::from) else { return Box::pin(async { all }) };
        let totals = self.history.totals(namespace, time() - range, self.tracks.open_periods());
        Box::pin(async move {
            let mut totals = totals.await.unwrap_or_default();
            for Figures { namespace, name, now, calls, errors } in &mut all {
                let total = totals.remove(&ObjectName::new(namespace, name)).unwrap_or_default();
                (*calls, *errors) = (total.latencies.count(), total.errors);
                *now =
                    Reading { instances: now.instances, backlog: now.backlog, ..total.over(range) };
            }
            all
        })
    }

    /// A short range has fine points, as far back as this executor has run.
    pub fn past(
        &self,
        function: Option<ObjectName>,
        range: Option<u32>,
    ) -> BoxFuture<'static, Vec<Point>> {
        let (time, range) = (time(), range.map_or(PAST_SECONDS, i64::from));
        let (mut fine, of) = (self.tracks.past(function.as_ref()), function.unwrap_or_else(whole));
        let (is_short, started) = (range <= PAST_SECONDS, self.started);
        fine.retain(|point| is_short && point.time > time - range);
        let open = self.tracks.open_period(&of).filter(|_| !is_short);
        let coarse = self.history.points(
            of,
            (time - range, if is_short { started } else { time }),
            open,
            is_short,
        );
        Box::pin(async move { coarse.await.into_iter().flatten().chain(fine).collect() })
    }

    /// Resolves when the figures of the present period are written.
    pub(super) fn end_period(&mut self) -> tokio::sync::oneshot::Receiver<()> {
        self.history.add(self.tracks.end_period(), time())
    }

    pub fn series(&self) -> Pieces {
        let mut ready = HashMap::<ObjectName, u64>::new();
        for warm in self.backend.warm() {
            *ready.entry(ObjectName::new(&warm.namespace, &warm.environment)).or_default() += 1;
        }
        let pools = self.pools.iter().filter_map(|(name, (_, pool))| {
            Some((
                name.clone(),
                [pool.as_ref()?.size.into(), ready.get(name).copied().unwrap_or(0)],
            ))
        });
        let dropped = self.backend.dropped_lines();
        let gauges = |name: &ObjectName| Gauges {
            instances: self.scheduler.load_of(Some(name)).0.into(),
            dropped_lines: dropped.get(name).copied().unwrap_or(0),
        };
        let mut provisioned = BTreeMap::<ObjectName, [u64; 2]>::new();
        for name in &self.provisioned {
            let [target, ready] = provisioned.entry(name.function()).or_default();
            let summary = self.scheduler.summary(name);
            *target += summary.as_ref().map_or(0, |it| u64::from(it.least));
            *ready += summary.map_or(0, |it| u64::from(it.ready.min(it.least)));
        }
        joined([self.metrics.text(gauges, pools), crate::metrics::provisioned(provisioned)])
    }

    /// Changes the counters of a function, which are its versions' too; unless it is gone, and its series with it.
    pub(super) fn count(&mut self, callee: &ObjectName, change: impl FnOnce(&mut Counts)) {
        if self.planned.contains_key(callee) {
            change(self.metrics.entry(callee.function()));
        }
    }
}
