//! A function's code and settings at one moment: what a version holds, and an entry of its history.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{
    BuildStatus, ExecutorType, Function, FunctionSpec, ObjectMeta, Package, PackageSpec,
    annotation, sha256_hex,
};

/// The entries that a history has at most.
pub const HISTORY_LENGTH: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Snapshot {
    /// Without `versioning`.
    #[schema(value_type = Object)]
    pub spec: FunctionSpec,
    /// The function's annotations under `fissile/`.
    #[serde(skip_serializing_if = "is_unset")]
    pub annotations: BTreeMap<String, String>,
    /// A container function has none.
    #[serde(skip_serializing_if = "is_unset")]
    pub package: Option<SavedPackage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SavedPackage {
    #[schema(value_type = Object)]
    pub spec: PackageSpec,
    #[serde(skip_serializing_if = "is_unset")]
    pub annotations: BTreeMap<String, String>,
}

/// A revision that has loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct HistoryEntry {
    /// Rises by one with each entry.
    pub revision: i64,
    pub time: String,
    /// The name of the token that made the change, if that is known.
    #[serde(skip_serializing_if = "is_unset")]
    pub author: String,
    /// What differs from the entry before it.
    #[serde(skip_serializing_if = "is_unset")]
    pub changes: Vec<String>,
    pub snapshot: Snapshot,
}

/// Those that say how an object runs, and not who wrote it or why.
pub(crate) fn settings_of(metadata: &ObjectMeta) -> BTreeMap<String, String> {
    let mut all = metadata.annotations.clone();
    all.retain(|key, _| is_setting(key));
    all
}

fn is_setting(key: &str) -> bool {
    use annotation::{AUTHOR, DRAFT, SPEC_SCOPE, VERSION};
    key.starts_with(annotation::PREFIX) && ![AUTHOR, DRAFT, SPEC_SCOPE, VERSION].contains(&key)
}

fn replace_settings(metadata: &mut ObjectMeta, settings: &BTreeMap<String, String>) {
    metadata.annotations.retain(|key, _| !is_setting(key));
    metadata.annotations.extend(settings.clone());
}

impl SavedPackage {
    pub fn of(package: &Package) -> Self {
        let mut annotations = settings_of(&package.metadata);
        if package.build_status() == BuildStatus::Succeeded && package.kept_seal().is_none() {
            annotations.insert(annotation::KEPT_BUILD.into(), package.note_of_build());
        }
        Self { spec: package.spec.clone(), annotations }
    }

    /// The package then has this code, and needs no build.
    pub fn restore(&self, package: &mut Package) {
        package.spec = self.spec.clone();
        replace_settings(&mut package.metadata, &self.annotations);
    }

    /// The same for the same code, wherever its archives are kept.
    pub fn identity(&self) -> [String; 4] {
        let PackageSpec { source, deployment, buildcmd, environment, .. } = &self.spec;
        [source.identity(), deployment.identity(), buildcmd.clone(), environment.name.clone()]
    }
}

impl Snapshot {
    pub fn of(function: &Function, package: Option<&Package>) -> Self {
        let package = package.filter(|_| function.executor_type() != ExecutorType::Container);
        Self {
            spec: FunctionSpec { versioning: None, ..function.spec.clone() },
            annotations: settings_of(&function.metadata),
            package: package.map(SavedPackage::of),
        }
    }

    /// Gives a function these settings, but for how many instances and versions it keeps. Its package is the caller's to restore.
    pub fn restore(&self, function: &mut Function) {
        let FunctionSpec { versioning, provisioned_concurrency, .. } =
            std::mem::take(&mut function.spec);
        function.spec = FunctionSpec { versioning, provisioned_concurrency, ..self.spec.clone() };
        replace_settings(&mut function.metadata, &self.annotations);
    }

    /// What says how the code runs, as one object. Provisioned instances do not, nor does the package's name.
    pub fn settings(&self) -> Value {
        let mut spec = FunctionSpec { provisioned_concurrency: None, ..self.spec.clone() };
        let entry_point = std::mem::take(&mut spec.package).function_name;
        let mut all = json!(spec);
        if let Some(members) = all.as_object_mut() {
            members.remove("package");
            members.extend(
                (!entry_point.is_empty()).then(|| ("entrypoint".into(), entry_point.into())),
            );
            members.extend(self.annotations.iter().map(|(key, value)| (key.clone(), json!(value))));
        }
        all.sort_all_objects();
        all
    }

    fn code(&self) -> Option<[String; 4]> {
        self.package.as_ref().map(SavedPackage::identity)
    }

    /// The same for two that run alike.
    pub fn digest(&self) -> String {
        sha256_hex(json!([self.settings(), self.code()]).to_string().as_bytes())
    }

    /// `code`, and the names of the settings that differ.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let both = [self.settings(), before.settings()];
        let keys = both.iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        let changed = BTreeSet::from_iter(keys.filter(|key| both[0][key] != both[1][key]).cloned());
        (self.code() != before.code()).then(|| "code".into()).into_iter().chain(changed).collect()
    }

    /// The ids of its stored archives.
    pub fn archives(&self) -> impl Iterator<Item = &str> {
        let all = self.package.iter().flat_map(|it| [&it.spec.source, &it.spec.deployment]);
        all.filter_map(|archive| archive.storage_id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Archive;

    fn built(source: &'static str, output: &'static str) -> Package {
        let mut package = Package::default();
        (package.spec.source, package.spec.deployment) =
            (Archive::inline(source), Archive::inline(output));
        package.status.buildstatus = "succeeded".into();
        package.status.build.inputs = package.build_inputs();
        package.status.build.output = package.spec.deployment.identity();
        package.status.build.seal = format!("seal-of-{output}");
        package
    }

    #[test]
    fn only_what_runs_differently_is_a_change() {
        let (mut function, mut package) = (Function::default(), built("one", "ONE"));
        let before = Snapshot::of(&function, Some(&package));
        function.spec.package.packageref.name = "other".into();
        function.spec.provisioned_concurrency = Some(Default::default());
        function.metadata.annotations.insert(annotation::AUTHOR.into(), "ci".into());
        package.spec.deployment = Archive::stored(&package.spec.deployment.identity());
        assert_eq!(Snapshot::of(&function, Some(&package)).digest(), before.digest());

        function.spec.function_timeout = 5;
        function.metadata.annotations.insert(annotation::PROTOCOL.into(), "h2c".into());
        let after = Snapshot::of(&function, Some(&built("two", "TWO")));
        assert_eq!(after.changes_since(&before), ["code", "fissile/protocol", "functionTimeout"]);
        assert_ne!(after.digest(), before.digest());
    }

    #[test]
    fn the_build_before_the_last_is_restored_with_its_seal_and_only_a_new_source_is_built() {
        let (old, mut package) = (built("one", "ONE"), built("two", "TWO"));
        package.status.build.deployment = old.spec.deployment.identity();
        SavedPackage::of(&old).restore(&mut package);
        assert_eq!(package.build_status(), BuildStatus::None);
        assert_eq!(package.kept_seal(), Some("seal-of-ONE"));
        package.spec.source = Archive::inline("three");
        assert_eq!((package.build_status(), package.kept_seal()), (BuildStatus::Pending, None));
    }
}
