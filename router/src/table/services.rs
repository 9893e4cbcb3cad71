//! Keeps each upstream's endpoints in step with Services and EndpointSlices. No table is built for
//! that, because routes hold their upstreams.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fissile_model::ObjectName;
use fissile_model::ingress::{Service, ServicePort};
use fissile_model::keys::Key;
use fissile_store::{Change, Record};
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::admission::Upstream;
use crate::metrics::Upstreams;

const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);
const RESOLVE_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Services {
    allows_external_names: bool,
    /// For the endpoints' tags, so that a cookie does not give an address away.
    key: Key,
    services: HashMap<ObjectName, Service>,
    /// By their Service.
    slices: HashMap<ObjectName, Vec<Slice>>,
    users: HashMap<ObjectName, Vec<User>>,
    measured: Upstreams,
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
    name: String,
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
    pub fn new(allows_external_names: bool, token: &str, measured: Upstreams) -> Self {
        let (key, (services, slices, users)) = (Key::derive(token, "affinity"), Default::default());
        Self { allows_external_names, key, services, slices, users, measured }
    }

    pub fn upstream(&mut self, service: &ObjectName, port: &ServicePort) -> Arc<Upstream> {
        let users = self.users.entry(service.clone()).or_default();
        users.retain(|user| user.upstream.strong_count() > 0);
        let known = users.iter().find(|user| user.port == *port);
        known.and_then(|user| user.upstream.upgrade()).unwrap_or_else(|| {
            let label =
                if port.name.is_empty() { port.number.to_string() } else { port.name.clone() };
            let upstream = self.measured.get((service.clone(), label), || Upstream::new().into());
            let user =
                User { port: port.clone(), upstream: Arc::downgrade(&upstream), resolver: None };
            self.users.entry(service.clone()).or_default().push(user);
            self.refresh(service);
            upstream
        })
    }

    pub fn prune(&mut self) {
        self.measured.prune();
        self.users.retain(|_, users| {
            users.retain(|user| user.upstream.strong_count() > 0);
            !users.is_empty()
        });
    }

    pub fn apply_service(&mut self, change: Change) {
        self.apply(
            change,
            |own, refused| own.services.retain(|name, _| refused.contains(&name.namespace)),
            |own, record, exists| {
                let name = ObjectName::new(&record.namespace, &record.name);
                match record.to_value().ok().filter(|_| exists) {
                    Some(object) => own.services.insert(name.clone(), Service::of(&object)),
                    None => own.services.remove(&name),
                };
                Some(name)
            },
        );
    }

    /// A slice of host names, or of no Service, does not parse, and is of no use.
    pub fn apply_slice(&mut self, change: Change) {
        self.apply(
            change,
            |own, refused| own.slices.retain(|name, _| refused.contains(&name.namespace)),
            |own, record, exists| {
                let slice: Slice = serde_json::from_str(&record.json).ok()?;
                let service = ObjectName::new(&record.namespace, &slice.metadata.labels.service);
                let slices = own.slices.entry(service.clone()).or_default();
                slices.retain(|other| other.metadata.name != record.name);
                slices.extend(exists.then_some(slice));
                slices.shrink_to_fit();
                if slices.is_empty() {
                    own.slices.remove(&service);
                }
                Some(service)
            },
        );
    }

    /// `clear` spares the namespaces that could not be read. `note` gives the Service that a record is about.
    fn apply(
        &mut self,
        change: Change,
        clear: fn(&mut Self, &[String]),
        note: fn(&mut Self, &Record, bool) -> Option<ObjectName>,
    ) {
        let affected = match change {
            Change::Put(record) => Vec::from_iter(note(self, &record, true)),
            Change::Delete(record) => Vec::from_iter(note(self, &record, false)),
            Change::Reset(listing) => {
                clear(self, &listing.refused);
                listing.records.iter().for_each(|record| drop(note(self, record, true)));
                self.users.keys().cloned().collect()
            }
        };
        affected.iter().for_each(|service| self.refresh(service));
    }

    fn refresh(&mut self, name: &ObjectName) {
        let (service, slices) = (self.services.get(name), self.slices.get(name));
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
            let known = port.filter(|_| external.is_none()).zip(slices);
            let addresses = known.map(|((port, _), slices)| addresses(slices, port));
            upstream.set(&addresses.unwrap_or_default(), None, |address| tag(&self.key, address));
        }
    }
}

/// The ready endpoints. Failing those, the ones that are terminating and still serve.
fn addresses(slices: &[Slice], port_name: &str) -> Vec<SocketAddr> {
    let those = |fit: fn(&Conditions) -> bool| {
        let of_slice = |slice: &Slice| {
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
