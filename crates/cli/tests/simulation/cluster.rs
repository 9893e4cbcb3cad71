//! The instances as they really are, whatever anybody believes. Here the limits are enforced.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use fissile_link::{Address, Endpoint, InstanceId, Offer};
use fissile_model::{
    Blueprint, Container, ObjectName, Resources, Revision, RevisionId, Slots, Workload,
};

pub struct Process {
    pub id: InstanceId,
    pub function: ObjectName,
    pub revision: RevisionId,
    pub slots: Slots,
    /// Requests in it, and those of them whose router has died.
    pub active: u32,
    pub orphans: u32,
    pub served: u32,
}

#[derive(Default)]
pub struct Cluster {
    pub alive: BTreeMap<SocketAddr, Process>,
    /// Instances that died unasked. Only these may refuse a connection.
    pub crashed: Vec<SocketAddr>,
    pub started: u16,
    /// Instances with one slot take calls in turn.
    pub has_links: bool,
}

/// Each instance is known by a port, also one that is reached at a path.
pub fn address_of(endpoint: &Endpoint) -> SocketAddr {
    match &endpoint.address {
        Address::Tcp(address) => *address,
        Address::Unix(path) => path.to_str().unwrap().parse().unwrap(),
    }
}

pub fn revision(number: u64, slots: Slots) -> Arc<Revision> {
    let blueprint = Blueprint {
        slots_default: false,
        volumes: Vec::new(),
        provenance: Default::default(),
        workload: Workload::Container(Container::default()),
        slots,
        resources: Resources::default(),
        env: Vec::new(),
        env_from: Vec::new(),
        secrets: Vec::new(),
        configmaps: Vec::new(),
        mounts: Vec::new(),
        pod: Default::default(),
        deployed: false,
    };
    Arc::new(Revision {
        id: RevisionId(number),
        blueprint,
        variables: BTreeMap::new(),
        secrets: Vec::new(),
        configs: Vec::new(),
    })
}

impl Cluster {
    pub fn start(&mut self, function: &ObjectName, revision: &Revision) -> (InstanceId, Endpoint) {
        self.started += 1;
        let (id, address) = (
            InstanceId::from(format!("i{}", self.started)),
            (Ipv4Addr::LOCALHOST, self.started).into(),
        );
        let (function, slots) = (function.clone(), revision.blueprint.slots);
        self.alive.insert(
            address,
            Process {
                id: id.clone(),
                function,
                revision: revision.id,
                slots,
                active: 0,
                orphans: 0,
                served: 0,
            },
        );
        (id, self.endpoint(address))
    }

    /// With links, every other instance has a Unix socket.
    pub fn endpoint(&self, address: SocketAddr) -> Endpoint {
        let in_turn = self.alive[&address].slots == Slots::Limited(1);
        let offer =
            self.has_links.then(|| Offer { key: "".into(), mux: true, in_turn, slots: None });
        match self.has_links && address.port() % 2 == 1 {
            true => {
                Endpoint { address: Address::Unix(Path::new(&address.to_string()).into()), offer }
            }
            false => Endpoint { address: address.into(), offer },
        }
    }

    pub fn stop(&mut self, id: &InstanceId) {
        for (_, process) in self.alive.extract_if(.., |_, process| process.id == *id) {
            assert_eq!(process.active, process.orphans, "{id} was stopped with a request in it");
        }
    }

    pub fn enter(&mut self, address: SocketAddr) {
        let process = self.alive.get_mut(&address).unwrap();
        process.active += 1;
        process.served += 1;
        match process.slots {
            Slots::Limited(limit) => {
                assert!(process.active <= limit, "{} is over its limit", process.id)
            }
            Slots::Once => assert_eq!(process.served, 1, "{} was used twice", process.id),
            Slots::Unlimited => {}
        }
    }

    pub fn count(&self, function: &ObjectName) -> usize {
        self.alive.values().filter(|process| process.function == *function).count()
    }
}
