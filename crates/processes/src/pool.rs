//! An environment's warm runtime processes, refilled in the background.

use fissile_reconcile::Backoff;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fissile_link::Failure;
use fissile_model::RuntimeShape;
use parking_lot::Mutex;

use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::child::Process;
use super::runtimes::{Purpose, Runtimes};
use fissile_executor::Pool;

const WARM_UP_LIMIT: Duration = Duration::from_secs(60);
/// A fork holds up every thread of this process, so it waits for the first call of the one just taken.
const FIRST_CALL: Duration = Duration::from_millis(5);
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

pub(super) struct WarmPool {
    shared: Arc<Shared>,
    refiller: AbortHandle,
}

struct Shared {
    shape: RuntimeShape,
    /// The size to keep, and the processes, oldest first. The last may still be warming up.
    buffers: Mutex<(usize, VecDeque<Spare>)>,
    changed: Notify,
}

struct Spare {
    process: Arc<Process>,
    warm: bool,
}

impl WarmPool {
    pub fn new(runtimes: Arc<Runtimes>, Pool { shape, size }: Pool) -> Self {
        let buffers = Mutex::new((size as usize, VecDeque::new()));
        let shared = Arc::new(Shared { shape, buffers, changed: Notify::new() });
        Self {
            refiller: fissile_reconcile::vital::spawn(
                "a pool's refiller",
                refill(shared.clone(), runtimes),
            )
            .abort_handle(),
            shared,
        }
    }

    pub fn shape(&self) -> &RuntimeShape {
        &self.shared.shape
    }

    pub fn resize(&self, size: u32) {
        self.shared.buffers.lock().0 = size as usize;
        self.top_up();
    }

    /// Call [`Self::top_up`] after the process has loaded its function, not before: starting
    /// another would compete with it for the processor.
    pub fn take(&self) -> Option<Arc<Process>> {
        let (_, spares) = &mut *self.shared.buffers.lock();
        spares.retain(|spare| !spare.process.has_ended());
        match self.shared.shape.shared {
            true => spares.front().map(|spare| spare.process.clone()),
            false => spares.pop_front().map(|spare| spare.process),
        }
    }

    pub fn top_up(&self) {
        self.shared.changed.notify_one();
    }

    pub fn warm(&self) -> Vec<Arc<Process>> {
        let (_, spares) = &*self.shared.buffers.lock();
        let warm = spares.iter().filter(|spare| spare.warm && !spare.process.has_ended());
        warm.map(|spare| spare.process.clone()).collect()
    }
}

impl Drop for WarmPool {
    fn drop(&mut self) {
        self.refiller.abort();
    }
}

/// One at a time, to leave the processor to requests.
async fn refill(shared: Arc<Shared>, runtimes: Arc<Runtimes>) {
    let mut backoff = BACKOFF;
    loop {
        let lacking = {
            let (size, spares) = &mut *shared.buffers.lock();
            spares.retain(|spare| spare.warm && !spare.process.has_ended());
            spares.truncate(*size);
            spares.len() < *size
        };
        if !lacking {
            shared.changed.notified().await;
            tokio::time::sleep(FIRST_CALL).await;
        } else if let Err(failure) = add(&shared, &runtimes).await {
            tracing::warn!(
                "cannot fill the pool of environment {}: {failure}",
                shared.shape.environment
            );
            backoff.wait().await;
        } else {
            backoff.reset();
        }
    }
}

async fn add(shared: &Arc<Shared>, runtimes: &Runtimes) -> Result<(), Failure> {
    let process = runtimes.spawn(&shared.shape, Purpose::Pool).await?;
    let (address, output, name) =
        (process.address.clone(), process.output.clone(), process.name.clone());
    let (end, ended, watcher) = (process.end(), process.end(), Arc::downgrade(shared));
    tokio::spawn(async move {
        end.await;
        watcher.upgrade().inspect(|shared| shared.changed.notify_one());
    });
    let _probing = process.probe.clone().lock_owned().await;
    shared.buffers.lock().1.push_back(Spare { process, warm: false });
    let warmed = tokio::select! {
        warmed = tokio::time::timeout(WARM_UP_LIMIT, runtimes.client.warmed(&address)) => matches!(warmed, Ok(Ok(()))),
        _ = ended => false,
    };
    let (_, spares) = &mut *shared.buffers.lock();
    // If it was taken meanwhile, whatever happened to it is its function's affair.
    let Some(spare) = spares.iter_mut().find(|spare| spare.process.name == name) else {
        return Ok(());
    };
    spare.warm = warmed;
    if spare.warm {
        Ok(())
    } else {
        Err(Failure::new(format!("the runtime did not start{}", output.tail())))
    }
}
