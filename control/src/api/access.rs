//! Finds out who calls the API: the holder of the install's token or of a named one, or a browser with
//! a session. Each write is logged with that.
//!
//! A page sends its session as a bearer token. There is no cookie, so no other site can borrow it,
//! and no function on another port of the same host is sent it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use subtle::ConstantTimeEq;

use super::rights::Caller;
use super::{ApiError, HEALTH};
use crate::Credentials;
use crate::credentials::Credential;

/// How often a stream's credential is checked.
const RECHECK: Duration = Duration::from_secs(2);

/// On a response: what a write was about, where its path does not say.
#[derive(Clone)]
pub(super) struct Subject(pub String);

/// On the response to a write that was only checked.
#[derive(Clone)]
pub(super) struct DryRun;

/// Lets only requests with the token through, and the health check.
pub fn behind_token(routes: axum::Router, token: &str) -> axum::Router {
    let check =
        async |State(token): State<Arc<str>>, request: Request, next: Next| match check_bearer(
            request.headers(),
            &token,
        ) {
            Err(problem) if request.uri().path() != HEALTH => unauthorized(problem),
            _ => next.run(request).await,
        };
    routes.layer(middleware::from_fn_with_state(token.into(), check))
}

/// The same, and those with one of the `credentials`.
pub(super) fn guard(
    routes: axum::Router,
    token: &str,
    credentials: Arc<Credentials>,
) -> axum::Router {
    routes.layer(middleware::from_fn_with_state((token.into(), credentials), authenticate))
}

fn unauthorized(problem: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(401, "Unauthorized", problem))
        .into_response()
}

async fn authenticate(
    State((token, credentials)): State<(Arc<str>, Arc<Credentials>)>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, path) = (request.headers(), request.uri().path());
    let secret = match bearer(headers) {
        _ if path == HEALTH => return next.run(request).await,
        Some(given) if is_same(given, &token) => return serve(Caller::Owner, request, next).await,
        Some(given) => given.to_owned(),
        None if path == "/" && wants_a_page(headers) => {
            return Redirect::temporary("console/").into_response();
        }
        None => return unauthorized("a bearer token is required"),
    };
    let caller = match credentials.find(&secret).await {
        Ok(Some(expired)) if expired.has_expired() => return unauthorized("the token has expired"),
        Ok(Some(Credential::Session(_))) => Caller::Console,
        Ok(Some(Credential::Token(token))) => Caller::Named(token.into()),
        Ok(_) => return unauthorized("the token is wrong"),
        Err(error) => {
            return ApiError::unavailable(format!("cannot check the token: {error}"))
                .into_response();
        }
    };
    let mut response = serve(caller, request, next).await;
    // A browser would otherwise keep secrets and logs on its disk.
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, header::HeaderValue::from_static("no-store"));
    response.map(|body| while_good(body, credentials, secret))
}

async fn serve(caller: Caller, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(caller.clone());
    audited(caller.name(), request, async |request| next.run(request).await).await
}

/// Logs a write, also one whose client leaves before it has an answer.
pub(super) async fn audited(
    caller: &str,
    request: Request,
    serve: impl AsyncFnOnce(Request) -> Response,
) -> Response {
    /// With the outcome, unless there is nothing to log.
    struct Entry(String, Option<String>);
    impl Drop for Entry {
        fn drop(&mut self) {
            self.1.iter().for_each(|outcome| tracing::info!("audit: {} {outcome}", self.0));
        }
    }
    if request.method().is_safe() {
        return serve(request).await;
    }
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let mut entry =
        Entry(format!("token={caller} {} {target}", request.method()), Some("unanswered".into()));
    let response = serve(request).await;
    let (status, marks) = (response.status().as_u16(), response.extensions());
    let subject = marks.get().map(|Subject(name)| format!(" {name}")).unwrap_or_default();
    entry.1 = marks.get::<DryRun>().is_none().then(|| format!("{status}{subject}"));
    response
}

/// A watch or a log would otherwise outlast its credential.
fn while_good(body: Body, credentials: Arc<Credentials>, secret: String) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    until(body, async move {
        tokio::time::sleep(RECHECK).await;
        while credentials
            .find(&secret)
            .await
            .map_or(true, |it| it.is_some_and(|it| !it.has_expired()))
        {
            tokio::time::sleep(RECHECK).await;
        }
    })
}

/// A body that breaks off then, so that it does not pass for a whole one.
pub(super) fn until(body: Body, then: impl Future<Output = ()> + Send + 'static) -> Body {
    let mut parts = body.into_data_stream().take_until(Box::pin(then));
    Body::from_stream(stream::poll_fn(move |cx| {
        let broken = |()| Err(axum::Error::new("the stream was ended"));
        parts.poll_next_unpin(cx).map(|part| part.or_else(|| parts.take_result().map(broken)))
    }))
}

pub(super) fn is_same(given: &str, token: &str) -> bool {
    given.trim().as_bytes().ct_eq(token.as_bytes()).into()
}

pub(super) fn check_bearer(headers: &HeaderMap, token: &str) -> Result<(), &'static str> {
    let given = bearer(headers).ok_or("a bearer token is required")?;
    is_same(given, token).then_some(()).ok_or("the token is wrong")
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(given)
}

fn wants_a_page(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|value| value.as_bytes().starts_with(b"text/html"))
}
