//! One port of a Service: its endpoints, and the choice among them. Nothing limits their requests,
//! so nothing waits for a slot.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

/// How long an endpoint that took no connection is passed over, at least.
const SHUN: Duration = Duration::from_secs(2);
/// A Service, its endpoints and its Ingress come by separate watches. So for this long after an
/// upstream was made or emptied, a request waits for an endpoint.
const SETTLING: Duration = Duration::from_secs(2);
/// The endpoints that one choice compares.
const WINDOW: usize = 16;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

fn millis(at: Instant) -> u64 {
    at.saturating_duration_since(*EPOCH).as_millis() as u64
}

pub(crate) struct Upstream {
    endpoints: ArcSwap<Vec<Arc<Endpoint>>>,
    turn: AtomicUsize,
    settled: AtomicU64,
}

struct Endpoint {
    address: SocketAddr,
    /// The name that it was resolved from, for TLS.
    name: Option<Arc<str>>,
    key: u64,
    /// What an affinity cookie calls it, on every router.
    tag: u64,
    in_flight: AtomicU32,
    /// Zero while it takes connections.
    shunned_until: AtomicU64,
}

/// One request in an endpoint.
pub(crate) struct EndpointSlot(Arc<Endpoint>);

impl Upstream {
    pub fn new() -> Self {
        LazyLock::force(&EPOCH);
        let settled = millis(Instant::now() + SETTLING).into();
        Self { endpoints: ArcSwap::default(), turn: fastrand::usize(..).into(), settled }
    }

    /// An endpoint that stays keeps its count of requests and its idle connections.
    pub fn set(
        &self,
        addresses: &[SocketAddr],
        name: Option<&str>,
        tag: impl Fn(SocketAddr) -> u64,
    ) {
        let before = self.endpoints.load();
        let known: foldhash::HashMap<_, _> = before.iter().map(|one| (one.address, one)).collect();
        let endpoint = |&address: &SocketAddr| match known.get(&address) {
            Some(&known) if known.name.as_deref() == name => known.clone(),
            _ => Arc::new(Endpoint {
                name: name.map(Arc::from),
                key: super::instance::next_key(),
                tag: tag(address),
                in_flight: 0.into(),
                shunned_until: 0.into(),
                address,
            }),
        };
        if addresses.is_empty() && !before.is_empty() {
            self.settled.store(millis(Instant::now() + SETTLING), Relaxed);
        }
        self.endpoints.store(Arc::new(addresses.iter().map(endpoint).collect()));
    }

    pub fn endpoint_count(&self) -> usize {
        self.endpoints.load().len()
    }

    pub fn has(&self, tag: u64) -> bool {
        self.endpoints.load().iter().any(|endpoint| endpoint.tag == tag)
    }

    pub fn is_settling(&self, now: Instant) -> bool {
        self.endpoints.load().is_empty() && millis(now) < self.settled.load(Relaxed)
    }

    /// The `wanted` endpoint, or else the least loaded. A `first` attempt takes a shunned one if
    /// there is no other, so that a Service which is back is used at once.
    pub fn acquire(&self, wanted: Option<u64>, first: bool, now: Instant) -> Option<EndpointSlot> {
        let endpoints = self.endpoints.load();
        let is_open = |endpoint: &&Arc<Endpoint>| match endpoint.shunned_until.load(Relaxed) {
            0 => true,
            until => millis(now) >= until,
        };
        let least_loaded = || {
            let start = match endpoints.len() {
                0 | 1 => 0,
                count => self.turn.fetch_add(1, Relaxed) % count,
            };
            let mut in_turn = endpoints[start..].iter().chain(&endpoints[..start]);
            let open = in_turn.clone().filter(is_open).take(WINDOW);
            open.min_by_key(|one| one.in_flight.load(Relaxed)).or(in_turn.next().filter(|_| first))
        };
        let kept =
            wanted.and_then(|tag| endpoints.iter().filter(is_open).find(|one| one.tag == tag));
        let chosen = kept.or_else(least_loaded)?;
        chosen.in_flight.fetch_add(1, Relaxed);
        Some(EndpointSlot(chosen.clone()))
    }
}

impl EndpointSlot {
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    pub fn key(&self) -> u64 {
        self.0.key
    }

    pub fn tag(&self) -> u64 {
        self.0.tag
    }

    /// One that drops packets is passed over for five times as long as it took to find that out.
    pub fn shun(&self, lost: Duration) {
        self.0.shunned_until.store(millis(Instant::now() + SHUN.max(5 * lost)), Relaxed);
    }
}

impl Drop for EndpointSlot {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream(ports: &[u16]) -> Upstream {
        let (upstream, address) = (Upstream::new(), |port: &u16| ([10, 0, 0, 1], *port).into());
        upstream.set(&ports.iter().map(address).collect::<Vec<_>>(), None, |at| at.port().into());
        upstream
    }

    #[test]
    fn a_busy_endpoint_is_passed_over_and_idle_ones_take_turns() {
        let (upstream, now) = (upstream(&[1, 2, 3]), Instant::now());
        let _busy = upstream.acquire(Some(2), true, now).unwrap();
        let chosen: Vec<_> =
            (0..6).map(|_| upstream.acquire(None, true, now).unwrap().tag()).collect();
        assert!(chosen.contains(&1) && chosen.contains(&3) && !chosen.contains(&2), "{chosen:?}");
    }

    #[test]
    fn a_shunned_endpoint_is_a_last_resort_until_its_time_is_over() {
        let (upstream, now) = (upstream(&[1, 2]), Instant::now());
        upstream.acquire(Some(1), true, now).unwrap().shun(Duration::ZERO);
        assert_eq!(upstream.acquire(Some(1), true, now).unwrap().tag(), 2);
        upstream.acquire(None, true, now).unwrap().shun(SHUN);
        assert!(
            upstream.acquire(None, false, now).is_none()
                && upstream.acquire(None, true, now).is_some()
        );
        assert_eq!(upstream.acquire(Some(2), false, now + 2 * SHUN).unwrap().tag(), 1);
    }
}
