//! The fetcher's API, and its memory of what the pod holds.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use fissile_keys::Key;
use fissile_link::{InstanceId, Offer};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{
    DRAINED, END, HOLDINGS, Holdings, Host, INSPECT, LOAD, LOG, Line, Listener, Loader, Order,
    READINESS, RELEASE, START, recipient, unix_time,
};
use crate::procfile::Signalled;
use crate::{Error, written};

/// Inline code, and the function's secrets and config maps of up to 1 MiB each.
const ORDER_LIMIT: usize = 16 << 20;

type Refusal = (StatusCode, String);

pub enum Runtimes {
    /// In the container beside the fetcher's.
    One(Loader),
    Several(Arc<Host>),
}

pub struct Sidecar {
    key: Key,
    pod_uid: String,
    runtimes: Runtimes,
    state: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    holdings: Holdings,
    placed: HashMap<InstanceId, written::Package>,
    loading: u32,
    /// The executor has said that the pod may stop.
    released: bool,
    ready: bool,
}

impl Progress {
    fn forget(&mut self, instance: &InstanceId) {
        self.placed.remove(instance);
        self.holdings.listeners.remove(instance);
        self.holdings.loaded.retain(|holding| holding.instance != *instance);
    }
}

/// Counts a load for as long as it lasts.
struct Admission<'a>(&'a watch::Sender<Progress>);

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.loading -= 1);
    }
}

fn closed() -> Refusal {
    (StatusCode::CONFLICT, "the pod takes no more functions".into())
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::Unreachable(_) => (StatusCode::BAD_GATEWAY, error.to_string()),
        _ => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
    }
}

impl Sidecar {
    pub fn new(key: Key, pod_uid: String, runtimes: Runtimes) -> Arc<Self> {
        Arc::new(Self { key, pod_uid, runtimes, state: watch::Sender::default() })
    }

    /// Turns ready, after carrying out the order if there is one.
    pub async fn begin(&self, order: Option<Order>) -> Result<(), String> {
        if let Some(order) = order {
            self.load(order).await.map_err(|(_, cause)| cause)?;
        }
        self.state.send_modify(|state| state.ready = true);
        Ok(())
    }

    pub fn routes(self: Arc<Self>) -> axum::Router {
        // Routers count an open WebSocket as work in flight, so these events tell nothing new.
        let acknowledge = get(async || ());
        axum::Router::new()
            .route(LOAD, post(load))
            .route(START, post(start))
            .route(END, post(end))
            .route(LOG, post(log))
            .route(HOLDINGS, post(holdings))
            .route(INSPECT, post(inspect))
            .route(RELEASE, post(release))
            .route(&format!("{DRAINED}/{{signature}}"), get(drained))
            .route(READINESS, get(readiness))
            .route("/healthz", acknowledge.clone())
            .route("/wsevent/start", acknowledge.clone())
            .route("/wsevent/end", acknowledge)
            .layer(DefaultBodyLimit::max(ORDER_LIMIT))
            .with_state(self)
    }

    fn open<T: DeserializeOwned>(&self, path: &str, sealed: &[u8]) -> Result<T, Refusal> {
        let json = self.key.open(&recipient(&self.pod_uid, path), sealed, unix_time());
        let stranger = || (StatusCode::UNAUTHORIZED, "only the executor may call this".into());
        serde_json::from_slice(&json.ok_or_else(stranger)?).map_err(|error| {
            (StatusCode::BAD_REQUEST, format!("the fetcher cannot read this: {error}"))
        })
    }

    fn admit(&self, is_the_last: bool) -> Result<Admission<'_>, Refusal> {
        let admitted = self.state.send_if_modified(|state| {
            let open = !state.holdings.closed;
            state.holdings.closed |= is_the_last;
            state.loading += u32::from(open);
            open
        });
        if admitted { Ok(Admission(&self.state)) } else { Err(closed()) }
    }

    async fn load(&self, order: Order) -> Result<Option<Offer>, Refusal> {
        let Runtimes::One(loader) = &self.runtimes else { return Err(closed()) };
        let _admission = self.admit(!order.shared)?;
        // The function can read it, so it opens this pod alone.
        let key = self.key.sign(&format!("calls {}", self.pod_uid));
        let outcome = loader.load(&order, &key, "", Signalled::FirstProcess).await;
        let (offer, placed) =
            outcome.inspect_err(|_| loader.unload(&order.holding.instance)).map_err(refusal)?;
        self.state.send_modify(|state| {
            state.placed.insert(order.holding.instance.clone(), placed);
            state.holdings.loaded.push(order.holding);
            state.holdings.offer.clone_from(&offer);
        });
        Ok(offer)
    }

    fn host(&self) -> Result<&Arc<Host>, Refusal> {
        match &self.runtimes {
            Runtimes::Several(host) => Ok(host),
            Runtimes::One(_) => Err(closed()),
        }
    }
}

async fn start(
    State(sidecar): State<Arc<Sidecar>>,
    body: Bytes,
) -> Result<Json<Listener>, Refusal> {
    let order: Order = sidecar.open(START, &body)?;
    drop(body);
    let (host, _admission, instance) =
        (sidecar.host()?, sidecar.admit(false)?, order.holding.instance.clone());
    let key = sidecar.key.sign(&format!("calls {} {instance}", sidecar.pod_uid));
    let (port, offer, placed) = host.load(&order, &key).await.map_err(refusal)?;
    let listener = Listener { port, offer };
    sidecar.state.send_modify(|state| {
        state.placed.insert(instance.clone(), placed);
        state.holdings.listeners.insert(instance.clone(), listener.clone());
        state.holdings.loaded.push(order.holding);
    });
    let (sidecar, host) = (sidecar.clone(), host.clone());
    tokio::spawn(async move {
        host.end(&instance).await;
        sidecar.state.send_modify(|state| state.forget(&instance));
    });
    Ok(Json(listener))
}

async fn end(State(sidecar): State<Arc<Sidecar>>, body: Bytes) -> Result<Json<String>, Refusal> {
    let instance = sidecar.open(END, &body)?;
    Ok(Json(sidecar.host()?.end(&instance).await))
}

async fn log(State(sidecar): State<Arc<Sidecar>>, body: Bytes) -> Result<Json<Vec<Line>>, Refusal> {
    let (instance, after) = sidecar.open(LOG, &body)?;
    Ok(Json(sidecar.host()?.log(&instance, after)))
}

/// In a task of its own, so that the pod's state stays true if the executor goes away.
async fn load(
    State(sidecar): State<Arc<Sidecar>>,
    body: Bytes,
) -> Result<Json<Option<Offer>>, Refusal> {
    let order = sidecar.open(LOAD, &body)?;
    drop(body);
    let loading = tokio::spawn(async move { sidecar.load(order).await.map(Json) });
    loading.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn holdings(
    State(sidecar): State<Arc<Sidecar>>,
    body: Bytes,
) -> Result<Json<Holdings>, Refusal> {
    sidecar.open::<()>(HOLDINGS, &body)?;
    Ok(Json(sidecar.state.borrow().holdings.clone()))
}

async fn inspect(
    State(sidecar): State<Arc<Sidecar>>,
    body: Bytes,
) -> Result<Json<Option<String>>, Refusal> {
    let instance: InstanceId = sidecar.open(INSPECT, &body)?;
    // A pod that loads itself is not told the name of its instance.
    let find = |state: &Progress| state.placed.get(&instance).or(state.placed.get("")).cloned();
    let placed = find(&sidecar.state.borrow());
    let look = move || placed?.warning();
    Ok(Json(tokio::task::spawn_blocking(look).await.unwrap_or_default()))
}

async fn release(State(sidecar): State<Arc<Sidecar>>, body: Bytes) -> Result<(), Refusal> {
    let instance: Option<InstanceId> = sidecar.open(RELEASE, &body)?;
    match (&sidecar.runtimes, instance.clone()) {
        (Runtimes::One(loader), Some(instance)) => loader.unload(&instance),
        (Runtimes::Several(host), Some(instance)) => {
            let host = host.clone();
            // Once it has ended its place is free, so the answer waits for that if the caller does.
            let _ = tokio::spawn(async move { host.stop(Some(&instance)).await }).await;
        }
        (_, None) => {}
    }
    sidecar.state.send_modify(|state| match instance {
        Some(instance) => state.forget(&instance),
        None => {
            (state.holdings, state.released) =
                (Holdings { closed: true, ..Holdings::default() }, true)
        }
    });
    Ok(())
}

async fn drained(State(sidecar): State<Arc<Sidecar>>, Path(signature): Path<String>) -> StatusCode {
    if !sidecar.key.has_signed(DRAINED, signature) {
        return StatusCode::UNAUTHORIZED;
    }
    sidecar.state.send_modify(|state| state.holdings.closed = true);
    let idle = |state: &Progress| state.holdings.loaded.is_empty() && state.loading == 0;
    let _ = sidecar.state.subscribe().wait_for(|state| state.released || idle(state)).await;
    StatusCode::OK
}

async fn readiness(State(sidecar): State<Arc<Sidecar>>) -> StatusCode {
    if sidecar.state.borrow().ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}
