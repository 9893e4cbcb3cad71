//! Runs the canaries. All that must outlast a restart is in a canary's status and its trigger's
//! weights; only the counts of the present step start afresh.

mod judge;
mod prometheus;
mod run;
mod subject;

use std::collections::HashMap;
use std::time::Duration;

use fissile_control::api::Api;
use fissile_model::validate::Validate;
use fissile_model::{
    CanaryConfig, Function, FunctionAlias, FunctionVersion, HttpTrigger, Resource,
};
use fissile_reconcile::{Change, Mirror, Watches, name_of};
use fissile_store::{Error, Record};
use futures_util::StreamExt;
pub use prometheus::Prometheus;
use run::Run;
use tokio::time::{MissedTickBehavior, interval, timeout};

const TICK: Duration = Duration::from_millis(250);
/// An executor that is away must not delay an abort.
const EXECUTOR_PATIENCE: Duration = Duration::from_secs(2);

/// Each canary's run, if it is pending.
type Canaries = Mirror<Option<Run>>;

/// Never returns.
pub async fn run(api: Api, prometheus: Option<Prometheus>) {
    let collections = [
        CanaryConfig::KIND,
        HttpTrigger::KIND,
        Function::KIND,
        FunctionAlias::KIND,
        FunctionVersion::KIND,
    ]
    .map(|kind| kind.plural);
    let mut batches = Watches::default().also(api.store.clone(), &collections).start();
    let (mut canaries, mut ticks) = (Canaries::default(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_busy = runs(&mut canaries).next().is_some();
        tokio::select! {
            _ = ticks.tick(), if is_busy => advance(&api, prometheus.as_ref(), &mut canaries).await,
            Some(batch) = batches.next() => {
                batch.into_iter().for_each(|(plural, change)| note(&mut canaries, plural, change));
            }
        }
    }
}

fn runs(canaries: &mut Canaries) -> impl Iterator<Item = &mut Run> {
    canaries.values_mut().flatten()
}

fn note(canaries: &mut Canaries, plural: &str, change: Change) {
    match change {
        _ if plural == CanaryConfig::KIND.plural => drop(canaries.apply(change, read)),
        Change::Reset(_) => runs(canaries).for_each(|run| run.notice(None)),
        Change::Put(record) | Change::Delete(record) => {
            let name = name_of(&record);
            runs(canaries).for_each(|run| run.notice(Some(&name)));
        }
    }
}

fn read(record: &Record, before: Option<Option<Run>>) -> Option<Option<Run>> {
    let canary =
        CanaryConfig::from_json(&record.json).ok().filter(|canary| canary.validate(None).is_ok());
    Some(canary.and_then(|canary| Run::of(canary, before.flatten())))
}

async fn advance(api: &Api, prometheus: Option<&Prometheus>, canaries: &mut Canaries) {
    let tallies = timeout(EXECUTOR_PATIENCE, api.platform.take_tallies()).await;
    let tallies = tallies.ok().and_then(Result::ok).unwrap_or_default();
    let mut oldest_first: Vec<_> = runs(canaries).collect();
    oldest_first.sort_by_cached_key(|run| {
        (run.canary().status.steps.is_empty(), run.canary().metadata.seniority())
    });
    let (mut holders, mut written) = (HashMap::new(), Vec::new());
    for run in oldest_first {
        let name = run.canary().metadata.object_name();
        let holder = holders.entry(run.trigger.clone()).or_insert_with(|| name.clone());
        tallies.iter().for_each(|tally| run.count(tally));
        let elder = Some(&*holder).filter(|holder| **holder != name);
        match run.advance(api, prometheus, elder).await {
            Ok(record) => written.extend(record),
            Err(Error::Conflict | Error::NotFound) => {}
            Err(error) => tracing::warn!("canary {name} cannot go on: {error}"),
        }
    }
    // The watch lags behind these writes.
    for record in written {
        canaries.put(&record, |record, before| (read(record, before), true));
    }
}
