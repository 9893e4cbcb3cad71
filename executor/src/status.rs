//! Writes functions' status, apart from the work that it describes: no cold start waits for it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::Uploads;
use fissile_model::{
    Archive, Blueprint, BuildStatus, Condition, Function, FunctionStatus, ObjectName, Phase,
    Resource, Revision, Workload,
};
use fissile_store::{Error, Store, vital};
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::scheduler::Summary;

const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Update {
    pub uid: String,
    pub generation: i64,
    /// The last restoration that has been taken up.
    pub restored: String,
    pub summary: Summary,
    pub good: Option<Arc<Revision>>,
    /// The build status of its package, if it has one.
    pub build: Option<BuildStatus>,
    /// Each is told once the status is durable, or its write has failed.
    pub waiters: Vec<oneshot::Sender<()>>,
}

pub(crate) type Updates = mpsc::UnboundedSender<(ObjectName, Update)>;

pub(crate) fn spawn(store: Arc<dyn Store>, storage: Arc<dyn Uploads>) -> Updates {
    let (updates, inbox) = mpsc::unbounded_channel();
    vital::spawn("the writer of functions' status", Writer { store, storage }.run(inbox));
    updates
}

struct Writer {
    store: Arc<dyn Store>,
    storage: Arc<dyn Uploads>,
}

impl Writer {
    /// Only a function's newest update is written, and those that someone waits for go first. One
    /// that fails is set aside, and holds up no other.
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<(ObjectName, Update)>) {
        let [mut pending, mut failed] = [(); 2].map(|()| BTreeMap::<ObjectName, Update>::new());
        let (mut arrived, mut reported, mut retry) = (Vec::new(), HashSet::new(), Instant::now());
        loop {
            if pending.is_empty() || !inbox.is_empty() {
                let receiving = inbox.recv_many(&mut arrived, usize::MAX);
                let count = match failed.is_empty() {
                    true => Ok(receiving.await),
                    false => timeout_at(retry, receiving).await,
                };
                match count {
                    Ok(0) => return,
                    Ok(_) => {}
                    Err(_) => pending.append(&mut failed),
                }
            }
            for (function, mut update) in arrived.drain(..) {
                let old = pending.remove(&function).or_else(|| failed.remove(&function));
                update.waiters.extend(old.into_iter().flat_map(|old| old.waiters));
                pending.insert(function, update);
            }
            let awaited = pending.extract_if(.., |_, update| !update.waiters.is_empty()).next();
            let Some((function, mut update)) = awaited.or_else(|| pending.pop_first()) else {
                continue;
            };
            match self.write(&function, &update).await {
                Ok(()) | Err(Error::NotFound) => drop(reported.take(&function)),
                Err(Error::Conflict) => drop(pending.insert(function, update)),
                Err(error) => {
                    if reported.insert(function.clone()) {
                        tracing::warn!(
                            "cannot write the status of function {function}: {error}; retrying"
                        );
                    }
                    if failed.is_empty() {
                        retry = Instant::now() + RETRY;
                    }
                    update.waiters.clear();
                    failed.insert(function, update);
                }
            }
        }
    }

    async fn write(&self, name: &ObjectName, update: &Update) -> Result<(), Error> {
        let collection = Function::KIND.plural;
        let mut object =
            self.store.get(collection, &name.namespace, &name.name).await?.to_value()?;
        let Ok(function) = Function::from_value(object.clone()) else { return Ok(()) };
        if function.metadata.uid != update.uid {
            return Ok(());
        }
        let mut status = function.status.clone();
        describe(&mut status, update);
        if let Some(good) = update.good.as_ref().filter(|_| update.restored == status.restored) {
            status.last_good =
                Some(self.keep(name, &good.blueprint, status.last_good.as_deref()).await?.into());
        }
        if status != function.status {
            object["status"] = serde_json::to_value(status)?;
            self.store.update_status(collection, object).await?;
        }
        Ok(())
    }

    /// Moves inline code to archive storage, where it outlives a change of the package. In an
    /// install without storage it stays inline.
    async fn keep(
        &self,
        function: &ObjectName,
        blueprint: &Blueprint,
        recorded: Option<&Blueprint>,
    ) -> Result<Blueprint, Error> {
        let mut kept = blueprint.clone();
        if let Workload::Code { archive, .. } = &mut kept.workload
            && let (false, Some(digest)) = (archive.literal.0.is_empty(), archive.digest())
        {
            let literal = std::mem::replace(archive, Archive::stored(&digest)).literal.0;
            if recorded == Some(blueprint) {
                return Ok(blueprint.clone());
            }
            if recorded != Some(&kept) {
                let content = stream::iter([Ok(literal)]).boxed();
                match self.storage.write(content, Some(&function.namespace)).await {
                    Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
                        return Ok(blueprint.clone());
                    }
                    outcome => outcome.map_err(|error| Error::Backend(error.into()))?,
                };
            }
        }
        Ok(kept)
    }
}

fn describe(status: &mut FunctionStatus, Update { summary, build, generation, .. }: &Update) {
    let failure = summary.failure.as_ref().map(|failure| &*failure.message);
    let phase = match (build, failure, summary.available) {
        (Some(build), ..) if build.is_underway() => Phase::Building,
        (_, Some(_), _) => Phase::Failed,
        (_, _, true) => Phase::Available,
        (_, _, false) => Phase::Deployed,
    };
    let (ready, reason, message) = match (summary.available, summary.good, failure) {
        (true, ..) => (Some(true), "Available", "an instance serves the function"),
        _ if summary.good_fails => {
            (Some(false), "LoadFailed", "the last good revision no longer loads")
        }
        (_, Some(_), None) => (Some(true), "Deployed", "the next request starts an instance"),
        (_, Some(_), _) => (None, "LoadFailed", "the next request starts the last good revision"),
        (_, None, Some(_)) => (Some(false), "LoadFailed", "no revision has loaded"),
        (_, None, None) => (None, "NotLoaded", "the first request loads the function"),
    };
    let now = jiff::Timestamp::now();
    let conditions = &mut status.conditions;
    conditions.set(Condition::new("Ready", ready, reason, message), now);
    let package = |holds, reason| Condition::new("PackageReady", holds, reason, "");
    match build {
        Some(BuildStatus::Pending | BuildStatus::Running) => {
            conditions.set(package(None, "BuildPending"), now)
        }
        Some(BuildStatus::Failed) => {
            conditions.set(package(Some(false), "PackageBuildFailed"), now)
        }
        Some(_) => conditions.set(package(Some(true), "PackageReady"), now),
        None => conditions.remove("PackageReady"),
    }
    let loaded = match (failure, summary.on_trial) {
        (Some(cause), _) => Condition::new(Function::LOADED, Some(false), "LoadFailed", cause),
        (None, true) => Condition::new(Function::LOADED, None, "NotLoaded", ""),
        (None, false) => Condition::new(Function::LOADED, Some(true), "Loaded", ""),
    };
    conditions.set(loaded, now);
    (status.phase, status.observed_generation) = (Some(phase), *generation);
    if let Some(fault) = &summary.last_fault {
        status.last_fault.clone_from(fault);
    }
}
