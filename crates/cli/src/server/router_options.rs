//! The router's flags, which `serve` and `router` share.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use fissile_model::report::ServerInfo;
use fissile_router::{Auth, Config, Limits, Listener, Tls};
use ipnet::IpNet;
use rustix::process::{Resource, getrlimit};

use super::listen::{self, address};
use super::sockets::Sockets;
use crate::folders::variable;
use crate::values::duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Router")]
pub struct RouterOptions {
    /// Where clients call functions
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:8888")]
    router_addr: SocketAddr,
    /// Where /fission-function/... is served, to callers with the token; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:0")]
    internal_addr: SocketAddr,
    /// Where /metrics is served
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9464")]
    metrics_addr: SocketAddr,
    /// Threads that serve requests [default: one for each core]
    #[arg(long, value_name = "N")]
    router_threads: Option<NonZeroUsize>,
    /// Where clients call functions over TLS
    #[arg(long, value_name = "ADDR", value_parser = address)]
    tls_addr: Option<SocketAddr>,
    /// A PEM certificate chain; repeat it for more names. The first is the default
    #[arg(long, value_name = "FILE", requires = "tls_addr")]
    tls_cert: Vec<PathBuf>,
    /// The PEM key of each --tls-cert, in the same order
    #[arg(long, value_name = "FILE", requires = "tls_addr")]
    tls_key: Vec<PathBuf>,
    /// An address or network whose forwarding headers are believed; repeatable
    #[arg(long, value_name = "CIDR", value_parser = network, value_delimiter = ',', visible_alias = "trusted-proxies")]
    trusted_proxy: Vec<IpNet>,
    /// An address or network whose connections may start with a PROXY protocol header; repeatable
    #[arg(long, value_name = "CIDR", value_parser = network, value_delimiter = ',')]
    proxy_protocol_from: Vec<IpNet>,
    /// Want a JWT from clients. Needs AUTH_PASSWORD and JWT_SIGNING_KEY; reads AUTH_USERNAME
    #[arg(long, env = "AUTHENTICATION_ENABLED", value_parser = BoolishValueParser::new())]
    auth: bool,
    /// PEM authorities for the certificates of auth-url services, besides the system's
    #[arg(long, value_name = "FILE", env = "FISSILE_AUTH_CA")]
    auth_ca: Option<PathBuf>,
    /// Where clients log in
    #[arg(long, value_name = "PATH", default_value = "/auth/login")]
    auth_login_path: String,
    /// How long a token from the login is valid
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "120s")]
    jwt_lifetime: Duration,
    /// The issuer named in such tokens
    #[arg(long, value_name = "NAME", default_value = "fission")]
    jwt_issuer: String,
    /// Tell a failure's cause to clients that send X-Fission-Debug: true
    #[arg(long)]
    debug_errors: bool,
    /// With false, failures are plain text in place of JSON
    #[arg(long, value_name = "BOOL", env = "ROUTER_STRUCTURED_ERRORS", action = clap::ArgAction::Set, default_value_t = true)]
    structured_errors: bool,
    /// Serve /fission-function/... to any client, as `fn test` of Fission's released CLIs needs
    #[arg(long)]
    public_function_paths: bool,
    /// Take X-Fission-Invoke-Mode: async from public clients on every route, not only on those that allow it
    #[arg(long)]
    async_header: bool,
    /// Refuse that header from public clients even on those routes
    #[arg(long)]
    no_async_header: bool,
    /// After SIGTERM, how long connections are still accepted
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "500ms")]
    drain_delay: Duration,
    /// After that, the longest that requests in flight are waited for
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    drain_timeout: Duration,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    telemetry: super::telemetry_options::TelemetryOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Router limits")]
struct LimitOptions {
    /// Bytes of a request line and its headers (431)
    #[arg(long, value_name = "BYTES", value_parser = within(1024, 65_536), default_value_t = Limits::default().head_size)]
    max_head_size: usize,
    /// Headers of a request (431)
    #[arg(long, value_name = "N", value_parser = within(8, Limits::MOST_HEADERS as u64), default_value_t = Limits::default().headers)]
    max_headers: usize,
    /// Bytes of a request's body (413) [default: no limit]
    #[arg(long, value_name = "BYTES")]
    max_body_size: Option<u64>,
    /// Open connections of public clients (503); at most three quarters of the limit on open files
    #[arg(long, value_name = "N", value_parser = within(1, 1 << 24), default_value_t = Limits::default().connections)]
    max_connections: usize,
    /// Simultaneous streams on an HTTP/2 connection
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), default_value_t = Limits::default().h2_streams)]
    max_h2_streams: u32,
    /// The whole time to send a head (408)
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "10s")]
    head_timeout: Duration,
    /// How long a client may neither send its body (408) nor read the response
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    client_timeout: Duration,
    /// How long a connection stays open between requests
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "75s")]
    idle_timeout: Duration,
}

/// The router's sockets, the one for metrics, and their URLs.
pub struct Bound {
    pub listeners: Vec<Listener>,
    pub metrics: TcpListener,
    pub info: ServerInfo,
}

impl RouterOptions {
    /// With Ingresses, certificates can come from their secrets.
    pub fn bind(&self, sockets: &mut Sockets, has_ingresses: bool) -> Result<Bound> {
        let mut bind = |address, flag| sockets.bind(address, flag);
        let has_certificates = has_ingresses || !self.tls_cert.is_empty();
        ensure!(self.tls_addr.is_none() || has_certificates, "--tls-addr needs --tls-cert");
        ensure!(
            self.tls_cert.len() == self.tls_key.len(),
            "give one --tls-key for each --tls-cert"
        );
        let files = self.tls_cert.iter().cloned().zip(self.tls_key.iter().cloned());
        let tls = self
            .tls_addr
            .map(|address| anyhow::Ok((bind(address, "--tls-addr")?, Tls::load(files)?)))
            .transpose()?;
        let (public, metrics) =
            (bind(self.router_addr, "--router-addr")?, bind(self.metrics_addr, "--metrics-addr")?);
        let internal = bind(self.internal_addr, "--internal-addr")?;
        let info = ServerInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            router: listen::url("http", &public)?,
            internal: listen::url("http", &internal)?,
            tls: tls.as_ref().map(|(listener, _)| listen::url("https", listener)).transpose()?,
            control: None,
            metrics: listen::url("http", &metrics)?,
            ..ServerInfo::default()
        };
        let mut listeners = vec![
            Listener { socket: public, is_internal: false, tls: None },
            Listener { socket: internal, is_internal: true, tls: None },
        ];
        listeners.extend(tls.map(|(socket, tls)| Listener {
            socket,
            is_internal: false,
            tls: Some(tls),
        }));
        Ok(Bound { listeners, metrics, info })
    }

    /// All but the token, and for one machine.
    pub fn config(&self) -> Result<Config> {
        let limits = &self.limits;
        // The rest are for instances, the store and the triggers.
        let descriptors =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize);
        Ok(Config {
            triggers_url: None,
            access_log: self.telemetry.access_log.clone(),
            tracing: self.telemetry.tracing()?,
            async_header: if self.no_async_header {
                Some(false)
            } else {
                self.async_header.then_some(true)
            },
            threads: self
                .router_threads
                .or_else(|| std::thread::available_parallelism().ok())
                .map_or(1, usize::from),
            limits: Limits {
                head_size: limits.max_head_size,
                headers: limits.max_headers,
                head_timeout: limits.head_timeout,
                idle_timeout: limits.idle_timeout,
                client_timeout: limits.client_timeout,
                connections: limits.max_connections.min(descriptors / 4 * 3),
                h2_streams: limits.max_h2_streams,
                body_size: limits.max_body_size,
            },
            trusted_proxies: self.trusted_proxy.clone(),
            proxy_protocol_from: self.proxy_protocol_from.clone(),
            ingress: None,
            reads_secrets: true,
            guards_namespaces: false,
            auth_authorities: self
                .auth_ca
                .as_deref()
                .map(authorities)
                .transpose()?
                .unwrap_or_default(),
            peers: None,
            has_tls: false,
            auth: self.auth.then(|| self.auth()).transpose()?,
            token: String::new(),
            public_function_paths: self.public_function_paths,
            debug_errors: self.debug_errors,
            structured_errors: self.structured_errors,
            drain_delay: self.drain_delay,
            drain_timeout: self.drain_timeout,
        })
    }

    fn auth(&self) -> Result<Auth> {
        let required =
            |name| variable(name).with_context(|| format!("--auth needs the variable {name}"));
        ensure!(self.auth_login_path.starts_with('/'), "--auth-login-path must start with '/'");
        Ok(Auth {
            username: variable("AUTH_USERNAME").unwrap_or_else(|| "admin".into()),
            password: required("AUTH_PASSWORD")?,
            signing_key: required("JWT_SIGNING_KEY")?,
            login_path: self.auth_login_path.clone(),
            issuer: self.jwt_issuer.clone(),
            lifetime: self.jwt_lifetime,
        })
    }
}

fn authorities(file: &Path) -> Result<Vec<reqwest::Certificate>> {
    let read = || {
        let all = reqwest::Certificate::from_pem_bundle(&std::fs::read(file)?)?;
        ensure!(!all.is_empty(), "it holds no PEM certificate");
        Ok(all)
    };
    read().with_context(|| format!("cannot use {} for --auth-ca", file.display()))
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn network(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "it must be like 10.0.0.0/8 or 10.1.2.3".into())
}
