//! Makes one attempt at a call, through the router's internal listener.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fissile_model::call::{CARRIED, Call, NAMESPACE_HEADER, NOT_SENT};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// Finds a router whose machine has gone silent.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// Well below the time after which the router closes an idle connection.
const LONGEST_IDLE: Duration = Duration::from_secs(5);
/// The function's own time limit ends every call sooner, but for a stream without an end.
const LONGEST_CALL: Duration = Duration::from_secs(24 * 3600);
/// The router replaces these, unless they come under [`CARRIED`].
const ROUTERS_OWN: [&str; 3] = ["x-fission-params-", "x-fission-full-url", "x-forwarded-"];

#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body was longer than what was to be kept.
    pub truncated: bool,
}

pub(super) enum Attempt {
    Answered(Box<Answer>),
    /// The function did not get it, through no fault of its own or the call's.
    NotSent(String),
    NoFunction,
    /// The function may or may not have run.
    Lost(String),
}

/// Takes a request to a router in this process, which keeps so many bytes of the response's body and
/// one more. It fails with `NotConnected` if nothing was sent.
pub type LocalRouter = Arc<
    dyn Fn(Request<Bytes>, usize) -> BoxFuture<'static, io::Result<Response<Bytes>>> + Send + Sync,
>;

/// It is built on hyper, because a client that takes URLs would resolve `..` in a subpath.
pub(crate) struct Caller {
    client: Client<HttpConnector, Full<Bytes>>,
    local: Option<LocalRouter>,
    base: String,
    token: HeaderValue,
}

impl Caller {
    pub fn new(base: &str, token: &str, local: Option<LocalRouter>) -> Option<Self> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_PATIENCE));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        connector.set_keepalive_retries(Some(3));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(LONGEST_IDLE)
            .http1_title_case_headers(true)
            .build(connector);
        Some(Self { client, local, base: base.into(), token: token.parse().ok()? })
    }

    /// Of the response's body, the first `keep` bytes are kept.
    pub(super) async fn call(&self, call: &Call, number: u32, keep: usize) -> Attempt {
        let request = match self.request(call, number) {
            Ok(request) => request,
            Err(error) => {
                let body = format!("the call is not valid HTTP: {error}").into();
                return Attempt::Answered(Answer { status: 400, body, ..Answer::default() }.into());
            }
        };
        let late = |_| Attempt::Lost(format!("the response took over {LONGEST_CALL:?}"));
        tokio::time::timeout(LONGEST_CALL, self.exchange(request, keep)).await.unwrap_or_else(late)
    }

    /// Keeps one byte more of the body, if there is one.
    async fn send(&self, request: Request<Bytes>, keep: usize) -> io::Result<Response<Bytes>> {
        let response = self.client.request(request.map(Full::new)).await.map_err(|error| {
            let kind = if error.is_connect() { ErrorKind::NotConnected } else { ErrorKind::Other };
            io::Error::new(kind, cause(&error))
        })?;
        let ((head, mut rest), mut body) = (response.into_parts(), Vec::new());
        while let Some(frame) = rest.frame().await {
            let part = frame
                .map_err(|error| io::Error::other(cause(&error)))?
                .into_data()
                .unwrap_or_default();
            body.extend_from_slice(&part[..part.len().min(keep + 1 - body.len())]);
        }
        Ok(Response::from_parts(head, body.into()))
    }

    async fn exchange(&self, request: Request<Bytes>, keep: usize) -> Attempt {
        let outcome = match &self.local {
            Some(router) => router(request, keep).await,
            None => Box::pin(self.send(request, keep)).await,
        };
        let (head, mut body) = match outcome {
            Ok(response) => response.into_parts(),
            Err(error) if error.kind() == ErrorKind::NotConnected => {
                return Attempt::NotSent(format!("cannot reach the router: {error}"));
            }
            Err(error) => return Attempt::Lost(error.to_string()),
        };
        let (status, headers, truncated) = (head.status.as_u16(), head.headers, body.len() > keep);
        body.truncate(keep);
        match status {
            404 if headers.contains_key("x-fission-route-miss") => Attempt::NoFunction,
            429 if headers.contains_key(NOT_SENT) => {
                Attempt::NotSent("the function has no room for more calls".into())
            }
            503 if headers.contains_key(NOT_SENT) => {
                Attempt::NotSent("the router or the executor is not ready".into())
            }
            _ => Attempt::Answered(Answer { status, headers, body, truncated }.into()),
        }
    }

    fn request(&self, call: &Call, number: u32) -> Result<Request<Bytes>, http::Error> {
        let (namespace, function) = (&call.namespace, &call.function);
        let mut url = match namespace.as_str() {
            "default" => format!("{}/fission-function/{function}", self.base),
            _ => format!("{}/fission-function/{namespace}/{function}", self.base),
        };
        push_escaped(&mut url, &call.target);
        let mut request = Request::new(call.body.clone());
        (*request.method_mut(), *request.uri_mut()) = (call.method.parse()?, Uri::try_from(url)?);
        let headers = request.headers_mut();
        headers.reserve(call.headers.len() + 8);
        for (name, value) in &call.headers {
            let starts = |start: &&str| {
                name.get(..start.len()).is_some_and(|given| given.eq_ignore_ascii_case(start))
            };
            let name = match ROUTERS_OWN.iter().any(starts) {
                true => HeaderName::try_from([CARRIED, &name["x-".len()..]].concat())?,
                false => HeaderName::try_from(name)?,
            };
            headers.append(name, HeaderValue::from_bytes(value.as_bytes())?);
        }
        for (name, value) in [
            ("x-fissile-token", self.token.clone()),
            (NAMESPACE_HEADER, namespace.parse()?),
            ("x-fission-invocation-id", call.id.parse()?),
            ("x-fission-invocation-attempt", number.into()),
            ("x-fission-invocation-depth", call.depth.into()),
        ] {
            headers.insert(HeaderName::from_static(name), value);
        }
        // Some servers refuse a POST that does not state its length.
        if call.body.is_empty() && matches!(&*call.method, "POST" | "PUT" | "PATCH") {
            headers.insert(http::header::CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }
}

/// Escapes only what cannot stand in a request's target.
fn push_escaped(url: &mut String, target: &str) {
    for byte in target.bytes() {
        match byte.is_ascii_graphic() && !b"\"<>`#".contains(&byte) {
            true => url.push(byte.into()),
            false => url.push_str(&format!("%{byte:02X}")),
        }
    }
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
