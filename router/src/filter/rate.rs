//! A rate for each client, by the generic cell rate algorithm: all that is kept of a client is when
//! its requests so far would have been over, had they come at the rate.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use fissile_model::access::Rate;
use parking_lot::Mutex;

/// Further clients share one allowance, until those that are within their rate have been forgotten.
const MOST_CLIENTS: usize = 65_536;
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Limiter {
    interval: Duration,
    tolerance: Duration,
    clients: Mutex<Clients>,
}

#[derive(Default)]
struct Clients {
    /// `None` stands for all whom the table has no room for.
    due: HashMap<Option<IpAddr>, Instant>,
    swept: Option<Instant>,
}

impl Limiter {
    pub fn new(rate: &Rate) -> Self {
        let interval = Duration::from_secs(rate.seconds.into()) / rate.requests;
        Self { interval, tolerance: interval * rate.burst, clients: Mutex::default() }
    }

    /// The error is how long the client should wait.
    pub fn take(&self, client: Option<IpAddr>, now: Instant) -> Result<(), Duration> {
        let Clients { due, swept } = &mut *self.clients.lock();
        if swept.is_none_or(|then| now >= then + SWEEP) {
            due.retain(|_, due| *due > now);
            due.shrink_to(2 * due.len() + 8);
            *swept = Some(now);
        }
        let client = client
            .map(subscriber)
            .filter(|one| due.len() < MOST_CLIENTS || due.contains_key(&Some(*one)));
        let due = due.entry(client).or_insert(now);
        let ahead = due.saturating_duration_since(now);
        if ahead > self.tolerance {
            return Err(ahead - self.tolerance);
        }
        *due = now + ahead + self.interval;
        Ok(())
    }
}

/// Whoever has one IPv6 address has its whole /64.
fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_its_burst_and_then_its_rate_whatever_others_do() {
        let (limiter, start) =
            (Limiter::new(&Rate { requests: 10, seconds: 1, burst: 5 }), Instant::now());
        let admitted = |client: &str, millis: u64| {
            let now = start + Duration::from_millis(millis);
            (0..100).filter(|_| limiter.take(client.parse().ok(), now).is_ok()).count()
        };
        assert_eq!([0, 50, 100, 400].map(|at| admitted("10.0.0.1", at)), [6, 0, 1, 3]);
        assert_eq!(admitted("10.0.0.2", 400), 6);
        assert_eq!((admitted("2001:db8::1", 400), admitted("2001:db8::2", 400)), (6, 0));
        assert_eq!(admitted("10.0.0.1", 5000), 6);
    }
}
