//! The Ingress or HTTPRoute that an HTTP trigger asks for, as Fission makes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{Extra, HttpTrigger, annotation, ingress};

pub const HTTP_ROUTES: &str = "httproutes";
/// The router's Service, and its port.
pub const ROUTER: (&str, u16) = ("router", 80);
/// The label of such an object.
pub const TRIGGER_NAMESPACE: &str = "triggerNamespace";

/// In the name of an annotation of ingress-nginx, these mean that it holds configuration, names
/// another object of the Ingress's namespace, or reaches beyond the Ingress's own rule.
const REACHING: [&str; 13] = [
    "snippet",
    "secret",
    "auth-tls",
    "proxy-ssl",
    "configmap",
    "custom-headers",
    "set-headers",
    "default-backend",
    "mirror",
    "server-alias",
    "canary",
    "ssl-passthrough",
    "www-redirect",
];
/// In an annotation's prefix, these mean a controller whose annotations are not known here.
const CONTROLLERS: [&str; 7] =
    ["ingress", "nginx", "haproxy", "konghq", "projectcontour", "apisix", "traefik"];

/// What of the install's namespace the triggers of others may use in their Ingresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Shared {
    pub secrets: Vec<String>,
    /// Each may end in `*`.
    pub annotations: Vec<String>,
}

impl Shared {
    /// Why a trigger may not have this object, which [`HttpTrigger::exposure`] gave.
    pub fn refusal(&self, object: &Value) -> Option<String> {
        let metadata = &object["metadata"];
        if metadata["namespace"] == metadata["labels"][TRIGGER_NAMESPACE] {
            return None;
        }
        let borrowed = |name: &str| {
            let why = format!(
                "the Secret '{name}' of the install's namespace is not shared with triggers; \
                 --shared-secret (triggerIngresses.sharedSecrets) does that"
            );
            (!self.secrets.iter().any(|shared| shared == name)).then_some(why)
        };
        let annotated = |(key, value): (&String, &Value)| {
            let is_it = |shared: &String| {
                shared.strip_suffix('*').map_or(shared == key, |start| key.starts_with(start))
            };
            let is_risky = match key.split_once('/').unwrap_or_default() {
                _ if self.annotations.iter().any(is_it) => false,
                ("nginx.ingress.kubernetes.io", "auth-secret") => return borrowed(value.as_str()?),
                ("nginx.ingress.kubernetes.io", "auth-secret-type") => false,
                ("nginx.ingress.kubernetes.io", name) => {
                    REACHING.iter().any(|word| name.contains(word))
                }
                (prefix, _) => CONTROLLERS.iter().any(|word| prefix.contains(word)),
            };
            is_risky.then(|| {
                format!(
                    "the annotation '{key}' can reach what is the install's; \
                 --shared-annotation (triggerIngresses.sharedAnnotations) allows it"
                )
            })
        };
        let of_tls = object["spec"]["tls"][0]["secretName"].as_str().and_then(borrowed);
        of_tls.or_else(|| metadata["annotations"].as_object()?.iter().find_map(annotated))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RouteConfig {
    /// `ingress` or `gateway`.
    pub provider: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub hostnames: Vec<String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub path: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_unset")]
    pub tls: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub gateway: GatewayConfig,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayConfig {
    pub parent_refs: Vec<ParentRef>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentRef {
    pub name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub section_name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub port: i64,
}

/// What stands in for an Ingress that is not allowed, if that has access rules. Without one, a
/// trigger with a host would answer there unguarded. No controller finds its port.
pub fn closed(object: &Value, why: &str) -> Option<Value> {
    let plan = ingress::Plan::of(&ingress::Ingress::from_value(object.clone()).ok()?);
    let is_guarded = plan.options.access != Default::default() || !plan.refusals.is_empty();
    let (mut closed, class) = (object.clone(), ingress::CLASS_ANNOTATION);
    closed["metadata"]["annotations"] = json!({ annotation::CLOSED: why });
    if let Some(name) = object["metadata"]["annotations"].get(class) {
        closed["metadata"]["annotations"][class] = name.clone();
    }
    closed["spec"] = json!({ "rules": object["spec"]["rules"] });
    let path = closed.pointer_mut("/spec/rules/0/http/paths/0")?;
    path["backend"]["service"]["port"] = json!({ "name": "closed" });
    (is_guarded && object["kind"] == "Ingress").then_some(closed)
}

impl HttpTrigger {
    /// The collection and the object, which lives in the install's `namespace`.
    pub fn exposure(&self, namespace: &str) -> Option<(&'static str, Value)> {
        let (spec, unset) = (&self.spec, RouteConfig::default());
        let route = spec.route_config.as_ref().filter(|route| **route != unset);
        let (plural, kind, api_version, content) = match route {
            Some(route) if route.provider == "gateway" => {
                (HTTP_ROUTES, "HTTPRoute", "gateway.networking.k8s.io/v1", http_route(route))
            }
            None if !spec.createingress => return None,
            _ => (
                ingress::INGRESSES,
                "Ingress",
                "networking.k8s.io/v1",
                self.ingress(route.unwrap_or(&unset)),
            ),
        };
        let own = route
            .map(|route| &route.annotations)
            .filter(|own| !own.is_empty() || plural == HTTP_ROUTES);
        // A label's value has at most 63 characters, and a trigger's name may have more.
        let label = |text: &str| text[..text.len().min(63)].trim_end_matches(['-', '.']).to_owned();
        let mut metadata = json!({
            "namespace": namespace,
            "name": self.metadata.name,
            "annotations": own.unwrap_or(&spec.ingressconfig.annotations),
            "labels": {
                "triggerName": label(&self.metadata.name),
                TRIGGER_NAMESPACE: self.metadata.namespace,
                "functionName": spec.functionref.name,
            },
        });
        if let Some(namespaces) = self.metadata.annotation(annotation::SHARE_WITH) {
            metadata["annotations"][annotation::SHARE_WITH] = namespaces.into();
        }
        let object = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": content });
        Some((plural, object))
    }

    fn ingress(&self, route: &RouteConfig) -> Value {
        let (spec, config) = (&self.spec, &self.spec.ingressconfig);
        let (host, path) = match config.host.is_empty() || config.path.is_empty() {
            true => (spec.host.as_str(), spec.path()),
            false => (config.host.as_str(), config.path.as_str()),
        };
        let host = route.hostnames.first().map_or(host, String::as_str).to_ascii_lowercase();
        let host = Some(host).filter(|host| !host.is_empty() && host != "*");
        let backend = json!({ "service": { "name": ROUTER.0, "port": { "number": ROUTER.1 } } });
        let path = if route.path.is_empty() { path } else { &route.path };
        let paths =
            [json!({ "path": path, "pathType": "ImplementationSpecific", "backend": backend })];
        let mut content = json!({ "rules": [{ "http": { "paths": paths } }] });
        host.iter().for_each(|host| content["rules"][0]["host"] = json!(host));
        if let Some(secret) = [&route.tls, &config.tls].into_iter().find(|name| !name.is_empty()) {
            content["tls"] = json!([{ "secretName": secret }]);
            host.iter().for_each(|host| content["tls"][0]["hosts"] = json!([host]));
        }
        content
    }
}

fn http_route(route: &RouteConfig) -> Value {
    let path = if route.path.is_empty() { "/" } else { &route.path };
    let mut content = json!({
        "parentRefs": route.gateway.parent_refs,
        "rules": [{
            "matches": [{ "path": { "type": "PathPrefix", "value": path } }],
            "backendRefs": [{ "name": ROUTER.0, "port": ROUTER.1 }],
        }],
    });
    let hosts: Vec<_> =
        route.hostnames.iter().filter(|host| !["", "*"].contains(&host.as_str())).collect();
    if !hosts.is_empty() {
        content["hostnames"] = json!(hosts);
    }
    content
}
