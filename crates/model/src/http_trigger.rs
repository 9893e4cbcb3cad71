//! HTTPTrigger: a route from a host, path and methods to functions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::exposure::RouteConfig;
use crate::meta::is_unset;
use crate::path::{PathError, PathPattern};
use crate::resource::custom_resource;
use crate::{Extra, Method, Methods, PlainStatus, callee};

custom_resource!(
    /// A route to one function, or to several by weight.
    HttpTrigger(HttpTriggerSpec, PlainStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpTriggerSpec {
    #[serde(skip_serializing_if = "is_unset")]
    pub host: String,
    /// A whole path, which may hold `{name}` and `{name:regex}`.
    #[serde(skip_serializing_if = "is_unset")]
    pub relativeurl: String,
    /// A path and everything below it. It wins over `relativeurl`.
    #[serde(skip_serializing_if = "is_unset")]
    pub prefix: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub keep_prefix: bool,
    /// Added to `methods`.
    #[serde(skip_serializing_if = "is_unset")]
    pub method: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub methods: Vec<String>,
    pub functionref: FunctionReference,
    #[serde(skip_serializing_if = "is_unset")]
    pub createingress: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub ingressconfig: IngressConfig,
    #[serde(skip_serializing_if = "is_unset")]
    pub route_config: Option<RouteConfig>,
    #[serde(skip_serializing_if = "is_unset")]
    pub cors_config: Option<CorsConfig>,
    /// `async` stores each request and answers 202.
    #[serde(skip_serializing_if = "is_unset")]
    pub invocation_mode: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FunctionReference {
    /// `name` or `function-weights`.
    pub r#type: String,
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub functionweights: BTreeMap<String, i64>,
    /// One of the function's aliases, in place of the function as it is now.
    #[serde(skip_serializing_if = "is_unset")]
    pub alias: String,
    /// Or one of its versions, such as `hello-v3`.
    #[serde(skip_serializing_if = "is_unset")]
    pub version: String,
    #[serde(flatten)]
    pub extra: Extra,
}

impl FunctionReference {
    pub const BY_NAME: &str = "name";
    pub const BY_WEIGHT: &str = "function-weights";

    /// To a [callee](crate::callee).
    pub fn to(callee: &str) -> Self {
        let (name, qualifier) = callee::split(callee);
        let mut reference =
            Self { r#type: Self::BY_NAME.into(), name: name.into(), ..Self::default() };
        match qualifier.unwrap_or_default() {
            // As a script's unset variable gives. It is refused as a name, and so exposes nothing.
            "" => reference.name = callee.into(),
            version if callee::is_version_of(name, version) => reference.version = version.into(),
            alias => reference.alias = alias.into(),
        }
        reference
    }

    /// The one that it names, if it has no weights.
    pub fn callee(&self) -> String {
        let qualifier = [&self.alias, &self.version].into_iter().find(|it| !it.is_empty());
        qualifier.map_or_else(|| self.name.clone(), |it| callee::join(&self.name, it))
    }

    /// Each callee and its weight.
    pub fn weights(&self) -> Vec<(String, u32)> {
        if self.r#type != Self::BY_WEIGHT {
            return vec![(self.callee(), 1)];
        }
        let weights = self.functionweights.iter();
        weights.map(|(name, &weight)| (name.clone(), weight.try_into().unwrap_or(0))).collect()
    }

    /// Whether it names the function, or an alias or a version of it.
    pub fn leads_to(&self, function: &str) -> bool {
        self.weights().iter().any(|(name, _)| callee::split(name).0 == function || name == function)
    }

    /// As in `hello`, or `new:20,old:80`.
    pub fn summary(&self) -> String {
        match &self.weights()[..] {
            [(only, _)] => only.clone(),
            several => {
                let each = several.iter().map(|(name, weight)| format!("{name}:{weight}"));
                each.collect::<Vec<_>>().join(",")
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct IngressConfig {
    #[serde(skip_serializing_if = "is_unset")]
    pub host: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub path: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub tls: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsConfig {
    #[serde(skip_serializing_if = "is_unset")]
    pub allow_origins: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub allow_methods: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub allow_headers: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub expose_headers: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub allow_credentials: bool,
    /// A duration such as `10m`.
    #[serde(skip_serializing_if = "is_unset")]
    pub max_age: String,
    #[serde(flatten)]
    pub extra: Extra,
}

impl CorsConfig {
    /// `None` if it is unset or not a duration.
    pub fn max_age(&self) -> Option<Duration> {
        crate::parse_duration(&self.max_age)
    }
}

/// Routes of one shape match the same requests, whatever their variables are called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub host: String,
    pub(crate) path: String,
}

impl HttpTriggerSpec {
    /// The prefix or the template, as written.
    pub fn path(&self) -> &str {
        if self.prefix.is_empty() { &self.relativeurl } else { &self.prefix }
    }

    pub fn pattern(&self) -> Result<PathPattern, PathError> {
        PathPattern::parse(self.path(), !self.prefix.is_empty())
    }

    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        self.methods.iter().chain([&self.method]).map(String::as_str).filter(|m| !m.is_empty())
    }

    /// The methods that the trigger lists.
    pub fn listed_methods(&self) -> Methods {
        self.method_names().map(Method::parse).fold(Methods::default(), Methods::with)
    }

    pub fn shape(&self) -> Option<Shape> {
        Some(Shape { host: self.host.to_ascii_lowercase(), path: self.pattern().ok()?.shape() })
    }
}
