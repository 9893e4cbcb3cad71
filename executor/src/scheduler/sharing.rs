//! Which router should own which slots. This only sets targets; the ledger makes it safe.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fissile_link::{RouterId, UNLIMITED};
use fissile_model::Slots;

use super::instance::Instance;

/// When there are fewer slots than routers that want one, each keeps its slot this long.
const TURN: Duration = Duration::from_millis(100);

/// One connected router's interest in a function.
#[derive(Debug)]
pub(super) struct Claim {
    pub waiting: u32,
    pub overdue: u32,
    /// The last assignment sent to it, and the last that it has reported on.
    pub sent: u64,
    pub seen: u64,
    /// When it last had an assignment, or asked for its first.
    pub since: Instant,
    pub backlog_limit: Option<u32>,
    /// It must be sent an assignment even if nothing changes.
    pub stale: bool,
}

impl Claim {
    pub fn new(now: Instant) -> Self {
        Self {
            waiting: 0,
            overdue: 0,
            sent: 0,
            seen: 0,
            since: now,
            backlog_limit: None,
            stale: false,
        }
    }
}

/// A router's standing across a function's serving instances.
struct Standing<'a> {
    router: &'a RouterId,
    claim: &'a Claim,
    owned: u32,
    /// Those of its slots that it uses, or that another router's call still occupies.
    occupied: u32,
    /// Whether its numbers take account of every slot that it was promised.
    settled: bool,
}

impl Standing<'_> {
    /// Requests for which it has no slot; negative if it has slots to spare.
    fn shortfall(&self) -> i64 {
        i64::from(self.occupied) + i64::from(self.claim.waiting) - i64::from(self.owned)
    }
}

/// Every slot always has an owner, so that routers can go on without the executor.
pub(super) fn share(instances: &mut [Instance], claims: &BTreeMap<RouterId, Claim>, now: Instant) {
    let mut open: Vec<&mut Instance> = instances.iter_mut().filter(|i| i.is_serving()).collect();
    for instance in open.iter_mut().filter(|instance| instance.slots == Slots::Unlimited) {
        for router in claims.keys() {
            instance.shares.entry(router.clone()).or_default().target = UNLIMITED;
        }
    }
    open.retain(|instance| {
        instance.slots != Slots::Unlimited && instance.unaccounted_until.is_none()
    });
    let mut standings: Vec<Standing<'_>> =
        claims.iter().map(|claim| standing(&open, claim)).collect();
    for instance in &mut open {
        hand_out(instance, &mut standings);
    }
    standings.sort_by_key(|standing| (standing.owned, standing.claim.since));
    for taker in 0..standings.len() {
        let Some((donor, count)) = recall(&standings, &standings[taker], now) else { continue };
        let moved = transfer(&mut open, standings[donor].router, standings[taker].router, count);
        standings[donor].owned -= moved;
        standings[taker].owned += moved;
        (standings[donor].settled, standings[taker].settled) = (false, false);
    }
}

fn standing<'a>(
    open: &[&mut Instance],
    (router, claim): (&'a RouterId, &'a Claim),
) -> Standing<'a> {
    let mut standing =
        Standing { router, claim, owned: 0, occupied: 0, settled: claim.seen >= claim.sent };
    for instance in open {
        let Some(share) = instance.shares.get(router) else { continue };
        let promised = share.target.saturating_sub(share.issued);
        let blocked =
            promised.min(instance.total(|other| other.in_flight.saturating_sub(other.target)));
        standing.owned = standing.owned.saturating_add(share.target);
        standing.occupied += share.in_flight.min(share.target) + blocked;
        standing.settled &= share.issued + blocked == share.target;
    }
    standing
}

/// Gives an instance's ownerless slots to the routers where requests wait, or else to all.
fn hand_out(instance: &mut Instance, standings: &mut [Standing<'_>]) {
    let mut left = instance.limit().saturating_sub(instance.total(|share| share.target));
    if left == 0 {
        return;
    }
    standings
        .sort_by_key(|standing| (standing.shortfall() <= 0, standing.owned, standing.claim.since));
    let short = standings.iter().filter(|standing| standing.shortfall() > 0).count();
    let takers = if short > 0 { short } else { standings.len() };
    for (served, standing) in standings.iter_mut().take(takers).enumerate() {
        let portion = left.div_ceil((takers - served) as u32);
        if portion > 0 {
            instance.shares.entry(standing.router.clone()).or_default().target += portion;
            (standing.owned, standing.settled) = (standing.owned.saturating_add(portion), false);
            left -= portion;
        }
    }
}

/// Whom a router where requests wait takes slots from, and how many.
fn recall(standings: &[Standing<'_>], taker: &Standing<'_>, now: Instant) -> Option<(usize, u32)> {
    if !taker.settled || taker.shortfall() <= 0 {
        return None;
    }
    let offer = |donor: &Standing<'_>| {
        let spare = u32::try_from(-donor.shortfall()).unwrap_or(0);
        let had_its_turn = taker.owned == 0 && donor.owned > 0 && now - donor.claim.since >= TURN;
        let evened = donor.owned.saturating_sub(taker.owned) / 2;
        let count = spare.div_ceil(2).max(evened.min(taker.claim.waiting)).max(had_its_turn.into());
        (spare, count)
    };
    let donors = standings.iter().enumerate();
    let donors = donors.filter(|(_, donor)| donor.settled && donor.router != taker.router);
    let (index, (_, count)) =
        donors.map(|(index, donor)| (index, offer(donor))).max_by_key(|o| o.1)?;
    (count > 0).then_some((index, count))
}

/// Moves idle slots first, and from the last instances, which routers fill last.
fn transfer(open: &mut [&mut Instance], from: &RouterId, to: &RouterId, count: u32) -> u32 {
    let mut moved = 0;
    for idle_only in [true, false] {
        for instance in open.iter_mut().rev() {
            let Some(share) = instance.shares.get_mut(from) else { continue };
            let spared = if idle_only { share.in_flight } else { 0 };
            let part = share.target.saturating_sub(spared).min(count - moved);
            if part == 0 {
                continue;
            }
            share.target -= part;
            moved += part;
            if instance.slots == Slots::Once {
                // Its owner may be using it this very moment, so it can never have another.
                instance.drain(None);
            } else {
                instance.shares.entry(to.clone()).or_default().target += part;
            }
        }
    }
    moved
}
