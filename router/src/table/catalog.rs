//! The compiled routes and functions that tables are built from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fissile_model::ingress::{Claim, Territory};
use fissile_model::{Function, HttpTrigger, ObjectName, Resource, Secret, ingress};
use fissile_store::{Change, Record};

use super::ingresses::Ingresses;
use super::trie::is_movable;
use super::{Route, Table};
use crate::Config;
use crate::admission::{Settings, Targets};
use crate::guard::Vault;
use crate::metrics::{Calls, Metrics};

pub struct Catalog {
    targets: Arc<Targets>,
    calls: Calls,
    /// Each function's internal route.
    functions: HashMap<ObjectName, Arc<Route>>,
    routes: BTreeMap<ObjectName, Compiled>,
    ingresses: Option<Ingresses>,
    vault: Vault,
    /// The last table and its number of routes, unless the next must be built from nothing.
    last: Option<(Arc<Table>, usize)>,
    /// The triggers that it lacks: new ones, and those that have no function.
    unlisted: BTreeSet<ObjectName>,
    /// The internal routes that it lacks.
    fresh: Vec<Arc<Route>>,
    /// The triggers' routes that it must lose.
    stale: Vec<Arc<Route>>,
    /// Something was removed or replaced, which may have left targets and series behind.
    littered: bool,
    guards_namespaces: bool,
    /// The last table has routes of several namespaces, so any change may decide who is served.
    is_contested: bool,
}

struct Compiled {
    route: Arc<Route>,
    /// Set if namespaces are guarded.
    claim: Option<Box<Claim>>,
    /// A hash of what it was made from, so that a change of status alone builds no table.
    source: u64,
}

impl Catalog {
    pub fn new(targets: Arc<Targets>) -> Self {
        Self {
            targets,
            calls: Calls::default(),
            ingresses: None,
            vault: Vault::default(),
            functions: HashMap::new(),
            routes: BTreeMap::new(),
            last: None,
            unlisted: BTreeSet::new(),
            fresh: Vec::new(),
            stale: Vec::new(),
            littered: false,
            guards_namespaces: false,
            is_contested: false,
        }
    }

    pub(crate) fn for_router(targets: Arc<Targets>, config: &Config, metrics: &Metrics) -> Self {
        let ingresses = |settings| Ingresses::new(settings, config, metrics);
        Self {
            calls: metrics.calls.clone(),
            guards_namespaces: config.guards_namespaces,
            ingresses: config.ingress.clone().map(ingresses),
            ..Self::new(targets)
        }
    }

    /// The collections that it is made from.
    pub(crate) fn collections(config: &Config) -> Vec<&'static str> {
        let of_ingresses =
            [ingress::CLASSES, ingress::SERVICES, ingress::ENDPOINT_SLICES, ingress::INGRESSES];
        let mut all = vec![Function::KIND.plural, HttpTrigger::KIND.plural];
        all.extend(config.reads_secrets.then_some(Secret::KIND.plural));
        all.extend(config.ingress.iter().flat_map(|_| of_ingresses));
        all
    }

    pub(crate) fn apply_to(&mut self, collection: &str, change: Change) {
        let outdated = match (collection, &mut self.ingresses) {
            (ingress::INGRESSES, Some(ingresses)) => ingresses.apply(change, &mut self.vault),
            (ingress::CLASSES, Some(ingresses)) => ingresses.apply_class(change, &mut self.vault),
            (ingress::SERVICES, Some(ingresses)) => {
                return ingresses.services.apply_service(change);
            }
            (ingress::ENDPOINT_SLICES, Some(ingresses)) => {
                return ingresses.services.apply_slice(change);
            }
            _ if collection == Secret::KIND.plural => return self.vault.apply(change),
            _ if collection == Function::KIND.plural => return self.apply_function(change),
            _ => return self.apply_trigger(change),
        };
        if outdated {
            (self.last, self.littered) = (None, true);
        }
    }

    pub fn put_function(&mut self, function: &Function) {
        let name = function.metadata.object_name();
        self.targets.get(&name).configure(Some(Settings::of(function)));
        self.functions.entry(name).or_insert_with_key(|name| {
            let route = Arc::new(Route::internal(name, &self.targets, &self.calls));
            self.fresh.push(route.clone());
            route
        });
    }

    fn remove_function(&mut self, name: &ObjectName) {
        if self.functions.remove(name).is_some() {
            self.targets.get(name).configure(None);
            (self.last, self.littered) = (None, true);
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
        // Before the old route goes, since its counts last only as long as a route holds them.
        let compiled = Route::compile(trigger, &self.targets, &self.calls, &mut self.vault);
        self.remove_trigger(&name);
        match compiled {
            Ok(route) => {
                let claim = self.guards_namespaces.then(|| Claim::of_trigger("trigger", trigger));
                let claim = claim.flatten().map(Box::new);
                self.routes.insert(name.clone(), Compiled { route: route.into(), claim, source });
                self.unlisted.insert(name);
            }
            Err(error) => tracing::warn!("trigger {name} is left out: {error}"),
        }
    }

    fn remove_trigger(&mut self, name: &ObjectName) {
        if let Some(Compiled { route, .. }) = self.routes.remove(name) {
            self.littered = true;
            if !self.unlisted.remove(name) {
                self.stale.push(route);
            }
        }
    }

    fn apply_function(&mut self, change: Change) {
        let known = |catalog: &Self| catalog.functions.keys().cloned().collect();
        self.apply(change, known, Self::put_function, Self::remove_function);
    }

    fn apply_trigger(&mut self, change: Change) {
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
                // As in the executor. A trigger's update may have been meant to close it, though.
                Err(error) if R::KIND == Function::KIND => {
                    tracing::warn!(
                        "function {} is unreadable, and stays as it was: {error}",
                        name(&record)
                    );
                }
                Err(error) => {
                    tracing::warn!("{} {} is left out: {error}", R::KIND.noun, name(&record));
                    remove(self, &name(&record));
                }
            }
        }
    }

    /// A new table and its number of routes, if anything has changed that calls for one.
    /// Where it can, it changes a copy of the last one, with which it then shares the rest.
    pub fn build(&mut self) -> Option<(Arc<Table>, usize)> {
        let route = |name: &ObjectName| &self.routes[name].route;
        let ready = self.unlisted.extract_if(.., |name| route(name).has_a_function());
        let added: Vec<_> = ready.map(|name| route(&name).clone()).collect();
        let (fresh, stale) = (std::mem::take(&mut self.fresh), std::mem::take(&mut self.stale));
        let (table, routes) = match &self.last {
            Some(_) if added.is_empty() && fresh.is_empty() && stale.is_empty() => return None,
            Some((last, routes))
                if added.iter().chain(&stale).all(|it| is_movable(it))
                    && (added.len() + stale.len() == 0
                        || !(self.is_contested || self.has_neighbours())) =>
            {
                let mut table = Table::clone(last);
                stale.iter().for_each(|route| table.remove(route));
                added.iter().for_each(|route| table.insert(route));
                fresh.iter().for_each(|route| table.internal.insert(route));
                (table, routes + added.len() - stale.len())
            }
            _ => self.build_whole(),
        };
        Some(self.last.insert((table.into(), routes)).clone())
    }

    /// Whether there are claims of more than one namespace.
    fn has_neighbours(&self) -> bool {
        let ends = self.routes.first_key_value().into_iter().chain(self.routes.last_key_value());
        let of_triggers = ends.filter_map(|(_, compiled)| compiled.claim.as_deref());
        let mut claims = of_triggers.chain(self.ingresses.iter().flat_map(Ingresses::claims));
        claims
            .next()
            .is_some_and(|first| claims.any(|other| other.namespace() != first.namespace()))
    }

    fn build_whole(&mut self) -> (Table, usize) {
        self.is_contested = self.has_neighbours();
        let complete = || self.routes.values().filter(|compiled| compiled.route.has_a_function());
        let claims = complete().filter_map(|compiled| compiled.claim.as_deref());
        let claims = claims.chain(self.ingresses.iter().flat_map(Ingresses::claims));
        let (mut table, territory) =
            (Table::default(), Territory::of(claims.filter(|_| self.guards_namespaces)));
        let of_ingresses = self
            .ingresses
            .as_ref()
            .map(|all| all.contribute(&mut table, &territory, &mut self.vault));
        let stands = |it: &&Compiled| {
            it.claim.as_ref().is_none_or(|claim| territory.trespass(claim).is_none())
        };
        let of_triggers = complete().filter(stands).map(|compiled| &compiled.route);
        let mut routes: Vec<_> = of_triggers.chain(of_ingresses.iter().flatten()).collect();
        routes.sort_by_key(|route| &route.seniority);
        routes.iter().for_each(|route| table.insert(route));
        self.functions.values().for_each(|route| table.internal.insert(route));
        let lacking = self.routes.iter().filter(|(_, it)| !it.route.has_a_function());
        self.unlisted = lacking.map(|(name, _)| name.clone()).collect();
        (table, routes.len())
    }

    /// Call it after the old table has been dropped.
    pub(crate) fn tidy(&mut self) {
        if std::mem::take(&mut self.littered) {
            self.targets.prune();
            self.calls.prune();
            self.vault.prune();
            self.ingresses.iter_mut().for_each(Ingresses::prune);
        }
    }
}
