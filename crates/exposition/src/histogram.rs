//! Histograms that any thread adds to without a lock. Each has two sets of buckets: a few classic
//! ones, for the text format, and the fine ones of a native histogram.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fissile_model::latency::{Bucket, Latencies, OCTAVES, PER_OCTAVE};

/// The octaves that share a table of pointers.
const GROUP: usize = 8;
const MILLISECOND: u64 = 1000;
const SECOND: u64 = 1000 * MILLISECOND;
const INFINITY: u64 = u64::MAX / 1000;

/// The upper bounds of a histogram's buckets.
pub struct Scale<const N: usize> {
    micros: [u64; N],
    /// For each, the end of its line's labels.
    spelled: OnceLock<[String; N]>,
}

/// Prometheus's default buckets, extended at both ends.
#[rustfmt::skip]
pub static COARSE: Scale<19> = Scale::new([
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    SECOND, 2_500_000, 5 * SECOND, 10 * SECOND, 30 * SECOND, 60 * SECOND, INFINITY,
]);
/// Six steps in each decade, from 100 µs to 70 s.
pub static FINE: Scale<37> = Scale::new({
    let (mut all, mut at) = ([INFINITY; 37], 0);
    while at < 36 {
        all[at] = [100, 150, 200, 300, 500, 700][at % 6] * 10u64.pow(at as u32 / 6);
        at += 1;
    }
    all
});
/// For builds, and the lives of instances.
#[rustfmt::skip]
pub static LONG: Scale<10> = Scale::new([
    SECOND, 5 * SECOND, 15 * SECOND, 60 * SECOND, 180 * SECOND, 600 * SECOND, 3600 * SECOND,
    6 * 3600 * SECOND, 24 * 3600 * SECOND, INFINITY,
]);

impl<const N: usize> Scale<N> {
    const fn new(micros: [u64; N]) -> Self {
        Self { micros, spelled: OnceLock::new() }
    }

    pub(crate) fn spelled(&self) -> &[String; N] {
        self.spelled.get_or_init(|| {
            self.micros.map(|micros| match micros {
                INFINITY => "le=\"+Inf\"} ".into(),
                _ => format!("le=\"{}\"}} ", micros as f64 / 1e6),
            })
        })
    }
}

type Lazy<T, const N: usize> = [OnceLock<Box<T>>; N];
type Octave = [AtomicU64; PER_OCTAVE];

/// The fine buckets. Only the octaves that are in use take room.
#[derive(Default)]
pub struct Buckets(Lazy<Lazy<Octave, GROUP>, { OCTAVES / GROUP }>);

impl Buckets {
    pub fn record(&self, time: Duration) {
        self.add(Bucket::of(time), 1);
    }

    fn add(&self, Bucket(at): Bucket, count: u64) {
        let (octave, step) = (usize::from(at) / PER_OCTAVE, usize::from(at) % PER_OCTAVE);
        let group = self.0[octave / GROUP].get_or_init(Box::default);
        group[octave % GROUP].get_or_init(Box::default)[step].fetch_add(count, Relaxed);
    }

    pub fn read(&self) -> Latencies {
        self.gather(|count| count.load(Relaxed))
    }

    /// Leaves them empty.
    pub fn take(&self) -> Latencies {
        self.gather(|count| count.swap(0, Relaxed))
    }

    fn gather(&self, read: impl Fn(&AtomicU64) -> u64) -> Latencies {
        fn made<T>(all: &[OnceLock<Box<T>>]) -> impl Iterator<Item = (usize, &T)> {
            all.iter().enumerate().filter_map(|(at, one)| Some((at, &**one.get()?)))
        }
        let mut found = Vec::with_capacity(PER_OCTAVE);
        for (group, octaves) in made(&self.0) {
            for (octave, counts) in made(octaves) {
                let buckets = (((group * GROUP + octave) * PER_OCTAVE) as u16..).map(Bucket);
                found.extend(buckets.zip(counts.iter().map(&read)).filter(|(_, count)| *count > 0));
            }
        }
        Latencies(found)
    }
}

/// It does not hold its scale, of which each length has only one.
pub struct Histogram<const N: usize> {
    nanos: AtomicU64,
    pub fine: Buckets,
    counts: [AtomicU64; N],
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self {
            nanos: 0.into(),
            fine: Buckets::default(),
            counts: std::array::from_fn(|_| 0.into()),
        }
    }
}

impl<const N: usize> Histogram<N> {
    pub fn record(&self, scale: &Scale<N>, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let at = scale.micros[..N - 1].partition_point(|micros| micros * 1000 < nanos);
        self.counts[at].fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
        self.fine.record(time);
    }

    pub(crate) fn counts(&self) -> [u64; N] {
        self.counts.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.nanos.load(Relaxed) as f64 / 1e9
    }

    pub fn total(&self) -> u64 {
        self.counts().iter().sum()
    }

    pub fn add(&self, other: &Self) {
        for (own, count) in self.counts.iter().zip(other.counts()) {
            own.fetch_add(count, Relaxed);
        }
        other.fine.read().0.into_iter().for_each(|(bucket, count)| self.fine.add(bucket, count));
        self.nanos.fetch_add(other.nanos.load(Relaxed), Relaxed);
    }
}
