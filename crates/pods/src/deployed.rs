//! Instances of newdeploy and container functions. Their pods load the function by themselves, so
//! a start only asks for a replica and waits, and further pods become instances as they turn ready.

use std::sync::Arc;

use fissile_fetcher::pod::{Holding, Holdings};
use fissile_link::Failure;
use fissile_model::ObjectName;
use tokio::time::Instant;

use super::instance::Placement;
use super::manifest::{self, GROUP, HOLDING};
use super::pods::Pod;
use super::state::Identity;
use super::{Cluster, Waiting};
use fissile_executor::{Adopted, Launch, Running};

/// Keeps a Deployment above zero while a start waits for it.
struct Starting<'a> {
    cluster: &'a Arc<Cluster>,
    function: ObjectName,
    group: &'a ObjectName,
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        self.cluster.edit(&self.function, |kept| {
            let group = kept.groups.entry(self.group.clone());
            group.and_modify(|group| group.starts = group.starts.saturating_sub(1));
        });
        self.cluster.announce(&self.function, self.group);
    }
}

/// A Deployment's pod while its fetcher is asked how the runtime is reached. Nobody else has the pod
/// meanwhile, and its Deployment is kept as if it were an instance already.
pub(super) struct Candidate {
    cluster: Arc<Cluster>,
    pod: Arc<Pod>,
    holding: Holding,
    group: ObjectName,
    is_decided: bool,
}

impl Candidate {
    /// `None` if it is no Deployment's, cannot serve, or is taken.
    pub fn take(cluster: &Arc<Cluster>, pod: &Arc<Pod>) -> Option<Self> {
        let (holding, group) = deployed_for(pod)?;
        (pod.can_serve() && cluster.pods.take(&pod.object_name())).then_some(())?;
        cluster.edit(&holding.function, |kept| {
            kept.groups.entry(group.clone()).or_default().instances += 1
        });
        Some(Self { cluster: cluster.clone(), pod: pod.clone(), holding, group, is_decided: false })
    }

    /// A pod that does not say what it holds is deleted, as after a change of the install's token. Its
    /// runtime may want a key that nobody could learn.
    pub fn decide(mut self, holdings: Option<Holdings>) -> Option<Adopted> {
        self.is_decided = true;
        let (cluster, pod) = (&self.cluster, &self.pod);
        let Some(holdings) = holdings.filter(|it| !(pod.has_fetcher && it.loaded.is_empty()))
        else {
            cluster.discard_soon(pod.object_name(), None);
            return None;
        };
        let Holding { function, function_uid, revision, slots, .. } = self.holding.clone();
        let identity = Identity { name: function.clone(), uid: function_uid };
        let (id, placement) = (pod.name.as_str().into(), Placement::Deployed(self.group.clone()));
        let running = cluster.register(id, &identity, pod, placement, holdings.offer);
        Some(Adopted { function, revision, slots, running, holders: None })
    }

    async fn ask(self) -> Option<Adopted> {
        let holdings = self.cluster.await_holdings(&self.pod.object_name()).await;
        self.decide(holdings)
    }

    /// Gives it to the executor once it has answered.
    pub fn arrive(self) {
        let arrivals = self.cluster.arrivals.clone();
        tokio::spawn(async move { self.ask().await.map(|arrival| arrivals.send(arrival).is_ok()) });
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if !self.is_decided {
            self.cluster.pods.forget(&self.pod.object_name());
        }
        self.cluster.edit(&self.holding.function, |kept| {
            let group = kept.groups.entry(self.group.clone());
            group.and_modify(|group| group.instances = group.instances.saturating_sub(1));
        });
    }
}

impl Cluster {
    pub(super) async fn start_deployed(
        self: &Arc<Self>,
        launch: Arc<Launch>,
        deadline: Instant,
    ) -> Result<Running, Failure> {
        let (function, group) = (Identity::from(&*launch), manifest::deployed_group(&launch));
        // A pod that failed before would give its old cause, and be restarted only after a pause.
        for pod in self.pods.free(&group).iter().filter(|pod| pod.failure().is_some()) {
            self.drop_pod(pod);
        }
        let _starting = Starting { cluster: self, function: function.name.clone(), group: &group };
        self.edit(&function.name, |kept| {
            let group = kept.groups.entry(group.clone()).or_default();
            (group.launch, group.starts) = (Some(launch), group.starts + 1);
        });
        let keys =
            manifest::deployment(&self.settings, &group, None, 0..=0).map(|wanted| wanted.key);
        let look = || {
            let free = self.pods.free(&group);
            let mut usable = free.iter().filter(|pod| pod.is_usable());
            if let Some(candidate) = usable.find_map(|pod| Candidate::take(self, pod)) {
                return Ok(Waiting::Over(candidate));
            }
            let refusal =
                || keys.iter().find_map(|key| self.keeper.refusal(key)).filter(|_| free.is_empty());
            match free.iter().find_map(|pod| pod.failure()).or_else(refusal) {
                Some(cause) => Err(Failure::new(cause)),
                None => Ok(Waiting::For(free.iter().find_map(|pod| pod.unscheduled.clone()))),
            }
        };
        loop {
            let candidate = match self.wait(deadline, &look).await {
                Ok(candidate) => candidate,
                Err(failure) => {
                    return Err(match self.pods.free(&group).iter().find(|pod| pod.is_spoiled()) {
                        Some(pod) => self.explain(pod, &pod.name.as_str().into(), failure).await,
                        None => failure,
                    });
                }
            };
            if let Some(adopted) = candidate.ask().await {
                return Ok(adopted.running);
            }
        }
    }

    /// Makes instances of a group's ready pods, if the group serves.
    pub(super) fn announce(self: &Arc<Self>, function: &ObjectName, group: &ObjectName) {
        if self.state.lock().functions.get(function).is_some_and(|kept| kept.grows(group)) {
            let free = self.pods.free(group);
            free.iter().filter_map(|pod| Candidate::take(self, pod)).for_each(Candidate::arrive);
        }
    }
}

/// What a Deployment's pod serves, and the Deployment.
pub(super) fn deployed_for(pod: &Pod) -> Option<(Holding, ObjectName)> {
    let holding: Holding = serde_json::from_str(pod.annotations.get(HOLDING)?).ok()?;
    // Anyone who can make a pod can write this, so it counts only in the pod's own namespace.
    let group = ObjectName::new(&pod.namespace, pod.label(GROUP));
    (holding.function.namespace == pod.namespace).then_some((holding, group))
}
