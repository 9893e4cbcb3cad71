//! One function's instances: which to stop, how many to start, and what to tell routers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_link::{Assignment, Closed, Failure, InstanceId, Report, RouterId, ToRouter};
use fissile_model::{ObjectName, Revision, RevisionId, Slots};

use super::autoscaler::{Autoscaler, Demand};
use super::instance::{Instance, Share, State};
use super::processor::{Processor, ProcessorUse};
use super::rollout::Rollout;
use super::sharing::{self, Claim};
use super::warming::Reserve;
use super::{Action, Policy, StartId, Summary, Ticket};

/// Watches lag behind each other, so a router may learn of a function first, and the executor of a
/// function before its package. What stays unknown for this long is missing.
const UNKNOWN: Duration = Duration::from_secs(3);
/// No instance is idle sooner, because routers report only every 100 ms.
const LEAST_IDLE: Duration = Duration::from_millis(250);
/// An instance that answered within this time is in use.
pub(super) const IN_USE: Duration = Duration::from_secs(1);
/// An instance that dies this young is replaced only after as long again, unless requests wait.
const CRASH_LOOP: Duration = Duration::from_secs(3);

/// So many of a function's instances stand for all in a measurement.
const MEASURED: usize = 4;

#[derive(Debug)]
pub(super) struct Start {
    pub id: StartId,
    pub revision: Arc<Revision>,
    pub began: Instant,
}

#[derive(Debug)]
pub(super) struct Fleet {
    pub name: ObjectName,
    /// `None` while the executor does not know the function, though a router may.
    pub policy: Option<Policy>,
    pub rollout: Rollout,
    pub instances: Vec<Instance>,
    pub starts: Vec<Start>,
    /// One for each connected router, while the fleet is awake.
    pub claims: BTreeMap<RouterId, Claim>,
    pub tickets: Vec<Ticket>,
    pub reserve: Option<Reserve>,
    pub autoscaler: Autoscaler,
    processor: Processor,
    pub last_fault: Option<String>,
    pub told: Option<Summary>,
    rest_until: Option<Instant>,
    /// After an adoption, requests wait for slots to change hands, and more instances would not help.
    pub holds_until: Option<Instant>,
    /// Its last step found every slot in its place.
    settled: bool,
}

impl Fleet {
    pub fn new(name: ObjectName, now: Instant) -> Self {
        Self {
            name,
            policy: None,
            rollout: Rollout::new(now),
            instances: Vec::new(),
            starts: Vec::new(),
            claims: BTreeMap::new(),
            tickets: Vec::new(),
            reserve: None,
            autoscaler: Autoscaler::new(now),
            processor: Processor::default(),
            last_fault: None,
            told: None,
            rest_until: None,
            holds_until: None,
            settled: false,
        }
    }

    /// Whether nothing can happen to it until something is asked of it.
    pub fn is_dormant(&self) -> bool {
        let can_run = self.rollout.good().or(self.rollout.candidate()).is_some();
        let standing = (can_run && self.floor() > 0) || self.reserve.is_some();
        let wanted = || standing || !self.tickets.is_empty() || self.demand().waiting > 0;
        self.instances.is_empty() && self.starts.is_empty() && !wanted()
    }

    pub fn demand(&self) -> Demand {
        Demand {
            in_flight: self.serving().map(Instance::in_flight).sum(),
            waiting: self.claims.values().map(|claim| claim.waiting).sum(),
            overdue: self.claims.values().map(|claim| claim.overdue).sum(),
        }
    }

    pub fn serving(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.is_serving())
    }

    /// Serving instances with a slot that a connected router has, or can be given.
    pub fn usable(&self) -> u32 {
        let usable = |instance: &&Instance| {
            let ownerless = || instance.total(|share| share.target) < instance.limit();
            let mut owners = instance.shares.iter().filter(|(_, share)| share.target > 0);
            instance.slots == Slots::Unlimited
                || owners.any(|(router, _)| self.claims.contains_key(router))
                || (ownerless() && instance.unaccounted_until.is_none())
        };
        self.serving().filter(usable).count() as u32
    }

    fn starting(&self, revision: RevisionId) -> u32 {
        self.starts.iter().filter(|start| start.revision.id == revision).count() as u32
    }

    pub fn drain_deadline(&self, now: Instant) -> Option<Instant> {
        Some(now + self.policy.map_or(Duration::ZERO, |policy| policy.time_limit))
    }

    /// Whether a report only counts calls, so that what follows from it can wait for the next tick.
    pub fn is_routine(&self, report: &Report) -> bool {
        let is_open = report.holdings.iter().all(|holding| holding.closed.is_none());
        let is_calm = self.settled && self.tickets.is_empty() && !self.instances.is_empty();
        is_calm && report.partial && report.waiting == 0 && is_open
    }

    pub fn apply(&mut self, router: &RouterId, report: &Report, now: Instant) {
        let claim = self.claims.entry(router.clone()).or_insert_with(|| Claim::new(now));
        (claim.waiting, claim.overdue, claim.seen) =
            (report.waiting, report.overdue, report.sequence);
        self.autoscaler.record(report.calls, Duration::from_micros(report.busy_micros), now);
        let deadline = self.drain_deadline(now);
        for instance in &mut self.instances {
            let holding = report.holdings.iter().find(|holding| holding.instance == instance.id);
            if holding.is_some() || !report.partial {
                instance.confirm(router, holding, report.sequence, now);
            }
            let Some(closed) = holding.and_then(|holding| holding.closed) else { continue };
            let fault = match closed {
                Closed::Spent => None,
                Closed::Unreachable => Some("refused a connection"),
                Closed::Stuck => Some("did not answer within the function's time limit"),
            };
            if let Some(fault) = fault.filter(|_| instance.is_serving()) {
                self.last_fault = Some(format!("instance {} {fault}", instance.id));
                instance.refused = closed == Closed::Unreachable;
            }
            instance.drain(fault.and(deadline));
        }
    }

    pub fn measure(
        &mut self,
        measure: impl Fn(&[InstanceId]) -> Option<ProcessorUse>,
        now: Instant,
    ) {
        let (demand, serving) = (self.demand(), self.serving().count() as u32);
        if demand.waiting == 0 && demand.in_flight <= serving {
            return;
        }
        let is_busy = |instance: &&Instance| demand.waiting > 0 || instance.in_flight() > 0;
        let busy: Vec<_> =
            self.serving().filter(is_busy).take(MEASURED).map(|it| it.id.clone()).collect();
        if let Some(used) = measure(&busy) {
            self.processor.observe(used, self.autoscaler.turn_around(now), now);
        }
    }

    /// Removes an instance that has ended, and says whether that was unasked for.
    pub fn remove(&mut self, index: usize, cause: &str, now: Instant) -> bool {
        let instance = self.instances.remove(index);
        for (router, claim) in &mut self.claims {
            claim.stale |= instance.grant(router).is_some();
        }
        // A router may notice a death before the back end does, and so have it stopped.
        let was_stopped = instance.state == State::Stopping;
        let fault = !was_stopped || instance.refused;
        if fault {
            let first = if was_stopped { "refused a connection, and " } else { "" };
            self.last_fault = Some(format!("instance {} {first}{cause}", instance.id));
            self.rest_until = (now - instance.started < CRASH_LOOP).then(|| now + CRASH_LOOP);
        }
        fault
    }

    /// Does all that is due but for starting instances, which the scheduler rations.
    pub fn step(
        &mut self,
        sequence: &mut u64,
        actions: &mut Vec<Action>,
        keeps_all: bool,
        now: Instant,
    ) {
        self.autoscaler.observe(self.demand(), self.usable(), now);
        self.take_over_when_warm(now);
        self.retire_outdated(actions, now);
        self.answer_tickets(actions, now);
        self.release_reserve(now);
        if !keeps_all {
            self.retire_needless(now);
        }
        self.settled = self.is_settled();
        if !self.settled {
            sharing::share(&mut self.instances, &self.claims, now);
            self.assign(sequence, actions, now);
        }
        for instance in self.instances.iter_mut().filter(|instance| instance.is_drained(now)) {
            instance.state = State::Stopping;
            actions
                .push(Action::Stop { function: self.name.clone(), instance: instance.id.clone() });
        }
        self.refuse(actions, now);
    }

    /// Whether no slot has to move and no router has to be told anything, as is usually so.
    fn is_settled(&self) -> bool {
        let is_shared_out = |instance: &Instance| {
            let is_issued = |share: &Share| share.target > 0 && share.issued == share.target;
            instance.is_serving()
                && instance.shares.values().all(is_issued)
                && match instance.slots {
                    Slots::Unlimited => instance.shares.keys().eq(self.claims.keys()),
                    _ => instance.total(|share| share.target) == instance.limit(),
                }
        };
        self.claims.values().all(|claim| claim.waiting == 0 && !claim.stale)
            && self.instances.iter().all(is_shared_out)
    }

    fn retire_outdated(&mut self, actions: &mut Vec<Action>, now: Instant) {
        let (good, deadline) = (self.rollout.good_id(), self.drain_deadline(now));
        let current = [good, self.rollout.candidate().map(|candidate| candidate.id)];
        let outdated =
            self.starts.extract_if(.., |start| !current.contains(&Some(start.revision.id)));
        actions.extend(outdated.map(|start| Action::Cancel(start.id)));
        for instance in &mut self.instances {
            if let Some(until) = instance.unaccounted_until {
                let limited = instance.slots != Slots::Unlimited;
                let accounted = limited && instance.total(|share| share.held) >= instance.limit();
                if accounted || now >= until {
                    instance.unaccounted_until = None;
                    if limited && !accounted && !instance.was_lent {
                        instance.drain(deadline);
                    }
                }
            }
            if Some(instance.revision) != current[usize::from(instance.state == State::Standby)] {
                instance.drain(deadline);
            }
        }
    }

    /// An update is done when its revision serves and no router can still choose an older one.
    fn answer_tickets(&mut self, actions: &mut Vec<Action>, now: Instant) {
        let good = self.rollout.good_id();
        let (current, old): (Vec<_>, Vec<_>) =
            self.instances.iter().partition(|i| Some(i.revision) == good);
        let loaded = self.rollout.candidate().is_none() && !current.is_empty();
        let outcome = match self.rollout.failure() {
            Some(failure) => Err(failure.clone()),
            None if loaded && old.iter().all(|instance| instance.is_withdrawn()) => Ok(()),
            None => return,
        };
        if outcome.is_err() {
            self.reserve = None;
        }
        if !self.tickets.is_empty() && self.has_its_reserve(now) {
            actions.push(Action::Loaded {
                tickets: std::mem::take(&mut self.tickets),
                function: self.name.clone(),
                outcome,
            });
        }
    }

    /// These drains have no deadline: a request that slipped in has its own.
    fn retire_needless(&mut self, now: Instant) {
        let (Some(policy), demand) = (self.policy, self.demand()) else { return };
        let is_idle = |instance: &Instance| {
            let watched = || instance.shares.keys().all(|router| self.claims.contains_key(router));
            let rested = now - instance.active >= policy.idle.max(LEAST_IDLE);
            rested && demand.waiting == 0 && instance.in_flight() == 0 && watched()
        };
        if self.is_deployed() {
            if self.floor() == 0 && self.tickets.is_empty() && self.serving().all(is_idle) {
                self.instances.iter_mut().for_each(|instance| instance.drain(None));
            }
            return;
        }
        let in_use = |instance: &Instance| instance.answered.is_some_and(|at| now - at < IN_USE);
        let slots_each = self.rollout.good().map_or(1, |good| self.nominal_slots(good));
        let count = self.serving().filter(|instance| in_use(instance)).count() as u32;
        let mut surplus = self.autoscaler.surplus(count, slots_each, demand, now);
        let mut serving = self.serving().count() as u32;
        let (most, retained) = (self.most(policy), policy.retained.max(self.floor()));
        for instance in self.instances.iter_mut().rev().filter(|instance| instance.is_serving()) {
            let spare = surplus > 0 && in_use(instance);
            let needless =
                serving > retained && self.tickets.is_empty() && (spare || is_idle(instance));
            if needless || serving > most {
                instance.drain(None);
                serving -= 1;
                surplus -= u32::from(spare);
            }
        }
    }

    /// Such a function is taken only from no instance to one, and back. Its HPA does the rest.
    pub fn is_deployed(&self) -> bool {
        self.rollout.good().is_some_and(|good| good.blueprint.deployed)
    }

    pub fn most(&self, policy: Policy) -> u32 {
        let runtime = self.rollout.good().and_then(|good| good.blueprint.runtime());
        if runtime.is_some_and(|runtime| runtime.shared) { 1 } else { policy.max }
    }

    fn assign(&mut self, sequence: &mut u64, actions: &mut Vec<Action>, now: Instant) {
        let full =
            self.policy.is_some_and(|policy| self.serving().count() as u32 >= self.most(policy));
        for (router, claim) in &mut self.claims {
            let mut changed = std::mem::take(&mut claim.stale);
            for instance in &mut self.instances {
                changed |= instance.issue(router, *sequence + 1);
            }
            let grants = || self.instances.iter().filter_map(|instance| instance.grant(router));
            if changed {
                claim.since = now;
            }
            if claim.waiting > 0 {
                let slots = grants().map(|grant| grant.slots).fold(0, u32::saturating_add);
                // A router between turns keeps the limit that it has.
                let limit = match slots {
                    0 => claim.backlog_limit,
                    _ => Some(self.autoscaler.backlog_limit(slots, now)),
                };
                let limit = limit.filter(|_| full);
                changed |= std::mem::replace(&mut claim.backlog_limit, limit) != limit;
            }
            if changed {
                *sequence += 1;
                claim.sent = *sequence;
                let (function, grants, backlog_limit) =
                    (self.name.clone(), grants().collect(), claim.backlog_limit);
                let assignment =
                    Assignment { function, sequence: *sequence, grants, backlog_limit };
                actions.push(Action::Send(router.clone(), ToRouter::Assign(assignment)));
            }
        }
        for instance in &mut self.instances {
            instance.shares.retain(|_, share| share.target > 0 || share.held > 0);
        }
    }

    fn refuse(&mut self, actions: &mut Vec<Action>, now: Instant) {
        let is_judged = self.rollout.is_resolved() || self.rollout.has_stood(UNKNOWN, now);
        let hopeless = is_judged && self.starts.is_empty() && self.serving().next().is_none();
        let Some(failure) = self.rollout.refusal(now).filter(|_| hopeless) else { return };
        for (router, claim) in self.claims.iter_mut().filter(|(_, claim)| claim.waiting > 0) {
            (claim.waiting, claim.overdue) = (0, 0);
            let refusal =
                ToRouter::Refuse { function: self.name.clone(), failure: Failure::clone(failure) };
            actions.push(Action::Send(router.clone(), refusal));
        }
    }

    /// The revisions that it would start now, one entry for each instance.
    pub fn wishes(&self, now: Instant) -> Vec<Arc<Revision>> {
        let Some(policy) = self.policy else { return Vec::new() };
        let (rollout, demand, usable) = (&self.rollout, self.demand(), self.usable());
        let mut wishes = Vec::new();
        if let Some(candidate) = rollout.candidate() {
            let asked = !self.tickets.is_empty() || (usable == 0 && demand.waiting > 0);
            let called = self.serving().any(|i| i.answered.is_some_and(|at| now - at < IN_USE));
            let running = if rollout.has_failed(candidate.id) { called } else { usable > 0 };
            let due = asked || (rollout.has_settled(now) && (running || usable < policy.min));
            // One start finds out whether it loads.
            let lacking = self.lacking_for_takeover(candidate.id, now).unwrap_or(due.into());
            if rollout.may_start(candidate.id, now) {
                let count = lacking.saturating_sub(self.starting(candidate.id));
                wishes.extend(std::iter::repeat_n(candidate.clone(), count as usize));
            }
            if usable == 0 && rollout.candidate_has_head_start(now) {
                return wishes;
            }
        }
        if let Some(good) = rollout.good().filter(|good| rollout.may_start(good.id, now)) {
            wishes.extend(std::iter::repeat_n(
                good.clone(),
                self.lacking(good, policy, now) as usize,
            ));
        }
        wishes
    }

    fn lacking(&self, good: &Revision, policy: Policy, now: Instant) -> u32 {
        let (usable, starting, mut demand) = (self.usable(), self.starting(good.id), self.demand());
        let slots = good.blueprint.slots;
        if slots == Slots::Unlimited {
            // Nothing queues in the router, so the queue is taken to be in the instances.
            demand.waiting += demand.in_flight.saturating_sub(usable);
            demand.in_flight = demand.in_flight.min(usable);
        }
        let for_traffic = match slots {
            _ if demand.waiting == 0 => 0,
            _ if self.holds_until > Some(now) && self.serving().next().is_some() => 0,
            Slots::Once => demand.waiting.saturating_sub(usable + starting),
            _ => {
                let needed =
                    self.autoscaler.slots_needed(demand, now).div_ceil(self.nominal_slots(good));
                let needed = needed.min(self.processor.enough(now).unwrap_or(u32::MAX));
                let allowance = self.autoscaler.allowance(usable, starting);
                needed.saturating_sub(usable + starting).min(allowance)
            }
        };
        let resting = self.rest_until.is_some_and(|until| now < until);
        let asked = !self.tickets.is_empty() && self.rollout.candidate().is_none();
        let floor = if resting { 0 } else { self.floor() }.max(asked.into());
        let lacking =
            for_traffic.max(floor.saturating_sub(self.serving().count() as u32 + starting));
        if self.is_deployed() {
            return u32::from(lacking > 0 && starting == 0 && self.serving().next().is_none());
        }
        // One start at a time finds out whether a revision that failed has recovered.
        let probe =
            if self.rollout.has_failed(good.id) { 1_u32.saturating_sub(starting) } else { lacking };
        // Instances that are on their way out count too: they still run.
        let alive =
            self.instances.iter().filter(|instance| instance.revision == good.id).count() as u32;
        lacking.min(probe).min(self.most(policy).saturating_sub(alive + starting))
    }

    pub fn summary(&self) -> Summary {
        Summary {
            available: self.serving().next().is_some(),
            failure: self.rollout.failure().cloned(),
            good: self.rollout.good_id(),
            good_fails: self.rollout.good_id().is_some_and(|id| self.rollout.has_failed(id)),
            on_trial: self.rollout.candidate().is_some(),
            last_fault: self.last_fault.clone(),
            floor: self.floor(),
            least: self.policy.map_or(0, |policy| policy.min.min(self.floor())),
            ready: self.floor().min(self.serving().count() as u32),
        }
    }

    /// The slots that the autoscaler counts for one instance. An app says how many as it loads.
    pub fn nominal_slots(&self, revision: &Revision) -> u32 {
        let loaded = self.instances.iter().find(|instance| instance.revision == revision.id);
        match loaded.map_or(revision.blueprint.slots, |instance| instance.slots) {
            Slots::Limited(slots) => slots,
            Slots::Once | Slots::Unlimited => 1,
        }
    }
}
