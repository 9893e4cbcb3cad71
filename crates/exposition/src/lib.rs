//! Histograms, and a scrape in either of Prometheus's formats.
//!
//! With thousands of functions a scrape in text is over a hundred megabytes. So it is written a piece
//! at a time, straight from the counters, and not through a library's registry.

mod histogram;
mod protobuf;
mod text;

use std::collections::VecDeque;
use std::sync::Arc;

use fissile_model::ObjectName;
pub use histogram::{Buckets, COARSE, FINE, Histogram, LONG, Scale};
use prometheus::{Encoder, Registry, TextEncoder};

/// The owners of series in one piece of a scrape.
const PIECE: usize = 64;
const PROTOBUF: &str = "application/vnd.google.protobuf";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text,
    Protobuf,
}

impl Format {
    /// The one that an `Accept` header prefers.
    pub fn for_accept(accept: &str) -> Self {
        let (mut chosen, mut best) = (Self::Text, 0.0);
        for offer in accept.split(',').map(|offer| offer.replace(' ', "")) {
            let weight = offer.split(';').find_map(|part| part.strip_prefix("q=")?.parse().ok());
            if let weight = weight.unwrap_or(1.0_f32)
                && weight > best
            {
                let is_ours = offer.starts_with(PROTOBUF) && offer.contains("encoding=delimited");
                (chosen, best) = (if is_ours { Self::Protobuf } else { Self::Text }, weight);
            }
        }
        chosen
    }

    pub fn media_type(self) -> String {
        match self {
            Self::Text => prometheus::TEXT_FORMAT.into(),
            Self::Protobuf => {
                format!("{PROTOBUF}; proto=io.prometheus.client.MetricFamily; encoding=delimited")
            }
        }
    }
}

/// Names with their values.
pub type Labels<'a> = [(&'a str, &'a str)];

/// A function's name and namespace and, for one of its versions, that.
pub struct FunctionLabels<'a>([(&'a str, &'a str); 3]);

pub fn function_labels(callee: &ObjectName) -> FunctionLabels<'_> {
    let (name, version) = fissile_model::callee::split(&callee.name);
    let version = ("function_version", version.unwrap_or_default());
    FunctionLabels([("function_name", name), ("function_namespace", &callee.namespace), version])
}

impl<'a> std::ops::Deref for FunctionLabels<'a> {
    type Target = Labels<'a>;

    fn deref(&self) -> &Labels<'a> {
        &self.0[..if self.0[2].1.is_empty() { 2 } else { 3 }]
    }
}

/// Adds a piece, and says whether it has more.
type Write = Box<dyn FnMut(Format, &mut Vec<u8>) -> bool + Send>;

struct Writer {
    write: Write,
    /// The address of the list that it goes through, or 0.
    owners: usize,
}

/// Pieces of a scrape, each made when it is asked for.
#[derive(Default)]
pub struct Pieces(VecDeque<Writer>);

impl Pieces {
    fn new(
        owners: usize,
        write: impl FnMut(Format, &mut Vec<u8>) -> bool + Send + 'static,
    ) -> Self {
        Self([Writer { write: Box::new(write), owners }].into())
    }

    pub fn of_registry(registry: Registry) -> Self {
        Self::new(0, move |format, out| {
            let families = registry.gather();
            match format {
                Format::Text => drop(TextEncoder::new().encode(&families, out)),
                Format::Protobuf => families.iter().for_each(|it| protobuf::registered(out, it)),
            }
            false
        })
    }

    /// False if there was none left.
    pub fn write_next(&mut self, format: Format, out: &mut Vec<u8>) -> bool {
        let Some(first) = self.0.front() else { return false };
        // A family in protobuf is gathered before it is written. So those of one list take turns,
        // and all but the first find its counters in the processor's cache.
        let is_alike = |it: &&Writer| it.owners == first.owners && it.owners != 0;
        let together = match format {
            Format::Text => 1,
            Format::Protobuf => self.0.iter().take_while(is_alike).count().max(1),
        };
        let mut has_more = false;
        self.0.range_mut(..together).for_each(|it| has_more |= (it.write)(format, out));
        if !has_more {
            self.0.drain(..together);
        }
        true
    }
}

pub fn joined(all: impl IntoIterator<Item = Pieces>) -> Pieces {
    Pieces(all.into_iter().flat_map(|pieces| pieces.0).collect())
}

/// A metric's name, type and help.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub &'static str, pub &'static str);

impl Family {
    /// `write` gives the series of one owner. A family without series is left out.
    pub fn of<T: Send + Sync + 'static>(
        self,
        owners: &Arc<[T]>,
        write: impl Fn(&T, &mut Series) + Send + 'static,
    ) -> Pieces {
        let (owners, mut done, mut has_heading) = (owners.clone(), 0, false);
        let mut gathered = Vec::new();
        Pieces::new(owners.as_ptr().addr(), move |format, out| {
            let (start, end) = (out.len(), owners.len().min(done + PIECE));
            let to = if format == Format::Text { &mut *out } else { &mut gathered };
            let mut series = Series { family: self, format, out: to };
            let piece = &owners[std::mem::replace(&mut done, end)..end];
            piece.iter().for_each(|owner| write(owner, &mut series));
            // There a family is one message, which starts with its length.
            if format == Format::Protobuf {
                if end == piece.len() {
                    gathered.reserve(gathered.len() * (owners.len() / PIECE + 1));
                }
                if end == owners.len() {
                    protobuf::family(out, [self.0, self.1, self.2], &gathered);
                }
                return end < owners.len();
            }
            if out.len() > start && !std::mem::replace(&mut has_heading, true) {
                out.splice(start..start, text::heading(self).into_bytes());
            }
            end < owners.len()
        })
    }

    /// One series without labels.
    pub fn single(self, value: u64) -> Pieces {
        self.of(&Arc::from([value]), |value, series| series.value(&[], *value))
    }
}

/// Takes the series of one family.
pub struct Series<'a> {
    family: Family,
    format: Format,
    out: &'a mut Vec<u8>,
}

impl Series<'_> {
    pub fn value(&mut self, labels: &Labels, value: u64) {
        let Family(name, kind, _) = self.family;
        match self.format {
            Format::Text => {
                text::line(self.out, [name, ""], labels, itoa::Buffer::new().format(value))
            }
            Format::Protobuf => protobuf::value(self.out, kind, labels, value as f64),
        }
    }

    pub fn histogram<const N: usize>(
        &mut self,
        labels: &Labels,
        scale: &Scale<N>,
        of: &Histogram<N>,
    ) {
        match self.format {
            Format::Text => text::histogram(self.out, self.family.0, labels, (scale, of)),
            Format::Protobuf => {
                protobuf::histogram(self.out, labels, of.seconds(), &of.fine.read())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(mut pieces: Pieces) -> String {
        let mut out = Vec::new();
        while pieces.write_next(Format::Text, &mut out) {}
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_scrape_in_pieces_has_each_series_and_the_heading_once() {
        let owners: Arc<[u64]> = (0..4 * PIECE as u64).collect();
        let late = |at: &u64, series: &mut Series| {
            if *at > PIECE as u64 {
                series.value(&[("at", &format!("\"{at}\\"))], *at);
            }
        };
        let text = text_of(Family("n", "gauge", "Help.").of(&owners, late));
        assert!(text.starts_with("# HELP n Help.\n# TYPE n gauge\nn{at=\"\\\"65\\\\\"} 65\n"));
        assert_eq!(text.lines().count(), 2 + 3 * PIECE - 1);
        assert_eq!(text_of(Family("n", "gauge", "Help.").of(&owners, |_, _| {})), "");
    }

    #[test]
    fn families_that_take_turns_come_out_as_each_would_alone() {
        let owners: Arc<[u64]> = (0..3 * PIECE as u64 + 1).collect();
        let family = |name| {
            let write = |at: &u64, out: &mut Series| out.value(&[("at", &at.to_string())], *at);
            Family(name, "gauge", "Help.").of(&owners, write)
        };
        let bytes = |mut pieces: Pieces| {
            let mut out = Vec::new();
            while pieces.write_next(Format::Protobuf, &mut out) {}
            out
        };
        let alone = ["a", "b"].map(|name| bytes(family(name))).concat();
        assert!(alone.len() > 6 * PIECE * 16);
        assert_eq!(bytes(joined(["a", "b"].map(family))), alone);
    }

    #[test]
    fn protobuf_is_only_for_those_who_prefer_it() {
        let ours = format!("{PROTOBUF};proto=io.prometheus.client.MetricFamily;encoding=delimited");
        for (accept, expected) in [
            (format!("{ours};q=0.6,text/plain;version=0.0.4;q=0.3,*/*;q=0.2"), Format::Protobuf),
            (format!("text/plain;q=0.5, {ours};q=0.4"), Format::Text),
            (format!("{ours};q=0"), Format::Text),
            (String::new(), Format::Text),
        ] {
            assert_eq!(Format::for_accept(&accept), expected, "{accept}");
        }
    }
}
