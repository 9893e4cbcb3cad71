//! What an environment's generic instances are. Instances of one shape are interchangeable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::meta::is_unset;
use crate::{Container, Environment, PodSpec, Resources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeShape {
    pub environment: String,
    pub image: String,
    pub version: i64,
    pub shared: bool,
    pub keep_archive: bool,
    /// The environment's plain variables, which an instance has from its start.
    pub variables: BTreeMap<String, String>,
    pub resources: Resources,
    /// Unset where instances are not pods.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub pod: Box<PodSettings>,
}

/// What an environment says about its pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSettings {
    pub environment_uid: String,
    /// For the runtime's container, in the order in which they merge.
    pub runtime: Vec<Container>,
    /// The rest of the pod.
    pub spec: PodSpec,
    pub pull_secret: String,
    pub grace_seconds: i64,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Set if a pod may have more than one.
    #[serde(skip_serializing_if = "is_unset")]
    pub instances: Option<u32>,
}

impl RuntimeShape {
    pub fn of(environment: &Environment) -> Self {
        let all = environment.runtime_containers().flat_map(|container| &container.env);
        let plain = all.filter(|variable| is_unset(&variable.value_from));
        Self {
            environment: environment.metadata.name.clone(),
            image: environment.spec.runtime.image.clone(),
            version: environment.spec.version,
            shared: environment.is_shared(),
            keep_archive: environment.spec.keeparchive,
            variables: plain.map(|var| (var.name.clone(), var.value.clone())).collect(),
            resources: environment.spec.resources.clone(),
            pod: Box::default(),
        }
    }

    pub fn of_pods(environment: &Environment) -> Self {
        let (metadata, spec) = (&environment.metadata, &environment.spec);
        let runtime: Vec<_> = environment.runtime_containers().cloned().collect();
        let mut rest = spec.runtime.podspec.clone().unwrap_or_default();
        rest.containers.retain(|container| !runtime.contains(container));
        let mut annotations = metadata.annotations.clone();
        // These say how the object was written or is pooled, and must not roll its pods.
        let about_the_object = ["fissile/", "kubectl.kubernetes.io/"];
        annotations.retain(|key, _| !about_the_object.iter().any(|start| key.starts_with(start)));
        let pod = PodSettings {
            environment_uid: metadata.uid.clone(),
            runtime,
            spec: rest,
            pull_secret: spec.imagepullsecret.clone(),
            grace_seconds: spec.termination_grace_period.unwrap_or(Environment::GRACE_PERIOD),
            labels: metadata.labels.clone(),
            annotations,
            instances: (metadata.annotation(crate::annotation::INSTANCES_PER_POD))
                .and_then(|count| count.parse().ok())
                .filter(|count| *count > 1 && !environment.is_shared()),
        };
        Self { pod: pod.into(), ..Self::of(environment) }
    }
}
