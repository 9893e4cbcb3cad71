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

/// Keeps a pod from other starts until it is dropped.
struct Taken<'a> {
    cluster: &'a Cluster,
    pod: ObjectName,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.cluster.pods.forget(&self.pod);
    }
}

impl Cluster {
    pub(super) async fn start_deployed(
        self: &Arc<Self>,
        launch: Arc<Launch>,
        deadline: Instant,
    ) -> Result<Running, Failure> {
        let (function, group) =
            (Identity::from(&launch.function), manifest::deployed_group(&launch));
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
            if let Some(pod) =
                free.iter().find(|pod| pod.is_usable() && self.pods.take(&pod.object_name()))
            {
                return Ok(Waiting::Over(pod.clone()));
            }
            let refusal =
                || keys.iter().find_map(|key| self.keeper.refusal(key)).filter(|_| free.is_empty());
            match free.iter().find_map(|pod| pod.failure()).or_else(refusal) {
                Some(cause) => Err(Failure::new(cause)),
                None => Ok(Waiting::For(free.iter().find_map(|pod| pod.unscheduled.clone()))),
            }
        };
        let pod = match self.wait(deadline, look).await {
            Ok(pod) => pod,
            Err(failure) => {
                return Err(match self.pods.free(&group).iter().find(|pod| pod.is_spoiled()) {
                    Some(pod) => self.explain(pod, failure).await,
                    None => failure,
                });
            }
        };
        // The pod is given back if the start is dropped meanwhile.
        let taken = Taken { cluster: self, pod: pod.object_name() };
        let holdings = self.await_holdings(&taken.pod).await;
        drop(taken);
        let adopted = holdings.and_then(|holdings| self.take_deployed(&pod, holdings));
        let lost = || Failure::new(format!("pod {} did not say what it has loaded", pod.name));
        adopted.map(|adopted| adopted.running).ok_or_else(lost)
    }

    /// Makes instances of a group's ready pods, if the group serves.
    pub(super) fn announce(self: &Arc<Self>, function: &ObjectName, group: &ObjectName) {
        if self.state.lock().functions.get(function).is_some_and(|kept| kept.grows(group)) {
            for pod in self.pods.free(group) {
                if pod.can_serve() && self.pods.take(&pod.object_name()) {
                    tokio::spawn(self.clone().greet_later(pod));
                }
            }
        }
    }

    pub(super) fn take_deployed(
        self: &Arc<Self>,
        pod: &Pod,
        holdings: Holdings,
    ) -> Option<Adopted> {
        let (Holding { function, function_uid, revision, slots, .. }, group) = deployed_for(pod)?;
        // Its runtime may want a key that nobody can learn, as after a change of the install's token.
        if pod.has_fetcher && holdings.loaded.is_empty() {
            self.drop_pod(pod);
        }
        if !pod.can_serve() || !self.pods.take(&pod.object_name()) {
            return None;
        }
        let identity = Identity { name: function.clone(), uid: function_uid };
        let (id, placement) = (pod.name.as_str().into(), Placement::Deployed(group));
        let running = self.register(id, &identity, pod, placement, holdings.offer);
        Some(Adopted { function, revision, slots, running })
    }
}

/// What a Deployment's pod serves, and the Deployment.
pub(super) fn deployed_for(pod: &Pod) -> Option<(Holding, ObjectName)> {
    let holding: Holding = serde_json::from_str(pod.annotations.get(HOLDING)?).ok()?;
    // Anyone who can make a pod can write this, so it counts only in the pod's own namespace.
    let group = ObjectName::new(&pod.namespace, pod.label(GROUP));
    (holding.function.namespace == pod.namespace).then_some((holding, group))
}
