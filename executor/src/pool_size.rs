//! The size of a pool that has no `poolsize`: the most cold starts seen in one second of the
//! last minute, within bounds.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SMALLEST: u32 = 2;
const LARGEST: u32 = 16;
const BUCKET: Duration = Duration::from_secs(1);
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct PoolSize {
    /// When each bucket opened, and its cold starts.
    buckets: VecDeque<(Instant, u32)>,
}

impl PoolSize {
    pub(crate) fn record_start(&mut self, now: Instant) {
        self.buckets.retain(|(opened, _)| now - *opened < MEMORY);
        match self.buckets.back_mut() {
            Some((opened, starts)) if now - *opened < BUCKET => *starts += 1,
            _ => self.buckets.push_back((now, 1)),
        }
    }

    pub(crate) fn get(&self, now: Instant) -> u32 {
        let recent = self.buckets.iter().filter(|(opened, _)| now - *opened < MEMORY);
        recent.map(|(_, starts)| *starts).max().unwrap_or(0).clamp(SMALLEST, LARGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_follows_bursts_within_bounds_and_shrinks_again() {
        let (mut size, start) = (PoolSize::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(size.get(at(0)), SMALLEST);
        (0..100).for_each(|_| size.record_start(at(0)));
        (0..7).for_each(|_| size.record_start(at(30)));
        assert_eq!([31, 61, 91].map(|time| size.get(at(time))), [LARGEST, 7, SMALLEST]);
    }
}
