//! The `fission.io/v1` resources, their one validator, revisions, and the messages that
//! components exchange. Nothing here does I/O.

pub mod annotation;
mod condition;
mod configuration;
mod environment;
mod function;
mod http_trigger;
pub mod keys;
pub mod link;
mod meta;
mod method;
mod package;
pub mod path;
mod pod;
pub mod report;
mod resource;
mod revision;
mod shape;
pub mod validate;

pub use condition::{Condition, Conditions};
pub use configuration::{ConfigMap, Secret};
pub use environment::{Builder, Environment, EnvironmentSpec, Runtime};
pub use function::{
    ExecutionStrategy, ExecutorType, Function, FunctionPackage, FunctionSpec, FunctionStatus,
    InvokeStrategy, PackageRef, Phase, Streaming,
};
pub use http_trigger::{
    CorsConfig, FunctionReference, HttpTrigger, HttpTriggerSpec, IngressConfig, Shape,
};
pub use meta::{Extra, ObjectMeta, ObjectName, Reference};
pub use method::{Method, Methods};
pub use package::{
    Archive, Base64, Checksum, LITERAL_LIMIT, Package, PackageSpec, PackageStatus, sha256_hex,
};
pub use pod::{
    Container, ContainerPort, EnvFrom, EnvVar, KeyRef, NameRef, PodSpec, Resources, ValueFrom,
};
pub use resource::{Kind, PlainStatus, Resource};
pub use revision::{Blueprint, File, Lookup, Revision, RevisionId, Slots, Workload};
pub use shape::{PodSettings, RuntimeShape};
