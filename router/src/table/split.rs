//! Which of a route's back ends gets a request: the one that it is pinned to, or the one whose turn
//! it is.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use fissile_model::ingress::{CanaryRule, HeaderMatch};

use crate::message::Request;

/// 2³² divided by the golden ratio. Its multiples fill the circle more evenly than any others,
/// so every run of requests is split close to the weights.
const GOLDEN_STEP: u32 = 0x9e37_79b9;

pub(crate) struct Split {
    /// For each back end, the sum of its weight and those before it.
    upto: Box<[u64]>,
    /// All threads share it, so their number makes no difference.
    turn: AtomicU32,
    pins: Pins,
}

pub(crate) enum Pins {
    /// A value that is a function's name chooses it. Any other keeps its bearer on one side.
    Functions { header: Option<String>, cookie: Option<String>, names: Vec<String> },
    /// The second back end is the canary.
    Canary(CanaryRule),
}

impl Split {
    pub fn new(weights: impl Iterator<Item = u32>, pins: Pins) -> Self {
        let sums = weights.scan(0, |sum, weight| {
            *sum += u64::from(weight);
            Some(*sum)
        });
        Self { upto: sums.collect(), turn: fastrand::u32(..).into(), pins }
    }

    /// The share of a back end that is missing goes to the others, by their weights.
    pub fn choose(&self, request: &Request<'_>, exists: impl Fn(&usize) -> bool) -> usize {
        let chosen = self.pinned(request).filter(&exists).unwrap_or_else(|| self.next());
        if exists(&chosen) {
            return chosen;
        }
        let others = || (0..self.upto.len()).filter(&exists);
        let total: u64 = others().map(|at| self.weight(at)).sum();
        let mut point = fastrand::u64(..total.max(1));
        let is_its =
            |at: &usize| point.checked_sub(self.weight(*at)).map(|left| point = left).is_none();
        others().find(is_its).unwrap_or(chosen)
    }

    pub fn pinned(&self, request: &Request<'_>) -> Option<usize> {
        let either =
            |value: &[u8]| [&b"never"[..], b"always"].iter().position(|word| *word == value);
        match &self.pins {
            Pins::Functions { header, cookie, names } => {
                let header = header.as_ref().and_then(|name| request.header(name));
                let value = header.or_else(|| request.cookie(cookie.as_ref()?));
                let value = value.filter(|value| !value.is_empty())?;
                let named = names.iter().position(|name| name.as_bytes() == value);
                Some(named.unwrap_or_else(|| self.at(scatter(value))))
            }
            Pins::Canary(CanaryRule { header, cookie, .. }) => {
                let by_header =
                    header.as_ref().and_then(|(name, rule)| match (rule, request.header(name)?) {
                        (HeaderMatch::AlwaysOrNever, value) => either(value),
                        (HeaderMatch::Value(wanted), value) => {
                            (wanted.as_bytes() == value).then_some(1)
                        }
                        (HeaderMatch::Pattern(pattern), value) => {
                            pattern.is_match(value).then_some(1)
                        }
                    });
                by_header.or_else(|| either(request.cookie(cookie.as_ref()?)?))
            }
        }
    }

    pub fn weight(&self, backend: usize) -> u64 {
        self.upto[backend] - backend.checked_sub(1).map_or(0, |before| self.upto[before])
    }

    pub fn next(&self) -> usize {
        self.at(self.turn.fetch_add(GOLDEN_STEP, Relaxed))
    }

    fn at(&self, point: u32) -> usize {
        let point = (u128::from(point) * u128::from(self.upto[self.upto.len() - 1])) >> 32;
        self.upto.partition_point(|upto| u128::from(*upto) <= point)
    }
}

/// It must be the same on every router and in every release.
fn scatter(value: &[u8]) -> u32 {
    let digest = ring::digest::digest(&ring::digest::SHA256, value);
    digest.as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes)
}
