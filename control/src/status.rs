//! Keeps the status of packages and HTTP triggers true. It works from watches, so it does not
//! matter who wrote the objects, and routers need no right to write.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fissile_model::validate::Validate;
use fissile_model::{
    Condition, Function, HttpTrigger, Methods, ObjectName, Package, Resource, Shape,
};
use fissile_store::{Change, Error, Record, Store, batches, follow};
use futures_util::{StreamExt, stream};
use serde::Serialize;

/// Each pass looks at every trigger, so changes are left to gather for this long.
const PAUSE: Duration = Duration::from_millis(50);
const BATCH: usize = 4096;

/// Never returns.
pub async fn keep_current(store: Arc<dyn Store>) {
    tokio::join!(packages(&store), triggers(&store));
}

async fn packages(store: &Arc<dyn Store>) {
    let mut changes = follow(store.clone(), Package::KIND.plural);
    while let Some(change) = changes.next().await {
        for record in Delta::of(change).put {
            write(&**store, &record, describe_package).await;
        }
    }
}

fn describe_package(mut package: Package) -> Option<impl Serialize> {
    let (build, before, now) =
        (package.build_status(), package.status.clone(), jiff::Timestamp::now());
    let (built, reason, message) = match build {
        "none" => (Some(true), "NoBuildRequired", ""),
        "pending" => (
            None,
            "BuildPending",
            "nothing builds source packages: give the built code as the deployment",
        ),
        _ => (Some(false), "BuildFailed", "the package has neither a deployment nor a source"),
    };
    let (status, observed_generation) = (&mut package.status, package.metadata.generation);
    for (name, holds) in [("BuildSucceeded", built), ("Ready", Some(built == Some(true)))] {
        status.conditions.set(
            Condition { observed_generation, ..Condition::new(name, holds, reason, message) },
            now,
        );
    }
    (status.buildstatus, status.buildlog) = (build.into(), message.into());
    (*status != before).then(|| fissile_model::PackageStatus {
        last_update_timestamp: format!("{now:.0}"),
        ..package.status
    })
}

/// Writes the status that `describe` gives, if any. A newer version brings its own event.
async fn write<R: Resource, S: Serialize>(
    store: &dyn Store,
    record: &Record,
    describe: impl FnOnce(R) -> Option<S>,
) -> bool {
    let Some(status) = R::from_json(&record.json).ok().and_then(describe) else { return true };
    let object = serde_json::json!({
        "metadata": { "namespace": record.namespace, "name": record.name, "resourceVersion": record.version.to_string() },
        "status": status,
    });
    match store.update_status(R::KIND.plural, object).await {
        Ok(_) | Err(Error::Conflict | Error::NotFound) => true,
        Err(error) => {
            tracing::warn!("cannot write the status of {} {}: {error}", R::KIND.noun, record.name);
            false
        }
    }
}

/// A change, taken apart.
struct Delta {
    reset: bool,
    put: Vec<Record>,
    deleted: Option<ObjectName>,
}

impl Delta {
    fn of(change: Change) -> Self {
        match change {
            Change::Reset(listing) => Self { reset: true, put: listing.records, deleted: None },
            Change::Put(record) => Self { reset: false, put: vec![record], deleted: None },
            Change::Delete(record) => {
                Self { reset: false, put: Vec::new(), deleted: Some(name_of(&record)) }
            }
        }
    }
}

fn name_of(record: &Record) -> ObjectName {
    ObjectName::new(&record.namespace, &record.name)
}

/// A condition's reason, and its message.
type Verdict = (&'static str, String);

/// What decides whether a trigger is admitted.
struct Claim {
    created: String,
    /// What it matches, or why it is invalid.
    matches: Result<(Shape, Methods), String>,
    functions: Vec<ObjectName>,
    /// What its status is known to say.
    told: Option<Verdict>,
}

impl Claim {
    fn of(trigger: &HttpTrigger) -> Self {
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let valid = trigger.validate(None).map_err(|invalid| invalid.to_string());
        Self {
            created: metadata.creation_timestamp.clone(),
            matches: valid.and_then(|_| {
                Ok((spec.shape().ok_or("the path is invalid")?, spec.listed_methods()))
            }),
            functions: spec
                .functionref
                .weights()
                .iter()
                .map(|(name, _)| metadata.sibling(name))
                .collect(),
            told: None,
        }
    }
}

async fn triggers(store: &Arc<dyn Store>) {
    let (mut functions, mut claims) = (BTreeSet::new(), BTreeMap::new());
    let mut of_functions =
        follow(store.clone(), Function::KIND.plural).map(|change| (true, change));
    // No trigger is judged before the functions are known.
    let first = stream::iter(of_functions.next().await);
    let of_triggers = follow(store.clone(), HttpTrigger::KIND.plural).map(|change| (false, change));
    let mut batches = batches(first.chain(stream::select(of_functions, of_triggers)), BATCH);
    while let Some(batch) = batches.next().await {
        let mut changed = false;
        for (is_function, change) in batch {
            let Delta { reset, put, deleted } = Delta::of(change);
            changed |= reset || deleted.is_some() || !is_function;
            if is_function {
                if reset {
                    functions.clear();
                }
                deleted.map(|name| functions.remove(&name));
                put.iter().for_each(|record| changed |= functions.insert(name_of(record)));
            } else {
                if reset {
                    claims.clear();
                }
                deleted.and_then(|name| claims.remove(&name));
                claims.extend(put.iter().filter_map(|record| {
                    Some((name_of(record), Claim::of(&HttpTrigger::from_json(&record.json).ok()?)))
                }));
            }
        }
        for (name, verdict) in if changed { judge(&claims, &functions) } else { Vec::new() } {
            let Ok(record) = store.get(HttpTrigger::KIND.plural, &name.namespace, &name.name).await
            else {
                continue;
            };
            if write(&**store, &record, |trigger| describe_trigger(trigger, &verdict)).await {
                claims.entry(name).and_modify(|claim| claim.told = Some(verdict));
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// The verdicts that are new. Of triggers that match the same requests, the oldest is admitted.
fn judge(
    claims: &BTreeMap<ObjectName, Claim>,
    functions: &BTreeSet<ObjectName>,
) -> Vec<(ObjectName, Verdict)> {
    let mut oldest_first: Vec<_> = claims.iter().collect();
    oldest_first.sort_by_key(|(_, claim)| &claim.created);
    let mut taken: HashMap<&Shape, Vec<(Methods, &ObjectName)>> = HashMap::new();
    let verdicts = oldest_first.into_iter().filter_map(|(name, claim)| {
        let verdict = match (
            &claim.matches,
            claim.functions.iter().find(|function| !functions.contains(function)),
        ) {
            (Err(invalid), _) if invalid.starts_with("spec.corsConfig") => {
                ("InvalidCorsConfig", invalid.clone())
            }
            (Err(invalid), _) => ("InvalidRouteTemplate", invalid.clone()),
            (_, Some(missing)) => {
                ("FunctionNotFound", format!("function '{}' does not exist", missing.name))
            }
            (Ok((shape, methods)), None) => {
                let rivals = taken.entry(shape).or_default();
                let older = rivals
                    .iter()
                    .find(|(theirs, _)| theirs.overlaps(*methods))
                    .map(|(_, older)| *older);
                rivals.push((*methods, name));
                older.map_or(("RouteAdmitted", String::new()), |older| {
                    ("RouteConflict", format!("trigger {older} matches the same requests"))
                })
            }
        };
        (claim.told.as_ref() != Some(&verdict)).then(|| (name.clone(), verdict))
    });
    verdicts.collect()
}

fn describe_trigger(
    trigger: HttpTrigger,
    (reason, message): &Verdict,
) -> Option<impl Serialize + use<>> {
    let mut status = trigger.status.clone();
    for name in ["RouteAdmitted", "Ready"] {
        status.conditions.set(
            Condition::new(name, Some(*reason == "RouteAdmitted"), reason, message),
            jiff::Timestamp::now(),
        );
    }
    status.observed_generation = trigger.metadata.generation;
    (status != trigger.status).then_some(status)
}
