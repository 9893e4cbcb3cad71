//! Writes functions' status, apart from the work that it describes: no cold start waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use fissile_fetcher::Uploads;
use fissile_model::{
    Archive, Blueprint, BuildStatus, Condition, Function, FunctionStatus, ObjectName, PackageSpec,
    Phase, Resource, Revision, Workload,
};
use fissile_reconcile::vital;
use fissile_reconcile::{Requeue, WorkQueue, status};
use fissile_store::{Error, Store};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::record::{self, Loaded};
use crate::scheduler::Summary;

pub(crate) struct Update {
    pub uid: String,
    pub generation: i64,
    /// The last restoration that has been taken up.
    pub restored: String,
    pub summary: Summary,
    pub good: Option<Arc<Revision>>,
    /// Set if its spec, as it stands, has loaded.
    pub loaded: Option<Loaded>,
    /// The `target` of its provisioned instances.
    pub provisioned: Option<i64>,
    /// The build status of its package, if it has one.
    pub build: Option<BuildStatus>,
    /// `None` leaves the stored one, unless that is of another revision.
    pub warning: Option<String>,
    /// Each is told once the status is durable, or its write has failed.
    pub waiters: Vec<oneshot::Sender<()>>,
}

pub(crate) struct Writer {
    store: Arc<dyn Store>,
    storage: Arc<dyn Uploads>,
    /// Each function's newest update that is not written yet.
    pending: Mutex<HashMap<ObjectName, Update>>,
    queue: WorkQueue<ObjectName>,
}

impl Writer {
    pub fn spawn(store: Arc<dyn Store>, storage: Arc<dyn Uploads>) -> Arc<Self> {
        let writer = Arc::new(Self {
            store,
            storage,
            pending: Mutex::default(),
            queue: WorkQueue::default(),
        });
        let own = writer.clone();
        vital::spawn("the writer of functions' status", async move {
            own.queue.run("write the status of function", 1, |name| own.reconcile(name)).await
        });
        writer
    }

    /// One that someone waits for goes first.
    pub fn write(&self, name: ObjectName, mut update: Update) {
        let mut pending = self.pending.lock();
        update.waiters.extend(pending.remove(&name).into_iter().flat_map(|old| old.waiters));
        if update.waiters.is_empty() {
            self.queue.push(name.clone())
        } else {
            self.queue.push_urgent(name.clone())
        }
        pending.insert(name, update);
    }

    async fn reconcile(&self, name: ObjectName) -> Result<Requeue, Error> {
        let Some(mut update) = self.pending.lock().remove(&name) else { return Ok(Requeue::Never) };
        let Err(error) = status::unless_gone(self.put(&name, &update).await) else {
            return Ok(Requeue::Never);
        };
        if !matches!(error, Error::Conflict) {
            update.waiters.clear();
        }
        let waiters = std::mem::take(&mut update.waiters);
        self.pending.lock().entry(name).or_insert(update).waiters.extend(waiters);
        Err(error)
    }

    async fn put(&self, name: &ObjectName, update: &Update) -> Result<(), Error> {
        let collection = Function::KIND.plural;
        let record = self.store.get(collection, &name.namespace, &name.name).await?;
        let function = Function::from_json(&record.json).ok();
        let Some(function) = function.filter(|it| it.metadata.uid == update.uid) else {
            return Ok(());
        };
        let mut now = function.status.clone();
        describe(&mut now, update);
        describe_provisioned(&mut now, update);
        if let Some(good) = update.good.as_ref().filter(|_| update.restored == now.restored)
            && now.last_good.as_deref() != Some(&good.blueprint)
        {
            let (mut kept, recorded) = (good.blueprint.clone(), now.last_good.take());
            if let Workload::Code { archive, .. } = &mut kept.workload {
                let stored = recorded.as_deref().and_then(Blueprint::storage_id);
                self.move_to_storage(name, archive, stored).await?;
            }
            now.last_good = Some(kept.into());
        }
        if let Some(mut entry) = update.loaded.as_ref().and_then(|it| it.entry_after(&now.history))
        {
            let stored = now.last_good.as_deref().and_then(Blueprint::storage_id);
            if let Some(PackageSpec { source, deployment, .. }) =
                entry.snapshot.package.as_mut().map(|it| &mut it.spec)
            {
                self.move_to_storage(name, source, stored).await?;
                self.move_to_storage(name, deployment, stored).await?;
            }
            record::append(&mut now.history, entry);
        }
        match &update.warning {
            Some(warning) => now.warning.clone_from(warning),
            None if now.last_good != function.status.last_good => now.warning.clear(),
            None => {}
        }
        if now != function.status {
            let edit = |object: &mut serde_json::Value| object["status"] = serde_json::json!(now);
            status::edit_version(&*self.store, collection, record, edit).await?;
        }
        Ok(())
    }

    /// There inline code outlives a change of the package. In an install without storage it stays
    /// inline. `stored` is an archive that is known to be there.
    async fn move_to_storage(
        &self,
        function: &ObjectName,
        archive: &mut Archive,
        stored: Option<&str>,
    ) -> Result<(), Error> {
        let Some(digest) = archive.digest().filter(|_| !archive.literal.0.is_empty()) else {
            return Ok(());
        };
        if stored != Some(&digest) {
            let content = stream::iter([Ok(archive.literal.0.clone())]).boxed();
            match self.storage.write(content, Some(&function.namespace)).await {
                Err(error) if error.kind() == std::io::ErrorKind::Unsupported => return Ok(()),
                outcome => outcome.map_err(|error| Error::Backend(error.into()))?,
            };
        }
        *archive = Archive::stored(&digest);
        Ok(())
    }
}

fn describe_provisioned(status: &mut FunctionStatus, Update { summary, provisioned, .. }: &Update) {
    const PROVISIONED: &str = "Provisioned";
    let (ready, target) = (summary.ready.min(summary.least).into(), summary.least.into());
    let numbers = provisioned.filter(|_| target > 0).map(|base| (ready, target, base));
    (status.provisioned_ready, status.provisioned_target, status.provisioned_spec_target) =
        numbers.unwrap_or_default();
    let reason = match *provisioned {
        None => return status.conditions.remove(PROVISIONED),
        _ if target == 0 => "ProvisionedDisabled",
        Some(base) if target < base => "ProvisionedClamped",
        _ if ready < target => "ProvisionedWarming",
        _ => "ProvisionedSatisfied",
    };
    let (holds, message) =
        (target > 0 && ready >= target, format!("{ready} of {target} instances are ready"));
    status
        .conditions
        .set(Condition::new(PROVISIONED, Some(holds), reason, &message), jiff::Timestamp::now());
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
