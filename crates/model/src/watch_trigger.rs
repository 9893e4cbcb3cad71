//! KubernetesWatchTrigger: calls a function for each change of a kind of object.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Reader;
use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{Extra, FunctionReference, PlainStatus, Retries};

custom_resource!(
    /// Calls a function for each change of a kind of Kubernetes object.
    WatchTrigger(WatchTriggerSpec, PlainStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct WatchTriggerSpec {
    /// The trigger's own.
    pub namespace: String,
    /// A kind, a plural or a short name, with `.group` after it if need be.
    pub r#type: String,
    /// Only objects with all these labels.
    #[serde(skip_serializing_if = "is_unset")]
    pub labelselector: BTreeMap<String, String>,
    pub functionref: FunctionReference,
    #[serde(flatten)]
    pub extra: Extra,
}

impl WatchTrigger {
    pub const NEEDS_A_CLUSTER: &str = "a watch needs a cluster, so it does nothing on one machine";

    pub fn selector(&self) -> String {
        let pairs = self.spec.labelselector.iter().map(|(key, value)| format!("{key}={value}"));
        pairs.collect::<Vec<_>>().join(",")
    }

    pub fn retries(&self) -> Retries {
        self.read_retries().0
    }

    pub(crate) fn read_retries(&self) -> (Retries, Reader<'_>) {
        Retries::read(&self.metadata, |reader| reader.number("max-retries").unwrap_or(9))
    }
}
