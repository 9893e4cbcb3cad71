//! A revision is all that an instance loads. Its blueprint names secrets and config maps, so it
//! can be stored in a status; the revision itself holds their values.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::meta::is_unset;
use crate::provenance::Provenance;
use crate::{
    Archive, Base64, ConfigMap, Container, EnvFrom, EnvVar, Environment, ExecutorType, Function,
    KeyRef, Mount, NameRef, ObjectName, Package, PodSpec, Resources, RuntimeShape, Secret, Volume,
    annotation,
};

/// How many requests an instance takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Slots {
    Limited(u32),
    /// One request in its life.
    Once,
    Unlimited,
}

/// Finds the secrets and config maps that a blueprint names.
pub trait Lookup {
    fn secret(&self, name: &ObjectName) -> Option<&Secret>;
    fn config_map(&self, name: &ObjectName) -> Option<&ConfigMap>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blueprint {
    pub workload: Workload,
    pub slots: Slots,
    /// Nobody has chosen `slots`, so an app that serves calls side by side may have more.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub slots_default: bool,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub env_from: Vec<EnvFrom>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub configmaps: Vec<String>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub mounts: Vec<Mount>,
    #[serde(default, skip_serializing_if = "is_unset")]
    pub volumes: Vec<Volume>,
    /// The function's own pod settings, but for a container function's container.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub pod: PodSpec,
    /// Its instances are a Deployment's pods, whose number above zero is not the executor's to set.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub deployed: bool,
    /// It is no part of the revision's digest.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub provenance: Provenance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Workload {
    /// Code for a language runtime to load.
    Code { runtime: RuntimeShape, archive: Archive, entry_point: String, file_name: String },
    /// A server of its own.
    Container(Container),
}

impl Blueprint {
    pub fn for_code(function: &Function, environment: &Environment, package: &Package) -> Self {
        let file_name = package.metadata.annotation(annotation::FILE_NAME).unwrap_or_default();
        let workload = Workload::Code {
            runtime: RuntimeShape::of(environment),
            archive: package.spec.deployment.clone(),
            entry_point: function.spec.package.function_name.clone(),
            file_name: file_name.to_owned(),
        };
        let blueprint = Self::new(function, workload, environment.runtime_containers());
        Self { provenance: Provenance::of(package), ..blueprint }
    }

    /// A container gets its secrets and config maps as variables too, as in Fission.
    pub fn for_container(function: &Function) -> Self {
        let containers = function.spec.podspec.iter().flat_map(|pod| &pod.containers);
        let container = containers.clone().next().cloned().unwrap_or_default();
        let mut blueprint = Self::new(function, Workload::Container(container), containers);
        let whole = |name: &String| Some(NameRef { name: name.clone(), optional: false });
        let maps = blueprint.configmaps.iter().map(whole);
        let maps = maps.map(|config_map_ref| EnvFrom { config_map_ref, ..EnvFrom::default() });
        let secrets = blueprint.secrets.iter().map(whole);
        let secrets = secrets.map(|secret_ref| EnvFrom { secret_ref, ..EnvFrom::default() });
        blueprint.env_from.extend(maps.chain(secrets));
        blueprint
    }

    fn new<'a>(
        function: &Function,
        workload: Workload,
        containers: impl Iterator<Item = &'a Container>,
    ) -> Self {
        let spec = &function.spec;
        let (mut env, mut env_from) = (Vec::new(), Vec::new());
        for container in containers {
            env.extend(container.env.iter().cloned());
            env_from.extend(container.env_from.iter().cloned());
        }
        env.extend(spec.env.iter().cloned());
        env_from.extend(spec.env_from.iter().cloned());
        Self {
            workload,
            slots: function.slots(),
            slots_default: spec.requests_per_pod == 0
                && function.slots() == Slots::Limited(1)
                && function.executor_type() == ExecutorType::Poolmgr,
            resources: spec.resources.clone(),
            env,
            env_from,
            secrets: spec.secrets.iter().map(|secret| secret.name.clone()).collect(),
            configmaps: spec.configmaps.iter().map(|map| map.name.clone()).collect(),
            mounts: function.mounts().unwrap_or_default(),
            volumes: function.volumes().unwrap_or_default(),
            pod: PodSpec::default(),
            deployed: false,
            provenance: Provenance::default(),
        }
    }

    /// Adds what matters only where instances are pods.
    pub fn in_pods(mut self, function: &Function, environment: Option<&Environment>) -> Self {
        self.pod = function.spec.podspec.clone().unwrap_or_default();
        self.deployed = function.executor_type() != ExecutorType::Poolmgr;
        match (&mut self.workload, environment) {
            (Workload::Code { runtime, .. }, Some(found)) => {
                *runtime = RuntimeShape::of_pods(found)
            }
            _ => self.pod.containers.clear(),
        }
        self
    }

    /// The same code and settings for another install, whose environment and kind may differ.
    pub fn moved(mut self, function: &Function, to: Option<&Environment>, pods: bool) -> Self {
        if let (Workload::Code { runtime, .. }, Some(environment)) = (&mut self.workload, to) {
            *runtime = RuntimeShape::of(environment);
        }
        (self.pod, self.deployed) = Default::default();
        if pods { self.in_pods(function, to) } else { self }
    }

    pub fn runtime(&self) -> Option<&RuntimeShape> {
        match &self.workload {
            Workload::Code { runtime, .. } => Some(runtime),
            Workload::Container(_) => None,
        }
    }

    /// Of its code, if that is in archive storage.
    pub fn storage_id(&self) -> Option<&str> {
        match &self.workload {
            Workload::Code { archive, .. } => archive.storage_id(),
            Workload::Container(_) => None,
        }
    }

    /// The names of the secrets, and of the config maps, that it reads in any way.
    pub fn configuration(&self) -> (Vec<&str>, Vec<&str>) {
        let mut secrets: Vec<&str> = self.secrets.iter().map(String::as_str).collect();
        let mut maps: Vec<&str> = self.configmaps.iter().map(String::as_str).collect();
        for EnvVar { value_from, .. } in &self.env {
            secrets.extend(value_from.secret_key_ref.iter().map(|key| key.name.as_str()));
            maps.extend(value_from.config_map_key_ref.iter().map(|key| key.name.as_str()));
        }
        for source in &self.env_from {
            secrets.extend(source.secret_ref.iter().map(|whole| whole.name.as_str()));
            maps.extend(source.config_map_ref.iter().map(|whole| whole.name.as_str()));
        }
        (secrets, maps)
    }

    /// Reads the secrets and config maps. The error says which is missing.
    pub fn resolve(self, namespace: &str, lookup: &impl Lookup) -> Result<Revision, String> {
        let secrets = Reader {
            noun: "secret",
            find: &|name| Some(lookup.secret(&ObjectName::new(namespace, name))?.values()),
        };
        let maps = Reader {
            noun: "config map",
            find: &|name| Some(lookup.config_map(&ObjectName::new(namespace, name))?.values()),
        };
        let mut variables = BTreeMap::new();
        for source in &self.env_from {
            for (reader, whole) in [(&maps, &source.config_map_ref), (&secrets, &source.secret_ref)]
            {
                let Some(whole) = whole else { continue };
                for (key, value) in reader.all(&whole.name, whole.optional)? {
                    variables.insert(format!("{}{key}", source.prefix), text(&value));
                }
            }
        }
        for EnvVar { name, value, value_from, .. } in &self.env {
            let value = match (&value_from.secret_key_ref, &value_from.config_map_key_ref) {
                (Some(key), _) => secrets.one(key)?,
                (_, Some(key)) => maps.one(key)?,
                _ => is_unset(value_from).then(|| value.clone()),
            };
            variables.extend(value.map(|value| (name.clone(), value)));
        }
        if let Some((name, _)) = variables.iter().find(|(_, value)| value.contains('\0')) {
            return Err(format!("the value of variable {name} holds a NUL byte"));
        }
        let secrets = secrets.files(namespace, &self.secrets)?;
        let configs = maps.files(namespace, &self.configmaps)?;
        let id = self.digest(&variables, [&secrets, &configs]);
        Ok(Revision { id, blueprint: self, variables, secrets, configs })
    }

    fn digest(&self, variables: &BTreeMap<String, String>, files: [&[File]; 2]) -> RevisionId {
        // Code counts by its content, so that moving it to storage makes no new revision.
        let mut canonical = Self { provenance: Provenance::default(), ..self.clone() };
        if let Workload::Code { archive, .. } = &mut canonical.workload
            && let Some(digest) = archive.digest()
        {
            *archive = Archive::stored(&digest);
        }
        let mut hasher = Sha256::new();
        hasher.update(serde_json::to_vec(&(canonical, variables)).unwrap_or_default());
        for file in files.into_iter().flatten() {
            hasher.update(format!("\0{}\0{}\0", file.path, file.content.0.len()));
            hasher.update(&file.content.0);
        }
        let mut first = [0; 8];
        first.copy_from_slice(&hasher.finalize()[..8]);
        RevisionId(u64::from_be_bytes(first))
    }
}

type Values = BTreeMap<String, Bytes>;

/// Reads one of the two kinds of configuration.
struct Reader<'a> {
    noun: &'static str,
    find: &'a dyn Fn(&str) -> Option<Values>,
}

impl Reader<'_> {
    fn all(&self, name: &str, optional: bool) -> Result<Values, String> {
        (self.find)(name)
            .or_else(|| optional.then(Values::new))
            .ok_or_else(|| format!("{} '{name}' does not exist", self.noun))
    }

    fn one(&self, KeyRef { name, key, optional }: &KeyRef) -> Result<Option<String>, String> {
        match self.all(name, *optional)?.get(key) {
            None if !optional => Err(format!("{} '{name}' has no key '{key}'", self.noun)),
            value => Ok(value.map(|value| text(value))),
        }
    }

    fn files(&self, namespace: &str, names: &[String]) -> Result<Vec<File>, String> {
        let mut files = Vec::new();
        for name in names {
            for (key, content) in self.all(name, false)? {
                files.push(File {
                    path: format!("{namespace}/{name}/{key}"),
                    content: Base64(content),
                });
            }
        }
        Ok(files)
    }
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).into_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RevisionId(pub u64);

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// One key of a secret or config map, at its path below `/secrets` or `/configs`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub content: Base64,
}

#[derive(Clone, PartialEq)]
pub struct Revision {
    pub id: RevisionId,
    pub blueprint: Blueprint,
    pub variables: BTreeMap<String, String>,
    pub secrets: Vec<File>,
    pub configs: Vec<File>,
}

/// Only the id, because the rest holds secrets.
impl fmt::Debug for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Revision({})", self.id)
    }
}
