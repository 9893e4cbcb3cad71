//! W3C trace context: which trace a request is in, and whether this router records it.

use crate::message::{Request, random};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Trace {
    pub(super) id: u128,
    /// The caller's span, or 0.
    pub(super) parent: u64,
    /// The router's span. Those inside it have the numbers that follow.
    pub(super) span: u64,
    pub is_recorded: bool,
}

impl Trace {
    /// `ratio` is `None` if no spans are exported.
    pub(super) fn of(request: &Request<'_>, ratio: Option<f64>) -> Option<Self> {
        let mut given =
            request.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("traceparent"));
        let parent = given.next().filter(|_| given.next().is_none()).and_then(|it| parse(it.value));
        let fresh = || u128::from_le_bytes(random());
        let (id, parent, is_sampled) = match parent {
            Some(parent) => parent,
            None => (fastrand::f64() < ratio?).then(|| (fresh().max(1), 0, true))?,
        };
        let span = (fresh() as u64).clamp(1, u64::MAX - 2);
        Some(Self { id, parent, span, is_recorded: is_sampled && ratio.is_some() })
    }

    pub fn id(&self) -> String {
        format!("{:032x}", self.id)
    }

    pub(super) fn call_span(&self) -> u64 {
        self.span + 1
    }

    pub(super) fn wait_span(&self) -> u64 {
        self.span + 2
    }

    /// Whether the header of the request is replaced by [`Self::header`]. The state of a trace that
    /// could not be read does not belong to a new one.
    pub fn replaces(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("traceparent")
            || (self.parent == 0 && name.eq_ignore_ascii_case("tracestate"))
    }

    /// The back end's `traceparent`.
    pub fn header(&self) -> String {
        format!("00-{:032x}-{:016x}-01", self.id, self.call_span())
    }
}

/// The trace, the parent, and whether it is sampled.
fn parse(value: &[u8]) -> Option<(u128, u64, bool)> {
    let mut parts = str::from_utf8(value).ok()?.split('-');
    let mut number = |digits: usize| {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts.next().filter(|part| part.len() == digits && part.bytes().all(is_hex))?;
        u128::from_str_radix(part, 16).ok()
    };
    let (version, id, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    // A later version may have more fields.
    let is_whole = version != 0xff && (version > 0 || parts.next().is_none());
    (is_whole && id != 0 && parent != 0).then_some((id, parent as u64, flags & 1 == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_parent_is_followed() {
        let (id, span) = (format!("{:032x}", 0xab), format!("{:016x}", 7));
        for (text, expected) in [
            (format!("00-{id}-{span}-01"), Some((0xab, 7, true))),
            (format!("00-{id}-{span}-02"), Some((0xab, 7, false))),
            (format!("01-{id}-{span}-01-more"), Some((0xab, 7, true))),
            (format!("00-{id}-{span}-01-more"), None),
            (format!("ff-{id}-{span}-01"), None),
            (format!("00-{}-{span}-01", id.to_uppercase()), None),
            (format!("00-{id}-{:016x}-01", 0), None),
            (format!("00-{id}-{span}"), None),
        ] {
            assert_eq!(parse(text.as_bytes()), expected, "{text}");
        }
    }
}
