//! Answers that the router gives itself, and request ids.

use fissile_model::{Method, Methods};
use smallvec::SmallVec;

use super::forward::put;
use super::{Cors, Door, Request};

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    /// Whole header lines.
    pub(crate) headers: Vec<u8>,
    pub body: Vec<u8>,
    /// What follows on the connection cannot be trusted.
    pub close: bool,
    /// Its call has counted it.
    pub(super) is_counted: bool,
}

impl Reply {
    pub(crate) fn new(status: u16) -> Box<Self> {
        Box::new(Self {
            status,
            headers: Vec::new(),
            body: Vec::new(),
            close: false,
            is_counted: false,
        })
    }

    pub(crate) fn text(status: u16, line: &str) -> Box<Self> {
        Self::new(status).content("text/plain; charset=utf-8", format!("{line}\n"))
    }

    pub(super) fn json(status: u16, value: &serde_json::Value) -> Box<Self> {
        Self::new(status).content("application/json", value.to_string())
    }

    pub(super) fn content(
        mut self: Box<Self>,
        media_type: &str,
        body: impl Into<Vec<u8>>,
    ) -> Box<Self> {
        self.body = body.into();
        self.header("Content-Type", media_type)
    }

    pub(crate) fn header(mut self: Box<Self>, name: &str, value: &str) -> Box<Self> {
        put!(self.headers, name, b": ", value, b"\r\n");
        self
    }

    pub(super) fn not_found() -> Box<Self> {
        Self::text(404, "404 page not found")
    }

    pub(super) fn not_allowed(mut methods: Methods) -> Box<Self> {
        if methods.contains(Method::Get) {
            methods = methods.with(Method::Head);
        }
        Self::text(405, "405 method not allowed").header("Allow", &methods.to_string())
    }

    /// The answer on one of the router's own read-only paths.
    pub(super) fn built_in(request: &Request<'_>, answer: impl FnOnce() -> Box<Self>) -> Box<Self> {
        Cors::Forbidden.preflight(request, false).unwrap_or_else(|| match request.method {
            Method::Get | Method::Head => answer(),
            _ => Self::not_allowed(Method::Get.into()),
        })
    }

    /// The answer when no route matched. `methods` are those with which one would have.
    pub(super) fn unrouted(request: &Request<'_>, path: &[u8], methods: Methods) -> Box<Self> {
        let reads = matches!(request.method, Method::Get | Method::Head);
        match path {
            _ if request.peer.door == Door::Internal => {
                Self::not_found().header("X-Fission-Route-Miss", "1")
            }
            b"*" => Self::new(204),
            b"/" if reads || methods.is_empty() => Self::built_in(request, || Self::new(200)),
            b"/_version" => Self::built_in(request, Self::version),
            _ if methods.is_empty() => Self::not_found(),
            _ => Self::not_allowed(methods),
        }
    }

    fn version() -> Box<Self> {
        let version = serde_json::json!({
            "Build": {
                "GitCommit": option_env!("FISSILE_GIT_COMMIT").unwrap_or(""),
                "BuildDate": option_env!("FISSILE_BUILD_DATE").unwrap_or(""),
                "Version": concat!("v", env!("CARGO_PKG_VERSION")),
            },
            "ServerTime": { "Timezone": "UTC", "CurrentTime": jiff::Timestamp::now().to_string() },
        });
        Self::json(200, &version)
    }

    pub(super) fn request_id(&self) -> Option<&[u8]> {
        let mut lines = self.headers.split(|byte| *byte == b'\n');
        lines.find_map(|line| line.strip_prefix(b"X-Fission-Request-Id: ")).map(<[u8]>::trim_ascii)
    }

    /// Status 499 says that the client has left. It is counted, but never sent.
    pub(crate) fn is_for_nobody(&self) -> bool {
        self.status == 499
    }

    /// Appends the head, but for the transport's own headers and the empty line.
    pub(crate) fn write_head(&self, out: &mut Vec<u8>) {
        let reason = http::StatusCode::from_u16(self.status)
            .ok()
            .and_then(|status| status.canonical_reason());
        put!(
            out,
            b"HTTP/1.1 ",
            itoa::Buffer::new().format(self.status),
            b" ",
            reason.unwrap_or(""),
            b"\r\n"
        );
        put!(out, self.headers, b"X-Content-Type-Options: nosniff\r\n");
        write_date(out);
        if self.status != 204 {
            put!(out, b"Content-Length: ", itoa::Buffer::new().format(self.body.len()), b"\r\n");
        }
    }
}

pub(super) fn write_date(out: &mut Vec<u8>) {
    put!(out, b"Date: ");
    // It fails only for a year before 0.
    let _ = jiff::fmt::rfc2822::DateTimePrinter::new()
        .print_timestamp_rfc9110(&jiff::Timestamp::now(), jiff::fmt::StdIoWrite(&mut *out));
    put!(out, b"\r\n");
}

pub(super) struct RequestId(SmallVec<[u8; 64]>);

impl RequestId {
    /// The client's, if it is 1 to 192 visible characters; else a new UUID.
    pub fn of(given: Option<&[u8]>) -> Self {
        match given {
            Some(id) if (1..=192).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic) => {
                Self(SmallVec::from_slice(id))
            }
            _ => {
                let (id, mut text) =
                    (uuid::Builder::from_random_bytes(random()).into_uuid(), [0; 64]);
                let length = id.hyphenated().encode_lower(&mut text).len();
                Self(SmallVec::from_buf_and_len(text, length))
            }
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// An id needs to be unique, not secret. Two generators, each seeded by the system, make a
/// repeat across routers as unlikely as with a real UUID, without a system call.
pub(crate) fn random() -> [u8; 16] {
    thread_local! {
        static GENERATORS: std::cell::RefCell<[fastrand::Rng; 2]> = {
            let (first, second) = uuid::Uuid::new_v4().as_u64_pair();
            [first, second].map(fastrand::Rng::with_seed).into()
        };
    }
    GENERATORS.with_borrow_mut(|[high, low]| {
        (u128::from(high.u64(..)) << 64 | u128::from(low.u64(..))).to_le_bytes()
    })
}
