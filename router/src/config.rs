//! The router's settings.

use std::time::Duration;

use ipnet::IpNet;

#[derive(Clone)]
pub struct Config {
    pub threads: usize,
    pub limits: Limits,
    /// Peers whose forwarding headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// If set, the public listeners want a JWT.
    pub auth: Option<Auth>,
    /// What the internal listener wants from callers, and the executor from this router.
    pub token: String,
    /// Serve `/fission-function/...` on the public listeners too, as old releases of Fission did.
    pub public_function_paths: bool,
    /// Off, every request goes through `ProxyHttp`.
    pub fast_path: bool,
    /// Tell the cause of a failure to public clients that ask with `X-Fission-Debug: true`.
    pub debug_errors: bool,
    /// Off, errors are Fission's older plain text in place of JSON.
    pub structured_errors: bool,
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
            auth: None,
            token: String::new(),
            public_function_paths: false,
            fast_path: true,
            debug_errors: false,
            structured_errors: true,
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
