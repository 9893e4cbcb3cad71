//! An Ingress as rules that a router can match.

use std::collections::BTreeSet;

use regex_automata::meta::Regex;

use super::{Backend, Ingress, Options, ServiceBackend, Tls};
use crate::Shape;
use crate::path::{PathPattern, Reach, Segment, regex};
use crate::validate::Problem;

#[derive(Clone, Debug)]
pub struct Plan {
    pub rules: Vec<Rule>,
    /// Those that its rules name, even without a path. Empty stands for any.
    pub hosts: BTreeSet<String>,
    pub default_backend: Option<ServiceBackend>,
    /// An entry without hosts has been given those of the rules.
    pub tls: Vec<Tls>,
    pub options: Options,
    /// Why it is not served. Its paths then answer 404, so that no wider rule takes them.
    pub refusals: Vec<Problem>,
    /// What is served otherwise than it asks.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    /// In lower case. Empty for any, and `*.` at its start stands for one label.
    pub host: String,
    /// As it is written.
    pub path: String,
    pub matcher: Matcher,
    /// For the groups that a rewrite uses.
    pub regex: Option<Regex>,
    /// `None` if it is not a Service.
    pub backend: Option<ServiceBackend>,
}

#[derive(Clone, Debug)]
pub enum Matcher {
    Segments(PathPattern),
    /// By [`Rule::regex`], from the path's start and in any letter case.
    Regex,
}

impl Plan {
    pub fn of(ingress: &Ingress) -> Self {
        let ((options, mut refusals, mut warnings), spec) = (Options::of(ingress), &ingress.spec);
        let mut service = |field: &str, backend: &Backend| {
            if backend.service.is_none() {
                warnings.push(Problem::new(
                    field,
                    "only a Service can be a back end, so this answers 503",
                ));
            }
            backend.service.clone()
        };
        let default_backend = spec
            .default_backend
            .as_ref()
            .and_then(|backend| service("spec.defaultBackend", backend));
        let is_guarded = options.access != Default::default() || !refusals.is_empty();
        let mut rules = Vec::new();
        for (outer, of_host) in spec.rules.iter().enumerate() {
            for (inner, given) in of_host.http.paths.iter().enumerate() {
                let field = format!("spec.rules[{outer}].http.paths[{inner}]");
                let path = if given.path.is_empty() { "/" } else { &given.path };
                let is_exact = given.path_type == "Exact";
                let is_expression = !is_exact && options.is_expression(path);
                let compiled = matcher(path, is_exact, is_expression).or_else(|why| {
                    refusals.push(Problem::new(format!("{field}.path"), why));
                    // All that it might match is closed, lest a wider rule serve that unguarded.
                    matcher(plain_start(path), false, is_expression)
                        .ok()
                        .filter(|_| is_guarded)
                        .ok_or(())
                });
                rules.extend(compiled.map(|(matcher, regex)| Rule {
                    host: of_host.host.to_ascii_lowercase(),
                    path: path.into(),
                    backend: service(&format!("{field}.backend"), &given.backend),
                    matcher,
                    regex,
                }));
            }
        }
        let complete = |Tls { hosts, secret_name }: &Tls| {
            let of_rules = spec.rules.iter().map(|rule| &rule.host).filter(|_| hosts.is_empty());
            let hosts = hosts.iter().chain(of_rules).filter(|host| !host.is_empty());
            Tls {
                hosts: hosts.map(|host| host.to_ascii_lowercase()).collect(),
                secret_name: secret_name.clone(),
            }
        };
        let tls = spec.tls.iter().map(complete).collect();
        let hosts = spec.rules.iter().map(|rule| rule.host.to_ascii_lowercase()).collect();
        Self { rules, hosts, default_backend, tls, options, refusals, warnings }
    }

    /// The hosts of its rules that `tls` omits, if it has `tls`. A certificate may yet be valid for them.
    pub fn unlisted_hosts(&self) -> impl Iterator<Item = &String> {
        let is_listed = |host: &str| {
            let mut listed = self.tls.iter().flat_map(|entry| &entry.hosts);
            listed.any(|listed| listed == host || wildcard_of(host).as_ref() == Some(listed))
        };
        self.hosts
            .iter()
            .filter(move |host| !self.tls.is_empty() && !host.is_empty() && !is_listed(host))
    }

    pub fn backends(&self) -> impl Iterator<Item = &ServiceBackend> {
        self.rules.iter().filter_map(|rule| rule.backend.as_ref()).chain(&self.default_backend)
    }
}

/// The wildcard that stands for a host.
pub(super) fn wildcard_of(host: &str) -> Option<String> {
    host.split_once('.').filter(|(first, _)| *first != "*").map(|(_, rest)| format!("*.{rest}"))
}

/// Whether it has, or may have, a `|` outside any group.
pub(super) fn has_alternatives(expression: &str) -> bool {
    let (mut depth, is_obscure) = (0, expression.contains("\\(") || expression.contains("[("));
    expression.chars().any(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == '|' && (depth <= 0 || is_obscure)
    })
}

/// What every path that an expression matches starts with, unless it has a `|` outside any group.
pub(super) fn plain_start(expression: &str) -> &str {
    let text = expression.trim_start_matches('^');
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "/-_".contains(c));
    let optional = rest.starts_with(['?', '*', '{']);
    &text[..(text.len() - rest.len()).saturating_sub(optional.into())]
}

/// ImplementationSpecific is the same as Prefix, unless the annotations ask for expressions.
fn matcher(
    path: &str,
    exact: bool,
    is_expression: bool,
) -> Result<(Matcher, Option<Regex>), String> {
    if is_expression {
        let compiled = regex(&format!("^(?:{})", path.trim_start_matches('^')), true);
        return Ok((Matcher::Regex, Some(compiled.map_err(|error| error.to_string())?)));
    }
    let body = path.strip_prefix('/').ok_or("must start with '/'")?;
    let (body, reach) = match (exact, body.trim_end_matches('/')) {
        (true, _) => (Some(body), Reach::Exact),
        // In the form that a trigger's prefix `/` has, so that the two are known to clash.
        (false, "") => (None, Reach::Below),
        (false, body) => (Some(body), Reach::Subtree),
    };
    let segments = body.into_iter().flat_map(|body| body.split('/'));
    let segments = segments.map(|text| Segment::Literal(text.into())).collect();
    Ok((Matcher::Segments(PathPattern { segments, reach, variables: Vec::new() }), None))
}

impl Rule {
    /// A default back end's.
    pub fn for_all(host: String, backend: ServiceBackend) -> Self {
        let all = PathPattern { segments: Vec::new(), reach: Reach::Below, variables: Vec::new() };
        Self {
            host,
            path: "/".into(),
            matcher: Matcher::Segments(all),
            regex: None,
            backend: Some(backend),
        }
    }

    pub fn shape(&self) -> Shape {
        let path = match &self.matcher {
            Matcher::Segments(pattern) => pattern.shape(),
            Matcher::Regex => format!("Regex{}", self.path),
        };
        Shape { host: self.host.clone(), path }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan(annotation: &str, value: &str) -> Plan {
        let key = |name| format!("nginx.ingress.kubernetes.io/{name}");
        let ingress = json!({
            "metadata": { "annotations": { key("use-regex"): "true", key(annotation): value } },
            "spec": { "rules": [{ "http": { "paths": [{ "path": "/admin(?!/open)" }] } }] },
        });
        Plan::of(&Ingress::from_value(ingress).unwrap())
    }

    #[test]
    fn a_guarded_expression_that_does_not_compile_closes_all_that_it_might_match() {
        let guarded = plan("whitelist-source-range", "10.0.0.0/8");
        let closes = |path: &str| guarded.rules[0].regex.as_ref().unwrap().is_match(path);
        assert!(guarded.refusals.len() == 1 && closes("/admin/users") && !closes("/shop"));
        assert!(plan("ssl-redirect", "false").rules.is_empty());
    }
}
