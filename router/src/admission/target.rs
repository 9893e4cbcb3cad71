//! One function's instances, and the queue of requests that found no free slot.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use fissile_model::ObjectName;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::instance::Instance;
use super::uploads::Uploads;
use super::{Ahead, Alerts, Settings, Slot};
use crate::message::Denial;
use crate::metrics::Timings;

/// A request that has waited this long is overdue.
const OVERDUE: Duration = Duration::from_millis(100);
/// A queue that has not emptied for this long is overload, not a burst.
const STANDING: Duration = Duration::from_secs(2);

/// Unless it has had no slot for this long: then it waits for a start, or for the executor.
const STARVED: Duration = Duration::from_secs(1);

type Outcome = Result<Slot, Denial>;

pub struct Target {
    instances: ArcSwap<Vec<Arc<Instance>>>,
    /// The queue's length, readable without its lock.
    waiting: AtomicUsize,
    spread: AtomicBool,
    /// It is an old version that no alias serves.
    pub(crate) is_obsolete: AtomicBool,
    /// `None` while the function does not exist.
    pub(crate) settings: ArcSwapOption<Settings>,
    queue: Mutex<Queue>,
    alerts: Arc<Alerts>,
    pub(super) alerted: AtomicBool,
    /// The broker looks at it often just now, so a new queue needs no alert.
    pub(super) watched: AtomicBool,
    /// Made at its first call.
    pub(super) timings: std::sync::OnceLock<Box<Timings>>,
    uploads: std::sync::OnceLock<Box<Uploads>>,
    pub name: ObjectName,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Queued>,
    last_number: u64,
    formed: Option<Instant>,
    had_slots: Option<Instant>,
    backlog_limit: Option<usize>,
}

struct Queued {
    number: u64,
    since: Instant,
    ahead: Ahead,
    outcome: oneshot::Sender<Outcome>,
}

impl Target {
    pub(super) fn new(name: ObjectName, alerts: Arc<Alerts>) -> Self {
        Self {
            instances: ArcSwap::default(),
            waiting: 0.into(),
            spread: false.into(),
            is_obsolete: false.into(),
            settings: ArcSwapOption::empty(),
            queue: Mutex::default(),
            alerts,
            alerted: false.into(),
            watched: false.into(),
            timings: Default::default(),
            uploads: Default::default(),
            name,
        }
    }

    pub(crate) fn configure(&self, settings: Option<Settings>) {
        let deleted = settings.is_none();
        self.spread.store(settings.as_ref().is_some_and(|settings| settings.spread), Relaxed);
        self.settings.store(settings.map(Arc::new));
        if deleted {
            self.deny_waiters(&Denial::Deleted);
        }
    }

    pub(crate) fn timings(&self) -> &Timings {
        self.timings.get_or_init(Box::default)
    }

    pub(crate) fn uploads(&self) -> &Uploads {
        self.uploads.get_or_init(Box::default)
    }

    /// See [`Timings::record`].
    pub(crate) fn record(self: &Arc<Self>, status: u16, total: Duration, own: Option<Duration>) {
        if self.timings().record(status, total, own) {
            self.alerts.called.lock().push(self.clone());
        }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    /// Whether requests wait, here or in an instance.
    pub(super) fn is_crowded(&self) -> bool {
        self.waiting() > 0 || self.instances.load().iter().any(|it| it.waiting() > 0)
    }

    /// The warm path. It yields to requests that wait already.
    pub fn try_acquire(&self, ahead: Ahead) -> Option<Slot> {
        if self.waiting.load(SeqCst) == 0 { self.any_slot(ahead) } else { None }
    }

    /// A free slot, or else a place in the shortest line for one.
    fn any_slot(&self, ahead: Ahead) -> Option<Slot> {
        let instances = self.instances.load();
        if instances.len() > 1 && self.spread.load(Relaxed) {
            let with_room =
                instances.iter().filter_map(|instance| Some((instance.load()?, instance)));
            let least = with_room.min_by_key(|(load, _)| *load);
            if let Some(slot) = least.and_then(|(_, instance)| instance.try_acquire(ahead)) {
                return Some(slot);
            }
        }
        instances.iter().find_map(|instance| instance.try_acquire(ahead)).or_else(|| {
            let lines = instances.iter().filter_map(|it| Some((it.line(ahead)?, it)));
            lines.min_by_key(|(length, _)| *length)?.1.try_send_ahead(ahead)
        })
    }

    /// Joins the queue, unless `length` requests wait already.
    pub fn enqueue(
        self: &Arc<Self>,
        length: usize,
        ahead: Ahead,
        now: Instant,
    ) -> Result<Waiter, Denial> {
        let (outcome, receiver) = oneshot::channel();
        let number = {
            let mut queue = self.queue.lock();
            let standing =
                now.saturating_duration_since(*queue.formed.get_or_insert(now)) >= STANDING;
            if queue.requests.len() >= length {
                return Err(Denial::QueueFull);
            }
            if standing && queue.backlog_limit.is_some_and(|limit| queue.requests.len() >= limit) {
                return Err(Denial::Overloaded);
            }
            queue.last_number += 1;
            let number = queue.last_number;
            queue.requests.push_back(Queued { number, since: now, ahead, outcome });
            self.publish(&mut queue);
            number
        };
        // A slot may have come free before the queue's length was published.
        self.serve_waiters();
        if !self.watched.load(SeqCst) || !self.has_open_instance() {
            self.alert();
        }
        Ok(Waiter { target: self.clone(), number, receiver })
    }

    fn publish(&self, queue: &mut Queue) {
        self.waiting.store(queue.requests.len(), SeqCst);
        if queue.requests.is_empty() {
            queue.formed = None;
        }
    }

    /// Hands free slots to the oldest waiters.
    pub(super) fn serve_waiters(&self) {
        if self.waiting.load(SeqCst) == 0 {
            return;
        }
        let mut queue = self.queue.lock();
        while let Some(slot) = queue.requests.front().and_then(|it| self.any_slot(it.ahead))
            && let Some(queued) = queue.requests.pop_front()
        {
            // A waiter leaves the queue, under this lock, before it drops its receiver. So this
            // cannot fail, and no slot is dropped while the lock is held.
            let _ = queued.outcome.send(Ok(slot));
        }
        self.publish(&mut queue);
    }

    pub(super) fn deny_waiters(&self, denial: &Denial) {
        let mut queue = self.queue.lock();
        for queued in queue.requests.drain(..) {
            let _ = queued.outcome.send(Err(denial.clone()));
        }
        self.publish(&mut queue);
    }

    pub(super) fn set_instances(&self, instances: Vec<Arc<Instance>>, backlog_limit: Option<u32>) {
        self.instances.store(Arc::new(instances));
        self.queue.lock().backlog_limit = backlog_limit.map(|limit| limit as usize);
        self.serve_waiters();
    }

    /// The requests that it has in its instances.
    pub(crate) fn in_flight(&self) -> usize {
        self.instances.load().iter().map(|instance| instance.in_flight() as usize).sum()
    }

    pub(crate) fn exists(&self) -> bool {
        self.settings.load().is_some()
    }

    /// Whether a scrape has its series. Versions may pile up without end, and their series must not.
    pub(crate) fn is_measured(&self) -> bool {
        self.exists() && (!self.is_obsolete.load(Relaxed) || self.has_open_instance())
    }

    pub(crate) fn has_adopted_instance(&self) -> bool {
        self.instances.load().iter().any(|instance| instance.is_adopted)
    }

    pub(crate) fn has_open_instance(&self) -> bool {
        self.instances.load().iter().any(|instance| instance.is_open())
    }

    /// The requests that wait, and those of them that are overdue.
    pub(super) fn backlog(&self, now: Instant) -> (u32, u32) {
        if self.waiting.load(SeqCst) == 0 {
            return (0, 0);
        }
        let Queue { requests, formed, had_slots, .. } = &mut *self.queue.lock();
        if self.has_open_instance() {
            *had_slots = Some(now);
        } else if had_slots.is_none_or(|then| now.saturating_duration_since(then) >= STARVED) {
            *formed = formed.map(|_| now);
        }
        let overdue = requests
            .partition_point(|queued| now.saturating_duration_since(queued.since) >= OVERDUE);
        (requests.len() as u32, overdue as u32)
    }

    pub(super) fn alert(self: &Arc<Self>) {
        if !self.alerted.swap(true, SeqCst) {
            self.alerts.targets.lock().push(self.clone());
            self.alerts.raised.notify_one();
        }
    }
}

/// A place in a queue. Dropping it gives the place up.
pub struct Waiter {
    target: Arc<Target>,
    number: u64,
    receiver: oneshot::Receiver<Outcome>,
}

impl Future for Waiter {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        Pin::new(&mut self.receiver).poll(cx).map(|outcome| outcome.unwrap_or(Err(Denial::Deleted)))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.receiver.is_terminated() {
            return;
        }
        let mut queue = self.target.queue.lock();
        if let Ok(index) = queue.requests.binary_search_by_key(&self.number, |queued| queued.number)
        {
            queue.requests.remove(index);
            self.target.publish(&mut queue);
        }
    }
}
