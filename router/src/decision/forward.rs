//! Writes the head that a back end receives. Nothing of the client's framing is copied.

use std::net::IpAddr;

use fissile_model::call;

use super::request::{Body, Door, Request};
use super::{Call, path};
use crate::admission::Settings;
use crate::table::Route;

pub(super) struct Head<'a> {
    pub request: &'a Request<'a>,
    pub route: &'a Route,
    pub recipient: Recipient<'a>,
    pub call: &'a Call,
    /// A bit for each further header that is left out.
    pub withheld: u128,
}

pub(super) enum Recipient<'a> {
    /// `path` is the decoded one that was matched.
    Function {
        settings: &'a Settings,
        path: &'a [u8],
        forwarded: &'a str,
        /// Set if a proxy has named it, and has passed on an `X-Real-IP` that may be the client's own.
        client: Option<Option<IpAddr>>,
    },
    Service {
        target: &'a str,
        client: Option<IpAddr>,
    },
}

/// Appends several byte strings. A macro, so that the lengths of literals are constants.
macro_rules! put {
    ($out:expr, $($part:expr),+) => {{ $($out.extend_from_slice($part.as_ref());)+ }};
}
pub(super) use put;

impl Head<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let (request, facts) = (self.request, &self.request.facts);
        let host = facts.host.filter(|host| !host.is_empty()).unwrap_or(b"localhost");
        put!(out, request.method_name, b" ");
        match self.recipient {
            Recipient::Function { forwarded, .. } => put!(out, forwarded, request.query()),
            Recipient::Service { target, .. } => put!(out, target),
        }
        put!(out, b" HTTP/1.1\r\nHost: ", host, b"\r\n");
        let mut dropped = facts.dropped
            | self.withheld
            | match self.recipient {
                Recipient::Service { .. } => request.forgeable_headers(),
                Recipient::Function { client: None, .. } => 0,
                Recipient::Function { client: Some(client), .. } => {
                    self.write_address(b"X-Real-IP: ", client, out);
                    request.headers_where(|name| name.eq_ignore_ascii_case("x-real-ip"))
                }
            };
        if let Some(trace) = self.call.trace() {
            dropped |= request.headers_where(|name| trace.replaces(name));
            put!(out, trace.header());
        }
        for (index, header) in request.headers.iter().enumerate() {
            if dropped >> index & 1 == 0 {
                put!(out, header.name, b": ", header.value, b"\r\n");
            }
        }
        if let Some(clearance) = request.clearance {
            put!(out, clearance.request_headers);
        }
        match facts.body {
            Body::None => {}
            Body::Length(length) => {
                put!(out, b"Content-Length: ", itoa::Buffer::new().format(length), b"\r\n")
            }
            Body::Chunked => put!(out, b"Transfer-Encoding: chunked\r\n"),
        }
        match facts.upgrade {
            _ if self.call.http2 && facts.accepts_trailers => put!(out, b"TE: trailers\r\n"),
            Some(protocol) if !request.http_1_0 => {
                put!(out, b"Connection: Upgrade\r\nUpgrade: ", protocol, b"\r\n")
            }
            _ => {}
        }
        match self.recipient {
            Recipient::Function { settings, .. } if request.carries() && self.restore(out) => {
                put!(out, settings.headers);
                self.write_id_and_host(host, out);
                return put!(out, b"\r\n");
            }
            Recipient::Function { settings, path, .. } => {
                self.write_fissions(settings, path, host, out)
            }
            Recipient::Service { client, .. } => self.write_nginxs(host, client, out),
        }
        self.write_origin(host, out);
    }

    /// Writes what a router said of a stored call when it came. Returns whether there was any.
    fn restore(&self, out: &mut Vec<u8>) -> bool {
        let before = out.len();
        for header in self.request.headers {
            if let Some((start, rest)) = header.name.split_at_checked(call::CARRIED.len())
                && start.eq_ignore_ascii_case(call::CARRIED)
                && !header.name.eq_ignore_ascii_case(call::NAMESPACE_HEADER)
            {
                put!(out, b"X-");
                put_capitalized(rest, out);
                put!(out, b": ", header.value, b"\r\n");
            }
        }
        out.len() > before
    }

    fn write_address(&self, start: &[u8], client: Option<IpAddr>, out: &mut Vec<u8>) {
        let peer = self.request.peer;
        match client {
            Some(client) if client == peer.ip => put!(out, start, peer.address.as_bytes(), b"\r\n"),
            Some(client) => put!(out, start, client.to_string(), b"\r\n"),
            None => {}
        }
    }

    /// What applications behind ingress-nginx count on.
    fn write_nginxs(&self, host: &[u8], client: Option<IpAddr>, out: &mut Vec<u8>) {
        let (request, scheme) = (self.request, self.request.scheme());
        let is_told = |name| request.peer.trusted && request.header(name).is_some();
        self.write_address(b"X-Real-IP: ", client, out);
        if request.facts.forwarded_for != 0 {
            self.write_address(b"X-Original-Forwarded-For: ", client, out);
        }
        put!(out, b"X-Scheme: ", scheme, b"\r\nX-Forwarded-Scheme: ", scheme, b"\r\n");
        if !is_told("x-forwarded-port") {
            let usual: &[u8] = if request.scheme() == "https" { b"443" } else { b"80" };
            let given = memchr::memrchr(b':', host).map(|colon| &host[colon + 1..]);
            let given =
                given.filter(|port| !port.is_empty() && port.iter().all(u8::is_ascii_digit));
            put!(out, b"X-Forwarded-Port: ", given.unwrap_or(usual), b"\r\n");
        }
        if request.header("x-request-id").is_none() {
            put!(out, b"X-Request-ID: ", self.call.id.as_bytes(), b"\r\n");
        }
    }

    fn write_fissions(&self, settings: &Settings, path: &[u8], host: &[u8], out: &mut Vec<u8>) {
        let request = self.request;
        if !self.route.parameters.is_empty() {
            let mut names = self.route.parameters.iter();
            self.route.capture(path, |value| {
                put!(out, names.next().map_or("", String::as_str));
                path::write_value(value, out);
                put!(out, b"\r\n");
            });
        }
        put!(out, settings.headers, b"X-Fission-Full-Url: ", request.target, b"\r\n");
        self.write_id_and_host(host, out);
    }

    fn write_id_and_host(&self, host: &[u8], out: &mut Vec<u8>) {
        put!(out, b"X-Fission-Request-Id: ", self.call.id.as_bytes(), b"\r\n");
        match host[0] {
            _ if self.request.facts.has_forwarded_host => {}
            b'[' => put!(out, b"Forwarded: host=\"", host, b"\";\r\n"),
            _ => put!(out, b"Forwarded: host=", host, b";\r\n"),
        }
    }

    /// Who the client is and what it asked for, and the end of the head.
    fn write_origin(&self, host: &[u8], out: &mut Vec<u8>) {
        let Request { facts, peer, headers, .. } = self.request;
        if !facts.has_forwarded_host {
            put!(out, b"X-Forwarded-Host: ", host, b"\r\n");
        }
        match peer.door {
            _ if facts.has_forwarded_proto => {}
            Door::Secure => put!(out, b"X-Forwarded-Proto: https\r\n"),
            Door::Plain | Door::Internal => put!(out, b"X-Forwarded-Proto: http\r\n"),
        }
        put!(out, b"X-Forwarded-For: ");
        // What stands before the client is the client's own word, and applications read the first.
        if let Recipient::Service { client, .. } = self.recipient {
            if let Some(client) = client.filter(|client| *client != peer.ip) {
                put!(out, client.to_string(), b", ");
            }
        } else if facts.forwarded_for != 0 {
            for (_, header) in headers
                .iter()
                .enumerate()
                .filter(|(index, _)| facts.forwarded_for >> index & 1 == 1)
            {
                put!(out, header.value, b", ");
            }
        }
        put!(out, peer.address.as_bytes(), b"\r\n\r\n");
    }
}

/// As Go spells a header: each word with one capital.
fn put_capitalized(name: &str, out: &mut Vec<u8>) {
    for word in name.as_bytes().split_inclusive(|byte| *byte == b'-') {
        out.push(word[0].to_ascii_uppercase());
        out.extend(word[1..].iter().map(u8::to_ascii_lowercase));
    }
}
