//! The executor's Prometheus metrics.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_exposition::{Family, Histogram, LONG, Pieces, function_labels, joined};
use fissile_model::ObjectName;

/// One function's counters.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub cold_starts: u64,
    pub cold_start_errors: u64,
    pub capacity_requests: u64,
    pub crashes: u64,
    rejections: u64,
    /// It needs to grow, and cannot.
    is_full: bool,
    /// Made when its first instance ends.
    pub lives: Option<Arc<Histogram<10>>>,
}

impl Counts {
    pub fn set_full(&mut self, is_full: bool) {
        self.rejections += u64::from(is_full && !self.is_full);
        self.is_full = is_full;
    }
}

#[derive(Default)]
pub(crate) struct Metrics(HashMap<ObjectName, Counts>);

/// What a function has just now.
pub(crate) struct Gauges {
    pub instances: u64,
    pub dropped_lines: u64,
}

type Row = (ObjectName, Counts, Gauges);

impl Metrics {
    pub fn entry(&mut self, function: ObjectName) -> &mut Counts {
        self.0.entry(function).or_default()
    }

    pub fn forget(&mut self, function: &ObjectName) {
        self.0.remove(function);
    }

    /// `pools` has each environment's wanted and ready instances.
    #[rustfmt::skip]
    pub fn text(
        &self,
        gauges: impl Fn(&ObjectName) -> Gauges,
        pools: impl Iterator<Item = (ObjectName, [u64; 2])>,
    ) -> Pieces {
        let rows = self.0.iter().map(|(name, counts)| (name.clone(), counts.clone(), gauges(name)));
        let rows: Arc<[Row]> = rows.collect();
        let of = |name, kind, help, value: fn(&Row) -> u64| {
            Family(name, kind, help).of(&rows, move |row, lines| lines.value(&function_labels(&row.0), value(row)))
        };
        let pools: Arc<[_]> = pools.collect();
        let of_pools = |name, help, at: usize| {
            Family(name, "gauge", help).of(&pools, move |(it, sizes), lines| {
                lines.value(&[("environment_name", &it.name), ("environment_namespace", &it.namespace)], sizes[at])
            })
        };
        joined([
            of("fission_function_cold_starts_total", "counter", "Instances started.", |row| row.1.cold_starts),
            of("fission_function_cold_start_errors_total", "counter", "Instances that failed to start.", |row| row.1.cold_start_errors),
            of("fission_executor_specializations_rejected_total", "counter", "Times that a function needed to grow, and could not.", |row| row.1.rejections),
            of("fissile_executor_capacity_requests_total", "counter", "Calls from routers that had no slot for a function.", |row| row.1.capacity_requests),
            of("fissile_instance_crashes_total", "counter", "Instances that ended unasked.", |row| row.1.crashes),
            of("fissile_function_instances", "gauge", "Instances that serve a function.", |row| row.2.instances),
            of("fissile_function_log_dropped_lines_total", "counter", "Lines that a function's log had no room for.", |row| row.2.dropped_lines),
            Family("fission_function_running_seconds", "histogram", "How long instances ran.").of(&rows, |(name, counts, _), lines| {
                counts.lives.iter().for_each(|lives| lines.histogram(&function_labels(name), &LONG, lives))
            }),
            of_pools("fissile_pool_size", "Warm instances that an environment should have.", 0),
            of_pools("fissile_pool_ready", "Those that it has.", 1),
        ])
    }
}

/// For each function, the instances that are to be kept loaded and those of them that are.
pub(crate) fn provisioned(all: impl IntoIterator<Item = (ObjectName, [u64; 2])>) -> Pieces {
    let all = Arc::<[_]>::from_iter(all);
    let of = |name, help, at: usize| {
        Family(name, "gauge", help).of(&all, move |(function, counts), out| {
            out.value(&function_labels(function), counts[at])
        })
    };
    joined([
        of("fission_provisioned_target", "Instances that are to be kept loaded.", 0),
        of("fission_provisioned_ready", "Those of them that are.", 1),
    ])
}
