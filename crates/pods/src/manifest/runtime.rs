//! The pod of a language runtime and its fetcher, in Fission's layout, and pools of such pods.

use std::collections::BTreeMap;

use fissile_fetcher::pod::{self as fetcher, Holding};
use fissile_model::{
    Blueprint, Environment, Function, ObjectName, PodSpec, Resources, RuntimeShape, Volume,
};
use fissile_store::kubernetes::OWNED;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::super::keeper::Wanted;
use super::super::pods::Pod;
use super::merge::{self, merge};
use super::{
    FETCHER, GROUP, Identity, KEY_SECRET, MAIN_CONTAINER, Settings, function_labels, group_name,
    host, labels, owned_by, security, startup_probe, volumes,
};

const TEMPORARY: &str = "fissile-tmp";

/// All that makes generic pods differ.
pub(in super::super) struct PodShape<'a> {
    namespace: &'a str,
    pub runtime: &'a RuntimeShape,
    resources: Resources,
    /// The function's own settings, with its name taken out of them.
    own: PodSpec,
    volumes: Vec<Volume>,
}

impl<'a> PodShape<'a> {
    pub fn of_environment(namespace: &'a str, runtime: &'a RuntimeShape) -> Self {
        let resources = merge::resources(&runtime.resources, &Resources::default());
        Self { namespace, runtime, resources, own: PodSpec::default(), volumes: Vec::new() }
    }

    pub fn of_function(
        function: &'a ObjectName,
        runtime: &'a RuntimeShape,
        blueprint: &Blueprint,
    ) -> Self {
        let mut own = blueprint.pod.clone();
        for container in own.containers.iter_mut().filter(|found| found.name == function.name) {
            container.name.clone_from(&runtime.environment);
        }
        let resources = merge::resources(&runtime.resources, &blueprint.resources);
        Self {
            namespace: &function.namespace,
            runtime,
            resources,
            own,
            volumes: blueprint.volumes.clone(),
        }
    }

    pub fn group(&self) -> ObjectName {
        let stem = format!("poolmgr-{}", self.runtime.environment);
        let shape = (self.runtime, &self.resources, &self.own);
        let name = match &self.volumes[..] {
            [] => group_name(&stem, &shape),
            volumes => group_name(&stem, &(shape, volumes)),
        };
        ObjectName::new(self.namespace, &name)
    }

    /// How many instances such a pod may have, if that is more than one.
    pub fn places(&self) -> Option<u32> {
        let usual = Self::of_environment(self.namespace, self.runtime);
        let is_usual = (&self.resources, &self.own, &self.volumes)
            == (&usual.resources, &usual.own, &usual.volumes);
        self.runtime.pod.instances.filter(|_| is_usual)
    }

    pub fn pool(&self, settings: &Settings, size: u32) -> Wanted {
        let (group, template) = (self.group(), self.pooled(settings));
        let owner =
            owned_by::<Environment>(&self.runtime.environment, &self.runtime.pod.environment_uid);
        let own =
            serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default();
        let selector = labels([(GROUP, &group.name), ("managed", "true")]);
        Identity { name: group, labels: own, owner: Some(owner) }.deployment(
            selector,
            template,
            size..=size,
        )
    }

    /// A pod like those of the pool, which is claimed from its start.
    pub fn bare_pod(&self, settings: &Settings, name: &str, claim: Value) -> Value {
        let mut pod = self.pooled(settings);
        let identity = json!({ "namespace": self.namespace, "name": name });
        merge(&mut pod, "", json!({ "apiVersion": "v1", "kind": "Pod", "metadata": identity }));
        merge(&mut pod["metadata"], "", claim);
        pod
    }

    fn pooled(&self, settings: &Settings) -> Value {
        let mut template = self.template(settings);
        let labels =
            json!({ GROUP: self.group().name, "executorType": "poolmgr", "managed": "true" });
        merge(&mut template["metadata"]["labels"], "", labels);
        if self.places().is_some() {
            host::convert(&mut template, settings);
        }
        template
    }

    pub(super) fn template(&self, settings: &Settings) -> Value {
        let (runtime, pod) = (self.runtime, &self.runtime.pod);
        let mut main = self.runtime_container(settings);
        pod.runtime.iter().for_each(|part| merge(&mut main, "", merge::allowed(part)));
        if main["name"] == FETCHER {
            main["name"] = "runtime".into();
        }
        merge(&mut main["resources"], "", json!(self.resources));
        let name = main["name"].as_str().unwrap_or_default().to_owned();
        let mut spec = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": pod.grace_seconds,
            "imagePullSecrets": settings.pull_secrets_with(&pod.pull_secret),
            "containers": [main, fetcher_container(settings)],
            "volumes": FOLDERS.map(|(name, _)| json!({ "name": name, "emptyDir": {} })),
        });
        merge(&mut spec["volumes"], "volumes", json!([pod_info(), temporary()]));
        merge::pod(&mut spec, &pod.spec, &[&name]);
        merge::pod(&mut spec, &self.own, &[&name, &runtime.environment]);
        security::restrict(&mut spec, settings);
        // The executor reads the runtime's port from the first.
        if let Some(ports) = spec["containers"][0]["ports"].as_array_mut() {
            ports.sort_by_key(|port| port["containerPort"] != fetcher::RUNTIME_PORT);
        }
        let path = fetcher::drained_path(&settings.fetcher_key(self.namespace));
        for index in [0, 1] {
            spec["containers"][index]["lifecycle"]["preStop"] =
                json!({ "httpGet": { "path": path, "port": fetcher::PORT } });
        }
        let (mut labels, mut annotations) = (pod.labels.clone(), pod.annotations.clone());
        labels.extend(self.labels());
        annotations.insert(MAIN_CONTAINER.into(), name);
        let mut template =
            json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": spec });
        volumes::mount(&mut template, &self.volumes);
        template
    }

    fn labels(&self) -> BTreeMap<String, String> {
        labels([
            ("environmentName", &*self.runtime.environment),
            ("environmentNamespace", self.namespace),
            ("environmentUid", &self.runtime.pod.environment_uid),
            (OWNED, "true"),
        ])
    }

    fn runtime_container(&self, settings: &Settings) -> Value {
        let mut container = serving_container(settings, fetcher::RUNTIME_PORT);
        let shared = self.runtime.shared.then(|| json!({ "name": "FISSILE_SHARED", "value": "1" }));
        let mut mounts = mounts();
        mounts.push(json!({ "name": "podinfo", "mountPath": "/etc/podinfo" }));
        mounts.push(json!({ "name": TEMPORARY, "mountPath": "/tmp" }));
        let own = json!({
            "name": self.runtime.environment,
            "image": self.runtime.image,
            "env": Vec::from_iter(shared),
            "volumeMounts": mounts,
        });
        merge(&mut container, "", own);
        container
    }
}

/// What the container of a runtime and that of a container function have in common.
pub(super) fn serving_container(settings: &Settings, port: u16) -> Value {
    let variables = [
        ("FISSILE_SECRETS_DIR", fetcher::SECRETS),
        ("FISSILE_CONFIGS_DIR", fetcher::CONFIGS),
        ("FISSILE_ROUTER_URL", &settings.router_url),
    ];
    json!({
        "imagePullPolicy": "IfNotPresent",
        "ports": [{ "name": "http-env", "containerPort": port }],
        "env": variables.map(|(name, value)| json!({ "name": name, "value": value })),
        "resources": {},
        "startupProbe": startup_probe("tcpSocket", json!({ "port": port })),
        "securityContext": { "allowPrivilegeEscalation": false },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

const FOLDERS: [(&str, &str); 3] =
    [("userfunc", fetcher::CODE), ("secrets", fetcher::SECRETS), ("configmaps", fetcher::CONFIGS)];

fn mounts() -> Vec<Value> {
    FOLDERS.iter().map(|(name, path)| json!({ "name": name, "mountPath": path })).collect()
}

/// The kubelet evicts a pod that outgrows it, before the node's disk is full.
fn temporary() -> Value {
    json!({ "name": TEMPORARY, "emptyDir": { "sizeLimit": "512Mi" } })
}

fn pod_info() -> Value {
    let file =
        |name| json!({ "path": name, "fieldRef": { "fieldPath": format!("metadata.{name}") } });
    json!({ "name": "podinfo", "downwardAPI": { "items": [file("name"), file("namespace")] } })
}

fn fetcher_container(settings: &Settings) -> Value {
    json!({
        "name": FETCHER,
        "image": settings.fetcher_image,
        "imagePullPolicy": settings.pull_policy,
        "ports": [{ "name": "http-fetcher", "containerPort": fetcher::PORT }],
        "env": [
            { "name": fetcher::KEY_VARIABLE, "valueFrom": { "secretKeyRef": { "name": KEY_SECRET, "key": "key" } } },
            { "name": fetcher::UID_VARIABLE, "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } },
        ],
        "resources": { "requests": { "cpu": "10m", "memory": "16Mi" } },
        "startupProbe": startup_probe("httpGet", json!({ "path": fetcher::READINESS, "port": fetcher::PORT })),
        "volumeMounts": mounts(),
        "securityContext": security::of_fetcher(),
    })
}

/// Takes a pod out of its pool's Deployment, which then makes another.
pub(in super::super) fn claim_patch(pod: &Pod, mut metadata: Value) -> Value {
    merge(&mut metadata, "", json!({ "namespace": pod.namespace, "name": pod.name }));
    json!({ "metadata": metadata })
}

/// The metadata of a pod that is one instance's.
pub(in super::super) fn claimed(Holding { function, function_uid, .. }: &Holding) -> Value {
    claimed_by(
        owned_by::<Function>(&function.function().name, function_uid),
        function_labels(function, function_uid),
    )
}

/// One that has several belongs to none of their functions.
pub(in super::super) fn claimed_as_host(environment: &str, uid: &str) -> Value {
    claimed_by(owned_by::<Environment>(environment, uid), BTreeMap::new())
}

fn claimed_by(mut owner: OwnerReference, mut labels: BTreeMap<String, String>) -> Value {
    labels.insert("managed".into(), "false".into());
    // `kubectl drain` refuses a node that has a pod without a controller.
    owner.controller = Some(true);
    json!({ "labels": labels, "ownerReferences": [owner] })
}
