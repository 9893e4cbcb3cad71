//! Keeps each upstream's endpoints in step with Services and EndpointSlices. No table is built for
//! that, because routes hold their upstreams.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fissile_keys::Key;
use fissile_model::ObjectName;
use fissile_model::ingress::{Service, ServicePort};
use fissile_reconcile::{Change, Dependents, Input, Mirror};
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::admission::{Targets, Upstream};

const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);
const RESOLVE_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Services {
    allows_external_names: bool,
    /// For the endpoints' tags, so that a cookie does not give an address away.
    key: Key,
    services: Mirror<Service>,
    slices: Mirror<Slice>,
    /// Slices by their Service, and Services by their slices.
    slices_of: Dependents,
    service_of: HashMap<ObjectName, ObjectName>,
    users: HashMap<ObjectName, Vec<User>>,
    targets: Arc<Targets>,
}

struct User {
    port: ServicePort,
    upstream: Weak<Upstream>,
    /// Follows an ExternalName, until it is dropped.
    resolver: Option<(String, u16, JoinSet<()>)>,
}

#[derive(Deserialize)]
struct Slice {
    metadata: SliceMetadata,
    ports: Option<Vec<SlicePort>>,
    endpoints: Option<Vec<SliceEndpoint>>,
}

#[derive(Deserialize)]
struct SliceMetadata {
    labels: SliceLabels,
}

#[derive(Deserialize)]
struct SliceLabels {
    #[serde(rename = "kubernetes.io/service-name")]
    service: String,
}

#[derive(Deserialize)]
struct SlicePort {
    name: Option<String>,
    port: Option<u16>,
    protocol: Option<String>,
}

#[derive(Deserialize)]
struct SliceEndpoint {
    /// Only the first has a meaning.
    addresses: Vec<IpAddr>,
    #[serde(default)]
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
}

impl Services {
    pub fn new(allows_external_names: bool, token: &str, targets: Arc<Targets>) -> Self {
        let (services, slices, slices_of, service_of, users) = Default::default();
        let key = Key::derive(token, "affinity");
        Self { allows_external_names, key, services, slices, slices_of, service_of, users, targets }
    }

    pub fn upstream(&mut self, service: &ObjectName, port: &ServicePort) -> Arc<Upstream> {
        let users = self.users.entry(service.clone()).or_default();
        users.retain(|user| user.upstream.strong_count() > 0);
        let known = users.iter().find(|user| user.port == *port);
        known.and_then(|user| user.upstream.upgrade()).unwrap_or_else(|| {
            let label =
                if port.name.is_empty() { port.number.to_string() } else { port.name.clone() };
            let upstream =
                self.targets.upstreams.get((service.clone(), label), || Upstream::new().into());
            let user =
                User { port: port.clone(), upstream: Arc::downgrade(&upstream), resolver: None };
            self.users.entry(service.clone()).or_default().push(user);
            self.refresh(service);
            upstream
        })
    }

    pub fn prune(&mut self) {
        self.users.retain(|_, users| {
            users.retain(|user| user.upstream.strong_count() > 0);
            !users.is_empty()
        });
    }

    pub fn apply_service(&mut self, change: Change) {
        let changed =
            self.services.update(change, |record| Some(Service::of(&record.to_value().ok()?)));
        changed.iter().for_each(|service| self.refresh(service));
    }

    /// A slice of host names, or of no Service, does not parse, and is of no use.
    pub fn apply_slice(&mut self, change: Change) {
        let mut services = BTreeSet::new();
        for name in self.slices.apply(change, |record, _| serde_json::from_str(&record.json).ok()) {
            let label = self.slices.get(&name).map(|slice| &slice.metadata.labels.service);
            let service = label.map(|label| ObjectName::new(&name.namespace, label));
            self.slices_of.set(&name, service.iter().map(Input::of));
            services.extend(self.service_of.remove(&name).into_iter().chain(service.clone()));
            self.service_of.extend(service.map(|service| (name, service)));
        }
        services.iter().for_each(|service| self.refresh(service));
    }

    fn refresh(&mut self, name: &ObjectName) {
        let service = self.services.get(name);
        let slices: Vec<_> =
            self.slices_of.on(Input::of(name)).filter_map(|it| self.slices.get(it)).collect();
        for user in self.users.get_mut(name).into_iter().flatten() {
            let Some(upstream) = user.upstream.upgrade() else { continue };
            let port = service.and_then(|service| service.port(&user.port));
            let external = service.and_then(|service| service.external_name.as_ref());
            if let Some((host, (_, number))) =
                external.filter(|_| self.allows_external_names).zip(port)
            {
                if user
                    .resolver
                    .as_ref()
                    .is_none_or(|(old, port, _)| (old, *port) != (host, number))
                {
                    let mut task = JoinSet::new();
                    task.spawn(resolve(
                        host.clone(),
                        number,
                        user.upstream.clone(),
                        self.key.clone(),
                    ));
                    user.resolver = Some((host.clone(), number, task));
                }
                continue;
            }
            user.resolver = None;
            let addresses =
                port.filter(|_| external.is_none()).map(|(port, _)| addresses(&slices, port));
            upstream.set(&addresses.unwrap_or_default(), None, |address| tag(&self.key, address));
        }
    }
}

/// The ready endpoints. Failing those, the ones that are terminating and still serve.
fn addresses(slices: &[&Slice], port_name: &str) -> Vec<SocketAddr> {
    let those = |fit: fn(&Conditions) -> bool| {
        let of_slice = |slice: &&Slice| {
            let is_it = |port: &&SlicePort| {
                port.name.as_deref().unwrap_or_default() == port_name
                    && port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
            };
            let port = slice.ports.iter().flatten().find(is_it).and_then(|found| found.port);
            let fitting = slice.endpoints.iter().flatten().filter(|one| fit(&one.conditions));
            fitting
                .filter_map(|one| Some(SocketAddr::new(*one.addresses.first()?, port?)))
                .collect::<Vec<_>>()
        };
        of_one_family(slices.iter().flat_map(of_slice).collect())
    };
    let ready = those(|conditions| conditions.ready != Some(false));
    if ready.is_empty() { those(|conditions| conditions.serving == Some(true)) } else { ready }
}

/// In a dual-stack cluster each pod is listed once for each family, and a name may have both where
/// the router has one.
fn of_one_family(mut addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    if let Some(first) = addresses.iter().find(|address| address.is_ipv4())
        && addresses.iter().any(SocketAddr::is_ipv6)
    {
        // This sends nothing, and fails without a route.
        let has_ipv4 =
            UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).and_then(|it| it.connect(first)).is_ok();
        addresses.retain(|address| address.is_ipv4() == has_ipv4);
    }
    addresses.sort();
    addresses.dedup();
    addresses
}

fn tag(key: &Key, address: SocketAddr) -> u64 {
    u64::from_str_radix(&key.sign(&address.to_string())[..16], 16).unwrap_or_default()
}

/// While the name does not resolve, its last addresses stay.
async fn resolve(host: String, port: u16, upstream: Weak<Upstream>, key: Key) {
    let mut complained = false;
    loop {
        let found = tokio::net::lookup_host((host.as_str(), port)).await;
        let pause = match (found, upstream.upgrade()) {
            (_, None) => return,
            (Ok(found), Some(upstream)) => {
                upstream.set(&of_one_family(found.collect()), Some(&host), |at| tag(&key, at));
                complained = false;
                RESOLVE_INTERVAL
            }
            (Err(error), _) => {
                if !std::mem::replace(&mut complained, true) {
                    tracing::warn!("cannot resolve the ExternalName {host}: {error}");
                }
                RESOLVE_RETRY
            }
        };
        tokio::time::sleep(pause).await;
    }
}
