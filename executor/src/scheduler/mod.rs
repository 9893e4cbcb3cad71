//! The executor's decisions, as a state machine without I/O or a clock of its own.
//!
//! Tell it what happened; then call [`Scheduler::advance`] and carry out the actions it returns.

pub mod autoscaler;
mod fleet;
mod instance;
mod plateau;
mod processor;
mod ration;
mod rollout;
mod routers;
mod sharing;
mod warming;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_link::{self as link, Endpoint, Failure, InstanceId, RouterId, ToRouter};
use fissile_model::{ObjectName, Revision, RevisionId, callee};
use fleet::Fleet;
pub use instance::{Instance, State};
pub use processor::ProcessorUse;
use rollout::Rollout;
use routers::Presence;
use sharing::Claim;

/// How often [`Scheduler::advance`] should be called while [`Scheduler::is_busy`].
pub const TICK: Duration = Duration::from_millis(100);

pub type StartId = u64;
/// Stands for someone who waits for a function to load.
pub type Ticket = u64;

/// Bounds for the whole executor.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Loaded instances, of all functions together.
    pub instances: u32,
    /// Instances that start at the same time.
    pub starts: u32,
}

/// A function's scaling settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub min: u32,
    pub max: u32,
    /// Instances that idleness does not stop.
    pub retained: u32,
    pub idle: Duration,
    /// The longest that a withdrawn instance is waited for.
    pub time_limit: Duration,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub policy: Policy,
    pub desired: Result<Arc<Revision>, Failure>,
    /// What serves until `desired` has loaded.
    pub last_good: Option<Arc<Revision>>,
    /// Why `desired` did not load before the executor restarted.
    pub earlier_failure: Option<Failure>,
}

/// What a function's status should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub available: bool,
    pub failure: Option<Failure>,
    pub good: Option<RevisionId>,
    /// The last try to start the good revision failed.
    pub good_fails: bool,
    /// The desired revision has not loaded yet.
    pub on_trial: bool,
    pub last_fault: Option<String>,
    /// The instances that it has whether or not there are requests.
    pub floor: u32,
    /// That floor, without what is only kept for calls that are about to come.
    pub least: u32,
    /// Those of the floor that serve.
    pub ready: u32,
}

#[derive(Debug)]
pub enum Action {
    /// Answer with [`Scheduler::started`].
    Start {
        id: StartId,
        function: ObjectName,
        revision: Arc<Revision>,
    },
    Cancel(StartId),
    /// Answer with [`Scheduler::ended`].
    Stop {
        function: ObjectName,
        instance: InstanceId,
    },
    Send(RouterId, ToRouter),
    /// The function's [`Summary`] has changed.
    Changed(ObjectName),
    Loaded {
        tickets: Vec<Ticket>,
        function: ObjectName,
        outcome: Result<(), Failure>,
    },
}

#[derive(Debug)]
pub struct Scheduler {
    limits: Limits,
    fleets: BTreeMap<ObjectName, Fleet>,
    /// The fleets that are not dormant. Time costs nothing for the others.
    awake: BTreeSet<ObjectName>,
    /// The fleets that something has happened to since the last advance.
    touched: BTreeSet<ObjectName>,
    /// The fleets that wait for leave to start an instance, longest first.
    wishing: Vec<ObjectName>,
    routers: BTreeMap<RouterId, Presence>,
    actions: Vec<Action>,
    /// Numbers assignments and starts.
    sequence: u64,
    ticked: Instant,
    /// While instances cannot be replaced, none is stopped for being needless.
    pub is_cut_off: bool,
}

impl Scheduler {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            fleets: BTreeMap::new(),
            awake: BTreeSet::new(),
            touched: BTreeSet::new(),
            wishing: Vec::new(),
            routers: BTreeMap::new(),
            actions: Vec::new(),
            sequence: 0,
            ticked: now,
            is_cut_off: false,
        }
    }

    fn fleet(&mut self, function: &ObjectName, now: Instant) -> &mut Fleet {
        self.touched.insert(function.clone());
        self.fleets.entry(function.clone()).or_insert_with(|| Fleet::new(function.clone(), now))
    }

    pub fn plan(&mut self, function: &ObjectName, plan: Plan, now: Instant) {
        let fleet = self.fleet(function, now);
        fleet.policy = Some(plan.policy);
        fleet.rollout.set(plan.desired, plan.last_good, now);
        if let Some(failure) = plan.earlier_failure {
            fleet.rollout.remember(failure, now);
        }
        fleet.told = None;
    }

    /// The function is gone. Its requests in flight may finish.
    pub fn delete(&mut self, function: &ObjectName, now: Instant) {
        let fleet = self.fleet(function, now);
        let deadline = fleet.drain_deadline(now);
        fleet.instances.iter_mut().for_each(|instance| instance.drain(deadline));
        (fleet.policy, fleet.rollout, fleet.last_fault) = (None, Rollout::new(now), None);
        let starts = std::mem::take(&mut fleet.starts);
        self.actions.extend(starts.into_iter().map(|start| Action::Cancel(start.id)));
    }

    /// Takes over a running instance. Plan its function first.
    pub fn adopt(&mut self, function: &ObjectName, mut instance: Instance, now: Instant) {
        let fleet = self.fleet(function, now);
        (instance.unaccounted_until, instance.is_adopted) = (Some(now + link::GRACE), true);
        fleet.holds_until = Some(now + routers::RECONNECTING);
        fleet.rollout.loaded(instance.revision);
        fleet.instances.push(instance);
    }

    /// The same, where the last executor has told who holds its slots. Those routers count as away
    /// until they speak, and the other slots are free.
    pub fn inherit(
        &mut self,
        function: &ObjectName,
        mut instance: Instance,
        holders: &[(RouterId, u32)],
        now: Instant,
    ) {
        for (router, held) in holders.iter().cloned() {
            self.routers.entry(router.clone()).or_insert(Presence::Away(now));
            instance.shares.insert(
                router,
                instance::Share { target: held, issued: held, held, ..Default::default() },
            );
        }
        self.adopt(function, instance, now);
        self.fleet(function, now)
            .instances
            .last_mut()
            .into_iter()
            .for_each(|it| it.unaccounted_until = None);
    }

    /// Takes an instance that a Deployment has added. No router knows it yet.
    pub fn arrived(&mut self, function: &ObjectName, instance: Instance, now: Instant) {
        self.fleet(function, now).instances.push(instance);
    }

    /// Withdraws an instance that someone else has begun to end.
    pub fn leaving(&mut self, function: &ObjectName, id: &InstanceId, now: Instant) {
        let fleet = self.fleet(function, now);
        let deadline = fleet.drain_deadline(now);
        fleet
            .instances
            .iter_mut()
            .filter(|instance| instance.id == *id)
            .for_each(|instance| instance.drain(deadline));
    }

    pub fn started(
        &mut self,
        function: &ObjectName,
        id: StartId,
        outcome: Result<(InstanceId, Endpoint), Failure>,
        now: Instant,
    ) {
        let fleet = self.fleet(function, now);
        let start = fleet.starts.extract_if(.., |start| start.id == id).next();
        match (start.map(|start| start.revision), outcome) {
            (Some(revision), Ok((id, endpoint))) => {
                let mut instance =
                    Instance::new(id, endpoint, revision.id, revision.blueprint.slots, now);
                match fleet.rollout.candidate().is_some_and(|it| it.id == revision.id) {
                    true => instance.state = State::Standby,
                    false => fleet.rollout.loaded(revision.id),
                }
                fleet.instances.push(instance);
                fleet.take_over_when_warm(now);
            }
            (Some(revision), Err(failure)) => fleet.rollout.failed(revision.id, failure, now),
            // It was cancelled too late.
            (None, Ok((instance, _))) => {
                self.actions.push(Action::Stop { function: function.clone(), instance });
            }
            (None, Err(_)) => {}
        }
    }

    /// An instance is gone. Says whether that was unasked for, and so a fault.
    pub fn ended(
        &mut self,
        function: &ObjectName,
        id: &InstanceId,
        cause: &str,
        now: Instant,
    ) -> bool {
        let fleet = self.fleet(function, now);
        let Some(index) = fleet.instances.iter().position(|instance| instance.id == *id) else {
            return false;
        };
        fleet.remove(index, cause, now)
    }

    /// Has the functions that could grow measured. `measure` gets some of one's busy instances.
    pub fn measure(
        &mut self,
        measure: impl Fn(&[InstanceId]) -> Option<ProcessorUse>,
        now: Instant,
    ) {
        for function in &self.awake {
            self.fleets
                .get_mut(function)
                .into_iter()
                .for_each(|fleet| fleet.measure(&measure, now));
        }
    }

    /// Works out what follows from the events since the last call, and from the time.
    pub fn advance(&mut self, now: Instant) -> Vec<Action> {
        if now - self.ticked >= TICK {
            self.ticked = now;
            self.expire_routers(now);
            self.touched.extend(self.awake.iter().cloned());
        }
        // Rationing may drain instances, which routers must hear of at once.
        for _ in 0..2 {
            while let Some(function) = self.touched.pop_first() {
                self.step(function, now);
            }
            self.ration(now);
        }
        std::mem::take(&mut self.actions)
    }

    fn step(&mut self, function: ObjectName, now: Instant) {
        let Some(fleet) = self.fleets.get_mut(&function) else { return };
        let connected = self.routers.iter().filter(|(_, state)| **state == Presence::Connected);
        let connected = connected.map(|(router, _)| router);
        if !connected.clone().eq(fleet.claims.keys()) {
            for router in connected {
                fleet.claims.entry(router.clone()).or_insert_with(|| Claim::new(now));
            }
        }
        fleet.step(&mut self.sequence, &mut self.actions, self.is_cut_off, now);
        let summary = Some(fleet.summary());
        if fleet.policy.is_some() && fleet.told != summary {
            fleet.told = summary;
            self.actions.push(Action::Changed(function.clone()));
        }
        if !fleet.is_dormant() {
            if !self.wishing.contains(&function) && !fleet.wishes(now).is_empty() {
                self.wishing.push(function.clone());
            }
            self.awake.insert(function);
            return;
        }
        fleet.claims.clear();
        self.awake.remove(&function);
        if fleet.policy.is_none() {
            self.fleets.remove(&function);
        }
    }

    /// Whether the passing of time can lead to anything.
    pub fn is_busy(&self) -> bool {
        !self.awake.is_empty() || self.routers.values().any(|state| *state != Presence::Connected)
    }

    pub fn summary(&self, function: &ObjectName) -> Option<Summary> {
        self.fleets.get(function).map(Fleet::summary)
    }

    /// The newest revision of a function that has loaded.
    pub fn good(&self, function: &ObjectName) -> Option<&Arc<Revision>> {
        self.fleets.get(function)?.rollout.good()
    }

    /// That one, or else the one that is yet to load.
    pub fn standing(&self, function: &ObjectName) -> Option<&Arc<Revision>> {
        let rollout = &self.fleets.get(function)?.rollout;
        rollout.good().or(rollout.candidate())
    }

    /// The serving instances and the waiting requests of a function with its versions, or of all.
    pub fn load_of(&self, function: Option<&ObjectName>) -> (u32, u32) {
        let start = function.map_or(Bound::Unbounded, Bound::Included);
        let near = self.awake.range((start, Bound::Unbounded)).take_while(|it| {
            function.is_none_or(|of| it.namespace == of.namespace && it.name.starts_with(&of.name))
        });
        let names =
            near.filter(|it| function.is_none_or(|of| callee::split(&it.name).0 == of.name));
        names.filter_map(|name| self.fleets.get(name)).fold(
            (0, 0),
            |(instances, waiting), fleet| {
                (instances + fleet.serving().count() as u32, waiting + fleet.demand().waiting)
            },
        )
    }

    /// Those of a function's last good revision.
    pub fn good_instances(&self, function: &ObjectName) -> impl Iterator<Item = &Instance> {
        let good = self.good(function).map(|revision| revision.id);
        let all = self.fleets.get(function).into_iter().flat_map(|fleet| &fleet.instances);
        all.filter(move |instance| Some(instance.revision) == good)
    }

    pub fn instances(&self) -> impl Iterator<Item = (&ObjectName, &Instance)> {
        let fleets = self.awake.iter().filter_map(|function| self.fleets.get(function));
        fleets.flat_map(|fleet| fleet.instances.iter().map(|instance| (&fleet.name, instance)))
    }
}
