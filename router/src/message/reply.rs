//! Answers that the router gives itself.

use fissile_model::{Method, Methods};

use super::{Edits, Fields, Port, Request, Response};

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub(crate) headers: Fields,
    pub body: Vec<u8>,
    /// What follows on the connection cannot be trusted.
    pub close: bool,
    /// Its call has counted it.
    pub(crate) is_counted: bool,
}

impl Reply {
    pub(crate) fn new(status: u16) -> Box<Self> {
        Box::new(Self {
            status,
            headers: Fields::default(),
            body: Vec::new(),
            close: false,
            is_counted: false,
        })
    }

    pub(crate) fn text(status: u16, line: &str) -> Box<Self> {
        Self::new(status).content("text/plain; charset=utf-8", format!("{line}\n"))
    }

    pub(crate) fn json(status: u16, value: &serde_json::Value) -> Box<Self> {
        Self::new(status).content("application/json", value.to_string())
    }

    pub(crate) fn content(
        mut self: Box<Self>,
        media_type: &str,
        body: impl Into<Vec<u8>>,
    ) -> Box<Self> {
        self.body = body.into();
        self.header("Content-Type", media_type)
    }

    pub(crate) fn header(mut self: Box<Self>, name: &str, value: &str) -> Box<Self> {
        self.headers.push(name, value);
        self
    }

    pub(crate) fn not_found() -> Box<Self> {
        Self::text(404, "404 page not found")
    }

    pub(crate) fn not_allowed(mut methods: Methods) -> Box<Self> {
        if methods.contains(Method::Get) {
            methods = methods.with(Method::Head);
        }
        Self::text(405, "405 method not allowed").header("Allow", &methods.to_string())
    }

    /// The answer on one of the router's own read-only paths.
    pub(crate) fn built_in(request: &Request<'_>, answer: impl FnOnce() -> Box<Self>) -> Box<Self> {
        match request.method {
            Method::Get | Method::Head => answer(),
            _ => Self::only_for(Method::Get, request),
        }
    }

    /// For another method on one of the router's own paths, which no other origin may use.
    pub(crate) fn only_for(method: Method, request: &Request<'_>) -> Box<Self> {
        match request.preflight() {
            Some(_) => Self::foreign_origin(),
            None => Self::not_allowed(method.into()),
        }
    }

    pub(crate) fn foreign_origin() -> Box<Self> {
        Self::text(403, "cross-origin requests not permitted")
    }

    pub(crate) fn unauthorized(problem: &str) -> Box<Self> {
        Self::text(401, &format!("unauthorized: {problem}")).header("WWW-Authenticate", "Bearer")
    }

    /// The answer when no route matched. `methods` are those with which one would have.
    pub(crate) fn unrouted(request: &Request<'_>, path: &[u8], methods: Methods) -> Box<Self> {
        let reads = matches!(request.method, Method::Get | Method::Head);
        match path {
            _ if request.peer.port == Port::Internal => {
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

    /// Status 499 says that the client has left. It is counted, but never sent.
    pub(crate) fn is_for_nobody(&self) -> bool {
        self.status == 499
    }

    pub(crate) fn head(&self, to: Method) -> (Response<'static>, Edits) {
        let status = http::StatusCode::from_u16(self.status).ok();
        let reason = status.and_then(|status| status.canonical_reason()).unwrap_or("");
        let mut edits = Edits::dropping(0);
        edits.added.extend(&self.headers);
        edits.added.push("X-Content-Type-Options", "nosniff");
        edits.added.push_date();
        (Response::new((self.status, reason), &[], Some(self.body.len() as u64), to), edits)
    }
}

impl Fields {
    pub(crate) fn push_date(&mut self) {
        self.push("Date", pingora_core::protocols::http::date::get_cached_date());
    }
}
