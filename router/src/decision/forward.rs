//! The edits that make a request's head into the one that its back end receives.

use std::io::Write;
use std::net::IpAddr;

use fissile_model::call;

use super::Call;
use crate::admission::Settings;
use crate::message::{Edits, Fields, Outgoing, Port, Request, capitalize, path};
use crate::table::Route;

/// How a request is changed on its way.
pub struct Forward {
    pub(super) target: Target,
    pub edits: Edits,
}

pub(super) enum Target {
    /// The request's own, less this many bytes at the start of its path. A path that is left empty is `/`.
    From(usize),
    Replaced(String),
}

impl Target {
    /// The path and the query.
    pub fn of<'a>(&'a self, request: &Request<'a>) -> [&'a str; 2] {
        match self {
            Self::From(start) if *start == request.path.len() => ["/", request.query],
            Self::From(start) => [&request.path[*start..], request.query],
            Self::Replaced(target) => [target, ""],
        }
    }
}

impl Forward {
    pub fn head<'a>(&'a self, request: &Request<'a>) -> Outgoing<'a> {
        Outgoing {
            method: request.method_name,
            target: self.target.of(request),
            host: host_of(request),
            headers: request.headers,
            edits: &self.edits,
            body: request.facts.body,
            upgrade: request.facts.upgrade,
            accepts_trailers: request.facts.accepts_trailers,
            key: None,
        }
    }
}

fn host_of<'a>(request: &Request<'a>) -> &'a [u8] {
    request.facts.host.filter(|host| !host.is_empty()).unwrap_or(b"localhost")
}

pub(super) struct Editor<'a> {
    request: &'a Request<'a>,
    call: &'a Call,
    edits: Edits,
}

impl<'a> Editor<'a> {
    /// `withheld` has a bit for each header that is left out besides the usual ones. `vouched` are
    /// those that an authentication service has added.
    pub fn new(request: &'a Request<'a>, call: &'a Call, withheld: u128, vouched: &Fields) -> Self {
        let mut edits = Edits::dropping(request.facts.dropped | withheld);
        if let Some(trace) = call.trace() {
            edits.dropped |= request.headers_where(|name| trace.replaces(name));
            edits.added.push("traceparent", trace.header());
        }
        edits.added.extend(vouched);
        Self { request, call, edits }
    }

    /// What was taken off the start of the path. It follows what a trusted proxy has taken off.
    pub fn add_prefix(&mut self, prefix: &str) {
        const NAME: &str = "X-Forwarded-Prefix";
        let (request, mut outer) = (self.request, &[][..]);
        if request.peer.trusted
            && let Some(given) = request.header(NAME)
        {
            self.edits.dropped |= request.headers_where(|name| name.eq_ignore_ascii_case(NAME));
            outer = given.strip_suffix(b"/").unwrap_or(given);
        }
        self.edits.added.push_all(NAME, [outer, prefix.as_bytes()]);
    }

    /// What Fission's functions count on. `path` is the decoded one that was matched. `client` is set
    /// if a proxy has named it, and has passed on an `X-Real-IP` that may be the client's own.
    pub fn for_function(
        mut self,
        route: &Route,
        settings: &Settings,
        path: &[u8],
        client: Option<Option<IpAddr>>,
    ) -> Edits {
        let (request, host) = (self.request, host_of(self.request));
        if let Some(client) = client {
            self.edits.dropped |=
                request.headers_where(|name| name.eq_ignore_ascii_case("x-real-ip"));
            self.add_address("X-Real-IP", client);
        }
        let is_stored = request.carries() && self.restore();
        self.edits.add_constants(&settings.headers);
        let out = &mut self.edits.added;
        out.push("X-Fission-Request-Id", self.call.id.as_bytes());
        match host[0] {
            _ if request.facts.has_forwarded_host => {}
            b'[' => out.push_all("Forwarded", [b"host=\"", host, b"\";"]),
            _ => out.push_all("Forwarded", [b"host=", host, b";"]),
        }
        if is_stored {
            return self.edits;
        }
        if !route.filters.parameters.is_empty() {
            let mut names = route.filters.parameters.iter();
            route.capture(path, |value| {
                out.push_with(names.next().map_or("", String::as_str), |out| {
                    path::write_value(value, out)
                });
            });
        }
        out.push_all("X-Fission-Full-Url", [request.path.as_bytes(), request.query.as_bytes()]);
        self.add_origin(|out| {
            let told = request.facts.forwarded_for;
            let headers = request.headers.iter().enumerate().take_while(|(at, _)| told >> at != 0);
            for (_, header) in headers.filter(|(at, _)| told >> at & 1 == 1) {
                out.extend_from_slice(header.value);
                out.extend_from_slice(b", ");
            }
        })
    }

    /// What applications behind ingress-nginx count on.
    pub fn for_service(mut self, client: Option<IpAddr>) -> Edits {
        let (request, host, scheme) = (self.request, host_of(self.request), self.request.scheme());
        self.edits.dropped |= request.forgeable_headers();
        self.add_address("X-Real-IP", client);
        if request.facts.forwarded_for != 0 {
            self.add_address("X-Original-Forwarded-For", client);
        }
        let out = &mut self.edits.added;
        out.push("X-Scheme", scheme);
        out.push("X-Forwarded-Scheme", scheme);
        if !(request.peer.trusted && request.header("x-forwarded-port").is_some()) {
            let usual: &[u8] = if scheme == "https" { b"443" } else { b"80" };
            let given = memchr::memrchr(b':', host).map(|colon| &host[colon + 1..]);
            let given =
                given.filter(|port| !port.is_empty() && port.iter().all(u8::is_ascii_digit));
            out.push("X-Forwarded-Port", given.unwrap_or(usual));
        }
        if request.header("x-request-id").is_none() {
            out.push("X-Request-ID", self.call.id.as_bytes());
        }
        // What stands before the client is the client's own word, and applications read the first.
        self.add_origin(|out| {
            let _ = client
                .filter(|client| *client != request.peer.ip)
                .map(|client| write!(out, "{client}, "));
        })
    }

    /// Adds what a router said of a stored call when it came. Returns whether there was any.
    fn restore(&mut self) -> bool {
        let mut has_any = false;
        for header in self.request.headers {
            if let Some((start, rest)) = header.name.split_at_checked(call::CARRIED.len())
                && start.eq_ignore_ascii_case(call::CARRIED)
                && !header.name.eq_ignore_ascii_case(call::NAMESPACE_HEADER)
            {
                let mut name = "X-".into();
                capitalize(rest, &mut name);
                self.edits.added.push(&name, header.value);
                has_any = true;
            }
        }
        has_any
    }

    fn add_address(&mut self, name: &str, client: Option<IpAddr>) {
        let (peer, out) = (self.request.peer, &mut self.edits.added);
        match client {
            Some(client) if client == peer.ip => out.push(name, peer.address.as_bytes()),
            Some(client) => out.push(name, client.to_string()),
            None => {}
        }
    }

    /// Who the client is and what it asked for. `hops` writes those that come before the peer.
    fn add_origin(mut self, hops: impl FnOnce(&mut Vec<u8>)) -> Edits {
        let (Request { facts, peer, .. }, out) = (self.request, &mut self.edits.added);
        if !facts.has_forwarded_host {
            out.push("X-Forwarded-Host", host_of(self.request));
        }
        if !facts.has_forwarded_proto {
            out.push("X-Forwarded-Proto", if peer.port == Port::Tls { "https" } else { "http" });
        }
        out.push_with("X-Forwarded-For", |out| {
            hops(out);
            out.extend_from_slice(peer.address.as_bytes());
        });
        self.edits
    }
}
