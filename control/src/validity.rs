//! Judges what was written straight to a cluster, and gives the verdict as the condition `Valid`.
//! An object with nothing to report has no such condition, and is not written to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    CanaryConfig, Condition, Conditions, Environment, Function, HttpTrigger, Package, QueueTrigger,
    Resource, TimeTrigger, WatchTrigger,
};
use fissile_store::{Change, Error, Record, follow};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::api::{Admit, Api, Rejection};
use crate::name_of;

const VALID: &str = "Valid";
/// Fission puts these on functions. Nothing would take them off, and a deletion would hang.
const FISSIONS_FINALIZERS: [&str; 2] = ["fission.io/function-cleanup", "fission.io/state-cleanup"];
/// Between looks at an invalid package, whose archive may have arrived since.
const REVIEW: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Never returns.
pub async fn keep_current(api: Api) {
    tokio::join!(
        judge::<Environment>(&api),
        judge::<Package>(&api),
        judge::<Function>(&api),
        judge::<HttpTrigger>(&api),
        judge::<TimeTrigger>(&api),
        judge::<QueueTrigger>(&api),
        judge::<WatchTrigger>(&api),
        judge::<CanaryConfig>(&api)
    );
}

async fn judge<R: Admit>(api: &Api) {
    let mut changes = follow(Arc::clone(&api.store) as _, R::KIND.plural);
    let (mut awaiting, mut reviews) = (HashMap::new(), tokio::time::interval(REVIEW));
    let (mut failed, mut retries) = (HashMap::new(), tokio::time::interval(RETRY));
    for timer in [&mut reviews, &mut retries] {
        timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    }
    loop {
        let records: Vec<Record> = tokio::select! {
            Some(change) = changes.next() => match change {
                Change::Reset(listing) => {
                    awaiting.clear();
                    failed.clear();
                    listing.records
                }
                Change::Put(record) => vec![record],
                Change::Delete(record) => {
                    awaiting.remove(&name_of(&record));
                    failed.remove(&name_of(&record));
                    continue;
                }
            },
            _ = reviews.tick(), if !awaiting.is_empty() => awaiting.values().cloned().collect(),
            _ = retries.tick(), if !failed.is_empty() => failed.values().cloned().collect(),
        };
        for record in records {
            match R::KIND == Package::KIND && awaits_an_archive(&record) {
                true => awaiting.insert(name_of(&record), record.clone()),
                false => awaiting.remove(&name_of(&record)),
            };
            match settle::<R>(api, &record).await {
                // After a conflict, the newer version brings its own event.
                Ok(()) | Err(Error::Conflict | Error::NotFound) => {
                    drop(failed.remove(&name_of(&record)))
                }
                Err(error) => {
                    let name = name_of(&record);
                    if failed.insert(name.clone(), record).is_none() {
                        tracing::warn!(
                            "cannot write the status of {} {name}: {error}; retrying",
                            R::KIND.noun
                        );
                    }
                }
            }
        }
    }
}

fn awaits_an_archive(record: &Record) -> bool {
    Package::from_json(&record.json).is_ok_and(|Package { spec, status, .. }| {
        status.conditions.get(VALID).is_some_and(|valid| valid.status == "False")
            && spec.source.storage_id().or(spec.deployment.storage_id()).is_some()
    })
}

/// It works on the JSON, because the object may be too wrong to have a type.
async fn settle<R: Admit>(api: &Api, record: &Record) -> Result<(), Error> {
    let mut object = record.to_value()?;
    let leaving = !object["metadata"]["deletionTimestamp"].is_null();
    if let Some(finalizers) = object["metadata"].get_mut("finalizers").and_then(Value::as_array_mut)
        && leaving
        && finalizers
            .extract_if(.., |name| FISSIONS_FINALIZERS.iter().any(|known| name == known))
            .count()
            > 0
    {
        return api.store.update(R::KIND.plural, object).await.map(drop);
    }
    let before: Conditions =
        serde_json::from_value(object["status"]["conditions"].clone()).unwrap_or_default();
    let verdict = match examine::<R>(api, object.clone()).await {
        Ok(warnings) if warnings.is_empty() => None,
        Ok(warnings) => Some((true, "SettingsIgnored", Invalid(warnings))),
        Err(Rejection::Invalid(invalid)) => Some((false, "Invalid", invalid)),
        Err(outage) => return Err(Error::Backend(outage.into())),
    };
    let mut conditions = before.clone();
    match verdict {
        Some((holds, reason, problems)) => {
            let observed_generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
            let condition = Condition::new(VALID, Some(holds), reason, &problems.to_string());
            conditions.set(Condition { observed_generation, ..condition }, jiff::Timestamp::now());
        }
        None => conditions.remove(VALID),
    }
    if conditions != before {
        object["status"]["conditions"] = json!(conditions);
        api.store.update_status(R::KIND.plural, object).await?;
    }
    Ok(())
}

async fn examine<R: Admit>(api: &Api, mut object: Value) -> Result<Vec<Problem>, Rejection> {
    object["status"] = Value::Null;
    let typed = R::from_value(object)?;
    let mut warnings = typed.validate(None)?;
    warnings.extend(typed.admit(api).await?);
    for (field, id) in typed.archives() {
        if !api.storage.claim(id, &typed.metadata().namespace).await.map_err(Rejection::Storage)? {
            let message =
                format!("archive {id} belongs to another namespace; upload it for this one");
            return Err(Invalid::field(field, message).into());
        }
    }
    Ok(warnings)
}
