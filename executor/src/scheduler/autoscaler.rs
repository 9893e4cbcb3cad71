//! How many instances a function needs, from its request rate, turn-around time and backlog.
//!
//! `slots = rate × unloaded turn-around ÷ 0.7 + what clears the overdue backlog in 100 ms`
//!
//! The turn-around is the *unloaded* one. When instances compete for the processor each call takes
//! longer, and a formula fed with that would add instances without end and gain nothing.

use std::time::{Duration, Instant};

use super::plateau::{Plateau, Window};

const UTILIZATION: f64 = 0.7;
/// A request that has waited this long is overdue.
const PATIENCE: f64 = 0.1;
/// A pause this short, in seconds, may be a garbage collection or a busy machine.
const HICCUP: f64 = 0.5;
const WINDOW: Duration = Duration::from_millis(250);
/// A function at most doubles in this time, so that a hiccup does not start a storm.
const GROWTH_INTERVAL: Duration = Duration::from_millis(50);
/// Instances that are in use must be needless for this long before they go.
const SURPLUS_PERIOD: Duration = Duration::from_secs(5);
/// How long the turn-around is measured with fewer instances.
const PROBE: Duration = Duration::from_secs(1);
/// A function that cannot grow queues what it clears in this many seconds.
const BACKLOG_SECONDS: f64 = 2.0;

/// A function's requests at one moment, over all routers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub in_flight: u32,
    pub waiting: u32,
    pub overdue: u32,
}

#[derive(Debug)]
pub struct Autoscaler {
    opened: Instant,
    calls: u64,
    busy: Duration,
    /// Whether a request waited in this window, and the most that were in flight.
    crowded: bool,
    peak: u32,
    /// Whether requests waited throughout this window, and its calls in flight summed over time.
    saturated: bool,
    flight_seconds: f64,
    /// When it last observed, and how many calls were in flight then.
    observed: (Instant, u32),
    plateau: Plateau,
    rate: f64,
    /// The mean turn-around of the last window with calls, in seconds.
    recent: Option<f64>,
    /// The unloaded turn-around, and how many calls ran at once while it was measured.
    unloaded: Option<(f64, f64)>,
    /// When a call last ended, or nothing was in flight.
    progressed: Instant,
    /// When no request was last overdue.
    on_time: Instant,
    /// When the current growth interval began, and the instances that were ready then.
    base: (Instant, u32),
    /// The unloaded turn-around before the last probe.
    probed: f64,
    probe_ends: Instant,
    /// Since when there have been too many instances, and the most that were needed since.
    surplus: Option<(Instant, u32)>,
}

impl Autoscaler {
    pub fn new(now: Instant) -> Self {
        Self {
            opened: now,
            calls: 0,
            busy: Duration::ZERO,
            crowded: false,
            peak: 0,
            saturated: false,
            flight_seconds: 0.0,
            observed: (now, 0),
            plateau: Plateau::default(),
            rate: 0.0,
            recent: None,
            unloaded: None,
            progressed: now,
            on_time: now,
            base: (now, 0),
            probed: f64::INFINITY,
            probe_ends: now,
            surplus: None,
        }
    }

    /// Counts calls that have ended, and the time that they held their slots.
    pub fn record(&mut self, calls: u64, busy: Duration, now: Instant) {
        self.calls += calls;
        self.busy += busy;
        if calls > 0 {
            self.progressed = now;
        }
    }

    /// Moves the clock on. Call it before asking anything.
    pub fn observe(&mut self, demand: Demand, ready: u32, now: Instant) {
        if self.base.1 == 0 || now - self.base.0 >= GROWTH_INTERVAL {
            self.base = (now, ready);
        }
        self.crowded |= demand.waiting > 0;
        self.saturated &= demand.waiting > 0;
        let (then, in_flight) = std::mem::replace(&mut self.observed, (now, demand.in_flight));
        self.flight_seconds += f64::from(in_flight) * (now - then).as_secs_f64();
        if demand.in_flight == 0 {
            self.progressed = now;
        }
        if demand.overdue == 0 {
            self.on_time = now;
        }
        self.peak = self.peak.max(demand.in_flight);
        let length = now - self.opened;
        if length < WINDOW {
            return;
        }
        let weight = 1.0 - 0.5_f64.powf(length.div_duration_f64(WINDOW));
        self.rate += (self.calls as f64 / length.as_secs_f64() - self.rate) * weight;
        if let Some(mean) = self.window_mean() {
            let parallel = f64::from(self.peak.max(1));
            self.recent = Some(mean);
            self.unloaded = Some(match self.unloaded.filter(|_| now >= self.probe_ends) {
                Some((best, then)) if mean > best && self.crowded && parallel > then => {
                    (best, then)
                }
                Some((best, then)) if mean > best => ((best + mean) / 2.0, then.min(parallel)),
                _ => (mean, parallel),
            });
        }
        let window = Window {
            parallel: self.flight_seconds / length.as_secs_f64(),
            calls: self.calls,
            turn_around: self.window_mean(),
            saturated: self.saturated,
        };
        self.plateau.observe(window, now);
        (self.saturated, self.flight_seconds) = (demand.waiting > 0, 0.0);
        (self.opened, self.calls, self.busy) = (now, 0, Duration::ZERO);
        (self.crowded, self.peak) = (false, 0);
    }

    fn window_mean(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.busy.as_secs_f64() / self.calls as f64)
    }

    /// How long a call takes now. One that has not ended yet takes at least as long as it has run,
    /// but a function that is known to be fast is not thought slow for one hiccup.
    pub(super) fn turn_around(&self, now: Instant) -> f64 {
        let stalled = (now - self.progressed).as_secs_f64();
        match self.window_mean().into_iter().chain(self.recent).reduce(f64::min) {
            Some(measured) if stalled < HICCUP => measured,
            measured => measured.unwrap_or(0.0).max(stalled),
        }
    }

    fn steady_slots(&self) -> f64 {
        self.rate * self.unloaded.map_or(0.0, |(seconds, _)| seconds) / UTILIZATION
    }

    /// The slots that the demand calls for: never more than there are requests.
    pub fn slots_needed(&self, demand: Demand, now: Instant) -> u32 {
        let turn_around = self.turn_around(now);
        // Behind slow calls a request will be overdue, so there is no point in waiting for that.
        let backlog = match turn_around / PATIENCE {
            1.0.. => f64::from(demand.waiting),
            share => f64::from(demand.overdue) * share,
        };
        // Slow calls and open sockets hold slots that the rate knows nothing of.
        let lasting = demand.overdue > 0 && (now - self.on_time).as_secs_f64() >= HICCUP;
        let occupied =
            if lasting || turn_around >= PATIENCE { f64::from(demand.in_flight) } else { 0.0 };
        let steady = if now < self.probe_ends { 0.0 } else { self.steady_slots() };
        let slots = (steady.max(occupied) + backlog).ceil() as u32;
        slots
            .min(self.plateau.ceiling(now))
            .max(1)
            .min(demand.in_flight.saturating_add(demand.waiting))
    }

    /// How many of the instances that are lacking may start now.
    pub fn allowance(&self, ready: u32, starting: u32) -> u32 {
        (2 * self.base.1.min(ready)).max(1).saturating_sub(ready + starting)
    }

    /// How many of the instances in use should go. Idle ones are not its business: a busy
    /// function keeps every instance that it has from ever becoming idle.
    pub fn surplus(&mut self, in_use: u32, slots_each: u32, demand: Demand, now: Instant) -> u32 {
        let needed = (self.steady_slots() / f64::from(slots_each)).ceil() as u32;
        let behind = demand.overdue > 0 || self.recent.is_none_or(|seconds| seconds >= PATIENCE);
        let probing = !behind && self.should_probe(in_use);
        let keep = match (behind, probing) {
            (true, _) => in_use,
            (_, true) => in_use / 4,
            _ => needed.saturating_add(needed / 2 + 1),
        };
        let keep =
            self.plateau.enough(now).map_or(keep, |slots| keep.min(slots.div_ceil(slots_each)));
        if in_use <= keep {
            self.surplus = None;
            return 0;
        }
        let (since, most) = self.surplus.get_or_insert((now, keep));
        *most = keep.max(*most);
        if now - *since < SURPLUS_PERIOD {
            return 0;
        }
        if let Some((seconds, _)) = self.unloaded.filter(|_| probing) {
            (self.probed, self.probe_ends) = (seconds, now + PROBE);
        }
        self.surplus.take().map_or(0, |(_, most)| in_use.saturating_sub(most))
    }

    /// A turn-around that was only ever measured with every instance busy may not be the unloaded
    /// one. For a fast function it costs little to find out: keep a quarter, and measure. If calls
    /// get no faster, the instances come back, and that is not tried again.
    fn should_probe(&self, in_use: u32) -> bool {
        self.unloaded.is_some_and(|(seconds, parallel)| {
            let saturated = in_use > 4 && parallel > 0.6 * f64::from(in_use);
            saturated && seconds < PATIENCE / 4.0 && seconds < 0.8 * self.probed
        })
    }

    /// The longest queue worth keeping in front of `slots` that cannot become more.
    pub fn backlog_limit(&self, slots: u32, now: Instant) -> u32 {
        let rounds = (BACKLOG_SECONDS / self.turn_around(now)).clamp(1.0, 1e6);
        // A power of two, so that the limit is not sent anew with each report.
        let limit = (f64::from(slots) * rounds).clamp(1.0, 1e6) as u32;
        (1 << limit.ilog2()).max(slots)
    }
}
