//! The objects that the executor makes, as plain functions of what they are made from.

mod builder;
mod deployed;
mod merge;
mod runtime;
mod security;

use std::collections::BTreeMap;

pub(super) use builder::{BUILD_MANAGER, builder};
pub use builder::{builder_group, builder_key};
pub(super) use deployed::{deployed_group, deployment, front};
use fissile_fetcher::pod::{Holding, Order};
use fissile_model::keys::{Grants, Key};
use fissile_model::link::InstanceId;
use fissile_model::{Base64, Function, ObjectMeta, ObjectName, Resource, Workload, sha256_hex};
use fissile_store::kubernetes::OWNED;
pub(super) use runtime::{PodShape, claim_patch};
use serde::Serialize;
use serde_json::{Value, json};

use super::keeper::{Kind, Wanted};
use crate::Launch;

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
        let data = json!({ "key": Base64(self.fetcher_key(namespace).to_hex().into()) });
        wanted(Kind::Secret, ObjectName::new(namespace, KEY_SECRET), Value::Null, "data", data)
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
        })
    }
}

pub(super) fn holding(launch: &Launch, instance: InstanceId) -> Holding {
    Holding {
        instance,
        function: launch.function.object_name(),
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

fn function_labels(function: &ObjectName, uid: &str) -> BTreeMap<String, String> {
    let pairs = [
        ("functionName", &*function.name),
        ("functionNamespace", &function.namespace),
        ("functionUid", uid),
    ];
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// Kubernetes deletes what an object owns along with it, even while no executor runs.
fn owned_by<R: Resource>(name: &str, uid: &str) -> Value {
    json!([{ "apiVersion": R::KIND.api_version, "kind": R::KIND.name, "name": name, "uid": uid }])
}

fn of_function(function: &ObjectMeta, labels: &impl Serialize) -> Value {
    json!({ "labels": labels, "ownerReferences": owned_by::<Function>(&function.name, &function.uid) })
}

fn wanted(
    kind: Kind,
    name: ObjectName,
    mut metadata: Value,
    member: &str,
    content: Value,
) -> Wanted {
    let (api_version, kind_name) = match kind {
        Kind::Secret => ("v1", "Secret"),
        Kind::Deployment => ("apps/v1", "Deployment"),
        Kind::Service => ("v1", "Service"),
        Kind::Autoscaler => ("autoscaling/v2", "HorizontalPodAutoscaler"),
    };
    metadata["namespace"] = name.namespace.as_str().into();
    metadata["name"] = name.name.as_str().into();
    metadata["labels"][OWNED] = "true".into();
    let object = json!({ "apiVersion": api_version, "kind": kind_name, "metadata": metadata, member: content });
    Wanted { key: (kind, name), object: Some(object), replicas: None }
}

/// The spec of a Deployment, but for its replicas.
fn deployment_spec(selector: Value, template: Value) -> Value {
    json!({
        "selector": { "matchLabels": selector },
        "revisionHistoryLimit": 0,
        "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": "25%", "maxUnavailable": 0 } },
        "template": template,
    })
}

/// Asked every second until it passes, and then never again, so that an idle pod costs nothing.
/// The function's own limit on loading ends the wait.
fn startup_probe(kind: &str, action: Value) -> Value {
    json!({ kind: action, "periodSeconds": 1, "failureThreshold": 3600 })
}
