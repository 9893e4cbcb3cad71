//! How often a failed call is made again, and after what pauses.

use std::time::Duration;

use crate::access::Reader;
use crate::{ObjectMeta, annotation};

pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);
/// The share of a pause that chance may take off.
const JITTER: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retries {
    /// The first call included.
    pub attempts: u32,
    pub base: Duration,
    pub cap: Duration,
    pub jitter: bool,
}

impl Retries {
    /// The pause after so many failures. `chance` is from 0 to 1.
    pub fn pause(&self, failures: u32, chance: f64) -> Duration {
        let doubled = self.base.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.cap).mul_f64(if self.jitter { 1.0 - JITTER * chance } else { 1.0 })
    }

    /// By a trigger's annotations. `count` gives the retries, and may read more of them.
    pub(crate) fn read<'a>(
        metadata: &'a ObjectMeta,
        count: impl FnOnce(&mut Reader<'a>) -> u32,
    ) -> (Self, Reader<'a>) {
        let mut reader = Reader::new(metadata, annotation::PREFIX);
        let mut pause = |name| {
            reader.parsed(name, "a duration above zero and up to 24h, such as 500ms", |text| {
                crate::parse_duration(text).filter(|it| !it.is_zero() && *it <= LONGEST_PAUSE)
            })
        };
        let (base, cap) = (pause("retry-backoff"), pause("retry-backoff-cap"));
        let base = base.unwrap_or(Duration::from_secs(1));
        let cap = cap.unwrap_or(base.max(Duration::from_secs(60)));
        (Self { attempts: count(&mut reader).saturating_add(1), base, cap, jitter: true }, reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_and_chance_only_shortens_them() {
        let retries = Retries::read(&ObjectMeta::default(), |_| 0).0;
        let seconds = |failures, chance| retries.pause(failures, chance).as_secs_f64();
        assert_eq!([1, 2, 3, 7, u32::MAX].map(|n| seconds(n, 0.0)), [1.0, 2.0, 4.0, 60.0, 60.0]);
        assert_eq!(seconds(9, 1.0), 48.0);
    }
}
