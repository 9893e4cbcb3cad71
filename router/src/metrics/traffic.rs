//! Fission's `http_requests_*`: all that the public listeners answer, by the route's pattern.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fissile_exposition::{COARSE, Family, Histogram, Pieces, joined};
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

    fn labels(&self, method: Method) -> [(&str, &str); 2] {
        [("method", method.as_str()), ("path", &self.pattern)]
    }

    /// Those that it has seen, each with its requests in flight.
    fn methods(&self) -> impl Iterator<Item = (Method, u32)> {
        let all = Method::NAMED.into_iter().chain([Method::Other]);
        all.map(|method| (method, self.in_flight[method as usize].load(Relaxed))).filter(
            |(method, count)| *count > 0 || self.answers.cells().any(|it| it.method == *method),
        )
    }
}

pub(super) fn pieces(paths: &WeakMap<String, Traffic>) -> Pieces {
    let used: Arc<[_]> = paths.gather(|_, it| Some(it).filter(|it| it.methods().next().is_some()));
    let total = Family("http_requests_total", "counter", "Requests, by the pattern of their path.");
    let times =
        Family("http_requests_duration_seconds", "histogram", "Time to their response's head.");
    let in_flight = Family("http_requests_in_flight", "gauge", "Those that have not ended.");
    joined([
        total.of(&used, |traffic, out| {
            for cell in traffic.answers.cells() {
                let ([method, path], mut digits) =
                    (traffic.labels(cell.method), itoa::Buffer::new());
                out.value(
                    &[("code", digits.format(cell.status)), method, path],
                    cell.times.total(),
                );
            }
        }),
        times.of(&used, |traffic, out| {
            for (method, _) in traffic.methods() {
                let cells = || traffic.answers.cells().filter(|cell| cell.method == method);
                if let (Some(only), None) = (cells().next(), cells().nth(1)) {
                    out.histogram(&traffic.labels(method), &COARSE, &only.times);
                    continue;
                }
                let sum = Histogram::default();
                cells().for_each(|cell| sum.add(&cell.times));
                out.histogram(&traffic.labels(method), &COARSE, &sum);
            }
        }),
        in_flight.of(&used, |traffic, out| {
            traffic
                .methods()
                .for_each(|(method, count)| out.value(&traffic.labels(method), count.into()))
        }),
    ])
}
