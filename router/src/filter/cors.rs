//! Cross-origin rules, with each answer's headers made ahead of time.

use std::sync::Arc;

use fissile_model::CorsConfig;

use crate::message::{Fields, Reply, Request};

/// In an Ingress's origin, the `*` stands for one label.
const WILDCARD: &str = "*.";

#[derive(Clone)]
pub(crate) enum Cors {
    /// It is the back end's business.
    Off,
    /// The same, but caches are told that the answer may depend on the origin.
    Untouched,
    /// No origin is allowed, whatever the function says.
    Forbidden,
    Allowed(Arc<Policy>),
}

pub(crate) struct Policy {
    origins: Vec<String>,
    /// What follows `Access-Control-Allow-Origin` in the answer to a preflight, and in others.
    preflight: Fields,
    ordinary: Fields,
    /// Every OPTIONS of an allowed origin counts as a preflight.
    answers_options: bool,
}

impl Cors {
    /// `methods` are the route's, which are allowed unless the config names others.
    pub fn of(config: &CorsConfig, methods: &str, answers_options: bool) -> Self {
        if config.allow_origins.is_empty() {
            return Self::Forbidden;
        }
        let fields = |all: &[(&str, &str)]| {
            let set = all.iter().filter(|(_, value)| !value.is_empty());
            set.map(|(name, value)| (format!("Access-Control-{name}"), value)).collect()
        };
        let methods = match config.allow_methods.is_empty() {
            true => methods.into(),
            false => config.allow_methods.join(", "),
        };
        let credentials = ("Allow-Credentials", if config.allow_credentials { "true" } else { "" });
        let age = config.max_age().map(|age| age.as_secs().to_string()).unwrap_or_default();
        let (allowed, exposed) =
            (config.allow_headers.join(", "), config.expose_headers.join(", "));
        let wildcard = config.allow_origins.iter().any(|origin| origin == "*");
        Self::Allowed(Arc::new(Policy {
            origins: if wildcard { vec!["*".into()] } else { config.allow_origins.clone() },
            preflight: fields(&[
                ("Allow-Methods", &methods),
                ("Allow-Headers", &allowed),
                credentials,
                ("Max-Age", &age),
            ]),
            ordinary: fields(&[credentials, ("Expose-Headers", &exposed)]),
            answers_options,
        }))
    }

    /// Whether the router has a say.
    pub fn is_set(&self) -> bool {
        matches!(self, Self::Forbidden | Self::Allowed(_))
    }

    /// Which of the allowed origins a request comes from.
    pub fn origin(&self, request: &Request<'_>) -> Option<usize> {
        let (Self::Allowed(policy), Some(origin)) = (self, request.facts.origin) else {
            return None;
        };
        policy.origins.iter().position(|allowed| covers(allowed, origin))
    }

    /// Whether that origin is a pattern, so that the answer must repeat the request's.
    pub fn is_pattern(&self, origin: usize) -> bool {
        matches!(self, Self::Allowed(policy) if policy.origins[origin].contains(WILDCARD))
    }

    /// The router's own answer, if the request is a preflight that it has to answer.
    pub fn preflight(&self, request: &Request<'_>) -> Option<Box<Reply>> {
        let is_preflight = request.preflight().is_some();
        let answers_options = matches!(self, Self::Allowed(policy) if policy.answers_options);
        if !(is_preflight || answers_options && request.method == fissile_model::Method::Options) {
            return None;
        }
        let anyone = || match self {
            Self::Allowed(policy) => policy.origins.iter().position(|origin| origin == "*"),
            _ => None,
        };
        match (self, self.origin(request).or_else(anyone)) {
            (Self::Off | Self::Untouched, _) => None,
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
            _ => Some(Reply::foreign_origin()),
        }
    }

    /// Whether a function's response header is removed.
    pub fn replaces(&self, name: &str) -> bool {
        let Some((family, rest)) = name.split_at_checked("access-control-".len()) else {
            return false;
        };
        family.eq_ignore_ascii_case("access-control-")
            && match self {
                Self::Off | Self::Untouched => false,
                Self::Forbidden => true,
                Self::Allowed(_) => ["allow-origin", "allow-credentials"]
                    .iter()
                    .any(|ours| rest.eq_ignore_ascii_case(ours)),
            }
    }

    /// Appends the headers of a response to an ordinary request.
    pub fn write(&self, origin: Option<usize>, asked: &[u8], varies: bool, out: &mut Fields) {
        match self {
            Self::Allowed(policy) => policy.write(origin, asked, &policy.ordinary, varies, out),
            Self::Off => {}
            _ if varies => {}
            _ => out.push("Vary", "Origin"),
        }
    }
}

impl Policy {
    fn write(
        &self,
        origin: Option<usize>,
        asked: &[u8],
        fields: &Fields,
        varies: bool,
        out: &mut Fields,
    ) {
        let origin = origin.map(|index| self.origins[index].as_str());
        if let Some(origin) = origin {
            let origin = if origin.contains(WILDCARD) { asked } else { origin.as_bytes() };
            out.push("Access-Control-Allow-Origin", origin);
            out.extend(fields);
        }
        if !varies && origin != Some("*") {
            out.push("Vary", "Origin");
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
