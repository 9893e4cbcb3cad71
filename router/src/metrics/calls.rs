//! The calls of each function, or Service, through each route.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fissile_exposition::{COARSE, Family, Histogram, Pieces, joined};
use fissile_model::{Method, ObjectName, callee};

use super::{Traffic, WeakMap, traffic};

#[rustfmt::skip]
const OF_FUNCTIONS: [Family; 3] = [
    Family("fission_function_calls_total", "counter", "Calls of functions."),
    Family("fission_function_errors_total", "counter", "Calls that ended with status 400 or more."),
    Family("fission_function_overhead_seconds", "histogram", "Time from a request's head to its response's."),
];
#[rustfmt::skip]
const OF_INGRESSES: [Family; 3] = [
    Family("fissile_ingress_requests_total", "counter", "Requests for Ingresses' Services."),
    Family("fissile_ingress_errors_total", "counter", "Those that ended with status 400 or more."),
    Family("fissile_ingress_request_seconds", "histogram", "Time from such a request's head to its response's."),
];

/// A list that only grows, with a cell for each method and status that has occurred.
#[derive(Default)]
pub(crate) struct Series(OnceLock<Box<Cell>>);

pub(super) struct Cell {
    pub method: Method,
    pub status: u16,
    pub times: Histogram<19>,
    rest: Series,
}

impl Series {
    pub fn record(&self, method: Method, status: u16, latency: Duration) {
        let new = || {
            Box::new(Cell { method, status, times: Histogram::default(), rest: Self::default() })
        };
        let mut cell = self.0.get_or_init(new);
        while (cell.method, cell.status) != (method, status) {
            cell = cell.rest.0.get_or_init(new);
        }
        cell.times.record(&COARSE, latency);
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &Cell> {
        std::iter::successors(self.0.get(), |cell| cell.rest.0.get()).map(Box::as_ref)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Calls {
    series: WeakMap<Key, Series>,
    paths: WeakMap<String, Traffic>,
}

/// A function with a path, or an Ingress with a Service.
type Key = Arc<(ObjectName, String)>;
/// The labels of one, with its status and its method.
type Labeller<const N: usize> =
    for<'a> fn(&'a Key, &'a str, &'a str) -> [(&'static str, &'a str); N];

impl Calls {
    pub fn series(&self, function: &ObjectName, path: &str) -> Arc<Series> {
        self.series.get(Arc::new((function.clone(), path.into())), Arc::default)
    }

    pub fn traffic(&self, pattern: &str) -> Arc<Traffic> {
        self.paths.get(pattern.into(), || Traffic::new(pattern).into())
    }

    pub fn prune(&self) {
        self.series.prune();
        self.paths.prune();
    }

    pub fn of_paths(&self) -> Pieces {
        traffic::pieces(&self.paths)
    }

    /// A route outlasts its function, but the function's series do not.
    pub fn of_functions(&self, exists: impl Fn(&ObjectName) -> bool) -> Pieces {
        self.pieces(OF_FUNCTIONS, exists, |key, code, method| {
            let (name, version) = callee::split(&key.0.name);
            [
                ("code", code),
                ("function_name", name),
                ("function_namespace", &key.0.namespace),
                ("function_version", version.unwrap_or_default()),
                ("method", method),
                ("path", &key.1),
            ]
        })
    }

    pub fn of_ingresses(&self) -> Pieces {
        self.pieces(
            OF_INGRESSES,
            |_| true,
            |key, code, method| {
                [
                    ("code", code),
                    ("ingress", &key.0.name),
                    ("namespace", &key.0.namespace),
                    ("method", method),
                    ("service", &key.1),
                ]
            },
        )
    }

    fn pieces<const N: usize>(
        &self,
        [calls, errors, times]: [Family; 3],
        exists: impl Fn(&ObjectName) -> bool,
        labels: Labeller<N>,
    ) -> Pieces {
        let used = self.series.gather(|key, series| {
            (series.0.get().is_some() && exists(&key.0)).then(|| (key.clone(), series))
        });
        let of = |family: Family, least: u16, is_count: bool| {
            family.of(&used, move |(key, series), out| {
                for Cell { method, status, times, .. } in
                    series.cells().filter(|it| it.status >= least)
                {
                    let mut digits = itoa::Buffer::new();
                    let labels = labels(key, digits.format(*status), method.as_str());
                    match is_count {
                        true => out.value(&labels, times.total()),
                        false => out.histogram(&labels, &COARSE, times),
                    }
                }
            })
        };
        joined([of(calls, 0, true), of(errors, 400, true), of(times, 0, false)])
    }
}
