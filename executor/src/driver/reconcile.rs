//! From the store to plans and pools, and from the scheduler back to status.

use std::time::{Duration, Instant};

use fissile_link::Failure;
use fissile_model::validate::Validate;
use fissile_model::{
    BuilderShape, ExecutionStrategy, Function, ObjectName, Package, Revision, callee,
};
use fissile_reconcile::Change;
use jiff::Timestamp;
use std::sync::Arc;
use tokio::sync::oneshot;

use super::Driver;
use crate::catalog::{Arrival, Collection};
use crate::record::Loaded;
use crate::standing::NEWEST_OF;
use crate::status::Update;
use crate::{Launch, Pool, Standing};

impl Driver {
    pub(super) fn stored(&mut self, collection: Collection, change: Change) {
        let changed = self.catalog.take(collection, Arrival::Watched(change));
        self.replan(collection, &changed);
    }

    pub(super) fn replan(&mut self, collection: Collection, changed: &[ObjectName]) {
        if collection == Collection::Environments {
            changed.iter().for_each(|environment| self.resize_pool(environment));
        }
        self.keep_builders(collection, changed);
        let mut concerned = self.dependents.of(collection.plural(), changed);
        for name in changed {
            match collection {
                Collection::Functions => self.plan(name),
                Collection::Versions => {
                    let callee = callee::of_version(name);
                    concerned.extend(self.dependents.of(NEWEST_OF, &[callee.function()]));
                    concerned.insert(callee);
                }
                Collection::Aliases => concerned.extend(self.catalog.served_by(name)),
                _ => {}
            }
        }
        concerned.iter().for_each(|name| self.plan(name));
    }

    /// Acts on the windows of provisioned instances that have opened or closed. Returns when the next does.
    pub(super) fn pass_edges(&mut self) -> Option<Duration> {
        let now = Timestamp::now();
        let due = Vec::from_iter(self.edges.extract_if(|_, edge| *edge <= now));
        due.iter().for_each(|(name, _)| self.plan(name));
        self.edges.values().min().map(|edge| edge.duration_since(now).unsigned_abs())
    }

    /// A builder that is only implied costs no pod until there is something for it to build.
    fn keep_builders(&mut self, collection: Collection, changed: &[ObjectName]) {
        let packages = &self.catalog.packages;
        let has_source = |package: &Package| !package.spec.source.is_empty();
        let affected: Vec<_> = match collection {
            _ if !self.catalog.pods => return,
            Collection::Environments => changed.to_vec(),
            Collection::Packages
                if !self.sourced.is_empty()
                    || changed.iter().filter_map(|name| packages.get(name)).any(has_source) =>
            {
                let sources = packages.iter().filter(|(_, package)| has_source(package));
                let now = sources.map(|(_, one)| one.metadata.sibling(&one.spec.environment.name));
                let before = std::mem::replace(&mut self.sourced, now.collect());
                before.symmetric_difference(&self.sourced).cloned().collect()
            }
            _ => return,
        };
        for name in &affected {
            let environment = self.catalog.environments.get(name).filter(|found| {
                let is_needed = !found.spec.builder.image.is_empty() || self.sourced.contains(name);
                is_needed && found.validate(None).is_ok()
            });
            self.backend
                .set_builder(name, environment.and_then(|found| BuilderShape::of(found).ok()));
        }
    }

    fn plan(&mut self, name: &ObjectName) {
        let (function, now) = (self.catalog.runnable(name), Instant::now());
        if self
            .planned
            .get(name)
            .is_some_and(|(uid, _)| function.as_ref().is_none_or(|f| f.metadata.uid != *uid))
        {
            self.planned.remove(name);
            self.scheduler.delete(name, now);
            self.backend.forget(name);
            self.warnings.remove(name);
            self.metrics.forget(name);
            self.tracks.forget(name);
            self.history.forget(name.clone());
        }
        self.provisioned.remove(name);
        self.edges.remove(name);
        let mut inputs = self.catalog.inputs_of_version(name);
        let Some(function) = function.as_deref() else { return self.dependents.set(name, inputs) };
        let (uid, restored) = (function.metadata.uid.clone(), &function.status.restored);
        let before = self.planned.insert(name.clone(), (uid, restored.clone()));
        let is_restored = before.as_ref().is_some_and(|(_, known)| known != restored);
        let good = self.scheduler.good(name).filter(|_| !is_restored).cloned();
        let mut plan = self.catalog.plan(function, good, before.is_none());
        if let Err(why) = self.catalog.check_version(name, function) {
            plan.desired = Err(Failure::new(why));
        }
        let (provisioned, edge) = self.catalog.provisioned(name, Timestamp::now());
        self.catalog.adjust(name, &mut plan.policy, provisioned);
        self.provisioned.extend((provisioned > 0 || edge.is_some()).then(|| name.clone()));
        self.edges.extend(edge.map(|edge| (name.clone(), edge)));
        inputs.extend(self.catalog.inputs(function, &plan));
        self.dependents.set(name, inputs);
        self.scheduler.plan(name, plan, now);
        self.keep(name);
    }

    pub(super) fn launch(
        &self,
        name: &ObjectName,
        function: &Function,
        revision: Arc<Revision>,
    ) -> Launch {
        let min_scale = self.scheduler.summary(name).map_or(0, |summary| summary.floor.into());
        Launch {
            function: function.metadata.clone(),
            version: name.qualifier().map(String::from),
            revision,
            grace: self.catalog.grace(function),
            patience: function.specialization_timeout(),
            strategy: ExecutionStrategy { min_scale, ..function.strategy().clone() },
        }
    }

    /// A version that no alias serves has nothing but its instances.
    pub(super) fn keep(&self, name: &ObjectName) {
        let Some(function) = self.catalog.runnable(name) else { return };
        let is_in_use = name.qualifier().is_none()
            || self.catalog.aliases_of(name).next().is_some()
            || self.scheduler.summary(name).is_some_and(|it| it.available || it.floor > 0);
        let standing =
            self.scheduler.standing(name).filter(|_| is_in_use).map(|revision| Standing {
                launch: self.launch(name, &function, revision.clone()),
                good: self.scheduler.good(name).is_some(),
            });
        self.backend.keep(name, &function.metadata.uid, standing);
    }

    pub(super) fn resize_pool(&mut self, name: &ObjectName) {
        let environment = self.catalog.environments.get(name);
        // The pool stays as it is until the environment is put right.
        if environment.is_some_and(|environment| environment.validate(None).is_err()) {
            return;
        }
        let (automatic, current) = self.pools.entry(name.clone()).or_default();
        let wanted = environment.map(|environment| {
            let shape = self.catalog.shape(environment);
            let by_demand =
                || automatic.get(Instant::now()).div_ceil(shape.pod.instances.unwrap_or(1));
            let size = environment.pool_size().unwrap_or_else(by_demand);
            Pool { shape, size: if environment.is_shared() { 1 } else { size } }
        });
        if wanted != *current {
            self.backend.set_pool(name, wanted.clone());
            *current = wanted;
        }
        if current.is_none() {
            self.pools.remove(name);
        }
    }

    pub(super) fn write_status(&self, name: ObjectName, waiters: Vec<oneshot::Sender<()>>) {
        let known = self.catalog.functions.get(&name).zip(self.scheduler.summary(&name));
        let Some((function, summary)) = known.filter(|_| !self.is_retired) else { return };
        let (package, pods) = (self.catalog.package(function), self.catalog.pods);
        let has_loaded = summary.failure.is_none() && summary.good.is_some() && !summary.on_trial;
        let update = Update {
            loaded: has_loaded.then(|| Loaded::of(function, package, pods)),
            provisioned: function.provisioning().map(|it| it.target),
            uid: function.metadata.uid.clone(),
            generation: function.metadata.generation,
            restored: function.status.restored.clone(),
            summary,
            good: self.scheduler.good(&name).cloned(),
            build: package.map(Package::build_status),
            warning: self.warning(&name).map(String::from),
            waiters,
        };
        self.statuses.write(name, update);
    }
}
