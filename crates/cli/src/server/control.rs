//! `fissile control`: the control service of a cluster, which also keeps the archives. Of several
//! replicas, one leads by a Lease and runs the controllers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use fissile_control::api::Api;
use fissile_control::{Credentials, Platform, Standing};
use fissile_controllers::{exposure, routes, validity};
use fissile_executor::{Checks, Remote};
use fissile_fetcher::build::{self, Job, Log, Output};
use fissile_keys::Grants;
use fissile_link::{Failure, Warming};
use fissile_model::exposure::Shared;
use fissile_model::ingress::{Ingress, Plan};
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, Environment, Function, HttpTrigger, Kind, ObjectName, QueueTrigger, Resource,
    Secret, Tally, TimeTrigger, WatchTrigger,
};
use fissile_pods::{PodChecks, builder_group, builder_key};
use fissile_reconcile::{Lease, vital};
use fissile_store::{Version, kubernetes};
use futures_util::future::{OptionFuture, join_all};

use super::cluster::{self, Served, Watched, base_url};
use super::control_options::{ControlOptions, Parts};
use super::logger::InfluxOptions;
use super::metrics::{Requests, routes_with};
use super::{Signals, listen};

/// Routers follow the API server by themselves, and this is ample time for its events to reach them.
const ROUTING_LAG: Duration = Duration::from_millis(50);
const ROUTERS_PATIENCE: Duration = Duration::from_secs(10);
const LEASE: &str = "fissile-control";
/// After SIGTERM: until the Service sends a replica nothing more, and then for its calls in flight.
const WITHDRAWAL: Duration = Duration::from_secs(3);
const FAREWELL: Duration = Duration::from_secs(10);
/// How often the executor is told that a builder is still in use.
const BUILDER_HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct ClusterControl {
    /// Where the API and the archives are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8000")]
    addr: SocketAddr,
    /// Where /metrics and /healthz are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8080")]
    metrics_addr: SocketAddr,
    /// Where other replicas reach this one's --addr. Without it, it must be the only one
    #[arg(long, value_name = "IP:PORT", env = "FISSILE_ADVERTISE_ADDR", value_parser = pod_address)]
    advertise_addr: Option<SocketAddr>,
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

/// A pod's variable gives an IPv6 address without brackets.
fn pod_address(text: &str) -> Result<SocketAddr, &'static str> {
    let parse = |(ip, port): (&str, &str)| {
        Some(SocketAddr::new(ip.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?))
    };
    text.rsplit_once(':')
        .and_then(parse)
        .ok_or("it must be an IP address and a port, such as 10.0.0.5:8000")
}

impl ClusterControl {
    pub async fn run(self) -> Result<()> {
        let (mut signals, token) = (Signals::watch()?, cluster::token()?);
        let (listeners, metrics) = (
            self.control.bind(&mut Default::default(), self.addr, "--addr")?,
            listen::bind(self.metrics_addr, "--metrics-addr")?,
        );
        let store = self.watched.store().await?;
        let storage = self.control.open_storage(&self.data_dir, Some(Arc::new(store.clone())))?;
        storage.clear_incoming(self.advertise_addr.is_none());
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
            api: store.api().clone(),
            own_address: self.advertise_addr,
            leads: false.into(),
        });
        let routes = routes::Settings {
            cluster: Some(store.clone()),
            guards_namespaces: !self.served.share_routes,
            classes: self.served.ingress_class,
            allows_external_names: self.served.allow_external_name,
            addresses: self.ingress_address,
        };
        let credentials = Credentials::in_cluster(&store, &token);
        let parts = Parts {
            store: Arc::new(store.clone()),
            storage,
            platform: platform.clone(),
            credentials,
        };
        let (control, registry) =
            (self.control.assemble(parts, &token), prometheus::Registry::new());
        let api = Api { influx: self.influx.open()?, ..control.api.clone() };
        let service = api.clone().into_router(axum::Router::new(), self.unsigned_storage);
        let services = listeners.serve(Requests::register(&registry)?.count(service))?;
        let measured = (control.metrics.clone(), platform.clone());
        // These are of the whole install, so only the leader has them.
        let series = move || {
            let metrics = Some(measured.0.clone()).filter(|_| measured.1.leads.load(SeqCst));
            async move {
                OptionFuture::from(metrics.as_ref().map(|it| it.series())).await.unwrap_or_default()
            }
        };
        listen::serve(metrics, routes_with(registry, series))?;
        tracing::info!("ready: API at {}", self.addr);

        let (identity, mut lease) =
            (self.advertise_addr.map_or("single".into(), |it| it.to_string()), None);
        let leading = async {
            let lease = lease.insert(Lease::acquire(store.api().clone(), LEASE, &identity).await);
            let mut controllers = control.start(routes);
            let exposing = exposure::run(store.clone(), self.gateway_routes, shared);
            controllers.spawn(vital::watched("the controller of triggers' Ingresses", exposing));
            controllers
                .spawn(vital::watched("the controller of validity", validity::run(api.clone())));
            platform.leads.store(true, SeqCst);
            tracing::info!("this replica leads");
            lease.hold().await;
        };
        // What it knows of archives' owners is good for one term only, so it ends with that.
        let outcome = tokio::select! {
            () = leading => Err(anyhow!("lost lease {LEASE}, so another replica may lead")),
            () = signals.next() => Ok(()),
        };
        platform.leads.store(false, SeqCst);
        api.stopping.cancel();
        OptionFuture::from(lease.filter(|_| outcome.is_ok()).map(Lease::release)).await;
        OptionFuture::from(self.advertise_addr.map(|_| tokio::time::sleep(WITHDRAWAL))).await;
        let _ = tokio::time::timeout(
            FAREWELL,
            join_all(services.iter().map(|it| it.finish(ROUTING_LAG))),
        )
        .await;
        outcome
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
    api: kubernetes::Api,
    own_address: Option<SocketAddr>,
    leads: AtomicBool,
}

#[async_trait]
impl Platform for Cluster {
    fn info(&self) -> ServerInfo {
        self.info.clone()
    }

    fn standing(&self) -> Standing {
        if self.leads.load(SeqCst) { Standing::Leader } else { Standing::Follower }
    }

    async fn leader(&self) -> Option<SocketAddr> {
        Lease::holder(&self.api, LEASE)
            .await?
            .parse()
            .ok()
            .filter(|it| Some(*it) != self.own_address)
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
        let client = build::Client {
            address,
            group: group.name.clone(),
            key: builder_key(&self.token, namespace),
        };
        let keeping = async {
            loop {
                tokio::time::sleep(BUILDER_HEARTBEAT).await;
                let _ = self.executor.builder(&group, || ()).await;
            }
        };
        let job = Job { stored_at, ..job.clone() };
        tokio::select! {
            outcome = client.build(&job, log) => outcome,
            never = keeping => never,
        }
    }

    async fn load(&self, order: Warming) -> Result<Result<(), Failure>, Failure> {
        self.executor.load(&order).await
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

    async fn figures(
        &self,
        namespace: Option<String>,
        range: Option<u32>,
    ) -> Result<Vec<Figures>, Failure> {
        self.executor.figures(namespace, range).await
    }

    async fn history(
        &self,
        function: Option<ObjectName>,
        range: Option<u32>,
    ) -> Result<Vec<Point>, Failure> {
        self.executor.history(function, range).await
    }

    async fn take_tallies(&self) -> Result<Vec<Tally>, Failure> {
        self.executor.take_tallies().await
    }

    async fn routed(&self, collection: &str, version: Version) {
        // Without the executor nobody knows. Routers have most likely followed by then.
        if fissile_model::kinds::RELEASES.contains(&collection) {
            let asking =
                tokio::time::timeout(ROUTERS_PATIENCE, self.executor.routed(collection, version));
            drop(asking.await);
        } else if [Function::KIND.plural, HttpTrigger::KIND.plural, Secret::KIND.plural]
            .contains(&collection)
        {
            tokio::time::sleep(ROUTING_LAG).await;
        }
    }
}
