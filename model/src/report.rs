//! What a running install tells its users about itself.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ExecutorType;

/// A process or a pod, warm or loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceInfo {
    pub name: String,
    pub namespace: String,
    /// Empty for a container function.
    pub environment: String,
    /// Empty while it waits in the pool.
    pub function: String,
    pub executor_type: ExecutorType,
    pub state: InstanceState,
    pub address: String,
    /// On one machine, its process id.
    pub pid: Option<u32>,
    pub revision: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum InstanceState {
    Warm,
    Running,
    /// It takes no new request, and stops when those in flight have ended.
    Draining,
}

/// One line of a function's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// Rises with each line.
    pub sequence: u64,
    pub time: String,
    pub instance: String,
    pub text: String,
}

/// Where the parts of an install listen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerInfo {
    pub version: String,
    pub router: String,
    /// The router's listener for `/fission-function/...`.
    pub internal: String,
    pub tls: Option<String>,
    pub control: Option<String>,
    pub metrics: String,
    /// Whether instances are pods. The URLs are then those inside the cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kubernetes: bool,
}

/// One step of installing a runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Step(String),
    Done,
    Failed(String),
}
