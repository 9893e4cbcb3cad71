//! `fissile control`: the control service of a cluster, which also keeps the archives.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use fissile_control::Platform;
use fissile_control::api::{Api, StorageService};
use fissile_controllers::{exposure, routes, validity};
use fissile_executor::{Checks, Remote};
use fissile_fetcher::build::{self, Job, Log, Output};
use fissile_keys::Grants;
use fissile_link::Failure;
use fissile_model::exposure::Shared;
use fissile_model::ingress::{Ingress, Plan};
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, Environment, Function, HttpTrigger, Kind, ObjectName, QueueTrigger, Resource,
    Secret, Tally, TimeTrigger, WatchTrigger,
};
use fissile_pods::{PodChecks, builder_group, builder_key};
use fissile_reconcile::vital;
use fissile_store::Version;

use super::cluster::{self, Served, Watched, base_url};
use super::control_options::ControlOptions;
use super::logger::InfluxOptions;
use super::metrics::{Requests, routes_with};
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
    /// Where uploads in progress are kept, and archives on a disk
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// This service, as builders reach it
    #[arg(long, value_name = "URL", value_parser = base_url, default_value = "http://storagesvc.fission.svc")]
    own_url: String,
    /// The executor
    #[arg(long, value_name = "URL", value_parser = base_url)]
    executor_url: String,
    /// The router
    #[arg(long, value_name = "URL", value_parser = base_url)]
    router_url: String,
    /// The router's internal listener
    #[arg(long, value_name = "URL", value_parser = base_url)]
    internal_url: String,
    /// The image of a built-in runtime, with {} for its language, for the environments that `deploy` makes
    #[arg(long, value_name = "IMAGE")]
    runtime_image: Option<String>,
    /// Let anyone who reaches /v1/archive use it, as Fission's CLI needs if it does not sign
    #[arg(long)]
    unsigned_storage: bool,
    #[command(flatten)]
    watched: Watched,
    #[command(flatten)]
    influx: InfluxOptions,
    #[command(flatten)]
    control: ControlOptions,
    #[command(flatten)]
    served: Served,
    /// An address or host name for the status of Ingresses; repeatable [default: the Service router's]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', requires = "ingress_class")]
    ingress_address: Vec<String>,
    /// A Secret of this namespace that any trigger's Ingress may name; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    shared_secret: Vec<String>,
    /// An annotation that any trigger's Ingress may have, whatever it reaches; it may end in *. Repeatable
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    shared_annotation: Vec<String>,
    /// Make the HTTPRoutes that triggers ask for
    #[arg(long)]
    gateway_routes: bool,
    /// Warn that timers, queue triggers and watches do nothing, because `fissile triggers` is not run
    #[arg(long)]
    without_triggers: bool,
}

impl ClusterControl {
    pub async fn run(self) -> Result<()> {
        let (mut signals, token) = (Signals::watch()?, cluster::token()?);
        let (listener, metrics) = (
            listen::bind(self.addr, "--addr")?,
            listen::bind(self.metrics_addr, "--metrics-addr")?,
        );
        let store = self.watched.store().await?;
        let storage = self.control.open_storage(&self.data_dir, Some(Arc::new(store.clone())))?;
        let shared = Shared { secrets: self.shared_secret, annotations: self.shared_annotation };
        let info = ServerInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            router: self.router_url,
            internal: self.internal_url,
            kubernetes: true,
            runtime_image: self.runtime_image,
            namespace: Some(store.api().namespace().into()),
            ingress_classes: self.served.ingress_class.clone(),
            shares_routes: self.served.share_routes,
            shared: Some(shared.clone()),
            ..ServerInfo::default()
        };
        let executor = Remote::new(self.executor_url, token.clone())?;
        let platform = Arc::new(Cluster {
            info,
            executor,
            token: token.clone(),
            own_url: self.own_url,
            served: self.served.clone(),
            without_triggers: self.without_triggers,
        });
        let routes = routes::Settings {
            cluster: Some(store.clone()),
            guards_namespaces: !self.served.share_routes,
            classes: self.served.ingress_class,
            allows_external_names: self.served.allow_external_name,
            addresses: self.ingress_address,
        };
        let (api, measured) = self.control.start(
            &self.data_dir,
            Arc::new(store.clone()),
            storage,
            platform,
            &token,
            routes,
        );
        let api = Api { influx: self.influx.open()?, ..api };
        vital::spawn(
            "the controller of triggers' Ingresses",
            exposure::run(store, self.gateway_routes, shared),
        );
        vital::spawn("the controller of validity", validity::run(api.clone()));
        let archives = StorageService::routes(api.clone(), &token, self.unsigned_storage);
        let registry = prometheus::Registry::new();
        let routes = archives.merge(api.into_router(axum::Router::new()));
        let serving = listen::serve(listener, Requests::register(&registry)?.count(routes))?;
        let series = move || {
            let measured = measured.clone();
            async move { measured.series().await }
        };
        listen::serve(metrics, routes_with(registry, series))?;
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
    token: String,
    own_url: String,
    served: Served,
    without_triggers: bool,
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

    fn check_trigger(&self, trigger: &HttpTrigger) -> Vec<Problem> {
        let lacks = trigger.options().access.secrets().count() > 0 && !self.served.reads_secrets();
        let message =
            "the routers may not read Secrets (--read-secrets), so the route lets nobody in";
        let closed = lacks.then(|| Problem::new("metadata.annotations", message));
        let ingress = trigger.exposure("").and_then(|(_, object)| Ingress::from_value(object).ok());
        let is_guarded =
            ingress.is_some_and(|ingress| Plan::of(&ingress).options.access != Default::default());
        let message = "its Ingress restricts only the requests that match that Ingress, and the route may match others; \
                       the route's own access settings hold for all";
        let open =
            (is_guarded && self.served.has_ingresses()).then(|| Problem::new("spec", message));
        let refusal = self.info.refusal_to_expose(trigger);
        let unexposed =
            refusal.map(|why| Problem::new("spec", format!("it is not exposed: {why}")));
        closed.into_iter().chain(open).chain(unexposed).collect()
    }

    fn lacks(&self, kind: Kind) -> Option<&'static str> {
        let is_trigger =
            [TimeTrigger::KIND, QueueTrigger::KIND, WatchTrigger::KIND].contains(&kind);
        (is_trigger && self.without_triggers)
            .then_some("this install runs no triggers, so it does nothing")
    }

    /// Nodes pull images by themselves.
    async fn install(&self, _: &str, _: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<(), Failure> {
        Ok(())
    }

    async fn build(
        &self,
        namespace: &str,
        builder: &BuilderShape,
        job: &Job,
        log: Log<'_>,
    ) -> Result<Output, build::Error> {
        let group = builder_group(namespace, builder);
        let waiting = || log(&format!("Waiting for the builder, Deployment {}", group.name));
        let address = self.executor.builder(&group, waiting).await;
        let address = address
            .map_err(|why| build::Error::Failed(format!("the builder cannot run: {why}")))?;
        let stored_at = job
            .source
            .storage_id()
            .map(|id| Grants::new(&self.token).url(&self.own_url, namespace, id));
        let client =
            build::Client { address, group: group.name, key: builder_key(&self.token, namespace) };
        client.build(&Job { stored_at, ..job.clone() }, log).await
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

    async fn figures(&self, namespace: Option<String>) -> Result<Vec<Figures>, Failure> {
        self.executor.figures(namespace).await
    }

    async fn history(&self, function: Option<ObjectName>) -> Result<Vec<Point>, Failure> {
        self.executor.history(function).await
    }

    async fn take_tallies(&self) -> Result<Vec<Tally>, Failure> {
        self.executor.take_tallies().await
    }

    async fn routed(&self, collection: &str, _: Version) {
        if [Function::KIND.plural, HttpTrigger::KIND.plural, Secret::KIND.plural]
            .contains(&collection)
        {
            tokio::time::sleep(ROUTING_LAG).await;
        }
    }
}
