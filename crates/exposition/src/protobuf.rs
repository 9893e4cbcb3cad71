//! Prometheus's protobuf format, with native histograms. The numbers of the fields are those of
//! `io.prometheus.client`. Series are written straight from their counters, with no message in between.

use fissile_model::latency::{Latencies, SCHEMA};
use prometheus::proto::{MetricFamily, MetricType};

use crate::Labels;

const GAUGE: u8 = 2;
const COUNTER: u8 = 3;
const HISTOGRAM: u8 = 7;
/// Empty buckets cost less than a new span, up to this many.
const LONGEST_GAP: i64 = 4;

fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value > 0x7f {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

fn number(out: &mut Vec<u8>, field: u8, value: u64) {
    out.push(field << 3);
    varint(out, value);
}

fn double(out: &mut Vec<u8>, field: u8, value: f64) {
    out.push(field << 3 | 1);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Puts the length before what `write` adds. Most lengths fit the one byte that is left for it.
fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    match out.len() - start - 1 {
        length @ ..0x80 => out[start] = length as u8,
        length => {
            varint(out, length as u64);
            let extra = out.len() - start - 1 - length;
            out[start..].rotate_right(extra);
            out.remove(start + extra);
        }
    }
}

fn message(out: &mut Vec<u8>, field: u8, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(field << 3 | 2);
    delimited(out, write);
}

fn text(out: &mut Vec<u8>, field: u8, value: &str) {
    message(out, field, |out| out.extend_from_slice(value.as_bytes()));
}

/// A family without series is left out.
pub(crate) fn family(out: &mut Vec<u8>, [name, kind, help]: [&str; 3], series: &[u8]) {
    if series.is_empty() {
        return;
    }
    let mut head = Vec::new();
    text(&mut head, 1, name);
    text(&mut head, 2, help);
    number(&mut head, 3, if kind == "histogram" { 4 } else { (kind == "gauge").into() });
    varint(out, (head.len() + series.len()) as u64);
    out.extend_from_slice(&head);
    out.extend_from_slice(series);
}

/// To Prometheus, an empty label is the same as none.
fn series(out: &mut Vec<u8>, labels: &Labels, field: u8, write: impl FnOnce(&mut Vec<u8>)) {
    message(out, 4, |out| {
        for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
            message(out, 1, |out| {
                text(out, 1, name);
                text(out, 2, value);
            });
        }
        message(out, field, write);
    });
}

pub(crate) fn value(out: &mut Vec<u8>, kind: &str, labels: &Labels, value: f64) {
    series(out, labels, if kind == "gauge" { GAUGE } else { COUNTER }, |out| double(out, 1, value));
}

pub(crate) fn histogram(out: &mut Vec<u8>, labels: &Labels, seconds: f64, of: &Latencies) {
    series(out, labels, HISTOGRAM, |out| {
        number(out, 1, of.count());
        double(out, 2, seconds);
        number(out, 5, zigzag(SCHEMA));
        let runs = || of.0.chunk_by(|(a, _), (b, _)| b.index() - a.index() <= LONGEST_GAP + 1);
        let mut span = |offset: i64, length: i64| {
            message(out, 12, |out| {
                number(out, 1, zigzag(offset));
                number(out, 2, length as u64);
            })
        };
        let mut end = 0;
        for run in runs() {
            let (first, last) = (run[0].0.index(), run[run.len() - 1].0.index());
            span(first - end, last + 1 - first);
            end = last + 1;
        }
        if of.0.is_empty() {
            // Without a span it would pass for a classic one.
            return span(0, 0);
        }
        message(out, 13, |out| {
            let mut before = 0;
            for run in runs() {
                let mut next = run[0].0.index();
                for (bucket, count) in run {
                    for count in (next..bucket.index()).map(|_| 0).chain([*count as i64]) {
                        varint(out, zigzag(count - std::mem::replace(&mut before, count)));
                    }
                    next = bucket.index() + 1;
                }
            }
        });
    });
}

/// One from a registry, whose histograms are classic.
pub(crate) fn registered(out: &mut Vec<u8>, of: &MetricFamily) {
    let (mut all, kind) = match of.get_field_type() {
        MetricType::COUNTER => (Vec::new(), "counter"),
        MetricType::HISTOGRAM => (Vec::new(), "histogram"),
        _ => (Vec::new(), "gauge"),
    };
    for one in of.get_metric() {
        let labels: Vec<_> = one.get_label().iter().map(|it| (it.name(), it.value())).collect();
        match kind {
            "counter" => value(&mut all, kind, &labels, one.get_counter().get_value()),
            "gauge" => value(&mut all, kind, &labels, one.get_gauge().get_value()),
            _ => series(&mut all, &labels, HISTOGRAM, |out| {
                let counts = one.get_histogram();
                number(out, 1, counts.get_sample_count());
                double(out, 2, counts.get_sample_sum());
                for bucket in counts.get_bucket() {
                    message(out, 3, |out| {
                        number(out, 1, bucket.cumulative_count());
                        double(out, 2, bucket.upper_bound());
                    });
                }
            }),
        }
    }
    family(out, [of.name(), kind, of.help()], &all);
}

#[cfg(test)]
mod tests {
    use fissile_model::latency::Bucket;

    use super::*;

    #[test]
    fn a_length_of_several_bytes_stands_before_its_content() {
        let mut out = vec![7];
        delimited(&mut out, |out| out.extend((0..300).map(|at| at as u8)));
        assert_eq!((&out[..5], out.len(), out[302]), (&[7, 0xac, 2, 0, 1][..], 303, 43));
    }

    #[test]
    fn near_buckets_share_a_span_and_counts_are_differences() {
        let mut out = Vec::new();
        let counts = [(319, 2), (321, 1), (339, 5)].map(|(at, count)| (Bucket(at), count));
        histogram(&mut out, &[], 0.0, &Latencies(counts.into()));
        let spans = [[0x62, 4, 8, 0, 16, 3], [0x62, 4, 8, 34, 16, 1]];
        assert!(out.ends_with(&[spans.as_flattened(), &[0x6a, 4, 4, 3, 2, 8]].concat()), "{out:?}");
    }
}
