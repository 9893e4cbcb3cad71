//! How many calls may be sent ahead to an instance with one slot, to wait their turn there.
//!
//! An instance earns that by quick calls while others wait. Then the allowance follows the wait, as
//! TCP's window does: what would wait longer stays in the router's queue, for any instance to take.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// It takes this many calls in a row, each within this time.
const PROOF: u32 = 16;
const QUICK: Duration = Duration::from_millis(2);
/// What a call in turn may take, with its wait.
const LONGEST_TURN: Duration = Duration::from_millis(5);
const MOST_AHEAD: u32 = 255;

/// Whether a call may be sent ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ahead {
    /// Nor may any be sent ahead behind it.
    Never,
    /// It cannot be sent again, so only where a crash leaves no doubt whether it had begun.
    IfAnnounced,
    Always,
}

/// How a call has its slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Alone,
    /// The slot was free, and others may follow.
    First,
    Ahead,
}

/// Threads may overwrite each other's changes, which only slows its steps down.
#[derive(Default)]
pub(super) struct Allowance(AtomicU32);

impl Allowance {
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed).saturating_sub(PROOF)
    }

    /// For a call that was answered `time` after it was sent.
    pub fn record(&self, turn: Turn, time: Duration, others_wait: impl Fn() -> bool) {
        let before = self.0.load(Relaxed);
        let now = match turn {
            Turn::Alone if time >= QUICK || (before == 0 && !others_wait()) => 0,
            Turn::First | Turn::Ahead if time >= LONGEST_TURN => before.saturating_sub(2),
            _ => (before + 1).min(PROOF + MOST_AHEAD),
        };
        if now != before {
            self.0.store(now, Relaxed);
        }
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}
