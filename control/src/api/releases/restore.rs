//! Writes earlier code and settings, or a canary's, into a function.

use fissile_fetcher::Archives;
use fissile_model::api::RolledBack;
use fissile_model::author::Authored;
use fissile_model::{
    Archive, CanaryConfig, Function, FunctionVersion, HISTORY_LENGTH, HistoryEntry, LITERAL_LIMIT,
    ObjectMeta, ObjectName, Package, SavedPackage, Snapshot, callee,
};
use fissile_reconcile::status;
use futures_util::TryStreamExt;
use serde_json::json;

use crate::api::resources::about;
use crate::api::rights::Caller;
use crate::api::{Api, ApiError};

/// The one before that which the spec is; or the newest, if the spec has not loaded.
fn previous<'a>(history: &'a [HistoryEntry], now: Option<&Snapshot>) -> Option<&'a HistoryEntry> {
    history
        .iter()
        .rfind(|entry| now.is_none_or(|now| !entry.snapshot.changes_since(now).is_empty()))
}

impl Api {
    pub(super) async fn roll_back(
        &self,
        caller: &Caller,
        name: &ObjectName,
        to: &str,
    ) -> Result<RolledBack, ApiError> {
        let function: Function = self.get(name).await?;
        let (history, now) = (&function.status.history, self.snapshot(name).await.ok());
        let lacking = |what: String| {
            ApiError::new(404, "NotFound", format!("function '{}' has {what}", name.name))
        };
        let (snapshot, to) = match to.parse::<i64>() {
            _ if callee::is_version_of(&name.name, to) => (
                self.snapshot_of_version(&self.get(&function.metadata.sibling(to)).await?).await?,
                to.to_owned(),
            ),
            number => {
                let entry = match to {
                    "" => previous(history, now.as_ref())
                        .ok_or_else(|| lacking("no earlier revision that has loaded".into())),
                    _ => (history.iter().find(|entry| number == Ok(entry.revision))).ok_or_else(
                        || {
                            lacking(format!(
                                "no revision '{}': see `fn history`",
                                to.escape_debug()
                            ))
                        },
                    ),
                }?;
                (entry.snapshot.clone(), entry.revision.to_string())
            }
        };
        let serving = history
            .last()
            .filter(|entry| now.is_some_and(|now| entry.snapshot.changes_since(&now).is_empty()));
        let from = serving.map_or("<not loaded>".into(), |entry| entry.revision.to_string());
        self.restore(caller, function, snapshot).await?;
        self.load(name.clone().into()).await?;
        Ok(RolledBack { from, to })
    }

    /// Makes a function what one of its versions is, in the name of the canary's author.
    pub async fn promote(
        &self,
        canary: &CanaryConfig,
        version: &FunctionVersion,
    ) -> Result<(), ApiError> {
        let unnamed =
            if self.platform.info().kubernetes { "" } else { fissile_model::author::ADMIN };
        let caller = Caller::Delegate(canary.author_in(&canary.metadata).unwrap_or(unnamed).into());
        self.restore(
            &caller,
            self.get(&version.function()).await?,
            self.snapshot_of_version(version).await?,
        )
        .await
    }

    async fn restore(
        &self,
        caller: &Caller,
        function: Function,
        mut snapshot: Snapshot,
    ) -> Result<(), ApiError> {
        let (name, mut wanted) = (function.metadata.object_name(), function.clone());
        snapshot.restore(&mut wanted);
        wanted.metadata.resource_version.clear();
        // What would be refused must not leave the package changed.
        self.put::<Function>(caller, json!(wanted), Some(&name.name), true).await?;
        if let Some((saved, package)) = snapshot.package.take().zip(wanted.package_name()) {
            let metadata = self.restore_package(caller, &function, package, saved).await?;
            let reference = &mut snapshot.spec.package.packageref;
            (reference.name, reference.namespace) = (metadata.name, metadata.namespace);
            reference.resourceversion = metadata.resource_version;
        }
        self.edit(caller, &name, |function| {
            snapshot.restore(function);
            Ok(())
        })
        .await
        .map(drop)
    }

    /// The package that had the code gets it again, if that is still this function's alone.
    async fn restore_package(
        &self,
        caller: &Caller,
        function: &Function,
        mut name: ObjectName,
        mut saved: SavedPackage,
    ) -> Result<ObjectMeta, ApiError> {
        let stored = self.find::<Package>(&name).await?;
        if let Some(same) =
            stored.as_ref().filter(|it| SavedPackage::of(it).identity() == saved.identity())
        {
            return Ok(same.metadata.clone());
        }
        for archive in [&mut saved.spec.source, &mut saved.spec.deployment] {
            self.inline_if_small(archive).await?;
        }
        if let Some(stored) = stored {
            let others: Vec<Function> = self.mentioning(&name).await?;
            let uses_it = |it: &Function| {
                it.metadata.name != function.metadata.name
                    && it.package_name().as_ref() == Some(&name)
            };
            if function.package_name().as_ref() == Some(&name)
                && stored.version().is_none()
                && !others.iter().any(uses_it)
            {
                return Ok(self
                    .edit::<Package>(caller, &name, |it| {
                        saved.restore(it);
                        Ok(())
                    })
                    .await?
                    .metadata);
            }
            name.name = format!("{}-{}", function.metadata.name, uuid::Uuid::new_v4());
        }
        let mut package = Package::new(ObjectMeta::named(&name), Default::default());
        saved.restore(&mut package);
        Ok(self.create(caller, &package).await?.metadata)
    }

    /// As the CLI would have stored it.
    async fn inline_if_small(&self, archive: &mut Archive) -> Result<(), ApiError> {
        let Some(id) = archive.storage_id() else { return Ok(()) };
        let reading = async {
            if self.storage.size(id).await? > LITERAL_LIMIT as u64 {
                return Ok(None);
            }
            self.storage
                .read(id)
                .await?
                .try_collect::<Vec<_>>()
                .await
                .map(|parts| Some(parts.concat()))
        };
        if let Some(content) =
            reading.await.map_err(|error| ApiError::archive(id, error))?.filter(|it| !it.is_empty())
        {
            *archive = Archive::inline(content);
        }
        Ok(())
    }

    /// What the function has run here since goes on after those entries.
    pub(super) async fn restore_history(
        &self,
        name: &ObjectName,
        saved: Vec<HistoryEntry>,
    ) -> Result<(), ApiError> {
        let _hold = self.storage.hold().await;
        for id in saved.iter().flat_map(|entry| entry.snapshot.archives()) {
            self.storage.size(id).await.map_err(|error| ApiError::archive(id, error))?;
            self.storage
                .give(id, Some(&name.namespace))
                .await
                .map_err(|error| ApiError::archive(id, error))?;
        }
        let describe = |Function { mut status, .. }: Function| {
            let (mut all, own) = (saved.clone(), std::mem::take(&mut status.history));
            for mut entry in own.into_iter().filter(|entry| !saved.contains(entry)) {
                let last = all.last().cloned().unwrap_or_default();
                (entry.revision, entry.changes) =
                    (last.revision + 1, entry.snapshot.changes_since(&last.snapshot));
                all.extend((!entry.changes.is_empty()).then_some(entry));
            }
            status.history = all.split_off(all.len().saturating_sub(HISTORY_LENGTH));
            Some(status)
        };
        status::replace(&*self.store, name, describe)
            .await
            .map(drop)
            .map_err(about::<Function>(name))
    }
}
