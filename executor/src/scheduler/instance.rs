//! One running instance, and the ledger of who owns its slots.
//!
//! Policy sets each router's *target*. Slots are *issued* towards it only as far as they are
//! free, and a slot is free only once its last owner has reported so. That is what makes limits
//! exact, whatever the policy does and however late messages come.

use std::collections::BTreeMap;
use std::time::Instant;

use fissile_link::{Endpoint, Grant, Holding, InstanceId, RouterId, UNLIMITED};
use fissile_model::{RevisionId, Slots};

#[derive(Debug)]
pub struct Instance {
    pub id: InstanceId,
    pub endpoint: Endpoint,
    pub revision: RevisionId,
    pub slots: Slots,
    pub state: State,
    pub(super) started: Instant,
    /// When a request was last in it.
    pub(super) active: Instant,
    /// When a request last ended in it.
    pub(super) answered: Option<Instant>,
    /// An adopted instance's slots may be held by routers that have not reported yet.
    pub(super) unaccounted_until: Option<Instant>,
    pub(super) is_adopted: bool,
    /// That is only because routers have traded its slots, so those that stay unclaimed are free.
    pub(super) was_lent: bool,
    /// It is being drained to make room for another function.
    pub(super) evicted: bool,
    /// It has refused a connection. How it then ends tells why.
    pub(super) refused: bool,
    pub(super) shares: BTreeMap<RouterId, Share>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Of a new revision, which takes over when it has enough instances.
    Standby,
    Serving,
    /// Withdrawn from routers. It stops when they report it idle, or at the deadline.
    Draining {
        deadline: Option<Instant>,
    },
    Stopping,
}

/// One router's part of an instance.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Share {
    pub target: u32,
    /// What the router was last told.
    pub issued: u32,
    /// The most that the router can be using, given what it has confirmed.
    pub held: u32,
    pub in_flight: u32,
    /// The assignment that last changed `issued`. Reports from before it say nothing of `held`.
    pub sequence: u64,
    pub confirmed: bool,
}

impl Instance {
    pub fn new(
        id: InstanceId,
        endpoint: Endpoint,
        revision: RevisionId,
        slots: Slots,
        now: Instant,
    ) -> Self {
        let offered = endpoint.offer.as_ref().and_then(|offer| offer.slots);
        Self {
            id,
            endpoint,
            revision,
            slots: offered.map_or(slots, Slots::Limited),
            state: State::Serving,
            started: now,
            active: now,
            answered: None,
            unaccounted_until: None,
            is_adopted: false,
            was_lent: false,
            evicted: false,
            refused: false,
            shares: BTreeMap::new(),
        }
    }

    pub(crate) fn holders(&self) -> Vec<(RouterId, u32)> {
        let held = self.shares.iter().map(|(router, share)| (router.clone(), share.held));
        held.filter(|(_, slots)| *slots > 0).collect()
    }

    pub(super) fn limit(&self) -> u32 {
        match self.slots {
            Slots::Limited(limit) => limit,
            Slots::Once => 1,
            Slots::Unlimited => UNLIMITED,
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    pub(super) fn is_leaving(&self) -> bool {
        !matches!(self.state, State::Standby | State::Serving)
    }

    pub(super) fn total(&self, part: fn(&Share) -> u32) -> u32 {
        self.shares.values().map(part).fold(0, u32::saturating_add)
    }

    pub(super) fn in_flight(&self) -> u32 {
        self.total(|share| share.in_flight)
    }

    /// An earlier deadline stands.
    pub(super) fn drain(&mut self, deadline: Option<Instant>) {
        self.shares.values_mut().for_each(|share| share.target = 0);
        self.state = match self.state {
            State::Standby | State::Serving | State::Draining { deadline: None } => {
                State::Draining { deadline }
            }
            later => later,
        };
    }

    /// Whether a draining instance may stop.
    pub(super) fn is_drained(&self, now: Instant) -> bool {
        let State::Draining { deadline } = self.state else { return false };
        let idle = self.unaccounted_until.is_none() && self.total(|share| share.held) == 0;
        idle || deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Whether every router has confirmed that it sends nothing new here.
    pub(super) fn is_withdrawn(&self) -> bool {
        let gone = |share: &Share| share.issued == 0 && (share.confirmed || share.held == 0);
        self.state == State::Stopping
            || (self.unaccounted_until.is_none() && self.shares.values().all(gone))
    }

    /// Applies what a router reports; `holding` is `None` if it no longer knows the instance.
    pub(super) fn confirm(
        &mut self,
        router: &RouterId,
        holding: Option<&Holding>,
        sequence: u64,
        now: Instant,
    ) {
        let (slots, in_flight, used) =
            holding.map_or((0, 0, false), |h| (h.slots, h.in_flight, h.used));
        let Some(share) = self.shares.get_mut(router) else { return };
        if used || in_flight > 0 || share.in_flight > 0 {
            self.active = now;
        }
        if used {
            self.answered = Some(now);
        }
        share.in_flight = in_flight;
        if sequence >= share.sequence {
            share.held = share.issued.max(slots).max(in_flight);
            share.confirmed = true;
        }
    }

    /// Takes a router's word on a new stream, where nothing that was sent before can still arrive.
    pub(super) fn restate(&mut self, router: &RouterId, holding: Option<&Holding>) {
        let slots = holding.map_or(0, |holding| holding.slots);
        let adopts = self.is_serving() && self.unaccounted_until.is_some();
        if holding.is_none() && !self.shares.contains_key(router) {
            return;
        }
        let fresh = Share { target: if adopts { slots } else { 0 }, ..Share::default() };
        let share = self.shares.entry(router.clone()).or_insert(fresh);
        (share.issued, share.sequence) = (slots, 0);
        if holding.is_some_and(|holding| holding.lent) {
            share.target = share.target.min(slots);
        }
    }

    /// Moves a router's issued slots towards its target. Says whether they changed.
    pub(super) fn issue(&mut self, router: &RouterId, sequence: u64) -> bool {
        let share = self.shares.get(router);
        if share.is_none_or(|share| share.issued == share.target && share.held >= share.issued) {
            return false;
        }
        let free = match (self.slots, self.unaccounted_until) {
            (Slots::Unlimited, _) => UNLIMITED,
            (_, Some(_)) => 0,
            _ => self.limit().saturating_sub(self.total(|share| share.held)),
        };
        let Some(share) = self.shares.get_mut(router) else { return false };
        let issued = share.target.min(share.held.saturating_add(free));
        if issued == share.issued {
            return false;
        }
        *share =
            Share { issued, held: share.held.max(issued), sequence, confirmed: false, ..*share };
        true
    }

    pub(super) fn grant(&self, router: &RouterId) -> Option<Grant> {
        let slots = self.shares.get(router)?.issued;
        let (instance, endpoint, once) =
            (self.id.clone(), self.endpoint.clone(), self.slots == Slots::Once);
        (slots > 0).then_some(Grant { instance, endpoint, slots, once, adopted: self.is_adopted })
    }
}
