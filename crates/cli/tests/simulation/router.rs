//! A router: its broker and targets, its requests, and its stream to the executor.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fissile_link::{Grant, RouterId, ToExecutor, ToRouter};
use fissile_model::{Method, ObjectName};
use fissile_router::admission::{Ahead, Broker, Denial, Slot, Targets, Waiter};

use crate::cluster::{self, Cluster};

const QUEUE_LENGTH: usize = 4096;

pub struct Request {
    pub function: ObjectName,
    pub method: Method,
    /// Processor time, or time asleep; see `World::cores`.
    pub work: Duration,
    pub arrived: Instant,
    /// The newest revision whose update had returned when it arrived.
    pub least_revision: u64,
    pub runs: u32,
    /// It has been tried before, and has been sent again though it may have run.
    pub was_tried: bool,
    pub was_resent: bool,
}

pub struct Flight {
    pub request: Request,
    pub slot: Slot,
    pub sent: Instant,
    /// `None` while it waits its turn in the instance.
    pub began: Option<Instant>,
    pub left: Duration,
}

impl Flight {
    pub fn begin(&mut self, cluster: &mut Cluster, now: Instant) {
        cluster.enter(address_of(&self.slot));
        (self.began, self.request.runs) = (Some(now), self.request.runs + 1);
        let most = if self.request.method == Method::Post { 1 } else { 2 };
        assert!(self.request.runs <= most, "a request ran too often");
    }
}

/// Messages on their way, each with its time of arrival. A break loses them all.
#[derive(Default)]
pub struct Stream {
    pub up: VecDeque<(Instant, ToExecutor)>,
    pub down: VecDeque<(Instant, ToRouter)>,
    /// The executor has had its hello.
    pub greeted: bool,
}

pub struct Router {
    pub id: RouterId,
    pub broker: Broker,
    targets: Arc<Targets>,
    pub stream: Option<Stream>,
    pub reconnect_at: Instant,
    pub waiting: Vec<(Request, Waiter)>,
    pub flights: Vec<Flight>,
    /// The last assignment of each function, to check the router against.
    pub grants: BTreeMap<ObjectName, Vec<Grant>>,
    /// It takes no new request, and says goodbye when it has none left.
    pub draining: bool,
}

impl Router {
    pub fn new(number: u32, now: Instant) -> Self {
        let (id, targets) = (RouterId::from(format!("r{number}")), Arc::<Targets>::default());
        Self {
            broker: Broker::new(id.clone(), targets.clone(), now),
            id,
            targets,
            stream: None,
            reconnect_at: now,
            waiting: Vec::new(),
            flights: Vec::new(),
            grants: BTreeMap::new(),
            draining: false,
        }
    }

    /// Takes a slot at once, or queues. `crashed` instances do not count as held.
    pub fn admit(
        &mut self,
        request: Request,
        crashed: &[SocketAddr],
        now: Instant,
    ) -> Result<Option<(Request, Slot)>, Denial> {
        let target = self.targets.get(&request.function);
        let ahead = match request.method.is_idempotent() {
            _ if request.was_tried => Ahead::Never,
            true => Ahead::Always,
            false => Ahead::IfAnnounced,
        };
        if let Some(slot) = target.try_acquire(ahead) {
            return Ok(Some((request, slot)));
        }
        let taken = |grant: &Grant| {
            self.flights.iter().filter(|flight| flight.slot.endpoint() == &grant.endpoint).count()
                as u32
        };
        let mut grants = self.grants.get(&request.function).into_iter().flatten();
        let has_free_slot = grants.any(|grant| {
            !grant.once
                && !crashed.contains(&cluster::address_of(&grant.endpoint))
                && taken(grant) < grant.slots
        });
        let first_in_line =
            self.waiting.iter().all(|(other, _)| other.function != request.function);
        assert!(
            !(has_free_slot && first_in_line),
            "a request waits although its router holds a free slot"
        );
        self.waiting.push((request, target.enqueue(QUEUE_LENGTH, ahead, now)?));
        Ok(None)
    }

    pub fn take_served(&mut self) -> Vec<(Request, Result<Slot, Denial>)> {
        let mut served = Vec::new();
        for (request, mut waiter) in std::mem::take(&mut self.waiting) {
            match Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => served.push((request, outcome)),
                Poll::Pending => self.waiting.push((request, waiter)),
            }
        }
        served
    }

    pub fn receive(&mut self, now: Instant) {
        while let Some((_, message)) =
            self.stream.as_mut().and_then(|stream| stream.down.pop_front_if(|(due, _)| *due <= now))
        {
            if let ToRouter::Assign(assignment) = &message {
                self.grants.insert(assignment.function.clone(), assignment.grants.clone());
            }
            self.broker.receive(message, now);
        }
    }
}

pub fn address_of(slot: &Slot) -> SocketAddr {
    cluster::address_of(slot.endpoint())
}
