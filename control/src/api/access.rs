//! Who may call the API: the holder of the install's token, and a browser with a session.
//!
//! A page sends its session as a bearer token. There is no cookie, so no other site can borrow it,
//! and no function on another port of the same host is sent it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::StreamExt;
use subtle::ConstantTimeEq;

use super::{ApiError, HEALTH, Sessions};

/// How often a stream's session is checked.
const RECHECK: Duration = Duration::from_secs(2);

/// On a request that has the token itself. As an extractor, it refuses the others.
#[derive(Clone)]
pub(super) struct HasToken;

impl<S: Sync> FromRequestParts<S> for HasToken {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let refusal = || ApiError::new(401, "Unauthorized", "this needs the install's token");
        parts.extensions.get().cloned().ok_or_else(refusal)
    }
}

/// Lets only requests with the token through, and the health check.
pub fn behind_token(routes: axum::Router, token: &str) -> axum::Router {
    guard(routes, token, None)
}

/// The same, and those with one of the `sessions`.
pub(super) fn guard(
    routes: axum::Router,
    token: &str,
    sessions: Option<Arc<Sessions>>,
) -> axum::Router {
    routes.layer(middleware::from_fn_with_state((token.into(), sessions), authenticate))
}

async fn authenticate(
    State((token, sessions)): State<(Arc<str>, Option<Arc<Sessions>>)>,
    mut request: Request,
    next: Next,
) -> Response {
    let (headers, path) = (request.headers(), request.uri().path());
    let problem = match (check_bearer(headers, &token), bearer(headers), sessions) {
        _ if path == HEALTH => return next.run(request).await,
        (Ok(()), ..) => {
            request.extensions_mut().insert(HasToken);
            return next.run(request).await;
        }
        (_, Some(given), Some(sessions)) if sessions.is_open(given) => {
            let session = given.to_owned();
            let mut response = next.run(request).await;
            // A browser would otherwise keep secrets and logs on its disk.
            let never = header::HeaderValue::from_static("no-store");
            response.headers_mut().insert(header::CACHE_CONTROL, never);
            return response.map(|body| while_open(body, sessions, session));
        }
        (_, None, Some(_)) if path == "/" && wants_a_page(headers) => {
            return Redirect::temporary("console/").into_response();
        }
        (Err(problem), ..) => problem,
    };
    ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(401, "Unauthorized", problem))
        .into_response()
}

/// A watch or a log would otherwise outlast its session.
fn while_open(body: Body, sessions: Arc<Sessions>, session: String) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().take_until(async move {
        while sessions.is_open(&session) {
            tokio::time::sleep(RECHECK).await;
        }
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
