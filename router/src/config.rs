//! The router's settings.

use std::time::Duration;

use fissile_model::ObjectName;
use ipnet::IpNet;

#[derive(Clone)]
pub struct Config {
    pub threads: usize,
    pub limits: Limits,
    /// Peers whose forwarding headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Peers whose connections to the public listeners may start with a PROXY protocol header.
    pub proxy_protocol_from: Vec<IpNet>,
    /// If set, it serves Ingresses too.
    pub ingress: Option<IngressSettings>,
    /// It follows secrets, for routes' passwords and keys and for Ingresses' certificates.
    pub reads_secrets: bool,
    /// No route may take requests from an older one of another namespace, unless that allows it.
    pub guards_namespaces: bool,
    /// Authorities that an authentication service's certificate may have, besides the system's.
    pub auth_authorities: Vec<reqwest::Certificate>,
    /// The host and port of the install's routers, which hand slots over while the executor is away.
    pub peers: Option<String>,
    /// Whether there is a TLS listener. The router sets it as it starts.
    pub has_tls: bool,
    /// If set, the public listeners want a JWT.
    pub auth: Option<Auth>,
    /// What the internal listener wants from callers, and the executor from this router.
    pub token: String,
    /// Where async calls are stored. Without it they are refused.
    pub triggers_url: Option<String>,
    /// Whether a public client can make a call async by a header. `None` leaves that to its route.
    pub async_header: Option<bool>,
    /// Serve `/fission-function/...` on the public listeners too, as old releases of Fission did.
    pub public_function_paths: bool,
    /// Tell the cause of a failure to public clients that ask with `X-Fission-Debug: true`.
    pub debug_errors: bool,
    /// Off, errors are Fission's older plain text in place of JSON.
    pub structured_errors: bool,
    /// A file for a line about each request, or `-` for standard output.
    pub access_log: Option<std::path::PathBuf>,
    pub tracing: Option<Tracing>,
    /// After SIGTERM, how long connections are still accepted.
    pub drain_delay: Duration,
    /// After that, the longest that requests in flight are waited for.
    pub drain_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            threads: 1,
            limits: Limits::default(),
            trusted_proxies: Vec::new(),
            proxy_protocol_from: Vec::new(),
            ingress: None,
            reads_secrets: false,
            guards_namespaces: false,
            auth_authorities: Vec::new(),
            peers: None,
            has_tls: false,
            auth: None,
            token: String::new(),
            triggers_url: None,
            async_header: None,
            public_function_paths: false,
            debug_errors: false,
            structured_errors: true,
            access_log: None,
            tracing: None,
            drain_delay: Duration::from_millis(500),
            drain_timeout: Duration::from_secs(60),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes of a request line and its headers.
    pub head_size: usize,
    /// At most [`Limits::MOST_HEADERS`].
    pub headers: usize,
    /// From the first byte of a head, or from a new connection's start, to the head's last byte.
    pub head_timeout: Duration,
    /// Between two requests on a connection.
    pub idle_timeout: Duration,
    /// How long a client may neither send its body nor read the response.
    pub client_timeout: Duration,
    pub connections: usize,
    /// Simultaneous streams on one HTTP/2 connection.
    pub h2_streams: u32,
    pub body_size: Option<u64>,
}

impl Limits {
    pub const MOST_HEADERS: usize = 128;

    /// For the internal listener. A stored call comes back there with the headers that the router
    /// and its delivery have added.
    pub(crate) fn with_headroom(self) -> Self {
        let headers = Self::MOST_HEADERS.min(self.headers + 24);
        Self { headers, head_size: self.head_size * 2 + 2048, ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_size: 32 * 1024,
            headers: 100,
            head_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
            client_timeout: Duration::from_secs(60),
            connections: 65_536,
            h2_streams: 128,
            body_size: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct IngressSettings {
    /// Those that it serves, besides the IngressClasses that name Fissile as their controller.
    pub classes: Vec<String>,
    pub allows_external_names: bool,
    /// The router's own Service. An Ingress that leads there is served without a second hop.
    pub own_service: Option<ObjectName>,
    /// The secret for names that no Ingress has a certificate for.
    pub default_certificate: Option<ObjectName>,
    /// The `Strict-Transport-Security` of the hosts that are under `tls`.
    pub hsts: Option<&'static str>,
}

/// Where spans go, by OTLP over HTTP.
#[derive(Clone)]
pub struct Tracing {
    /// The whole URL, with `/v1/traces`.
    pub url: String,
    pub headers: http::HeaderMap,
    pub service: String,
    /// The share of the requests without a parent that are traced.
    pub ratio: f64,
}

/// The one user who can log in, and how their tokens are made.
#[derive(Clone)]
pub struct Auth {
    pub username: String,
    pub password: String,
    pub signing_key: String,
    pub login_path: String,
    pub issuer: String,
    pub lifetime: Duration,
}
