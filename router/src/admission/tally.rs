//! Counts the calls of weighted routes, for the executor to pass on to canaries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

use fissile_model::{ObjectName, Sample, Tally};
use parking_lot::Mutex;

/// One function of one generation of what has weights. See [`Tally`].
pub(crate) struct Counter {
    trigger: ObjectName,
    generation: i64,
    function: String,
    /// Those that ended well, those that the client is blamed for, and the others.
    calls: [AtomicU32; 3],
    latencies: fissile_exposition::Buckets,
    /// The calls that have not ended, in two batches. New ones join the `current` one, and the two
    /// change places when the other is empty. That bounds the age of the oldest without a list.
    open: [AtomicU32; 2],
    current: AtomicU8,
    opened: Mutex<[Instant; 2]>,
}

impl Counter {
    /// What [`Self::end`] takes for a call that has ended already.
    pub const ENDED: u8 = u8::MAX;

    /// Returns the call's batch.
    pub fn begin(&self) -> u8 {
        let batch = self.current.load(Relaxed);
        self.open[usize::from(batch)].fetch_add(1, Relaxed);
        batch
    }

    pub fn end(&self, batch: u8) {
        self.open.get(usize::from(batch)).map(|open| open.fetch_sub(1, Relaxed));
    }

    /// The longest that a call which has not ended may have run.
    fn longest_open(&self, now: Instant) -> Duration {
        let (current, mut opened) = (usize::from(self.current.load(Relaxed)), self.opened.lock());
        let is_open = |batch: usize| self.open[batch].load(Relaxed) > 0;
        let oldest = [1 - current, current].into_iter().find(|batch| is_open(*batch));
        if oldest != Some(1 - current) {
            opened[1 - current] = now;
            self.current.store(1 - current as u8, Relaxed);
        }
        oldest.map_or(Duration::ZERO, |batch| now - opened[batch])
    }

    /// `latency` is unknown if the function gave no answer.
    pub fn record(&self, status: u16, latency: Option<Duration>) {
        if let Some(latency) = latency {
            self.latencies.record(latency);
        }
        let class = match status {
            ..400 => 0,
            429 if latency.is_none() => 2,
            400..500 => 1,
            _ => 2,
        };
        self.calls[class].fetch_add(1, Relaxed);
    }

    fn take(&self) -> Option<Tally> {
        let take = |count: &AtomicU32| u64::from(count.swap(0, Relaxed));
        let [good, client_errors, faults] = self.calls.each_ref().map(take);
        let failures = client_errors + faults;
        let open_millis = self.longest_open(Instant::now()).as_millis() as u64;
        (good + failures + open_millis > 0).then(|| {
            let latencies = self.latencies.take();
            Tally {
                trigger: self.trigger.clone(),
                generation: self.generation,
                function: self.function.clone(),
                sample: Sample {
                    calls: good + failures,
                    failures,
                    client_errors,
                    latencies,
                    open_millis,
                },
            }
        })
    }
}

#[derive(Default)]
pub(crate) struct Tallies(Mutex<Vec<Arc<Counter>>>);

impl Tallies {
    pub fn counter(&self, trigger: &ObjectName, generation: i64, function: &str) -> Arc<Counter> {
        let counter = Arc::new(Counter {
            trigger: trigger.clone(),
            generation,
            function: function.into(),
            calls: Default::default(),
            latencies: Default::default(),
            open: Default::default(),
            current: 0.into(),
            opened: [Instant::now(); 2].into(),
        });
        self.0.lock().push(counter.clone());
        counter
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// What was counted since the last time. Counters that no route or call holds are dropped.
    pub fn take(&self) -> Vec<Tally> {
        let mut tallies = Vec::new();
        self.0.lock().retain(|counter| {
            let is_held = Arc::strong_count(counter) > 1;
            tallies.extend(counter.take());
            is_held
        });
        tallies
    }
}
