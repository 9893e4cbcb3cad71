//! Writes the head that a function receives. Nothing of the client's framing is copied.

use super::path;
use super::reply::RequestId;
use super::request::{Body, Door, Request};
use crate::admission::Settings;
use crate::table::Route;

pub(super) struct Head<'a> {
    pub request: &'a Request<'a>,
    pub route: &'a Route,
    pub settings: &'a Settings,
    /// The decoded path that was matched.
    pub path: &'a [u8],
    pub forwarded: &'a str,
    pub id: &'a RequestId,
    /// `Authorization` holds the platform's token, which no function may see.
    pub authorization_is_ours: bool,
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
        put!(
            out,
            request.method_name,
            b" ",
            self.forwarded,
            request.query(),
            b" HTTP/1.1\r\nHost: ",
            host,
            b"\r\n"
        );
        for (index, header) in request.headers.iter().enumerate() {
            let ours =
                self.authorization_is_ours && header.name.eq_ignore_ascii_case("authorization");
            if facts.dropped >> index & 1 == 0 && !ours {
                put!(out, header.name, b": ", header.value, b"\r\n");
            }
        }
        match facts.body {
            Body::None => {}
            Body::Length(length) => {
                put!(out, b"Content-Length: ", itoa::Buffer::new().format(length), b"\r\n")
            }
            Body::Chunked => put!(out, b"Transfer-Encoding: chunked\r\n"),
        }
        match facts.upgrade {
            _ if self.settings.http2 && facts.accepts_trailers => put!(out, b"TE: trailers\r\n"),
            Some(protocol) if !request.http_1_0 => {
                put!(out, b"Connection: Upgrade\r\nUpgrade: ", protocol, b"\r\n")
            }
            _ => {}
        }
        if !self.route.parameters.is_empty() {
            let mut names = self.route.parameters.iter();
            self.route.capture(self.path, |value| {
                put!(out, names.next().map_or("", String::as_str));
                path::write_value(value, out);
                put!(out, b"\r\n");
            });
        }
        put!(out, self.settings.headers, b"X-Fission-Full-Url: ", request.target);
        put!(out, b"\r\nX-Fission-Request-Id: ", self.id.as_bytes(), b"\r\n");
        self.write_origin(host, out);
    }

    /// Who the client is and what it asked for, and the end of the head.
    fn write_origin(&self, host: &[u8], out: &mut Vec<u8>) {
        let Request { facts, peer, headers, .. } = self.request;
        if !facts.has_forwarded_host {
            match host[0] {
                b'[' => put!(out, b"Forwarded: host=\"", host, b"\""),
                _ => put!(out, b"Forwarded: host=", host),
            }
            put!(out, b";\r\nX-Forwarded-Host: ", host, b"\r\n");
        }
        match peer.door {
            _ if facts.has_forwarded_proto => {}
            Door::Secure => put!(out, b"X-Forwarded-Proto: https\r\n"),
            Door::Plain | Door::Internal => put!(out, b"X-Forwarded-Proto: http\r\n"),
        }
        put!(out, b"X-Forwarded-For: ");
        if facts.forwarded_for != 0 {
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
