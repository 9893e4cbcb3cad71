//! The router's Prometheus metrics. A request adds to atomics that its route has at hand, and
//! counters are worked out from the histograms when Prometheus asks.

mod calls;
mod failures;
mod timings;
mod traffic;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

pub(crate) use calls::{Calls, Series};
pub(crate) use failures::Failures;
use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, Registry};
pub(crate) use timings::{Timings, Wait};
pub(crate) use traffic::Traffic;

/// Values that last as long as some route holds them. A route that is edited keeps its counts.
pub(crate) struct WeakMap<K, V>(Arc<Mutex<HashMap<K, Weak<V>>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> Clone for WeakMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub fn get(&self, key: K, new: impl FnOnce() -> Arc<V>) -> Arc<V> {
        let mut all = self.0.lock();
        let known = all.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            let value = new();
            *known = Arc::downgrade(&value);
            value
        })
    }

    pub fn prune(&self) {
        self.0.lock().retain(|_, value| value.strong_count() > 0);
    }

    pub fn gather<T>(&self, keep: impl Fn(&K, Arc<V>) -> Option<T>) -> Arc<[T]> {
        self.0.lock().iter().filter_map(|(key, value)| keep(key, value.upgrade()?)).collect()
    }
}

pub(crate) struct Metrics {
    pub calls: Calls,
    /// By Ingress and Service, in place of function and path.
    pub ingress_calls: Calls,
    /// The router's own paths, and the requests that no route took.
    own_paths: Vec<Arc<Traffic>>,
    /// Those that are no function's.
    pub failures: Arc<Failures>,
    pub resends: IntCounter,
    pub sent_ahead: IntCounter,
    pub returned: IntCounter,
    pub routes: IntGauge,
}

impl Metrics {
    pub const NOT_FOUND: &str = "<not found>";
    pub const NOT_ALLOWED: &str = "<method not allowed>";

    pub fn register(registry: &Registry, login_path: Option<&str>) -> prometheus::Result<Self> {
        let calls = Calls::default();
        let own =
            [Self::NOT_FOUND, Self::NOT_ALLOWED, "/", "/readyz", "/router-healthz", "/_version"];
        let metrics = Self {
            own_paths: own.into_iter().chain(login_path).map(|path| calls.traffic(path)).collect(),
            calls,
            ingress_calls: Calls::default(),
            failures: Arc::default(),
            resends: IntCounter::new(
                "fissile_router_resends_total",
                "Idempotent requests sent a second time.",
            )?,
            sent_ahead: IntCounter::new(
                "fissile_router_sent_ahead_total",
                "Calls sent to wait their turn in an instance.",
            )?,
            returned: IntCounter::new(
                "fissile_router_returned_total",
                "Calls that an instance gave back, because the one before was slow.",
            )?,
            routes: IntGauge::new(
                "fissile_router_routes",
                "HTTP triggers and Ingress paths in the route table.",
            )?,
        };
        for counter in [&metrics.resends, &metrics.sent_ahead, &metrics.returned] {
            registry.register(Box::new(counter.clone()))?;
        }
        registry.register(Box::new(metrics.routes.clone()))?;
        Ok(metrics)
    }

    pub fn own_path(&self, path: &[u8]) -> Option<&Arc<Traffic>> {
        self.own_paths.iter().find(|traffic| traffic.pattern.as_bytes() == path)
    }
}
