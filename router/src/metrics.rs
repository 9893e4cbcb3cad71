//! The router's Prometheus metrics.
//!
//! A request adds to two atomics, which its route has at hand. The call and error counters are
//! worked out from the latency histogram when Prometheus asks.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use fissile_model::{Method, ObjectName};
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, MetricFamily, MetricType};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};

/// Upper bounds in microseconds: Prometheus's default buckets, extended at both ends.
const BUCKETS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];
const LABELS: [&str; 6] =
    ["code", "function_name", "function_namespace", "function_version", "method", "path"];
const FAMILIES: [(&str, &str, MetricType); 3] = [
    ("fission_function_calls_total", "Calls of functions.", MetricType::COUNTER),
    (
        "fission_function_errors_total",
        "Calls that ended with status 400 or more.",
        MetricType::COUNTER,
    ),
    (
        "fission_function_overhead_seconds",
        "Time from a request's head to its response's.",
        MetricType::HISTOGRAM,
    ),
];

/// The calls of one function through one path: a list that only grows, with a cell for each
/// method and status that has occurred.
#[derive(Default)]
pub(crate) struct Series(OnceLock<Box<Cell>>);

struct Cell {
    method: Method,
    status: u16,
    nanos: AtomicU64,
    counts: [AtomicU64; BUCKETS.len() + 1],
    rest: Series,
}

impl Series {
    pub fn record(&self, method: Method, status: u16, latency: Duration) {
        let new = || Cell {
            method,
            status,
            nanos: 0.into(),
            counts: Default::default(),
            rest: Self::default(),
        };
        let mut cell = self.0.get_or_init(|| Box::new(new()));
        while (cell.method, cell.status) != (method, status) {
            cell = cell.rest.0.get_or_init(|| Box::new(new()));
        }
        let nanos = latency.as_nanos() as u64;
        cell.counts[BUCKETS.partition_point(|micros| micros * 1000 < nanos)].fetch_add(1, Relaxed);
        cell.nanos.fetch_add(nanos, Relaxed);
    }

    fn cells(&self) -> impl Iterator<Item = &Cell> {
        std::iter::successors(self.0.get(), |cell| cell.rest.0.get()).map(Box::as_ref)
    }
}

impl Cell {
    /// Its count, as a counter, and its histogram.
    fn snapshot(&self, function: &ObjectName, path: &str) -> (proto::Metric, proto::Metric) {
        let status = self.status.to_string();
        let values = [&status, &function.name, &function.namespace, "", self.method.as_str(), path];
        let labels = LABELS.iter().zip(values).map(|(name, value)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value(value.into());
            pair
        });
        let mut calls = proto::Metric::default();
        calls.set_label(labels.collect());
        let (mut latency, mut total) = (calls.clone(), 0);
        let buckets = BUCKETS.iter().zip(&self.counts).map(|(micros, count)| {
            total += count.load(Relaxed);
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(*micros as f64 / 1e6);
            bucket.set_cumulative_count(total);
            bucket
        });
        let (mut histogram, mut counter) = (proto::Histogram::default(), proto::Counter::default());
        histogram.set_bucket(buckets.collect());
        total += self.counts[BUCKETS.len()].load(Relaxed);
        histogram.set_sample_count(total);
        histogram.set_sample_sum(self.nanos.load(Relaxed) as f64 / 1e9);
        latency.set_histogram(histogram);
        counter.set_value(total as f64);
        calls.set_counter(counter);
        (calls, latency)
    }
}

type FunctionAndPath = (ObjectName, String);

/// Every series that some route holds. One that is edited keeps its counts.
#[derive(Clone, Default)]
pub(crate) struct Calls {
    series: Arc<Mutex<HashMap<FunctionAndPath, Weak<Series>>>>,
    descriptions: Vec<Desc>,
}

impl Calls {
    pub fn series(&self, function: &ObjectName, path: &str) -> Arc<Series> {
        let mut all = self.series.lock();
        let known = all.entry((function.clone(), path.to_owned())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let series = Arc::default();
            *known = Arc::downgrade(&series);
            series
        })
    }

    pub fn prune(&self) {
        self.series.lock().retain(|_, series| series.strong_count() > 0);
    }
}

impl Collector for Calls {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let [mut calls, mut errors, mut latency] = FAMILIES.map(|(name, help, kind)| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        for ((function, path), series) in &*self.series.lock() {
            for cell in series.upgrade().iter().flat_map(|series| series.cells()) {
                let (count, histogram) = cell.snapshot(function, path);
                errors.mut_metric().extend((cell.status >= 400).then(|| count.clone()));
                calls.mut_metric().push(count);
                latency.mut_metric().push(histogram);
            }
        }
        vec![calls, errors, latency]
    }
}

pub(crate) struct Metrics {
    pub calls: Calls,
    pub failures: IntCounterVec,
    pub general_requests: IntCounter,
    pub resends: IntCounter,
    pub routes: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let describe = |(name, help, _): (&str, &str, _)| {
            Desc::new(name.into(), help.into(), LABELS.map(String::from).into(), HashMap::new())
        };
        let descriptions = FAMILIES.into_iter().map(describe).collect::<Result<_, _>>()?;
        let failures =
            Opts::new("fission_invocation_failures_total", "Requests that the platform failed.");
        let metrics = Self {
            calls: Calls { descriptions, ..Calls::default() },
            failures: IntCounterVec::new(failures, &["component", "reason"])?,
            general_requests: IntCounter::new(
                "fissile_router_general_requests_total",
                "Requests off the fast path.",
            )?,
            resends: IntCounter::new(
                "fissile_router_resends_total",
                "Idempotent requests sent a second time.",
            )?,
            routes: IntGauge::new("fissile_router_routes", "HTTP triggers in the route table.")?,
        };
        registry.register(Box::new(metrics.calls.clone()))?;
        registry.register(Box::new(metrics.failures.clone()))?;
        registry.register(Box::new(metrics.general_requests.clone()))?;
        registry.register(Box::new(metrics.resends.clone()))?;
        registry.register(Box::new(metrics.routes.clone()))?;
        Ok(metrics)
    }
}
