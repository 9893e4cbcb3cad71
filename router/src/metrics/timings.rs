//! Where each function's time goes, whatever the route. The same counts give the live figures.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use fissile_exposition::{COARSE, FINE, Histogram};
use fissile_link::CallStats;
use fissile_model::ObjectName;
use fissile_model::latency::Latencies;
use parking_lot::Mutex;

/// What a request that found no slot waits for.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Queue,
    ColdStart,
}

#[derive(Default)]
pub(crate) struct Timings {
    /// It has calls that the executor has not been told of.
    has_news: AtomicBool,
    errors: AtomicU32,
    pub total: Histogram<37>,
    pub function: Histogram<19>,
    pub waits: [OnceLock<Box<Histogram<19>>>; 2],
    pub failures: super::Failures,
    /// The fine buckets of `total` when they were last taken.
    told: Mutex<Latencies>,
}

impl Timings {
    /// `own` is the function's time, if it answered. Returns whether it is the first since [`Self::stats`].
    pub fn record(&self, status: u16, total: Duration, own: Option<Duration>) -> bool {
        self.total.record(&FINE, total);
        own.inspect(|own| self.function.record(&COARSE, *own));
        if status >= 400 {
            self.errors.fetch_add(1, Relaxed);
        }
        !self.has_news.load(SeqCst) && !self.has_news.swap(true, SeqCst)
    }

    pub fn waited(&self, wait: Wait, time: Duration) {
        self.waits[wait as usize].get_or_init(Box::default).record(&COARSE, time);
    }

    /// The calls since the last one.
    pub fn stats(&self, function: &ObjectName) -> CallStats {
        self.has_news.store(false, SeqCst);
        let (errors, now) = (self.errors.swap(0, Relaxed), self.total.fine.read());
        let mut told = self.told.lock();
        let latencies = now.since(&told);
        *told = now;
        told.0.shrink_to_fit();
        CallStats { function: function.clone(), errors, latencies }
    }
}
