//! The executor's copy of the resources that it acts on, and the plan that follows from them.

use std::sync::Arc;
use std::time::Duration;

use fissile_keys::signing::Trust;
use fissile_link::Failure;
use fissile_model::validate::Validate;
use fissile_model::{
    Blueprint, BuildStatus, ConfigMap, Environment, ExecutorType, Function, FunctionAlias,
    FunctionVersion, Lookup, ObjectName, Package, Phase, Resource, Revision, RuntimeShape, Secret,
};
use fissile_reconcile::Change;
use fissile_store::Record;

use crate::scheduler::{Plan, Policy};
use fissile_reconcile::{Dependents, Input, Mirror, name_of};

/// One kind's objects.
pub(crate) struct Objects<R>(Mirror<Box<R>>);

impl<R> Default for Objects<R> {
    fn default() -> Self {
        Self(Mirror::default())
    }
}

pub(crate) enum Arrival {
    Watched(Change),
    /// It may be ahead of the watch.
    Read(Record),
}

pub(crate) trait Planned: Resource {
    /// Whether it differs from `_old` in a part of its status that a plan depends on.
    fn has_news(&self, _old: &Self) -> bool {
        false
    }

    /// Drops what no plan needs.
    fn trim(&mut self) {}
}

impl Planned for Package {
    fn has_news(&self, old: &Self) -> bool {
        self.build_status() != old.build_status() || self.status.build.seal != old.status.build.seal
    }
}

impl Planned for Function {
    fn has_news(&self, old: &Self) -> bool {
        self.status.restored != old.status.restored
    }

    fn trim(&mut self) {
        self.status.history = Vec::new();
    }
}

impl Planned for FunctionAlias {
    fn has_news(&self, old: &Self) -> bool {
        self.status.shares() != old.status.shares()
    }
}

impl Planned for FunctionVersion {
    fn has_news(&self, old: &Self) -> bool {
        self.metadata.owner(Function::KIND) != old.metadata.owner(Function::KIND)
    }
}

impl Planned for Environment {}
impl Planned for Secret {}
impl Planned for ConfigMap {}

impl<R: Planned> Objects<R> {
    pub fn get(&self, name: &ObjectName) -> Option<&R> {
        self.0.get(name).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectName, &R)> {
        self.0.iter().map(|(name, object)| (name, &**object))
    }

    pub fn starting_with(&self, start: &ObjectName) -> impl Iterator<Item = &R> {
        self.0.starting_with(start).map(|(_, object)| &**object)
    }

    /// Returns the names of the objects that came, went, or changed in what a plan depends on.
    fn take(&mut self, arrival: Arrival) -> Vec<ObjectName> {
        match arrival {
            Arrival::Watched(change) => self.0.revise(change, Self::read),
            Arrival::Read(record) => self.0.put(&record, Self::read).into_iter().collect(),
        }
    }

    /// One that is unreadable stays as it was.
    fn read(record: &Record, before: Option<Box<R>>) -> (Option<Box<R>>, bool) {
        let mut object = match R::from_json(&record.json) {
            Ok(object) => object,
            Err(error) => {
                tracing::warn!("{} {} is unreadable: {error}", R::KIND.noun, name_of(record));
                return (before, false);
            }
        };
        object.trim();
        let is_same = before.filter(|old| !object.has_news(old)).is_some_and(|old| {
            let (old, new) = (old.metadata(), object.metadata());
            // Kubernetes counts no generations for secrets and config maps.
            new.generation > 0
                && (&old.uid, old.generation, &old.annotations, &old.labels)
                    == (&new.uid, new.generation, &new.annotations, &new.labels)
        });
        (Some(object.into()), !is_same)
    }
}

pub(crate) struct Catalog {
    trust: Trust,
    /// Whether instances are pods.
    pub pods: bool,
    pub functions: Objects<Function>,
    pub versions: Objects<FunctionVersion>,
    pub aliases: Objects<FunctionAlias>,
    /// The aliases, by the versions that they serve.
    pub serving: Dependents,
    pub packages: Objects<Package>,
    pub environments: Objects<Environment>,
    pub secrets: Objects<Secret>,
    pub config_maps: Objects<ConfigMap>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Collection {
    Functions,
    Versions,
    Aliases,
    Packages,
    Environments,
    Secrets,
    ConfigMaps,
}

impl Collection {
    /// What is referred to comes first.
    pub const ALL: [Self; 7] = [
        Self::Secrets,
        Self::ConfigMaps,
        Self::Environments,
        Self::Packages,
        Self::Functions,
        Self::Aliases,
        Self::Versions,
    ];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Functions => Function::KIND.plural,
            Self::Versions => FunctionVersion::KIND.plural,
            Self::Aliases => FunctionAlias::KIND.plural,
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
        let (versions, aliases, serving) = Default::default();
        Self {
            trust,
            pods,
            functions,
            versions,
            aliases,
            serving,
            packages,
            environments,
            secrets,
            config_maps,
        }
    }

    pub fn take(&mut self, collection: Collection, arrival: Arrival) -> Vec<ObjectName> {
        match collection {
            Collection::Functions => self.functions.take(arrival),
            Collection::Versions => self.versions.take(arrival),
            Collection::Aliases => {
                let changed = self.aliases.take(arrival);
                changed.iter().for_each(|alias| self.index(alias));
                changed
            }
            Collection::Packages => self.packages.take(arrival),
            Collection::Environments => self.environments.take(arrival),
            Collection::Secrets => self.secrets.take(arrival),
            Collection::ConfigMaps => self.config_maps.take(arrival),
        }
    }

    /// The objects that were looked for to make this plan, whether or not they were found.
    pub fn inputs(&self, function: &Function, plan: &Plan) -> Vec<Input> {
        let (spec, namespace) = (&function.spec, &function.metadata.namespace);
        let input = |collection: Collection, name: &str| {
            Input::object(collection.plural(), &ObjectName::new(namespace, name))
        };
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
                self.trust
                    .may_run(&blueprint)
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
            self.trust.may_run(blueprint).ok()?;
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
pub(crate) fn valid<R: Resource>(object: &R) -> Result<&R, String> {
    let name = &object.metadata().name;
    object
        .validate(None)
        .map(|_| object)
        .map_err(|invalid| format!("{} '{name}' is invalid: {invalid}", R::KIND.noun))
}
