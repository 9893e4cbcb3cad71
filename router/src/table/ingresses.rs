//! The Ingresses of this router's classes, compiled into routes.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use fissile_model::ingress::{Classes, Ingress, Matcher, Options, Plan, Rule, ServiceBackend};
use fissile_model::path::{PathPattern, Reach};
use fissile_model::{Methods, ObjectName};
use fissile_store::{Change, Record};
use regex_automata::meta::Regex;

use super::services::Services;
use super::split::{Pins, Split};
use super::{Backend, Destination, Forwarding, Route, Table};
use crate::IngressSettings;
use crate::admission::Upstream;
use crate::decision::Cors;
use crate::guard::{Guard, SecretSlot, Vault};
use crate::metrics::{Calls, Metrics};

/// What a route has for being an Ingress's.
#[derive(Clone)]
pub(crate) struct IngressRule {
    /// For the access log.
    pub service: Option<Box<ObjectName>>,
    pub role: Role,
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
    certificates: Vec<(String, Option<Arc<SecretSlot>>)>,
    split: Option<Arc<Split>>,
    /// Kept only if it is ours by an IngressClass, which may change.
    record: Option<Record>,
}

impl Ingresses {
    pub fn new(settings: IngressSettings, token: &str, metrics: &Metrics) -> Self {
        let calls = metrics.ingress_calls.clone();
        Self {
            services: Services::new(
                settings.allows_external_names,
                token,
                metrics.upstreams.clone(),
            ),
            classes: Classes::new(&settings.classes, [].into_iter()),
            class_objects: HashMap::new(),
            entries: HashMap::new(),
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
        let made_from = (&metadata.uid, metadata.generation, &metadata.annotations);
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
        let (metadata, Plan { rules, default_backend, tls, options, refusals, .. }) =
            (&ingress.metadata, Plan::of(ingress));
        let (name, is_served) = (metadata.object_name(), refusals.is_empty());
        let guard = Guard::new(&options.access, &metadata.namespace, vault);
        let for_challenges =
            || Guard::new(&options.access.without_authentication(), "", &mut Vault::default());
        let cors = options.cors.as_ref().map_or(Cors::Untouched, |config| Cors::of(config, ""));
        let (seniority, shared): (Arc<str>, _) =
            (metadata.seniority().into(), Arc::new(options.clone()));
        let mut route = |rule: Rule| {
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
                name: metadata.name.as_str().into(),
                ingress: Some(Box::new(IngressRule {
                    role,
                    options: shared.clone(),
                    service: service.map(|service| metadata.sibling(&service.name)).map(Box::new),
                    path: rule.path.into(),
                    regex: rule.regex.map(Box::new),
                })),
            })
        };
        let hosts = ingress.spec.rules.iter().map(|rule| rule.host.to_ascii_lowercase());
        let hosts = hosts.filter(|host| !host.is_empty()).chain([String::new()]);
        let fallback = |host| Some(Rule::for_all(host, default_backend.clone()?));
        let is_main = is_served && options.canary.is_none();
        let fallbacks = hosts.filter(|_| is_main).filter_map(fallback).map(&mut route).collect();
        let routes = rules
            .into_iter()
            .filter(|_| is_served || options.canary.is_none())
            .map(route)
            .collect();
        let mut certificates = Vec::new();
        // Those of a refused Ingress too, since others of the host may count on them.
        for entry in tls.into_iter().filter(|_| options.canary.is_none()) {
            let named =
                (!entry.secret_name.is_empty()).then(|| metadata.sibling(&entry.secret_name));
            let slot = named.map(|name| vault.slot(name));
            certificates.extend(entry.hosts.into_iter().map(|host| (host, slot.clone())));
        }
        let split = options.canary.clone().map(|rule| {
            Arc::new(Split::new(
                [rule.total - rule.weight, rule.weight].into_iter(),
                Pins::Canary(rule),
            ))
        });

        Compiled { source, seniority, routes, fallbacks, certificates, split, record }
    }

    /// Adds all but the routes to the table, and returns those. The oldest goes first everywhere.
    pub fn contribute(&self, table: &mut Table, vault: &mut Vault) -> Vec<Arc<Route>> {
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
            routes.extend(main.routes.iter().map(|route| {
                let is_open = !beside.is_empty() && route.role() == Some(Role::Proxy);
                let Some((canary, split)) =
                    is_open.then(|| beside.get(&(*namespace, place(route)))).flatten()
                else {
                    return route.clone();
                };
                let backends = route.backends.iter().chain(&canary.backends).cloned().collect();
                Arc::new(Route { backends, split: (*split).clone(), ..Route::clone(route) })
            }));
            main.certificates
                .iter()
                .for_each(|(host, slot)| table.certificates.add(host, slot.clone()));
        }
        // One that is nothing but a default back end was meant for this.
        let (bare, others): (Vec<_>, Vec<_>) =
            mains.iter().partition(|(_, main)| main.routes.is_empty());
        let fallbacks =
            bare.into_iter().chain(others).flat_map(|(_, main): &(_, &Compiled)| &main.fallbacks);
        fallbacks.for_each(|route| table.insert_fallback(route));
        table.certificates.default =
            self.settings.default_certificate.clone().map(|name| vault.slot(name));
        routes
    }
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
