//! Where Fissile would answer otherwise than ingress-nginx does, for the same Ingress.

use super::plan::has_alternatives;
use super::{Ingress, Matcher, Plan};
use crate::validate::Problem;

/// Those that follow from the Ingress alone, and are not among its plan's warnings.
pub fn differences(ingress: &Ingress, plan: &Plan) -> Vec<Problem> {
    let mut all = Vec::new();
    let access = &plan.options.access;
    if !access.rates.is_empty() {
        all.push(Problem::new(
            "metadata.annotations",
            "a client over the rate limit gets 429, not 503",
        ));
    }
    if plan.default_backend.is_some() && !plan.hosts.is_empty() {
        let message =
            "also gets the requests for other hosts, unless an Ingress without rules has them";
        all.push(Problem::new("spec.defaultBackend", message));
    }
    if plan.default_backend.is_some() && plan.options.canary.is_some() {
        all.push(Problem::new("spec.defaultBackend", "gets nothing: a canary shares only rules"));
    }
    if access.external.as_ref().is_some_and(|service| service.url.starts_with("https:")) {
        let message = "the certificate of auth-url is checked; --auth-ca adds its authority";
        all.push(Problem::new("metadata.annotations", message));
    }
    if plan.options.cors.as_ref().is_some_and(|cors| cors.allow_origins != ["*"]) {
        let message = "a preflight from another origin gets 403, and does not reach the Service";
        all.push(Problem::new("metadata.annotations", message));
    }
    for host in plan.unlisted_hosts() {
        let message = format!(
            "omits '{host}', which is redirected to HTTPS only if one of these certificates is valid for it"
        );
        all.push(Problem::new("spec.tls", message));
    }
    for (outer, rule) in ingress.spec.rules.iter().enumerate() {
        for (inner, given) in rule.http.paths.iter().enumerate() {
            let (field, path) = (format!("spec.rules[{outer}].http.paths[{inner}]"), &given.path);
            let is_specific = !["Exact", "Prefix"].contains(&given.path_type.as_str());
            let message = match (
                plan.options.is_expression(if path.is_empty() { "/" } else { path }),
                is_specific,
            ) {
                (true, _) if given.path_type == "Exact" => {
                    format!("'{path}' matches exactly, not as an expression")
                }
                (true, _) if has_alternatives(path) => {
                    format!(
                        "every branch of '{path}' must match from the start, not only the first"
                    )
                }
                (false, true) if path.contains(['*', '(', '[', '$']) => {
                    format!("'{path}' is plain text, since this Ingress has no use-regex")
                }
                (false, true) if !path.is_empty() && !path.ends_with('/') => {
                    format!("'{path}' matches whole segments, as Prefix does, and so not '{path}x'")
                }
                // It adds a slash to the path, which then differs from the target.
                (false, false)
                    if given.path_type == "Prefix"
                        && plan.options.rewrite.as_ref() == Some(path)
                        && !path.ends_with('/') =>
                {
                    format!(
                        "what is below '{path}' is not rewritten, since rewrite-target is the path itself"
                    )
                }
                _ => continue,
            };
            all.push(Problem::new(field, message));
        }
    }
    all
}

impl Plan {
    /// The hosts on which it has expressions. There ingress-nginx reads every Ingress's paths as such.
    pub fn hosts_with_expressions(&self) -> impl Iterator<Item = &str> {
        let expressions = self.rules.iter().filter(|rule| matches!(rule.matcher, Matcher::Regex));
        expressions.map(|rule| rule.host.as_str())
    }
}
