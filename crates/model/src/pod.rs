//! The parts of Kubernetes pod settings that Fissile reads. The rest is kept as it came.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Extra;
use crate::meta::is_unset;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PodSpec {
    pub containers: Vec<Container>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl PodSpec {
    /// The members of `extra` that reach a pod.
    pub const ALLOWED: &[&str] = &[
        "affinity",
        "dnsConfig",
        "dnsPolicy",
        "enableServiceLinks",
        "hostAliases",
        "hostname",
        "imagePullSecrets",
        "initContainers",
        "nodeName",
        "nodeSelector",
        "preemptionPolicy",
        "priority",
        "priorityClassName",
        "runtimeClassName",
        "schedulerName",
        "securityContext",
        "shareProcessNamespace",
        "subdomain",
        "terminationGracePeriodSeconds",
        "tolerations",
        "topologySpreadConstraints",
        "volumes",
    ];
}

impl Container {
    /// The members of `extra` that reach a pod.
    pub const ALLOWED: &[&str] = &[
        "imagePullPolicy",
        "lifecycle",
        "livenessProbe",
        "readinessProbe",
        "resources",
        "restartPolicy",
        "securityContext",
        "startupProbe",
        "stdin",
        "terminationMessagePath",
        "terminationMessagePolicy",
        "tty",
        "volumeMounts",
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub image: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub working_dir: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub ports: Vec<ContainerPort>,
    #[serde(skip_serializing_if = "is_unset")]
    pub env: Vec<EnvVar>,
    #[serde(skip_serializing_if = "is_unset")]
    pub env_from: Vec<EnvFrom>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub container_port: u16,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub value: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub value_from: ValueFrom,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ValueFrom {
    #[serde(skip_serializing_if = "is_unset")]
    pub secret_key_ref: Option<KeyRef>,
    #[serde(skip_serializing_if = "is_unset")]
    pub config_map_key_ref: Option<KeyRef>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// One key of a secret or a config map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub optional: bool,
}

/// Every key of a secret or a config map, as variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFrom {
    #[serde(skip_serializing_if = "is_unset")]
    pub prefix: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub secret_ref: Option<NameRef>,
    #[serde(skip_serializing_if = "is_unset")]
    pub config_map_ref: Option<NameRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NameRef {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub optional: bool,
}

/// Kubernetes resource requirements. A quantity is a string or a number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "is_unset")]
    pub requests: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "is_unset")]
    pub limits: BTreeMap<String, Value>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Resources {
    /// In bytes. Zero, and what is no quantity, is none.
    pub fn memory_limit(&self) -> Option<u64> {
        let quantity = self.limits.get("memory")?;
        let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
        let units = ["K", "M", "G", "T", "P"].into_iter().zip(1..).flat_map(|(unit, power)| {
            [
                (format!("{unit}i"), 1024_f64.powi(power)),
                (unit.replace('K', "k"), 1000_f64.powi(power)),
            ]
        });
        let mut units = units.chain([(String::new(), 1.0)]);
        let bytes = units.find_map(|(unit, factor)| {
            Some(text.strip_suffix(&unit)?.parse::<f64>().ok()? * factor)
        })?;
        (bytes >= 1.0 && bytes.is_finite()).then_some(bytes as u64)
    }
}
