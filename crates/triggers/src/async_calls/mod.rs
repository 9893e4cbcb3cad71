//! Takes stored calls out of the durable queue. Each function that has some gets a task, which
//! takes no more than it has room to deliver, so memory does not grow with the backlog.

mod outcome;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::call::Call;
pub(crate) use outcome::LONGEST_CHAIN;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, Semaphore};

use crate::Core;
use crate::brokers::kafka::Producer;
use crate::delivery::lease::{Settlement, room, under};
use crate::delivery::rest;
use crate::queue::{Error, Key};

/// Of all functions together.
const MOST_CALLS: usize = 1024;
/// Finds retries that have fallen due, and what other replicas have stored or left.
const SCAN: Duration = Duration::from_secs(1);

pub(crate) struct AsyncCalls {
    core: Arc<Core>,
    places: Arc<Semaphore>,
    /// The lanes that have a task, and how it is told to look again.
    lanes: Mutex<HashMap<Key, Arc<Notify>>>,
    producer: OnceCell<Producer>,
}

impl AsyncCalls {
    pub fn start(core: Arc<Core>) -> Arc<Self> {
        let calls = Arc::new(Self {
            places: Arc::new(Semaphore::new(MOST_CALLS)),
            lanes: Mutex::default(),
            producer: OnceCell::new(),
            core,
        });
        let own = calls.clone();
        fissile_reconcile::vital::spawn("the scan for async calls", async move {
            own.core.stop.run_until_cancelled(own.scan()).await
        });
        calls
    }

    /// Returns when the call is durable.
    pub async fn store(self: &Arc<Self>, call: &Call) -> Result<(), Error> {
        self.store_once(call, call.deduplicated.then_some(&call.id)).await
    }

    /// See [`Queue::push_once`](crate::queue::Queue::push_once).
    pub async fn store_once(self: &Arc<Self>, call: &Call, key: Option<&str>) -> Result<(), Error> {
        let lane = Key::function(&call.function_name());
        self.core.queue.push_once(&lane, call, key).await?;
        self.wake(lane);
        Ok(())
    }

    async fn scan(self: &Arc<Self>) {
        let (metrics, mut is_away) = (&self.core.metrics, false);
        loop {
            match self.core.queue.depth().await {
                Ok(depth) => {
                    if std::mem::take(&mut is_away) {
                        tracing::info!("the durable queue is available");
                    }
                    metrics.queue_depth.set(depth.waiting);
                    metrics.dead_letters.set(depth.dead);
                    metrics
                        .oldest_age
                        .set(depth.oldest.map_or(0, |at| at.elapsed().as_secs() as i64));
                    depth.lanes.into_iter().filter(Key::is_functions).for_each(|it| self.wake(it));
                }
                Err(_) if std::mem::replace(&mut is_away, true) => {}
                Err(error) => tracing::warn!("{error}; retrying"),
            }
            tokio::time::sleep(SCAN).await;
        }
    }

    fn wake(self: &Arc<Self>, lane: Key) {
        let mut lanes = self.lanes.lock();
        if let Some(woken) = lanes.get(&lane) {
            woken.notify_one();
        } else if !self.core.stop.is_cancelled() {
            let woken = lanes.entry(lane.clone()).or_default().clone();
            self.core.tasks.spawn(self.clone().serve(lane, woken));
        }
    }

    async fn serve(self: Arc<Self>, lane: Key, woken: Arc<Notify>) -> Option<()> {
        let (stop, most) = (&self.core.stop, self.core.settings.async_concurrency);
        let own = Arc::new(Semaphore::new(most));
        stop.run_until_cancelled(self.core.functions.listed()).await?;
        loop {
            let mut here = stop.run_until_cancelled(room(&own, 1, most)).await?;
            let mut all =
                stop.run_until_cancelled(room(&self.places, 1, here.num_permits())).await?;
            let asked = all.num_permits();
            let taken = self.core.queue.take(&lane, asked).await.unwrap_or_default();
            let may_have_more = taken.len() == asked;
            for (call, lease) in taken {
                let (calls, woken) = (self.clone(), woken.clone());
                let (own_place, place) = (here.split(1), all.split(1));
                self.core.tasks.spawn(async move {
                    let mut pause = None;
                    under(lease, async {
                        let settlement = calls.carry_out(&call, true).await;
                        // The function can take the next call while this one's outcome is written.
                        drop(own_place);
                        if let Settlement::Later(_, length) = settlement {
                            pause = Some(length).filter(|length| *length < SCAN);
                        }
                        settlement
                    })
                    .await;
                    drop((place, call));
                    // A short pause should not last until the next scan.
                    if let Some(pause) = pause {
                        rest(&calls.core.stop, pause + Duration::from_millis(1)).await;
                        woken.notify_one();
                    }
                });
            }
            drop((here, all));
            if may_have_more {
                continue;
            }
            // While the lane has calls, each scan wakes it.
            let waiting = tokio::time::timeout(2 * SCAN, woken.notified());
            if stop.run_until_cancelled(waiting).await?.is_err() && own.available_permits() == most
            {
                return self.lanes.lock().remove(&lane).map(drop);
            }
        }
    }
}
