//! Each thread's idle connections to back ends.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::net::Stream;

const MOST_IDLE: usize = 1024;

thread_local! {
    /// By instance or endpoint.
    static IDLE: RefCell<HashMap<u64, Idle>> = RefCell::default();
}

pub(crate) struct Pooled {
    pub stream: Stream,
    /// Its last response was large.
    pub is_bulk: bool,
}

struct Idle {
    /// The one that was used last is last.
    connections: Vec<(Pooled, Instant)>,
    used: Instant,
}

/// One that has been idle for less than `longest`.
pub(crate) fn take(key: u64, longest: Duration, now: Instant) -> Option<Pooled> {
    IDLE.with_borrow_mut(|idle| {
        let connections = &mut idle.get_mut(&key)?.connections;
        std::iter::from_fn(|| connections.pop()).find_map(|(mut pooled, since)| {
            (now < since + longest && pooled.stream.is_quiet()).then_some(pooled)
        })
    })
}

pub(super) fn put(key: u64, pooled: Pooled, now: Instant) {
    IDLE.with_borrow_mut(|idle| {
        let idle = idle.entry(key).or_insert_with(|| Idle { connections: Vec::new(), used: now });
        idle.used = now;
        if idle.connections.len() < MOST_IDLE {
            idle.connections.push((pooled, now));
        }
    });
}

pub(crate) fn sweep(longest: Duration, now: Instant) {
    IDLE.with_borrow_mut(|all| {
        all.retain(|_, idle| {
            idle.connections.retain(|(_, since)| now < *since + longest);
            now < idle.used + longest
        });
    });
}
