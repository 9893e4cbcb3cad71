//! The runtime of functions that are programs of their own. It waits in the pool like any other.
//! A Go or Rust function is then started once and given the listening socket, so nothing stands
//! between it and the router. A binary function is started for each request.

mod call;
mod input;
mod listener;
mod program;
mod reaper;
mod server;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::{env, io};

use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use listener::Listener;
use parking_lot::Mutex;
use program::Program;
use serde::Deserialize;
use server::Server;
use subtle::ConstantTimeEq;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};

const KEY_VARIABLE: &str = "FISSILE_SPECIALIZE_KEY";
const SPECIALIZE_LIMIT: usize = 8 << 20;

type Refusal = (StatusCode, String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Go,
    Rust,
    Binary,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Go => "go",
            Self::Rust => "rust",
            Self::Binary => "binary",
        }
    }

    /// Whether one instance can hold several functions.
    pub fn is_shareable(self) -> bool {
        self == Self::Binary
    }
}

impl std::str::FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Go, Self::Rust, Self::Binary].into_iter();
        all.find(|kind| kind.name() == name).ok_or("it must be go, rust or binary")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Load {
    filepath: PathBuf,
    function_name: String,
    #[serde(rename = "FunctionMetadata")]
    metadata: Metadata,
    env: BTreeMap<String, String>,
    file_name: String,
    key: String,
    log_marks: bool,
    /// With these the instance becomes a Procfile's server.
    command: Vec<String>,
    directory: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
}

struct Runtime {
    kind: Kind,
    key: Option<String>,
    /// What a binary function's callers must show.
    call_key: OnceLock<String>,
    shared: bool,
    listener: Listener,
    /// Whether a function is loaded. Loads take turns at it.
    taken: tokio::sync::Mutex<bool>,
    /// Binary functions, by uid if the runtime is shared, and else under the empty one.
    programs: Mutex<HashMap<String, Arc<Program>>>,
    servers: mpsc::Sender<Server>,
    /// What this process becomes once it has answered the load.
    successor: Mutex<Option<std::process::Command>>,
    has_successor: Notify,
}

/// Returns when it is told to end, or when the function's server has.
pub fn run(kind: Kind) -> io::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let ((listener, accepting), (servers, mut started)) = (Listener::open()?, mpsc::channel(1));
        let runtime = Arc::new(Runtime {
            key: env::var(KEY_VARIABLE).ok().filter(|key| !key.is_empty()),
            shared: env::var_os("FISSILE_SHARED").is_some_and(|value| value == "1"),
            call_key: OnceLock::new(),
            taken: Default::default(),
            programs: Mutex::default(),
            successor: Mutex::default(),
            has_successor: Notify::new(),
            kind,
            listener,
            servers,
        });
        let routes = axum::Router::new()
            .route("/specialize", post(specialize))
            .route("/v2/specialize", post(specialize))
            .layer(DefaultBodyLimit::max(SPECIALIZE_LIMIT))
            .fallback(answer)
            .with_state(runtime.clone())
            .into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(reaper::reap_orphans(signal(SignalKind::child())?));
        let mut terminate = signal(SignalKind::terminate())?;
        // Only such a listener tells handlers the peer's address.
        let accepting = accepting.tap_io(|_| ());
        let own = runtime.clone();
        let told = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                () = own.has_successor.notified() => {}
            }
        };
        let mut serving =
            tokio::spawn(axum::serve(accepting, routes).with_graceful_shutdown(told).into_future());
        tokio::select! {
            biased;
            Some(server) = started.recv() => server.supervise().await,
            served = &mut serving => {
                served??;
                let successor = runtime.successor.lock().take();
                successor.map_or(Ok(ExitCode::SUCCESS), |mut command| Err(command.exec()))
            }
        }
    })
}

async fn specialize(
    State(runtime): State<Arc<Runtime>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    runtime.authorize(peer, &headers)?;
    let malformed = |why: String| (StatusCode::BAD_REQUEST, format!("The request is wrong: {why}"));
    let mut load: Load = match body.trim_ascii() {
        [] => Load::default(),
        json => serde_json::from_slice(json).map_err(|error| malformed(error.to_string()))?,
    };
    if uri.path() == "/specialize" {
        let folder = env::var_os("USERFUNCVOL").unwrap_or_else(|| "/userfunc".into());
        load.filepath = PathBuf::from(folder).join("user");
    }
    let mut taken = runtime.taken.lock().await;
    if *taken && !runtime.shared {
        return Err((StatusCode::BAD_REQUEST, "A function is already loaded.".into()));
    }
    let offers =
        runtime.load(load).await.map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    *taken = true;
    // The function's own server takes over, and no request may come down this connection.
    let headers =
        [("x-fissile-variables", "set"), ("x-fissile-offers", offers), ("connection", "close")];
    Ok((headers, "Loaded.\n").into_response())
}

impl Runtime {
    fn authorize(&self, peer: SocketAddr, headers: &HeaderMap) -> Result<(), Refusal> {
        let offered = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        match &self.key {
            Some(key) if offered.ct_eq(format!("Bearer {key}").as_bytes()).into() => Ok(()),
            Some(_) => {
                Err((StatusCode::UNAUTHORIZED, "Specializing needs the instance's key.".into()))
            }
            None if peer.ip().to_canonical().is_loopback() => Ok(()),
            None => Err((StatusCode::FORBIDDEN, "Only the pod's fetcher may specialize.".into())),
        }
    }

    /// Returns what it offers.
    async fn load(&self, load: Load) -> Result<&'static str, String> {
        if self.shared && !(self.kind.is_shareable() && load.command.is_empty()) {
            return Err("A compiled function or a server needs an instance to itself, so its environment's \
                        allowedFunctionsPerContainer cannot be infinite."
                .into());
        }
        if let Some(command) = program::successor(&load) {
            *self.successor.lock() = Some(command);
            self.listener.close();
            self.has_successor.notify_one();
            return Ok("command");
        }
        let program = Program::find(self.kind, &load)?;
        if self.kind == Kind::Binary {
            let uid = if self.shared { load.metadata.uid } else { String::new() };
            self.programs.lock().insert(uid, program.into());
            if load.key.is_empty() {
                return Ok("");
            }
            self.call_key.get_or_init(|| load.key);
            return Ok("key");
        }
        let (server, offers) = Server::start(self.kind, &program, &load, &self.listener).await?;
        self.listener.stop_accepting();
        self.servers.send(server).await.map_err(|_| "The runtime is stopping.")?;
        Ok(offers)
    }
}

async fn answer(State(runtime): State<Arc<Runtime>>, mut request: Request) -> Response {
    if let Some(key) = runtime.call_key.get() {
        let shown = request.headers_mut().remove("x-fissile-key");
        if !shown.is_some_and(|shown| shown.as_bytes().ct_eq(key.as_bytes()).into()) {
            return match request.uri().path() {
                "/healthz" => "OK\n".into_response(),
                _ => (StatusCode::FORBIDDEN, "Only routers may call a function.\n").into_response(),
            };
        }
    }
    let uid = request.headers().get("x-fission-function-uid").filter(|_| runtime.shared);
    let uid = uid.and_then(|uid| uid.to_str().ok()).unwrap_or_default();
    let program = runtime.programs.lock().get(uid).cloned();
    match program {
        Some(program) => call::call(&program, request).await,
        None if request.uri().path() == "/healthz" && uid.is_empty() => "OK\n".into_response(),
        None => (StatusCode::SERVICE_UNAVAILABLE, "No function is loaded.\n").into_response(),
    }
}

/// As in "it exited with status 1".
fn ending(status: std::process::ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was killed by {}", status.to_string().replacen(": ", " ", 1)),
    }
}
