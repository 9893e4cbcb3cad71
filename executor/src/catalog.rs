//! The executor's copy of the resources that it acts on, and the plan that follows from them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::link::Failure;
use fissile_model::signing::Trust;
use fissile_model::validate::Validate;
use fissile_model::{
    Blueprint, BuildStatus, ConfigMap, Environment, ExecutorType, Function, Lookup, ObjectName,
    Package, Phase, Resource, Revision, RuntimeShape, Secret,
};
use fissile_store::{Change, Record, Version};

use crate::dependents::Input;
use crate::scheduler::{Plan, Policy};

/// One kind's objects. A change that is older than what it holds is ignored, so an object that
/// was read afresh may run ahead of the watch.
pub(crate) struct Shelf<R>(HashMap<ObjectName, (Version, Box<R>)>);

impl<R> Default for Shelf<R> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

pub(crate) trait Shelved: Resource {
    /// Whether it differs from `_old` in a part of its status that a plan depends on.
    fn has_news(&self, _old: &Self) -> bool {
        false
    }
}

impl Shelved for Package {
    fn has_news(&self, old: &Self) -> bool {
        self.build_status() != old.build_status() || self.status.build.seal != old.status.build.seal
    }
}

impl Shelved for Function {
    fn has_news(&self, old: &Self) -> bool {
        self.status.restored != old.status.restored
    }
}

impl Shelved for Environment {}
impl Shelved for Secret {}
impl Shelved for ConfigMap {}

impl<R: Shelved> Shelf<R> {
    pub fn get(&self, name: &ObjectName) -> Option<&R> {
        self.0.get(name).map(|(_, object)| &**object)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectName, &R)> {
        self.0.iter().map(|(name, (_, object))| (name, &**object))
    }

    /// Returns the names of the objects that came, went, or changed in what a plan depends on.
    pub fn apply(&mut self, change: Change) -> Vec<ObjectName> {
        match change {
            Change::Put(record) => self.put(&record).into_iter().collect(),
            Change::Delete(record) => {
                let name = ObjectName::new(&record.namespace, &record.name);
                let current = self.0.get(&name).is_some_and(|(held, _)| *held <= record.version);
                current.then(|| self.0.remove(&name).map(|_| name)).flatten().into_iter().collect()
            }
            Change::Reset(listing) => {
                let is_listed = |name: &ObjectName| listing.has(&name.namespace, &name.name);
                let gone = self
                    .0
                    .extract_if(|name, (held, _)| *held <= listing.version && !is_listed(name));
                let mut changed: Vec<_> = gone.map(|(name, _)| name).collect();
                changed.extend(listing.records.iter().filter_map(|record| self.put(record)));
                changed
            }
        }
    }

    fn put(&mut self, record: &Record) -> Option<ObjectName> {
        let name = ObjectName::new(&record.namespace, &record.name);
        if self.0.get(&name).is_some_and(|(held, _)| *held >= record.version) {
            return None;
        }
        let object = R::from_json(&record.json)
            .inspect_err(|error| tracing::warn!("{} {name} is unreadable: {error}", R::KIND.noun))
            .ok()?;
        let unchanged = self.get(&name).filter(|old| !object.has_news(old)).is_some_and(|old| {
            let (old, new) = (old.metadata(), object.metadata());
            // Kubernetes counts no generations for secrets and config maps.
            new.generation > 0
                && (&old.uid, old.generation, &old.annotations, &old.labels)
                    == (&new.uid, new.generation, &new.annotations, &new.labels)
        });
        self.0.insert(name.clone(), (record.version, Box::new(object)));
        (!unchanged).then_some(name)
    }
}

pub(crate) struct Catalog {
    trust: Trust,
    /// Whether instances are pods.
    pub pods: bool,
    pub functions: Shelf<Function>,
    pub packages: Shelf<Package>,
    pub environments: Shelf<Environment>,
    pub secrets: Shelf<Secret>,
    pub config_maps: Shelf<ConfigMap>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Collection {
    Functions,
    Packages,
    Environments,
    Secrets,
    ConfigMaps,
}

impl Collection {
    pub const ALL: [Self; 5] =
        [Self::Secrets, Self::ConfigMaps, Self::Environments, Self::Packages, Self::Functions];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Functions => Function::KIND.plural,
            Self::Packages => Package::KIND.plural,
            Self::Environments => Environment::KIND.plural,
            Self::Secrets => Secret::KIND.plural,
            Self::ConfigMaps => ConfigMap::KIND.plural,
        }
    }
}

impl Lookup for Catalog {
    fn secret(&self, name: &ObjectName) -> Option<&Secret> {
        self.secrets.get(name)
    }

    fn config_map(&self, name: &ObjectName) -> Option<&ConfigMap> {
        self.config_maps.get(name)
    }
}

impl Catalog {
    pub fn new(pods: bool, trust: Trust) -> Self {
        let (functions, packages, environments, secrets, config_maps) = Default::default();
        Self { trust, pods, functions, packages, environments, secrets, config_maps }
    }

    pub fn apply(&mut self, collection: Collection, change: Change) -> Vec<ObjectName> {
        match collection {
            Collection::Functions => self.functions.apply(change),
            Collection::Packages => self.packages.apply(change),
            Collection::Environments => self.environments.apply(change),
            Collection::Secrets => self.secrets.apply(change),
            Collection::ConfigMaps => self.config_maps.apply(change),
        }
    }

    /// The objects that were looked for to make this plan, whether or not they were found.
    pub fn inputs(&self, function: &Function, plan: &Plan) -> Vec<Input> {
        let (spec, namespace) = (&function.spec, &function.metadata.namespace);
        let input = |collection, name: &str| Input::new(collection, namespace, name);
        let mut inputs = vec![
            input(Collection::Environments, &spec.environment.name),
            input(Collection::Packages, &spec.package.packageref.name),
        ];
        // What it lacks may be a secret or a config map.
        let unresolved = plan.desired.is_err().then(|| self.blueprint(function).ok()).flatten();
        let resolved = plan.desired.iter().chain(&plan.last_good).map(|it| &it.blueprint);
        for blueprint in resolved.chain(&unresolved).chain(function.status.last_good.as_deref()) {
            let (secrets, config_maps) = blueprint.configuration();
            let runtime = blueprint.runtime();
            inputs.extend(runtime.map(|it| input(Collection::Environments, &it.environment)));
            inputs.extend(secrets.into_iter().map(|name| input(Collection::Secrets, name)));
            inputs.extend(config_maps.into_iter().map(|name| input(Collection::ConfigMaps, name)));
        }
        inputs
    }

    pub fn package(&self, function: &Function) -> Option<&Package> {
        self.packages.get(&function.metadata.sibling(&function.spec.package.packageref.name))
    }

    fn environment(&self, function: &Function) -> Option<&Environment> {
        self.environments.get(&function.metadata.sibling(&function.spec.environment.name))
    }

    pub fn shape(&self, environment: &Environment) -> RuntimeShape {
        if self.pods { RuntimeShape::of_pods(environment) } else { RuntimeShape::of(environment) }
    }

    pub fn blueprint(&self, function: &Function) -> Result<Blueprint, String> {
        let blueprint = self.portable_blueprint(valid(function)?)?;
        Ok(if self.pods {
            blueprint.in_pods(function, self.environment(function))
        } else {
            blueprint
        })
    }

    fn portable_blueprint(&self, function: &Function) -> Result<Blueprint, String> {
        if function.executor_type() == ExecutorType::Container {
            return Ok(Blueprint::for_container(function));
        }
        let (environment, package) =
            (&function.spec.environment.name, &function.spec.package.packageref.name);
        match (self.environment(function), self.package(function)) {
            (None, _) => Err(format!("environment '{environment}' does not exist")),
            (_, None) => Err(format!("package '{package}' does not exist")),
            (Some(environment), Some(found)) => {
                let blueprint =
                    Blueprint::for_code(function, valid(environment)?, built(valid(found)?)?);
                blueprint
                    .check_trust(&self.trust)
                    .map_err(|why| format!("package '{package}': {why}"))?;
                Ok(blueprint)
            }
        }
    }

    /// How long an instance may take to end once it is told to.
    pub fn grace(&self, function: &Function) -> Duration {
        let of_pod = function
            .spec
            .podspec
            .as_ref()
            .and_then(|pod| pod.extra.get("terminationGracePeriodSeconds"));
        let of_environment =
            self.environment(function).and_then(|found| found.spec.termination_grace_period);
        let seconds =
            of_environment.or_else(|| of_pod?.as_i64()).unwrap_or(Environment::GRACE_PERIOD);
        Duration::from_secs(seconds.clamp(0, i32::MAX.into()) as u64)
    }

    /// `good` is the last good revision in memory. On first sight it comes from the status.
    pub fn plan(
        &self,
        function: &Function,
        good: Option<Arc<Revision>>,
        first_sight: bool,
    ) -> Plan {
        let (metadata, status) = (&function.metadata, &function.status);
        let resolve =
            |blueprint: Blueprint| blueprint.resolve(&metadata.namespace, self).map(Arc::new);
        let recorded = || {
            let blueprint =
                status.last_good.as_deref().filter(|kept| kept.validate(None).is_ok())?;
            blueprint.check_trust(&self.trust).ok()?;
            resolve(blueprint.clone()).ok()
        };
        let has_environment = |good: &Arc<Revision>| {
            let runtime = good.blueprint.runtime();
            runtime.is_none_or(|runtime| {
                self.environments.get(&metadata.sibling(&runtime.environment)).is_some()
            })
        };
        let failed = first_sight
            && status.phase == Some(Phase::Failed)
            && status.observed_generation == metadata.generation;
        let stream_limit = function.spec.streaming.as_ref().map(|streaming| {
            streaming
                .max_duration()
                .unwrap_or_else(|| self.grace(function).max(streaming.idle_timeout()))
        });
        Plan {
            policy: Policy {
                min: function.min_instances().min(function.max_instances()),
                max: function.max_instances(),
                retained: function.retained_instances(),
                idle: function.idle_timeout(),
                time_limit: stream_limit.unwrap_or_else(|| function.timeout()),
            },
            desired: self.blueprint(function).and_then(resolve).map_err(Failure::new),
            last_good: good.or_else(recorded).filter(has_environment),
            earlier_failure: status
                .conditions
                .get(Function::LOADED)
                .filter(|_| failed)
                .map(|c| Failure::new(&c.message)),
        }
    }
}

fn built(package: &Package) -> Result<&Package, String> {
    let problem = match package.build_status() {
        BuildStatus::Succeeded | BuildStatus::None => return Ok(package),
        BuildStatus::Pending | BuildStatus::Running => "is being built".into(),
        BuildStatus::Failed if package.spec.source.is_empty() => "has no deployment archive".into(),
        BuildStatus::Failed => {
            format!("did not build: {}", package.build_failure().unwrap_or_default())
        }
    };
    Err(format!("package '{}' {problem}", package.metadata.name))
}

/// What was written with `kubectl` has passed no validator.
fn valid<R: Resource>(object: &R) -> Result<&R, String> {
    let name = &object.metadata().name;
    object
        .validate(None)
        .map(|_| object)
        .map_err(|invalid| format!("{} '{name}' is invalid: {invalid}", R::KIND.noun))
}
