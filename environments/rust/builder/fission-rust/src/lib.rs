//! Serves an axum handler as a function.
//!
//! Under Fissile it takes over the instance's listening socket. Anywhere else it listens on
//! loopback, at `FISSION_RUNTIME_PORT` or `PORT`.

mod accept;
mod call;
mod link;
mod turns;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{FromRawFd, OwnedFd};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub use axum;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
pub use axum::response::IntoResponse;
use axum::response::Response;
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

const PORT: u16 = 8889;

/// What the connections and the links share.
struct Instance {
    router: axum::Router,
    /// What callers must show, if anything.
    key: Option<String>,
    turns: turns::Turns,
    links: link::Links,
    runtime: tokio::runtime::Handle,
}

impl Instance {
    /// It takes as long for any key of the right length.
    fn has_key(&self, shown: &[u8]) -> bool {
        self.key.as_ref().is_some_and(|key| {
            let difference = key.bytes().zip(shown).fold(0, |sum, (own, its)| sum | (own ^ its));
            key.len() == shown.len() && std::hint::black_box(difference) == 0
        })
    }
}

/// Gives every request to one handler, until SIGTERM.
pub async fn serve<H: Handler<T, ()>, T: 'static>(handler: H) {
    serve_router(axum::Router::new().fallback(handler)).await;
}

/// Serves a router until SIGTERM, and then finishes the requests in flight. A panic gives 500.
/// If it cannot listen, it says why and ends the process.
pub async fn serve_router(router: axum::Router) {
    if let Err(error) = run(router).await {
        eprintln!("cannot serve: {error}");
        std::process::exit(1);
    }
}

async fn run(router: axum::Router) -> io::Result<()> {
    let listener = match inherited("FISSILE_SOCKET_FD")? {
        Some(socket) => socket,
        None => {
            let port = number("FISSION_RUNTIME_PORT").or_else(|| number("PORT"));
            TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(PORT)))?.into()
        }
    };
    let instance = Arc::new(Instance {
        router: router.with_state(()),
        key: std::env::var("FISSILE_CALL_KEY").ok().filter(|key| !key.is_empty()),
        turns: Default::default(),
        links: Default::default(),
        runtime: tokio::runtime::Handle::current(),
    });
    let connections = accept::start(listener, instance.clone())?;
    let mut terminate = signal(SignalKind::terminate())?;
    if let Some(pipe) = inherited("FISSILE_OFFER_FD")? {
        File::from(pipe).write_all(if instance.key.is_some() { b"m" } else { b"\n" })?;
    }
    // The function's child processes have no use for these.
    for variable in ["FISSILE_CALL_KEY", "FISSILE_OFFER_FD", "FISSILE_SOCKET_FD"] {
        // SAFETY: the standard library locks out Rust's readers, and a removal frees nothing under C's.
        unsafe { std::env::remove_var(variable) };
    }
    let guard = middleware::from_fn_with_state(instance.clone(), guard);
    axum::serve(connections, instance.router.clone().layer(guard))
        .with_graceful_shutdown(async move { terminate.recv().await.unwrap_or_default() })
        .await?;
    instance.links.drained().await;
    Ok(())
}

async fn guard(
    State(instance): State<Arc<Instance>>,
    mut request: Request,
    next: Next,
) -> Response {
    let shown = request.headers_mut().remove("x-fissile-key");
    match instance.key.is_none() || shown.is_some_and(|key| instance.has_key(key.as_bytes())) {
        true => surviving_panics(next.run(request)).await,
        false if request.uri().path() == "/healthz" => "OK\n".into_response(),
        false => (StatusCode::FORBIDDEN, "Only routers may call a function.\n").into_response(),
    }
}

async fn surviving_panics(call: impl Future<Output = Response>) -> Response {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
        (StatusCode::INTERNAL_SERVER_ERROR, "Internal server error\n").into_response()
    })
}

fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}

/// A copy takes its place, which the function's own children do not inherit.
fn inherited(variable: &str) -> io::Result<Option<OwnedFd>> {
    // SAFETY: the runtime passed a descriptor under that number, and a function serves only once.
    number(variable).map(|number| unsafe { OwnedFd::from_raw_fd(number) }.try_clone()).transpose()
}
