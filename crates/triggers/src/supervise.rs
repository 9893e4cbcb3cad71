//! Keeps one task running for each trigger of a kind, and replaces it when its settings change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::call::Source;
use fissile_model::validate::Invalid;
use fissile_model::{ObjectMeta, Resource, TimerRun, annotation};
use fissile_reconcile::Mirror;
use fissile_reconcile::follow;
use fissile_store::Record;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Core;
use crate::delivery::Observer;
use crate::metrics::{Meters, Outcome};
use crate::status::{self, Health, Problem, Wording};

/// How long a task waits for its predecessor's calls.
const HANDOVER: Duration = Duration::from_secs(10);

pub(crate) trait Trigger: Resource {
    const SOURCE: Source;
    const WORDING: Wording;

    /// Runs until the scope stops, or there is nothing that it could ever do.
    fn run(self, scope: Arc<Scope>) -> impl Future<Output = ()> + Send;
}

/// What a running trigger has.
pub(crate) struct Scope {
    pub core: Arc<Core>,
    /// Asks it to begin no more calls.
    pub stop: CancellationToken,
    pub meters: Arc<Meters>,
    health: watch::Sender<Health>,
    /// For the log.
    pub title: String,
}

impl Scope {
    pub fn set_ready(&self, state: Result<(), Problem>) {
        self.meters.set_ready(state.is_ok());
        self.health.send_if_modified(|health| self.replace(&mut health.ready, state));
    }

    pub fn set_last_run(&self, run: TimerRun) {
        self.health.send_modify(|health| health.last_run = Some(run));
    }

    pub fn is_ready(&self) -> bool {
        self.health.borrow().ready == Some(Ok(()))
    }

    /// Whether it was stopped by the platform, and not by a change of the trigger.
    pub fn is_interrupted(&self) -> bool {
        self.core.stop.is_cancelled() || !*self.core.is_leader.borrow()
    }

    fn replace(&self, old: &mut Option<Result<(), Problem>>, new: Result<(), Problem>) -> bool {
        match (&*old, &new) {
            (Some(old), new) if old == new => return false,
            (Some(Err(old)), Err(new)) if old.reason == new.reason => {}
            // A function's failures are in its own log, and may come thousands a second.
            (_, Err(new)) if new.reason != "CallFailed" => {
                tracing::warn!("{}: {}", self.title, new.message)
            }
            _ => {}
        }
        *old = Some(new);
        true
    }
}

impl Observer for Scope {
    fn note(&self, state: Result<(), Problem>) {
        self.health.send_if_modified(|health| self.replace(&mut health.delivering, state));
    }

    fn retrying(&self) {
        self.meters.count(Outcome::Retried);
    }
}

struct Running {
    /// The uid, the spec and our annotations.
    settings: (String, Value, BTreeMap<String, String>),
    task: JoinHandle<()>,
    _stop: DropGuard,
}

/// Returns when `stop` is cancelled. The tasks then end by themselves.
pub(crate) async fn supervise<T: Trigger>(core: Arc<Core>, stop: CancellationToken) {
    let mut changes = follow(core.store.clone(), T::KIND.plural);
    let mut all = Mirror::default();
    while let Some(Some(change)) = stop.run_until_cancelled(changes.next()).await {
        all.apply(change, |record, before| renew::<T>(&core, &stop, record, before));
    }
}

fn renew<T: Trigger>(
    core: &Arc<Core>,
    stop: &CancellationToken,
    record: &Record,
    before: Option<Running>,
) -> Option<Running> {
    let mut object = record.to_value().ok()?;
    let metadata: ObjectMeta = serde_json::from_value(object["metadata"].clone()).ok()?;
    let mut ours = metadata.annotations.clone();
    ours.retain(|key, _| key.starts_with(annotation::PREFIX));
    let settings = (metadata.uid.clone(), object["spec"].clone(), ours);
    // Taken first, so that the series outlast the predecessor.
    let meters = core.metrics.meters(T::SOURCE, metadata.object_name());
    let predecessor = match before {
        Some(same) if same.settings == settings => return Some(same),
        other => other.map(|running| running.task),
    };
    object["status"] = Value::Null;
    let mut reference = object["spec"]["functionref"].clone();
    fissile_model::drop_nulls(&mut reference);
    let reference = serde_json::from_value::<fissile_model::FunctionReference>(reference);
    let function = metadata.sibling(&reference.unwrap_or_default().callee());
    let trigger = T::from_value(object).and_then(|it| it.validate(None).map(|_| it));
    let scope = Arc::new(Scope {
        core: core.clone(),
        stop: stop.child_token(),
        meters,
        health: watch::Sender::default(),
        title: format!("{} {}", T::KIND.noun, metadata.object_name()),
    });
    let _stop = scope.stop.clone().drop_guard();
    let task = core.tasks.spawn(async move {
        if let Some(task) = predecessor {
            let _ = tokio::time::timeout(HANDOVER, task).await;
        }
        let (kind, health) = ((T::KIND.plural, T::WORDING), scope.health.subscribe());
        let publishing = status::publish(&scope.core, kind, &metadata, health);
        let observing = scope.core.functions.observe(&function, |state| {
            scope
                .health
                .send_if_modified(|health| health.function.replace(state.clone()) != Some(state));
        });
        let publishing = async { tokio::join!(publishing, observing) };
        let running = async {
            match trigger {
                _ if scope.stop.is_cancelled() => {}
                Ok(trigger) => trigger.run(scope.clone()).await,
                Err(invalid) => scope.set_ready(Err(refusal(&invalid))),
            }
        };
        tokio::join!(running, scope.stop.run_until_cancelled(publishing));
    });
    Some(Running { settings, task, _stop })
}

fn refusal(invalid: &Invalid) -> Problem {
    let is_cron = invalid.0.iter().any(|problem| problem.field == "spec.cron");
    Problem::new(if is_cron { "InvalidCron" } else { "Invalid" }, invalid)
}
