//! The series that are not in the registry, as pieces of a scrape.

use std::sync::Arc;

use fissile_exposition::{COARSE, FINE, Family, Lines, Pieces, function_labels, joined, labels};

use crate::admission::{Target, Targets};
use crate::metrics::{Metrics, Timings, Wait};

pub(super) fn text(metrics: &Metrics, targets: &Targets) -> Pieces {
    let endpoints = targets.upstreams.gather(|(service, port), upstream| {
        let pairs =
            [("namespace", &*service.namespace), ("port", port), ("service", &service.name)];
        Some((labels(&pairs), upstream.endpoint_count() as u64))
    });
    joined([
        metrics.calls.of_functions(|function| targets.exists(function)),
        metrics.calls.of_paths(),
        timings(targets),
        metrics.ingress_calls.of_ingresses(),
        Family("fissile_ingress_endpoints", "gauge", "Addresses in use for a Service's port.")
            .of(&endpoints, |(labels, count), lines| lines.value(labels, *count)),
    ])
}

#[rustfmt::skip]
fn timings(targets: &Targets) -> Pieces {
    let used = targets.called().into_iter().map(|target| (function_labels(&target.name), target));
    let used: Arc<[(String, Arc<Target>)]> = used.collect();
    let histogram = |name, help, write: fn(&str, &Timings, &mut Lines)| {
        Family(name, "histogram", help).of(&used, move |(labels, it), lines| write(labels, it.timings(), lines))
    };
    fn waits(wait: Wait, labels: &str, timings: &Timings, lines: &mut Lines) {
        timings.waits[wait as usize].get().inspect(|times| lines.histogram(labels, &COARSE, times));
    }
    joined([
        histogram("fissile_request_seconds", "Time from a request's head to its response's, waits included.",
            |labels, it, lines| lines.histogram(labels, &FINE, &it.total)),
        histogram("fissile_function_seconds", "Time from getting a slot to the response's head.",
            |labels, it, lines| lines.histogram(labels, &COARSE, &it.function)),
        histogram("fissile_queue_seconds", "Waits for a slot while every instance was busy.",
            |labels, it, lines| waits(Wait::Queue, labels, it, lines)),
        histogram("fissile_cold_start_seconds", "Waits for a slot while there was no instance.",
            |labels, it, lines| waits(Wait::ColdStart, labels, it, lines)),
        Family("fissile_function_backlog", "gauge", "Requests that wait for a slot.")
            .of(&used, |(labels, it), lines| lines.value(labels, it.waiting() as u64)),
    ])
}
