//! The annotations of ingress-nginx that Fissile honours, and what it does about the rest.

use std::time::Duration;

use regex_automata::meta::Regex;

use super::Ingress;
use crate::CorsConfig;
use crate::access::{Access, BasicAuth, Rate, Reader, items};
use crate::validate::{Problem, misplaced_rule};

const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// Of the annotations that are not honoured, one that holds any of these guards something. Serving
/// the Ingress without it would open what its author has closed.
const GUARDING: [&str; 11] = [
    "snippet",
    "auth-",
    "global-auth",
    "modsecurity",
    "owasp",
    "limit-connections",
    "global-rate-limit",
    "source-range",
    "ssl-passthrough",
    "proxy-ssl-secret",
    "proxy-ssl-verify",
];
/// These only tune what is honoured, whatever they hold.
const TUNING: [&str; 6] = [
    "auth-cache-",
    "auth-keepalive",
    "auth-realm",
    "auth-response-headers",
    "auth-signin",
    "auth-always-set-cookie",
];
const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, \
                            Cache-Control, Content-Type, Range, Authorization";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// With `$1` to `$9` for the path's groups.
    pub rewrite: Option<String>,
    /// `use-regex`.
    pub regex: bool,
    pub redirect: Redirect,
    pub protocol: Protocol,
    pub body_size: Option<u64>,
    pub timeouts: Timeouts,
    pub cors: Option<CorsConfig>,
    pub access: Access,
    pub affinity: Option<Affinity>,
    pub canary: Option<CanaryRule>,
}

/// From HTTP to HTTPS.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Redirect {
    /// If an Ingress lists the host under `tls`.
    #[default]
    WithTls,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Protocol {
    pub tls: bool,
    pub http2: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    pub connect: Duration,
    /// How long the back end may take nothing, and how long it may send nothing.
    pub send: Duration,
    pub read: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Affinity {
    pub cookie: String,
    /// What follows the value in `Set-Cookie`, but for the path and the flags.
    pub attributes: String,
    /// Over plain HTTP too.
    pub is_secure: bool,
    pub path: Option<String>,
}

#[derive(Clone, Debug)]
pub struct CanaryRule {
    pub weight: u32,
    pub total: u32,
    pub header: Option<(String, HeaderMatch)>,
    pub cookie: Option<String>,
}

#[derive(Clone, Debug)]
pub enum HeaderMatch {
    AlwaysOrNever,
    Value(String),
    Pattern(Regex),
}

impl Default for Timeouts {
    fn default() -> Self {
        let [connect, send, read] = [5, 60, 60].map(Duration::from_secs);
        Self { connect, send, read }
    }
}

impl Options {
    /// The target for a rule with this path. As in ingress-nginx, one that equals the path is none.
    pub fn rewrite_of(&self, path: &str) -> Option<&str> {
        self.rewrite.as_deref().filter(|target| *target != path)
    }

    /// Whether such a path, unless it is `Exact`, is an expression.
    pub fn is_expression(&self, path: &str) -> bool {
        self.regex || self.rewrite_of(path).is_some()
    }

    /// Also gives what keeps the Ingress from being served, and what has no effect.
    pub(super) fn of(ingress: &Ingress) -> (Self, Vec<Problem>, Vec<Problem>) {
        let (metadata, mut reader) = (&ingress.metadata, Reader::new(&ingress.metadata, PREFIX));
        let is_canary = reader.switch("canary") == Some(true);
        let (rewrite, regex) = (rewrite(&mut reader), reader.switch("use-regex") == Some(true));
        let redirect = match (reader.switch("force-ssl-redirect"), reader.switch("ssl-redirect")) {
            (Some(true), _) => Redirect::Always,
            (_, Some(false)) => Redirect::Never,
            _ => Redirect::WithTls,
        };
        // A redirect always keeps it.
        if reader.text("preserve-trailing-slash").is_some_and(|given| given != "true") {
            reader.asked.pop();
        }
        let options = Self {
            regex,
            protocol: protocol(&mut reader),
            body_size: reader
                .parsed("proxy-body-size", "a size such as 8m", size)
                .filter(|n| *n > 0),
            timeouts: timeouts(&mut reader),
            cors: cors(&mut reader),
            access: access(&mut reader, ingress),
            affinity: affinity(&mut reader),
            canary: is_canary.then(|| canary(&mut reader)),
            rewrite,
            redirect,
        };
        let (mut refusals, mut ignored) = (reader.problems, Vec::new());
        for (key, value) in &metadata.annotations {
            let problem =
                |message: &str| Problem::new(format!("metadata.annotations.{key}"), message);
            if key == crate::annotation::CLOSED {
                refusals.push(problem(value));
            } else if misplaced_rule(key).is_some() {
                refusals.push(problem(
                    "guards only a function's route: an Ingress takes ingress-nginx's annotations",
                ));
            }
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            let guards = GUARDING.iter().any(|part| name.contains(part))
                && !TUNING.iter().any(|part| name.starts_with(part))
                && !["", "false", "off"].contains(&value.trim());
            match (reader.asked.contains(key), guards) {
                (true, _) => {}
                (_, true) => refusals.push(problem("is not supported, and may restrict access")),
                (_, false) => ignored.push(problem("has no effect")),
            }
        }
        if is_canary && options.access != Access::default() {
            let message = "a canary has the access rules of the main Ingress, and not its own";
            ignored.push(Problem::new("metadata.annotations", message));
        }
        (options, refusals, ignored)
    }
}

fn rewrite(reader: &mut Reader<'_>) -> Option<String> {
    let is_group = |rest: &str| rest.starts_with(|first| matches!(first, '1'..='9'));
    let target =
        reader.parsed("rewrite-target", "a path in which only $1 to $9 may stand", |text| {
            let is_path = text.is_empty() || text.starts_with(['/', '$']);
            let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
            (is_path && is_plain && text.split('$').skip(1).all(is_group)).then(|| text.to_owned())
        });
    target.filter(|target| !target.is_empty())
}

fn protocol(reader: &mut Reader<'_>) -> Protocol {
    let known = reader.parsed("backend-protocol", "HTTP, HTTPS, GRPC or GRPCS", |text| {
        let (tls, http2) = match &*text.to_ascii_uppercase() {
            "HTTP" => (false, false),
            "HTTPS" => (true, false),
            "GRPC" => (false, true),
            "GRPCS" => (true, true),
            _ => return None,
        };
        Some(Protocol { tls, http2 })
    });
    known.unwrap_or_default()
}

fn size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift =
        ["", "k", "m", "g"].iter().position(|unit| text[digits.len()..].eq_ignore_ascii_case(unit));
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift?))
}

fn timeouts(reader: &mut Reader<'_>) -> Timeouts {
    let mut seconds = |name, default| {
        let parse = |text: &str| text.trim_end_matches('s').parse::<u32>().ok().filter(|n| *n > 0);
        let given = reader.parsed(name, "a number of seconds above 0", parse);
        given.map_or(default, |seconds| Duration::from_secs(seconds.into()))
    };
    let usual = Timeouts::default();
    Timeouts {
        connect: seconds("proxy-connect-timeout", usual.connect),
        send: seconds("proxy-send-timeout", usual.send),
        read: seconds("proxy-read-timeout", usual.read),
    }
}

fn cors(reader: &mut Reader<'_>) -> Option<CorsConfig> {
    reader.switch("enable-cors").filter(|enabled| *enabled)?;
    let origins =
        reader.parsed("cors-allow-origin", "'*' or origins with commas between them", |text| {
            let is_origin = |item: &str| {
                item == "*" || crate::validate::is_origin(&item.replacen("://*.", "://", 1))
            };
            items(text)
                .map(|item| is_origin(item).then(|| item.to_owned()))
                .collect::<Option<Vec<_>>>()
        });
    let mut list = |name, usual| {
        reader.tokens(name).unwrap_or_else(|| items(usual).map(String::from).collect())
    };
    Some(CorsConfig {
        allow_origins: origins.filter(|list| !list.is_empty()).unwrap_or_else(|| vec!["*".into()]),
        allow_methods: list("cors-allow-methods", CORS_METHODS),
        allow_headers: list("cors-allow-headers", CORS_HEADERS),
        expose_headers: list("cors-expose-headers", ""),
        allow_credentials: reader.switch("cors-allow-credentials").unwrap_or(true),
        max_age: format!("{}s", reader.number("cors-max-age").unwrap_or(1_728_000)),
        ..CorsConfig::default()
    })
}

fn access(reader: &mut Reader<'_>, Ingress { metadata, spec }: &Ingress) -> Access {
    let mut either = |names: [&str; 2]| {
        names.map(|name| reader.networks(name)).into_iter().find(|list| !list.is_empty())
    };
    let allowed = either(["allowlist-source-range", "whitelist-source-range"]).unwrap_or_default();
    let unlimited = either(["limit-allowlist", "limit-whitelist"]).unwrap_or_default();
    let multiplier = reader.number("limit-burst-multiplier");
    let rates = [("limit-rps", 1), ("limit-rpm", 60)].into_iter().filter_map(|(name, seconds)| {
        let requests = reader.number(name).filter(|requests| *requests > 0)?;
        Some(Rate::with_multiplier(requests, seconds, multiplier))
    });
    let rates = rates.collect();
    let is_basic = reader.parsed("auth-type", "basic", |text| (text == "basic").then_some(()));
    let basic = is_basic.and_then(|()| {
        if reader.text("auth-secret").is_none() {
            reader.complain("auth-secret", "is required with auth-type");
        }
        let kinds = |text| ["auth-file", "auth-map"].iter().position(|kind| *kind == text);
        Some(BasicAuth {
            is_map: reader.parsed("auth-secret-type", "auth-file or auth-map", kinds) == Some(1),
            realm: reader.plain("auth-realm").unwrap_or_default(),
            secret: reader.secret("auth-secret", &metadata.namespace)?,
        })
    });
    let has_fixed_host = spec.default_backend.is_none()
        && spec.rules.iter().all(|rule| !rule.host.is_empty() && !rule.host.starts_with('*'));
    let (denied, external) =
        (reader.networks("denylist-source-range"), reader.external(has_fixed_host));
    Access { allowed, denied, rates, unlimited, basic, jwt: None, external }
}

fn affinity(reader: &mut Reader<'_>) -> Option<Affinity> {
    reader.parsed("affinity", "cookie", |text| (text == "cookie").then_some(()))?;
    // A client keeps its endpoint for as long as that serves, which is what these values ask for.
    for (name, ours) in [
        ("affinity-mode", "persistent"),
        ("affinity-canary-behavior", "sticky"),
        ("session-cookie-change-on-failure", "true"),
    ] {
        if reader.text(name).is_some_and(|given| given != ours) {
            reader.asked.pop();
        }
    }
    let ages = ["session-cookie-max-age", "session-cookie-expires"].map(|name| reader.number(name));
    let attributes = [
        ages[0].or(ages[1]).map(|seconds| format!("; Max-Age={seconds}")),
        reader.plain("session-cookie-domain").map(|domain| format!("; Domain={domain}")),
        reader.token("session-cookie-samesite").map(|policy| format!("; SameSite={policy}")),
    ];
    Some(Affinity {
        cookie: reader.token("session-cookie-name").unwrap_or_else(|| "INGRESSCOOKIE".into()),
        attributes: attributes.into_iter().flatten().collect(),
        is_secure: reader.switch("session-cookie-secure") == Some(true),
        path: reader.plain("session-cookie-path"),
    })
}

fn canary(reader: &mut Reader<'_>) -> CanaryRule {
    let total = reader.number("canary-weight-total").unwrap_or(0).max(100);
    let header = reader.token("canary-by-header").map(|name| {
        let pattern = reader.parsed("canary-by-header-pattern", "a regular expression", |text| {
            crate::path::regex(text, false).ok()
        });
        let value = reader.text("canary-by-header-value").filter(|value| !value.is_empty());
        let value = value.map(|value| HeaderMatch::Value(value.into()));
        (name, value.or(pattern.map(HeaderMatch::Pattern)).unwrap_or(HeaderMatch::AlwaysOrNever))
    });
    let weight = reader.number("canary-weight").unwrap_or(0).min(total);
    CanaryRule { weight, total, header, cookie: reader.token("canary-by-cookie") }
}
