//! `fissile serve`: the store, the control service, the executor and a router in one process.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use fissile_control::DiskArchives;
use fissile_control::api::Api;
use fissile_executor::Executor;
use fissile_executor::process::ProcessBackend;
use fissile_executor::scheduler::Limits;
use fissile_router::{Config, Router};
use fissile_store::SqliteStore;

use super::data_folder::DataFolder;
use super::local::Local;
use super::router_options::{Bound, RouterOptions};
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
    #[command(flatten)]
    router: RouterOptions,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let (mut signals, config) = (Signals::watch()?, self.router.config()?);
        let path = self.data_dir.map_or_else(folders::data, Ok)?;
        // A folder in use says more than the taken ports that come with it. But a new folder is
        // made only when all else is in order.
        let claimed = path.exists().then(|| DataFolder::claim(&path)).transpose()?;
        let control = listen::bind(self.control_addr, "--control-addr")?;
        let Bound { listeners, metrics, mut info } = self.router.bind()?;
        let control_url = info.control.insert(listen::url("http", &control)?).clone();
        let folder = claimed.map_or_else(|| DataFolder::claim(&path), Ok)?;

        let unusable = || format!("cannot open the data folder {}", folder.path.display());
        let store =
            Arc::new(SqliteStore::open(&folder.path.join("store.db")).with_context(unusable)?);
        let storage =
            Arc::new(DiskArchives::open(folder.path.join("archives")).with_context(unusable)?);
        let runtimes = folders::cache().unwrap_or_else(|_| folder.path.clone()).join("runtimes");
        let backend = Arc::new(
            ProcessBackend::new(&folder.path.join("scratch"), runtimes, storage.clone())
                .with_context(unusable)?,
        );
        let (token, registry) = (folder.token()?, prometheus::Registry::new());
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let starts = self.max_starts.map_or(cores * STARTS_PER_CORE, u32::from);
        let limits = Limits { instances: self.max_instances.into(), starts };

        let executor =
            Executor::start(store.clone(), storage.clone(), backend.clone(), limits, &registry)
                .await?;
        folder.announce(&info)?;
        let config = Config { token: token.clone(), ..config };
        let router =
            Router::start(config, listeners, store.clone(), control_url.clone(), &registry)?;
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
        listen::serve(
            control,
            Api { store: store.clone(), storage, platform }.into_router(&token, executor.routes()),
        )?;
        listen::serve(metrics, listen::metrics(registry))?;
        tokio::spawn(fissile_control::status::keep_current(store));

        signals.serve_until_told(router, ready).await;
        executor.shut_down().await;
        Ok(())
    }
}
