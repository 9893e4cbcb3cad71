//! The pause before something that has failed is tried again.

use std::time::Duration;

/// Doubles with each failure. Each pause is cut by a random part of up to a quarter, so that those
/// who failed together do not come back together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    /// Nothing has failed since it was made or reset. Only a run's first failure is worth a warning.
    pub fn is_fresh(&self) -> bool {
        self.failures == 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Counts a failure, and gives the pause after it.
    pub fn pause(&mut self) -> Duration {
        let whole = self.first.saturating_mul(1 << self.failures.min(30)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        whole.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }
}

/// For calls to the store and to other parts of the platform.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_differ() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
        let pauses: Vec<_> = (0..40).map(|_| backoff.pause().as_secs_f64()).collect();
        for (pause, whole) in pauses.iter().zip([1.0, 2.0, 4.0].into_iter().chain([8.0; 37])) {
            assert!((0.75 * whole..=whole).contains(pause), "{pauses:?}");
        }
        assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
    }
}
