//! Fission's `http_requests_*`: all that the public listeners answer, by the route's pattern.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fissile_exposition::{COARSE, Family, Histogram, Pieces, joined, labels};
use fissile_model::Method;

use super::{Series, WeakMap};

pub(crate) struct Traffic {
    pub pattern: Box<str>,
    pub answers: Series,
    in_flight: [AtomicU32; Method::NAMED.len() + 1],
}

impl Traffic {
    pub(super) fn new(pattern: &str) -> Self {
        Self { pattern: pattern.into(), answers: Series::default(), in_flight: Default::default() }
    }

    pub fn enter(&self, method: Method) {
        self.in_flight[method as usize].fetch_add(1, Relaxed);
    }

    pub fn leave(&self, method: Method) {
        self.in_flight[method as usize].fetch_sub(1, Relaxed);
    }

    /// Those that it has seen, each with its requests in flight.
    fn methods(&self) -> impl Iterator<Item = (Method, u32)> {
        let all = Method::NAMED.into_iter().chain([Method::Other]);
        all.map(|method| (method, self.in_flight[method as usize].load(Relaxed))).filter(
            |(method, count)| *count > 0 || self.answers.cells().any(|it| it.method == *method),
        )
    }
}

pub(super) fn text(paths: &WeakMap<String, Traffic>) -> Pieces {
    let used: Arc<[_]> = paths.gather(|path, traffic| {
        let is_used = traffic.methods().next().is_some();
        is_used.then(|| (labels(&[("path", path)]), traffic))
    });
    let with = |method: Method, path: &str| ["method=\"", method.as_str(), "\",", path].concat();
    let total = Family("http_requests_total", "counter", "Requests, by the pattern of their path.");
    let times =
        Family("http_requests_duration_seconds", "histogram", "Time to their response's head.");
    let in_flight = Family("http_requests_in_flight", "gauge", "Those that have not ended.");
    joined([
        total.of(&used, move |(path, traffic), lines| {
            for cell in traffic.answers.cells() {
                let labels = format!("code=\"{}\",{}", cell.status, with(cell.method, path));
                lines.value(&labels, cell.times.total());
            }
        }),
        times.of(&used, move |(path, traffic), lines| {
            for (method, _) in traffic.methods() {
                let (sum, cells) = (Histogram::default(), traffic.answers.cells());
                cells.filter(|cell| cell.method == method).for_each(|cell| sum.add(&cell.times));
                lines.histogram(&with(method, path), &COARSE, &sum);
            }
        }),
        in_flight.of(&used, move |(path, traffic), lines| {
            traffic
                .methods()
                .for_each(|(method, count)| lines.value(&with(method, path), count.into()))
        }),
    ])
}
