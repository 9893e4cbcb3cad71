//! Judges what was written straight to a cluster, and gives the verdict as the condition `Valid`.
//! An object with nothing to report has no such condition, and is not written to.

use std::time::Duration;

use fissile_control::api::{Admit, Api, Rejection};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Condition, Package, Resource, each_kind};
use fissile_reconcile::{Mirror, Requeue, Watches, WorkQueue, status};
use fissile_store::{Error, Record};
use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;

const VALID: &str = "Valid";
/// Fission puts these on functions. Nothing would take them off, and a deletion would hang.
const FISSIONS_FINALIZERS: [&str; 2] = ["fission.io/function-cleanup", "fission.io/state-cleanup"];
/// Between looks at an invalid package, whose archive may have arrived since.
const REVIEW: Duration = Duration::from_secs(10);

/// Never returns.
pub async fn run(api: Api) {
    join_all(each_kind!(R => judge::<R>(&api).boxed())).await;
}

async fn judge<R: Admit>(api: &Api) {
    if !R::KIND.is_custom() {
        return;
    }
    // Each is kept until it has been judged.
    let (records, queue) = (Mutex::new(Mirror::<Option<Record>>::default()), WorkQueue::default());
    let watching = Watches::default().require(api.store.clone(), &[R::KIND.plural]).run(|batch| {
        for (_, change) in batch {
            queue.extend(records.lock().apply(change, |record, _| Some(Some(record.clone()))));
        }
    });
    let (task, records) = (format!("write the status of {}", R::KIND.noun), &records);
    let judging = queue.run(&task, 1, |name| async move {
        let Some(Some(record)) = records.lock().get(&name).cloned() else {
            return Ok(Requeue::Never);
        };
        status::unless_gone(settle::<R>(api, &record).await)?;
        if R::KIND == Package::KIND && awaits_an_archive(&record) {
            return Ok(Requeue::After(REVIEW));
        }
        records
            .lock()
            .get_mut(&name)
            .and_then(|kept| kept.take_if(|it| it.version == record.version));
        Ok(Requeue::Never)
    });
    tokio::join!(watching, judging);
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
    let verdict = match examine::<R>(api, object).await {
        Ok(warnings) if warnings.is_empty() => None,
        Ok(warnings) => Some((true, "SettingsIgnored", Invalid(warnings))),
        Err(Rejection::Invalid(invalid)) => Some((false, "Invalid", invalid)),
        Err(outage) => return Err(Error::Backend(outage.into())),
    };
    let edit = |object: &mut Value| {
        let observed_generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
        status::edit_conditions(object, |conditions| match verdict {
            Some((holds, reason, problems)) => {
                let condition = Condition::new(VALID, Some(holds), reason, &problems.to_string());
                conditions
                    .set(Condition { observed_generation, ..condition }, jiff::Timestamp::now());
            }
            None => conditions.remove(VALID),
        });
    };
    status::edit_version(&*api.store, R::KIND.plural, record.clone(), edit).await.map(drop)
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
