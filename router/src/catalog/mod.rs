//! Compiles what is stored into routes, and keeps the table in step with it. A change touches only
//! the routes that it concerns.

mod ingress;
mod releases;
mod services;
mod sources;
#[cfg(test)]
mod tests;
mod trigger;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use fissile_model::ingress::{Arbiter, Claim, Owner};
use fissile_model::path::Reach;
use fissile_model::{Function, ObjectName, Resource};
use fissile_reconcile::{Dependents, Input};
use services::Services;
use sources::Sources;

use crate::admission::Targets;
use crate::config::Config;
use crate::filter::Secrets;
use crate::metrics::{Calls, Metrics};
use crate::table::{Offer, PathMatch, Route, Split, Table};

/// What is left behind by removals is cleared away after this many, or a share of all routes.
const LEAST_LITTER: usize = 64;

pub struct Catalog {
    compiler: Compiler,
    sources: Sources,
    arbiter: Arbiter<Owner>,
    /// Triggers by their functions, and Ingresses by the places at which a canary may join them.
    dependents: Dependents<Owner>,
    table: Table,
    /// What each object has in the table.
    installed: HashMap<Owner, Installed>,
    route_count: usize,
    /// The objects whose part of the table may be out of date.
    outdated: BTreeSet<Owner>,
    has_changed: bool,
    deleted_functions: Vec<ObjectName>,
    litter: usize,
}

/// What routes are made from, besides their own objects.
struct Compiler {
    targets: Arc<Targets>,
    calls: Calls,
    ingress_calls: Calls,
    secrets: Secrets,
    releases: releases::Releases,
    services: Services,
    /// The router's own. An Ingress that leads there is served without a second hop.
    own_service: Option<ObjectName>,
    guards_namespaces: bool,
}

/// A trigger or an Ingress.
#[derive(Default)]
struct Compiled {
    routes: Box<[Arc<Route>]>,
    /// For the first routes, if namespaces are guarded.
    claims: Box<[Claim]>,
    offers: Box<[Arc<Offer>]>,
    /// If set, its routes only share the requests of others.
    canary: Option<Arc<Split>>,
    /// A trigger's.
    reference: Option<Box<trigger::Reference>>,
}

#[derive(Default)]
struct Installed {
    routes: Box<[Arc<Route>]>,
    offers: Box<[Arc<Offer>]>,
}

impl Catalog {
    pub fn new(targets: Arc<Targets>, config: &Config) -> Self {
        Self::measured(targets, config, Default::default())
    }

    pub(crate) fn for_router(targets: Arc<Targets>, config: &Config, metrics: &Metrics) -> Self {
        Self::measured(targets, config, [&metrics.calls, &metrics.ingress_calls].map(Calls::clone))
    }

    fn measured(
        targets: Arc<Targets>,
        config: &Config,
        [calls, ingress_calls]: [Calls; 2],
    ) -> Self {
        let settings = config.ingress.clone().unwrap_or_default();
        let (mut table, mut secrets) = (Table::default(), Secrets::default());
        table.certificates.default = settings.default_certificate.map(|name| secrets.slot(name));
        let compiler = Compiler {
            services: Services::new(settings.allows_external_names, &config.token, targets.clone()),
            own_service: settings.own_service,
            guards_namespaces: config.guards_namespaces,
            targets,
            calls,
            ingress_calls,
            secrets,
            releases: Default::default(),
        };
        Self {
            compiler,
            sources: Sources::new(settings.classes),
            arbiter: Arbiter::new(config.guards_namespaces),
            dependents: Dependents::default(),
            table,
            installed: HashMap::new(),
            route_count: 0,
            outdated: BTreeSet::new(),
            has_changed: true,
            deleted_functions: Vec::new(),
            litter: 0,
        }
    }

    /// Notes that an object has been compiled anew, or is gone, or that one of its functions is.
    fn revisit(&mut self, owner: Owner) {
        self.outdate_neighbours(&owner);
        let compiled = self.sources.compiled(&owner);
        let routes = compiled.iter().flat_map(|it| &it.routes);
        let functions =
            routes.clone().flat_map(|route| &route.backends).filter_map(|it| it.function());
        let named = compiled.iter().flat_map(|it| &it.reference).flat_map(|it| &it.weights);
        let callees =
            BTreeSet::from_iter(functions.map(|it| &it.name).chain(named.map(|(it, _)| it)));
        let inputs = callees.into_iter().map(|callee| Input::object(Function::KIND.plural, callee));
        self.dependents.set(&owner, inputs.chain(routes.clone().filter_map(|route| place(route))));
        let claims = compiled.filter(|_| routes.clone().all(|route| can_serve(route)));
        self.arbiter.set(owner.clone(), claims.map(|it| it.claims.to_vec()).unwrap_or_default());
        self.outdate_neighbours(&owner);
        self.outdated.insert(owner);
    }

    /// An Ingress may be, or have been, a canary for the others at its places.
    fn outdate_neighbours(&mut self, owner: &Owner) {
        let places = self.dependents.inputs(owner).filter(|_| matches!(owner, Owner::Ingress(_)));
        self.outdated.extend(places.flat_map(|place| self.dependents.on(place)).cloned());
    }

    /// A new table and its number of routes, if anything has changed that calls for one.
    pub fn build(&mut self) -> Option<(Arc<Table>, usize)> {
        let moved = self.arbiter.settle();
        for host in moved.hosts.iter().filter(|host| !host.is_empty()) {
            self.has_changed |=
                self.table.certificates.set_tenants(host, self.arbiter.tenants(host));
        }
        self.outdated.extend(moved.owners);
        for owner in std::mem::take(&mut self.outdated) {
            let now = self
                .sources
                .compiled(&owner)
                .map(|it| self.share_of(&owner, it))
                .unwrap_or_default();
            self.install(owner, now);
        }
        std::mem::take(&mut self.has_changed).then(|| (self.table.clone().into(), self.route_count))
    }

    /// What an object is to have in the table.
    fn share_of(&self, owner: &Owner, compiled: &Compiled) -> Installed {
        let own = compiled.routes.iter().enumerate().filter(|(at, route)| {
            compiled.canary.is_none() && can_serve(route) && !self.arbiter.trespasses(owner, *at)
        });
        let routes =
            own.map(|(_, route)| self.with_canary(route).map_or_else(|| route.clone(), Arc::new));
        Installed { routes: routes.collect(), offers: compiled.offers.clone() }
    }

    /// The oldest canary at the route's place joins it.
    fn with_canary(&self, main: &Route) -> Option<Route> {
        let neighbours =
            self.dependents.on(place(main)?).filter_map(|it| self.sources.compiled(it));
        let canaries = neighbours.filter_map(|it| {
            let split = it.canary.as_ref()?;
            Some((it.routes.iter().find(|route| place_of(route) == place_of(main))?, split))
        });
        let (canary, split) = canaries.min_by_key(|(route, _)| &route.matches.seniority)?;
        ingress::with_canary(main, canary, split)
    }

    fn install(&mut self, owner: Owner, now: Installed) {
        let before = self.installed.remove(&owner).unwrap_or_default();
        if !(are_same(&before.routes, &now.routes) && are_same(&before.offers, &now.offers)) {
            for (share, is_in) in [(&before, false), (&now, true)] {
                share.routes.iter().for_each(|route| self.table.set(route, is_in));
                share.offers.iter().for_each(|offer| self.table.certificates.set(offer, is_in));
            }
            let count =
                |share: &Installed| share.routes.iter().filter(|route| !is_fallback(route)).count();
            self.route_count = self.route_count + count(&now) - count(&before);
            self.litter += before.routes.len();
            self.has_changed = true;
        }
        if !(now.routes.is_empty() && now.offers.is_empty()) {
            self.installed.insert(owner, now);
        }
    }

    /// Call it after the old table has been dropped.
    pub(crate) fn tidy(&mut self) {
        let Compiler { targets, calls, ingress_calls, secrets, services, .. } = &mut self.compiler;
        self.deleted_functions.drain(..).for_each(|name| targets.forget(&name));
        if self.litter > LEAST_LITTER.max(self.route_count / 8) {
            self.litter = 0;
            targets.prune();
            calls.prune();
            ingress_calls.prune();
            secrets.prune();
            services.prune();
        }
    }
}

/// One function with weight is enough, and takes the shares of those that are missing.
fn can_serve(route: &Route) -> bool {
    let has_weight = |at| route.split.as_ref().is_none_or(|split| split.weight(at) > 0);
    let mut backends = route.backends.iter().enumerate();
    route.is_at_edge()
        || backends.any(|(at, backend)| backend.is_existing_function() && has_weight(at))
}

fn is_fallback(route: &Route) -> bool {
    matches!(route.matches.path, PathMatch::Rest { .. })
}

/// A canary goes with the rule of its namespace that has its host and its path.
fn place_of(route: &Route) -> Option<(&str, &str, &str, bool)> {
    route.backends.first()?.service().filter(|_| !is_fallback(route))?;
    Some((
        &route.owner.namespace,
        &route.matches.host,
        route.pattern.as_deref()?,
        route.reach() == Reach::Exact,
    ))
}

fn place(route: &Route) -> Option<Input> {
    place_of(route).map(Input::of)
}

fn are_same<T>(one: &[Arc<T>], other: &[Arc<T>]) -> bool {
    one.iter().map(Arc::as_ptr).eq(other.iter().map(Arc::as_ptr))
}
