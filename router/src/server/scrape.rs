//! The series that are not in the registry, as pieces of a scrape.

use std::sync::Arc;

use fissile_exposition::{COARSE, FINE, Family, Labels, Pieces, Series, function_labels, joined};
use fissile_model::ObjectName;

use crate::admission::{Target, Targets};
use crate::metrics::{Metrics, Timings, Wait};

pub(super) fn pieces(metrics: &Metrics, targets: &Targets) -> Pieces {
    let endpoints = targets.upstreams.gather(|key, it| Some((key.clone(), it.endpoint_count())));
    let called: Arc<[_]> = targets.called().into();
    joined([
        metrics.calls.of_functions(|function| targets.is_measured(function)),
        metrics.calls.of_paths(),
        timings(&called),
        failures(metrics, &called),
        metrics.ingress_calls.of_ingresses(),
        Family("fissile_ingress_endpoints", "gauge", "Addresses in use for a Service's port.").of(
            &endpoints,
            |((service, port), count), out| {
                let ObjectName { namespace, name } = service;
                out.value(
                    &[("namespace", namespace), ("port", port), ("service", name)],
                    *count as u64,
                )
            },
        ),
    ])
}

fn failures(metrics: &Metrics, called: &[Arc<Target>]) -> Pieces {
    let (owners, others) =
        (called.iter().cloned().map(Some).chain([None]), metrics.failures.clone());
    let family = Family(
        "fission_invocation_failures_total",
        "counter",
        "Requests that the platform failed.",
    );
    family.of(&owners.collect(), move |owner, out| match owner {
        Some(target) => target.timings().failures.write(&target.name, out),
        None => others.write(&ObjectName::new("", ""), out),
    })
}

#[rustfmt::skip]
fn timings(called: &Arc<[Arc<Target>]>) -> Pieces {
    let histogram = |name, help, write: fn(&Labels, &Timings, &mut Series)| {
        Family(name, "histogram", help).of(called, move |it, out| write(&function_labels(&it.name), it.timings(), out))
    };
    fn waits(wait: Wait, labels: &Labels, timings: &Timings, out: &mut Series) {
        timings.waits[wait as usize].get().inspect(|times| out.histogram(labels, &COARSE, times));
    }
    joined([
        histogram("fissile_request_seconds", "Time from a request's head to its response's, waits included.",
            |labels, it, out| out.histogram(labels, &FINE, &it.total)),
        histogram("fissile_function_seconds", "Time from getting a slot to the response's head.",
            |labels, it, out| out.histogram(labels, &COARSE, &it.function)),
        histogram("fissile_queue_seconds", "Waits for a slot while every instance was busy.",
            |labels, it, out| waits(Wait::Queue, labels, it, out)),
        histogram("fissile_cold_start_seconds", "Waits for a slot while there was no instance.",
            |labels, it, out| waits(Wait::ColdStart, labels, it, out)),
        Family("fissile_function_backlog", "gauge", "Requests that wait for a slot.")
            .of(called, |it, out| out.value(&function_labels(&it.name), it.waiting() as u64)),
    ])
}
