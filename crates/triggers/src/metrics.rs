//! Fission's metrics for message queues and async calls, and ours for every trigger.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use fissile_model::ObjectName;
use fissile_model::call::Source;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result};

const OUTCOMES: [&str; 5] = ["delivered", "retried", "error_topic", "dead_letter", "skipped"];

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Delivered,
    Retried,
    ErrorTopic,
    DeadLetter,
    Skipped,
}

#[derive(Clone)]
pub(crate) struct Metrics {
    deliveries: IntCounterVec,
    pub subscriptions: IntGauge,
    pub in_process: IntGauge,
    processed: IntCounterVec,
    status: IntGaugeVec,
    lag: IntGaugeVec,
    pub async_deliveries: IntCounterVec,
    pub async_retries: IntCounter,
    pub async_dead_letters: IntCounterVec,
    pub destinations: IntCounterVec,
    pub depth_caps: IntCounter,
    pub version_fallbacks: IntCounter,
    pub queue_depth: IntGauge,
    pub oldest_age: IntGauge,
    pub dead_letters: IntGauge,
    meters: Arc<Mutex<HashMap<Owner, Weak<Meters>>>>,
}

type Owner = (Source, ObjectName);

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    #[rustfmt::skip]
    pub fn register(registry: &Registry) -> Result<Self> {
        let counter = |name, help| add(registry, IntCounter::new(name, help));
        let gauge = |name, help| add(registry, IntGauge::new(name, help));
        let counters = |name, help, labels: &[&str]| add(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges = |name, help, labels: &[&str]| add(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let (name, namespace) = ("trigger_name", "trigger_namespace");
        Ok(Self {
            deliveries: counters("fissile_trigger_deliveries_total", "What became of triggers' calls", &["source", name, namespace, "outcome"])?,
            subscriptions: gauge("fission_mqt_subscriptions", "Message queue triggers that run")?,
            in_process: gauge("fission_mqt_inprocess", "Messages that are being handled")?,
            processed: counters("fission_mqt_messages_processed_total", "Messages that are done with", &[name, namespace])?,
            status: gauges("fission_mqt_status", "1 while the trigger is subscribed", &[name, namespace])?,
            lag: gauges("fission_mqt_message_lag", "Messages that wait in the broker", &[name, namespace, "topic", "partition"])?,
            async_deliveries: counters("fission_async_deliveries_total", "Async calls that have ended", &["condition"])?,
            async_retries: counter("fission_async_retries_total", "Failed async calls that will be tried again")?,
            async_dead_letters: counters("fission_async_dlq_total", "Async calls that became dead letters", &["reason"])?,
            destinations: counters("fission_async_destinations_total", "Outcomes sent to destinations", &["outcome"])?,
            depth_caps: counter("fission_async_depth_cap_total", "Destinations left out because their chain was too long")?,
            version_fallbacks: counter("fission_async_version_fallback_total", "Attempts that went to a function because their version was gone")?,
            queue_depth: gauge("fission_async_queue_depth", "Calls and events in the durable queue")?,
            oldest_age: gauge("fission_async_oldest_age_seconds", "The age of the oldest of them")?,
            dead_letters: gauge("fissile_dead_letters", "Dead letters that are kept")?,
            meters: Arc::default(),
        })
    }

    /// A trigger shares them with one of its name that is still ending.
    pub fn meters(&self, source: Source, name: ObjectName) -> Arc<Meters> {
        let mut all = self.meters.lock();
        let known = all.entry((source, name.clone())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let meters = Arc::new(Meters::new(self, source, name));
            *known = Arc::downgrade(&meters);
            meters
        })
    }
}

/// One trigger's series, which go when this is dropped.
pub(crate) struct Meters {
    metrics: Metrics,
    source: Source,
    name: ObjectName,
    outcomes: [IntCounter; 5],
    /// For a message queue: its processed messages, and its status.
    queue: Option<(IntCounter, IntGauge)>,
    /// Topics and partitions.
    lags: Mutex<BTreeSet<[String; 2]>>,
}

impl Meters {
    fn new(metrics: &Metrics, source: Source, name: ObjectName) -> Self {
        let labels = [&*name.name, &*name.namespace];
        let outcomes = OUTCOMES.map(|outcome| {
            metrics.deliveries.with_label_values(&[source.as_str(), labels[0], labels[1], outcome])
        });
        let queue = (source == Source::Mq).then(|| {
            metrics.subscriptions.inc();
            (
                metrics.processed.with_label_values(&labels),
                metrics.status.with_label_values(&labels),
            )
        });
        Self { metrics: metrics.clone(), source, name, outcomes, queue, lags: Mutex::default() }
    }

    pub fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].inc();
        if let Some((processed, _)) = &self.queue
            && !matches!(outcome, Outcome::Retried)
        {
            processed.inc();
        }
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.queue.iter().for_each(|(_, status)| status.set(is_ready.into()));
    }

    /// Replaces the lag of every partition.
    pub fn set_lags(&self, topic: &str, lags: impl IntoIterator<Item = (i32, i64)>) {
        let (mut known, ObjectName { namespace, name }) = (self.lags.lock(), &self.name);
        let before = std::mem::take(&mut *known);
        for (partition, lag) in lags {
            let partition = partition.to_string();
            self.metrics.lag.with_label_values(&[name, namespace, topic, &partition]).set(lag);
            known.insert([topic.into(), partition]);
        }
        for [topic, partition] in before.difference(&known) {
            let _ = self.metrics.lag.remove_label_values(&[name, namespace, topic, partition]);
        }
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        let (mut all, owner) = (self.metrics.meters.lock(), (self.source, self.name.clone()));
        self.metrics.subscriptions.sub(self.queue.is_some().into());
        if all.get(&owner).is_some_and(|successor| successor.strong_count() > 0) {
            return;
        }
        all.remove(&owner);
        self.set_lags("", []);
        let (metrics, name, namespace) = (&self.metrics, &*self.name.name, &*self.name.namespace);
        for outcome in OUTCOMES {
            let labels = [self.source.as_str(), name, namespace, outcome];
            let _ = metrics.deliveries.remove_label_values(&labels);
        }
        if self.queue.is_some() {
            let _ = metrics.processed.remove_label_values(&[name, namespace]);
            let _ = metrics.status.remove_label_values(&[name, namespace]);
        }
    }
}
