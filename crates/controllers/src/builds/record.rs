//! What a package's status says of its build, and the writes that put it there.

use fissile_model::{
    Archive, BuildRecord, BuildStatus, Condition, Function, ObjectName, Package, PackageStatus,
    Recipe, Resource, sha256_hex,
};
use fissile_reconcile::status;
use fissile_store::{Error, Record, Store};
use serde_json::{Value, json};

/// The most of a failure's cause that a condition holds. The log has all of it.
const MAX_MESSAGE: usize = 2048;

/// A build that could not even start is tried again once its cause has changed.
pub(super) fn builder_digest(recipe: &Result<Recipe, String>) -> String {
    recipe.as_ref().map_or_else(|cause| sha256_hex(cause.as_bytes()), Recipe::digest)
}

/// The status of a package that is not to be built.
pub(super) fn as_it_stands(package: &Package, recipe: &Result<Recipe, String>) -> PackageStatus {
    let (state, mut status) = (package.build_status(), package.status.clone());
    let (inputs, deployment) = (package.build_inputs(), package.spec.deployment.identity());
    let mut cause = "";
    match state {
        _ if package.spec.source.is_empty() => {
            if state == BuildStatus::Failed {
                cause = "the package has neither a deployment nor a source";
            }
            // So that a source which is added later is known to be newer than the deployment.
            status.build = BuildRecord { inputs, deployment, ..BuildRecord::default() };
            status.buildlog = cause.into();
        }
        BuildStatus::None => {
            status.build = BuildRecord { inputs, deployment, ..BuildRecord::default() };
            status.buildlog.clear();
        }
        // Fission built it, and its word is taken.
        _ => {
            let output = Some(deployment.clone()).filter(|_| state == BuildStatus::Succeeded);
            let (builder, output) = (builder_digest(recipe), output.unwrap_or_default());
            status.build = BuildRecord { inputs, builder, deployment, output, seal: String::new() };
        }
    }
    set_state(&mut status, state, cause, package.metadata.generation);
    status
}

pub(super) fn set_state(
    status: &mut PackageStatus,
    state: BuildStatus,
    cause: &str,
    generation: i64,
) {
    let (built, reason) = match state {
        BuildStatus::Pending => (None, "BuildPending"),
        BuildStatus::Running => (None, "BuildRunning"),
        BuildStatus::Succeeded => (Some(true), "BuildSucceeded"),
        BuildStatus::Failed => (Some(false), "BuildFailed"),
        BuildStatus::None => (Some(true), "NoBuildRequired"),
    };
    let message = &cause[..cause.floor_char_boundary(MAX_MESSAGE)];
    for (name, holds) in [(Package::BUILT, built), ("Ready", Some(built == Some(true)))] {
        let condition = Condition::new(name, holds, reason, message);
        let condition = Condition { observed_generation: generation, ..condition };
        status.conditions.set(condition, jiff::Timestamp::now());
    }
    status.buildstatus = state.as_str().into();
}

/// Writes to one package, for as long as it has the inputs that it was read with. After that every
/// write gives [`Error::NotFound`].
pub(super) struct PackageWriter<'a> {
    pub store: &'a dyn Store,
    pub package: &'a Package,
}

impl PackageWriter<'_> {
    fn name(&self) -> ObjectName {
        self.package.metadata.object_name()
    }

    fn if_unchanged(&self, object: &Value) -> Result<Package, Error> {
        let subject = |package: &Package| {
            let is_given = package.build_status() == BuildStatus::None;
            (package.metadata.uid.clone(), package.build_inputs(), is_given)
        };
        let now = Package::from_value(object.clone()).ok();
        now.filter(|now| subject(now) == subject(self.package)).ok_or(Error::NotFound)
    }

    pub async fn status(&self, edit: impl Fn(&Package, &mut PackageStatus)) -> Result<(), Error> {
        let mut outcome = Ok(());
        status::edit(self.store, Package::KIND.plural, &self.name(), |object| {
            outcome = self.if_unchanged(object).map(|package| {
                let mut status = package.status.clone();
                edit(&package, &mut status);
                if status != package.status {
                    status.last_update_timestamp = format!("{:.0}", jiff::Timestamp::now());
                    object["status"] = json!(status);
                }
            });
        })
        .await?;
        outcome
    }

    /// Returns the package as it then is, unless it had that deployment already.
    pub async fn deployment(&self, archive: &Archive) -> Result<Option<Record>, Error> {
        let ObjectName { namespace, name } = self.name();
        loop {
            let mut object =
                self.store.get(Package::KIND.plural, &namespace, &name).await?.to_value()?;
            if self.if_unchanged(&object)?.spec.deployment.identity() == archive.identity() {
                return Ok(None);
            }
            object["spec"]["deployment"] = json!(archive);
            match self.store.update(Package::KIND.plural, object).await {
                Err(Error::Conflict) => {}
                outcome => return outcome.map(Some),
            }
        }
    }

    /// Fissile's executor follows the package itself. This is for those who watch functions.
    pub async fn mark_functions(&self, changed: &Record) -> Result<(), Error> {
        let (plural, namespace) = (Function::KIND.plural, &changed.namespace);
        let quoted = json!(changed.name).to_string();
        for listed in self.store.list(plural, Some(namespace)).await?.records {
            while listed.json.contains(&quoted) {
                let mut function =
                    self.store.get(plural, namespace, &listed.name).await?.to_value()?;
                let reference = function.pointer_mut("/spec/package/packageref");
                let Some(reference) = reference.filter(|found| found["name"] == *changed.name)
                else {
                    break;
                };
                reference["resourceversion"] = changed.version.to_string().into();
                if !matches!(self.store.update(plural, function).await, Err(Error::Conflict)) {
                    break;
                }
            }
        }
        Ok(())
    }
}
