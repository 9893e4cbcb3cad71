//! Environment: a language runtime, and the size of its warm pool.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{Container, Extra, PlainStatus, PodSpec, Resources, annotation};

custom_resource!(
    /// A language runtime that functions are loaded into.
    Environment(EnvironmentSpec, PlainStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentSpec {
    /// 1 loads one file; 2 and 3 load archives by entry point. It cannot be changed.
    pub version: i64,
    pub runtime: Runtime,
    #[serde(skip_serializing_if = "is_unset")]
    pub builder: Builder,
    /// `single` (the default) or `infinite`.
    #[serde(skip_serializing_if = "is_unset")]
    pub allowed_functions_per_container: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub allow_access_to_external_network: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "is_unset")]
    pub poolsize: i64,
    /// Seconds.
    #[serde(skip_serializing_if = "is_unset")]
    pub termination_grace_period: Option<i64>,
    pub keeparchive: bool,
    pub imagepullsecret: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Runtime {
    pub image: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub container: Option<Container>,
    #[serde(skip_serializing_if = "is_unset")]
    pub podspec: Option<PodSpec>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Builder {
    #[serde(skip_serializing_if = "is_unset")]
    pub image: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub command: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub container: Option<Container>,
    #[serde(skip_serializing_if = "is_unset")]
    pub podspec: Option<PodSpec>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Environment {
    /// The default of `terminationGracePeriod`, which Fission stores.
    pub const GRACE_PERIOD: i64 = 90;

    /// Whether one instance loads every function.
    pub fn is_shared(&self) -> bool {
        self.spec.allowed_functions_per_container == "infinite"
    }

    /// The fixed size of the pool, or `None` if it sizes itself. Below version 3 Fission ignores
    /// `poolsize` and keeps three, so objects written for it often leave the field out.
    pub fn pool_size(&self) -> Option<u32> {
        if self.metadata.annotation(annotation::POOL) == Some("auto") {
            return None;
        }
        Some(match self.spec.poolsize {
            0 if self.spec.version < 3 => 3,
            size => u32::try_from(size).unwrap_or(0),
        })
    }

    /// The extensions that it declares, in lower case and without their dots.
    pub fn file_extensions(&self) -> Vec<String> {
        let listed = self.metadata.annotation(annotation::FILE_EXTENSIONS).unwrap_or_default();
        let bare = listed.split(',').map(|one| one.trim().trim_start_matches(['*', '.']));
        bare.filter(|one| !one.is_empty()).map(str::to_lowercase).collect()
    }

    /// The settings that apply to the runtime's container, in the order in which they merge.
    pub fn runtime_containers(&self) -> impl Iterator<Item = &Container> {
        let runtime = &self.spec.runtime;
        let renamed = runtime.container.as_ref().map(|c| &c.name).filter(|name| !name.is_empty());
        let name = renamed.unwrap_or(&self.metadata.name);
        let in_pod = runtime.podspec.iter().flat_map(|pod| &pod.containers);
        runtime.container.iter().chain(in_pod.filter(move |container| container.name == *name))
    }
}
