//! The back end for one machine: an instance is a process.

mod addresses;
mod build;
mod checks;
mod child;
mod failure;
mod handover;
mod host;
mod loading;
mod loopback;
mod memory;
mod output;
mod parent;
mod pool;
mod processor;
mod quota;
mod runtimes;
mod sandbox;
mod scratch;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use addresses::takes_connections;
use async_trait::async_trait;
use build::Builders;
use child::{Folder, Process};
use failure::{failure, unstartable};
use fissile_environments::{Installer, Language};
use fissile_fetcher::build::{Error as BuildError, Job, Log, Output};
use fissile_fetcher::{self as fetcher, Archives, Cache, Load, RuntimeClient};
use fissile_link::{Failure, InstanceId};
use fissile_logs::{LogStore, Record};
use fissile_model::report::{InstanceInfo, InstanceState};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, Container, Environment, ExecutorType, Function, ObjectName, RuntimeShape,
    Workload, annotation,
};
pub use fissile_supervision::{Channel, adopt_orphans};
use fissile_supervision::{spawn, tasks};
pub use handover::VERSION as HANDOVER_VERSION;
use host::{Host, Program};
use loading::Serving;
use parking_lot::Mutex;
use pool::WarmPool;
use processor::{Meter, ThreadMeter};
pub use quota::Quota;
use runtimes::{Purpose, Runtimes, needs_its_own};
use sandbox::programs;
use scratch::Scratch;
use tokio::sync::oneshot;

use fissile_executor::scheduler::ProcessorUse;
use fissile_executor::{Adopted, Backend, Checks, Launch, Pool, Running, Standing};

/// A drained instance has nothing to finish, and counts against its function's limit until it is
/// gone. So it gets no longer than this, whatever its grace period.
const LONGEST_GRACE: Duration = Duration::from_secs(5);
const PORT_POLL: Duration = Duration::from_millis(5);
/// How long a runtime whose connection broke is given to show that it has died.
const DEATH_NOTICE: Duration = Duration::from_millis(500);

pub struct Machine {
    /// It holds what instances need while they run. What no server uses any more is removed from it.
    pub scratch: PathBuf,
    /// This process is not the server's first, and a later one may take its place.
    pub is_successor: bool,
    pub logs: Arc<LogStore>,
    /// Where the built-in runtimes are installed.
    pub runtimes: PathBuf,
    /// Where builds keep what speeds up the next. Instances cannot see it.
    pub build_caches: PathBuf,
    /// What a confined instance cannot see. It holds `scratch`.
    pub data: PathBuf,
    /// They are in `data`.
    pub volumes: fissile_volumes::Volumes,
    /// For functions that call others.
    pub router_url: String,
    pub confine: bool,
    /// What every confined instance and build may read, besides the system's folders.
    pub readable: Vec<PathBuf>,
    pub quota: Quota,
    /// Of all builds' caches together.
    pub cache_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot confine functions: {0}. With --no-confinement they run all the same, and can read \
         and write all that this user can"
    )]
    Unconfinable(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct ProcessBackend {
    /// `None` once it is closed.
    scratch: Mutex<Option<Arc<Scratch>>>,
    /// From an earlier generation, until the executor adopts them.
    inherited: Mutex<Vec<Adopted>>,
    runtimes: Arc<Runtimes>,
    builders: Builders,
    cache: Cache,
    lacks_overlays: std::sync::atomic::AtomicBool,
    meter: Mutex<ThreadMeter>,
    cores: u32,
    pools: Mutex<HashMap<ObjectName, WarmPool>>,
    instances: Arc<Mutex<HashMap<InstanceId, Loaded>>>,
}

struct Loaded {
    process: Arc<Process>,
    grace: Duration,
    meter: Meter,
    serving: Serving,
    /// In a process that it shares with other functions: its code, and the way to end it alone.
    tenancy: Option<(Folder, oneshot::Sender<()>)>,
}

impl ProcessBackend {
    pub fn new(machine: Machine, storage: Arc<dyn Archives>) -> Result<Self, Error> {
        let scratch = Scratch::make(&machine.scratch)?;
        Scratch::sweep_later(&machine.scratch);
        let (packages, builds) = (scratch.path.join("packages"), scratch.path.join("builds"));
        [&packages, &builds].into_iter().try_for_each(fs::create_dir_all)?;
        let (host, installer) =
            (Host::new(&machine, &scratch.path)?, Installer::new(machine.runtimes)?);
        let client = RuntimeClient::new().map_err(io::Error::other)?;
        let runtimes = Arc::new(Runtimes { host, installer, client, parents: Mutex::default() });
        Ok(Self {
            scratch: Some(scratch.into()).into(),
            inherited: Mutex::default(),
            builders: Builders {
                runtimes: runtimes.clone(),
                storage: storage.clone(),
                scratch: builds,
                caches: machine.build_caches,
                cache_bytes: machine.cache_bytes,
            },
            runtimes,
            cache: Cache::new(packages, storage),
            lacks_overlays: false.into(),
            meter: Mutex::default(),
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            pools: Mutex::default(),
            instances: Arc::default(),
        })
    }

    /// Call it last. Returns what removes this generation's files, but for those of instances that it
    /// has handed over. That may take long.
    pub fn close(self: Arc<Self>) -> impl FnOnce() {
        self.runtimes.keep_parents(|_| false);
        self.instances.lock().clear();
        move || {
            self.cache.clear();
            let root =
                self.scratch.lock().take().and_then(|own| own.path.parent().map(Path::to_owned));
            root.iter().for_each(|root| Scratch::sweep(root));
        }
    }

    /// Does ahead of time whatever an image needs before its first instance can start.
    pub async fn install(
        &self,
        image: &str,
        progress: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<(), Failure> {
        if Path::new(image).is_absolute() {
            return Ok(());
        }
        let language = Language::of_image(image).map_err(Failure::new)?;
        self.runtimes.installer.install(language, progress).await.map(drop).map_err(Failure::new)
    }

    /// Dropping the future ends the build.
    pub async fn build(
        &self,
        namespace: &str,
        builder: &BuilderShape,
        job: &Job,
        log: Log<'_>,
    ) -> Result<Output, BuildError> {
        self.builders.build(namespace, builder, job, log).await
    }

    fn with_pool<T>(
        &self,
        launch: &Launch,
        shape: &RuntimeShape,
        act: fn(&WarmPool) -> T,
    ) -> Option<T> {
        let pools = self.pools.lock();
        pools
            .get(&launch.function.sibling(&shape.environment))
            .filter(|pool| pool.shape() == shape)
            .map(act)
    }

    async fn start_runtime(
        &self,
        launch: &Launch,
        shape: &RuntimeShape,
    ) -> Result<Running, Failure> {
        let is_generic = !needs_its_own(&launch.revision, shape);
        let warm = is_generic.then(|| self.with_pool(launch, shape, WarmPool::take)).flatten();
        let process = match warm.flatten() {
            Some(process) => process,
            None => self.runtimes.spawn(shape, Purpose::Load(launch)).await?,
        };
        match self.specialize(launch, shape, process.clone()).await {
            // It may have been dead when it was taken. So may the next in the pool.
            Err(_) if process.was_struck() => {
                let fresh = self.runtimes.spawn(shape, Purpose::Load(launch)).await?;
                self.specialize(launch, shape, fresh).await
            }
            outcome => outcome,
        }
    }

    async fn specialize(
        &self,
        launch: &Launch,
        shape: &RuntimeShape,
        process: Arc<Process>,
    ) -> Result<Running, Failure> {
        let userfunc = process.folder.join("userfunc");
        let own =
            shape.shared.then(|| tempfile::tempdir_in(&userfunc)).transpose().map_err(failure)?;
        let own = own.map(|own| Folder { path: Some(own.keep()), within: None });
        let code = own
            .as_ref()
            .map_or(&*userfunc, |own| own.path())
            .join(Load::target_name(shape.version));
        let loading = async {
            match self.load(launch, &process, &code).await {
                Err(error @ (fetcher::Error::Unreachable(_) | fetcher::Error::Write(_))) => {
                    tokio::time::sleep(DEATH_NOTICE).await;
                    Err(failure(error))
                }
                outcome => outcome.map_err(failure),
            }
        };
        let outcome = unless_it_ends(&process, "while it loaded the function", loading).await;
        self.with_pool(launch, shape, WarmPool::top_up);
        outcome.map(|serving| self.register(launch.grace, process, own, serving))
    }

    async fn start_container(
        &self,
        launch: &Launch,
        container: &Container,
    ) -> Result<Running, Failure> {
        let mut words = container.command.iter().chain(&container.args);
        let program = words.next().ok_or_else(|| Failure::new("the container has no command"))?;
        let mut command = Command::new(program);
        command.args(words);
        if !container.working_dir.is_empty() {
            command.current_dir(&container.working_dir);
        }
        let (revision, host) = (&launch.revision, &self.runtimes.host);
        let mut mounts = programs::of_container(container);
        mounts.retain(|mount| !mount.host.starts_with(host.volumes.root()));
        mounts.extend(host.mounts_of(launch).map_err(failure)?);
        let process = host.start_server(
            launch,
            Program { command, variables: revision.variables.clone(), mounts },
        );
        let process = process.map_err(|error| unstartable(program, error))?;
        host.enforcer.watch(&process.account);
        let listening = async {
            let mut socket = None;
            loop {
                socket =
                    socket.or_else(|| host.addresses.adopt(&process.folder.join(host::OWN_SOCKET)));
                if let Some(own) = &socket
                    && takes_connections(&own.address).await
                {
                    return Ok(socket);
                }
                if takes_connections(&process.address).await {
                    return Ok(None);
                }
                tokio::time::sleep(PORT_POLL).await;
            }
        };
        let socket = unless_it_ends(&process, "before it listened on $PORT", listening).await?;
        let mut serving = Serving::on_socket(socket);
        serving.guard_port(&process, &self.runtimes.host).await.map_err(failure)?;
        Ok(self.register(launch.grace, Arc::new(process), None, serving))
    }

    fn register(
        &self,
        grace: Duration,
        process: Arc<Process>,
        own: Option<Folder>,
        serving: Serving,
    ) -> Running {
        let suffix = own.as_ref().and_then(|own| own.path().file_name()).unwrap_or_default();
        let id: InstanceId = format!("{}{}", process.name, suffix.display()).into();
        let (endpoint, pid, end) = (serving.endpoint(&process), Some(process.pid), process.end());
        let (evict, evicted) = oneshot::channel();
        let shares = own.is_some();
        let loaded = Loaded {
            meter: Meter::new(),
            serving,
            process,
            grace: grace.min(LONGEST_GRACE),
            tenancy: own.map(|own| (own, evict)),
        };
        self.instances.lock().insert(id.clone(), loaded);
        let (instances, key) = (self.instances.clone(), id.clone());
        let exit = Box::pin(async move {
            let cause = tokio::select! {
                cause = end => cause,
                _ = evicted, if shares => "was stopped".into(),
            };
            instances.lock().remove(&key);
            cause
        });
        Running { id, endpoint, pid, exit, leaving: Box::pin(std::future::pending()) }
    }
}

async fn unless_it_ends<T>(
    process: &Process,
    when: &str,
    ready: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::select! {
        biased;
        outcome = ready => outcome,
        cause = process.end() => Err(Failure::new(format!("the process {cause} {when}{}", process.output.tail()))),
    }
}

#[async_trait]
impl Checks for ProcessBackend {
    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid> {
        let mut warnings = checks::images(environment, &self.runtimes.installer).await?;
        warnings.extend(checks::environment(environment, self.runtimes.host.cgroups.is_some()));
        Ok(warnings)
    }

    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid> {
        for mount in function.mounts().unwrap_or_default() {
            let refused =
                |why| Invalid::field(format!("metadata.annotations.{}", annotation::MOUNTS), why);
            self.runtimes.host.check_mount(&mount).map_err(refused)?;
        }
        for volume in function.volumes().unwrap_or_default() {
            let refused =
                |why| Invalid::field(format!("metadata.annotations.{}", annotation::VOLUMES), why);
            self.runtimes.host.check_volume(&volume).map_err(refused)?;
        }
        checks::function(function, self.runtimes.host.cgroups.is_some())
    }
}

#[async_trait]
impl Backend for ProcessBackend {
    fn has_pods(&self) -> bool {
        false
    }

    fn set_pool(&self, environment: &ObjectName, wanted: Option<Pool>) {
        let mut pools = self.pools.lock();
        match (pools.get(environment), wanted) {
            (Some(pool), Some(wanted)) if *pool.shape() == wanted.shape => pool.resize(wanted.size),
            (_, Some(wanted)) => drop(
                pools.insert(environment.clone(), WarmPool::new(self.runtimes.clone(), wanted)),
            ),
            (_, None) => drop(pools.remove(environment)),
        }
        self.runtimes.keep_parents(|shape| pools.values().any(|pool| pool.shape() == shape));
    }

    fn warm(&self) -> Vec<InstanceInfo> {
        let describe = |environment: &ObjectName, process: Arc<Process>| InstanceInfo {
            name: process.name.clone(),
            namespace: environment.namespace.clone(),
            environment: environment.name.clone(),
            function: String::new(),
            version: String::new(),
            executor_type: ExecutorType::Poolmgr,
            state: InstanceState::Warm,
            address: process.address.to_string(),
            pid: Some(process.pid),
            revision: String::new(),
        };
        let pools = self.pools.lock();
        pools
            .iter()
            .flat_map(|(name, pool)| pool.warm().into_iter().map(|process| describe(name, process)))
            .collect()
    }

    fn keep(&self, callee: &ObjectName, uid: &str, _: Option<Standing>) {
        self.runtimes.host.logs.log(&callee.function(), uid);
    }

    async fn adopt(&self) -> Vec<Adopted> {
        std::mem::take(&mut self.inherited.lock())
    }

    async fn start(&self, launch: Launch) -> Result<Running, Failure> {
        // A disk may have gone since the function was stored.
        for mount in &launch.revision.blueprint.mounts {
            let refused = |why| Failure::new(format!("cannot mount {mount}: {why}"));
            self.runtimes.host.check_mount(mount).map_err(refused)?;
        }
        for volume in &launch.revision.blueprint.volumes {
            self.runtimes.host.check_volume(volume).map_err(Failure::new)?;
        }
        match &launch.revision.blueprint.workload {
            Workload::Code { runtime, .. } => self.start_runtime(&launch, runtime).await,
            Workload::Container(container) => self.start_container(&launch, container).await,
        }
    }

    fn processor_use(&self, instances: &[InstanceId]) -> Option<ProcessorUse> {
        let (mut loaded, now) = (self.instances.lock(), std::time::Instant::now());
        let shares = instances.iter().filter_map(|id| {
            let Loaded { process, meter, .. } = loaded.get_mut(id)?;
            meter.of_tree(process.pid, now)
        });
        let (shares, server): (Vec<_>, _) =
            (shares.collect(), self.meter.lock().of_own_threads(now));
        let instances =
            (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64)?;
        Some(ProcessorUse { instances, server, cores: self.cores })
    }

    async fn inspect(&self, instance: &InstanceId) -> Option<String> {
        let inspection = self.instances.lock().get(instance)?.serving.inspection.clone();
        inspection.warning().await
    }

    async fn stop(&self, instance: &InstanceId) {
        let loaded = self.instances.lock().remove(instance);
        if let Some(Loaded { process, grace, tenancy: None, .. }) = loaded {
            process.stop(grace).await;
        }
    }

    fn note(&self, callee: &ObjectName, text: &str) {
        let (logs, records) = (&self.runtimes.host.logs, [Record::of_platform(text)].into());
        let source = fissile_model::report::LogLine::source("", callee.qualifier()).into();
        logs.find(&callee.function()).inspect(|log| logs.add(log, &source, records));
    }

    fn dropped_lines(&self) -> HashMap<ObjectName, u64> {
        self.runtimes.host.logs.dropped()
    }

    fn forget(&self, function: &ObjectName) {
        self.runtimes.host.logs.forget(function);
    }
}
