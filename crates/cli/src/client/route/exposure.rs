//! The flags for the Ingress or HTTPRoute that leads to a route.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use fissile_model::HttpTriggerSpec;
use fissile_model::exposure::{ParentRef, RouteConfig};

use crate::client::flags::set;
use crate::values::pair;

const REMOVE: &str = "-";

#[derive(clap::Args)]
#[command(
    next_help_heading = "Ingress and HTTPRoute, in a cluster ('-' removes a rule, a secret or the annotations)"
)]
pub struct Exposure {
    /// Make an Ingress for the route
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    createingress: Option<bool>,
    /// The Ingress's host and path [default: the route's]
    #[arg(long, value_name = "HOST=PATH")]
    ingressrule: Option<String>,
    /// An annotation of the Ingress; repeatable
    #[arg(long, value_name = "K=V")]
    ingressannotation: Vec<String>,
    /// The Ingress's TLS secret, in the install's namespace
    #[arg(long, value_name = "NAME")]
    ingresstls: Option<String>,
    /// What to make, by the flags below [default: gateway, with --gateway]
    #[arg(long, value_name = "KIND", value_parser = ["ingress", "gateway", REMOVE])]
    route_provider: Option<String>,
    /// Its host; repeatable
    #[arg(long, value_name = "HOST")]
    route_host: Vec<String>,
    /// Its path
    #[arg(long, value_name = "PATH")]
    route_path: Option<String>,
    /// An annotation of it; repeatable
    #[arg(long, value_name = "K=V")]
    route_annotation: Vec<String>,
    /// Its TLS secret, if it is an Ingress
    #[arg(long, value_name = "NAME")]
    route_tls: Option<String>,
    /// A Gateway that the HTTPRoute attaches to; repeatable
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    gateway: Vec<String>,
}

impl Exposure {
    pub fn apply(&self, spec: &mut HttpTriggerSpec) -> Result<()> {
        set(&mut spec.createingress, &self.createingress);
        let ingress = &mut spec.ingressconfig;
        if let Some(rule) = &self.ingressrule {
            let parts =
                rule.split_once('=').filter(|(host, path)| !host.is_empty() && !path.is_empty());
            let (host, path) = parts
                .or((rule == REMOVE).then_some(("", "")))
                .context("--ingressrule must be HOST=PATH, with * for any host")?;
            (ingress.host, ingress.path) = (host.into(), path.into());
        }
        annotate(&mut ingress.annotations, &self.ingressannotation, "--ingressannotation")?;
        set_or_remove(&mut ingress.tls, &self.ingresstls);
        let route = self.route(spec.route_config.take().unwrap_or_default())?;
        spec.route_config = Some(route).filter(|route| *route != RouteConfig::default());
        Ok(())
    }

    fn route(&self, mut route: RouteConfig) -> Result<RouteConfig> {
        if self.route_provider.as_deref() == Some(REMOVE) {
            return Ok(RouteConfig::default());
        }
        if !self.gateway.is_empty() {
            route.provider = "gateway".into();
            route.gateway.parent_refs = self.gateway.iter().map(|given| parent(given)).collect();
        }
        set(&mut route.provider, &self.route_provider);
        if !self.route_host.is_empty() {
            route.hostnames =
                self.route_host.iter().filter(|host| *host != REMOVE).cloned().collect();
        }
        set_or_remove(&mut route.path, &self.route_path);
        set_or_remove(&mut route.tls, &self.route_tls);
        annotate(&mut route.annotations, &self.route_annotation, "--route-annotation")?;
        ensure!(
            !route.provider.is_empty() || route == RouteConfig::default(),
            "the --route-* flags need --route-provider"
        );
        Ok(route)
    }
}

fn parent(given: &str) -> ParentRef {
    let (namespace, name) = given.split_once('/').unwrap_or(("", given));
    ParentRef { namespace: namespace.into(), name: name.into(), ..ParentRef::default() }
}

fn set_or_remove(field: &mut String, flag: &Option<String>) {
    set(field, &flag.as_deref().map(|value| if value == REMOVE { "" } else { value }));
}

fn annotate(
    annotations: &mut BTreeMap<String, String>,
    given: &[String],
    flag: &str,
) -> Result<()> {
    for text in given {
        if text == REMOVE {
            annotations.clear();
        } else {
            annotations.extend([pair(text).map_err(|why| anyhow!("{flag} '{text}': {why}"))?]);
        }
    }
    Ok(())
}
