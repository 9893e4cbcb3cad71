//! Kubernetes' Ingress, and what Fissile makes of one. The router, the events that users see and
//! `ingress check` all go by the same [`Plan`].

mod arbiter;
mod claim;
mod comparison;
mod conflict;
mod extent;
mod options;
mod plan;
mod tenure;

use std::collections::BTreeSet;

pub use arbiter::{Arbiter, Moved};
pub use claim::{Claim, Holder, Owner};
pub use comparison::differences;
pub use conflict::{Conflict, Conflicts};
pub use options::{Affinity, CanaryRule, HeaderMatch, Options, Protocol, Redirect, Timeouts};
pub use plan::{Matcher, Plan, Rule};
use serde::Deserialize;
pub use tenure::{LEDGER, Page, Tenants, TenureKey};

use crate::{ObjectMeta, ObjectName};

/// Their collections in the store.
pub const INGRESSES: &str = "ingresses";
pub const CLASSES: &str = "ingressclasses";
pub const SERVICES: &str = "services";
pub const ENDPOINT_SLICES: &str = "endpointslices";
/// What an IngressClass names to be Fissile's.
pub const CONTROLLER: &str = "fission.io/fissile";
pub(crate) const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ingress {
    pub metadata: ObjectMeta,
    pub spec: IngressSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSpec {
    pub ingress_class_name: Option<String>,
    pub default_backend: Option<Backend>,
    pub tls: Vec<Tls>,
    pub rules: Vec<HostRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub hosts: Vec<String>,
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostRule {
    pub host: String,
    pub http: Paths,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Paths {
    pub paths: Vec<PathRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathRule {
    pub path: String,
    pub path_type: String,
    pub backend: Backend,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Backend {
    /// Unset for a `resource` back end.
    pub service: Option<ServiceBackend>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct ServiceBackend {
    pub name: String,
    pub port: ServicePort,
}

/// One of the two is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct ServicePort {
    pub name: String,
    pub number: u16,
}

impl Ingress {
    /// `null` means unset, wherever it stands.
    pub fn from_value(value: serde_json::Value) -> Result<Self, crate::validate::Invalid> {
        crate::resource::read(value)
    }

    pub fn from_json(json: &str) -> Result<Self, crate::validate::Invalid> {
        Self::from_value(serde_json::from_str(json).unwrap_or_default())
    }

    /// The trigger that it was made for. Labels say so only of one in the install's namespace, `home`.
    pub fn trigger(&self, home: &str) -> Option<ObjectName> {
        let namespace = self.metadata.labels.get(crate::exposure::TRIGGER_NAMESPACE)?;
        (self.metadata.namespace == home).then(|| ObjectName::new(namespace, &self.metadata.name))
    }

    pub fn class(&self) -> Option<&str> {
        self.spec
            .ingress_class_name
            .as_deref()
            .or_else(|| self.metadata.annotation(CLASS_ANNOTATION))
    }
}

/// Which classes an install serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classes {
    names: BTreeSet<String>,
    has_default: bool,
}

impl Classes {
    /// Those that are `named`, and those among the IngressClasses, given as JSON, that name Fissile.
    pub fn new<'a>(named: &[String], objects: impl Iterator<Item = &'a str>) -> Self {
        let mut classes = Self { names: named.iter().cloned().collect(), has_default: false };
        for object in
            objects.filter_map(|json| serde_json::from_str::<serde_json::Value>(json).ok())
        {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            if classes.names.contains(name) || object["spec"]["controller"] == CONTROLLER {
                classes.names.insert(name.into());
                classes.has_default |= object["metadata"]["annotations"][DEFAULT_CLASS] == "true";
            }
        }
        classes
    }

    pub fn include(&self, class: Option<&str>) -> bool {
        class.map_or(self.has_default, |name| self.names.contains(name))
    }
}

/// What matters of a Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// Each port's name, number and target.
    ports: Vec<(String, u16, String)>,
    pub external_name: Option<String>,
}

impl Service {
    pub fn of(object: &serde_json::Value) -> Self {
        let spec = &object["spec"];
        let port = |port: &serde_json::Value| {
            let (name, target) = (port["name"].as_str().unwrap_or_default(), &port["targetPort"]);
            let target = target.as_str().map_or_else(|| target.to_string(), String::from);
            Some((name.into(), port["port"].as_u64()? as u16, target))
        };
        let name = spec["externalName"].as_str().filter(|_| spec["type"] == "ExternalName");
        Self {
            ports: spec["ports"].as_array().into_iter().flatten().filter_map(port).collect(),
            external_name: name.map(|name| name.trim_end_matches('.').into()),
        }
    }

    /// The port's name, by which EndpointSlices know it, and its number. As in ingress-nginx, it
    /// may be asked for by its target. An ExternalName need not list its ports.
    pub fn port(&self, wanted: &ServicePort) -> Option<(&str, u16)> {
        let fits = |(name, number, _): &&(String, u16, String)| match wanted.number {
            0 => *name == wanted.name,
            _ => *number == wanted.number,
        };
        let unlisted = self.external_name.as_ref().filter(|_| wanted.number != 0);
        let by_target = || self.ports.iter().find(|(.., target)| *target == wanted.to_string());
        let listed =
            self.ports.iter().find(fits).or_else(|| by_target().filter(|_| unlisted.is_none()));
        listed
            .map(|(name, number, _)| (name.as_str(), *number))
            .or(unlisted.map(|_| ("", wanted.number)))
    }
}

impl ServiceBackend {
    /// Why it answers 503, whatever endpoints its Service has.
    pub fn fault(&self, service: Option<&Service>, allows_external_names: bool) -> Option<String> {
        let fault = match service {
            None => "does not exist".into(),
            Some(service) if service.external_name.is_some() && !allows_external_names => {
                "is an ExternalName, and those need --allow-external-name".into()
            }
            Some(service) if service.port(&self.port).is_none() => {
                format!("has no port {}", self.port)
            }
            Some(_) => return None,
        };
        Some(format!("Service '{}' {fault}", self.name))
    }
}

impl std::fmt::Display for ServicePort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.number == 0 { f.write_str(&self.name) } else { write!(f, "{}", self.number) }
    }
}
