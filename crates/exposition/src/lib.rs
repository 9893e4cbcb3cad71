//! Histograms that any thread adds to without a lock, and Prometheus's text format for them.
//!
//! With thousands of functions a scrape is over a hundred megabytes. So it is written a piece at a
//! time, by copying labels that were spelled once, and not through a library's registry.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fissile_model::ObjectName;

/// The owners of series in one piece of a scrape.
const PIECE: usize = 64;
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

    fn spelled(&self) -> &[String; N] {
        self.spelled.get_or_init(|| {
            self.micros.map(|micros| match micros {
                INFINITY => "le=\"+Inf\"} ".into(),
                _ => format!("le=\"{}\"}} ", micros as f64 / 1e6),
            })
        })
    }

    /// In seconds, estimated as `histogram_quantile` does. `None` if nothing was counted.
    pub fn quantile(&self, share: f64, counts: &[u64; N]) -> Option<f64> {
        let (rank, mut below) = (share * counts.iter().sum::<u64>() as f64, 0.0);
        for (at, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            if below + *count as f64 >= rank {
                let low = at.checked_sub(1).map_or(0, |before| self.micros[before]);
                let width = if at + 1 == N { 0 } else { self.micros[at] - low };
                return Some((low as f64 + width as f64 * (rank - below) / *count as f64) / 1e6);
            }
            below += *count as f64;
        }
        None
    }
}

/// It does not hold its scale, of which each length has only one.
pub struct Histogram<const N: usize> {
    nanos: AtomicU64,
    counts: [AtomicU64; N],
}

impl<const N: usize> Default for Histogram<N> {
    fn default() -> Self {
        Self { nanos: 0.into(), counts: std::array::from_fn(|_| 0.into()) }
    }
}

impl<const N: usize> Histogram<N> {
    pub fn record(&self, scale: &Scale<N>, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let at = scale.micros[..N - 1].partition_point(|micros| micros * 1000 < nanos);
        self.counts[at].fetch_add(1, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
    }

    pub fn counts(&self) -> [u64; N] {
        self.counts.each_ref().map(|count| count.load(Relaxed))
    }

    pub fn total(&self) -> u64 {
        self.counts().iter().sum()
    }

    pub fn add(&self, other: &Self) {
        for (own, count) in self.counts.iter().zip(other.counts()) {
            own.fetch_add(count, Relaxed);
        }
        self.nanos.fetch_add(other.nanos.load(Relaxed), Relaxed);
    }
}

/// Spells labels, each with a comma after it.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::with_capacity(128);
    for (name, value) in pairs {
        text.extend([name, "=\""]);
        match value.contains(['\\', '"', '\n']) {
            true => text += &value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"),
            false => text += value,
        }
        text += "\",";
    }
    text
}

pub fn function_labels(function: &ObjectName) -> String {
    labels(&[("function_name", &function.name), ("function_namespace", &function.namespace)])
}

/// Pieces of a scrape, each made when it is asked for.
pub type Pieces = Box<dyn Iterator<Item = String> + Send>;

pub fn joined(all: impl IntoIterator<Item = Pieces, IntoIter: Send + 'static>) -> Pieces {
    Box::new(all.into_iter().flatten())
}

/// A metric's name, type and help.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub &'static str, pub &'static str);

impl Family {
    /// `write` gives the series of one owner. A family without series is left out.
    pub fn of<T: Send + Sync + 'static>(
        self,
        owners: &Arc<[T]>,
        write: impl Fn(&T, &mut Lines) + Send + 'static,
    ) -> Pieces {
        let (Self(name, kind, help), owners) = (self, owners.clone());
        let mut heading = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        let mut room = 0;
        Box::new((0..owners.len()).step_by(PIECE).filter_map(move |start| {
            let mut lines = Lines { name, text: String::with_capacity(room) };
            owners[start..].iter().take(PIECE).for_each(|owner| write(owner, &mut lines));
            room = lines.text.len() + lines.text.len() / 8;
            lines.text.insert_str(0, &heading.take_if(|_| room > 0).unwrap_or_default());
            (room > 0).then_some(lines.text)
        }))
    }

    /// One series without labels.
    pub fn single(self, value: u64) -> Pieces {
        self.of(&Arc::from([value]), |value, lines| lines.value("", *value))
    }
}

/// The lines of one family. Labels are as [`labels`] spells them.
pub struct Lines {
    name: &'static str,
    text: String,
}

impl Lines {
    pub fn value(&mut self, labels: &str, value: u64) {
        self.line("", labels, itoa::Buffer::new().format(value));
    }

    fn line(&mut self, suffix: &str, labels: &str, value: &str) {
        match labels.strip_suffix(',') {
            Some(labels) => self.text.extend([self.name, suffix, "{", labels, "} ", value, "\n"]),
            None => self.text.extend([self.name, suffix, " ", value, "\n"]),
        }
    }

    pub fn histogram<const N: usize>(&mut self, labels: &str, scale: &Scale<N>, of: &Histogram<N>) {
        let (start, mut digits) = ([self.name, "_bucket{", labels].concat(), itoa::Buffer::new());
        let mut total = 0;
        for (bound, count) in scale.spelled().iter().zip(of.counts()) {
            total += count;
            self.text.extend([&start, bound, digits.format(total), "\n"]);
        }
        self.line("_sum", labels, &(of.nanos.load(Relaxed) as f64 / 1e9).to_string());
        self.line("_count", labels, digits.format(total));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_in_pieces_has_each_series_and_the_heading_once() {
        let owners: Arc<[u64]> = (0..4 * PIECE as u64).collect();
        let late = |at: &u64, lines: &mut Lines| {
            if *at > PIECE as u64 {
                lines.value(&labels(&[("at", &format!("\"{at}\\"))]), *at);
            }
        };
        let text: String = Family("n", "gauge", "Help.").of(&owners, late).collect();
        assert!(text.starts_with("# HELP n Help.\n# TYPE n gauge\nn{at=\"\\\"65\\\\\"} 65\n"));
        assert_eq!(text.lines().count(), 2 + 3 * PIECE - 1);
        assert_eq!(Family("n", "gauge", "Help.").of(&owners, |_, _| {}).count(), 0);
    }

    #[test]
    fn a_quantile_lies_in_the_bucket_of_its_rank() {
        let histogram = Histogram::default();
        assert_eq!(FINE.quantile(0.5, &histogram.counts()), None);
        for millis in [1; 98].into_iter().chain([120, 500_000]) {
            histogram.record(&FINE, Duration::from_millis(millis));
        }
        let at = |share| FINE.quantile(share, &histogram.counts()).unwrap();
        assert!((0.0007..=0.001).contains(&at(0.5)) && (0.1..=0.15).contains(&at(0.99)));
        assert_eq!(at(1.0), 70.0);
    }
}
