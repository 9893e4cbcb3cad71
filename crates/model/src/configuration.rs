//! Secrets and config maps, in the form that Kubernetes gives them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{Base64, Extra, ObjectMeta, Resource};

/// Confidential values, which functions get as files or variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Secret {
    pub metadata: ObjectMeta,
    pub data: BTreeMap<String, Base64>,
    /// Values as text. They win over those of `data`.
    #[serde(skip_serializing_if = "is_unset")]
    pub string_data: BTreeMap<String, String>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// Settings, which functions get as files or variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigMap {
    pub metadata: ObjectMeta,
    pub data: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub binary_data: BTreeMap<String, Base64>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Secret {
    /// In a cluster: the install's token and the router's login, under Fission's name.
    pub const CREDENTIALS: &str = "fission-internal-auth";

    /// Whether the name is kept for Fissile's own secrets.
    pub fn is_reserved(name: &str) -> bool {
        name == Self::CREDENTIALS || name.starts_with("fissile-")
    }

    pub fn values(&self) -> BTreeMap<String, Bytes> {
        merged(&self.data, &self.string_data)
    }
}

impl ConfigMap {
    pub fn values(&self) -> BTreeMap<String, Bytes> {
        merged(&self.binary_data, &self.data)
    }
}

fn merged(
    binary: &BTreeMap<String, Base64>,
    text: &BTreeMap<String, String>,
) -> BTreeMap<String, Bytes> {
    let binary = binary.iter().map(|(key, value)| (key.clone(), value.0.clone()));
    binary.chain(text.iter().map(|(key, value)| (key.clone(), value.clone().into()))).collect()
}

impl Resource for Secret {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Resource for ConfigMap {
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
