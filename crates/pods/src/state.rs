//! What the back end knows of pools, functions and instances, and the objects that follow from it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fissile_link::InstanceId;
use fissile_model::ObjectName;
use tokio::sync::oneshot;

use super::keeper::Wanted;
use super::manifest::{self, PodShape, Settings};
use fissile_executor::{Launch, Pool};

#[derive(Default)]
pub(super) struct State {
    pub pools: HashMap<ObjectName, Pool>,
    pub functions: HashMap<ObjectName, FunctionState>,
    pub instances: HashMap<InstanceId, Instance>,
    /// The pods that have several instances.
    pub hosts: HashMap<ObjectName, super::hosted::Host>,
    pub last_lines: HashMap<ObjectName, super::last_lines::LastLines>,
    /// The stranded pods that a task is probing.
    pub probed: HashSet<ObjectName>,
}

/// One function.
#[derive(Default)]
pub(super) struct FunctionState {
    /// `None` once it is deleted.
    pub uid: Option<String>,
    /// What its next instance would load, and whether that has loaded before.
    pub standing: Option<(Arc<Launch>, bool)>,
    /// Its Deployments that are in use, by name.
    pub groups: BTreeMap<ObjectName, Group>,
}

#[derive(Default)]
pub(super) struct Group {
    /// `None` if it was adopted, and is of a revision that the executor no longer knows.
    pub launch: Option<Arc<Launch>>,
    pub starts: u32,
    pub instances: u32,
}

/// The function or the version that a pod works for. A pod can outlast it, and meet another of the same name.
#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub name: ObjectName,
    pub uid: String,
}

impl From<&Launch> for Identity {
    fn from(launch: &Launch) -> Self {
        Self { name: launch.callee(), uid: launch.function.uid.clone() }
    }
}

impl Identity {
    /// That of the function, if this is one of its versions. They have one log.
    pub fn function(&self) -> Self {
        Self { name: self.name.function(), uid: self.uid.clone() }
    }
}

/// An instance that has not been stopped.
pub(super) struct Instance {
    pub function: Identity,
    pub pod: ObjectName,
    pub occupancy: Occupancy,
}

pub(super) enum Occupancy {
    /// A pod that was claimed from a pool, or made for it.
    Own,
    /// The pod of an `infinite` environment. Dropping the sender ends the instance alone.
    Shared(#[expect(dead_code, reason = "it acts when it is dropped")] oneshot::Sender<()>),
    /// A process in a pod that has several. The sender is as above.
    Hosted(#[expect(dead_code, reason = "it acts when it is dropped")] oneshot::Sender<()>),
    /// A pod of this Deployment.
    Deployed(ObjectName),
}

impl State {
    /// The function that has this name now.
    pub fn identity(&self, name: &ObjectName) -> Option<Identity> {
        Some(Identity { name: name.clone(), uid: self.functions.get(name)?.uid.clone()? })
    }

    /// Those of a function and its versions, each with its pod and its version.
    pub fn instances_of(
        &self,
        function: &Identity,
    ) -> Vec<(InstanceId, ObjectName, Option<String>)> {
        let own = self.instances.iter().filter(|(_, it)| it.function.uid == function.uid);
        own.map(|(id, it)| {
            (id.clone(), it.pod.clone(), it.function.name.qualifier().map(String::from))
        })
        .collect()
    }

    pub fn objects_of_environment(&self, name: &ObjectName, settings: &Settings) -> Vec<Wanted> {
        let objects = |pool: &Pool| {
            let shape = PodShape::of_environment(&name.namespace, &pool.shape);
            vec![settings.key_secret(&name.namespace), shape.pool(settings, pool.size)]
        };
        self.pools.get(name).map(objects).unwrap_or_default()
    }

    pub fn objects_of_function(&self, name: &ObjectName, settings: &Settings) -> Vec<Wanted> {
        let Some(kept) = self.functions.get(name) else { return Vec::new() };
        let (mut objects, mut standing_group) = (Vec::new(), None);
        if let Some((launch, good)) = &kept.standing {
            let blueprint = &launch.revision.blueprint;
            objects.extend(blueprint.runtime().map(|_| settings.key_secret(&name.namespace)));
            if blueprint.deployed {
                let group = standing_group.insert(manifest::deployed_group(launch));
                let replicas = kept.replicas(group, launch, *good);
                let [secret, deployment] =
                    manifest::deployment(settings, group, Some(launch), replicas);
                objects.extend(manifest::front(launch, &deployment));
                objects.extend([secret, deployment]);
            } else {
                objects.extend(self.own_pool(name, launch, settings));
            }
        }
        for (name, group) in
            kept.groups.iter().filter(|(name, _)| Some(*name) != standing_group.as_ref())
        {
            let launch = group.launch.as_deref();
            let replicas = launch.map_or(0..=0, |launch| kept.replicas(name, launch, false));
            objects.extend(manifest::deployment(settings, name, launch, replicas));
        }
        objects
    }

    /// A function with resources, volumes or pod settings of its own has a pool of that shape, as large as
    /// its environment's. Functions of one shape share it.
    fn own_pool(
        &self,
        function: &ObjectName,
        launch: &Launch,
        settings: &Settings,
    ) -> Option<Wanted> {
        let (blueprint, live) = (&launch.revision.blueprint, function.function());
        let pool = self.pools.get(&launch.function.sibling(&blueprint.runtime()?.environment))?;
        let shape = PodShape::of_function(&live, &pool.shape, blueprint);
        let is_usual =
            shape.group() == PodShape::of_environment(&function.namespace, &pool.shape).group();
        (!is_usual).then(|| shape.pool(settings, pool.size))
    }
}

impl FunctionState {
    fn replicas(&self, name: &ObjectName, launch: &Launch, good: bool) -> RangeInclusive<u32> {
        let count = |value: i64| value.clamp(0, i32::MAX.into()) as u32;
        let most = count(launch.strategy.max_scale).max(1);
        let least = count(launch.strategy.min_scale).min(most);
        match self.groups.get(name) {
            // A new revision begins with as many pods as serve the old one.
            Some(group) if group.starts > 0 => {
                let serving = self.groups.values().map(|group| group.instances).sum::<u32>();
                least.max(serving).clamp(1, most)..=most
            }
            Some(_) => least.max(1)..=most,
            None if good && least > 0 => least..=most,
            None => 0..=0,
        }
    }

    /// Whether the ready pods of a group should become instances without a start.
    pub fn grows(&self, name: &ObjectName) -> bool {
        let is_current = |(launch, good): &(Arc<Launch>, bool)| {
            *good && launch.revision.blueprint.deployed && manifest::deployed_group(launch) == *name
        };
        self.groups.get(name).is_some_and(|group| group.starts == 0)
            && self.standing.as_ref().is_some_and(is_current)
    }
}
