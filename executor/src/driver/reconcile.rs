//! From the store to plans and pools, and from the scheduler back to status.

use std::time::Instant;

use fissile_model::validate::Validate;
use fissile_model::{BuilderShape, Function, ObjectName, Package, Revision};
use fissile_reconcile::Change;
use std::sync::Arc;
use tokio::sync::oneshot;

use super::Driver;
use crate::catalog::{Arrival, Collection};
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
        match collection {
            Collection::Functions => changed.iter().for_each(|function| self.plan(function)),
            _ => {
                self.dependents.of(collection.plural(), changed).iter().for_each(|it| self.plan(it))
            }
        }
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
        let (function, now) = (self.catalog.functions.get(name), Instant::now());
        if self
            .planned
            .get(name)
            .is_some_and(|(uid, _)| function.is_none_or(|f| f.metadata.uid != *uid))
        {
            self.planned.remove(name);
            self.dependents.set(name, []);
            self.scheduler.delete(name, now);
            self.backend.forget(name);
            self.warnings.remove(name);
            self.metrics.forget(name);
            self.tracks.forget(name);
            self.history.forget(name.clone());
        }
        let Some(function) = function else { return };
        let (uid, restored) = (function.metadata.uid.clone(), &function.status.restored);
        let before = self.planned.insert(name.clone(), (uid, restored.clone()));
        let is_restored = before.as_ref().is_some_and(|(_, known)| known != restored);
        let good = self.scheduler.good(name).filter(|_| !is_restored).cloned();
        let plan = self.catalog.plan(function, good, before.is_none());
        self.dependents.set(name, self.catalog.inputs(function, &plan));
        self.scheduler.plan(name, plan, now);
        self.keep(name);
    }

    pub(super) fn launch(&self, function: &Function, revision: Arc<Revision>) -> Launch {
        Launch {
            function: function.metadata.clone(),
            revision,
            grace: self.catalog.grace(function),
            patience: function.specialization_timeout(),
            strategy: function.strategy().clone(),
        }
    }

    pub(super) fn keep(&self, name: &ObjectName) {
        let Some(function) = self.catalog.functions.get(name) else { return };
        let standing = self.scheduler.standing(name).map(|revision| Standing {
            launch: self.launch(function, revision.clone()),
            good: self.scheduler.good(name).is_some(),
        });
        self.backend.keep(&function.metadata, standing);
    }

    pub(super) fn resize_pool(&mut self, name: &ObjectName) {
        let environment = self.catalog.environments.get(name);
        // The pool stays as it is until the environment is put right.
        if environment.is_some_and(|environment| environment.validate(None).is_err()) {
            return;
        }
        let (automatic, current) = self.pools.entry(name.clone()).or_default();
        let wanted = environment.map(|environment| {
            let size = environment.pool_size().unwrap_or_else(|| automatic.get(Instant::now()));
            Pool {
                shape: self.catalog.shape(environment),
                size: if environment.is_shared() { 1 } else { size },
            }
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
        let update = Update {
            uid: function.metadata.uid.clone(),
            generation: function.metadata.generation,
            restored: function.status.restored.clone(),
            summary,
            good: self.scheduler.good(&name).cloned(),
            build: self.catalog.package(function).map(Package::build_status),
            warning: self.warning(&name).map(String::from),
            waiters,
        };
        self.statuses.write(name, update);
    }
}
