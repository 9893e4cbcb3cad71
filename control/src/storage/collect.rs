//! Removes the archives that nothing needs, and on request the packages that no function uses.
//!
//! An archive is needed while a package or a function names it, and for a grace period after its
//! upload, when its package may be yet to come. The same period follows a package's change, while a
//! function's status may be yet to record the old code as its last good revision. In a cluster it
//! also stays while a namespace that it belongs to is not watched, or cannot be read.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fissile_model::api::Collection;
use fissile_model::report::Collected;
use fissile_model::{Function, FunctionVersion, ObjectName, Package, Resource, is_sha256};
use fissile_reconcile::name_of;
use fissile_store::{Error, Record, Store};
use futures_util::future::join_all;

use super::{Storage, Stored};

/// A package that asks for an archive while it is among those being deleted waits for that many.
const BATCH: usize = 64;
const AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Collector {
    pub store: Arc<dyn Store>,
    pub storage: Arc<Storage>,
    pub grace: Duration,
}

#[derive(Default)]
struct Users {
    /// Each archive that is named, and one object that names it.
    names: HashMap<String, String>,
    /// The namespaces that could not be read.
    refused: Vec<String>,
}

impl Collector {
    /// Starts the grace period of archives that a package has ceased to name.
    pub fn note_released(&self, ids: Vec<String>) {
        ids.into_iter().for_each(|id| self.storage.touch(id));
        let cutoff = self.cutoff(self.grace);
        self.storage.touched.lock().retain(|_, when| *when >= cutoff);
    }

    pub async fn collect(&self, collection: &Collection) -> io::Result<Collected> {
        let cutoff = self.cutoff(collection.grace.unwrap_or(self.grace));
        let (mut collected, mut orphans) = (Collected::default(), Vec::new());
        if collection.packages {
            orphans = self.remove_orphans(collection, cutoff).await.map_err(io::Error::other)?;
            collected.packages = orphans.iter().map(ToString::to_string).collect();
        }
        let as_if_gone = if collection.dry_run { &orphans[..] } else { &[] };
        let is_garbage = |stored: &Stored, users: &Users| {
            let touched = self.storage.touched.lock().get(&stored.id).copied();
            !users.names.contains_key(&stored.id)
                && touched.max(Some(stored.written)) < Some(cutoff)
        };
        let (mut garbage, users) = (self.storage.list().await?, self.users(as_if_gone).await?);
        garbage.retain(|stored| is_garbage(stored, &users));
        for batch in garbage.chunks(BATCH) {
            let mut due = Vec::new();
            {
                let _alone = self.storage.gate.write().await;
                let users = self.users(as_if_gone).await?;
                for stored in batch.iter().filter(|stored| is_garbage(stored, &users)) {
                    if let Some(owners) = &self.storage.owners
                        && !owners.are_in_sight(&stored.id, &users.refused).await?
                    {
                        continue;
                    }
                    due.extend(self.storage.begin_deletion(&stored.id).map(|it| (stored, it)));
                }
            }
            while !due.is_empty() {
                let mut deletions = Vec::new();
                for (stored, deletion) in due.drain(..due.len().min(AT_ONCE)) {
                    deletions.push(async move {
                        (
                            stored,
                            if collection.dry_run { Ok(()) } else { deletion.carry_out().await },
                        )
                    });
                }
                for (stored, outcome) in join_all(deletions).await {
                    match outcome {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                        outcome => outcome?,
                    }
                    collected.archives.push(stored.id.clone());
                    collected.bytes += stored.size;
                }
            }
        }
        Ok(collected)
    }

    /// Deletes one archive, however new. The inner error says who needs it.
    pub async fn delete(&self, id: &str) -> io::Result<Result<(), String>> {
        self.storage.size(id).await?;
        let alone = self.storage.gate.write().await;
        if let Some(user) = self.users(&[]).await?.names.remove(id) {
            return Ok(Err(user));
        }
        let deletion = self.storage.begin_deletion(id).ok_or(io::ErrorKind::NotFound)?;
        drop(alone);
        deletion.carry_out().await.map(Ok)
    }

    /// What has been idle since before this may go.
    fn cutoff(&self, grace: Duration) -> SystemTime {
        let oldest = self.storage.uploads.lock().iter().map(|began| **began).min();
        oldest.unwrap_or_else(SystemTime::now).checked_sub(grace).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    async fn users(&self, ignored: &[ObjectName]) -> io::Result<Users> {
        let mut users = Users::default();
        // In this order, because a name passes from a package to a function.
        for (kind, ignored) in [(Package::KIND, ignored), (Function::KIND, &[])] {
            let listing = self.store.list(kind.plural, None).await.map_err(io::Error::other)?;
            for record in listing.records.iter().filter(|one| !ignored.contains(&name_of(one))) {
                let user = || format!("{} '{}'", kind.noun, record.name);
                users.names.extend(digests(record).map(|id| (id.into(), user())));
            }
            users.refused.extend(listing.refused);
        }
        Ok(users)
    }

    /// A package that is new or is being built is spared, as its function may be yet to come.
    async fn remove_orphans(
        &self,
        collection: &Collection,
        cutoff: SystemTime,
    ) -> Result<Vec<ObjectName>, Error> {
        let (namespace, _alone) =
            (collection.namespace.as_deref(), self.storage.gate.write().await);
        let mut packages = self.store.list(Package::KIND.plural, namespace).await?.records;
        let (functions, mut used) =
            (self.store.list(Function::KIND.plural, namespace).await?, HashSet::new());
        packages.retain(|package| !functions.refused.contains(&package.namespace));
        for record in functions.records {
            let function = record.to_value()?;
            let package = function["spec"]["package"]["packageref"]["name"].as_str();
            used.extend(package.map(|name| ObjectName::new(&record.namespace, name)));
        }
        let versions = self.store.list(FunctionVersion::KIND.plural, namespace).await?;
        packages.retain(|package| !versions.refused.contains(&package.namespace));
        for record in versions.records {
            let version = record.to_value()?;
            let package = version["spec"]["snapshot"]["package"]["packageref"]["name"].as_str();
            used.extend(package.map(|name| ObjectName::new(&record.namespace, name)));
        }
        let is_idle = |package: Package| {
            let times =
                [&package.metadata.creation_timestamp, &package.status.last_update_timestamp];
            let last = times.iter().filter_map(|time| time.parse::<jiff::Timestamp>().ok()).max();
            let last = last.and_then(|at| SystemTime::try_from(at).ok());
            !package.build_status().is_underway() && last.is_some_and(|at| at <= cutoff)
        };
        let mut orphans = Vec::new();
        for record in packages.iter().filter(|record| !used.contains(&name_of(record))) {
            if !Package::from_json(&record.json).is_ok_and(is_idle) {
                continue;
            }
            if !collection.dry_run {
                match self.store.delete(Package::KIND.plural, &record.namespace, &record.name).await
                {
                    Err(Error::NotFound) => continue,
                    outcome => drop(outcome?),
                }
            }
            orphans.push(name_of(record));
        }
        Ok(orphans)
    }
}

/// Every SHA-256 in an object, so that one which is invalid, or newer than this release, is safe too.
pub fn digests(record: &Record) -> impl Iterator<Item = &str> {
    record.json.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| is_sha256(word))
}
