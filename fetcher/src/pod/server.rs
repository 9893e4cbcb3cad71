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
    DRAINED, HOLDINGS, Holdings, INSPECT, LOAD, Loader, Order, READINESS, RELEASE, recipient,
    unix_time,
};
use crate::{Error, written};

/// Inline code, and the function's secrets and config maps of up to 1 MiB each.
const ORDER_LIMIT: usize = 16 << 20;

type Refusal = (StatusCode, String);

pub struct Sidecar {
    key: Key,
    pod_uid: String,
    loader: Loader,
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

impl Sidecar {
    pub fn new(key: Key, pod_uid: String, loader: Loader) -> Arc<Self> {
        Arc::new(Self { key, pod_uid, loader, state: watch::Sender::default() })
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

    async fn load(&self, order: Order) -> Result<Option<Offer>, Refusal> {
        let admitted = self.state.send_if_modified(|state| {
            let open = !state.holdings.closed;
            state.holdings.closed |= !order.shared;
            state.loading += u32::from(open);
            open
        });
        if !admitted {
            return Err((StatusCode::CONFLICT, "the pod takes no more functions".into()));
        }
        // The function can read it, so it opens this pod alone.
        let key = self.key.sign(&format!("calls {}", self.pod_uid));
        let outcome = self.loader.load(&order, &key).await;
        if outcome.is_err() {
            self.loader.unload(&order.holding.instance);
        }
        self.state.send_modify(|state| {
            state.loading -= 1;
            if let Ok((offer, placed)) = &outcome {
                state.placed.insert(order.holding.instance.clone(), placed.clone());
                state.holdings.loaded.push(order.holding);
                state.holdings.offer.clone_from(offer);
            }
        });
        outcome.map(|(offer, _)| offer).map_err(|error| match error {
            Error::Unreachable(_) => (StatusCode::BAD_GATEWAY, error.to_string()),
            _ => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        })
    }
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
    instance.iter().for_each(|instance| sidecar.loader.unload(instance));
    sidecar.state.send_modify(|state| match instance {
        Some(instance) => {
            state.placed.remove(&instance);
            state.holdings.loaded.retain(|holding| holding.instance != instance)
        }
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
