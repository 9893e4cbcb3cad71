//! The Ingresses of this router's classes, compiled into routes.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use fissile_model::ingress::{
    Claim, Classes, Ingress, Matcher, Options, Plan, Rule, ServiceBackend, Territory,
};
use fissile_model::path::{PathPattern, Reach};
use fissile_model::{Methods, ObjectName};
use fissile_store::{Change, Record};
use regex_automata::meta::Regex;

use super::certificates::Offer;
use super::services::Services;
use super::split::{Pins, Split};
use super::{Backend, Destination, Forwarding, Route, Table};
use crate::admission::Upstream;
use crate::decision::Cors;
use crate::guard::{Guard, SecretSlot, Vault};
use crate::metrics::{Calls, Metrics};
use crate::{Config, IngressSettings};

/// What a route has for being an Ingress's.
#[derive(Clone)]
pub(crate) struct IngressRule {
    /// For the access log.
    pub service: Option<Box<ObjectName>>,
    pub role: Role,
    /// The one that its Ingress was made for.
    pub trigger: Option<Box<ObjectName>>,
    pub rewrites: bool,
    pub options: Arc<Options>,
    /// As it is written.
    pub path: Box<str>,
    pub regex: Option<Box<Regex>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Proxy,
    /// Its back end is the router itself, so the request goes on to the functions' routes.
    Functions,
    /// Its Ingress is not served.
    Refused,
    /// The same, and it would lead to functions.
    Closed,
}

/// Where cert-manager, and other ACME clients, put the answer to a challenge.
pub(crate) const ACME: &str = "/.well-known/acme-challenge/";

pub(super) struct Ingresses {
    settings: IngressSettings,
    guards_namespaces: bool,
    pub services: Services,
    calls: Calls,
    class_objects: HashMap<String, Arc<str>>,
    classes: Classes,
    entries: HashMap<ObjectName, Entry>,
}

enum Entry {
    Ours(Box<Compiled>),
    /// It is kept in case the classes change.
    Foreign(Record),
}

struct Compiled {
    /// A hash of what it was made from, so that a change of status alone builds no table.
    source: u64,
    seniority: Arc<str>,
    routes: Vec<Arc<Route>>,
    /// For its hosts, and last for all.
    fallbacks: Vec<Arc<Route>>,
    /// One for each of those two but the last fallback, if namespaces are guarded.
    claims: Vec<Claim>,
    /// Whose they are.
    namespace: String,
    /// It has no rule.
    is_bare: bool,
    certificates: Vec<(String, Offer)>,
    split: Option<Arc<Split>>,
    /// Kept only if it is ours by an IngressClass, which may change.
    record: Option<Record>,
}

impl Ingresses {
    pub fn new(settings: IngressSettings, config: &Config, metrics: &Metrics) -> Self {
        let calls = metrics.ingress_calls.clone();
        Self {
            services: Services::new(
                settings.allows_external_names,
                &config.token,
                metrics.upstreams.clone(),
            ),
            classes: Classes::new(&settings.classes, [].into_iter()),
            class_objects: HashMap::new(),
            entries: HashMap::new(),
            guards_namespaces: config.guards_namespaces,
            settings,
            calls,
        }
    }

    pub fn prune(&mut self) {
        self.services.prune();
        self.calls.prune();
    }

    /// Each of these says whether the table is outdated.
    pub fn apply_class(&mut self, change: Change, vault: &mut Vault) -> bool {
        match change {
            Change::Put(record) => drop(self.class_objects.insert(record.name, record.json)),
            Change::Delete(record) => drop(self.class_objects.remove(&record.name)),
            Change::Reset(listing) => {
                self.class_objects =
                    listing.records.into_iter().map(|one| (one.name, one.json)).collect();
            }
        }
        let classes =
            Classes::new(&self.settings.classes, self.class_objects.values().map(|json| &**json));
        if std::mem::replace(&mut self.classes, classes) == self.classes {
            return false;
        }
        let changeable = self.entries.values().filter_map(|entry| match entry {
            Entry::Ours(compiled) => compiled.record.clone(),
            Entry::Foreign(record) => Some(record.clone()),
        });
        for record in changeable.collect::<Vec<_>>() {
            self.put(record, vault);
        }
        true
    }

    pub fn apply(&mut self, change: Change, vault: &mut Vault) -> bool {
        match change {
            Change::Put(record) => self.put(record, vault),
            Change::Delete(Record { namespace, name, .. }) => {
                matches!(self.entries.remove(&ObjectName { namespace, name }), Some(Entry::Ours(_)))
            }
            Change::Reset(listing) => {
                self.entries.retain(|name, _| listing.has(&name.namespace, &name.name));
                for record in listing.records {
                    self.put(record, vault);
                }
                true
            }
        }
    }

    fn put(&mut self, record: Record, vault: &mut Vault) -> bool {
        let name = ObjectName::new(&record.namespace, &record.name);
        let ingress = Ingress::from_json(&record.json).ok();
        let Some(ingress) = ingress.filter(|ingress| self.classes.include(ingress.class())) else {
            return matches!(
                self.entries.insert(name, Entry::Foreign(record)),
                Some(Entry::Ours(_))
            );
        };
        let metadata = &ingress.metadata;
        let made_from =
            (&metadata.uid, metadata.generation, &metadata.annotations, &metadata.labels);
        let source = BuildHasherDefault::<DefaultHasher>::default().hash_one(made_from);
        if matches!(self.entries.get(&name), Some(Entry::Ours(known)) if known.source == source) {
            return false;
        }
        let is_named = ingress
            .class()
            .is_some_and(|class| self.settings.classes.iter().any(|ours| ours == class));
        let compiled = self.compile(&ingress, source, (!is_named).then_some(record), vault);
        self.entries.insert(name, Entry::Ours(compiled.into()));
        true
    }

    fn compile(
        &mut self,
        ingress: &Ingress,
        source: u64,
        record: Option<Record>,
        vault: &mut Vault,
    ) -> Compiled {
        let (metadata, plan, router) =
            (&ingress.metadata, Plan::of(ingress), self.settings.own_service.clone());
        let claims =
            self.guards_namespaces.then(|| Claim::of_ingress(ingress, &plan, router.as_ref()));
        let trigger = router.and_then(|router| ingress.trigger(&router.namespace));
        let certificates = offers(&plan, |secret| vault.slot(metadata.sibling(secret)));
        let Plan { rules, hosts, default_backend, options, refusals, .. } = plan;
        let (name, is_served) = (metadata.object_name(), refusals.is_empty());
        let guard = Guard::new(&options.access, &metadata.namespace, vault);
        let for_challenges =
            || Guard::new(&options.access.without_authentication(), "", &mut Vault::default());
        let cors = options.cors.as_ref().map_or(Cors::Untouched, |config| Cors::of(config, ""));
        let (seniority, shared): (Arc<str>, _) =
            (metadata.seniority().into(), Arc::new(options.clone()));
        let mut route = |rule: Rule, may_rewrite: bool| {
            let service = rule.backend.as_ref().filter(|_| is_served);
            let is_own = |service: &ServiceBackend| {
                self.settings.own_service == Some(metadata.sibling(&service.name))
            };
            let role = match (is_served, rule.backend.as_ref().is_some_and(is_own)) {
                (true, false) => Role::Proxy,
                (true, true) => Role::Functions,
                (false, false) => Role::Refused,
                (false, true) => Role::Closed,
            };
            let upstream = service.filter(|_| role == Role::Proxy).map_or_else(
                || Arc::new(Upstream::new()),
                |service| self.services.upstream(&metadata.sibling(&service.name), &service.port),
            );
            let series = self.calls.series(&name, service.map_or("", |service| &service.name));
            let PathPattern { segments, reach, .. } = match rule.matcher {
                Matcher::Segments(pattern) => pattern,
                Matcher::Regex => {
                    PathPattern { segments: Vec::new(), reach: Reach::Below, variables: Vec::new() }
                }
            };
            Arc::new(Route {
                methods: Methods::ALL,
                forwarding: Forwarding::Whole,
                cors: cors.clone(),
                is_async: false,
                async_header: false,
                traffic: None,
                backends: [Backend { to: Destination::Service(upstream), series, tally: None }]
                    .into(),
                split: None,
                guard: if rule.path.starts_with(ACME) { for_challenges() } else { guard.clone() },
                parameters: Box::default(),
                segments: segments.into(),
                reach,
                host: (!rule.host.is_empty()).then(|| rule.host.into()),
                seniority: seniority.clone(),
                namespace: Box::default(),
                name: metadata.name.as_str().into(),
                ingress: Some(Box::new(IngressRule {
                    role,
                    trigger: trigger.clone().map(Box::new),
                    rewrites: may_rewrite
                        && options.rewrite_of(&rule.path).is_some()
                        && !rule.path.starts_with(ACME),
                    options: shared.clone(),
                    service: service.map(|service| metadata.sibling(&service.name)).map(Box::new),
                    path: rule.path.into(),
                    regex: rule.regex.map(Box::new),
                })),
            })
        };
        let is_bare = hosts.is_empty();
        let hosts = hosts.into_iter().filter(|host| !host.is_empty()).chain([String::new()]);
        let fallback = |host| Some(Rule::for_all(host, default_backend.clone()?));
        let is_main = is_served && options.canary.is_none();
        let fallbacks = hosts.filter(|_| is_main).filter_map(fallback);
        let fallbacks = fallbacks.map(|rule| route(rule, !is_bare)).collect();
        let rules = rules.into_iter().filter(|_| is_served || options.canary.is_none());
        let routes = rules.map(|rule| route(rule, true)).collect();
        let split = options.canary.clone().map(|rule| {
            Arc::new(Split::new(
                [rule.total - rule.weight, rule.weight].into_iter(),
                Pins::Canary(rule),
            ))
        });

        let (claims, namespace) = (claims.unwrap_or_default(), trigger.unwrap_or(name).namespace);
        Compiled {
            source,
            seniority,
            routes,
            fallbacks,
            claims,
            namespace,
            is_bare,
            certificates,
            split,
            record,
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.entries.values().flat_map(|entry| match entry {
            Entry::Ours(compiled) => &compiled.claims[..],
            Entry::Foreign(_) => &[],
        })
    }

    /// Adds all but the routes to the table, and returns those. The oldest goes first everywhere.
    pub fn contribute(
        &self,
        table: &mut Table,
        territory: &Territory<'_>,
        vault: &mut Vault,
    ) -> Vec<Arc<Route>> {
        let ours = self.entries.iter().filter_map(|(name, entry)| match entry {
            Entry::Ours(compiled) => Some((name.namespace.as_str(), &**compiled)),
            Entry::Foreign(_) => None,
        });
        let mut ours: Vec<_> = ours.collect();
        ours.sort_unstable_by_key(|(_, compiled)| &compiled.seniority);
        let (canaries, mains): (Vec<_>, Vec<_>) =
            ours.into_iter().partition(|(_, one)| one.split.is_some());
        let mut beside = HashMap::new();
        for (namespace, canary) in canaries {
            for route in canary.routes.iter().filter(|route| route.role() == Some(Role::Proxy)) {
                beside.entry((namespace, place(route))).or_insert((route, &canary.split));
            }
        }
        let mut routes = Vec::new();
        for (namespace, main) in &mains {
            routes.extend(main.standing(territory, &main.routes, 0).map(|route| {
                let is_open = !beside.is_empty() && route.role() == Some(Role::Proxy);
                let Some((canary, split)) =
                    is_open.then(|| beside.get(&(*namespace, place(route)))).flatten()
                else {
                    return route.clone();
                };
                let backends = route.backends.iter().chain(&canary.backends).cloned().collect();
                Arc::new(Route { backends, split: (*split).clone(), ..Route::clone(route) })
            }));
            for (host, offer) in &main.certificates {
                if !territory.is_foreign(host, &main.namespace) {
                    let barred = territory
                        .foreign_below(host, &main.namespace)
                        .map(|it| it.as_bytes().into());
                    let barred = host.starts_with('*').then(|| Arc::new(barred.collect()));
                    table.certificates.add(host, Offer { barred, ..offer.clone() });
                }
            }
        }
        // One that is nothing but a default back end was meant for this.
        let (bare, others): (Vec<_>, Vec<_>) = mains.iter().partition(|(_, main)| main.is_bare);
        let fallbacks = bare.into_iter().chain(others).flat_map(|(_, main): &(_, &Compiled)| {
            main.standing(territory, &main.fallbacks, main.routes.len())
        });
        fallbacks.for_each(|route| table.insert_fallback(route));
        table.certificates.default =
            self.settings.default_certificate.clone().map(|name| vault.slot(name));
        routes
    }
}

impl Compiled {
    /// Those of its routes that take nothing from another namespace. Their claims start at `first`.
    fn standing<'a>(
        &'a self,
        territory: &'a Territory<'_>,
        routes: &'a [Arc<Route>],
        first: usize,
    ) -> impl Iterator<Item = &'a Arc<Route>> {
        let stands = |at| {
            self.claims.get(at).is_none_or(|claim: &Claim| territory.trespass(claim).is_none())
        };
        (first..).zip(routes).filter(move |(at, _)| stands(*at)).map(|(_, route)| route)
    }
}

/// Those of a refused Ingress count too, since others of the host may count on them.
fn offers(plan: &Plan, mut slot: impl FnMut(&str) -> Arc<SecretSlot>) -> Vec<(String, Offer)> {
    let mut all = Vec::new();
    for entry in plan.tls.iter().filter(|_| plan.options.canary.is_none()) {
        let secret = (!entry.secret_name.is_empty()).then(|| slot(&entry.secret_name));
        let listed = entry.hosts.iter().map(|host| (host, true));
        for (host, is_listed) in listed.chain(plan.unlisted_hosts().map(|host| (host, false))) {
            all.push((host.clone(), Offer { secret: secret.clone(), is_listed, barred: None }));
        }
    }
    all
}

impl Route {
    pub(crate) fn is_entrance(&self) -> bool {
        matches!(self.role(), Some(Role::Functions | Role::Closed))
    }
}

/// A canary goes with the rule that has its host and its path.
fn place(route: &Route) -> (Option<&str>, &str, bool) {
    let path = route.ingress.as_ref().map_or("", |rule| &rule.path);
    (route.host.as_deref(), path, route.reach == Reach::Exact)
}
