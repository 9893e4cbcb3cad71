//! Who may use a route, and how often: the same rules for a function's route and for an Ingress.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::validate::Problem;
use crate::{HttpTrigger, Secret, annotation};

/// A client may be this many seconds ahead of its rate, as in ingress-nginx.
const BURST_SECONDS: u32 = 5;
/// Where a secret has its htpasswd file, and its key for JWTs.
pub const PASSWORDS_KEY: &str = "auth";
pub const JWT_KEY: &str = "jwt-key";
/// What the URL of an authentication service, or of its sign-in page, may hold.
pub const URL_VARIABLES: [&str; 5] =
    ["escaped_request_uri", "request_uri", "http_host", "host", "scheme"];

/// A route's annotations that say who may use it, each with the one that it needs beside it.
pub const RULES: [(&str, Option<&str>); 13] = [
    ("jwt-secret", None),
    ("jwt-issuer", Some("jwt-secret")),
    ("jwt-audience", Some("jwt-secret")),
    ("basic-auth-secret", None),
    ("basic-auth-realm", Some("basic-auth-secret")),
    ("auth-url", None),
    ("auth-method", Some("auth-url")),
    ("auth-signin", Some("auth-url")),
    ("auth-response-headers", Some("auth-url")),
    ("allow-source-range", None),
    ("deny-source-range", None),
    ("limit-rps", None),
    ("limit-burst", Some("limit-rps")),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// Empty for everyone.
    pub allowed: Vec<IpNet>,
    pub denied: Vec<IpNet>,
    pub rates: Vec<Rate>,
    /// Those to whom the rates do not apply.
    pub unlimited: Vec<IpNet>,
    pub basic: Option<BasicAuth>,
    pub jwt: Option<JwtAuth>,
    pub external: Option<ExternalAuth>,
}

/// For each client address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub requests: u32,
    pub seconds: u32,
    /// How many more may come at once.
    pub burst: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BasicAuth {
    pub secret: String,
    /// Each key of the secret is a user. Otherwise its key `auth` is an htpasswd file.
    pub is_map: bool,
    pub realm: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JwtAuth {
    pub secret: String,
    pub issuer: Option<String>,
    pub audience: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExternalAuth {
    pub url: String,
    pub method: String,
    /// Where a client that gets 401 is sent.
    pub signin: Option<String>,
    /// The service's response headers that go on with the request, in lower case.
    pub headers: Vec<String>,
}

/// Reads the annotations under one prefix, and notes which it was asked for and what is wrong.
pub(crate) struct Reader<'a> {
    annotations: &'a std::collections::BTreeMap<String, String>,
    prefix: &'static str,
    pub asked: Vec<String>,
    pub problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    pub fn new(metadata: &'a crate::ObjectMeta, prefix: &'static str) -> Self {
        Self { annotations: &metadata.annotations, prefix, asked: Vec::new(), problems: Vec::new() }
    }

    pub fn text(&mut self, name: &str) -> Option<&'a str> {
        let key = format!("{}{name}", self.prefix);
        let (key, value) = self.annotations.get_key_value(&key)?;
        self.asked.push(key.clone());
        Some(value.trim())
    }

    pub fn complain(&mut self, name: &str, message: impl Into<String>) {
        let field = format!("metadata.annotations.{}{name}", self.prefix);
        self.problems.push(Problem::new(field, message));
    }

    /// `rule` completes "must be".
    pub fn parsed<T>(
        &mut self,
        name: &str,
        rule: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(name)?;
        let value = parse(text);
        if value.is_none() {
            self.complain(name, format!("must be {rule}, not '{}'", text.escape_debug()));
        }
        value
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.parsed(name, "true or false", |text| match &*text.to_ascii_lowercase() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn number(&mut self, name: &str) -> Option<u32> {
        self.parsed(name, "a whole number", |text| text.parse().ok())
    }

    /// Text that can stand in a header's value, also between quotes.
    pub fn plain(&mut self, name: &str) -> Option<String> {
        let is_plain =
            |text: &&str| !text.contains(|c: char| c.is_control() || "\"\\;".contains(c));
        self.parsed(name, "text without quotes, semicolons or control characters", |text| {
            Some(text).filter(is_plain).map(String::from)
        })
    }

    /// The name of a header, a cookie or a method.
    pub fn token(&mut self, name: &str) -> Option<String> {
        self.parsed(name, "one HTTP token", |text| is_token(text).then(|| text.into()))
    }

    pub fn tokens(&mut self, name: &str) -> Option<Vec<String>> {
        self.parsed(name, "HTTP tokens with commas between them", |text| {
            items(text).map(|item| is_token(item).then(|| item.into())).collect()
        })
    }

    pub fn networks(&mut self, name: &str) -> Vec<IpNet> {
        let network =
            |item: &str| item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)).ok();
        let rule = "addresses or networks with commas between them, such as 10.0.0.0/8,::1";
        let all = |text| items(text).map(network).collect::<Option<Vec<_>>>();
        // An empty list would let everyone in.
        self.parsed(name, rule, |text| all(text).filter(|list| !list.is_empty()))
            .unwrap_or_default()
    }

    /// The name of a secret in `namespace`, which may come before it.
    pub fn secret(&mut self, name: &str, namespace: &str) -> Option<String> {
        self.parsed(name, "the name of a secret in the same namespace", |text| {
            let (place, name) = text.split_once('/').unwrap_or((namespace, text));
            let is_name =
                name.split('.').all(crate::validate::is_label) && !Secret::is_reserved(name);
            (place == namespace && is_name).then(|| name.into())
        })
    }

    /// `has_fixed_host`: a client cannot choose what `$host` stands for.
    pub fn external(&mut self, has_fixed_host: bool) -> Option<ExternalAuth> {
        let url = self.url("auth-url", false)?;
        if !has_fixed_host && (url.contains("$host") || url.contains("$http_host")) {
            self.complain("auth-url", "can hold the host only if every rule names one exactly");
        }
        let headers = self.tokens("auth-response-headers").unwrap_or_default();
        let headers: Vec<_> = headers.iter().map(|name| name.to_ascii_lowercase()).collect();
        let framing =
            ["connection", "content-length", "host", "te", "transfer-encoding", "upgrade"];
        if let Some(name) = headers.iter().find(|name| framing.contains(&name.as_str())) {
            self.complain("auth-response-headers", format!("cannot hold {name}"));
        }
        Some(ExternalAuth {
            method: self.token("auth-method").unwrap_or_else(|| "GET".into()),
            signin: self.url("auth-signin", true),
            url,
            headers,
        })
    }

    fn url(&mut self, name: &str, may_be_a_path: bool) -> Option<String> {
        let rule = "an http or https URL, in which only $host, $http_host, $scheme, $request_uri \
                    and $escaped_request_uri may stand";
        self.parsed(name, rule, |text| {
            let starts = ["http://", "https://", "$scheme://"].iter().any(|s| text.starts_with(s));
            let known =
                |rest: &str| URL_VARIABLES.iter().any(|variable| rest.starts_with(variable));
            // Only a path or a query may follow what a client chooses.
            let authority = text.split('/').nth(2).unwrap_or_default().split('?').next();
            let starts = starts
                && authority.is_some_and(|part| !part.is_empty() && !part.starts_with([':', '#']));
            ((starts || (may_be_a_path && text.starts_with('/')))
                && text.bytes().all(|byte| byte.is_ascii_graphic())
                && !authority.is_some_and(|part| part.contains("$escaped"))
                && text.split('$').skip(1).all(known))
            .then(|| text.into())
        })
    }
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(allowed)
}

/// What an HTTP trigger's annotations say.
#[derive(Default)]
pub struct TriggerOptions {
    pub access: Access,
    /// The header, and the cookie, that choose among a weighted route's functions.
    pub pin_header: Option<String>,
    pub pin_cookie: Option<String>,
    /// A public client may ask by a header for its call to be stored.
    pub async_header: bool,
}

impl HttpTrigger {
    pub fn options(&self) -> TriggerOptions {
        self.read_options().0
    }

    pub(crate) fn read_options(&self) -> (TriggerOptions, Reader<'_>) {
        let (mut reader, namespace) =
            (Reader::new(&self.metadata, annotation::PREFIX), &self.metadata.namespace);
        let rate = reader.number("limit-rps").filter(|rate| *rate > 0).map(|requests| {
            let burst = reader.number("limit-burst");
            Rate {
                requests,
                seconds: 1,
                burst: burst.unwrap_or(requests.saturating_mul(BURST_SECONDS)),
            }
        });
        let basic = reader.secret("basic-auth-secret", namespace).map(|secret| BasicAuth {
            realm: reader.plain("basic-auth-realm").unwrap_or_else(|| self.metadata.name.clone()),
            is_map: false,
            secret,
        });
        let jwt = reader.secret("jwt-secret", namespace).map(|secret| JwtAuth {
            issuer: reader.text("jwt-issuer").map(String::from),
            audience: reader.text("jwt-audience").map(String::from),
            secret,
        });
        if basic.is_some() && jwt.is_some() {
            reader
                .complain("jwt-secret", "cannot go with basic authentication: both use one header");
        }
        let access = Access {
            allowed: reader.networks("allow-source-range"),
            denied: reader.networks("deny-source-range"),
            rates: Vec::from_iter(rate),
            unlimited: Vec::new(),
            external: reader.external(!self.spec.host.is_empty()),
            basic,
            jwt,
        };
        let (pin_header, pin_cookie) = (reader.token("pin-header"), reader.token("pin-cookie"));
        let async_header = reader.switch("async-header") == Some(true);
        (TriggerOptions { access, pin_header, pin_cookie, async_header }, reader)
    }

    /// Each access rule that it has, as `name=value`.
    pub fn guards(&self) -> Vec<String> {
        let mut reader = Reader::new(&self.metadata, annotation::PREFIX);
        RULES
            .iter()
            .filter_map(|(name, _)| Some(format!("{name}={}", reader.text(name)?)))
            .collect()
    }
}

impl Access {
    /// The secrets that it reads, each with the key that it must have, if that is fixed.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, Option<&'static str>)> {
        let basic = self
            .basic
            .iter()
            .map(|basic| (&*basic.secret, (!basic.is_map).then_some(PASSWORDS_KEY)));
        basic.chain(self.jwt.iter().map(|jwt| (&*jwt.secret, Some(JWT_KEY))))
    }

    pub fn without_authentication(&self) -> Self {
        Self { basic: None, jwt: None, external: None, ..self.clone() }
    }
}

impl Rate {
    pub(crate) fn with_multiplier(requests: u32, seconds: u32, multiplier: Option<u32>) -> Self {
        let multiplier = multiplier.filter(|given| *given > 0).unwrap_or(BURST_SECONDS);
        Self { requests, seconds, burst: requests.saturating_mul(multiplier) }
    }
}
