//! The rules for HTTP triggers.

use super::{Findings, Validate};
use crate::access::is_token;
use crate::exposure::RouteConfig;
use crate::{CorsConfig, FunctionReference, HttpTrigger, HttpTriggerSpec, Method, annotation};

const RESERVED_PATHS: [&str; 4] = ["/router-healthz", "/readyz", "/_version", "/auth/login"];
const MAX_PATH_LEN: usize = 2048;
const MAX_WEIGHT: i64 = 1_000_000;

impl Validate for HttpTrigger {
    fn check(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.metadata(&self.metadata, Findings::subdomain);
        let others = [
            annotation::APPLIED_FUNCTIONS,
            annotation::CANARY_WEIGHTS,
            annotation::KEEP_PATH,
            annotation::REBASE,
            annotation::SHARE_WITH,
        ];
        findings.read(&self.metadata, self.read_options().1, &others);
        findings.access_rules_of_route(self);
        findings.choice(&self.metadata, annotation::KEEP_PATH, &["true", "false"]);
        findings.choice(&self.metadata, annotation::REBASE, &["true", "false"]);
        findings.path(spec);
        if !spec.host.is_empty() {
            findings.subdomain("spec.host", &spec.host.to_ascii_lowercase());
        }
        let methods = Method::NAMED.map(Method::as_str);
        findings.one_of("spec.method", &spec.method, &methods);
        for (index, method) in spec.methods.iter().enumerate() {
            findings.one_of(&format!("spec.methods[{index}]"), method, &methods);
        }
        let listed = spec.listed_methods();
        findings.warn_if(listed.is_empty(), "spec.methods", "is empty, so nothing matches");
        let message = "CONNECT is never served: the router opens no tunnels";
        findings.warn_if(listed.contains(Method::Connect), "spec.methods", message);
        findings.function_reference(&spec.functionref);
        findings.one_of("spec.invocationMode", &spec.invocation_mode, &["async"]);
        if let Some(cors) = &spec.cors_config {
            findings.cors(cors);
        }
        let ingress = &spec.ingressconfig;
        findings.exposure(
            "spec.ingressconfig",
            [("host", &ingress.host)],
            &ingress.path,
            &ingress.tls,
        );
        if let Some(route) =
            spec.route_config.as_ref().filter(|route| **route != RouteConfig::default())
        {
            findings.route_config(route);
        }
        findings.without_effect("spec", &spec.extra);
    }
}

impl Findings {
    fn path(&mut self, spec: &HttpTriggerSpec) {
        let field = if spec.prefix.is_empty() { "spec.relativeurl" } else { "spec.prefix" };
        let path = spec.path();
        if path.is_empty() {
            self.error(field, "a relativeurl or a prefix is required");
        } else if path.len() > MAX_PATH_LEN {
            self.error(field, format!("must not be longer than {MAX_PATH_LEN} bytes"));
        } else if path.chars().any(char::is_control) {
            self.error(field, "must not hold control characters");
        } else if path.split('/').any(|segment| segment == "..") {
            self.error(field, "must not have a '..' segment");
        } else if RESERVED_PATHS.contains(&path) || path.starts_with("/fission-function/") {
            self.error(field, format!("'{path}' is reserved for the router"));
        } else if let Err(error) = spec.pattern() {
            self.error(field, error.to_string());
        }
    }

    fn exposure<'a>(
        &mut self,
        field: &str,
        hosts: impl IntoIterator<Item = (&'a str, &'a String)>,
        path: &str,
        tls: &str,
    ) {
        for (member, host) in
            hosts.into_iter().filter(|(_, host)| !["", "*"].contains(&host.as_str()))
        {
            let name = host.strip_prefix("*.").unwrap_or(host).to_ascii_lowercase();
            self.subdomain(&format!("{field}.{member}"), &name);
        }
        let is_path =
            path.is_empty() || (path.starts_with('/') && !path.contains(char::is_control));
        self.require(is_path, &format!("{field}.path"), "must be a path that starts with '/'");
        if !tls.is_empty() {
            self.subdomain(&format!("{field}.tls"), tls);
        }
    }

    fn route_config(&mut self, route: &RouteConfig) {
        const FIELD: &str = "spec.routeConfig";
        self.exposure(
            FIELD,
            route.hostnames.iter().map(|host| ("hostnames", host)),
            &route.path,
            &route.tls,
        );
        let parents = &route.gateway.parent_refs;
        match route.provider.as_str() {
            "ingress" => {
                let message = "an Ingress gets only the first";
                self.warn_if(route.hostnames.len() > 1, "spec.routeConfig.hostnames", message);
            }
            "gateway" => {
                self.require(
                    route.tls.is_empty(),
                    "spec.routeConfig.tls",
                    "is the Gateway's to set",
                );
                self.require(
                    !parents.is_empty(),
                    "spec.routeConfig.gateway.parentRefs",
                    "is required",
                );
            }
            _ => self.error("spec.routeConfig.provider", "must be ingress or gateway"),
        }
        for (index, parent) in parents.iter().enumerate() {
            let field = format!("{FIELD}.gateway.parentRefs[{index}]");
            self.subdomain(&format!("{field}.name"), &parent.name);
            self.within(&format!("{field}.port"), parent.port, 0, u16::MAX.into());
        }
        self.without_effect(FIELD, &route.extra);
    }

    fn function_reference(&mut self, reference: &FunctionReference) {
        const WEIGHTS: &str = "spec.functionref.functionweights";
        match reference.r#type.as_str() {
            FunctionReference::BY_NAME => self.callee("spec.functionref", reference),
            FunctionReference::BY_WEIGHT => {
                for (name, &weight) in &reference.functionweights {
                    let (function, qualifier) = crate::callee::split(name);
                    self.label(WEIGHTS, function);
                    let aliases =
                        qualifier.filter(|it| !crate::callee::is_version_of(function, it));
                    aliases.iter().for_each(|alias| self.label(WEIGHTS, alias));
                    self.within(&format!("{WEIGHTS}.{name}"), weight, 0, MAX_WEIGHT);
                }
                let any = reference.functionweights.values().any(|&weight| weight > 0);
                self.require(any, WEIGHTS, "needs a function with a weight above 0");
                let is_plain = reference.alias.is_empty() && reference.version.is_empty();
                let message = "with weights it has no alias or version: name one as FUNCTION:NAME";
                self.require(is_plain, "spec.functionref", message);
            }
            _ => self.error("spec.functionref.type", "must be name or function-weights"),
        }
        self.without_effect("spec.functionref", &reference.extra);
    }

    fn cors(&mut self, cors: &CorsConfig) {
        for (index, origin) in cors.allow_origins.iter().enumerate() {
            let field = format!("spec.corsConfig.allowOrigins[{index}]");
            if origin == "*" {
                self.require(!cors.allow_credentials, &field, "'*' cannot go with credentials");
            } else {
                self.require(is_origin(origin), &field, "must be '*' or scheme://host[:port]");
            }
        }
        for (list, values) in [
            ("allowMethods", &cors.allow_methods),
            ("allowHeaders", &cors.allow_headers),
            ("exposeHeaders", &cors.expose_headers),
        ] {
            for (index, value) in values.iter().enumerate() {
                let field = format!("spec.corsConfig.{list}[{index}]");
                self.require(is_token(value), &field, "must be one HTTP token");
            }
        }
        let valid = cors.max_age.is_empty() || cors.max_age().is_some();
        self.require(valid, "spec.corsConfig.maxAge", "must be a duration such as 90s or 1h30m");
        self.without_effect("spec.corsConfig", &cors.extra);
    }
}

pub(crate) fn is_origin(text: &str) -> bool {
    let made_of = |part: &str, others: &[u8]| {
        !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || others.contains(&b))
    };
    text.split_once("://")
        .is_some_and(|(scheme, host)| made_of(scheme, b"+-.") && made_of(host, b"-._:[]"))
}
