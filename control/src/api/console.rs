//! The console's files, and signing in to it. The files hold no data, so they need no token.

use std::borrow::Cow;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use fissile_model::api::{SESSIONS, TICKETS};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access;
use super::document::Routes;
use super::error::json_body;
use super::rights::Owner;
use super::{Api, ApiError};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");
/// With the last two, a browser refuses to read any text as markup or as a script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const MEDIA_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

pub(super) fn add(routes: &mut Routes) {
    let schema = json!({ "type": "object", "properties": { "ticket": { "type": "string" } } });
    routes
        .describe(Method::POST, TICKETS, "A ticket that signs a browser in to the console, once")
        .gives_content(200, "application/json", schema)
        .handle(async |_: Owner, State(api): State<Api>| {
            api.credentials
                .ticket()
                .await
                .map(|it| Json(json!({ "ticket": it })))
                .map_err(unrecorded)
        });
    routes
        .describe(Method::DELETE, SESSIONS, "Sign every browser out, and revoke unused tickets")
        .gives_nothing(200)
        .handle(async |_: Owner, State(api): State<Api>| {
            api.credentials.end_all_sessions().await.map_err(unrecorded)
        });
}

fn unrecorded(error: fissile_store::Error) -> ApiError {
    ApiError::internal(format!("cannot change the record of sessions: {error}"))
}

pub(super) fn open_routes(api: Api) -> axum::Router {
    axum::Router::new()
        .route("/console", get(async || Redirect::temporary("console/")))
        .route("/console/", get(file))
        .route("/console/{*path}", get(file))
        .route("/console/session", post(sign_in).delete(sign_out))
        .with_state(api)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Proof {
    ticket: String,
    token: String,
}

async fn sign_in(
    State(api): State<Api>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Value>, ApiError> {
    let Proof { ticket, token } = json_body(body)?;
    let problem = match &*ticket {
        "" if !token.trim().is_empty() && access::is_same(&token, &api.token) => None,
        "" => Some("the token is wrong"),
        _ if api.credentials.redeem(&ticket).await.map_err(unrecorded)? => None,
        _ => Some("this link has been used, or has expired: run `fissile console` again"),
    };
    problem.map_or(Ok(()), |problem| Err(ApiError::new(401, "Unauthorized", problem)))?;
    let (session, expires) = api.credentials.open_session().await.map_err(unrecorded)?;
    let expires = jiff::Timestamp::from_second(expires).unwrap_or_default().to_string();
    Ok(Json(json!({ "session": session, "expires": expires })))
}

async fn sign_out(State(api): State<Api>, headers: HeaderMap) -> Result<StatusCode, ApiError> {
    let session = access::bearer(&headers);
    let session =
        session.ok_or_else(|| ApiError::new(401, "Unauthorized", "a session is required"))?;
    api.credentials.end_session(session).await.map(|()| StatusCode::NO_CONTENT).map_err(unrecorded)
}

fn content(name: &str) -> Option<Cow<'static, [u8]>> {
    // Work on the console then needs no build.
    match std::env::var_os("FISSILE_CONSOLE_DIR") {
        Some(_) if name.split('/').any(|part| part.is_empty() || part.starts_with('.')) => None,
        Some(folder) => {
            std::fs::read(std::path::Path::new(&folder).join(name)).ok().map(Cow::Owned)
        }
        None => FILES.get_file(name).map(|file| file.contents().into()),
    }
}

async fn file(uri: Uri) -> Result<Response, ApiError> {
    let name = uri.path().strip_prefix("/console/").filter(|name| !name.is_empty());
    let name = name.unwrap_or("index.html");
    let found = MEDIA_TYPES.iter().find(|(ending, _)| name.ends_with(ending));
    let found = found.and_then(|(_, media_type)| Some((*media_type, content(name)?)));
    let (media_type, content) =
        found.ok_or_else(|| ApiError::new(404, "NotFound", "the console has no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    Ok((headers, content).into_response())
}
