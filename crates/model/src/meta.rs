//! Object metadata, and the names by which objects refer to each other.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Members that this release does not know. They are kept and written back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
pub struct Extra(pub BTreeMap<String, serde_json::Value>);

impl Extra {
    pub fn get(&self, key: &str) -> Option<&serde_json::Value> {
        self.0.get(key)
    }
}

/// Go clients write zero values for what is unset, so a zero value is never written back.
pub(crate) fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Kubernetes object metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub uid: String,
    /// Changes with every write. Send it back to make an update conditional.
    #[serde(skip_serializing_if = "is_unset")]
    pub resource_version: String,
    /// Counts changes of the spec.
    #[serde(skip_serializing_if = "is_unset")]
    pub generation: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub creation_timestamp: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl ObjectMeta {
    pub fn named(name: &ObjectName) -> Self {
        Self { namespace: name.namespace.clone(), name: name.name.clone(), ..Self::default() }
    }

    pub fn object_name(&self) -> ObjectName {
        ObjectName::new(&self.namespace, &self.name)
    }

    /// The name of another object in this one's namespace, which references never leave.
    pub fn sibling(&self, name: &str) -> ObjectName {
        ObjectName::new(&self.namespace, name)
    }

    /// Of two routes for the same requests, the one with the lower value is served.
    pub fn seniority(&self) -> String {
        format!("{} {} {}", self.creation_timestamp, self.namespace, self.name)
    }

    pub fn created(&self) -> jiff::Timestamp {
        self.creation_timestamp.parse().unwrap_or_default()
    }

    /// The uid of the object of this kind that owns it.
    pub fn owner(&self, kind: crate::Kind) -> Option<&str> {
        let mut owners = self.extra.get("ownerReferences")?.as_array()?.iter();
        owners.find(|owner| owner["kind"] == kind.name)?["uid"].as_str()
    }

    /// Kubernetes then deletes it with the other.
    pub fn set_owner(&mut self, kind: crate::Kind, Self { name, uid, .. }: &Self) {
        let owner = serde_json::json!({ "apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid });
        let others =
            self.extra.get("ownerReferences").and_then(|it| it.as_array()).into_iter().flatten();
        let all =
            others.filter(|other| other["kind"] != kind.name).cloned().chain([owner]).collect();
        self.extra.0.insert("ownerReferences".into(), all);
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// What identifies an object among those of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// Of an object as JSON. What it lacks is empty.
    pub fn of(object: &serde_json::Value) -> Self {
        let text = |member| object["metadata"][member].as_str().unwrap_or_default();
        Self::new(text("namespace"), text("name"))
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A reference to an object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reference {
    pub namespace: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub name: String,
    #[serde(flatten)]
    pub extra: Extra,
}

impl From<ObjectName> for Reference {
    fn from(ObjectName { namespace, name }: ObjectName) -> Self {
        Self { namespace, name, extra: Extra::default() }
    }
}
