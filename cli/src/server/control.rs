//! `fissile control`: the control service of a cluster, which also keeps the archives.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use fissile_control::api::{Api, StorageService};
use fissile_control::{DiskArchives, Platform};
use fissile_executor::kubernetes::PodChecks;
use fissile_executor::{Checks, Remote};
use fissile_model::link::Failure;
use fissile_model::report::{InstanceInfo, LogLine, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Environment, Function, HttpTrigger, ObjectName, Resource};
use fissile_store::Version;

use super::cluster::{self, Watched, base_url};
use super::{Signals, listen};

/// Routers follow the API server by themselves, and this is ample time for its events to reach them.
const ROUTING_LAG: Duration = Duration::from_millis(50);
/// For calls in flight after SIGTERM. A watch never ends by itself.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ClusterControl {
    /// Where the API and the archives are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8000")]
    addr: SocketAddr,
    /// Where /metrics and /healthz are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8080")]
    metrics_addr: SocketAddr,
    /// Where archives are kept
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The executor
    #[arg(long, value_name = "URL", value_parser = base_url)]
    executor_url: String,
    /// The router
    #[arg(long, value_name = "URL", value_parser = base_url)]
    router_url: String,
    /// The router's internal listener
    #[arg(long, value_name = "URL", value_parser = base_url)]
    internal_url: String,
    /// Let anyone who reaches /v1/archive use it, as Fission's CLI needs if it does not sign
    #[arg(long)]
    unsigned_storage: bool,
    #[command(flatten)]
    watched: Watched,
}

impl ClusterControl {
    pub async fn run(self) -> Result<()> {
        let (mut signals, token) = (Signals::watch()?, cluster::token()?);
        let (listener, metrics) = (
            listen::bind(self.addr, "--addr")?,
            listen::bind(self.metrics_addr, "--metrics-addr")?,
        );
        let storage = DiskArchives::open(self.data_dir.join("archives"))
            .with_context(|| format!("cannot open the data folder {}", self.data_dir.display()))?;
        let info = ServerInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            router: self.router_url,
            internal: self.internal_url,
            kubernetes: true,
            ..ServerInfo::default()
        };
        let api = Api {
            store: Arc::new(self.watched.store().await?),
            storage: Arc::new(storage),
            platform: Arc::new(Cluster {
                info,
                executor: Remote::new(self.executor_url, token.clone())?,
            }),
        };
        tokio::spawn(fissile_control::status::keep_current(api.store.clone()));
        tokio::spawn(fissile_control::validity::keep_current(api.clone()));
        let routes = api.clone().into_router(&token, axum::Router::new());
        let storage =
            StorageService { api, token, unsigned: self.unsigned_storage, spool: self.data_dir };
        let serving = listen::serve(listener, storage.into_router().merge(routes))?;
        listen::serve(metrics, listen::metrics(prometheus::Registry::new()))?;
        tracing::info!("ready: API at {}", self.addr);
        signals.next().await;
        let _ = tokio::time::timeout(FAREWELL, serving.finish()).await;
        Ok(())
    }
}

/// The control service's view of an executor and routers in other pods.
struct Cluster {
    info: ServerInfo,
    executor: Remote,
}

#[async_trait]
impl Platform for Cluster {
    fn info(&self) -> ServerInfo {
        self.info.clone()
    }

    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid> {
        PodChecks.check_environment(environment).await
    }

    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid> {
        PodChecks.check_function(function)
    }

    /// Nodes pull images by themselves.
    async fn install(&self, _: &str, _: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<(), Failure> {
        Ok(())
    }

    async fn load(&self, function: ObjectName) -> Result<Result<(), Failure>, Failure> {
        self.executor.load(&function).await
    }

    async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure> {
        self.executor.instances().await
    }

    async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure> {
        self.executor.logs(function, after, count).await
    }

    async fn routed(&self, collection: &str, _: Version) {
        if [Function::KIND.plural, HttpTrigger::KIND.plural].contains(&collection) {
            tokio::time::sleep(ROUTING_LAG).await;
        }
    }
}
