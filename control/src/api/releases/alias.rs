//! Brings an alias's status, which routers go by, in line with its spec.

use std::time::Duration;

use fissile_link::Warming;
use fissile_model::api::{Rollback, RolledBack};
use fissile_model::{
    AliasMove, AliasStatus, Condition, Environment, Function, FunctionAlias, FunctionVersion,
    HISTORY_LENGTH, ObjectName, Resource, Shares, annotation, shares,
};
use fissile_reconcile::status;
use fissile_store::{Record, Version};
use futures_util::future::try_join_all;

use crate::api::resources::about;
use crate::api::rights::Caller;
use crate::api::{Api, ApiError};

/// A router that has gone silent is given up well within this.
const ROUTING_PATIENCE: Duration = Duration::from_secs(15);
const LOAD_FAILED: &str = "LoadFailed";

pub enum Resolution {
    /// With the version of the alias that says so.
    Resolved(Version),
    /// With the condition's reason and message.
    Failed(&'static str, String),
    /// Its spec has changed meanwhile.
    Outdated,
}

type Failure = (&'static str, String);

impl Api {
    /// Resolves when every router routes by this version of a collection.
    pub async fn await_routers(&self, collection: &str, version: Version) -> Result<(), ApiError> {
        let late = |_| {
            ApiError::unavailable("the change is stored, but not every router has confirmed it")
        };
        tokio::time::timeout(ROUTING_PATIENCE, self.platform.routed(collection, version))
            .await
            .map_err(late)
    }

    pub async fn resolve_and_route(&self, name: &ObjectName) -> Result<(), ApiError> {
        loop {
            return match self.resolve(name).await? {
                Resolution::Resolved(version) => {
                    self.await_routers(FunctionAlias::KIND.plural, version).await
                }
                Resolution::Failed(reason, message) => Err(ApiError::new(422, reason, message)),
                Resolution::Outdated => continue,
            };
        }
    }

    /// It moves only when the versions that gain calls have the instances for them.
    pub async fn resolve(&self, name: &ObjectName) -> Result<Resolution, ApiError> {
        let alias: FunctionAlias = self.get(name).await?;
        let mut wanted = self.wanted_shares(&alias).await?;
        if let Ok(shares) = &wanted {
            match self.warm(&alias, shares).await {
                Err(error) if error.0.reason == LOAD_FAILED => {
                    wanted = Err((LOAD_FAILED, error.0.message))
                }
                outcome => outcome?,
            }
        }
        let find = async |version: &str| {
            self.find::<FunctionVersion>(&alias.metadata.sibling(version)).await
        };
        let left = find(&alias.status.resolved_version).await?;
        let serving = match &wanted {
            Ok(shares) => find(&shares[0].0).await?,
            Err(_) => left.clone(),
        };
        let (drift, digest) = (self.drift(serving).await?, left.map(|it| it.spec.package_digest));
        let subject = |it: &FunctionAlias| (it.metadata.uid.clone(), it.metadata.generation);
        let describe = |stored: FunctionAlias| {
            let is_current = subject(&stored) == subject(&alias);
            is_current.then(|| described(stored, &wanted, digest.as_deref(), drift.clone()))
        };
        let record = status::replace(&*self.store, name, describe)
            .await
            .map_err(about::<FunctionAlias>(name))?;
        let is_current = |it: &Record| {
            FunctionAlias::from_json(&it.json).is_ok_and(|it| subject(&it) == subject(&alias))
        };
        Ok(match wanted {
            _ if !is_current(&record) => Resolution::Outdated,
            Ok(_) => Resolution::Resolved(record.version),
            Err((reason, message)) => Resolution::Failed(reason, message),
        })
    }

    async fn wanted_shares(
        &self,
        alias: &FunctionAlias,
    ) -> Result<Result<Shares, Failure>, ApiError> {
        let (spec, mut version) = (&alias.spec, alias.spec.version.clone());
        if let Err(invalid) = fissile_model::validate::Validate::validate(alias, None) {
            return Ok(Err(("Invalid", format!("the alias is invalid: {invalid}"))));
        }
        let Some(function) = self.find::<Function>(&alias.function()).await? else {
            return Ok(Err((
                "VersionNotFound",
                format!("function '{}' does not exist", spec.function_name),
            )));
        };
        if version.is_empty() {
            let has_it = |it: &FunctionVersion| {
                it.spec.package_digest == spec.package_digest && !it.is_draft()
            };
            let Some(newest) = self.versions_of(&function).await?.into_iter().rfind(has_it) else {
                return Ok(Err((
                    "DigestUnmatched",
                    format!("no version has the digest {}", spec.package_digest),
                )));
            };
            version = newest.metadata.name;
        }
        let shares = shares(&version, &spec.secondary_version, spec.weight);
        for (name, _) in &shares {
            if self.find::<FunctionVersion>(&alias.metadata.sibling(name)).await?.is_none() {
                return Ok(Err(("VersionNotFound", format!("version '{name}' does not exist"))));
            }
        }
        Ok(Ok(shares))
    }

    /// A new alias has no calls yet, and so starts nothing.
    async fn warm(&self, alias: &FunctionAlias, wanted: &Shares) -> Result<(), ApiError> {
        let (before, function) = (alias.status.shares(), alias.function());
        let provisioned =
            alias.provisioning().ok().flatten().map_or(0, |it| it.at(jiff::Timestamp::now()).0);
        let gains = |(version, percent): &&(String, u32)| {
            !before.is_empty()
                && before
                    .iter()
                    .find(|(had, _)| had == version)
                    .is_none_or(|(_, had)| had < percent)
        };
        let load = |(version, percent): &(String, u32)| {
            self.load(Warming {
                callee: function.qualified(version),
                sources: before.iter().map(|(version, _)| function.qualified(version)).collect(),
                percent: *percent,
                least: provisioned.saturating_mul(*percent).div_ceil(100),
            })
        };
        try_join_all(Vec::from_iter(wanted.iter().filter(gains).map(load))).await.map(drop)
    }

    async fn drift(&self, version: Option<FunctionVersion>) -> Result<Option<Condition>, ApiError> {
        let Some(version) = version else { return Ok(None) };
        let name = &version.spec.snapshot.environment.name;
        let describe = |environment| match version.has_drifted(&environment) {
            false => Condition::new(FunctionAlias::DRIFT, Some(false), "EnvCurrent", ""),
            true => {
                let message = format!(
                    "environment '{name}' has changed since {} was published",
                    version.metadata.name
                );
                Condition::new(FunctionAlias::DRIFT, Some(true), "EnvGenerationDrift", &message)
            }
        };
        Ok(self.find::<Environment>(&version.metadata.sibling(name)).await?.map(describe))
    }

    pub(super) async fn roll_back_alias(
        &self,
        caller: &Caller,
        name: &ObjectName,
        Rollback { to, detach }: &Rollback,
    ) -> Result<RolledBack, ApiError> {
        let FunctionAlias { metadata, spec, status, .. } = self.get(name).await?;
        if metadata.annotation(annotation::SPEC_UID).is_some() && !detach {
            let message = format!(
                "alias '{}' belongs to a spec folder, whose next apply would move it back: change the file, or give --detach",
                name.name
            );
            return Err(ApiError::new(409, "SpecManaged", message));
        }
        let is_stuck = status.resolved_generation != metadata.generation
            && !status.resolved_version.is_empty();
        let to = match status.history.last() {
            _ if !to.is_empty() => to.clone(),
            // Of two versions, the one that was there first is the one to go back to.
            Some(last) if !is_stuck && ["", &last.version].contains(&&*spec.secondary_version) => {
                last.version.clone()
            }
            _ if is_stuck || !spec.secondary_version.is_empty() => status.resolved_version.clone(),
            _ => {
                return Err(ApiError::new(
                    404,
                    "NotFound",
                    format!("alias '{}' has had no other version: give --to", name.name),
                ));
            }
        };
        self.record::<FunctionVersion>(&metadata.sibling(&to)).await?;
        let edit = |alias: &mut FunctionAlias| {
            alias.spec.point_to(&to);
            let of_folder = [annotation::SPEC_UID, annotation::SPEC_NAME];
            alias.metadata.annotations.retain(|key, _| !of_folder.contains(&&**key));
            Ok(())
        };
        self.edit(caller, name, edit).await?;
        let moved = self.resolve_and_route(name).await;
        if moved.as_ref().is_err_and(|error| error.0.reason == LOAD_FAILED) {
            let put_back = |alias: &mut FunctionAlias| {
                alias.stay();
                Ok(())
            };
            self.edit(caller, name, put_back).await?;
        }
        moved?;
        let from = if is_stuck && !spec.version.is_empty() {
            spec.version
        } else {
            status.resolved_version
        };
        Ok(RolledBack { from, to })
    }

    /// An alias that has moved here since keeps its own.
    pub(super) async fn restore_moves(
        &self,
        name: &ObjectName,
        mut saved: Vec<AliasMove>,
    ) -> Result<(), ApiError> {
        saved.drain(..saved.len().saturating_sub(HISTORY_LENGTH));
        let describe = |FunctionAlias { status, .. }| {
            status.history.is_empty().then(|| AliasStatus { history: saved.clone(), ..status })
        };
        status::replace(&*self.store, name, describe)
            .await
            .map(drop)
            .map_err(about::<FunctionAlias>(name))
    }
}

/// `digest` is that of the version which it has had, unless that is gone.
fn described(
    FunctionAlias { metadata, mut status, .. }: FunctionAlias,
    wanted: &Result<Shares, Failure>,
    digest: Option<&str>,
    drift: Option<Condition>,
) -> AliasStatus {
    let (now, observed_generation) = (jiff::Timestamp::now(), metadata.generation);
    let resolved = match wanted {
        Ok(shares) => {
            status.move_to(shares, digest.unwrap_or_default(), now);
            status.resolved_generation = observed_generation;
            Condition::new(FunctionAlias::RESOLVED, Some(true), "Resolved", "")
        }
        Err((reason, message)) => {
            Condition::new(FunctionAlias::RESOLVED, Some(false), reason, message)
        }
    };
    if wanted.is_err() && digest.is_none() {
        (status.resolved_version, status.resolved_secondary_version, status.resolved_weight) =
            Default::default();
    }
    status.conditions.set(Condition { observed_generation, ..resolved }, now);
    match drift {
        Some(drift) => status.conditions.set(drift, now),
        None => status.conditions.remove(FunctionAlias::DRIFT),
    }
    AliasStatus { observed_generation, ..status }
}
