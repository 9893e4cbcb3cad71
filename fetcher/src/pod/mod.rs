//! The fetcher of a function's pod, and how the executor talks to it.
//!
//! Every call is sealed with the key of the pod's namespace, for that one pod and path. So the
//! fetcher obeys only the executor, and no secret crosses the network in clear. Members that a side
//! does not know are skipped, because pods outlive an upgrade of the executor.

mod client;
mod host;
mod loader;
mod server;
mod tag;

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

pub use client::{CallError, Client};
use fissile_keys::Key;
use fissile_link::{InstanceId, Offer};
use fissile_model::{Archive, File, ObjectMeta, ObjectName, RevisionId, Slots, Volume};
pub use host::Host;
pub(crate) use loader::Granted;
pub use loader::Loader;
use serde::{Deserialize, Serialize};
pub use server::{Runtimes, Sidecar};
pub use tag::Tag;

pub const PORT: u16 = 8000;
pub const RUNTIME_PORT: u16 = 8888;
/// The folders that the fetcher shares with the runtime.
pub const CODE: &str = "/userfunc";
pub const SECRETS: &str = "/secrets";
pub const CONFIGS: &str = "/configs";
pub const READINESS: &str = "/readiness-healthz";

/// The fetcher's variables: its key in hexadecimal, its pod's uid, and, in a pod that specializes
/// itself, the file with the [`Order`].
pub const KEY_VARIABLE: &str = "FISSILE_FETCHER_KEY";
pub const UID_VARIABLE: &str = "POD_UID";
pub const ORDER_VARIABLE: &str = "FISSILE_ORDER";
/// Where a pod has several instances: its namespace and its address; and from the runtime's image, its
/// command with colons between the words, and `1` if it can fork.
pub const NAMESPACE_VARIABLE: &str = "POD_NAMESPACE";
pub const ADDRESS_VARIABLE: &str = "POD_IP";
pub const RUNTIME_VARIABLE: &str = "FISSILE_RUNTIME";
pub const FORKS_VARIABLE: &str = "FISSILE_FORKS";
/// The label of such a pod.
pub const HOST_LABEL: &str = "fissile/several-instances";

const LOAD: &str = "/v1/load";
const START: &str = "/v1/start";
const END: &str = "/v1/end";
const LOG: &str = "/v1/log";
const HOLDINGS: &str = "/v1/holdings";
const RELEASE: &str = "/v1/release";
const INSPECT: &str = "/v1/inspect";
const DRAINED: &str = "/drained";

/// The pod's `preStop` hook, which answers once routers have left the pod alone. It also closes
/// the pod, so its path is known only to those who can read the pod's spec.
pub fn drained_path(key: &Key) -> String {
    format!("{DRAINED}/{}", key.sign(DRAINED))
}

/// All that it takes to load one function.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub holding: Holding,
    pub metadata: ObjectMeta,
    pub archive: Archive,
    /// Where a stored archive is, with the grant for it.
    pub stored_at: Option<String>,
    pub keep_archive: bool,
    pub env_version: i64,
    /// The runtime loads many functions.
    pub shared: bool,
    pub entry_point: String,
    pub file_name: String,
    /// Those that the runtime was not started with.
    pub variables: BTreeMap<String, String>,
    /// A runtime that cannot set them must not serve the function.
    pub needs_variables: bool,
    pub secrets: Vec<File>,
    pub configs: Vec<File>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slots_default: bool,
    /// Those that parts of the package are kept in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Volume>,
}

/// One loaded function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub instance: InstanceId,
    pub function: ObjectName,
    pub function_uid: String,
    pub revision: RevisionId,
    pub slots: Slots,
}

/// What a pod holds. This is the truth from which a restarted executor starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holdings {
    pub loaded: Vec<Holding>,
    /// It takes no order any more.
    pub closed: bool,
    /// The runtime's, once it has loaded something.
    pub offer: Option<Offer>,
    /// In place of that, if each instance is a process.
    pub listeners: BTreeMap<InstanceId, Listener>,
}

/// Where an instance takes calls in its pod, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    pub offer: Option<Offer>,
}

/// One that an instance has printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    /// Since 1970.
    pub nanos: u64,
    pub text: String,
}

pub(crate) fn recipient(pod_uid: &str, path: &str) -> String {
    format!("{pod_uid} {path}")
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}
