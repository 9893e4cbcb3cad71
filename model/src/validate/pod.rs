//! The rules for pod settings and variables.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Findings, members_set};
use crate::meta::is_unset;
use crate::{Container, EnvFrom, EnvVar, PodSpec};

const FORBIDDEN_IN_POD: [&str; 5] =
    ["hostNetwork", "hostPID", "hostIPC", "serviceAccountName", "serviceAccount"];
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

impl Findings {
    pub(super) fn pod(&mut self, field: &str, pod: &PodSpec) {
        for key in members_set(&pod.extra).filter(|key| FORBIDDEN_IN_POD.contains(key)) {
            self.error(&format!("{field}.{key}"), "is not allowed");
        }
        for (index, volume) in items(pod.extra.get("volumes")) {
            let field = format!("{field}.volumes[{index}].hostPath");
            self.require(volume.get("hostPath").is_none(), &field, "is not allowed");
        }
        for list in ["initContainers", "ephemeralContainers"] {
            for (index, container) in items(pod.extra.get(list)) {
                self.privileges(&format!("{field}.{list}[{index}]"), &container["securityContext"]);
            }
        }
        for (index, container) in pod.containers.iter().enumerate() {
            self.container(&format!("{field}.containers[{index}]"), container);
        }
    }

    pub(super) fn container(&mut self, field: &str, container: &Container) {
        self.privileges(field, container.extra.get("securityContext").unwrap_or(&Value::Null));
        self.variables(field, &container.env, &container.env_from);
    }

    fn privileges(&mut self, container: &str, context: &Value) {
        let field = format!("{container}.securityContext");
        for key in ["privileged", "allowPrivilegeEscalation"] {
            self.require(context[key] != true, &format!("{field}.{key}"), "is not allowed");
        }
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
            self.without_effect(&format!("{field}.valueFrom"), &value_from.extra);
        }
        for (index, source) in env_from.iter().enumerate() {
            let field = format!("{parent}.envFrom[{index}]");
            let single = source.secret_ref.is_some() != source.config_map_ref.is_some();
            self.require(single, &field, "must have exactly one of secretRef and configMapRef");
            self.require(source.prefix.bytes().all(in_a_name), &format!("{field}.prefix"), rule);
        }
    }

    pub(super) fn function_variables(&mut self, env: &[EnvVar], env_from: &[EnvFrom]) {
        self.variables("spec", env, env_from);
        let mut seen = BTreeSet::new();
        for (index, EnvVar { name, .. }) in env.iter().enumerate() {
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
