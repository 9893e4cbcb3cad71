//! A router's admission, with requests that each hold a slot for the same time.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fissile_link::{RouterId, ToExecutor};
use fissile_model::ObjectName;
use fissile_router::admission::{Ahead, Broker, Slot, Targets, Waiter};

const CALL: Duration = Duration::from_millis(20);
const QUEUE_LENGTH: usize = 4096;

pub struct Router {
    pub id: RouterId,
    /// What the executor has sent, and what it has yet to read.
    pub down: Vec<String>,
    pub up: Vec<String>,
    broker: Broker,
    targets: Arc<Targets>,
    waiting: Vec<(Instant, Waiter)>,
    flights: VecDeque<(Instant, Slot)>,
}

impl Router {
    pub fn new(number: usize, now: Instant) -> Self {
        let id = RouterId::from(format!("00000000-0000-4000-8000-{number:012}"));
        let targets = Arc::<Targets>::default();
        let (down, up, waiting, flights) = Default::default();
        let broker = Broker::new(id.clone(), targets.clone(), now);
        Self { id, down, up, broker, targets, waiting, flights }
    }

    pub fn connect(&mut self, now: Instant) {
        self.down.clear();
        self.up = vec![encode(&self.broker.hello(now))];
    }

    pub fn call(&mut self, function: &ObjectName, now: Instant, waits: &mut Vec<Duration>) {
        let target = self.targets.get(function);
        match target.try_acquire(Ahead::Never) {
            Some(slot) => {
                self.flights.push_back((now + CALL, slot));
                waits.push(Duration::ZERO);
            }
            None => {
                let place =
                    target.enqueue(QUEUE_LENGTH, Ahead::Never, now).expect("a request was refused");
                self.waiting.push((now, place));
            }
        }
    }

    /// Ends the calls that are over, and begins those that have got a slot.
    pub fn serve(&mut self, now: Instant, waits: &mut Vec<Duration>) {
        while let Some((_, slot)) = self.flights.pop_front_if(|(end, _)| *end <= now) {
            slot.finish(CALL, false);
        }
        self.waiting.retain_mut(|(since, waiter)| {
            let outcome = Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(slot) = outcome else { return true };
            self.flights.push_back((now + CALL, slot.expect("a request was refused")));
            waits.push(now - *since);
            false
        });
    }

    /// Does what the link does: it polls the broker after each message, and when that is due.
    pub fn talk(&mut self, now: Instant) {
        for text in std::mem::take(&mut self.down).into_iter().map(Some).chain([None]) {
            if let Some(text) = text {
                self.broker.receive(serde_json::from_str(&text).expect("it is a message"), now);
            }
            self.up.extend(self.broker.poll(now).iter().map(encode));
            std::hint::black_box(self.broker.due());
        }
    }
}

fn encode(message: &ToExecutor) -> String {
    serde_json::to_string(message).expect("every message can be written")
}
