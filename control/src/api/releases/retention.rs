//! Deletes versions: those that nothing needs, and those whose function is gone.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::Method;
use fissile_model::api::VersionsCollected;
use fissile_model::{
    CanaryConfig, Function, FunctionAlias, FunctionSpec, FunctionVersion, HttpTrigger, ObjectMeta,
    ObjectName, Package, QueueTrigger, Resource, TimeTrigger, WatchTrigger, annotation, callee,
};
use fissile_reconcile::status::unless_gone;

use crate::api::gateway::ask_triggers;
use crate::api::resources::about;
use crate::api::{Api, ApiError};

/// A draft's canary is written a moment after it.
const DRAFT_GRACE: Duration = Duration::from_secs(60);
/// An import writes what needs a version after it, and the queued calls last of all.
const IMPORT_GRACE: Duration = Duration::from_secs(3600);

/// Versions, each with what needs it.
type Needs = Vec<(String, String)>;

/// False if it belongs to an earlier function of that name. One from a backup has no owner yet.
pub(super) fn may_be_of(metadata: &ObjectMeta, function: Option<&Function>) -> bool {
    metadata
        .owner(Function::KIND)
        .is_none_or(|uid| function.is_some_and(|it| it.metadata.uid == uid))
}

fn destinations(spec: &FunctionSpec) -> Vec<(String, u32)> {
    let both = [&spec.invocation.on_success, &spec.invocation.on_failure];
    both.into_iter().flat_map(|it| &it.function).flat_map(|it| it.weights()).collect()
}

impl Api {
    /// All but queued calls.
    pub(in crate::api) async fn needs_of(&self, function: &ObjectName) -> Result<Needs, ApiError> {
        let mut needs = Needs::new();
        needs.extend(self.pins(function, |it: &HttpTrigger| it.spec.functionref.weights()).await?);
        needs.extend(self.pins(function, |it: &TimeTrigger| it.spec.functionref.weights()).await?);
        needs.extend(self.pins(function, |it: &QueueTrigger| it.spec.functionref.weights()).await?);
        needs.extend(self.pins(function, |it: &WatchTrigger| it.spec.functionref.weights()).await?);
        needs.extend(self.pins(function, |it: &Function| destinations(&it.spec)).await?);
        needs.extend(
            self.pins(function, |it: &FunctionVersion| destinations(&it.spec.snapshot)).await?,
        );
        for alias in self.mentioning::<FunctionAlias>(function).await? {
            let past = alias.status.history.iter().map(|it| &it.version);
            let all = HashSet::<&String>::from_iter(alias.versions().chain(past));
            needs.extend(
                all.into_iter().map(|it| (it.clone(), format!("alias '{}'", alias.metadata.name))),
            );
        }
        for canary in self.mentioning::<CanaryConfig>(function).await? {
            let both = [&canary.spec.newfunction, &canary.spec.oldfunction].into_iter();
            let both = both.filter(|_| canary.state() == CanaryConfig::PENDING);
            needs.extend(both.map(|it| (it.clone(), format!("canary '{}'", canary.metadata.name))));
        }
        Ok(needs)
    }

    async fn pins<R: Resource>(
        &self,
        function: &ObjectName,
        callees: impl Fn(&R) -> Vec<(String, u32)>,
    ) -> Result<Needs, ApiError> {
        let mut needs = Needs::new();
        for object in self.mentioning::<R>(function).await? {
            let user = format!("{} '{}'", R::KIND.noun, object.metadata().name);
            for (name, _) in callees(&object) {
                let (of, version) = callee::split(&name);
                needs.extend(
                    version.filter(|_| of == function.name).map(|it| (it.into(), user.clone())),
                );
            }
        }
        Ok(needs)
    }

    pub(in crate::api) async fn queued_versions(
        &self,
        function: &ObjectName,
    ) -> Result<Needs, ApiError> {
        let asking = ask_triggers(
            State(self.clone()),
            Method::GET,
            "callees",
            RawQuery(None),
            Default::default(),
        );
        let mut answer = match asking.await {
            Err(error) if error.0.reason == "NoTriggers" => return Ok(Needs::new()),
            outcome => outcome?.0,
        };
        let callees: Vec<ObjectName> =
            serde_json::from_value(answer["callees"].take()).map_err(ApiError::internal)?;
        let own = callees.iter().filter(|callee| callee.function() == *function);
        Ok(own.filter_map(|it| Some((it.qualifier()?.into(), "a queued call".into()))).collect())
    }

    /// Without `keep`, only drafts go. The newest version always stays, so that no number is used twice.
    pub async fn collect_versions(
        &self,
        name: &ObjectName,
        keep: Option<usize>,
        is_automatic: bool,
    ) -> Result<VersionsCollected, ApiError> {
        let function = self.get(name).await?;
        let versions = self.versions_of(&function).await?;
        let published = versions.iter().rev().filter(|it| !it.is_draft());
        let kept = published.take(keep.unwrap_or(usize::MAX)).chain(versions.last());
        let kept = HashSet::<i64>::from_iter(kept.map(|it| it.spec.sequence));
        let is_fresh = |FunctionVersion { metadata, spec, .. }: &FunctionVersion| {
            let is_within = |grace| metadata.created() + grace > jiff::Timestamp::now();
            let was_made_earlier = spec
                .published_at
                .parse()
                .is_ok_and(|it: jiff::Timestamp| it + Duration::from_secs(2) < metadata.created());
            let is_imported = was_made_earlier || spec.function_uid != function.metadata.uid;
            (metadata.annotation(annotation::DRAFT).is_some() && is_within(DRAFT_GRACE))
                || (is_imported && is_automatic && is_within(IMPORT_GRACE))
        };
        let due = Vec::from_iter(versions.iter().filter(|it| !kept.contains(&it.spec.sequence)));
        let mut collected = VersionsCollected { retained: kept.len() as u64, ..Default::default() };
        if due.is_empty() {
            return Ok(collected);
        }
        let mut needs = self.queued_versions(name).await?;
        let _alone = self.storage.hold_alone().await;
        needs.extend(self.needs_of(name).await?);
        for version in due {
            if is_fresh(version) || needs.iter().any(|(needed, _)| *needed == version.metadata.name)
            {
                collected.skipped += 1;
            } else {
                self.delete_version(&version.metadata.object_name()).await?;
                collected.deleted += 1;
            }
        }
        self.publishing.deleted.fetch_add(collected.deleted, Relaxed);
        self.publishing.skipped.fetch_add(collected.skipped, Relaxed);
        Ok(collected)
    }

    async fn remove<R: Resource>(&self, name: &ObjectName) -> Result<(), ApiError> {
        let deleted = self.store.delete(R::KIND.plural, &name.namespace, &name.name).await;
        unless_gone(deleted).map_err(about::<R>(name))
    }

    async fn delete_version(&self, name: &ObjectName) -> Result<(), ApiError> {
        self.remove::<FunctionVersion>(name).await?;
        self.delete_package_of(name).await
    }

    pub(in crate::api) async fn delete_package_of(
        &self,
        version: &ObjectName,
    ) -> Result<(), ApiError> {
        let name = FunctionVersion::package_of(version);
        match self
            .find::<Package>(&name)
            .await?
            .is_some_and(|it| it.version() == Some(&version.name))
        {
            true => self.remove::<Package>(&name).await,
            false => Ok(()),
        }
    }

    /// The package of a version that `kubectl` has deleted, or that a crash has left.
    pub async fn delete_stray_package(&self, version: &ObjectName) -> Result<(), ApiError> {
        let _turn = self.publishing.turn.lock().await;
        match self.find::<FunctionVersion>(version).await? {
            None => self.delete_package_of(version).await,
            Some(_) => Ok(()),
        }
    }

    /// Deletes the versions, the aliases and the canary of a function that is gone. Those without an
    /// owner may have come before their function, and go only if that `was_deleted` just now.
    pub async fn delete_orphans(
        &self,
        name: &ObjectName,
        was_deleted: bool,
    ) -> Result<(), ApiError> {
        let own = ObjectName::new(&name.namespace, &CanaryConfig::name_for(&name.name));
        let canary = self.find::<CanaryConfig>(&own).await.ok().flatten();
        let (aliases, versions): (Vec<FunctionAlias>, Vec<FunctionVersion>) =
            (self.mentioning(name).await?, self.mentioning(name).await?);
        // Last, so that it is no older than they are.
        let function = self.find::<Function>(name).await?;
        let goes = |of: ObjectName, metadata| {
            of == *name
                && ((was_deleted && function.is_none()) || !may_be_of(metadata, function.as_ref()))
        };
        if canary.as_ref().is_some_and(|it| it.function().is_some_and(|of| goes(of, &it.metadata)))
        {
            self.remove::<CanaryConfig>(&own).await?;
        }
        for alias in
            aliases.iter().filter(|it| goes(it.function(), &it.metadata)).collect::<Vec<_>>()
        {
            self.remove::<FunctionAlias>(&alias.metadata.object_name()).await?;
        }
        for version in
            versions.iter().filter(|it| goes(it.function(), &it.metadata)).collect::<Vec<_>>()
        {
            self.delete_version(&version.metadata.object_name()).await?;
        }
        Ok(())
    }
}
