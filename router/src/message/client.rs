//! What a request says of its client and of what that asked for, through any trusted proxies.

use std::net::{IpAddr, SocketAddr};

use super::{Header, Port, Request, list, path};
use crate::config::{Config, Limits};

impl<'a> Request<'a> {
    pub(crate) fn host(&self) -> &'a [u8] {
        self.facts.host.unwrap_or_default()
    }

    pub(crate) fn host_name(&self) -> String {
        String::from_utf8_lossy(&path::bare_host(self.host())).into()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        let told =
            self.facts.has_forwarded_proto.then(|| self.header("x-forwarded-proto")).flatten();
        let is_secure = told
            .and_then(|value| list(value).next())
            .map(|first| first.eq_ignore_ascii_case(b"https"));
        if is_secure.unwrap_or(self.peer.port == Port::Tls) { "https" } else { "http" }
    }

    /// The last hop that is not a trusted proxy. `None` if a proxy gave something else for it.
    pub(crate) fn client(&self, config: &Config) -> Option<IpAddr> {
        let mut client = self.peer.ip;
        let headers = self.headers.iter().take(Limits::MOST_HEADERS).enumerate().rev();
        let told = headers.filter(|(index, _)| self.facts.forwarded_for >> index & 1 == 1);
        for hop in told.flat_map(|(_, header)| header.value.rsplit(|byte| *byte == b',')) {
            let text = str::from_utf8(hop.trim_ascii()).ok()?;
            let address = text.parse().or_else(|_| text.parse().map(|with: SocketAddr| with.ip()));
            client = address.ok().map(|address: IpAddr| address.to_canonical())?;
            if !config.trusted_proxies.iter().any(|network| network.contains(&client)) {
                break;
            }
        }
        Some(client)
    }

    /// The path with its dots and slashes resolved, and the query.
    pub(crate) fn normal_target(&self) -> String {
        let (mut decoded, mut normal) = Default::default();
        let decoded = path::decode(self.path.as_bytes(), &mut decoded).unwrap_or(b"/");
        path::escape(path::normalize(decoded, &mut normal).unwrap_or(decoded), path::IN_PATH)
            + self.query
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        let headers =
            self.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("cookie"));
        let mut pairs = headers.flat_map(|header| header.value.split(|byte| *byte == b';'));
        pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// What follows `scheme` in `Authorization`.
    pub(crate) fn credentials(&self, scheme: &[u8]) -> Option<&'a [u8]> {
        let (given, rest) = self.header("authorization")?.split_at_checked(scheme.len())?;
        given.eq_ignore_ascii_case(scheme).then(|| rest.trim_ascii())
    }

    pub(crate) fn bearer(&self) -> Option<&'a [u8]> {
        self.credentials(b"Bearer ")
    }

    /// A bit for each header whose name fits.
    pub(crate) fn headers_where(&self, fits: impl Fn(&str) -> bool) -> u128 {
        let bit = |(index, header): (usize, &Header<'_>)| u128::from(fits(header.name)) << index;
        self.headers.iter().take(Limits::MOST_HEADERS).enumerate().map(bit).sum()
    }

    /// Those that ingress-nginx never passes on, so that what is behind it believes them. To CGI and
    /// WSGI a name with `_` is the same as one with `-`.
    pub(crate) fn forgeable_headers(&self) -> u128 {
        const OWN: [&str; 5] = [
            "x-real-ip",
            "x-scheme",
            "x-forwarded-scheme",
            "x-original-forwarded-for",
            "x-original-forwarded-host",
        ];
        // Of an untrusted peer, those are dropped already.
        let is_own =
            |name: &str| self.peer.trusted && OWN.iter().any(|own| name.eq_ignore_ascii_case(own));
        self.headers_where(|name| name.as_bytes().contains(&b'_') || is_own(name))
    }

    /// Those that a back end gets as they came, unless they are among `withheld`.
    pub(crate) fn passed_headers(&self, withheld: u128) -> impl Iterator<Item = &Header<'a>> {
        let (all, dropped) =
            (self.headers.iter().take(Limits::MOST_HEADERS), self.facts.dropped | withheld);
        all.enumerate()
            .filter(move |(index, _)| dropped >> index & 1 == 0)
            .map(|(_, header)| header)
    }
}
