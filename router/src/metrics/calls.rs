//! The calls of each function, or Service, through each route.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fissile_exposition::{COARSE, Family, Histogram, Pieces, joined, labels};
use fissile_model::{Method, ObjectName};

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
    series: WeakMap<(ObjectName, String), Series>,
    paths: WeakMap<String, Traffic>,
}

/// A series, with the labels that stand before and after its method.
type Labelled = ([String; 2], Arc<Series>);

impl Calls {
    pub fn series(&self, function: &ObjectName, path: &str) -> Arc<Series> {
        self.series.get((function.clone(), path.into()), Arc::default)
    }

    pub fn traffic(&self, pattern: &str) -> Arc<Traffic> {
        self.paths.get(pattern.into(), || Traffic::new(pattern).into())
    }

    pub fn prune(&self) {
        self.series.prune();
        self.paths.prune();
    }

    pub fn of_paths(&self) -> Pieces {
        traffic::text(&self.paths)
    }

    /// A route outlasts its function, but the function's series do not.
    pub fn of_functions(&self, exists: impl Fn(&ObjectName) -> bool) -> Pieces {
        let used = self.series.gather(|(function, path), series| {
            (series.0.get().is_some() && exists(function)).then(|| {
                let (name, namespace) = (&*function.name, &*function.namespace);
                let own = [
                    ("function_name", name),
                    ("function_namespace", namespace),
                    ("function_version", ""),
                ];
                ([labels(&own), labels(&[("path", path)])], series)
            })
        });
        text(OF_FUNCTIONS, &used)
    }

    pub fn of_ingresses(&self) -> Pieces {
        let used = self.series.gather(|(ingress, service), series| {
            let own = [("ingress", &*ingress.name), ("namespace", &ingress.namespace)];
            series
                .0
                .get()
                .is_some()
                .then(|| ([labels(&own), labels(&[("service", service)])], series))
        });
        text(OF_INGRESSES, &used)
    }
}

fn text([calls, errors, times]: [Family; 3], all: &Arc<[Labelled]>) -> Pieces {
    fn cells(
        ([before, after], series): &Labelled,
        least: u16,
    ) -> impl Iterator<Item = (String, &Cell)> {
        series.cells().filter(move |cell| cell.status >= least).map(move |cell| {
            let (mut digits, method) = (itoa::Buffer::new(), cell.method.as_str());
            let code = digits.format(cell.status);
            (["code=\"", code, "\",", before, "method=\"", method, "\",", after].concat(), cell)
        })
    }
    let counts = |family: Family, least| {
        family.of(all, move |one, lines| {
            cells(one, least).for_each(|(labels, cell)| lines.value(&labels, cell.times.total()))
        })
    };
    let times = times.of(all, |one, lines| {
        cells(one, 0).for_each(|(labels, cell)| lines.histogram(&labels, &COARSE, &cell.times))
    });
    joined([counts(calls, 0), counts(errors, 400), times])
}
