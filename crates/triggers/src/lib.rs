//! Calls functions for timers, message queues, Kubernetes events and async calls.
//!
//! Every source hands its calls to one core, `delivery`, which makes them through the router's
//! internal listener. What must outlast a crash is in a broker or in the durable [`queue`].

mod api;
mod async_calls;
mod brokers;
mod delivery;
mod functions;
mod metrics;
mod mq;
pub mod queue;
mod status;
mod supervise;
mod timer;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_calls::AsyncCalls;
pub use brokers::Settings as BrokerSettings;
use delivery::Caller;
pub use delivery::LocalRouter;
use fissile_model::call::Call;
use fissile_model::{ObjectMeta, QueueTrigger, Resource, TimeTrigger, WatchTrigger};
use fissile_reconcile::vital;
use fissile_store::Store;
use functions::Functions;
use metrics::Metrics;
use queue::{Key, Queue};
use supervise::supervise;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct Settings {
    /// The router's internal listener.
    pub internal_url: String,
    /// If the router is in this process, calls go this way instead.
    pub local_router: Option<LocalRouter>,
    pub token: String,
    /// The most async calls of one function at once.
    pub async_concurrency: usize,
    /// For Kafka triggers that name no broker, and for destinations that are topics.
    pub kafka: BrokerSettings,
    /// Without one, watches do nothing.
    pub cluster: Option<kube::Client>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the token cannot stand in a header")]
    Token,
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

/// What all sources share.
struct Core {
    settings: Settings,
    store: Arc<dyn Store>,
    queue: Arc<dyn Queue>,
    caller: Caller,
    functions: Functions,
    responders: mq::Responders,
    /// Tells this process from other replicas, and from its own earlier runs.
    run: u64,
    metrics: Metrics,
    /// Only the leader writes statuses.
    is_leader: tokio::sync::watch::Sender<bool>,
    /// All that a drain waits for.
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Clone)]
pub struct Triggers {
    core: Arc<Core>,
    calls: Arc<AsyncCalls>,
}

impl Triggers {
    /// Starts what every replica does: message queues and async calls.
    pub fn start(
        settings: Settings,
        store: Arc<dyn Store>,
        queue: Arc<dyn Queue>,
        registry: &prometheus::Registry,
    ) -> Result<Self, Error> {
        let core = Arc::new(Core {
            caller: Caller::new(
                &settings.internal_url,
                &settings.token,
                settings.local_router.clone(),
            )
            .ok_or(Error::Token)?,
            functions: Functions::default(),
            responders: Default::default(),
            run: uuid::Uuid::new_v4().as_u64_pair().1,
            metrics: Metrics::register(registry)?,
            is_leader: tokio::sync::watch::Sender::new(false),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            settings,
            store,
            queue,
        });
        core.queue.begin_run(core.run);
        let own = core.clone();
        vital::spawn("the triggers' view of functions", async move {
            own.stop.run_until_cancelled(own.functions.follow(own.store.clone())).await
        });
        let queues = supervise::<QueueTrigger>(core.clone(), core.stop.clone());
        core.tasks.spawn(vital::watched("the queue triggers' supervisor", queues));
        Ok(Self { calls: AsyncCalls::start(core.clone()), core })
    }

    /// Runs the timers and the watches, until the future is dropped or the triggers stop.
    pub async fn lead(&self) {
        let (core, term) = (&self.core, self.core.stop.child_token());
        let _leadership = Leadership::take(core, term.clone());
        tokio::join!(
            supervise::<TimeTrigger>(core.clone(), term.clone()),
            supervise::<WatchTrigger>(core.clone(), term.clone()),
            term.run_until_cancelled(async {
                loop {
                    if let Err(error) = sweep(core).await {
                        tracing::debug!("cannot clear up after deleted triggers: {error}");
                    }
                    tokio::time::sleep(SWEEP_INTERVAL).await;
                }
            })
        );
    }

    /// Where routers store calls, and the dead letters' API. The caller puts a token before them.
    pub fn routes(&self) -> axum::Router {
        api::routes(self.clone())
    }

    /// Returns when the call is durable.
    pub async fn store(self, call: Call) -> Result<(), queue::Error> {
        self.calls.store(&call).await
    }

    /// Begins no more calls. Async calls are still stored.
    pub fn stop(&self) {
        self.core.stop.cancel();
    }

    /// Stops, and waits until the calls in flight have ended and been acknowledged.
    pub async fn drain(&self) {
        self.stop();
        self.core.tasks.close();
        self.core.tasks.wait().await;
        self.core.queue.flush().await;
    }
}

/// The leadership, which ends when this is dropped.
struct Leadership<'a>(&'a Core, CancellationToken);

impl<'a> Leadership<'a> {
    fn take(core: &'a Core, term: CancellationToken) -> Self {
        core.is_leader.send_replace(true);
        Self(core, term)
    }
}

impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        self.1.cancel();
        self.0.is_leader.send_replace(false);
    }
}

/// Removes what the queue keeps for triggers that are gone.
async fn sweep(core: &Core) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    #[derive(serde::Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    // The keys are read first, so that none is of a trigger made after the lists.
    let mut orphans: HashSet<Key> = core.queue.marked().await?.into_iter().collect();
    for plural in [TimeTrigger::KIND.plural, WatchTrigger::KIND.plural] {
        if orphans.is_empty() {
            break;
        }
        let listing = core.store.list(plural, None).await?;
        if !listing.refused.is_empty() {
            return Ok(());
        }
        for record in listing.records {
            orphans.remove(&Key::trigger(&serde_json::from_str::<Object>(&record.json)?.metadata));
        }
    }
    for key in orphans {
        core.queue.forget(&key).await?;
    }
    Ok(())
}
