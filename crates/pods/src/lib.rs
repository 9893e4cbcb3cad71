//! The back end for a cluster: an instance is a pod, or a place in one.
//!
//! It keeps no record of its own. What a pod holds is asked of the pod, and every other object
//! follows from the resources, so an executor can take over from another at any moment.

mod adopt;
mod builders;
mod checks;
mod deployed;
mod dismantle;
mod hosted;
mod instance;
mod keeper;
mod last_lines;
mod logs;
mod manifest;
mod pods;
mod pooled;
mod state;
mod stranded;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use checks::PodChecks;
use fissile_fetcher::pod as fetcher;
use fissile_link::{Failure, InstanceId};
use fissile_model::report::{InstanceInfo, InstanceState, LogLine};
use fissile_model::{BuilderShape, ExecutorType, ObjectName};
use fissile_store::kubernetes::KubeStore;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use keeper::{Keeper, Kind};
pub use manifest::{Settings, builder_group, builder_key};
use parking_lot::Mutex;
use pods::{Pod, Pods};
use state::{FunctionState, State};
use tokio::sync::mpsc;
use tokio::time::Instant;

use fissile_executor::{Adopted, Backend, Launch, Pool, Running, Standing};

const CONNECTING: Duration = Duration::from_secs(3);
/// How often a start looks at what has no notice of its own.
const POLL: Duration = Duration::from_millis(250);

pub struct KubeBackend {
    cluster: Arc<Cluster>,
    arrivals: Mutex<Option<mpsc::UnboundedReceiver<Adopted>>>,
}

struct Cluster {
    store: KubeStore,
    settings: Settings,
    http: reqwest::Client,
    pods: Pods,
    keeper: Arc<Keeper>,
    state: Mutex<State>,
    builders: Mutex<builders::Builders>,
    arrivals: mpsc::UnboundedSender<Adopted>,
}

impl KubeBackend {
    pub fn new(store: &KubeStore, settings: Settings) -> reqwest::Result<Self> {
        let (store, (arrivals, arrived)) = (store.owned(), mpsc::unbounded_channel());
        let cluster = Cluster {
            keeper: Keeper::new(store.clone()),
            http: fissile_fetcher::plain_client().connect_timeout(CONNECTING).build()?,
            pods: Pods::default(),
            state: Mutex::default(),
            builders: Mutex::default(),
            store,
            settings,
            arrivals,
        };
        Ok(Self { cluster: cluster.into(), arrivals: Mutex::new(Some(arrived)) })
    }
}

impl Cluster {
    /// Changes what is known of a function, and tells the keeper what follows.
    fn edit(&self, function: &ObjectName, change: impl FnOnce(&mut FunctionState)) {
        let mut state = self.state.lock();
        let kept = state.functions.entry(function.clone()).or_default();
        change(kept);
        kept.groups.retain(|_, group| group.starts + group.instances > 0);
        if kept.uid.is_none() && kept.groups.is_empty() {
            state.functions.remove(function);
        }
        let objects = state.objects_of_function(function, &self.settings);
        self.keeper.want(("function", function.clone()), objects);
    }

    fn fetcher(&self, pod: &Pod) -> Option<fetcher::Client> {
        Some(fetcher::Client {
            http: self.http.clone(),
            address: SocketAddr::new(pod.ip.filter(|_| pod.has_fetcher)?, fetcher::PORT),
            pod_uid: pod.uid.clone(),
            key: self.settings.fetcher_key(&pod.namespace),
        })
    }

    /// Asks `look` again at each change of a pod, until it has an answer. If the start's time runs
    /// out while a pod has no node, that is the cause to give.
    async fn wait<T>(
        &self,
        deadline: Instant,
        mut look: impl FnMut() -> Result<Waiting<T>, Failure>,
    ) -> Result<T, Failure> {
        let mut changes = self.pods.changes();
        loop {
            match look()? {
                Waiting::Over(found) => return Ok(found),
                Waiting::For(Some(cause)) if Instant::now() + 2 * POLL >= deadline => {
                    return Err(Failure::new(format!("its pod found no node in time: {cause}")));
                }
                Waiting::For(_) => drop(tokio::time::timeout(POLL, changes.changed()).await),
            }
        }
    }
}

enum Waiting<T> {
    Over(T),
    /// With the scheduler's words, if the pod has no node.
    For(Option<String>),
}

#[async_trait]
impl Backend for KubeBackend {
    fn has_pods(&self) -> bool {
        true
    }

    fn is_cut_off(&self) -> bool {
        self.cluster.store.api().is_away()
    }

    fn set_pool(&self, environment: &ObjectName, pool: Option<Pool>) {
        let cluster = &self.cluster;
        let mut state = cluster.state.lock();
        match pool {
            Some(pool) => state.pools.insert(environment.clone(), pool),
            None => state.pools.remove(environment),
        };
        let objects = state.objects_of_environment(environment, &cluster.settings);
        cluster.keeper.want(("environment", environment.clone()), objects);
        let has_own_pool = |kept: &FunctionState| {
            kept.standing.as_ref().is_some_and(|(launch, _)| {
                let blueprint = &launch.revision.blueprint;
                !blueprint.deployed
                    && (blueprint.resources != Default::default()
                        || !blueprint.volumes.is_empty()
                        || blueprint.pod != Default::default())
            })
        };
        for (name, _) in state
            .functions
            .iter()
            .filter(|(name, kept)| name.namespace == environment.namespace && has_own_pool(kept))
        {
            let objects = state.objects_of_function(name, &cluster.settings);
            cluster.keeper.want(("function", name.clone()), objects);
        }
    }

    fn set_builder(&self, environment: &ObjectName, builder: Option<BuilderShape>) {
        self.cluster.set_builder(environment, builder);
    }

    fn builder(&self, group: &ObjectName) -> Result<Option<SocketAddr>, Failure> {
        let (pods, keeper) = (self.cluster.pods.free(group), &self.cluster.keeper);
        if self.cluster.use_builder(group)
            && pods.iter().any(|pod| pod.is_usable())
            && let Some(ip) = keeper.cluster_ip(group)
        {
            return Ok(Some(SocketAddr::new(ip, fetcher::PORT)));
        }
        let refusal = |kind| keeper.refusal(&(kind, group.clone()));
        let cause = (pods.iter().find_map(|pod| pod.trouble.clone()))
            .or_else(|| refusal(Kind::Deployment))
            .or_else(|| refusal(Kind::Service));
        cause.map_or(Ok(None), |cause| Err(Failure::new(cause)))
    }

    fn keep(&self, function: &ObjectName, uid: &str, standing: Option<Standing>) {
        let uid = Some(uid.to_owned());
        let standing = standing.map(|Standing { launch, good }| (Arc::new(launch), good));
        let deployed = standing.as_ref().filter(|(launch, _)| launch.revision.blueprint.deployed);
        let group = deployed.map(|(launch, _)| manifest::deployed_group(launch));
        self.cluster.edit(function, |kept| (kept.uid, kept.standing) = (uid, standing));
        group.iter().for_each(|group| self.cluster.announce(function, group));
    }

    fn warm(&self) -> Vec<InstanceInfo> {
        let pods = &self.cluster.pods;
        let is_warm = |pod: &Arc<Pod>| {
            pod.label("managed") == "true" && pod.is_usable() && !pods.is_taken(pod)
        };
        let describe = |pod: Arc<Pod>| InstanceInfo {
            name: pod.name.clone(),
            namespace: pod.namespace.clone(),
            environment: pod.label("environmentName").into(),
            function: String::new(),
            version: String::new(),
            executor_type: ExecutorType::Poolmgr,
            state: InstanceState::Warm,
            address: pod.ip.map(|ip| SocketAddr::new(ip, pod.port).to_string()).unwrap_or_default(),
            pid: None,
            revision: String::new(),
        };
        pods.all().into_iter().filter(is_warm).map(describe).collect()
    }

    async fn adopt(&self) -> Vec<Adopted> {
        self.cluster.adopt().await
    }

    fn arrivals(&self) -> BoxStream<'static, Adopted> {
        let arrived = stream::iter(self.arrivals.lock().take());
        arrived.flat_map(|mut arrived| stream::poll_fn(move |cx| arrived.poll_recv(cx))).boxed()
    }

    async fn start(&self, launch: Launch) -> Result<Running, Failure> {
        let deadline = Instant::now() + launch.patience;
        self.cluster.claim_volumes(&launch).await?;
        match launch.revision.blueprint.runtime().filter(|_| !launch.revision.blueprint.deployed) {
            Some(runtime) => self.cluster.start_pooled(&launch, runtime, deadline).await,
            None => self.cluster.start_deployed(launch.into(), deadline).await,
        }
    }

    async fn inspect(&self, instance: &InstanceId) -> Option<String> {
        self.cluster.inspect(instance).await
    }

    async fn stop(&self, instance: &InstanceId) {
        self.cluster.stop(instance).await;
    }

    async fn logs(&self, function: &ObjectName, after: u64, count: usize) -> Vec<LogLine> {
        self.cluster.read_logs(function, after, count).await
    }

    fn note(&self, function: &ObjectName, text: &str) {
        let identity = self.cluster.state.lock().identity(function);
        identity.iter().for_each(|identity| self.cluster.note(identity, "", text));
    }

    fn dropped_lines(&self) -> HashMap<ObjectName, u64> {
        let state = self.cluster.state.lock();
        state.last_lines.iter().map(|(name, kept)| (name.clone(), kept.dropped)).collect()
    }

    fn forget(&self, function: &ObjectName) {
        self.cluster.edit(function, |kept| *kept = FunctionState::default());
        self.cluster.state.lock().last_lines.remove(function);
    }
}
