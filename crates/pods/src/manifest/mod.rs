//! The objects that the executor makes, as plain functions of what they are made from.

mod builder;
mod deployed;
mod host;
mod merge;
mod runtime;
mod security;
mod tools;
pub(super) mod volumes;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub(super) use builder::{BUILD_MANAGER, builder};
pub use builder::{builder_group, builder_key};
pub(super) use deployed::{deployed_group, deployment, front};
use fissile_fetcher::pod::{Holding, Order};
use fissile_keys::{Grants, Key};
use fissile_link::InstanceId;
use fissile_model::{
    Base64, Function, FunctionVersion, ObjectMeta, ObjectName, Resource, Workload, sha256_hex,
};
use fissile_store::kubernetes::OWNED;
use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment,
};
use k8s_openapi::api::core::v1::{Secret, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
pub(super) use runtime::{PodShape, claim_patch, claimed, claimed_as_host};
use serde::Serialize;
use serde_json::{Value, json};

use super::keeper::{Kind, Wanted};
use fissile_executor::Launch;

/// The label with the name of the Deployment that a pod comes from, or could have come from.
pub(super) const GROUP: &str = "fissile/group";
/// On a Deployment's pod, the annotation with the [`Holding`] that it has once it is ready.
pub(super) const HOLDING: &str = "fissile/holding";
pub(super) const MAIN_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
pub(super) const FETCHER: &str = "fetcher";
const KEY_SECRET: &str = "fissile-fetcher";
/// A ReplicaSet adds 17 characters for a pod's name, which would be cut short at 63.
const LONGEST_GROUP: usize = 46;
const DIGEST_LEN: usize = 8;

/// What is the same for every pod of an install.
pub struct Settings {
    pub token: String,
    pub fetcher_image: String,
    pub pull_policy: String,
    /// For the fetcher's image. They must exist in every namespace that has functions.
    pub pull_secrets: Vec<String>,
    pub control_url: String,
    pub router_url: String,
    /// A builder that has had no build for this long is stopped. Zero is never.
    pub builder_idle: std::time::Duration,
}

impl Settings {
    /// Whoever reads one namespace's key gains nothing in another.
    pub(super) fn fetcher_key(&self, namespace: &str) -> Key {
        Key::derive(&self.token, &format!("fetcher:{namespace}"))
    }

    fn pull_secrets_with(&self, own: &String) -> Value {
        let names = self.pull_secrets.iter().chain([own]).filter(|name| !name.is_empty());
        names.map(|name| json!({ "name": name })).collect()
    }

    pub(super) fn key_secret(&self, namespace: &str) -> Wanted {
        let key = Base64(self.fetcher_key(namespace).to_hex().into());
        Identity::unowned(namespace, KEY_SECRET).secret([("key".into(), key)])
    }

    /// `None` for a container function, which has no fetcher.
    pub(super) fn order(&self, launch: &Launch, instance: InstanceId) -> Option<Order> {
        let (revision, blueprint) = (&launch.revision, &launch.revision.blueprint);
        let Workload::Code { runtime, archive, entry_point, file_name } = &blueprint.workload
        else {
            return None;
        };
        let mut variables = revision.variables.clone();
        variables.retain(|name, value| {
            !blueprint.deployed && runtime.variables.get(name) != Some(value)
        });
        let inherited: usize =
            runtime.pod.runtime.iter().map(|c| c.env.len() + c.env_from.len()).sum();
        let stored_at =
            |id| Grants::new(&self.token).url(&self.control_url, &launch.function.namespace, id);
        Some(Order {
            holding: holding(launch, instance),
            metadata: launch.function.clone(),
            archive: archive.clone(),
            stored_at: archive.storage_id().map(stored_at),
            keep_archive: runtime.keep_archive,
            env_version: runtime.version,
            shared: runtime.shared,
            entry_point: entry_point.clone(),
            file_name: file_name.clone(),
            needs_variables: !variables.is_empty()
                && blueprint.env.len() + blueprint.env_from.len() > inherited,
            variables,
            secrets: revision.secrets.clone(),
            configs: revision.configs.clone(),
            slots_default: blueprint.slots_default,
            volumes: blueprint.volumes.iter().filter(|it| it.path.is_relative()).cloned().collect(),
        })
    }
}

pub(super) fn holding(launch: &Launch, instance: InstanceId) -> Holding {
    Holding {
        instance,
        function: launch.callee(),
        function_uid: launch.function.uid.clone(),
        revision: launch.revision.id,
        slots: launch.revision.blueprint.slots,
    }
}

/// `stem`, shortened as needed, and a digest of what makes the group differ from others.
fn group_name(stem: &str, identity: &impl Serialize) -> String {
    let digest = sha256_hex(&serde_json::to_vec(identity).unwrap_or_default());
    format!("{}-{}", shortened(stem, LONGEST_GROUP - DIGEST_LEN - 1), &digest[..DIGEST_LEN])
}

fn shortened(name: &str, most: usize) -> &str {
    name[..name.floor_char_boundary(most)].trim_end_matches('-')
}

fn function_labels(callee: &ObjectName, uid: &str) -> Labels {
    let mut all = labels([
        ("functionName", &*callee.function().name),
        ("functionNamespace", &callee.namespace),
        ("functionUid", uid),
    ]);
    // A label has at most 63 characters, and the number at the end is what matters.
    let ending =
        |version: &str| version[version.len().saturating_sub(63)..].trim_start_matches('-').into();
    all.extend(callee.qualifier().map(|version| (FunctionVersion::LABEL.into(), ending(version))));
    all
}

/// Kubernetes deletes what an object owns along with it, even while no executor runs.
fn owned_by<R: Resource>(name: &str, uid: &str) -> OwnerReference {
    let (api_version, kind) = (R::KIND.api_version.into(), R::KIND.name.into());
    OwnerReference { api_version, kind, name: name.into(), uid: uid.into(), ..Default::default() }
}

type Labels = BTreeMap<String, String>;

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// What one of the executor's objects is called, and whose it is.
#[derive(Clone)]
struct Identity {
    name: ObjectName,
    labels: Labels,
    owner: Option<OwnerReference>,
}

impl Identity {
    fn unowned(namespace: &str, name: &str) -> Self {
        Self { name: ObjectName::new(namespace, name), labels: Labels::new(), owner: None }
    }

    fn of_function(name: ObjectName, function: &ObjectMeta, labels: Labels) -> Self {
        Self { name, labels, owner: Some(owned_by::<Function>(&function.name, &function.uid)) }
    }

    fn wanted<T: Serialize>(
        mut self,
        kind: Kind,
        make: impl FnOnce(meta::ObjectMeta) -> T,
    ) -> Wanted {
        self.labels.insert(OWNED.into(), "true".into());
        let object = make(meta::ObjectMeta {
            namespace: Some(self.name.namespace.clone()),
            name: Some(self.name.name.clone()),
            labels: Some(self.labels),
            owner_references: self.owner.map(|owner| vec![owner]),
            ..Default::default()
        });
        Wanted { key: (kind, self.name), object: Some(json!(object)), replicas: None }
    }

    fn secret(self, data: impl IntoIterator<Item = (String, Base64)>) -> Wanted {
        let data =
            Some(data.into_iter().map(|(key, value)| (key, ByteString(value.0.into()))).collect());
        self.wanted(Kind::Secret, |metadata| Secret { metadata, data, ..Default::default() })
    }

    fn service(self, selector: Labels, port_name: &str, port: u16, target: u16) -> Wanted {
        let port = ServicePort {
            name: Some(port_name.into()),
            port: port.into(),
            target_port: Some(IntOrString::Int(target.into())),
            ..Default::default()
        };
        let spec =
            ServiceSpec { selector: Some(selector), ports: Some(vec![port]), ..Default::default() };
        self.wanted(Kind::Service, |metadata| Service { metadata, spec: Some(spec), status: None })
    }

    /// The template is JSON, because users' settings in it may be newer than the types.
    fn deployment(
        self,
        selector: Labels,
        template: Value,
        replicas: RangeInclusive<u32>,
    ) -> Wanted {
        let rolling = RollingUpdateDeployment {
            max_surge: Some(IntOrString::String("25%".into())),
            max_unavailable: Some(IntOrString::Int(0)),
        };
        let spec = DeploymentSpec {
            selector: meta::LabelSelector { match_labels: Some(selector), match_expressions: None },
            revision_history_limit: Some(0),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(rolling),
            }),
            ..Default::default()
        };
        let Wanted { key, object, .. } = self.wanted(Kind::Deployment, |metadata| Deployment {
            metadata,
            spec: Some(spec),
            status: None,
        });
        let mut object = object.unwrap_or_default();
        object["spec"]["template"] = template;
        Wanted { key, object: Some(object), replicas: Some(replicas) }
    }
}

/// Asked every second until it passes, and then never again, so that an idle pod costs nothing.
/// The function's own limit on loading ends the wait.
fn startup_probe(kind: &str, action: Value) -> Value {
    json!({ kind: action, "periodSeconds": 1, "failureThreshold": 3600 })
}
