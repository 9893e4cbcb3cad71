//! How a trigger is doing, and the conditions that say so.

use std::time::Duration;

use fissile_model::{Condition, ObjectMeta, TimerRun};
use fissile_reconcile::{Backoff, status};
use fissile_store::Error;
use serde_json::json;
use tokio::sync::watch;

use crate::Core;

/// A function that fails now and then must not cause a write for each call.
const LEAST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_MESSAGE: usize = 1024;

/// Why something does not work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { reason, message }
    }

    pub fn settings(message: impl ToString) -> Self {
        Self::new("InvalidSettings", message)
    }

    pub fn broker(message: impl ToString) -> Self {
        Self::new("BrokerUnavailable", message)
    }

    pub fn topic(message: impl ToString) -> Self {
        Self::new("TopicUnavailable", message)
    }

    pub fn queue(message: impl ToString) -> Self {
        Self::new("QueueUnavailable", message)
    }
}

/// Each is `None` until it is known.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Health {
    pub ready: Option<Result<(), Problem>>,
    /// Whether its function can be called.
    pub function: Option<Result<(), Problem>>,
    pub delivering: Option<Result<(), Problem>>,
    pub last_run: Option<TimerRun>,
}

/// The words of one kind's status.
#[derive(Clone, Copy)]
pub(crate) struct Wording {
    /// The condition that says what `Ready` does, whatever the state of the function.
    pub twin: &'static str,
    /// The reason when they hold.
    pub ready: &'static str,
}

/// Writes a trigger's health to its status whenever this replica leads. Never returns.
pub(crate) async fn publish(
    core: &Core,
    (plural, wording): (&str, Wording),
    metadata: &ObjectMeta,
    mut health: watch::Receiver<Health>,
) {
    let (mut is_leader, mut backoff) = (core.is_leader.subscribe(), Backoff::default());
    loop {
        let _ = is_leader.wait_for(|leads| *leads).await;
        let written = health.borrow_and_update().clone();
        if let Err(error) = write(core, plural, wording, metadata, &written).await {
            tracing::debug!("cannot write the status of {}: {error}", metadata.object_name());
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        let urgent =
            health.wait_for(|now| now.ready != written.ready || now.function != written.function);
        let is_urgent = tokio::time::timeout(LEAST_INTERVAL, urgent).await.is_ok();
        if !is_urgent {
            tokio::select! {
                Ok(_) = health.wait_for(|now| *now != written) => {}
                _ = is_leader.changed() => {}
            }
        }
    }
}

async fn write(
    core: &Core,
    plural: &str,
    wording: Wording,
    metadata: &ObjectMeta,
    health: &Health,
) -> Result<(), Error> {
    let (Some(own), Some(function)) = (&health.ready, &health.function) else { return Ok(()) };
    let ready = Some(own.clone().and(function.clone()));
    let states = [
        (wording.twin, wording.ready, &health.ready),
        ("Ready", wording.ready, &ready),
        ("Delivering", "Delivered", &health.delivering),
    ];
    let conditions = states.map(|(name, fine, state)| {
        let condition = match state.as_ref()? {
            Ok(()) => Condition::new(name, Some(true), fine, ""),
            Err(why) => Condition::new(name, Some(false), why.reason, &why.message),
        };
        Some(Condition { observed_generation: metadata.generation, ..condition })
    });
    let edit = |object: &mut serde_json::Value| {
        if object["metadata"]["uid"] != *metadata.uid {
            return;
        }
        let now = jiff::Timestamp::now();
        status::edit_conditions(object, |all| {
            conditions.iter().flatten().for_each(|it| all.set(it.clone(), now))
        });
        health.last_run.iter().for_each(|run| object["status"]["lastRun"] = json!(run));
        object["status"]["observedGeneration"] = metadata.generation.into();
    };
    status::unless_gone(status::edit(&*core.store, plural, &metadata.object_name(), edit).await)
}
