//! The instances as they really are, whatever anybody believes. Here the limits are enforced.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use fissile_link::InstanceId;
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
}

pub fn revision(number: u64, slots: Slots) -> Arc<Revision> {
    let blueprint = Blueprint {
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
    pub fn start(
        &mut self,
        function: &ObjectName,
        revision: &Revision,
    ) -> (InstanceId, SocketAddr) {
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
        (id, address)
    }

    pub fn stop(&mut self, id: &InstanceId) {
        for (_, process) in self.alive.extract_if(.., |_, process| process.id == *id) {
            assert_eq!(process.active, process.orphans, "{id} was stopped with a request in it");
        }
    }

    /// `None` if the connection is refused.
    pub fn enter(&mut self, address: SocketAddr) -> Option<&Process> {
        let Some(process) = self.alive.get_mut(&address) else {
            assert!(self.crashed.contains(&address), "a request went to a stopped instance");
            return None;
        };
        process.active += 1;
        process.served += 1;
        match process.slots {
            Slots::Limited(limit) => {
                assert!(process.active <= limit, "{} is over its limit", process.id)
            }
            Slots::Once => assert_eq!(process.served, 1, "{} was used twice", process.id),
            Slots::Unlimited => {}
        }
        Some(process)
    }

    pub fn count(&self, function: &ObjectName) -> usize {
        self.alive.values().filter(|process| process.function == *function).count()
    }
}
