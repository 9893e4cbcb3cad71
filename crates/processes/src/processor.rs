//! Measures how much of their time processes run, or wait for a processor.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::tasks;

/// A reading that is older says nothing of the present load.
const STALE: Duration = Duration::from_secs(1);
/// The kernel counts in ticks, so a shorter span is mostly noise.
const SHORTEST: Duration = Duration::from_millis(40);
const MOST_THREADS: usize = 128;

/// One instance's last reading.
pub(super) struct Meter(Instant, Duration);

fn runnable(pid: u32) -> Duration {
    tasks::of_tree(pid, MOST_THREADS).iter().filter_map(|(_, task)| tasks::runnable(task)).sum()
}

impl Meter {
    /// Its first reading is left until one is asked for, so that no cold start waits for it.
    pub fn new() -> Self {
        Self(Instant::now().checked_sub(STALE).unwrap_or_else(Instant::now), Duration::ZERO)
    }

    /// The share of the time since the last reading, up to 1.
    pub fn of_tree(&mut self, pid: u32, now: Instant) -> Option<f64> {
        let span = Some(now - self.0).filter(|span| *span >= SHORTEST)?;
        let Self(_, before) = std::mem::replace(self, Self(now, runnable(pid)));
        (span < STALE).then(|| self.1.saturating_sub(before).div_duration_f64(span).min(1.0))
    }
}

/// The server's own threads, through which every call passes.
#[derive(Default)]
pub(super) struct ThreadMeter {
    read: Option<Instant>,
    times: HashMap<PathBuf, Duration>,
    busiest: f64,
}

impl ThreadMeter {
    /// The share of the busiest one, or 0 if it is not known yet.
    pub fn of_own_threads(&mut self, now: Instant) -> f64 {
        let span = self.read.map_or(STALE, |read| now - read);
        if span >= SHORTEST {
            let threads = tasks::of_process(std::process::id());
            let times: HashMap<_, _> =
                threads.filter_map(|it| Some((it.clone(), tasks::runnable(&it)?))).collect();
            let spent =
                times.iter().filter_map(|(task, time)| time.checked_sub(*self.times.get(task)?));
            let busiest = spent.max().filter(|_| span < STALE).unwrap_or_default();
            *self =
                Self { read: Some(now), busiest: busiest.div_duration_f64(span).min(1.0), times };
        }
        self.busiest
    }
}
