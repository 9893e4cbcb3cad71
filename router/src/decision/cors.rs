//! Cross-origin rules, with each answer's header lines written ahead of time.

use std::sync::Arc;

use fissile_model::CorsConfig;

use super::forward::put;
use super::{Reply, Request};

/// In an Ingress's origin, the `*` stands for one label.
const WILDCARD: &str = "*.";

#[derive(Clone)]
pub(crate) enum Cors {
    /// No `corsConfig`: it is the function's business.
    Untouched,
    /// No origin is allowed, whatever the function says.
    Forbidden,
    Allowed(Arc<Policy>),
}

pub(crate) struct Policy {
    origins: Vec<String>,
    /// What follows `Access-Control-Allow-Origin` in the answer to a preflight, and in others.
    preflight: String,
    ordinary: String,
}

impl Cors {
    /// `methods` are the route's, which are allowed unless the config names others.
    pub fn of(config: &CorsConfig, methods: &str) -> Self {
        if config.allow_origins.is_empty() {
            return Self::Forbidden;
        }
        let line = |name: &str, value: String| match value.is_empty() {
            true => value,
            false => format!("Access-Control-{name}: {value}\r\n"),
        };
        let methods = match config.allow_methods.is_empty() {
            true => methods.into(),
            false => config.allow_methods.join(", "),
        };
        let credentials =
            line("Allow-Credentials", if config.allow_credentials { "true" } else { "" }.into());
        let age = config.max_age().map(|age| age.as_secs().to_string()).unwrap_or_default();
        let allowed = line("Allow-Methods", methods)
            + &line("Allow-Headers", config.allow_headers.join(", "));
        let wildcard = config.allow_origins.iter().any(|origin| origin == "*");
        Self::Allowed(Arc::new(Policy {
            origins: if wildcard { vec!["*".into()] } else { config.allow_origins.clone() },
            preflight: allowed + &credentials + &line("Max-Age", age),
            ordinary: credentials + &line("Expose-Headers", config.expose_headers.join(", ")),
        }))
    }

    /// Which of the allowed origins a request comes from.
    pub(super) fn origin(&self, request: &Request<'_>) -> Option<usize> {
        let (Self::Allowed(policy), Some(origin)) = (self, request.facts.origin) else {
            return None;
        };
        policy.origins.iter().position(|allowed| covers(allowed, origin))
    }

    /// Whether that origin is a pattern, so that the answer must repeat the request's.
    pub(super) fn is_pattern(&self, origin: usize) -> bool {
        matches!(self, Self::Allowed(policy) if policy.origins[origin].contains(WILDCARD))
    }

    /// The router's own answer, if the request is a preflight that it has to answer.
    /// For an Ingress every OPTIONS of an allowed origin is one, as in ingress-nginx.
    pub(super) fn preflight(&self, request: &Request<'_>, is_ingress: bool) -> Option<Box<Reply>> {
        let is_preflight = request.preflight().is_some();
        if !(is_preflight || is_ingress && request.method == fissile_model::Method::Options) {
            return None;
        }
        let anyone = || match self {
            Self::Allowed(policy) => policy.origins.iter().position(|origin| origin == "*"),
            _ => None,
        };
        match (self, self.origin(request).or_else(anyone)) {
            (Self::Untouched, _) => None,
            (_, None) if !is_preflight => None,
            (Self::Allowed(policy), Some(origin)) => {
                let mut reply = Reply::new(204);
                policy.write(
                    Some(origin),
                    request.facts.origin.unwrap_or_default(),
                    &policy.preflight,
                    false,
                    &mut reply.headers,
                );
                Some(reply)
            }
            _ => Some(Reply::text(403, "cross-origin requests not permitted")),
        }
    }

    /// Whether a function's response header is removed.
    pub(super) fn replaces(&self, name: &str) -> bool {
        let Some((family, rest)) = name.split_at_checked("access-control-".len()) else {
            return false;
        };
        family.eq_ignore_ascii_case("access-control-")
            && match self {
                Self::Untouched => false,
                Self::Forbidden => true,
                Self::Allowed(_) => ["allow-origin", "allow-credentials"]
                    .iter()
                    .any(|ours| rest.eq_ignore_ascii_case(ours)),
            }
    }

    /// Appends the headers of a response to an ordinary request.
    pub(super) fn write(
        &self,
        origin: Option<usize>,
        asked: &[u8],
        varies: bool,
        out: &mut Vec<u8>,
    ) {
        match self {
            Self::Allowed(policy) => policy.write(origin, asked, &policy.ordinary, varies, out),
            _ if varies => {}
            _ => put!(out, b"Vary: Origin\r\n"),
        }
    }
}

impl Policy {
    fn write(
        &self,
        origin: Option<usize>,
        asked: &[u8],
        lines: &str,
        varies: bool,
        out: &mut Vec<u8>,
    ) {
        let origin = origin.map(|index| self.origins[index].as_str());
        if let Some(origin) = origin {
            let origin = if origin.contains(WILDCARD) { asked } else { origin.as_bytes() };
            put!(out, b"Access-Control-Allow-Origin: ", origin, b"\r\n", lines);
        }
        if !varies && origin != Some("*") {
            put!(out, b"Vary: Origin\r\n");
        }
    }
}

fn covers(allowed: &str, origin: &[u8]) -> bool {
    let Some((scheme, domain)) = allowed.split_once(WILDCARD) else {
        return allowed == "*" || allowed.as_bytes() == origin;
    };
    let rest = origin
        .strip_prefix(scheme.as_bytes())
        .and_then(|rest| rest.strip_suffix(domain.as_bytes()));
    rest.and_then(|rest| rest.strip_suffix(b".")).is_some_and(|label| {
        !label.is_empty() && label.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-')
    })
}
