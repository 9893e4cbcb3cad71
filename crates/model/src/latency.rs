//! Latencies, counted in buckets that are each 4.4% wider than the last. They are those of
//! Prometheus's native histograms at schema 4, so every figure comes from the same counts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const SCHEMA: i64 = 4;
pub const PER_OCTAVE: usize = 1 << SCHEMA;
/// From about a microsecond to twelve days. What lies outside counts as the nearest.
pub const OCTAVES: usize = 40;
/// The first bucket above one second.
const SECOND: i64 = 20 * PER_OCTAVE as i64;
/// Where each bucket of an octave ends: the powers of the sixteenth root of two.
const ENDS: [f64; PER_OCTAVE] = {
    let (mut ends, mut at) = ([1.0; PER_OCTAVE], 1);
    while at < PER_OCTAVE {
        ends[at] = ends[at - 1] * 1.044_273_782_427_413_8;
        at += 1;
    }
    ends
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bucket(pub u16);

impl Bucket {
    pub fn of(time: Duration) -> Self {
        let bits = (time.as_nanos() as u64 as f64 / 1e9).to_bits();
        let (octave, fraction) = ((bits >> 52) as i64 - 1023, bits << 12 >> 12 | 1023 << 52);
        let step = ENDS.partition_point(|end| end.to_bits() < fraction) as i64;
        let at = octave * PER_OCTAVE as i64 + step - 1 + SECOND;
        Self(at.clamp(0, (OCTAVES * PER_OCTAVE - 1) as i64) as u16)
    }

    /// As Prometheus numbers it.
    pub fn index(self) -> i64 {
        i64::from(self.0) + 1 - SECOND
    }

    /// The time that lies a share of the way through it.
    fn at(self, share: f64) -> Duration {
        let octaves = (self.index() as f64 - 1.0 + share) / PER_OCTAVE as f64;
        Duration::try_from_secs_f64(octaves.exp2()).unwrap_or(Duration::MAX)
    }
}

/// Each bucket that has calls, in order, and their number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies(pub Vec<(Bucket, u64)>);

impl Latencies {
    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sums = BTreeMap::new();
        for (bucket, count) in all.into_iter().flat_map(|one| &one.0) {
            *sums.entry(*bucket).or_default() += count;
        }
        Self(sums.into_iter().collect())
    }

    pub fn add(&mut self, other: &Self) {
        *self = Self::sum([self, other]);
    }

    /// What has been added since these were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let before = |bucket: &Bucket| {
            let found = earlier.0.binary_search_by_key(bucket, |(bucket, _)| *bucket);
            found.map_or(0, |at| earlier.0[at].1)
        };
        let added = self.0.iter().map(|(bucket, count)| (*bucket, count - before(bucket)));
        Self(added.filter(|(_, count)| *count > 0).collect())
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    /// The calls that surely took longer.
    pub fn slower_than(&self, limit: Duration) -> u64 {
        let slow = self.0.iter().filter(|(bucket, _)| *bucket > Bucket::of(limit));
        slow.map(|(_, count)| count).sum()
    }

    /// Within 2.2% of the true one. `None` if nothing was counted.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let mut left = (self.count() * percent).div_ceil(100);
        let (bucket, _) = self.0.iter().find(|(_, count)| {
            left = left.saturating_sub(*count);
            left == 0
        })?;
        Some(bucket.at(0.5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_has_the_number_that_prometheus_gives_it() {
        let index = |millis| Bucket::of(Duration::from_millis(millis)).index();
        assert_eq!([1000, 1001, 1044, 1045, 2000, 500, 325].map(index), [0, 1, 1, 2, 16, -16, -25]);
        assert_eq!(
            [Duration::ZERO, Duration::from_secs(1 << 30)].map(|it| Bucket::of(it).0),
            [0, 639]
        );
    }

    #[test]
    fn a_percentile_is_close_to_the_true_one() {
        for micros in (2..5000).chain([325_000, 455_000, 59_999_999]) {
            let time = Duration::from_micros(micros);
            let counted = Latencies(vec![(Bucket::of(time), 98), (Bucket::of(time * 9), 2)]);
            for (percent, expected) in [(50, time), (98, time), (99, time * 9)] {
                let ratio = counted.percentile(percent).unwrap().div_duration_f64(expected);
                assert!((0.978..1.0221).contains(&ratio), "{micros}: {ratio}");
            }
            assert_eq!(counted.slower_than(time), 2);
        }
        assert_eq!(Latencies::default().percentile(50), None);
    }
}
