//! The one task that owns the scheduler: it feeds it events and carries out its actions.

mod ending;
mod loading;
mod reconcile;
mod reports;
mod routing;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use ending::Ending;
use fissile_exposition::LONG;
use fissile_fetcher::Uploads;
use fissile_keys::signing::Trust;
use fissile_link::{
    Cause, Endpoint, Failure, InstanceId, Report, RouterId, ToExecutor, ToRouter, Warming,
};
use fissile_model::{ObjectName, Revision, RevisionId, Tally, annotation};
use fissile_reconcile::Change;
use fissile_reconcile::follow;
use fissile_reconcile::vital;
use fissile_store::{Record, Store};
use futures_util::{Stream, StreamExt};
use loading::Round;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use crate::catalog::{Catalog, Collection};
use crate::figures::Tracks;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::pool_size::PoolSize;
use crate::scheduler::{self, Action, Instance, Limits, Scheduler, StartId, Ticket};
use crate::{Adopted, Backend, History, Pool, Running, status};
use fissile_reconcile::Dependents;

const EVENT_BACKLOG: usize = 1024;
/// How often pools are resized while nothing else happens.
const SLOW_TICK: Duration = Duration::from_secs(5);

pub(crate) type Events = mpsc::Sender<Event>;
type LoadReply = oneshot::Sender<Result<(), Failure>>;

/// One stream of one router.
#[derive(Clone)]
pub(crate) struct Session {
    pub router: RouterId,
    pub id: uuid::Uuid,
}

pub(crate) enum Event {
    Stored(Collection, Change),
    Hello {
        session: Session,
        holdings: Vec<Report>,
        outbox: mpsc::Sender<ToRouter>,
    },
    Received(Session, ToExecutor),
    Disconnected(Session),
    Started(ObjectName, StartId, Result<Running, Failure>),
    Arrived(Adopted),
    Leaving(ObjectName, InstanceId),
    /// With the cause, and how long it was watched.
    Ended(ObjectName, InstanceId, String, Duration),
    Load(Warming, LoadReply),
    /// Answered when every router has reached this version of a collection.
    Routed(String, fissile_store::Version, oneshot::Sender<()>),
    /// What a load has read from the store, in one of its rounds.
    Read(Warming, LoadReply, Vec<(Collection, Record)>, Round),
    Inspected(warnings::Inspection),
    Look(Box<dyn FnOnce(&Driver) + Send>),
    Tallies(oneshot::Sender<Vec<Tally>>),
    Retire,
    End(Ending),
}

pub(crate) struct Driver {
    store: Arc<dyn Store>,
    backend: Arc<dyn Backend>,
    scheduler: Scheduler,
    catalog: Catalog,
    dependents: Dependents,
    metrics: Metrics,
    events: Events,
    statuses: Arc<status::Writer>,
    /// The uid of each planned function, to tell one that was deleted and made again; and its
    /// last restoration.
    planned: HashMap<ObjectName, (String, String)>,
    /// Those that have provisioned instances, now or at other times.
    provisioned: HashSet<ObjectName>,
    /// When the number of each one's provisioned instances may next change.
    edges: HashMap<ObjectName, jiff::Timestamp>,
    routing: routing::Routing,
    pools: HashMap<ObjectName, (PoolSize, Option<Pool>)>,
    /// The environments that have a package with a source.
    sourced: HashSet<ObjectName>,
    sessions: HashMap<RouterId, (uuid::Uuid, mpsc::Sender<ToRouter>)>,
    starts: HashMap<StartId, AbortHandle>,
    pids: HashMap<InstanceId, u32>,
    tickets: HashMap<Ticket, LoadReply>,
    last_ticket: Ticket,
    warnings: HashMap<ObjectName, (RevisionId, String)>,
    ledger: Ledger,
    tracks: Tracks,
    history: History,
    /// In seconds since 1970.
    started: i64,
    /// Another executor has the store, and this one only serves the requests that its router still has.
    is_retired: bool,
}

impl Driver {
    pub async fn spawn(
        store: Arc<dyn Store>,
        storage: Arc<dyn Uploads>,
        backend: Arc<dyn Backend>,
        limits: Limits,
        trust: Trust,
        history: History,
    ) -> Events {
        let (events, inbox) = mpsc::channel(EVENT_BACKLOG);
        let mut driver = Self {
            statuses: status::Writer::spawn(store.clone(), storage),
            scheduler: Scheduler::new(limits, Instant::now()),
            events: events.clone(),
            catalog: Catalog::new(backend.has_pods(), trust),
            dependents: Dependents::default(),
            store,
            backend,
            metrics: Metrics::default(),
            planned: HashMap::new(),
            provisioned: HashSet::new(),
            edges: HashMap::new(),
            routing: Default::default(),
            pools: HashMap::new(),
            sourced: HashSet::new(),
            sessions: HashMap::new(),
            starts: HashMap::new(),
            pids: HashMap::new(),
            tickets: HashMap::new(),
            last_ticket: 0,
            warnings: HashMap::new(),
            ledger: Ledger::default(),
            tracks: Tracks::default(),
            history,
            started: reports::time(),
            is_retired: false,
        };
        for collection in Collection::ALL {
            let mut changes = follow(driver.store.clone(), collection.plural());
            if let Some(listing) = changes.next().await {
                driver.stored(collection, listing);
            }
            driver.forward(changes.map(move |change| Event::Stored(collection, change)));
        }
        for mut adopted in driver.backend.adopt().await {
            let (holders, (function, instance)) =
                (adopted.holders.take(), driver.take_over(adopted));
            match holders {
                Some(holders) => {
                    driver.scheduler.inherit(&function, instance, &holders, Instant::now())
                }
                None => driver.scheduler.adopt(&function, instance, Instant::now()),
            }
        }
        driver.forward(driver.backend.arrivals().map(Event::Arrived));
        vital::spawn("the executor's driver", driver.run(inbox));
        events
    }

    fn forward(&self, mut source: impl Stream<Item = Event> + Send + Unpin + 'static) {
        let events = self.events.clone();
        vital::spawn("a source of the executor's events", async move {
            while let Some(event) = source.next().await
                && events.send(event).await.is_ok()
            {}
        });
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Event>) {
        let (mut batch, mut resized) = (Vec::new(), Instant::now());
        let mut measured = resized;
        loop {
            if measured.elapsed() >= scheduler::TICK / 2 {
                measured = Instant::now();
                self.scheduler.measure(|instances| self.backend.processor_use(instances), measured);
            }
            let edge = self.pass_edges();
            self.scheduler.is_cut_off = self.backend.is_cut_off();
            for action in self.scheduler.advance(Instant::now()) {
                self.act(action);
            }
            if resized.elapsed() >= SLOW_TICK {
                resized = Instant::now();
                let environments: Vec<_> = self.pools.keys().cloned().collect();
                environments.iter().for_each(|environment| self.resize_pool(environment));
            }
            let now = Instant::now();
            if self.tracks.due().is_some_and(|due| due <= now) {
                let time = reports::time();
                self.tracks.step(|function| self.scheduler.load_of(function), now, time);
                if self.tracks.is_period_over(time) {
                    drop(self.end_period());
                }
            }
            let pause = if self.scheduler.is_busy() { scheduler::TICK } else { SLOW_TICK };
            let pause = self.tracks.due().map_or(pause, |due| pause.min(due - now));
            let pause = edge.map_or(pause, |edge| pause.min(edge));
            let _ = tokio::time::timeout(pause, inbox.recv_many(&mut batch, EVENT_BACKLOG)).await;
            for event in batch.drain(..) {
                if let Some(ending) = self.handle(event) {
                    return self.end(ending).await;
                }
            }
        }
    }

    /// Returns how it is to end, if the event is that order.
    fn handle(&mut self, event: Event) -> Option<Ending> {
        let now = Instant::now();
        match event {
            Event::Stored(..) if self.is_retired => {}
            Event::Stored(collection, change) => self.stored(collection, change),
            Event::Hello { session, holdings, outbox } => {
                // What was decided for an earlier stream must not reach this one.
                self.sessions.remove(&session.router);
                self.scheduler.advance(now).into_iter().for_each(|action| self.act(action));
                self.scheduler.hello(&session.router, &holdings, now);
                self.sessions.insert(session.router, (session.id, outbox));
            }
            Event::Received(session, message) if self.is_current(&session) => {
                self.heard(&session.router, message, now)
            }
            Event::Disconnected(session) if self.is_current(&session) => {
                self.disconnect(&session.router)
            }
            Event::Received(..) | Event::Disconnected(_) => {}
            Event::Started(function, id, outcome) => {
                if let (Some(_), Err(failure)) = (self.starts.remove(&id), &outcome) {
                    tracing::warn!("function {function} did not load:\n{failure}");
                    self.count(&function, |it| it.cold_start_errors += 1);
                    let cause = failure.message.lines().next().unwrap_or_default();
                    self.backend
                        .note(&function, &format!("[fissile] the function did not load: {cause}"));
                }
                let outcome = outcome.map(|running| self.watch(&function, running));
                self.scheduler.started(&function, id, outcome, now);
            }
            Event::Arrived(adopted) => {
                let (function, instance) = self.take_over(adopted);
                self.scheduler.arrived(&function, instance, now);
            }
            Event::Leaving(function, instance) => self.scheduler.leaving(&function, &instance, now),
            Event::Ended(function, instance, cause, life) => {
                self.count(&function, |it| it.lives.get_or_insert_default().record(&LONG, life));
                self.pids.remove(&instance);
                if self.scheduler.ended(&function, &instance, &cause, now) {
                    tracing::warn!("instance {instance} of function {function} {cause}");
                    self.count(&function, |it| it.crashes += 1);
                }
            }
            Event::Load(function, reply) => self.read_for_load(function, reply, Round::Function),
            Event::Read(function, reply, records, round) => {
                self.go_on_loading(function, reply, records, round)
            }
            Event::Routed(collection, version, reply) => {
                self.routing.wait(collection, version, reply)
            }
            Event::Inspected(inspection) => self.inspected(inspection),
            Event::Look(look) => look(self),
            Event::Tallies(reply) => drop(reply.send(self.ledger.take(now))),
            Event::Retire => self.retire(),
            Event::End(ending) => return Some(ending),
        }
        None
    }

    fn is_current(&self, session: &Session) -> bool {
        self.sessions.get(&session.router).is_some_and(|(id, _)| *id == session.id)
    }

    fn heard(&mut self, router: &RouterId, message: ToExecutor, now: Instant) {
        match message {
            ToExecutor::NeedCapacity(report) => {
                self.count(&report.function, |it| it.capacity_requests += 1);
                self.scheduler.report(router, &report, now);
            }
            ToExecutor::Tap(reports) => {
                reports.iter().for_each(|report| self.scheduler.report(router, report, now))
            }
            ToExecutor::Routes(reached) => self.routing.note(router, reached),
            ToExecutor::Tallies(tallies) => self.ledger.add(tallies, now),
            ToExecutor::CallStats(mut all_stats) => {
                let of_versions =
                    all_stats.iter_mut().filter(|it| it.function.qualifier().is_some());
                of_versions.for_each(|stats| stats.function = stats.function.function());
                all_stats.retain(|it| self.planned.contains_key(&it.function));
                self.tracks.add(
                    all_stats,
                    |function| self.scheduler.load_of(function),
                    now,
                    reports::time(),
                );
            }
            ToExecutor::Goodbye => {
                self.sessions
                    .remove(router)
                    .inspect(|(_, outbox)| drop(outbox.try_send(ToRouter::Farewell)));
                self.routing.forget(router);
                self.scheduler.goodbye(router);
            }
            ToExecutor::Hello { .. } => self.disconnect(router),
        }
    }

    fn disconnect(&mut self, router: &RouterId) {
        tracing::warn!("router {router} is away");
        self.sessions.remove(router);
        self.routing.forget(router);
        self.scheduler.disconnected(router, Instant::now());
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Start { id, function, revision } => self.start(id, function, revision),
            Action::Cancel(id) => self.starts.remove(&id).iter().for_each(AbortHandle::abort),
            Action::Stop { instance, .. } => {
                let backend = self.backend.clone();
                tokio::spawn(async move { backend.stop(&instance).await });
            }
            Action::Send(router, message) => {
                if let ToRouter::Assign(given) = &message {
                    self.count(&given.function, |it| it.set_full(given.backlog_limit.is_some()));
                }
                if self
                    .sessions
                    .get(&router)
                    .is_some_and(|(_, outbox)| outbox.try_send(message).is_err())
                {
                    self.disconnect(&router);
                }
            }
            Action::Changed(function) => {
                self.keep(&function);
                self.write_status(function, Vec::new());
            }
            Action::Loaded { tickets, function, outcome } => {
                let replies: Vec<_> =
                    tickets.iter().filter_map(|ticket| self.tickets.remove(ticket)).collect();
                let (written, wait) = oneshot::channel();
                self.inspect_and_write_status(function, written);
                tokio::spawn(async move {
                    let _ = wait.await;
                    replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
                });
            }
        }
    }

    fn start(&mut self, id: StartId, name: ObjectName, revision: Arc<Revision>) {
        let Some(function) = self.catalog.runnable(&name) else { return };
        let environment =
            revision.blueprint.runtime().map(|shape| function.metadata.sibling(&shape.environment));
        let launch = self.launch(&name, &function, revision);
        let (backend, events, limit) =
            (self.backend.clone(), self.events.clone(), function.specialization_timeout());
        let own = function.metadata.annotation(annotation::LOAD_TIMEOUT);
        let setting = own.map_or("SpecializationTimeout", |_| annotation::LOAD_TIMEOUT);
        self.count(&name, |it| it.cold_starts += 1);
        let task = tokio::spawn(async move {
            let late = |_| {
                Failure::of(Cause::Timeout, format!("it did not load within {limit:?} ({setting})"))
            };
            let outcome =
                tokio::time::timeout(limit, backend.start(launch)).await.map_err(late).flatten();
            // In a task of its own, so that a cancellation cannot lose an instance that runs.
            tokio::spawn(
                async move { events.send(Event::Started(name, id, outcome)).await.is_ok() },
            );
        });
        self.starts.insert(id, task.abort_handle());
        if let Some((size, _)) =
            environment.as_ref().and_then(|environment| self.pools.get_mut(environment))
        {
            size.record_start(Instant::now());
        }
    }

    fn take_over(&mut self, adopted: Adopted) -> (ObjectName, Instance) {
        let Adopted { function, revision, slots, running, .. } = adopted;
        let (id, endpoint) = self.watch(&function, running);
        (function, Instance::new(id, endpoint, revision, slots, Instant::now()))
    }

    /// Arranges to hear of an instance's end.
    fn watch(&mut self, function: &ObjectName, running: Running) -> (InstanceId, Endpoint) {
        let Running { id, endpoint, pid, mut exit, leaving } = running;
        // An instance that was adopted has its series too.
        self.count(function, |_| {});
        let began = Instant::now();
        self.pids.extend(pid.map(|pid| (id.clone(), pid)));
        let (events, function, instance) = (self.events.clone(), function.clone(), id.clone());
        let inspecting = warnings::keep_inspecting(
            self.backend.clone(),
            events.clone(),
            function.clone(),
            id.clone(),
        );
        tokio::spawn(async move {
            let cause = tokio::select! {
                biased;
                cause = &mut exit => cause,
                never = inspecting => never,
                () = leaving => {
                    let _ = events.send(Event::Leaving(function.clone(), instance.clone())).await;
                    exit.await
                }
            };
            events.send(Event::Ended(function, instance, cause, began.elapsed())).await.is_ok()
        });
        (id, endpoint)
    }
}
