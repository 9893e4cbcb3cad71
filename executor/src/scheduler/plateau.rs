//! Finds the point past which more instances of a quick function serve no more calls.
//!
//! Instances that share something scarce, as the processors of a full node, only make each other
//! slower. Requests stay overdue however many start, and every start takes more of what is scarce.
//! So growth is judged by what it gained. Growth that gained nothing is held, and then tried again,
//! because the scarcity may pass.

use std::time::{Duration, Instant};

/// A hold begins only on the evidence of this many calls, each short beside a window (in seconds).
const ENOUGH_CALLS: u64 = 10;
const QUICK: f64 = 0.1;
/// Growth by less than this is lost in the noise.
const STEP: f64 = 1.5;
/// Throughput must rise as this power of the calls at once: by a third when they double.
const GAIN: f64 = 0.4;
/// The first hold is short, since one window may mislead.
const HOLDS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(8), Duration::from_secs(30)];
/// A function whose throughput falls under this share has changed.
const COLLAPSE: f64 = 0.25;
/// A hold ends early when the throughput has spoken against it for this long.
const DOUBT: Duration = Duration::from_secs(1);
/// Calls at once that differ by less than this count as the same number.
const SAME: f64 = 1.1;

/// What a function did in one window.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The mean number of calls in flight.
    pub parallel: f64,
    /// The calls that ended, and their mean length in seconds.
    pub calls: u64,
    pub turn_around: Option<f64>,
    /// Whether requests waited all the time, so that the instances set the pace.
    pub saturated: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    parallel: f64,
    calls: u64,
    turn_around: f64,
}

impl Sample {
    fn throughput(self) -> f64 {
        self.parallel / self.turn_around
    }

    fn gains_on(self, before: Self) -> bool {
        self.throughput() >= before.throughput() * (self.parallel / before.parallel).powf(GAIN)
    }
}

#[derive(Debug)]
struct Hold {
    /// The fewest calls at once that growth did not improve on.
    enough: Sample,
    /// Which of `HOLDS` this is.
    round: usize,
    until: Instant,
    /// When the throughput last agreed with the hold.
    confirmed: Instant,
}

#[derive(Debug, Default)]
pub struct Plateau {
    /// What the next growth is compared with.
    before: Option<Sample>,
    hold: Option<Hold>,
    parallel: f64,
}

impl Plateau {
    pub fn observe(&mut self, window: Window, now: Instant) {
        self.parallel = window.parallel.max(1.0);
        let sample = window.turn_around.map(|turn_around| Sample {
            parallel: window.parallel,
            calls: window.calls,
            turn_around,
        });
        match (self.before, sample.filter(|_| window.saturated)) {
            (Some(before), Some(after)) if after.parallel >= STEP * before.parallel => {
                self.judge(before, after, now);
                self.before = Some(after);
            }
            (Some(before), Some(growing)) if growing.parallel > SAME * before.parallel => {}
            (_, latest) => self.before = latest.filter(|latest| latest.parallel > 0.0),
        }
        let Some(hold) = &mut self.hold else { return };
        let collapsed = sample.is_none_or(|s| s.throughput() < COLLAPSE * hold.enough.throughput());
        // Starts can hide a gain for a while. Only by the last round was `enough` measured without any.
        let gained = hold.round == HOLDS.len() - 1
            && sample.is_some_and(|s| {
                s.parallel >= STEP * hold.enough.parallel && s.gains_on(hold.enough)
            });
        if !collapsed && !gained {
            hold.confirmed = now;
        }
        let refuted = now - hold.confirmed >= DOUBT;
        if refuted {
            hold.until = now;
        }
        if (refuted && gained) || (now >= hold.until && !window.saturated) {
            self.hold = None;
        }
    }

    fn judge(&mut self, before: Sample, after: Sample, now: Instant) {
        let (enough, round) = match self.hold.take() {
            _ if after.gains_on(before) => return,
            Some(hold) if SAME * hold.enough.parallel < before.parallel => {
                (hold.enough, hold.round + 1)
            }
            Some(hold) => (before, hold.round + 1),
            None if before.calls >= ENOUGH_CALLS && before.turn_around < QUICK => (before, 0),
            None => return,
        };
        let round = round.min(HOLDS.len() - 1);
        self.hold = Some(Hold { enough, round, until: now + HOLDS[round], confirmed: now });
    }

    /// The slots that are enough, while growth is held.
    pub fn enough(&self, now: Instant) -> Option<u32> {
        let hold = self.hold.as_ref().filter(|hold| now < hold.until)?;
        Some(hold.enough.parallel.round().max(1.0) as u32)
    }

    /// The most slots to ask for. A new try goes one doubling at a time.
    pub fn ceiling(&self, now: Instant) -> u32 {
        match self.hold {
            Some(_) => self.enough(now).unwrap_or((2.0 * self.parallel).round() as u32),
            None => u32::MAX,
        }
    }
}
