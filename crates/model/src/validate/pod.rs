//! The rules for pod settings and variables.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Findings, NO_EFFECT, Validate, annotation_field, is_zero, members_set};
use crate::meta::is_unset;
use crate::{Blueprint, Container, EnvFrom, EnvVar, PodSpec, Secret, Workload};

const FORBIDDEN_IN_POD: [&str; 5] =
    ["hostNetwork", "hostPID", "hostIPC", "serviceAccountName", "serviceAccount"];
const VOLUME_TYPES: [&str; 10] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "nfs",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Those of Kubernetes' `baseline` Pod Security Standard.
const SELINUX_TYPES: [&str; 4] =
    ["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const APPARMOR_ANNOTATIONS: &str = "container.apparmor.security.beta.kubernetes.io/";
/// Where a container has the node make a call.
const NODES_CALLS: [(&str, &str); 5] = [
    ("livenessProbe", ""),
    ("readinessProbe", ""),
    ("startupProbe", ""),
    ("lifecycle", "/postStart"),
    ("lifecycle", "/preStop"),
];
const RESERVED_PREFIXES: [&str; 2] = ["FISSION_", "FISSILE_"];
const RESERVED_VARIABLES: [&str; 10] = [
    "RESOURCE_VERSION_COUNT",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "PYTHONPATH",
];

/// A blueprint is read back from a status, which users may be able to write.
impl Validate for Blueprint {
    fn check(&self, findings: &mut Findings) {
        findings.pod("pod", &self.pod);
        self.configuration().0.iter().for_each(|name| findings.secret_name("secrets", name));
        match &self.workload {
            Workload::Container(container) => findings.container("container", container),
            Workload::Code { runtime, .. } => {
                findings.pod("runtime.pod", &runtime.pod.spec);
                findings.pod_annotations(&runtime.pod.annotations);
                findings.secret_name("runtime.pod.pullSecret", &runtime.pod.pull_secret);
                runtime.pod.runtime.iter().for_each(|part| findings.container("runtime", part));
            }
        }
    }
}

impl Findings {
    pub(super) fn pod(&mut self, field: &str, pod: &PodSpec) {
        for key in members_set(&pod.extra).filter(|key| !PodSpec::ALLOWED.contains(key)) {
            let field = format!("{field}.{key}");
            match FORBIDDEN_IN_POD.contains(&key) {
                true => self.error(&field, "is not allowed"),
                false => self.warn_if(true, &field, NO_EFFECT),
            }
        }
        self.profiles(field, pod.extra.get("securityContext").unwrap_or(&Value::Null));
        for (index, volume) in items(pod.extra.get("volumes")) {
            self.volume(&format!("{field}.volumes[{index}]"), volume);
        }
        for (index, secret) in items(pod.extra.get("imagePullSecrets")) {
            let name = secret["name"].as_str().unwrap_or_default();
            self.secret_name(&format!("{field}.imagePullSecrets[{index}].name"), name);
        }
        for list in ["initContainers", "ephemeralContainers"] {
            for (index, container) in items(pod.extra.get(list)) {
                let field = format!("{field}.{list}[{index}]");
                match serde_json::from_value(container.clone()) {
                    Ok(container) => self.container(&field, &container),
                    Err(error) => self.error(&field, error.to_string()),
                }
            }
        }
        for (index, container) in pod.containers.iter().enumerate() {
            self.container(&format!("{field}.containers[{index}]"), container);
        }
    }

    fn volume(&mut self, field: &str, volume: &Value) {
        for (kind, source) in volume.as_object().into_iter().flatten() {
            let allowed = kind == "name" || VOLUME_TYPES.contains(&kind.as_str());
            self.require(allowed, &format!("{field}.{kind}"), "is not allowed");
            for place in ["/secretName", "/nodePublishSecretRef/name"] {
                let name = source.pointer(place).and_then(Value::as_str).unwrap_or_default();
                self.secret_name(&format!("{field}.{kind}{}", place.replace('/', ".")), name);
            }
        }
        for (index, source) in items(volume.pointer("/projected/sources")) {
            let field = format!("{field}.projected.sources[{index}]");
            for key in ["serviceAccountToken", "podCertificate"] {
                self.require(
                    source.get(key).is_none(),
                    &format!("{field}.{key}"),
                    "is not allowed",
                );
            }
            let name = source["secret"]["name"].as_str().unwrap_or_default();
            self.secret_name(&format!("{field}.secret.name"), name);
        }
    }

    pub(super) fn container(&mut self, field: &str, container: &Container) {
        let context = container.extra.get("securityContext").unwrap_or(&Value::Null);
        self.privileges(field, context);
        self.profiles(field, context);
        self.nodes_calls(field, container);
        self.variables(field, &container.env, &container.env_from);
        for key in members_set(&container.extra).filter(|key| !Container::ALLOWED.contains(key)) {
            self.warn_if(true, &format!("{field}.{key}"), NO_EFFECT);
        }
        for (index, port) in container.ports.iter().enumerate() {
            let on_the_node = members_set(&port.extra).any(|key| key == "hostPort");
            self.require(
                !on_the_node,
                &format!("{field}.ports[{index}].hostPort"),
                "is not allowed",
            );
        }
    }

    /// User code gets no platform credential.
    pub(super) fn secret_name(&mut self, field: &str, name: &str) {
        if Secret::is_reserved(name) {
            self.error(field, format!("'{name}' is reserved for Fissile's own secrets"));
        }
    }

    /// An environment's annotations become its pods'.
    pub(super) fn pod_annotations(&mut self, annotations: &BTreeMap<String, String>) {
        for (key, value) in annotations {
            let lifts = key.starts_with(APPARMOR_ANNOTATIONS) && value == "unconfined";
            self.require(!lifts, &annotation_field(key), "must not be unconfined");
        }
    }

    /// What a pod's `securityContext` and a container's have in common.
    fn profiles(&mut self, parent: &str, context: &Value) {
        let field = |rest: &str| format!("{parent}.securityContext.{rest}");
        for key in ["seccompProfile", "appArmorProfile"] {
            let confined = context[key]["type"] != "Unconfined";
            self.require(confined, &field(&format!("{key}.type")), "must not be Unconfined");
        }
        let selinux = &context["seLinuxOptions"];
        let kind = selinux["type"].as_str().unwrap_or_default();
        self.one_of(&field("seLinuxOptions.type"), kind, &SELINUX_TYPES);
        for (place, value) in [
            ("seLinuxOptions.user", &selinux["user"]),
            ("seLinuxOptions.role", &selinux["role"]),
            ("windowsOptions.hostProcess", &context["windowsOptions"]["hostProcess"]),
        ] {
            self.require(is_zero(value), &field(place), "is not allowed");
        }
    }

    /// No NetworkPolicy holds the node back, so it may call only the pod itself.
    fn nodes_calls(&mut self, field: &str, container: &Container) {
        for (member, hook) in NODES_CALLS {
            for action in ["httpGet", "tcpSocket"] {
                let place = format!("{hook}/{action}/host");
                let host = container.extra.get(member).and_then(|found| found.pointer(&place));
                let field = format!("{field}.{member}{}", place.replace('/', "."));
                self.require(host.is_none_or(is_zero), &field, "is not allowed");
            }
        }
    }

    fn privileges(&mut self, container: &str, context: &Value) {
        let field = format!("{container}.securityContext");
        for key in ["privileged", "allowPrivilegeEscalation"] {
            self.require(context[key] != true, &format!("{field}.{key}"), "is not allowed");
        }
        let masked = context["procMount"] != "Unmasked";
        self.require(masked, &format!("{field}.procMount"), "must not be Unmasked");
        let mut added = items(context.pointer("/capabilities/add"));
        let harmless = added.all(|(_, capability)| capability == "NET_BIND_SERVICE");
        let message = "may hold only NET_BIND_SERVICE";
        self.require(harmless, &format!("{field}.capabilities.add"), message);
    }

    fn variables(&mut self, parent: &str, env: &[EnvVar], env_from: &[EnvFrom]) {
        let in_a_name = |byte: u8| byte.is_ascii_graphic() && byte != b'=';
        let rule = "must be visible ASCII characters other than '='";
        for (index, EnvVar { name, value, value_from, .. }) in env.iter().enumerate() {
            let field = format!("{parent}.env[{index}]");
            let valid = !name.is_empty() && name.bytes().all(in_a_name);
            self.require(valid, &format!("{field}.name"), rule);
            self.require(!value.contains('\0'), &format!("{field}.value"), "holds a NUL byte");
            let single = value.is_empty() || is_unset(value_from);
            self.require(single, &field, "must have value or valueFrom, not both");
            if let Some(key) = &value_from.secret_key_ref {
                self.secret_name(&format!("{field}.valueFrom.secretKeyRef.name"), &key.name);
            }
        }
        for (index, source) in env_from.iter().enumerate() {
            let field = format!("{parent}.envFrom[{index}]");
            let single = source.secret_ref.is_some() != source.config_map_ref.is_some();
            self.require(single, &field, "must have exactly one of secretRef and configMapRef");
            self.require(source.prefix.bytes().all(in_a_name), &format!("{field}.prefix"), rule);
            if let Some(whole) = &source.secret_ref {
                self.secret_name(&format!("{field}.secretRef.name"), &whole.name);
            }
        }
    }

    pub(super) fn function_variables(&mut self, env: &[EnvVar], env_from: &[EnvFrom]) {
        self.variables("spec", env, env_from);
        let mut seen = BTreeSet::new();
        for (index, EnvVar { name, value_from, .. }) in env.iter().enumerate() {
            self.without_effect(&format!("spec.env[{index}].valueFrom"), &value_from.extra);
            let field = format!("spec.env[{index}].name");
            self.require(seen.insert(name), &field, &format!("{name} is repeated"));
            let reserved = RESERVED_VARIABLES.contains(&name.as_str())
                || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            self.require(!reserved, &field, &format!("{name} is reserved"));
        }
    }
}

fn items(list: Option<&Value>) -> impl Iterator<Item = (usize, &Value)> {
    list.and_then(Value::as_array).into_iter().flatten().enumerate()
}
