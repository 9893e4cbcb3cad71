//! Kubernetes watches. One half puts events in the trigger's lane of the durable queue, and the
//! other takes them from there to the function, in order.

mod checkpoint;
mod discovery;
mod observer;

use std::sync::Arc;
use std::time::Duration;

use fissile_model::WatchTrigger;
use fissile_model::call::{Call, Source};
use tokio::sync::Notify;

use crate::delivery::lease::{Settlement, under};
use crate::delivery::{Delivery, End, Observer, Rules};
use crate::metrics::Outcome;
use crate::queue::Key;
use crate::status::{Problem, Wording};
use crate::supervise::{Scope, Trigger};

/// An event that a lost leader held comes back without notice.
const POLL: Duration = Duration::from_secs(2);

impl Trigger for WatchTrigger {
    const SOURCE: Source = Source::Watch;
    const WORDING: Wording = Wording { twin: "Subscribed", ready: "Subscribed" };

    async fn run(self, scope: Arc<Scope>) {
        let Some(client) = &scope.core.settings.cluster else {
            return scope.set_ready(Err(failed(Self::NEEDS_A_CLUSTER)));
        };
        let stored = Notify::new();
        tokio::join!(
            observer::observe(client, &self, &scope, &stored),
            relay(&self, &scope, &stored)
        );
    }
}

fn failed(why: impl ToString) -> Problem {
    Problem::new("WatchStartFailed", why)
}

async fn relay(trigger: &WatchTrigger, scope: &Scope, stored: &Notify) {
    let lane = Key::trigger(&trigger.metadata);
    let rules = Rules { success: 200..=399, ..Rules::new(trigger.retries()) };
    while !scope.stop.is_cancelled() {
        let Some((call, lease)) = scope.core.queue.take(&lane, 1).await.unwrap_or_default().pop()
        else {
            scope.stop.run_until_cancelled(tokio::time::timeout(POLL, stored.notified())).await;
            continue;
        };
        // Events that wait follow the trigger to another function.
        let call = Call { function: trigger.spec.functionref.callee(), ..call };
        under(lease, deliver(scope, &rules, &call)).await;
    }
}

async fn deliver(scope: &Scope, rules: &Rules, call: &Call) -> Settlement {
    let delivery = Delivery::of(scope, rules);
    scope.meters.count(match delivery.deliver(call).await {
        End::Delivered(..) => {
            scope.note(Ok(()));
            Outcome::Delivered
        }
        End::Failed(failure) if delivery.bury(call, &failure).await => Outcome::DeadLetter,
        End::Failed(_) | End::Unfinished(_) => return Settlement::Release,
    });
    Settlement::Done
}
