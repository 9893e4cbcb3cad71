//! The REST API, on the routes of Fission's controller.

mod admit;
mod archives;
mod document;
mod error;
mod resources;
mod running;
mod storage;
pub(crate) mod watch;

use std::sync::Arc;

pub(crate) use admit::Admit;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use document::Routes;
pub use error::ApiError;
use fissile_fetcher::Storage;
use fissile_model::report::ServerInfo;
use fissile_model::{ConfigMap, Environment, Function, HttpTrigger, Package, Secret};
use fissile_store::Store;
use serde_json::{Value, json};
pub use storage::StorageService;
use subtle::ConstantTimeEq;

use crate::Platform;

/// On a list, the resource version from which to watch.
pub(crate) const VERSION_HEADER: &str = "x-fissile-resource-version";
pub(crate) const ARCHIVES: &str = "/v2/archives";
const HEALTH: &str = "/healthz";
const LINES: &str = "application/x-ndjson";

#[derive(Clone)]
pub struct Api {
    pub store: Arc<dyn Store>,
    pub storage: Arc<dyn Storage>,
    pub platform: Arc<dyn Platform>,
}

impl Api {
    /// The whole service, with `others` behind the same token.
    pub fn into_router(self, token: &str, others: axum::Router) -> axum::Router {
        let router = routes()
            .router
            .with_state(self)
            .merge(others)
            .fallback(no_route)
            .method_not_allowed_fallback(async |method: Method| not_allowed(&method));
        behind_token(router, token)
    }
}

pub fn openapi() -> Value {
    routes().document()
}

fn routes() -> Routes {
    let mut routes = Routes::default();
    resources::add::<Environment>(&mut routes);
    resources::add::<Package>(&mut routes);
    resources::add::<Function>(&mut routes);
    resources::add::<HttpTrigger>(&mut routes);
    resources::add::<Secret>(&mut routes);
    resources::add::<ConfigMap>(&mut routes);
    archives::add(&mut routes);
    running::add(&mut routes);
    routes
        .describe(Method::GET, "/", "The version, and where the parts listen")
        .gives::<ServerInfo>(200)
        .handle(async |State(api): State<Api>| Json(api.platform.info()));
    routes
        .describe(Method::GET, HEALTH, "Whether the service is up")
        .without_token()
        .gives_nothing(200)
        .handle(async || ());
    routes
        .describe(Method::GET, "/v2/apidocs.json", "This document")
        .gives_content(200, "application/json", json!({ "type": "object" }))
        .handle(async || Json(openapi()));
    routes
}

async fn no_route(uri: Uri) -> ApiError {
    match uri.path() {
        path if path.starts_with("/v1/") => {
            ApiError::bad_request("this server speaks version 2 of the API: use /v2/...")
        }
        path => ApiError::new(404, "NotFound", format!("the API has no route {path}")),
    }
}

fn not_allowed(method: &Method) -> ApiError {
    ApiError::new(405, "MethodNotAllowed", format!("{method} is not allowed here"))
}

/// Lets only requests with the token through, and the health check.
pub fn behind_token(routes: axum::Router, token: &str) -> axum::Router {
    routes.layer(middleware::from_fn_with_state(Arc::from(token), authenticate))
}

async fn authenticate(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    match check_bearer(request.headers(), &token) {
        Err(problem) if request.uri().path() != HEALTH => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], ApiError::new(401, "Unauthorized", problem))
                .into_response()
        }
        _ => next.run(request).await,
    }
}

fn check_bearer(headers: &HeaderMap, token: &str) -> Result<(), &'static str> {
    let given =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, given)) if given.trim().as_bytes().ct_eq(token.as_bytes()).into() => Ok(()),
        Some(_) => Err("the token is wrong"),
        None => Err("a bearer token is required"),
    }
}
