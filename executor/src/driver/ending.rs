//! How an executor ends: with its instances, or by leaving them to the next.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::Driver;
use crate::Transfer;
use crate::scheduler::State;

/// Routers have drained by then, so instances have nothing to finish.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) enum Ending {
    ShutDown(oneshot::Sender<()>),
    HandOver(oneshot::Sender<Vec<Transfer>>),
}

impl Driver {
    pub(super) fn retire(&mut self) {
        self.is_retired = true;
        self.pools.drain().for_each(|(environment, _)| self.backend.set_pool(&environment, None));
        drop(self.end_period());
    }

    /// Pods go on serving, and the next executor adopts them.
    pub(super) async fn end(mut self, ending: Ending) {
        let _ = self.end_period().await;
        if self.backend.has_pods() {
            return;
        }
        self.starts.values().for_each(AbortHandle::abort);
        self.retire();
        match ending {
            Ending::ShutDown(_done) => {
                let stops = self.scheduler.instances().map(|(_, it)| self.backend.stop(&it.id));
                let _ = tokio::time::timeout(SHUTDOWN_PATIENCE, join_all(stops)).await;
            }
            Ending::HandOver(reply) => {
                let running =
                    self.scheduler.instances().filter(|(_, it)| it.state != State::Stopping);
                let transfers = running.map(|(function, instance)| Transfer {
                    function: function.clone(),
                    id: instance.id.clone(),
                    revision: instance.revision,
                    slots: instance.slots,
                    is_leaving: instance.state != State::Serving,
                    holders: instance.holders(),
                });
                let _ = reply.send(transfers.collect());
            }
        }
    }
}
