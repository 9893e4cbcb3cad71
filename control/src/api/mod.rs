//! The REST API, on the routes of Fission's controller.

mod access;
mod admit;
mod archives;
mod builds;
mod console;
mod document;
mod error;
mod forward;
mod gateway;
mod logs;
mod objects;
mod oversize;
mod reach;
mod releases;
mod resources;
mod rights;
mod running;
mod storage;
mod tokens;
mod volumes;
mod watch;

use std::sync::Arc;

pub use access::behind_token;
pub use admit::{Admit, Rejection};
use axum::Json;
use axum::extract::State;
use axum::http::{Method, Uri};
use document::Routes;
pub use error::ApiError;
use fissile_keys::signing::Trust;
use fissile_logs::{Influx, LogStore};
use fissile_model::api::{ARCHIVES, GARBAGE, MAX_OBJECT_SIZE, VERSION_HEADER};
use fissile_model::each_kind;
use fissile_model::report::ServerInfo;
use fissile_store::Store;
pub use releases::{Publishing, Resolution};
use rights::{Caller, Need};
use serde_json::{Value, json};
use storage::StorageService;
use tokio_util::sync::CancellationToken;

use crate::storage::{Collector, Storage};
use crate::{Builds, Credentials, Platform};

const HEALTH: &str = "/healthz";
const LINES: &str = "application/x-ndjson";

#[derive(Clone)]
pub struct Api {
    pub store: Arc<dyn Store>,
    pub storage: Arc<Storage>,
    /// In a cluster they are claims, which are not its to keep.
    pub volumes: Option<fissile_volumes::Volumes>,
    pub collector: Collector,
    pub builds: Arc<dyn Builds>,
    pub trust: Trust,
    pub platform: Arc<dyn Platform>,
    /// Whether canaries' queries can be answered.
    pub has_prometheus: bool,
    /// Where the loggers keep functions' logs.
    pub influx: Option<Influx>,
    /// Where they are on one machine.
    pub logs: Option<Arc<LogStore>>,
    pub publishing: Arc<Publishing>,
    pub token: Arc<str>,
    pub credentials: Arc<Credentials>,
    /// Once it is cancelled, streams break off and connections close with their next answer.
    pub stopping: CancellationToken,
}

impl Api {
    /// The whole service, with `others` behind the install's token alone. With `unsigned`, it takes
    /// Fission's storage calls from anyone.
    pub fn into_router(self, others: axum::Router, unsigned: bool) -> axum::Router {
        let refuse = async |method: Method| not_allowed(&method);
        let own = routes().router.with_state(self.clone());
        let own = own.fallback(no_route).method_not_allowed_fallback(refuse);
        let own = access::guard(oversize::refuse(own), &self.token, self.credentials.clone());
        let others = behind_token(others.method_not_allowed_fallback(refuse), &self.token);
        let open = oversize::refuse(console::open_routes(self.clone()));
        let all =
            StorageService::routes(self.clone(), unsigned).merge(open).merge(others).merge(own);
        all.layer(axum::middleware::from_fn_with_state(self, forward::route))
    }
}

pub fn openapi() -> Value {
    routes().document()
}

fn routes() -> Routes {
    let mut routes = Routes::default();
    each_kind!(R => resources::add::<R>(&mut routes));
    archives::add(&mut routes);
    volumes::add(&mut routes);
    builds::add(&mut routes);
    running::add(&mut routes);
    releases::add(&mut routes);
    logs::add(&mut routes);
    gateway::add(&mut routes);
    console::add(&mut routes);
    tokens::add(&mut routes);
    routes
        .describe(Method::GET, "/", "The version, and where the parts listen")
        .needs(Need::Handler)
        .gives::<ServerInfo>(200)
        .handle(async |State(api): State<Api>, caller: Caller| {
            let (inline_only, refused_namespaces) = (api.storage.is_absent(), api.store.refused());
            let token = caller.token().cloned();
            Json(ServerInfo { inline_only, refused_namespaces, token, ..api.platform.info() })
        });
    routes
        .describe(Method::GET, HEALTH, "Whether the service is up")
        .without_token()
        .gives_nothing(200)
        .handle(async || ());
    routes
        .describe(Method::GET, "/v2/apidocs.json", "This document")
        .needs(Need::Handler)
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
