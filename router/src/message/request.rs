//! A request's head, and what one pass over its headers finds out.

use std::net::IpAddr;

use fissile_model::Method;

use super::{Body, Header, Name, Refusal};
use crate::config::{Config, Limits};

/// The kind of listener that a connection came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Plain,
    Tls,
    Internal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
    Http2,
    /// From this process.
    Local,
}

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    pub port: Port,
    pub(crate) ip: IpAddr,
    pub(crate) address: Box<str>,
    /// Its forwarding headers are believed.
    pub(crate) trusted: bool,
}

impl Peer {
    pub fn new(address: IpAddr, port: Port, config: &Config) -> Self {
        let address = address.to_canonical();
        let trusted = config.trusted_proxies.iter().any(|network| network.contains(&address));
        Self { port, ip: address, address: address.to_string().into(), trusted }
    }
}

impl Config {
    pub(crate) fn limits_at(&self, port: Port) -> Limits {
        if port == Port::Internal { self.limits.with_headroom() } else { self.limits }
    }
}

pub struct Request<'a> {
    pub version: Version,
    pub method: Method,
    pub method_name: &'a str,
    pub path: &'a str,
    /// With its `?`, if there is one.
    pub query: &'a str,
    pub headers: &'a [Header<'a>],
    pub peer: &'a Peer,
    pub(crate) facts: Facts<'a>,
}

#[derive(Clone, Default)]
pub(crate) struct Facts<'a> {
    pub body: Body,
    pub close: bool,
    pub keep_alive: bool,
    pub expects_continue: bool,
    /// The protocol that it asks to switch to.
    pub upgrade: Option<&'a [u8]>,
    pub(crate) host: Option<&'a [u8]>,
    pub(crate) request_id: Option<&'a [u8]>,
    pub(crate) origin: Option<&'a [u8]>,
    pub(crate) asked_method: Option<Method>,
    pub(crate) debug: bool,
    pub(crate) is_async: bool,
    /// The triggers have put headers on it that stand for those of the router.
    pub(crate) carries: bool,
    pub(crate) accepts_trailers: bool,
    /// A bit for each header that the function does not get as it came.
    pub(crate) dropped: u128,
    /// What a trusted proxy has said.
    pub(crate) forwarded_for: u128,
    pub(crate) has_forwarded_host: bool,
    pub(crate) has_forwarded_proto: bool,
    flaw: Option<Refusal>,
}

impl<'a> Request<'a> {
    /// A `target` that is a whole URL counts as its path and query, with its host as `Host`.
    pub fn new(
        version: Version,
        method: &'a str,
        target: &'a str,
        headers: &'a [Header<'a>],
        peer: &'a Peer,
    ) -> Self {
        let mut facts = Facts::scan(headers, peer);
        let url =
            (!target.starts_with('/') && version != Version::Http2).then(|| split_url(target));
        let (mut path, query) = split_query(url.flatten().map_or(target, |(_, rest)| rest));
        if let Some((named, _)) = url.flatten() {
            path = if path.is_empty() { "/" } else { path };
            match facts.host {
                None if version == Version::Http10 => facts.host = Some(named.as_bytes()),
                Some(host) if host != named.as_bytes() => {
                    facts.flaw = Some(Refusal::Malformed("Host differs from the target's host"))
                }
                _ => {}
            }
        }
        if version == Version::Http10 {
            (facts.upgrade, facts.expects_continue) = (None, false);
            facts.close |= !facts.keep_alive;
        }
        Self {
            version,
            method: Method::parse(method),
            method_name: method,
            path,
            query,
            headers,
            peer,
            facts,
        }
    }

    pub fn body(&self) -> Body {
        self.facts.body
    }

    pub(crate) fn with_target(&self, target: &'a str) -> Self {
        let (path, query) = split_query(target);
        Self { path, query, facts: self.facts.clone(), ..*self }
    }

    pub(crate) fn target(&self) -> String {
        [self.path, self.query].concat()
    }

    /// If it is a CORS preflight, the method that it asks about.
    pub(crate) fn preflight(&self) -> Option<Method> {
        self.facts
            .asked_method
            .filter(|_| self.method == Method::Options && self.facts.origin.is_some())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value)
    }

    /// Only a caller on the internal listener, who has the token, may speak for the router.
    pub(crate) fn carries(&self) -> bool {
        self.facts.carries && self.peer.port == Port::Internal
    }

    /// What makes its headers or target unsafe to act on.
    pub(crate) fn flaw(&self) -> Option<Refusal> {
        let is_old = self.version == Version::Http10;
        let malformed = match self.facts.host {
            _ if self.facts.flaw.is_some() => return self.facts.flaw.clone(),
            None if !is_old => "Host is missing",
            Some(host) if !host.iter().all(is_host_character) => "Host is not a host name",
            _ if is_old && self.facts.body == Body::Unsized => "HTTP/1.0 has no Transfer-Encoding",
            _ if self.path.contains('#') || self.query.contains('#') => "the target has a fragment",
            _ => return None,
        };
        Some(Refusal::Malformed(malformed))
    }

    fn size(&self) -> usize {
        self.headers.iter().fold(self.path.len() + self.query.len(), |size, header| {
            size + header.name.len() + header.value.len() + 4
        })
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        match (self.flaw(), self.facts.body) {
            _ if self.headers.len() > limits.headers => Err(Refusal::TooManyHeaders),
            // An HTTP/1 head has been measured as it came.
            _ if matches!(self.version, Version::Http2 | Version::Local)
                && self.size() > limits.head_size =>
            {
                Err(Refusal::HeadTooLarge)
            }
            (Some(flaw), _) => Err(flaw),
            _ if self.method == Method::Connect => {
                Err(Refusal::NotImplemented("the router opens no tunnels"))
            }
            (_, Body::Length(length)) if limits.body_size.is_some_and(|most| length > most) => {
                Err(Refusal::BodyTooLarge)
            }
            _ if !self.path.starts_with('/')
                && (self.method, self.path, self.query) != (Method::Options, "*", "") =>
            {
                Err(Refusal::Malformed("the target is not a path"))
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Facts<'a> {
    fn scan(headers: &'a [Header<'a>], peer: &Peer) -> Self {
        let (mut facts, mut upgrading) = (Self::default(), false);
        for (index, &Header { name, value }) in
            headers.iter().take(Limits::MOST_HEADERS).enumerate()
        {
            let mut keep = false;
            match Name::of(name) {
                Name::Other => continue,
                Name::Host if facts.host.is_some() => {
                    facts.flaw = Some(Refusal::Malformed("Host is repeated"))
                }
                Name::Host => facts.host = Some(value),
                Name::ContentLength => facts.frame(
                    parse_length(value)
                        .map(Body::Length)
                        .ok_or(Refusal::Framing("Content-Length is not a number")),
                ),
                Name::TransferEncoding => facts.frame(transfer_coding(value)),
                Name::Connection => {
                    for option in list(value) {
                        facts.close |= option.eq_ignore_ascii_case(b"close");
                        facts.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                        upgrading |= option.eq_ignore_ascii_case(b"upgrade");
                    }
                    facts.dropped |= nominated(value, headers);
                }
                // After a switch to h2c the client would talk to the instance past the router.
                Name::Upgrade => {
                    facts.upgrade =
                        list(value).find(|protocol| !protocol.eq_ignore_ascii_case(b"h2c"))
                }
                Name::Te => {
                    facts.accepts_trailers |=
                        list(value).any(|item| item.eq_ignore_ascii_case(b"trailers"))
                }
                Name::Expect if value.eq_ignore_ascii_case(b"100-continue") => {
                    facts.expects_continue = true
                }
                Name::Expect => facts.flaw = Some(Refusal::Expectation),
                Name::HopByHop | Name::Ours => {}
                Name::RequestId => facts.request_id = Some(value),
                Name::Origin => (facts.origin, keep) = (Some(value), true),
                Name::AskedMethod => {
                    (facts.asked_method, keep) =
                        (str::from_utf8(value).ok().map(Method::parse), true)
                }
                Name::Debug => (facts.debug, keep) = (value.eq_ignore_ascii_case(b"true"), true),
                Name::InvokeMode => {
                    (facts.is_async, keep) = (value.eq_ignore_ascii_case(b"async"), true)
                }
                Name::Carried => facts.carries = true,
                Name::Delivery => keep = peer.port == Port::Internal,
                // A proxy rewrites the usual spelling, and would pass another on from its client.
                _ if !peer.trusted || name.contains('_') => {}
                Name::ForwardedFor => facts.forwarded_for |= 1 << index,
                Name::ForwardedHost => (facts.has_forwarded_host, keep) = (true, true),
                Name::ForwardedProto => (facts.has_forwarded_proto, keep) = (true, true),
                Name::Forwarded => keep = true,
            }
            facts.dropped |= u128::from(!keep) << index;
        }
        facts.upgrade = facts.upgrade.filter(|_| upgrading);
        facts
    }

    /// A body that is delimited twice could be read in two ways, even if both agree.
    fn frame(&mut self, framing: Result<Body, Refusal>) {
        match (self.body, framing) {
            (Body::None, Ok(body)) => self.body = body,
            (_, Ok(_)) => {
                self.flaw = Some(Refusal::Framing("the body is delimited more than once"))
            }
            (_, Err(flaw)) => self.flaw = Some(flaw),
        }
    }
}

fn split_query(target: &str) -> (&str, &str) {
    target.split_at(memchr::memchr(b'?', target.as_bytes()).unwrap_or(target.len()))
}

/// A whole URL's host and port, and what follows them.
fn split_url(target: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = target.split_once("://")?;
    let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    is_http.then(|| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

fn transfer_coding(value: &[u8]) -> Result<Body, Refusal> {
    if value.eq_ignore_ascii_case(b"chunked") {
        return Ok(Body::Unsized);
    }
    let chunked = |coding: &[u8]| coding.eq_ignore_ascii_case(b"chunked");
    match (
        list(value).last().is_some_and(chunked),
        list(value).filter(|coding| chunked(coding)).count(),
        list(value).count(),
    ) {
        (true, 1, 2..) => Err(Refusal::NotImplemented("the only transfer coding is chunked")),
        _ => Err(Refusal::Framing("Transfer-Encoding must be chunked")),
    }
}

pub(crate) fn parse_length(digits: &[u8]) -> Option<u64> {
    let add =
        |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

/// The items of a comma-separated header value.
pub(crate) fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// A bit for each header that a `Connection` value declares to be for this hop only.
pub(crate) fn nominated(connection: &[u8], headers: &[Header<'_>]) -> u128 {
    let mut bits = 0;
    for option in list(connection).filter(|option| !option.eq_ignore_ascii_case(b"keep-alive")) {
        for (index, header) in headers.iter().take(Limits::MOST_HEADERS).enumerate() {
            bits |= u128::from(header.name.as_bytes().eq_ignore_ascii_case(option)) << index;
        }
    }
    bits
}

fn is_host_character(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'.' | b'-' | b':' | b'_' | b'[' | b']' | b'%' | b'~')
}
