//! Wires the parts of one machine's platform together, in two steps: all that can fail, and then
//! what must not run beside an earlier generation's.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fissile_control::Credentials;
use fissile_control::api::Api;
use fissile_control::storage::Storage;
use fissile_executor::scheduler::Limits;
use fissile_executor::{Executor, History};
use fissile_exposition::joined;
use fissile_logs::{LogStore, Otlp, Retention};
use fissile_model::report::ServerInfo;
use fissile_processes::{self as process, Machine, ProcessBackend, Quota};
use fissile_reconcile::vital;
use fissile_router::decision::Intake;
use fissile_router::message::Refusal;
use fissile_router::{Config, Router};
use fissile_store::SqliteStore;
use fissile_triggers::queue::{self, Sqlite};
use fissile_triggers::{BrokerSettings, Triggers};
use fissile_volumes::Volumes;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Serve;
use super::data_folder::DataFolder;
use super::handover::Successor;
use super::local::Local;
use crate::folders;
use crate::server::control_options::{ApiListeners, Parts};
use crate::server::listen::{self, Serving};
use crate::server::metrics::{gathered, routes_with};
use crate::server::router_options::Bound;
use crate::server::sockets::{Predecessor, Sockets};

const STARTS_PER_CORE: u32 = 4;
/// How long a server that has been told to stop may take to leave its ports.
const LEAVING: Duration = Duration::from_secs(30);
/// How soon another process's writes are noticed.
const WRITES_POLL: Duration = Duration::from_millis(25);

/// The triggers' work stays on this runtime, and off the router's threads.
fn intake(triggers: Triggers) -> Intake {
    let runtime = tokio::runtime::Handle::current();
    Box::new(move |call| {
        let storing = runtime.spawn(triggers.clone().store(call));
        Box::pin(async {
            match storing.await {
                Ok(Ok(())) => Ok(()),
                Ok(Err(queue::Error::Full)) => Err(Refusal::QueueFull),
                Ok(Err(error)) => Err(Refusal::QueueAway(error.to_string().into())),
                Err(error) => Err(Refusal::QueueAway(error.to_string().into())),
            }
        })
    })
}

/// A platform that serves nothing yet.
pub(super) struct Prepared {
    pub router: Router,
    pub backend: Arc<ProcessBackend>,
    serve: Serve,
    is_successor: bool,
    folder: DataFolder,
    sockets: Sockets,
    control: (SocketAddr, ApiListeners),
    metrics: (TcpListener, prometheus::Registry),
    info: ServerInfo,
    token: String,
    terms: String,
    kafka: BrokerSettings,
    store: Arc<SqliteStore>,
    queue: Arc<Sqlite>,
    storage: Arc<Storage>,
    volumes: Volumes,
    logs: Arc<LogStore>,
    otlp: Option<Otlp>,
    history: History,
}

/// A platform that runs.
pub(super) struct Platform {
    pub router: Router,
    pub executor: Executor,
    pub backend: Arc<ProcessBackend>,
    pub triggers: Triggers,
    pub local: Arc<Local>,
    pub logs: Arc<LogStore>,
    pub folder: Arc<DataFolder>,
    pub sockets: Sockets,
    /// The API and the metrics.
    pub services: Vec<Serving>,
    pub token: String,
    pub terms: String,
    pub description: String,
    store: Arc<SqliteStore>,
    controllers: JoinSet<()>,
    stopping: CancellationToken,
}

impl Serve {
    pub(super) fn data_folder(&self) -> Result<PathBuf> {
        self.data_dir.clone().map_or_else(folders::data, Ok)
    }

    /// A later generation has `inherited` the data folder.
    pub(super) async fn prepare(
        self,
        mut sockets: Sockets,
        inherited: Option<DataFolder>,
    ) -> Result<Prepared> {
        let (config, kafka, otlp) =
            (self.router.config()?, self.triggers.kafka()?, self.otlp.open()?);
        let (path, is_successor) = (self.data_folder()?, inherited.is_some());
        // A folder in use says more than the taken ports that come with it. But a new folder is
        // made only when all else is in order.
        let claimed = inherited
            .map(Ok)
            .or_else(|| path.exists().then(|| DataFolder::claim(&path)))
            .transpose()?;
        let follows_one = !is_successor && claimed.as_ref().is_some_and(DataFolder::has_others);
        let shared = path.clone();
        sockets.predecessor = follows_one.then(|| Predecessor {
            leaves_by: Instant::now() + LEAVING,
            hurry: Box::new(move || DataFolder::await_ports(&shared)),
        });
        let listeners = self.control.bind(&mut sockets, self.control_addr, "--control-addr")?;
        let Bound { listeners: of_router, metrics, mut info } =
            self.router.bind(&mut sockets, false)?;
        sockets.close_unused()?;
        let control = listen::reachable(&listeners.plain)?;
        (info.control, info.unconfined) = (Some(format!("http://{control}")), self.no_confinement);
        let folder = claimed.map_or_else(|| DataFolder::claim(&path), Ok)?;

        let unusable = || format!("cannot open the data folder {}", folder.path.display());
        let store =
            Arc::new(SqliteStore::open(&folder.database("store.db")?).with_context(unusable)?);
        let queue = Sqlite::open(&folder.database("queue.db")?, self.triggers.bounds());
        let queue = Arc::new(queue.with_context(unusable)?);
        let retention =
            Retention { age: self.log_retention, bytes: u64::from(self.max_log_size.get()) << 20 };
        let logs = folder
            .open_expendable("logs.db", |path| LogStore::open(path, retention, otlp.is_some()))?;
        let history = folder.open_expendable("figures.db", |path| History::open(Some(path)))?;
        let storage = self.control.open_storage(&folder.path, None)?;
        storage.clear_incoming(!folder.has_others());
        let cache = folders::cache().unwrap_or_else(|_| folder.path.clone());
        let volumes = Volumes::new(folder.path.join("volumes"));
        let machine = Machine {
            volumes: volumes.clone(),
            scratch: folder.path.join("scratch"),
            is_successor,
            logs: logs.clone(),
            runtimes: cache.join("runtimes"),
            build_caches: cache.join("builds"),
            data: folder.path.clone(),
            router_url: info.router.clone(),
            confine: !self.no_confinement,
            readable: self.read_path.clone(),
            quota: Quota {
                bytes: u64::from(self.max_temp_size.get()) << 20,
                processes: self.max_processes.get() as usize,
            },
            cache_bytes: self.max_build_cache.saturating_mul(1 << 20),
        };
        let (token, registry) = (folder.token()?, prometheus::Registry::new());
        let terms = (
            process::HANDOVER_VERSION,
            &token,
            control,
            &info.router,
            machine.confine,
            &machine.readable,
        );
        let terms = fissile_model::sha256_hex(format!("{terms:?}").as_bytes());
        let backend = Arc::new(match ProcessBackend::new(machine, storage.clone()) {
            Err(process::Error::Io(error)) => return Err(error).with_context(unusable),
            outcome => outcome?,
        });
        let config = Config { token: token.clone(), triggers_url: info.control.clone(), ..config };
        let router = Router::start(
            config,
            of_router,
            store.clone(),
            format!("http://{control}"),
            &registry,
        )?;
        Ok(Prepared {
            router,
            backend,
            serve: self,
            is_successor,
            folder,
            sockets,
            control: (control, listeners),
            metrics: (metrics, registry),
            info,
            token,
            terms,
            kafka,
            store,
            queue,
            storage,
            volumes,
            logs,
            otlp,
            history,
        })
    }
}

impl Prepared {
    pub fn introduction(&self) -> Successor {
        Successor { control: self.control.0, terms: self.terms.clone() }
    }

    pub async fn activate(self) -> Result<Platform> {
        let Self { router, backend, serve, folder, info, token, store, storage, logs, .. } = self;
        let ((control, listeners), (metrics, registry)) = (self.control, self.metrics);
        let (folder, written) = (Arc::new(folder), store.clone());
        let shared = folder.clone();
        tokio::spawn(async move { follow_other_writers(&written, || shared.has_others()).await });
        // What an earlier generation has written since this one read its routes.
        store.notice_other_writers().await;

        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let starts = serve.max_starts.map_or(cores * STARTS_PER_CORE, u32::from);
        let (limits, trust) = (
            Limits { instances: serve.max_instances.into(), starts },
            serve.control.keys.trust(&token),
        );
        let executor = Executor::start(
            store.clone(),
            storage.clone(),
            backend.clone(),
            limits,
            trust,
            self.history,
        )
        .await;
        match folder.announce(&info) {
            // The earlier generation has given way by now, so nothing may keep this one from serving.
            Err(error) if self.is_successor => tracing::warn!("{error:#}"),
            outcome => outcome?,
        }
        let (mut settings, client) =
            (serve.triggers.settings(&info.internal, &token, self.kafka), router.local_client());
        settings.local_router =
            Some(Arc::new(move |request, keep| Box::pin(client.clone().send(request, keep))));
        let triggers = Triggers::start(settings, store.clone(), self.queue, &registry)?;
        router.store_calls_by(intake(triggers.clone()));
        let description = format!(
            "ready: functions at {}, API at http://{control}, data in {}",
            info.router,
            folder.path.display()
        );
        let local =
            Arc::new(Local::new(info, executor.clone(), backend.clone(), router.progress()));
        let credentials = Credentials::on_machine(store.clone(), &token);
        let parts = Parts { store: store.clone(), storage, platform: local.clone(), credentials };
        let control = serve.control.assemble(parts, &token);
        let mut controllers = control.start(Default::default());
        if let (Some(otlp), logs) = (self.otlp, logs.clone()) {
            controllers.spawn(vital::watched("the export of logs", async move {
                logs.export(&otlp).await
            }));
        }
        let api =
            Api { volumes: Some(self.volumes), logs: Some(logs.clone()), ..control.api.clone() };
        let stopping = api.stopping.clone();
        let mut services =
            listeners.serve(api.into_router(executor.routes().merge(triggers.routes()), false))?;
        let measured = (router.series(), executor.clone(), control.metrics);
        let series = move || {
            let (router, executor, control) = measured.clone();
            async move {
                let all = tokio::join!(gathered(router), executor.series(), control.series());
                joined(<[_; 3]>::from(all))
            }
        };
        services.push(listen::serve(metrics, routes_with(registry, series))?);
        router.open();
        Ok(Platform {
            router,
            executor,
            backend,
            triggers,
            local,
            logs,
            folder,
            sockets: self.sockets,
            services,
            token,
            terms: self.terms,
            description,
            store,
            controllers,
            stopping,
        })
    }
}

async fn follow_other_writers(store: &SqliteStore, are_there: impl Fn() -> bool) {
    while are_there() {
        tokio::time::sleep(WRITES_POLL).await;
        store.notice_other_writers().await;
    }
}

impl Platform {
    /// Starts the timers.
    pub fn lead(&self) {
        let triggers = self.triggers.clone();
        vital::spawn("the timers' supervisor", async move { triggers.lead().await });
    }

    pub async fn follow_other_writers(&self, are_there: impl Fn() -> bool) {
        follow_other_writers(&self.store, are_there).await;
    }

    /// Accepts nothing more for the API and the metrics, and stops the controllers.
    pub fn close_api(&mut self) {
        self.sockets = Sockets::default();
        self.services.iter().for_each(Serving::close);
        self.stopping.cancel();
        self.controllers.abort_all();
    }
}
