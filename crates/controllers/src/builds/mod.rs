//! The build manager. It works from watches, so it does not matter who wrote a package, and it
//! keeps nothing but what packages say, so a restart takes up every build that had not ended.

mod follower;
mod job;
mod log;
mod record;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fissile_control::Platform;
use fissile_control::storage::Storage;
use fissile_exposition::{Histogram, LONG};
use fissile_keys::signing::Trust;
use fissile_model::validate::Validate;
use fissile_model::{BuildStatus, Environment, ObjectName, Package, Recipe, Resource};
use fissile_reconcile::{Backoff, Change, Dependents, Input, Mirror, Watches};
use fissile_store::{Error, Store};
use futures_util::StreamExt;
use log::BuildLog;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
/// Packages whose status is being looked at. A start with thousands does not flood the store.
const READERS: usize = 8;

pub struct BuildLimits {
    pub at_once: usize,
    /// For one build, from its turn. An annotation may set another.
    pub time: Duration,
}

pub struct Builds {
    store: Arc<dyn Store>,
    storage: Arc<Storage>,
    platform: Arc<dyn Platform>,
    trust: Trust,
    time_limit: Duration,
    turns: Semaphore,
    readers: Semaphore,
    /// Of the builds that are under way.
    logs: Mutex<HashMap<ObjectName, Arc<BuildLog>>>,
    /// Told when a package changes, or a build begins or ends.
    news: watch::Sender<()>,
    /// Those that failed, and those that succeeded.
    pub(crate) ended: [AtomicU64; 2],
    pub(crate) times: Histogram<10>,
}

/// What a package needs.
#[derive(Debug, PartialEq)]
enum Need {
    Nothing,
    /// Its status is not what its spec implies, and there is nothing to build.
    Status,
    /// The error says why that build must fail.
    Build(Result<Box<Recipe>, String>),
}

/// A job goes on for as long as this stays the same: the package's uid, its inputs, its builder, and
/// whether its deployment was given.
type Subject = (String, String, String, bool);

struct Running {
    subject: Subject,
    task: AbortHandle,
    /// The package has changed since the job began.
    stale: bool,
}

/// The manager's view, from its watches.
#[derive(Default)]
struct View {
    environments: Mirror<Environment>,
    /// The JSON of each. One without a source is kept only until it has been considered.
    packages: Mirror<Option<Arc<str>>>,
    /// The packages that have a source, on their environments.
    sources: Dependents,
    running: HashMap<ObjectName, Running>,
    tasks: JoinSet<ObjectName>,
}

impl Builds {
    pub fn new(
        store: Arc<dyn Store>,
        storage: Arc<Storage>,
        platform: Arc<dyn Platform>,
        trust: Trust,
        limits: BuildLimits,
    ) -> Arc<Self> {
        let (turns, readers) = (Semaphore::new(limits.at_once), Semaphore::new(READERS));
        let (time_limit, (logs, news, ended, times)) = (limits.time, Default::default());
        Arc::new(Self {
            store,
            storage,
            platform,
            trust,
            time_limit,
            turns,
            readers,
            logs,
            news,
            ended,
            times,
        })
    }

    pub(crate) fn active(&self) -> usize {
        self.logs.lock().len()
    }

    fn count(&self, has_succeeded: bool, began: Instant) {
        self.ended[usize::from(has_succeeded)].fetch_add(1, Ordering::Relaxed);
        self.times.record(&LONG, began.elapsed());
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let collections = [Environment::KIND.plural, Package::KIND.plural];
        let mut batches = Watches::default().require(self.store.clone(), &collections).start();
        let mut view = View::default();
        loop {
            tokio::select! {
                Some(batch) = batches.next() => {
                    batch.into_iter().for_each(|(plural, change)| self.note(&mut view, plural, change));
                }
                Some(ended) = view.tasks.join_next_with_id() => {
                    if let Ok((task, name)) = ended {
                        self.job_ended(&mut view, task, name);
                    }
                }
            }
            self.news.send_replace(());
        }
    }

    fn note(self: &Arc<Self>, view: &mut View, plural: &str, change: Change) {
        let concerned = if plural == Package::KIND.plural {
            view.packages.apply(change, |record, _| Some(Some(record.json.clone())))
        } else {
            let changed = view
                .environments
                .apply(change, |record, _| Environment::from_json(&record.json).ok());
            view.sources.of(plural, &changed).into_iter().collect()
        };
        concerned.into_iter().for_each(|name| self.consider(view, name));
    }

    fn job_ended(self: &Arc<Self>, view: &mut View, task: tokio::task::Id, name: ObjectName) {
        if view.running.get(&name).is_some_and(|running| running.task.id() == task)
            && let Some(Running { subject, stale: true, .. }) = view.running.remove(&name)
        {
            self.start(view, name, subject);
        }
    }

    /// Ends a job that the change has superseded, and starts one if there is anything to do.
    fn consider(self: &Arc<Self>, view: &mut View, name: ObjectName) {
        view.sources.set(&name, None);
        let Some(kept) = view.packages.get_mut(&name) else {
            view.running.remove(&name).inspect(|running| running.task.abort());
            return;
        };
        let Some(Ok(package)) = kept.as_deref().map(Package::from_json) else { return };
        let of = package.metadata.sibling(&package.spec.environment.name);
        let environment = if package.spec.source.is_empty() {
            *kept = None;
            None
        } else {
            view.sources.set(&name, [Input::object(Environment::KIND.plural, &of)]);
            view.environments.get(&of)
        };
        let recipe = self.recipe(&package, environment);
        let subject = (
            package.metadata.uid.clone(),
            package.build_inputs(),
            record::builder_digest(&recipe),
            package.build_status() == BuildStatus::None,
        );
        match view.running.get_mut(&name) {
            Some(running) if running.subject == subject => return running.stale = true,
            Some(running) => running.task.abort(),
            None if self.need(&package, recipe) == Need::Nothing => return,
            None => {}
        }
        self.start(view, name, subject);
    }

    fn start(self: &Arc<Self>, view: &mut View, name: ObjectName, subject: Subject) {
        let (builds, own) = (self.clone(), name.clone());
        let task = view.tasks.spawn(async move {
            let mut backoff = BACKOFF;
            while let Err(error) = builds.settle(&own).await
                && !matches!(error, Error::NotFound)
            {
                if backoff.is_fresh() {
                    tracing::warn!("cannot record the build of package {own}: {error}; retrying");
                }
                backoff.wait().await;
            }
            own
        });
        view.running.insert(name, Running { subject, task, stale: false });
    }

    /// The error says why the package cannot be built. One written with `kubectl` has passed no
    /// validator.
    fn recipe(
        &self,
        package: &Package,
        environment: Option<&Environment>,
    ) -> Result<Recipe, String> {
        let name = &package.spec.environment.name;
        let environment =
            environment.ok_or_else(|| format!("environment '{name}' does not exist"))?;
        environment
            .validate(None)
            .map_err(|why| format!("environment '{name}' is invalid: {why}"))?;
        package.validate(None).map_err(|why| format!("the package is invalid: {why}"))?;
        self.trust.may_build(package).map_err(|refusal| refusal.to_string())?;
        Recipe::of(package, environment)
    }

    fn need(&self, package: &Package, recipe: Result<Recipe, String>) -> Need {
        let (status, record) = (package.build_status(), &package.status.build);
        let is_built = !package.spec.source.is_empty() && status != BuildStatus::None;
        if !is_built || (record.inputs.is_empty() && !status.is_underway()) {
            let is_told = record::as_it_stands(package, &recipe) == package.status;
            return if is_told { Need::Nothing } else { Need::Status };
        }
        let has_other_builder = record.builder != record::builder_digest(&recipe);
        let is_due = match status {
            // What was built stays good when its environment goes.
            BuildStatus::Succeeded => {
                recipe.is_ok() && (has_other_builder || self.lacks_a_seal(package))
            }
            BuildStatus::Failed => has_other_builder,
            _ => true,
        };
        if is_due { Need::Build(recipe.map(Box::new)) } else { Need::Nothing }
    }

    /// It was built by Fission or under another token, and so would not load.
    fn lacks_a_seal(&self, package: &Package) -> bool {
        let record = &package.status.build;
        self.trust.is_enforced() && record.seal != self.trust.seal(package, &record.output)
    }

    /// A package as it is stored now, with its environment if it has a source.
    async fn read(&self, name: &ObjectName) -> Result<(Package, Option<Environment>), Error> {
        let _turn = self.readers.acquire().await;
        let record = self.store.get(Package::KIND.plural, &name.namespace, &name.name).await?;
        let package =
            Package::from_json(&record.json).map_err(|why| Error::Refused(why.to_string()))?;
        let environment = &package.spec.environment.name;
        if package.spec.source.is_empty() || environment.is_empty() {
            return Ok((package, None));
        }
        match self.store.get(Environment::KIND.plural, &name.namespace, environment).await {
            Ok(record) => Ok((package, Environment::from_json(&record.json).ok())),
            Err(Error::NotFound) => Ok((package, None)),
            Err(error) => Err(error),
        }
    }
}
