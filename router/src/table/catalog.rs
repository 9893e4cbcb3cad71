//! The compiled routes and functions that tables are built from.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fissile_model::{Function, HttpTrigger, ObjectName, Resource};
use fissile_store::{Change, Record};

use super::{Route, Table};
use crate::admission::{Settings, Targets};
use crate::metrics::Calls;

pub struct Catalog {
    targets: Arc<Targets>,
    calls: Calls,
    /// Each function's internal route.
    functions: HashMap<ObjectName, Arc<Route>>,
    routes: BTreeMap<ObjectName, Compiled>,
    outdated: bool,
    /// Something was removed or replaced, which may have left targets and series behind.
    littered: bool,
}

struct Compiled {
    route: Arc<Route>,
    /// A hash of what it was made from, so that a change of status alone builds no table.
    source: u64,
}

impl Catalog {
    pub fn new(targets: Arc<Targets>) -> Self {
        Self::counting(targets, Calls::default())
    }

    pub(crate) fn counting(targets: Arc<Targets>, calls: Calls) -> Self {
        Self {
            targets,
            calls,
            functions: HashMap::new(),
            routes: BTreeMap::new(),
            outdated: true,
            littered: false,
        }
    }

    pub fn put_function(&mut self, function: &Function) {
        let name = function.metadata.object_name();
        self.targets.get(&name).configure(Some(Settings::of(function)));
        self.functions.entry(name).or_insert_with_key(|name| {
            self.outdated = true;
            Arc::new(Route::internal(name, &self.targets, &self.calls))
        });
    }

    fn remove_function(&mut self, name: &ObjectName) {
        if self.functions.remove(name).is_some() {
            self.targets.get(name).configure(None);
            (self.outdated, self.littered) = (true, true);
        }
    }

    /// A trigger that is not valid is left out.
    pub fn put_trigger(&mut self, trigger: &HttpTrigger) {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let (metadata, name) = (&trigger.metadata, trigger.metadata.object_name());
        let made_from = (&metadata.uid, metadata.generation, &metadata.annotations);
        let source = BuildHasherDefault::<DefaultHasher>::default().hash_one(made_from);
        if self.routes.get(&name).is_some_and(|known| known.source == source) {
            return;
        }
        match Route::compile(trigger, &self.targets, &self.calls) {
            Ok(route) => {
                self.littered |=
                    self.routes.insert(name, Compiled { route: route.into(), source }).is_some();
                self.outdated = true;
            }
            Err(error) => {
                tracing::warn!("trigger {name} is left out: {error}");
                self.remove_trigger(&name);
            }
        }
    }

    fn remove_trigger(&mut self, name: &ObjectName) {
        if self.routes.remove(name).is_some() {
            (self.outdated, self.littered) = (true, true);
        }
    }

    pub(crate) fn apply_function(&mut self, change: Change) {
        let known = |catalog: &Self| catalog.functions.keys().cloned().collect();
        self.apply(change, known, Self::put_function, Self::remove_function);
    }

    pub(crate) fn apply_trigger(&mut self, change: Change) {
        let known = |catalog: &Self| catalog.routes.keys().cloned().collect();
        self.apply(change, known, Self::put_trigger, Self::remove_trigger);
    }

    fn apply<R: Resource>(
        &mut self,
        change: Change,
        known: fn(&Self) -> Vec<ObjectName>,
        put: fn(&mut Self, &R),
        remove: fn(&mut Self, &ObjectName),
    ) {
        let name = |record: &Record| ObjectName::new(&record.namespace, &record.name);
        let (gone, records) = match change {
            Change::Put(record) => (Vec::new(), vec![record]),
            Change::Delete(record) => (vec![name(&record)], Vec::new()),
            Change::Reset(listing) => (
                known(self)
                    .into_iter()
                    .filter(|name| !listing.has(&name.namespace, &name.name))
                    .collect(),
                listing.records,
            ),
        };
        gone.iter().for_each(|name| remove(self, name));
        for record in records {
            match R::from_json(&record.json) {
                Ok(object) => put(self, &object),
                Err(error) => {
                    tracing::warn!("{} {} is left out: {error}", R::KIND.noun, name(&record));
                    remove(self, &name(&record));
                }
            }
        }
    }

    /// A new table and its number of triggers, if anything has changed that calls for one.
    pub fn build(&mut self) -> Option<(Table, usize)> {
        if !std::mem::take(&mut self.outdated) {
            return None;
        }
        let complete = |route: &&Arc<Route>| {
            route.backends.iter().all(|backend| backend.target.settings.load().is_some())
        };
        let mut routes: Vec<_> =
            self.routes.values().map(|compiled| &compiled.route).filter(complete).collect();
        routes.sort_by_key(|route| &route.seniority);
        let mut table = Table::default();
        routes.iter().for_each(|route| table.insert(route));
        self.functions.values().for_each(|route| table.internal.insert(route));
        Some((table, routes.len()))
    }

    /// Call it after the old table has been dropped.
    pub(crate) fn tidy(&mut self) {
        if std::mem::take(&mut self.littered) {
            self.targets.prune();
            self.calls.prune();
        }
    }
}
