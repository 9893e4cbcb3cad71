//! One executor, some routers and their instances, moved on a step at a time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::router::address_of;
use fissile_executor::scheduler::{
    Action, Instance, Limits, Plan, Policy, Scheduler, StartId, State,
};
use fissile_link::{Address, Closed, Failure, InstanceId, ToExecutor};
use fissile_model::{Method, ObjectName, Revision, Slots};
use fissile_router::admission::may_resend;
use fissile_router::admission::{Denial, Slot, Turn};

use crate::cluster::{Cluster, revision};
use crate::router::{Flight, Request, Router, Stream};

/// Revisions from this number on do not load.
pub const BROKEN: u64 = 1 << 32;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// What the store holds of a function.
pub struct Stored {
    pub policy: Policy,
    pub desired: Arc<Revision>,
    pub last_good: Option<Arc<Revision>>,
    /// The newest revision whose update has returned.
    pub returned: u64,
}

#[derive(Default)]
pub struct Tally {
    pub sent: u64,
    /// How long each answered request waited for its slot.
    pub waits: Vec<Duration>,
    pub denied: Vec<Denial>,
    /// Requests that were in an instance or a router when it was killed.
    pub killed: u64,
    pub sent_ahead: u64,
    pub returned: u64,
    /// Those that waited their turn in an instance when it was killed.
    pub rescued: u64,
    pub served_without_executor: u64,
    pub updates_returned: u64,
    pub starts: u32,
    pub most_starts: usize,
}

pub struct World {
    pub now: Instant,
    pub random: fastrand::Rng,
    pub step: Duration,
    /// The most that a message takes.
    pub delay: Duration,
    pub start_time: Duration,
    /// If set, requests share this many processors. Otherwise they sleep.
    pub cores: Option<u32>,
    pub limits: Limits,
    pub store: BTreeMap<ObjectName, Stored>,
    pub executor: Option<Scheduler>,
    pub routers: Vec<Router>,
    pub cluster: Cluster,
    pub tally: Tally,
    starts: Vec<(Instant, StartId, ObjectName, Arc<Revision>)>,
    /// Requests that go on running after their router has died.
    orphans: Vec<(Instant, SocketAddr)>,
    routers_made: u32,
}

impl World {
    pub fn new(seed: u64, routers: u32, limits: Limits) -> Self {
        let now = Instant::now();
        Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            step: ms(5),
            delay: Duration::ZERO,
            start_time: ms(20),
            cores: None,
            limits,
            store: BTreeMap::new(),
            executor: Some(Scheduler::new(limits, now)),
            routers: (0..routers).map(|number| Router::new(number, now)).collect(),
            cluster: Cluster::default(),
            tally: Tally::default(),
            starts: Vec::new(),
            orphans: Vec::new(),
            routers_made: routers,
        }
    }

    pub fn deploy(&mut self, name: &str, slots: Slots, policy: Policy) -> ObjectName {
        let function = ObjectName::new("default", name);
        self.store.insert(
            function.clone(),
            Stored { policy, desired: revision(1, slots), last_good: None, returned: 0 },
        );
        self.plan(&function);
        function
    }

    /// The revision's number is the ticket.
    pub fn update(&mut self, function: &ObjectName, number: u64) {
        let stored = self.store.get_mut(function).unwrap();
        stored.desired = revision(number, stored.desired.blueprint.slots);
        self.plan(function);
        self.executor
            .iter_mut()
            .for_each(|executor| executor.load(&function.clone().into(), number, self.now));
    }

    fn plan(&mut self, function: &ObjectName) {
        let (Some(executor), stored) = (&mut self.executor, &self.store[function]) else { return };
        let last_good = executor.good(function).or(stored.last_good.as_ref()).cloned();
        executor.plan(
            function,
            Plan {
                policy: stored.policy,
                desired: Ok(stored.desired.clone()),
                last_good,
                earlier_failure: None,
            },
            self.now,
        );
    }

    pub fn call(&mut self, router: usize, function: &ObjectName, method: Method, work: Duration) {
        self.tally.sent += 1;
        let least_revision = self.store[function].returned;
        self.offer(
            router,
            Request {
                function: function.clone(),
                method,
                work,
                arrived: self.now,
                least_revision,
                runs: 0,
                was_tried: false,
                was_resent: false,
            },
        );
    }

    pub fn offer_again(&mut self, router: usize, request: Request) {
        self.offer(router, Request { was_tried: true, ..request });
    }

    fn offer(&mut self, router: usize, request: Request) {
        match self.routers[router].admit(request, &self.cluster.crashed, self.now) {
            Ok(Some((request, slot))) => self.send(router, request, slot),
            Ok(None) => {}
            Err(denial) => self.tally.denied.push(denial),
        }
    }

    fn send(&mut self, router: usize, request: Request, slot: Slot) {
        let Some(process) = self.cluster.alive.get(&address_of(&slot)) else {
            let has_crashed = self.cluster.crashed.contains(&address_of(&slot));
            assert!(has_crashed, "a request went to a stopped instance");
            slot.close(Closed::Unreachable);
            drop(slot);
            return self.offer_again(router, request);
        };
        assert!(
            process.revision.0 >= request.least_revision,
            "a request saw old code after the update had returned"
        );
        self.tally.served_without_executor += u64::from(self.executor.is_none());
        self.tally.sent_ahead += u64::from(slot.turn() == Turn::Ahead);
        let mut flight = Flight { left: request.work, request, slot, sent: self.now, began: None };
        if flight.slot.turn() != Turn::Ahead {
            flight.begin(&mut self.cluster, self.now);
        }
        self.routers[router].flights.push(flight);
    }

    pub fn outstanding(&self) -> usize {
        self.routers.iter().map(|router| router.waiting.len() + router.flights.len()).sum()
    }

    pub fn run(&mut self, length: Duration, mut each_step: impl FnMut(&mut Self)) {
        let end = self.now + length;
        while self.now < end {
            each_step(self);
            self.now += self.step;
            let running =
                self.routers.iter().map(|router| router.flights.len() as u32).sum::<u32>();
            let progress =
                self.cores.map_or(self.step, |cores| self.step * cores / running.max(cores).max(1));
            (0..self.routers.len()).for_each(|router| self.step_router(router, progress));
            self.step_executor();
            for (_, address) in self.orphans.extract_if(.., |(end, _)| *end <= self.now) {
                self.cluster
                    .alive
                    .entry(address)
                    .and_modify(|p| (p.active, p.orphans) = (p.active - 1, p.orphans - 1));
            }
        }
    }

    fn step_router(&mut self, index: usize, progress: Duration) {
        let (now, router) = (self.now, &mut self.routers[index]);
        router.receive(now);
        let is_over = |flight: &mut Flight| {
            flight.left =
                flight.left.saturating_sub(flight.began.map_or(Duration::ZERO, |_| progress));
            flight.left.is_zero() || !self.cluster.alive.contains_key(&address_of(&flight.slot))
        };
        let mut again = Vec::new();
        for Flight { request, slot, sent, began, .. } in
            router.flights.extract_if(.., is_over).collect::<Vec<_>>()
        {
            self.tally.rescued += u64::from(began.is_none());
            // Only a call that was to be announced is known not to have begun.
            let is_untouched = began.is_none()
                && !request.method.is_idempotent()
                && matches!(slot.endpoint().address, Address::Unix(_));
            if let Some(process) = self.cluster.alive.get_mut(&address_of(&slot)) {
                process.active -= 1;
                self.tally.waits.push(began.unwrap() - request.arrived);
                slot.finish(now - sent, false);
            } else if is_untouched {
                again.push(request);
            } else if may_resend(request.method, &slot, request.was_resent) {
                again.push(Request { was_resent: true, ..request });
            } else {
                assert!(began.is_some(), "a call failed though it had not begun");
                self.tally.killed += 1;
            }
        }
        self.take_turns(index);
        again.into_iter().for_each(|request| self.offer_again(index, request));
        // A refused connection queues the request anew, where it may be served at once.
        while let served = self.routers[index].take_served()
            && !served.is_empty()
        {
            let (granted, denied): (Vec<_>, Vec<_>) =
                served.into_iter().partition(|(_, outcome)| outcome.is_ok());
            self.tally.denied.extend(denied.into_iter().filter_map(|(_, outcome)| outcome.err()));
            let (dead, live): (Vec<_>, Vec<_>) = granted
                .into_iter()
                .map(|(request, slot)| (request, slot.unwrap()))
                .partition(|(_, slot)| self.cluster.crashed.contains(&address_of(slot)));
            live.into_iter()
                .chain(dead)
                .for_each(|(request, slot)| self.send(index, request, slot));
        }
        self.talk(index);
    }

    fn talk(&mut self, index: usize) {
        let (now, due) = (self.now, self.arrival());
        let router = &mut self.routers[index];
        let mut messages = Vec::new();
        if router.stream.is_none() && self.executor.is_some() && now >= router.reconnect_at {
            router.stream = Some(Stream::default());
            messages.push(router.broker.hello(now));
        }
        messages.extend(router.broker.poll(now));
        let done = router.draining && router.waiting.is_empty() && router.flights.is_empty();
        if let Some(stream) = &mut router.stream {
            messages.extend(done.then_some(ToExecutor::Goodbye));
            stream.up.extend(messages.into_iter().map(|message| (due, message)));
        }
    }

    fn arrival(&mut self) -> Instant {
        self.now + self.delay.mul_f64(self.random.f64())
    }

    fn step_executor(&mut self) {
        for index in 0..self.routers.len() {
            while let Some((_, message)) = self.routers[index]
                .stream
                .as_mut()
                .and_then(|s| s.up.pop_front_if(|(due, _)| *due <= self.now))
            {
                self.hear(index, message);
            }
        }
        let Some(executor) = &mut self.executor else { return };
        for (_, id, function, revision) in
            self.starts.extract_if(.., |(ready, ..)| *ready <= self.now)
        {
            let outcome = match revision.id.0 {
                BROKEN.. => Err(Failure::new("it is broken")),
                _ => Ok(self.cluster.start(&function, &revision)),
            };
            let alike = self
                .cluster
                .alive
                .values()
                .filter(|p| p.function == function && p.revision == revision.id)
                .count();
            assert!(
                alike as u32 <= self.store[&function].policy.max,
                "{function} has too many instances"
            );
            // A function that has none does not wait for the one that makes room to drain.
            let draining =
                executor.instances().filter(|(_, it)| it.state != State::Serving).count();
            let early = if alike == 1 { draining } else { 0 };
            assert!(
                (self.cluster.alive.len() - early) as u32 <= self.limits.instances,
                "the machine has too many instances"
            );
            executor.started(&function, id, outcome, self.now);
        }
        self.advance();
    }

    fn advance(&mut self) {
        for action in
            self.executor.as_mut().map(|executor| executor.advance(self.now)).unwrap_or_default()
        {
            self.act(action);
        }
    }

    fn hear(&mut self, index: usize, message: ToExecutor) {
        if matches!(message, ToExecutor::Hello { .. }) {
            self.advance();
            self.routers[index].stream.as_mut().unwrap().greeted = true;
        }
        let (executor, id, now) =
            (self.executor.as_mut().unwrap(), &self.routers[index].id, self.now);
        match message {
            ToExecutor::Hello { holdings, .. } => executor.hello(id, &holdings, now),
            ToExecutor::NeedCapacity(report) => executor.report(id, &report, now),
            ToExecutor::Tap(reports) => {
                reports.iter().for_each(|report| executor.report(id, report, now))
            }
            ToExecutor::Tallies(_) | ToExecutor::CallStats(_) | ToExecutor::Routes(_) => {}
            ToExecutor::Goodbye => {
                executor.goodbye(id);
                self.replace_router(index);
            }
        }
    }

    fn act(&mut self, action: Action) {
        let (due, now) = (self.arrival(), self.now);
        let executor = self.executor.as_mut().unwrap();
        match action {
            Action::Start { id, function, revision } => {
                self.starts.push((now + self.start_time, id, function, revision));
                self.tally.starts += 1;
                self.tally.most_starts = self.tally.most_starts.max(self.starts.len());
            }
            Action::Cancel(cancelled) => self.starts.retain(|(_, id, ..)| *id != cancelled),
            Action::Stop { function, instance } => {
                self.cluster.stop(&instance);
                executor.ended(&function, &instance, "was stopped", now);
            }
            Action::Send(id, message) => {
                let stream = self
                    .routers
                    .iter_mut()
                    .find(|router| router.id == id)
                    .and_then(|router| router.stream.as_mut());
                stream
                    .filter(|stream| stream.greeted)
                    .into_iter()
                    .for_each(|stream| stream.down.push_back((due, message.clone())));
            }
            Action::Changed(function) => {
                self.store.get_mut(&function).unwrap().last_good = executor.good(&function).cloned()
            }
            Action::Loaded { tickets, function, outcome } => {
                let (stored, newest) =
                    (self.store.get_mut(&function).unwrap(), *tickets.last().unwrap());
                assert_eq!(outcome.is_ok(), newest < BROKEN);
                if outcome.is_ok() {
                    (stored.returned, self.tally.updates_returned) =
                        (newest, self.tally.updates_returned + 1);
                }
            }
        }
    }

    fn replace_router(&mut self, index: usize) -> Router {
        self.routers_made += 1;
        std::mem::replace(&mut self.routers[index], Router::new(self.routers_made, self.now))
    }

    pub fn break_stream(&mut self, index: usize, outage: Duration) {
        let router = &mut self.routers[index];
        router.broker.disconnected(self.now);
        if let Some(stream) = router.stream.take() {
            router.reconnect_at = self.now + outage;
            self.executor
                .iter_mut()
                .filter(|_| stream.greeted)
                .for_each(|executor| executor.disconnected(&router.id, self.now));
        }
    }

    pub fn kill_router(&mut self, index: usize) {
        self.break_stream(index, Duration::ZERO);
        let dead = self.replace_router(index);
        self.tally.killed += (dead.waiting.len() + dead.flights.len()) as u64;
        for flight in dead.flights.iter().filter(|flight| flight.began.is_some()) {
            self.cluster
                .alive
                .entry(address_of(&flight.slot))
                .and_modify(|process| process.orphans += 1);
            self.orphans.push((self.now + flight.left, address_of(&flight.slot)));
        }
    }

    pub fn kill_instance(&mut self, address: SocketAddr) {
        let process = self.cluster.alive.remove(&address).unwrap();
        self.cluster.crashed.push(address);
        self.executor.iter_mut().for_each(|executor| {
            assert!(executor.ended(&process.function, &process.id, "crashed", self.now))
        });
    }

    pub fn kill_executor(&mut self) {
        (self.executor, self.starts) = (None, Vec::new());
        (0..self.routers.len()).for_each(|index| self.break_stream(index, Duration::ZERO));
    }

    pub fn restart_executor(&mut self) {
        self.executor = Some(Scheduler::new(self.limits, self.now));
        self.store
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|function| self.plan(function));
        for (address, process) in &self.cluster.alive {
            let instance = Instance::new(
                InstanceId::clone(&process.id),
                self.cluster.endpoint(*address),
                process.revision,
                process.slots,
                self.now,
            );
            self.executor.as_mut().unwrap().adopt(&process.function, instance, self.now);
        }
    }
}
