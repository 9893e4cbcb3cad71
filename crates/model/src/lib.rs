//! The `fission.io/v1` resources, their one validator, revisions, and the bodies of the API.
//! Nothing here does I/O.

pub mod access;
mod alias;
pub mod annotation;
pub mod api;
pub mod author;
mod build;
pub mod call;
pub mod callee;
mod canary;
mod condition;
mod configuration;
mod cron;
mod defaults;
mod duration;
mod environment;
pub mod exposure;
mod function;
mod http_trigger;
pub mod ingress;
mod invocation;
pub mod kinds;
pub mod latency;
mod meta;
mod method;
mod mount;
mod package;
pub mod path;
mod pod;
pub mod provenance;
mod provisioning;
mod queue_trigger;
pub mod references;
pub mod report;
mod resource;
mod retries;
mod revision;
pub mod schema;
mod shape;
mod snapshot;
mod time_trigger;
pub mod token;
pub mod validate;
mod version;
mod volume;
mod watch_trigger;

pub use alias::{AliasMove, AliasSpec, AliasStatus, FunctionAlias, Shares, shares};
pub use build::{BUILT_IN, BuildRecord, BuildStatus, BuilderShape, Recipe, needs_a_shell};
pub use canary::{CanaryConfig, CanarySpec, CanaryStatus, CanaryStep, Gates, Sample, Tally};
pub use condition::{Condition, Conditions};
pub use configuration::{ConfigMap, Secret};
pub use cron::Schedule;
pub use defaults::store_defaults;
pub use duration::parse_duration;
pub use environment::{Builder, Environment, EnvironmentSpec, Runtime};
pub use function::{
    ExecutionStrategy, ExecutorType, Function, FunctionPackage, FunctionSpec, FunctionStatus,
    InvokeStrategy, PackageRef, Phase, Streaming,
};
pub use http_trigger::{
    CorsConfig, FunctionReference, HttpTrigger, HttpTriggerSpec, IngressConfig, Shape,
};
pub use invocation::{Destination, Invocation, RetrySpec, TopicRef};
pub use kinds::Kind;
pub use meta::{Extra, ObjectMeta, ObjectName, Reference};
pub use method::{Method, Methods};
pub use mount::Mount;
pub use package::{
    Archive, Base64, Checksum, LITERAL_LIMIT, Package, PackageSpec, PackageStatus, is_sha256,
    sha256_hex,
};
pub use pod::{
    Container, ContainerPort, EnvFrom, EnvVar, KeyRef, NameRef, PodSpec, Resources, ValueFrom,
};
pub use provisioning::{Provisioning, Window};
pub use queue_trigger::{Broker, QueueTrigger, QueueTriggerSpec, setting_key};
pub use resource::{PlainStatus, Resource, drop_nulls};
pub use retries::Retries;
pub use revision::{Blueprint, File, Lookup, Revision, RevisionId, Slots, Workload};
pub use shape::{PodSettings, RuntimeShape};
pub use snapshot::{HISTORY_LENGTH, HistoryEntry, SavedPackage, Snapshot};
pub use time_trigger::{TimeTrigger, TimeTriggerSpec, TimerRun, TimerStatus};
pub use version::{FunctionVersion, FunctionVersionSpec, Versioning};
pub use volume::{StoredVolume, Volume};
pub use watch_trigger::{WatchTrigger, WatchTriggerSpec};
