//! Has instances ready before calls move to them: those of a version that an alias is to go to, and
//! those of a function's next revision.

use std::time::{Duration, Instant};

use fissile_link::Warming;
use fissile_model::RevisionId;

use super::fleet::{Fleet, IN_USE};
use super::{Instance, Scheduler, State, Ticket};

/// Once one instance is ready, the others are waited for this long.
const PATIENCE: Duration = Duration::from_secs(20);
/// For the calls to arrive, once the instances are ready.
const HOLD: Duration = Duration::from_secs(3);

/// Instances that are kept for calls that have yet to come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reserve {
    pub instances: u32,
    /// When those who wait for them are answered all the same.
    due: Option<Instant>,
    /// Set once they have been answered.
    until: Option<Instant>,
}

impl Scheduler {
    /// Loads the desired revision now. An [`Action::Loaded`](super::Action::Loaded) with the ticket
    /// tells the outcome.
    pub fn load(&mut self, order: &Warming, ticket: Ticket, now: Instant) {
        let slots = self.fleet(&order.callee, now).slots_of_next();
        let needed = |name| self.fleets.get(name).map_or(0, |fleet| fleet.needed(slots, now));
        let moving: u32 = order.sources.iter().map(needed).sum();
        let staying = if order.sources.contains(&order.callee) { 0 } else { needed(&order.callee) };
        let share = moving.saturating_mul(order.percent).div_ceil(100);
        let wanted = order.least.max(if share > 0 { share + staying } else { 0 });
        let fleet = self.fleet(&order.callee, now);
        if wanted > 0 {
            let instances = fleet.reserve.map_or(0, |before| before.instances).max(wanted);
            fleet.reserve = Some(Reserve { instances, due: None, until: None });
        }
        fleet.rollout.retry();
        fleet.tickets.push(ticket);
    }
}

impl Fleet {
    /// The instances that it has whether or not there are requests.
    pub fn floor(&self) -> u32 {
        let reserved = self.reserve.map_or(0, |reserve| reserve.instances);
        self.policy.map_or(0, |policy| policy.min.max(reserved).min(self.most(policy)))
    }

    fn slots_of_next(&self) -> u32 {
        let revision = self.rollout.candidate().or(self.rollout.good());
        let is_known = |it: &&std::sync::Arc<fissile_model::Revision>| {
            it.blueprint.slots != fissile_model::Slots::Unlimited
                && (!it.blueprint.slots_default
                    || self.instances.iter().any(|one| one.revision == it.id))
        };
        revision.filter(is_known).map_or(u32::MAX, |it| self.nominal_slots(it))
    }

    /// The instances that its present calls would need, with so many slots each.
    fn needed(&self, slots: u32, now: Instant) -> u32 {
        let is_in_use =
            |it: &&Instance| it.in_flight() > 0 || it.answered.is_some_and(|at| now - at < IN_USE);
        (self.serving().filter(is_in_use).count() as u32)
            .max(self.demand().in_flight.div_ceil(slots))
    }

    /// Whether those who wait for its reserve may be answered.
    pub fn has_its_reserve(&mut self, now: Instant) -> bool {
        let is_whole = self.serving().count() as u32 >= self.floor();
        self.reserve
            .as_mut()
            .is_none_or(|reserve| is_whole || now >= *reserve.due.get_or_insert(now + PATIENCE))
    }

    pub fn release_reserve(&mut self, now: Instant) {
        if self.tickets.is_empty() {
            self.reserve.take_if(|reserve| now >= *reserve.until.get_or_insert(now + HOLD));
        }
    }

    /// The further instances that the candidate needs before it takes over, if it has one.
    pub fn lacking_for_takeover(&self, candidate: RevisionId, now: Instant) -> Option<u32> {
        let standby = self.standby(candidate).count() as u32;
        let needed = self.needed(self.slots_of_next(), now).max(self.floor());
        let needed = needed.min(self.policy.map_or(0, |policy| policy.max));
        (standby > 0).then(|| if self.usable() == 0 { 0 } else { needed.saturating_sub(standby) })
    }

    fn standby(&self, revision: RevisionId) -> impl Iterator<Item = &Instance> {
        self.instances
            .iter()
            .filter(move |it| it.state == State::Standby && it.revision == revision)
    }

    /// A Deployment starts with as many pods as the last one has, so it is not waited for here.
    pub fn take_over_when_warm(&mut self, now: Instant) {
        let Some(candidate) = self.rollout.candidate() else { return };
        let (id, is_pooled) = (candidate.id, !candidate.blueprint.deployed);
        let Some(lacking) = self.lacking_for_takeover(id, now) else { return };
        let is_shared = candidate.blueprint.runtime().is_some_and(|runtime| runtime.shared);
        let is_late = self.standby(id).any(|instance| now - instance.started >= PATIENCE);
        if lacking > 0 && is_pooled && !is_shared && !is_late && !self.rollout.has_failed(id) {
            return;
        }
        self.rollout.loaded(id);
        for instance in self.instances.iter_mut().filter(|it| it.state == State::Standby) {
            (instance.state, instance.active) = (State::Serving, now);
        }
    }
}
