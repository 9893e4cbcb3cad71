//! Prometheus's text format, with classic histograms.

use crate::{Family, Histogram, Labels, Scale};

fn put<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

pub(crate) fn heading(Family(name, kind, help): Family) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

/// Each has a comma after it.
fn spell(out: &mut Vec<u8>, labels: &Labels) {
    for (name, value) in labels {
        match value.bytes().any(|byte| b"\\\"\n".contains(&byte)) {
            true => {
                let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                put(out, [name, "=\"", &value, "\","]);
            }
            false => put(out, [name, "=\"", value, "\","]),
        }
    }
}

pub(crate) fn line(out: &mut Vec<u8>, name: [&str; 2], labels: &Labels, value: &str) {
    put(out, name);
    if !labels.is_empty() {
        out.push(b'{');
        spell(out, labels);
        out.pop();
        out.push(b'}');
    }
    put(out, [" ", value, "\n"]);
}

pub(crate) fn histogram<const N: usize>(
    out: &mut Vec<u8>,
    name: &str,
    labels: &Labels,
    (scale, of): (&Scale<N>, &Histogram<N>),
) {
    let (mut start, mut digits, mut total) = (Vec::with_capacity(256), itoa::Buffer::new(), 0);
    put(&mut start, [name, "_bucket{"]);
    spell(&mut start, labels);
    for (bound, count) in scale.spelled().iter().zip(of.counts()) {
        total += count;
        out.extend_from_slice(&start);
        put(out, [bound, digits.format(total), "\n"]);
    }
    line(out, [name, "_sum"], labels, &of.seconds().to_string());
    line(out, [name, "_count"], labels, digits.format(total));
}
