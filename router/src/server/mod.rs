//! A running router: its listeners and threads, its readiness, and its drain.

mod accept;
mod http1;
mod http2;
mod local;
mod proxy_protocol;
mod scrape;
mod sleepers;
mod tables;
mod tls;
mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use accept::Acceptor;
pub use accept::Listener;
use fissile_reconcile::vital;
use fissile_store::Source;
pub use local::LocalClient;
pub use tables::Progress;
pub use tls::Tls;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use worker::{Load, Worker};

use crate::admission::link::Link;
use crate::admission::peers::Peers;
use crate::admission::{Broker, Lender, Targets};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::decision::{self, Core, Intake};
use crate::message::Port;

/// After this long a router with its routes turns ready without the executor.
const EXECUTOR_PATIENCE: Duration = Duration::from_secs(30);
/// A drain ends once no request has been in flight for this long.
const QUIET: Duration = Duration::from_millis(100);
/// A client that is at work has sent its next request by then, and the answer has closed its connection.
const IDLE_GRACE: Duration = Duration::from_secs(2);
const DRAIN_POLL: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path} for TLS: {cause}")]
    Certificate { path: PathBuf, cause: String },
    #[error("cannot set TLS up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot start the router: {0}")]
    Start(#[from] io::Error),
    #[error(transparent)]
    Settings(#[from] decision::Error),
}

pub struct Router {
    core: Arc<Core>,
    targets: Arc<Targets>,
    workers: Arc<[Arc<Worker>]>,
    threads: Vec<worker::Thread>,
    /// Until it is set, nothing is accepted and the executor is not called.
    opened: watch::Sender<bool>,
    /// Once it is set, nothing more is accepted.
    draining: watch::Sender<bool>,
    ready: watch::Receiver<bool>,
    progress: Progress,
    /// The link to the executor, and the way to tell it whether the drain was clean.
    link: (JoinHandle<()>, oneshot::Sender<bool>),
    lender: Lender,
    _chores: JoinSet<()>,
}

impl Router {
    /// Watches, the executor link and reloads run on the caller's runtime; requests, on threads
    /// of their own. `executor` is a base URL. It does all that can fail, and serves nothing
    /// before [`Self::open`].
    pub fn start(
        config: Config,
        listeners: Vec<Listener>,
        source: Arc<dyn Source>,
        executor: String,
        registry: &prometheus::Registry,
    ) -> Result<Self, Error> {
        let has_tls = listeners.iter().any(|listener| listener.tls.is_some());
        let core = Arc::new(Core::new(Config { has_tls, ..config }, registry)?);
        crate::http_client::trust(&core.config.auth_authorities);
        let (draining, mut chores) = (watch::Sender::new(false), JoinSet::new());
        let opened = watch::Sender::new(false);
        let opening = || {
            let mut opened = opened.subscribe();
            async move { opened.wait_for(|is_open| *is_open).await.is_ok() }
        };
        let spawned = (0..core.config.threads.max(1))
            .map(|index| Worker::spawn(index, &core, draining.subscribe()));
        let (workers, threads): (Vec<_>, Vec<_>) = spawned.collect::<io::Result<_>>()?;
        let workers = Arc::<[_]>::from(workers);

        for Listener { socket, is_internal, tls } in listeners {
            Acceptor::prepare(&socket)?;
            let public = if tls.is_some() { Port::Tls } else { Port::Plain };
            let tls = tls.map(Arc::new);
            let acceptor = Acceptor {
                socket,
                port: if is_internal { Port::Internal } else { public },
                tls: tls.as_ref().map(|tls| tls.acceptor(core.clone())).transpose()?,
                workers: workers.clone(),
            };
            if let Some(tls) = tls {
                chores.spawn(vital::watched("the reloading of certificates", tls.reload_forever()));
            }
            let (mut draining, opening) = (draining.subscribe(), opening());
            workers[0].run(move || {
                let task = tokio::task::spawn_local(vital::watched("a listener", async {
                    if opening.await {
                        acceptor.run().await
                    }
                }));
                tokio::task::spawn_local(async move {
                    let _ = draining.wait_for(|is_draining| *is_draining).await;
                    task.abort();
                });
            });
        }
        let (targets, (applied, progress)) =
            (Arc::<Targets>::default(), watch::channel(tables::nothing_applied(&core.config)));
        let (catalog, progress) =
            (Catalog::for_router(targets.clone(), &core.config, &core.metrics), Progress(progress));
        chores.spawn(tables::build_forever(core.clone(), catalog, source, applied));

        let (id, (synced, mut has_synced)) =
            (uuid::Uuid::new_v4().to_string().into(), watch::channel(false));
        let (peers, lender) = Peers::new(core.config.peers.clone(), &core.config.token);
        let mut broker = Broker::new(id, targets.clone(), Instant::now());
        broker.has_peers = core.config.peers.is_some();
        let (told, routes) = watch::channel(Default::default());
        chores.spawn(progress.clone().publish(told, draining.subscribe()));
        let link =
            Link { broker, peers, executor, token: core.config.token.clone(), synced, routes };
        let (drained, was_clean) = oneshot::channel();
        let opening = opening();
        let link = vital::spawn("the link to the executor", async {
            if opening.await {
                link.run(async { was_clean.await.unwrap_or(false) }).await
            }
        });

        let ((turn_ready, ready), loading, shared) =
            (watch::channel(false), progress.clone().loaded(), core.clone());
        chores.spawn(async move {
            let synced = async {
                drop(timeout(EXECUTOR_PATIENCE, has_synced.wait_for(|synced| *synced)).await)
            };
            tokio::join!(loading, synced);
            shared.ready.store(true, Relaxed);
            turn_ready.send_replace(true);
        });
        Ok(Self {
            core,
            targets,
            workers,
            threads,
            opened,
            draining,
            ready,
            progress,
            link: (link, drained),
            lender,
            _chores: chores,
        })
    }

    /// Resolves when it has read its routes.
    pub async fn loaded(&self) {
        self.progress.clone().loaded().await;
    }

    pub fn open(&self) {
        self.opened.send_replace(true);
    }

    /// Gives the routes' own series, which are not in the registry, as pieces of a scrape.
    pub fn series(&self) -> impl Fn() -> fissile_exposition::Pieces + Clone + use<> {
        let (core, targets) = (self.core.clone(), self.targets.clone());
        move || scrape::pieces(&core.metrics, &targets)
    }

    /// What answers other routers' calls for slots.
    pub fn lender(&self) -> Lender {
        self.lender.clone()
    }

    /// For triggers in this process, in place of the internal listener.
    pub fn local_client(&self) -> LocalClient {
        LocalClient(self.workers.clone())
    }

    /// From now on async calls go there, and not to `triggers_url`.
    pub fn store_calls_by(&self, intake: Intake) {
        self.core.intake.get_or_init(|| intake);
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Resolves when `/readyz` first answers 200.
    pub async fn ready(&self) {
        let _ = self.ready.clone().wait_for(|ready| *ready).await;
    }

    /// Fails readiness, and goes on accepting for the drain's delay.
    pub async fn wind_down(&self) {
        if !self.core.draining.swap(true, Relaxed) {
            sleep(self.core.config.drain_delay).await;
        }
        self.close();
    }

    /// Accepts nothing more. Each connection closes with its next answer.
    pub fn close(&self) {
        self.core.draining.store(true, Relaxed);
        self.draining.send_replace(true);
    }

    /// For a router that is closed because another has its sockets. Resolves when its last
    /// connection has ended, however long that takes.
    pub async fn emptied(&self) {
        let open = |load: &Load| {
            load.connections.get() + load.internal_connections.get() + load.requests.get()
        };
        self.closing_idle(quiet(&self.workers, open, QUIET)).await;
    }

    /// Idle connections stay open for a while. Closing one would race with its next request; this
    /// way that request is served, and its answer closes the connection.
    async fn closing_idle<T>(&self, wait: impl Future<Output = T>) -> T {
        let closing = async {
            sleep(IDLE_GRACE).await;
            self.tell_connections(&self.core.closes_idle);
            std::future::pending().await
        };
        tokio::select! {
            done = wait => done,
            never = closing => never,
        }
    }

    fn tell_connections(&self, flag: &AtomicBool) {
        flag.store(true, Relaxed);
        self.workers.iter().for_each(|worker| worker.run(sleepers::wake_all));
    }

    /// Winds down, closes WebSockets, and returns as soon as no request is in flight and `callers` in
    /// this process have ended.
    pub async fn drain(self, callers: impl Future) {
        self.wind_down().await;
        self.tell_connections(&self.core.closes_websockets);
        let limit = self.core.config.drain_timeout;
        let done =
            async { tokio::join!(callers, quiet(&self.workers, |it| it.requests.get(), QUIET)) };
        let clean = self.closing_idle(timeout(limit, done)).await.is_ok();
        if !clean {
            tracing::warn!("requests were still in flight after {limit:?}, and are cut off");
        }
        let _ = timeout(
            http2::FAREWELL,
            quiet(&self.workers, |load| load.http2_connections.get(), Duration::ZERO),
        )
        .await;
        futures_util::future::join_all(self.threads.into_iter().map(worker::Thread::end)).await;
        // A function whose request was cut off is still busy, so its slot is not given back.
        let (link, drained) = self.link;
        let _ = drained.send(clean);
        let _ = link.await;
        if let Some(telemetry) = &self.core.telemetry {
            telemetry.flush().await;
        }
    }
}

async fn quiet(workers: &[Arc<Worker>], count: fn(&Load) -> usize, period: Duration) {
    let mut since = Instant::now();
    loop {
        if workers.iter().any(|worker| count(&worker.load) > 0) {
            since = Instant::now();
        } else if since.elapsed() >= period {
            return;
        }
        sleep(DRAIN_POLL).await;
    }
}
