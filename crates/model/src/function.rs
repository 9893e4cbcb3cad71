//! Function: code, and how it is run. The accessors apply the defaults, which are not stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{
    Blueprint, Conditions, EnvFrom, EnvVar, Extra, HistoryEntry, Invocation, ObjectName, PodSpec,
    Provisioning, Reference, Resource, Resources, Slots, Versioning, annotation,
};

custom_resource!(
    /// A function: code, and how it is run.
    Function(FunctionSpec, FunctionStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    pub environment: Reference,
    pub package: FunctionPackage,
    #[serde(skip_serializing_if = "is_unset")]
    pub secrets: Vec<Reference>,
    #[serde(skip_serializing_if = "is_unset")]
    pub configmaps: Vec<Reference>,
    #[serde(skip_serializing_if = "is_unset")]
    pub env: Vec<EnvVar>,
    #[serde(skip_serializing_if = "is_unset")]
    pub env_from: Vec<EnvFrom>,
    #[serde(skip_serializing_if = "is_unset")]
    pub resources: Resources,
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// Seconds for one request, without its cold start. If unset, its response must begin within 60, and may then go on while it flows.
    #[serde(skip_serializing_if = "is_unset")]
    pub function_timeout: i64,
    /// Seconds without a request before an instance stops. Here 0 is not unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub idletimeout: Option<i64>,
    /// poolmgr: the most instances. 500 if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub concurrency: i64,
    /// poolmgr: simultaneous requests in one instance. If unset, 1, or 100 for an app that serves them side by side.
    #[serde(skip_serializing_if = "is_unset")]
    pub requests_per_pod: i64,
    /// poolmgr: a fresh instance for each request.
    #[serde(skip_serializing_if = "is_unset")]
    pub once_only: bool,
    /// poolmgr: instances that stay when idle.
    #[serde(skip_serializing_if = "is_unset")]
    pub retain_pods: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub podspec: Option<PodSpec>,
    #[serde(skip_serializing_if = "is_unset")]
    pub streaming: Option<Streaming>,
    #[serde(skip_serializing_if = "is_unset")]
    pub invocation: Invocation,
    /// poolmgr: instances that are kept loaded.
    #[serde(skip_serializing_if = "is_unset")]
    pub provisioned_concurrency: Option<Provisioning>,
    #[serde(skip_serializing_if = "is_unset")]
    pub versioning: Option<Versioning>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionPackage {
    pub packageref: PackageRef,
    /// The entry point.
    #[serde(skip_serializing_if = "is_unset")]
    pub function_name: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PackageRef {
    pub namespace: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub name: String,
    /// Only a change marker: the package is loaded as it is now.
    #[serde(skip_serializing_if = "is_unset")]
    pub resourceversion: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct InvokeStrategy {
    pub execution_strategy: ExecutionStrategy,
    pub strategy_type: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "PascalCase")]
pub struct ExecutionStrategy {
    pub executor_type: ExecutorType,
    pub min_scale: i64,
    pub max_scale: i64,
    #[serde(rename = "TargetCPUPercent")]
    pub target_cpu_percent: i64,
    /// Seconds for loading the code. Less than 120 counts as 120.
    pub specialization_timeout: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExecutorType {
    #[default]
    #[serde(alias = "")]
    Poolmgr,
    Newdeploy,
    Container,
}

impl ExecutorType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poolmgr => "poolmgr",
            Self::Newdeploy => "newdeploy",
            Self::Container => "container",
        }
    }
}

/// When present, these limits replace `functionTimeout`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Streaming {
    #[serde(skip_serializing_if = "is_unset")]
    pub protocol: String,
    /// 60 if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub idle_timeout_seconds: i64,
    /// No limit if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub max_duration_seconds: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Streaming {
    pub fn idle_timeout(&self) -> Duration {
        seconds(self.idle_timeout_seconds, 60)
    }

    pub fn max_duration(&self) -> Option<Duration> {
        (self.max_duration_seconds > 0).then(|| seconds(self.max_duration_seconds, 0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionStatus {
    #[serde(skip_serializing_if = "is_unset")]
    pub phase: Option<Phase>,
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
    /// The newest revision that loaded. It serves until a newer one does.
    #[serde(skip_serializing_if = "is_unset")]
    #[schema(value_type = Option<Object>)]
    pub last_good: Option<Box<Blueprint>>,
    /// Changes when `lastGood` is put there from a backup, so that the executor takes it up.
    #[serde(skip_serializing_if = "is_unset")]
    pub restored: String,
    /// Why an instance last crashed or was retired.
    #[serde(skip_serializing_if = "is_unset")]
    pub last_fault: String,
    /// What an instance of the last good revision was found to do that its author should know of.
    #[serde(skip_serializing_if = "is_unset")]
    pub warning: String,
    /// The last revisions that loaded, oldest first.
    #[serde(skip_serializing_if = "is_unset")]
    pub history: Vec<HistoryEntry>,
    /// Of the provisioned instances: those that are ready, those that are wanted now, and the spec's `target`.
    #[serde(skip_serializing_if = "is_unset")]
    pub provisioned_ready: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub provisioned_target: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub provisioned_spec_target: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Phase {
    /// Its package waits for a build.
    Building,
    /// It has no instance; the next request starts one.
    Deployed,
    /// An instance serves it.
    Available,
    /// Its spec does not load. The last good revision, if there is one, still serves.
    Failed,
}

impl Function {
    /// A lower `SpecializationTimeout` counts as this many seconds, as in Fission.
    pub const LEAST_LOAD_TIME: i64 = 120;

    /// The condition that says whether the spec as it stands has loaded.
    pub const LOADED: &str = "RevisionLoaded";

    /// Why its spec does not load, if that is known.
    pub fn load_failure(&self) -> Option<&str> {
        let loaded = self.status.conditions.get(Self::LOADED)?;
        (loaded.status == "False").then_some(&loaded.message)
    }

    /// Why no call of a stored function can succeed, if that is known: one line for its triggers'
    /// conditions.
    pub fn outage_in(json: &str) -> Option<String> {
        // Most have no unmet condition, and are not worth parsing.
        let function = json.contains("\"False\"").then(|| Self::from_json(json).ok())??;
        let status = &function.status;
        status.conditions.get("Ready").filter(|ready| ready.status == "False")?;
        let cause =
            function.load_failure().and_then(|text| text.lines().last()).unwrap_or_default();
        Some(format!("function '{}' does not load: {cause}", function.metadata.name))
    }

    /// `None` for a container function.
    pub fn package_name(&self) -> Option<ObjectName> {
        let has_one = self.executor_type() != ExecutorType::Container;
        has_one.then(|| self.metadata.sibling(&self.spec.package.packageref.name))
    }

    pub fn provisioning(&self) -> Option<&Provisioning> {
        let is_pooled = self.executor_type() == ExecutorType::Poolmgr;
        self.spec.provisioned_concurrency.as_ref().filter(|_| is_pooled)
    }

    pub fn strategy(&self) -> &ExecutionStrategy {
        &self.spec.invoke_strategy.execution_strategy
    }

    pub fn executor_type(&self) -> ExecutorType {
        self.strategy().executor_type
    }

    pub fn timeout(&self) -> Duration {
        seconds(self.spec.function_timeout, 60)
    }

    pub fn specialization_timeout(&self) -> Duration {
        let own = self.setting(annotation::LOAD_TIMEOUT).map(i64::from);
        seconds(own.unwrap_or(self.strategy().specialization_timeout.max(Self::LEAST_LOAD_TIME)), 0)
    }

    pub fn idle_timeout(&self) -> Duration {
        match (self.spec.idletimeout, self.executor_type()) {
            (Some(given), _) => seconds(given, 0),
            (None, ExecutorType::Container) => Duration::from_secs(60),
            (None, _) => Duration::from_secs(120),
        }
    }

    pub fn slots(&self) -> Slots {
        match self.executor_type() {
            ExecutorType::Poolmgr if self.spec.once_only => Slots::Once,
            ExecutorType::Poolmgr => Slots::Limited(count(self.spec.requests_per_pod, 1)),
            _ => self.setting(annotation::MAX_REQUESTS).map_or(Slots::Unlimited, Slots::Limited),
        }
    }

    /// Instances that run whether or not there are requests.
    pub fn min_instances(&self) -> u32 {
        match self.executor_type() {
            ExecutorType::Poolmgr => 0,
            _ => count(self.strategy().min_scale, 0),
        }
    }

    pub fn max_instances(&self) -> u32 {
        match self.executor_type() {
            ExecutorType::Poolmgr => count(self.spec.concurrency, 500),
            _ => count(self.strategy().max_scale, 1),
        }
    }

    /// Instances that idleness does not stop.
    pub fn retained_instances(&self) -> u32 {
        match self.executor_type() {
            ExecutorType::Poolmgr => count(self.spec.retain_pods, 0),
            _ => self.min_instances(),
        }
    }

    pub fn queue_length(&self) -> u32 {
        self.setting(annotation::QUEUE_LENGTH).unwrap_or(4096)
    }

    pub fn speaks_http2(&self) -> bool {
        self.metadata.annotation(annotation::PROTOCOL) == Some("h2c")
    }

    fn setting(&self, key: &str) -> Option<u32> {
        self.metadata.annotation(key)?.parse().ok().filter(|&value| value > 0)
    }
}

fn count(value: i64, unset: u32) -> u32 {
    if value > 0 { value.min(i32::MAX.into()) as u32 } else { unset }
}

fn seconds(value: i64, unset: u32) -> Duration {
    Duration::from_secs(count(value, unset).into())
}
