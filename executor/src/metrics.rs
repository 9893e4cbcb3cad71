//! The executor's Prometheus metrics.

use fissile_model::ObjectName;
use prometheus::{IntCounterVec, Opts, Registry};

/// A counter for each function.
pub(crate) struct Counter(IntCounterVec);

impl Counter {
    fn register(registry: &Registry, name: &str, help: &str) -> prometheus::Result<Self> {
        let counter =
            IntCounterVec::new(Opts::new(name, help), &["function_name", "function_namespace"])?;
        registry.register(Box::new(counter.clone()))?;
        Ok(Self(counter))
    }

    pub fn add(&self, function: &ObjectName) {
        self.0.with_label_values(&[&function.name, &function.namespace]).inc();
    }
}

pub(crate) struct Metrics {
    pub cold_starts: Counter,
    pub cold_start_errors: Counter,
    pub capacity_requests: Counter,
    pub crashes: Counter,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| Counter::register(registry, name, help);
        Ok(Self {
            cold_starts: counter("fission_function_cold_starts_total", "Instances started.")?,
            cold_start_errors: counter(
                "fission_function_cold_start_errors_total",
                "Instances that failed to start.",
            )?,
            capacity_requests: counter(
                "fissile_executor_capacity_requests_total",
                "Calls from routers that had no slot for a function.",
            )?,
            crashes: counter("fissile_instance_crashes_total", "Instances that ended unasked.")?,
        })
    }

    pub fn forget(&self, function: &ObjectName) {
        for Counter(counter) in
            [&self.cold_starts, &self.cold_start_errors, &self.capacity_requests, &self.crashes]
        {
            // It fails if the function never had the series.
            let _ = counter.remove_label_values(&[&function.name, &function.namespace]);
        }
    }
}
