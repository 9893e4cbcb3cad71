//! Tells whether a function's calls wait for a processor, in which case more instances would only
//! wait beside them. It goes by what the back end measures, and not by how long calls take.

use std::time::{Duration, Instant};

/// Calls are bound by the processor from this share of their time on, and until the lower one.
const BOUND: [f64; 2] = [0.6, 0.35];
/// The most seconds of a call that a busy router can account for. The rest is the function's.
const ROUTER_DELAY: f64 = 0.02;
const FRESH: Duration = Duration::from_secs(2);

/// The shares of the last moment in which threads ran, or were ready to.
#[derive(Clone, Copy, Debug)]
pub struct ProcessorUse {
    /// The mean of some instances that have calls.
    pub instances: f64,
    /// The busiest of the server's threads.
    pub server: f64,
    pub cores: u32,
}

#[derive(Debug, Default)]
pub(super) struct Processor {
    /// When it was last measured, with the smoothed share of the calls' time.
    measured: Option<(Instant, f64)>,
    /// The instances that are enough, while calls are bound.
    enough: Option<u32>,
}

impl Processor {
    /// `turn_around` is a call's, in seconds.
    pub fn observe(&mut self, used: ProcessorUse, turn_around: f64, now: Instant) {
        // A queue forms before a thread only when that is nearly full.
        let in_router = used.server.powi(4).min(ROUTER_DELAY / turn_around);
        let latest = (used.instances + in_router).min(1.0);
        let earlier = self.measured.filter(|(at, _)| now - *at < FRESH);
        let share = earlier.map_or(latest, |(_, share)| share + (latest - share) * 0.4);
        let is_bound = share >= BOUND[usize::from(self.enough(now).is_some())];
        // Two for each core, so that one can run while the other's answer is on its way.
        (self.measured, self.enough) = (Some((now, share)), is_bound.then_some(2 * used.cores));
    }

    pub fn enough(&self, now: Instant) -> Option<u32> {
        self.enough.filter(|_| self.measured.is_some_and(|(at, _)| now - at < FRESH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_spend_their_time_on_or_before_a_processor_are_bound() {
        let now = Instant::now();
        for (instances, server, turn_around, is_bound) in [
            (0.95, 0.1, 2.0, true),
            (0.2, 1.0, 0.002, true),
            // It waits for a database, also while another function keeps the router full.
            (0.05, 0.6, 0.005, false),
            (0.05, 1.0, 0.1, false),
        ] {
            let mut processor = Processor::default();
            processor.observe(ProcessorUse { instances, server, cores: 2 }, turn_around, now);
            assert_eq!(processor.enough(now), is_bound.then_some(4), "{instances} {server}");
            assert_eq!(processor.enough(now + FRESH), None);
        }
    }
}
