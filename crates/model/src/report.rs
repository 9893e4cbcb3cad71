//! What a running install tells its users about itself.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::meta::is_unset;
use crate::{Base64, ExecutorType};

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
    /// Empty if it runs the function as it is now.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub version: String,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Debug, Self::Info, Self::Warn, Self::Error];

    pub fn as_str(self) -> &'static str {
        ["debug", "info", "warn", "error"][self as usize]
    }

    /// By any of the names that logging libraries use, in any case.
    pub fn named(word: &str) -> Option<Self> {
        const NAMES: [&[&str]; 4] = [
            &["debug", "trace"],
            &["info", "information", "notice"],
            &["warn", "warning"],
            &["error", "fatal", "critical", "severe"],
        ];
        let has_it = |names: &&[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        NAMES.iter().position(has_it).map(|at| Self::ALL[at])
    }
}

/// One record of a function's log: a line, or several that belong together, as a traceback's do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    /// Rises with each record.
    pub sequence: u64,
    pub time: String,
    pub instance: String,
    /// Of the function, unless the instance ran that as it was then.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub version: String,
    pub text: String,
    /// Of the call that printed it, where the runtime knew that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
    /// So many records before it were dropped before this reader saw them.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub dropped: u64,
    /// It does not match, and stands beside one that does.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub context: bool,
}

impl LogLine {
    /// `source` is as [`Self::source`] gives it.
    pub fn new(sequence: u64, time: jiff::Timestamp, source: &str, text: &str) -> Self {
        let ([instance, version], text) = (Self::split(source).map(String::from), text.into());
        Self { sequence, time: format!("{time:.3}"), instance, version, text, ..Self::default() }
    }

    /// An instance and its version in one word, as logs keep them.
    pub fn source(instance: &str, version: Option<&str>) -> String {
        version.map_or_else(|| instance.into(), |version| format!("{instance}@{version}"))
    }

    pub fn split(source: &str) -> [&str; 2] {
        source.split_once('@').unwrap_or((source, "")).into()
    }
}

/// As the count of lines that a cluster's executor is asked for: only those that it wrote itself.
pub const ONLY_NOTES: usize = 0;

/// Which lines of a log are wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
pub struct LogQuery {
    /// Only lines with a higher sequence number.
    pub after: Option<u64>,
    /// The most lines, of the newest. At most 100,000.
    pub count: Option<usize>,
    /// Only lines from this time on, as in RFC 3339.
    pub since: Option<String>,
    /// Only lines up to this time.
    pub until: Option<String>,
    /// Only lines that hold this text, in any case.
    pub filter: Option<String>,
    /// Only this request's.
    pub request_id: Option<String>,
    /// Only those of this level or a worse one: `debug`, `info`, `warn` or `error`.
    pub level: Option<String>,
    /// So many lines before and after each match too, up to 100. Not for a follower.
    pub context: Option<usize>,
    /// Only this instance's.
    pub instance: Option<String>,
    /// Only those of these versions, with commas between them.
    pub version: Option<String>,
    /// `influxdb` or `pods`. The first if the server has one.
    pub source: Option<String>,
}

/// The seconds for which figures are kept.
pub const LONGEST_RANGE: u32 = 24 * 3600;

/// How a function, or all together, is doing. Rates are of the last seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    /// Calls a second.
    pub rate: f32,
    /// Those that ended with status 400 or more.
    pub error_rate: f32,
    /// Seconds from a request's head to its response's.
    pub p50: Option<f32>,
    pub p99: Option<f32>,
    pub instances: u32,
    /// Requests that wait for a slot.
    pub backlog: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub now: Reading,
    /// Since the executor started, or within the range that was asked for.
    pub calls: u64,
    pub errors: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Point {
    /// Seconds since 1970.
    pub time: i64,
    /// How long a time it stands for, up to that.
    #[serde(default)]
    pub seconds: u32,
    #[serde(flatten)]
    pub reading: Reading,
}

/// A call of a function that the control service makes for its client.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TestCall {
    /// GET if unset.
    pub method: String,
    /// The path that the function sees, and the query.
    pub path: String,
    #[schema(value_type = Vec<Vec<String>>)]
    pub headers: Vec<(String, String)>,
    pub body: Base64,
}

/// The head of its response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestAnswer {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub seconds: f64,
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
    /// Whether it has no archive storage, and so runs only inline code.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inline_only: bool,
    /// Watched namespaces that it may not read, and so does not serve.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_namespaces: Vec<String>,
    /// In a cluster, whether a route may take requests from another namespace's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_routes: bool,
    /// In a cluster, the install's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ingress_classes: Vec<String>,
    /// In a cluster, the image of a built-in runtime, with `{}` for its language.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_image: Option<String>,
    /// In a cluster, what triggers may use of the install's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<crate::exposure::Shared>,
    /// Whether functions can read all that the server can.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
    /// The named token that asks, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<crate::token::Token>,
}

impl ServerInfo {
    pub fn guards_namespaces(&self) -> bool {
        self.kubernetes && !self.shares_routes
    }

    /// Why a trigger does not get the Ingress or HTTPRoute that it asks for.
    pub fn refusal_to_expose(&self, trigger: &crate::HttpTrigger) -> Option<String> {
        let (_, object) = trigger.exposure(self.namespace.as_deref().unwrap_or_default())?;
        self.shared.clone().unwrap_or_default().refusal(&object).filter(|_| self.kubernetes)
    }
}

/// What a collection of garbage removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Collected {
    /// As `namespace/name`.
    pub packages: Vec<String>,
    pub archives: Vec<String>,
    /// The size of those archives.
    pub bytes: u64,
}

/// The answer to a request for another build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rebuild {
    /// The source, the builder and the command are those of the last build, which succeeded.
    pub skipped: bool,
}

/// One step of installing a runtime, or one line of a build's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Step(String),
    Done,
    Failed(String),
}
