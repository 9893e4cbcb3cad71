//! What a client gets: the edits to a back end's response, and the router's own answer to a failure.

use std::time::Instant;

use super::{Call, Core, rebase};
use crate::message::{Edits, Fields, Header, Name, Refusal, Reply, Response, list, nominated};

pub(super) const HSTS: &str = "Strict-Transport-Security";

/// Which headers a response has, of those that the router would otherwise add.
#[derive(Default)]
struct Present {
    date: bool,
    server: bool,
    type_options: bool,
    varies_by_origin: bool,
}

impl Call {
    pub fn edit_response(&self, response: &Response<'_>) -> Edits {
        let (mut edits, mut present) = (Edits::dropping(0), Present::default());
        for (index, &Header { name, value }) in response.headers.iter().enumerate() {
            let is_kept = match Name::of(name) {
                Name::Connection | Name::Upgrade if response.status == 101 => true,
                Name::Connection => {
                    edits.dropped |= nominated(value, response.headers);
                    false
                }
                Name::ContentLength
                | Name::TransferEncoding
                | Name::Upgrade
                | Name::Te
                | Name::HopByHop
                | Name::RequestId => false,
                _ if let Some(location) = self.rebased(name, value) => {
                    edits.added.push(name, location);
                    false
                }
                _ => self.passes(name, value, &mut present),
            };
            edits.dropped |= u128::from(!is_kept) << index;
        }
        if response.is_interim() {
            return edits;
        }
        let out = &mut edits.added;
        if !present.date {
            out.push_date();
        }
        match self.service() {
            Some(_) if present.server => {}
            Some(_) => out.push("Server", "fissile"),
            None => {
                if !present.type_options {
                    out.push("X-Content-Type-Options", "nosniff");
                }
                out.push("X-Fission-Request-Id", self.id.as_bytes());
            }
        }
        self.add_policies(present.varies_by_origin, out);
        self.add_cookies(out);
        edits
    }

    fn rebased(&self, name: &str, value: &[u8]) -> Option<Vec<u8>> {
        let host = self.terms.host.as_ref().filter(|_| name.eq_ignore_ascii_case("location"))?;
        rebase::location(value, host, &self.route.filters.base)
    }

    /// Says whether the client gets this header.
    fn passes(&self, name: &str, value: &[u8], present: &mut Present) -> bool {
        let (is, cors) = (|known: &str| name.eq_ignore_ascii_case(known), &self.route.filters.cors);
        present.date |= is("date");
        present.server |= is("server");
        present.type_options |= is("x-content-type-options");
        present.varies_by_origin |= is("vary")
            && list(value).any(|item| item == b"*" || item.eq_ignore_ascii_case(b"origin"));
        !(is("x-fission-route-miss")
            || is(fissile_model::call::NOT_SENT)
            || (self.terms.hsts.is_some() && is(HSTS))
            || (cors.is_set() && cors.replaces(name)))
    }

    /// Counts the call as failed, and makes the answer.
    pub(crate) fn fail(&mut self, core: &Core, refusal: &Refusal) -> Box<Reply> {
        let limit = self.service().and_then(|service| match refusal {
            Refusal::BodyTooLarge if service.body_size == self.body_limit(core) => {
                Some("proxy-body-size")
            }
            Refusal::StreamIdle => Some("proxy-read-timeout"),
            Refusal::StreamTooLong => Some("proxy-send-timeout"),
            Refusal::Unreachable { .. } | Refusal::Broken => Some(""),
            _ => None,
        });
        let of_service = limit.map(|limit| Refusal::Service(refusal.clone().into(), limit));
        let mut reply = self.refuse(core, of_service.as_ref().unwrap_or(refusal));
        self.count(reply.status, Instant::now(), false);
        if let Some(status) = self.grpc_status(refusal) {
            reply = Reply::new(200).header("Content-Type", "application/grpc");
            reply.headers.extend(&status);
        }
        self.add_policies(false, &mut reply.headers);
        reply.is_counted = true;
        reply
    }

    /// A gRPC client takes both a 504 and a broken stream for a server that is away. So a time limit
    /// is told in gRPC's own way, as a head or as trailers.
    pub(crate) fn grpc_status(&self, refusal: &Refusal) -> Option<Fields> {
        let row = Some(refusal.row()).filter(|row| self.is_grpc && row.status == 504)?;
        Some([("grpc-status", "4"), ("grpc-message", row.reason)].into_iter().collect())
    }

    pub(super) fn refuse(&self, core: &Core, refusal: &Refusal) -> Box<Reply> {
        let trace = self.trace().map(|trace| trace.id());
        let (row, trace) = (refusal.row(), trace.as_deref());
        match &self.backend().to {
            crate::table::Destination::Function(target) if target.exists() => {
                target.timings().failures.record(row.component, row.reason);
                refusal.reply(&self.id, trace, self.explain, core.config.structured_errors)
            }
            _ => core.refuse(refusal, &self.id, trace, self.explain),
        }
    }

    /// CORS and HSTS.
    pub(super) fn add_policies(&self, varies_by_origin: bool, out: &mut Fields) {
        let asked = self.terms.extras.as_ref().map_or(&[][..], |extras| &extras.origin);
        self.route.filters.cors.write(self.origin, asked, varies_by_origin, out);
        self.terms.hsts.inspect(|value| out.push(HSTS, value));
    }

    /// The authentication service's, and one for an endpoint that the client did not ask for.
    pub(super) fn add_cookies(&self, out: &mut Fields) {
        let Some(extras) = &self.terms.extras else { return };
        out.extend(&extras.cookies);
        let affinity = self.service().and_then(|service| service.affinity.as_deref());
        if let Some(affinity) = affinity.filter(|_| extras.wanted != Some(extras.got)) {
            let (name, tag, attributes) = (&affinity.cookie, extras.got, &affinity.attributes);
            let path = affinity.path.as_deref().unwrap_or("/");
            let secure = if affinity.is_secure || extras.is_https { "; Secure" } else { "" };
            out.push(
                "Set-Cookie",
                format!("{name}={tag:016x}; Path={path}{attributes}{secure}; HttpOnly"),
            );
        }
    }
}
