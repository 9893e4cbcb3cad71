//! FunctionAlias: a name for one version of a function, or for two by weight.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{Conditions, Extra, HISTORY_LENGTH, ObjectName, Provisioning, annotation};

custom_resource!(
    /// A name that stands for a version of a function, and can be moved.
    FunctionAlias(AliasSpec, AliasStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasSpec {
    pub function_name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub version: String,
    /// In place of `version`: the newest that has this digest.
    #[serde(skip_serializing_if = "is_unset")]
    pub package_digest: String,
    /// That version's percentage of the calls. `secondaryVersion` gets the rest.
    #[serde(skip_serializing_if = "is_unset")]
    pub weight: Option<i64>,
    #[serde(skip_serializing_if = "is_unset")]
    pub secondary_version: String,
    #[serde(flatten)]
    pub extra: Extra,
}

/// Routers go by this, which follows the spec once its versions are warm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasStatus {
    #[serde(skip_serializing_if = "is_unset")]
    pub resolved_version: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub resolved_secondary_version: String,
    /// The percentage of `resolvedVersion`, if there is a secondary one.
    #[serde(skip_serializing_if = "is_unset")]
    pub resolved_weight: Option<i64>,
    /// The generation of the spec that those are from.
    #[serde(skip_serializing_if = "is_unset")]
    pub resolved_generation: i64,
    /// The versions that it has left, oldest first.
    #[serde(skip_serializing_if = "is_unset")]
    pub history: Vec<AliasMove>,
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AliasMove {
    pub version: String,
    pub package_digest: String,
    pub switched_at: String,
}

/// Versions, each with its percentage of the calls.
pub type Shares = Vec<(String, u32)>;

pub fn shares(version: &str, secondary: &str, weight: Option<i64>) -> Shares {
    match weight.map(|weight| weight.clamp(0, 100) as u32) {
        _ if version.is_empty() => Vec::new(),
        Some(weight) if !secondary.is_empty() && secondary != version => {
            vec![(version.into(), weight), (secondary.into(), 100 - weight)]
        }
        _ => vec![(version.into(), 100)],
    }
}

impl AliasSpec {
    /// All calls are to go to this version.
    pub fn point_to(&mut self, version: &str) {
        (self.version, self.package_digest) = (version.into(), String::new());
        self.clear_split();
    }

    pub fn clear_split(&mut self) {
        (self.weight, self.secondary_version) = Default::default();
    }
}

impl AliasStatus {
    /// Empty until it has been resolved.
    pub fn shares(&self) -> Shares {
        shares(&self.resolved_version, &self.resolved_secondary_version, self.resolved_weight)
    }

    /// `digest` is that of the version that it has had.
    pub fn move_to(&mut self, shares: &Shares, digest: &str, now: jiff::Timestamp) {
        let Some((version, weight)) = shares.first() else { return };
        let left = std::mem::replace(&mut self.resolved_version, version.clone());
        if !left.is_empty() && left != *version {
            self.history.drain(..self.history.len().saturating_sub(HISTORY_LENGTH - 1));
            let (package_digest, switched_at) = (digest.into(), format!("{now:.0}"));
            self.history.push(AliasMove { version: left, package_digest, switched_at });
        }
        let secondary = shares.get(1).map(|(name, _)| name.clone());
        self.resolved_weight = secondary.as_ref().map(|_| (*weight).into());
        self.resolved_secondary_version = secondary.unwrap_or_default();
    }
}

impl FunctionAlias {
    pub const RESOLVED: &str = "Resolved";
    pub const DRIFT: &str = "EnvDrift";

    pub fn function(&self) -> ObjectName {
        self.metadata.sibling(&self.spec.function_name)
    }

    pub fn provisioning(&self) -> serde_json::Result<Option<Provisioning>> {
        self.metadata.annotation(annotation::PROVISIONED).map(serde_json::from_str).transpose()
    }

    /// Makes its spec what it serves, if it serves anything. So it gives up a move.
    pub fn stay(&mut self) {
        let Self { spec, status, .. } = self;
        if !status.resolved_version.is_empty() {
            spec.point_to(&status.resolved_version);
            (spec.secondary_version, spec.weight) =
                (status.resolved_secondary_version.clone(), status.resolved_weight);
        }
    }

    /// Those that it serves, or is to.
    pub fn versions(&self) -> impl Iterator<Item = &String> {
        let Self { spec, status, .. } = self;
        let all = [&spec.version, &spec.secondary_version];
        let all =
            all.into_iter().chain([&status.resolved_version, &status.resolved_secondary_version]);
        all.filter(|name| !name.is_empty())
    }
}
