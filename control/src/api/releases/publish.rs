//! Makes versions.

use std::sync::atomic::Ordering::Relaxed;

use fissile_model::api::{Publication, Published};
use fissile_model::author::Authored;
use fissile_model::{
    BuildStatus, Environment, Function, FunctionSpec, FunctionVersion, FunctionVersionSpec,
    ObjectMeta, ObjectName, Package, Resource, Snapshot, annotation, callee, sha256_hex,
};
use serde_json::json;

use crate::api::rights::Caller;
use crate::api::{Api, ApiError};

const BUILDING: &str = "Building";

fn unpublishable(message: String) -> ApiError {
    ApiError::new(422, "Unpublishable", message)
}

fn digest_of(function: &Function, package: Option<&Package>) -> Result<String, ApiError> {
    let Some(package) = package else {
        return Ok(format!(
            "sha256:{}",
            sha256_hex(json!(function.spec.podspec).to_string().as_bytes())
        ));
    };
    let name = &package.metadata.name;
    match package.build_status() {
        status if status.is_underway() => {
            Err(ApiError::new(409, BUILDING, format!("package '{name}' is being built; --wait waits for that")))
        }
        BuildStatus::Failed => Err(unpublishable(format!(
            "package '{name}' did not build: {}",
            package.build_failure().unwrap_or_default()
        ))),
        _ => package.version_digest().ok_or_else(|| {
            unpublishable(format!("package '{name}' is a URL without a checksum, whose content may change: give it one"))
        }),
    }
}

/// What `auto` publishes on: all but the time after which an instance stops, and those that stay.
fn is_same_to_run(one: &Snapshot, other: &Snapshot) -> bool {
    one.changes_since(other)
        .iter()
        .all(|change| ["idletimeout", "retainPods", annotation::EXCLUDE].contains(&&**change))
}

fn is_same(one: &Snapshot, other: &Snapshot) -> bool {
    one.changes_since(other).is_empty()
        && one.spec.provisioned_concurrency == other.spec.provisioned_concurrency
}

impl Api {
    pub(super) async fn package_of(
        &self,
        function: &Function,
    ) -> Result<Option<Package>, ApiError> {
        match function.package_name() {
            Some(name) => self.get(&name).await.map(Some),
            None => Ok(None),
        }
    }

    /// A function's code and settings as they are stored.
    pub async fn snapshot(&self, function: &ObjectName) -> Result<Snapshot, ApiError> {
        let function = self.get(function).await?;
        Ok(Snapshot::of(&function, self.package_of(&function).await?.as_ref()))
    }

    /// With the name of the package that it was published from.
    pub async fn snapshot_of_version(
        &self,
        version: &FunctionVersion,
    ) -> Result<Snapshot, ApiError> {
        let mut function =
            Function { spec: version.spec.snapshot.clone(), ..version.as_function() };
        let package = self.package_of(&function).await?;
        if let Some(name) = version.metadata.annotation(FunctionVersion::SOURCE_PACKAGE) {
            function.spec.package.packageref.name = name.into();
        }
        Ok(Snapshot::of(&function, package.as_ref()))
    }

    pub(super) async fn publish(
        &self,
        caller: &Caller,
        name: &ObjectName,
        Publication { description, draft, draft_package }: Publication,
    ) -> Result<Published, ApiError> {
        let live: Function = self.get(name).await?;
        let Some(draft) = draft else {
            let package = self.package_of(&live).await?;
            return self.number(caller, (&live, package), &description, false, is_same).await;
        };
        let metadata = ObjectMeta {
            annotations: draft.metadata.annotations,
            resource_version: String::new(),
            ..live.metadata.clone()
        };
        let checked = self
            .put::<Function>(
                caller,
                json!(Function::new(metadata, draft.spec)),
                Some(&name.name),
                true,
            )
            .await?;
        let mut draft = Function::from_value(checked.object).map_err(ApiError::internal)?;
        draft.spec.provisioned_concurrency = live.spec.provisioned_concurrency;
        let package = match draft_package.is_empty() {
            true => self.package_of(&draft).await?,
            false => Some(self.get(&draft.metadata.sibling(&draft_package)).await?),
        };
        if is_same(&Snapshot::of(&draft, package.as_ref()), &self.snapshot(name).await?) {
            return Ok(Published { version: String::new(), created: false });
        }
        self.number(caller, (&draft, package), &description, true, is_same).await
    }

    /// For `versioning` in the mode `auto`. It does nothing while there is no code to publish.
    pub async fn publish_if_changed(&self, function: &Function) -> Result<(), ApiError> {
        let caller =
            Caller::Delegate(function.author_in(&function.metadata).unwrap_or_default().into());
        let publishing = async {
            let package = self.package_of(function).await?;
            self.number(&caller, (function, package), "", false, is_same_to_run).await
        };
        let outcome = match publishing.await {
            Ok(published) => usize::from(!published.created),
            Err(error) if [BUILDING, "Unpublishable", "NotFound"].contains(&&*error.0.reason) => 2,
            Err(error) => return Err(error),
        };
        self.publishing.outcomes[outcome].fetch_add(1, Relaxed);
        Ok(())
    }

    /// Makes the next version, unless the newest `is_same`. A failed canary's does not count as the newest.
    async fn number(
        &self,
        caller: &Caller,
        (function, package): (&Function, Option<Package>),
        description: &str,
        is_draft: bool,
        is_same: fn(&Snapshot, &Snapshot) -> bool,
    ) -> Result<Published, ApiError> {
        let (package_digest, snapshot) =
            (digest_of(function, package.as_ref())?, Snapshot::of(function, package.as_ref()));
        let (_turn, caller) = (self.publishing.turn.lock().await, &caller.delegate());
        self.delete_orphans(&function.metadata.object_name(), false).await?;
        let versions = self.versions_of(function).await?;
        let published = versions.iter().rfind(|it| !it.is_draft()).filter(|_| !is_draft);
        for newest in
            published.into_iter().chain(versions.last().filter(|it| it.is_draft() && !is_draft))
        {
            if self.snapshot_of_version(newest).await.is_ok_and(|it| is_same(&it, &snapshot)) {
                if newest.is_draft() {
                    let keep = |it: &mut FunctionVersion| {
                        it.metadata.annotations.remove(annotation::DRAFT);
                        let described = (!description.is_empty())
                            .then(|| (FunctionVersion::DESCRIPTION.into(), description.into()));
                        it.metadata.annotations.extend(described);
                        Ok(())
                    };
                    self.edit(caller, &newest.metadata.object_name(), keep).await?;
                }
                return Ok(Published {
                    version: newest.metadata.name.clone(),
                    created: newest.is_draft(),
                });
            }
        }
        let (of, sequence) =
            (&function.metadata, versions.last().map_or(0, |it| it.spec.sequence) + 1);
        let name = of.sibling(&callee::version_name(&of.name, sequence));
        let mut metadata =
            ObjectMeta { annotations: snapshot.annotations.clone(), ..ObjectMeta::named(&name) };
        metadata.set_owner(Function::KIND, of);
        metadata.labels =
            [(FunctionVersion::FUNCTION_NAME, &of.name), (FunctionVersion::FUNCTION_UID, &of.uid)]
                .map(|(key, value)| (key.into(), value.clone()))
                .into();
        let source = &function.spec.package.packageref.name;
        for (key, value) in [
            (FunctionVersion::DESCRIPTION, description),
            (FunctionVersion::SOURCE_PACKAGE, source),
            (annotation::DRAFT, if is_draft { "true" } else { "" }),
        ] {
            metadata.annotations.extend((!value.is_empty()).then(|| (key.into(), value.into())));
        }
        let environment =
            self.find::<Environment>(&of.sibling(&function.spec.environment.name)).await?;
        let spec = FunctionVersionSpec {
            function_name: of.name.clone(),
            function_uid: of.uid.clone(),
            function_generation: of.generation,
            snapshot: self.with_own_package(caller, &name, snapshot).await?,
            published_at: format!("{:.0}", jiff::Timestamp::now()),
            env_observed_generation: environment.as_ref().map_or(0, |it| it.metadata.generation),
            env_runtime_image: environment.map(|it| it.spec.runtime.image).unwrap_or_default(),
            sequence,
            package_digest,
            ..Default::default()
        };
        self.create(caller, &FunctionVersion::new(metadata, spec)).await?;
        Ok(Published { version: name.name, created: true })
    }

    /// The package comes first, so that no version is ever without its code. A crash may have left one.
    async fn with_own_package(
        &self,
        caller: &Caller,
        version: &ObjectName,
        Snapshot { mut spec, package, .. }: Snapshot,
    ) -> Result<FunctionSpec, ApiError> {
        let Some(saved) = package else { return Ok(spec) };
        self.delete_package_of(version).await?;
        let mut copy = Package::new(
            ObjectMeta::named(&FunctionVersion::package_of(version)),
            Default::default(),
        );
        saved.restore(&mut copy);
        copy.metadata.annotations.insert(annotation::VERSION.into(), version.name.clone());
        let (metadata, reference) =
            (self.create(caller, &copy).await?.metadata, &mut spec.package.packageref);
        (reference.name, reference.resourceversion) = (metadata.name, metadata.resource_version);
        Ok(spec)
    }
}
