//! `fissile serve`: the store, the control service, the executor, the triggers and a router in one
//! process.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_control::api::StorageService;
use fissile_executor::Executor;
use fissile_executor::scheduler::Limits;
use fissile_exposition::joined;
use fissile_processes::{self as process, Machine, ProcessBackend, Quota};
use fissile_router::decision::Intake;
use fissile_router::message::Refusal;
use fissile_router::{Config, Router};
use fissile_store::SqliteStore;
use fissile_triggers::Triggers;
use fissile_triggers::queue;
use fissile_triggers::queue::Sqlite;

use super::control_options::ControlOptions;
use super::data_folder::DataFolder;
use super::local::Local;
use super::metrics::{gathered, routes_with};
use super::router_options::{Bound, RouterOptions};
use super::trigger_options::TriggerOptions;
use super::{Signals, listen};
use crate::folders;

const STARTS_PER_CORE: u32 = 4;

#[derive(clap::Args)]
pub struct Serve {
    /// Where resources, archives and the token are kept [default: $FISSILE_DATA_DIR, or ~/.local/share/fissile]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the API is served, for the CLI and further routers
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = "127.0.0.1:8889")]
    control_addr: SocketAddr,
    /// Loaded instances of all functions together; past it, idle ones make room
    #[arg(long, value_name = "N", default_value = "256")]
    max_instances: NonZeroU32,
    /// Instances that start at the same time [default: four for each core]
    #[arg(long, value_name = "N")]
    max_starts: Option<NonZeroU32>,
    /// Let functions and builds read and write all that this user can, the data folder too
    #[arg(long)]
    no_confinement: bool,
    /// A further folder or file that every instance and build may read, such as a toolchain; repeatable
    #[arg(long, value_name = "PATH", value_parser = existing, value_delimiter = ',')]
    read_path: Vec<PathBuf>,
    /// What an instance may write in its own folders; past it, it is killed
    #[arg(long, value_name = "MIB", default_value = "512")]
    max_temp_size: NonZeroU32,
    /// The processes and threads of an instance; past it, it is killed
    #[arg(long, value_name = "N", default_value = "1024")]
    max_processes: NonZeroU32,
    /// Builders' caches together; past it, those that were used longest ago are emptied
    #[arg(long, value_name = "MIB", default_value_t = fissile_fetcher::build::CACHE_MEBIBYTES)]
    max_build_cache: u64,
    #[command(flatten)]
    router: RouterOptions,
    #[command(flatten)]
    control: ControlOptions,
    #[command(flatten)]
    triggers: TriggerOptions,
}

fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(path).and_then(|_| std::path::absolute(path))
}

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

/// A platform that runs.
pub(super) struct Started {
    pub router: Router,
    pub executor: Executor,
    pub control_url: String,
    pub token: String,
    triggers: Triggers,
    drain_timeout: Duration,
    ready: String,
    _folder: DataFolder,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::watch()?;
        let started = self.start().await?;
        let calls =
            async { tokio::time::timeout(started.drain_timeout, started.triggers.drain()).await };
        signals.serve_until_told(started.router, started.ready, calls).await;
        started.executor.shut_down().await;
        Ok(())
    }

    pub(super) async fn start(self) -> Result<Started> {
        let (config, kafka) = (self.router.config()?, self.triggers.kafka()?);
        let path = self.data_dir.map_or_else(folders::data, Ok)?;
        // A folder in use says more than the taken ports that come with it. But a new folder is
        // made only when all else is in order.
        let claimed = path.exists().then(|| DataFolder::claim(&path)).transpose()?;
        let control = listen::bind(self.control_addr, "--control-addr")?;
        let Bound { listeners, metrics, mut info } = self.router.bind(false)?;
        let control_url = info.control.insert(listen::url("http", &control)?).clone();
        let folder = claimed.map_or_else(|| DataFolder::claim(&path), Ok)?;

        let unusable = || format!("cannot open the data folder {}", folder.path.display());
        let store =
            Arc::new(SqliteStore::open(&folder.database("store.db")?).with_context(unusable)?);
        let queue = Sqlite::open(&folder.database("queue.db")?, self.triggers.bounds());
        let queue = Arc::new(queue.with_context(unusable)?);
        let storage = self.control.open_storage(&folder.path, None)?;
        let cache = folders::cache().unwrap_or_else(|_| folder.path.clone());
        let volumes = fissile_volumes::Volumes::new(folder.path.join("volumes"));
        let machine = Machine {
            volumes: volumes.clone(),
            scratch: folder.path.join("scratch"),
            runtimes: cache.join("runtimes"),
            build_caches: cache.join("builds"),
            data: folder.path.clone(),
            router_url: info.router.clone(),
            confine: !self.no_confinement,
            readable: self.read_path,
            quota: Quota {
                bytes: u64::from(self.max_temp_size.get()) << 20,
                processes: self.max_processes.get() as usize,
            },
            cache_bytes: self.max_build_cache.saturating_mul(1 << 20),
        };
        let backend = Arc::new(match ProcessBackend::new(machine, storage.clone()) {
            Err(process::Error::Io(error)) => return Err(error).with_context(unusable),
            outcome => outcome?,
        });
        let (token, registry) = (folder.token()?, prometheus::Registry::new());
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let starts = self.max_starts.map_or(cores * STARTS_PER_CORE, u32::from);
        let limits = Limits { instances: self.max_instances.into(), starts };

        let trust = self.control.keys.trust(&token);
        let executor =
            Executor::start(store.clone(), storage.clone(), backend.clone(), limits, trust).await;
        folder.announce(&info)?;
        let (triggers_url, drain_timeout) = (Some(control_url.clone()), config.drain_timeout);
        let config = Config { token: token.clone(), triggers_url, ..config };
        let router =
            Router::start(config, listeners, store.clone(), control_url.clone(), &registry)?;
        let (mut settings, client) =
            (self.triggers.settings(&info.internal, &token, kafka), router.local_client());
        settings.local_router =
            Some(Arc::new(move |request, keep| Box::pin(client.clone().send(request, keep))));
        let triggers = Triggers::start(settings, store.clone(), queue, &registry)?;
        router.store_calls_by(intake(triggers.clone()));
        let leader = triggers.clone();
        fissile_reconcile::vital::spawn(
            "the timers' supervisor",
            async move { leader.lead().await },
        );
        let ready = format!(
            "ready: functions at {}, API at {control_url}, data in {}",
            info.router,
            folder.path.display()
        );
        let platform = Arc::new(Local {
            info,
            executor: executor.clone(),
            backend,
            router: router.progress(),
        });
        let (api, measured) =
            self.control.start(&folder.path, store, storage, platform, &token, Default::default());
        let api = fissile_control::api::Api { volumes: Some(volumes), ..api };
        let archives = StorageService::routes(api.clone(), &token, false);
        let others = executor.routes().merge(triggers.routes());
        listen::serve(control, archives.merge(api.into_router(others)))?;
        let measured = (router.series(), executor.clone(), measured);
        let series = move || {
            let (router, executor, control) = measured.clone();
            async move {
                let all = tokio::join!(gathered(router), executor.series(), control.series());
                joined(<[_; 3]>::from(all))
            }
        };
        listen::serve(metrics, routes_with(registry, series))?;

        Ok(Started {
            router,
            executor,
            control_url,
            token,
            triggers,
            drain_timeout,
            ready,
            _folder: folder,
        })
    }
}
