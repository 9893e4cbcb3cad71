//! Writes the head that a client receives from a function, but for the transport's own headers.

use fissile_model::Method;
use httparse::Header;

use super::field::Field;
use super::forward::put;
use super::reply::write_date;
use super::request::{list, nominated, parse_length};
use super::{Call, Cors};

/// How a response's body is delimited on its way from the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseBody {
    Length(u64),
    Chunked,
    UntilClose,
}

#[derive(Default)]
struct Facts {
    length: Option<u64>,
    chunked: bool,
    close: bool,
    dated: bool,
    has_server: bool,
    typed_strictly: bool,
    varies_by_origin: bool,
    /// A bit for each header that the client does not get.
    dropped: u128,
}

impl Call {
    /// Returns how the body is delimited and whether the connection can be used again, or `None`,
    /// with nothing written, if the response could be read in more than one way.
    pub fn write_response(
        &self,
        status: u16,
        reason: &str,
        headers: &[Header<'_>],
        out: &mut Vec<u8>,
    ) -> Option<(ResponseBody, bool)> {
        let facts = self.scan(status, headers)?;
        let digits = [status / 100, status / 10 % 10, status % 10].map(|digit| b'0' + digit as u8);
        put!(out, b"HTTP/1.1 ", digits, b" ", reason, b"\r\n");
        for (index, header) in headers.iter().enumerate() {
            if facts.dropped >> index & 1 == 0 {
                put!(out, header.name, b": ", header.value, b"\r\n");
            }
        }
        if status < 200 && status != 101 {
            return Some((ResponseBody::Length(0), true));
        }
        let length = facts.length.filter(|_| !facts.chunked && !matches!(status, 101 | 204));
        if let Some(length) = length {
            put!(out, b"Content-Length: ", itoa::Buffer::new().format(length), b"\r\n");
        }
        if !facts.dated {
            write_date(out);
        }
        write_hsts(self.hsts, out);
        if self.route.ingress.is_some() {
            if !facts.has_server {
                put!(out, b"Server: fissile\r\n");
            }
        } else {
            if !facts.typed_strictly {
                put!(out, b"X-Content-Type-Options: nosniff\r\n");
            }
            put!(out, b"X-Fission-Request-Id: ", self.id.as_bytes(), b"\r\n");
        }
        self.write_cors(facts.varies_by_origin, out);
        self.write_cookies(out);
        let body = match length {
            _ if self.method == Method::Head || matches!(status, 101 | 204 | 304) => {
                ResponseBody::Length(0)
            }
            Some(length) => ResponseBody::Length(length),
            None if facts.chunked => ResponseBody::Chunked,
            None => ResponseBody::UntilClose,
        };
        let doubtful = facts.chunked && facts.length.is_some();
        Some((body, !facts.close && !doubtful && body != ResponseBody::UntilClose))
    }

    fn scan(&self, status: u16, headers: &[Header<'_>]) -> Option<Facts> {
        if headers.len() > crate::Limits::MOST_HEADERS || !(100..1000).contains(&status) {
            return None;
        }
        let mut facts = Facts::default();
        for (index, &Header { name, value }) in headers.iter().enumerate() {
            let mut keep = false;
            match Field::of(name) {
                Field::ContentLength => {
                    let length = parse_length(value)?;
                    if facts.length.replace(length).is_some_and(|earlier| earlier != length) {
                        return None;
                    }
                }
                Field::TransferEncoding
                    if facts.chunked || !value.eq_ignore_ascii_case(b"chunked") =>
                {
                    return None;
                }
                Field::TransferEncoding => facts.chunked = true,
                Field::Connection | Field::Upgrade if status == 101 => keep = true,
                Field::Connection => {
                    facts.close |= list(value).any(|option| option.eq_ignore_ascii_case(b"close"));
                    facts.dropped |= nominated(value, headers);
                }
                Field::Upgrade | Field::Te | Field::HopByHop | Field::RequestId => {}
                _ => keep = self.note(name, value, &mut facts),
            }
            facts.dropped |= u128::from(!keep) << index;
        }
        Some(facts)
    }

    /// Says whether the client gets this header.
    fn note(&self, name: &str, value: &[u8], facts: &mut Facts) -> bool {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        facts.dated |= is("date");
        facts.has_server |= is("server");
        facts.typed_strictly |= is("x-content-type-options");
        facts.varies_by_origin |= is("vary")
            && list(value).any(|item| item == b"*" || item.eq_ignore_ascii_case(b"origin"));
        !is("x-fission-route-miss")
            && (self.hsts.is_none() || !is("strict-transport-security"))
            && !is(fissile_model::call::NOT_SENT)
            && (matches!(self.route.cors, Cors::Untouched) || !self.route.cors.replaces(name))
    }
}

pub(super) fn write_hsts(value: Option<&str>, out: &mut Vec<u8>) {
    if let Some(value) = value {
        put!(out, b"Strict-Transport-Security: ", value, b"\r\n");
    }
}
