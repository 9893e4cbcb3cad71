//! What the driver tells of the functions: instances, figures and metrics.

use std::collections::HashMap;
use std::time::Instant;

use fissile_exposition::Pieces;
use fissile_model::ObjectName;
use fissile_model::report::{Figures, InstanceInfo, InstanceState, Point};

use super::Driver;
use crate::metrics::{Counts, Gauges};
use crate::scheduler::{Instance, State};

impl Driver {
    pub fn list(&self) -> Vec<InstanceInfo> {
        let describe = |(name, instance): (&ObjectName, &Instance)| {
            let function = self.catalog.functions.get(name);
            InstanceInfo {
                name: instance.id.to_string(),
                namespace: name.namespace.clone(),
                environment: function.map(|f| f.spec.environment.name.clone()).unwrap_or_default(),
                function: name.name.clone(),
                executor_type: function.map(|f| f.executor_type()).unwrap_or_default(),
                state: match instance.state {
                    State::Serving => InstanceState::Running,
                    State::Draining { .. } | State::Stopping => InstanceState::Draining,
                },
                address: instance.endpoint.address.to_string(),
                pid: self.pids.get(&instance.id).copied(),
                revision: instance.revision.to_string(),
            }
        };
        self.scheduler.instances().map(describe).chain(self.backend.warm()).collect()
    }

    pub fn figures(&self, namespace: Option<&str>) -> Vec<Figures> {
        let (all, now) = (self.planned.keys(), Instant::now());
        let wanted = all.filter(|name| namespace.is_none_or(|it| it == name.namespace));
        wanted
            .map(|name| self.tracks.figures(name, self.scheduler.load_of(Some(name)), now))
            .collect()
    }

    pub fn past(&self, function: Option<&ObjectName>) -> Vec<Point> {
        self.tracks.past(function)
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
        let gauges = |name: &ObjectName| Gauges {
            instances: self.scheduler.load_of(Some(name)).0.into(),
            dropped_lines: self.backend.dropped_lines(name),
        };
        self.metrics.text(gauges, pools)
    }

    /// Changes a function's counters, unless it is gone, and its series with it.
    pub(super) fn count(&mut self, function: &ObjectName, change: impl FnOnce(&mut Counts)) {
        if self.planned.contains_key(function) {
            change(self.metrics.entry(function));
        }
    }
}
