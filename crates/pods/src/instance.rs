//! The life of an instance in a pod: it is registered, watched, and ended.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use fissile_link::{Endpoint, Failure, InstanceId, Offer};
use fissile_model::ObjectName;
use fissile_reconcile::Backoff;
use fissile_store::Error;
use tokio::sync::oneshot;

use super::pods::{Pod, Tracked};
use super::state::{Identity, Instance, Occupancy};
use super::{Cluster, manifest};
use fissile_executor::{Launch, Running};

/// A drained pod has nothing to finish, and counts against its function's limit until it is gone.
pub(super) const LONGEST_GRACE: Duration = Duration::from_secs(5);
/// A pod that outlasts such a deletion by this long is on a lost node, and may stay for ever.
const OVERDUE: Duration = Duration::from_secs(20);
/// Time for a Deployment to shrink first, so that it does not replace a pod that was stopped.
const SHRINKING: Duration = Duration::from_millis(300);

/// How an instance is in its pod.
pub(super) enum Placement {
    Own,
    Shared,
    /// With its port.
    Hosted(u16),
    Deployed(ObjectName),
}

impl Cluster {
    /// `pod` is as it was when it was last known to hold the function.
    pub(super) fn register(
        self: &Arc<Self>,
        id: InstanceId,
        function: &Identity,
        pod: &Pod,
        placement: Placement,
        offer: Option<Offer>,
    ) -> Running {
        let (evict, evicted) = oneshot::channel();
        let shares = matches!(placement, Placement::Shared | Placement::Hosted(_));
        let port = if let Placement::Hosted(port) = placement { port } else { pod.port };
        let occupancy = match placement {
            Placement::Own => Occupancy::Own,
            Placement::Shared => Occupancy::Shared(evict),
            Placement::Hosted(_) => Occupancy::Hosted(evict),
            Placement::Deployed(group) => {
                self.edit(&function.name, |kept| {
                    kept.groups.entry(group.clone()).or_default().instances += 1
                });
                Occupancy::Deployed(group)
            }
        };
        let instance = Instance { function: function.clone(), pod: pod.object_name(), occupancy };
        self.state.lock().instances.insert(id.clone(), instance);
        let (tracked, endings) = (self.pods.track(&pod.object_name()), pod.endings);
        let (cluster, instance, leaving) =
            (self.clone(), id.clone(), until_leaving(tracked.clone()));
        let (host, function) = (pod.is_host.then(|| pod.clone()), function.clone());
        let exit = async move {
            let own_end = async {
                let cause = cluster.until_process_ends(host.as_ref()?, &instance).await;
                // Before the note of its end, which a follower of the log would go on from.
                cluster.keep_log(&function, &host.as_ref()?.object_name(), &instance).await;
                Some(cause)
            };
            let cause = tokio::select! {
                Some(cause) = own_end => cause,
                cause = until_ended(tracked.clone(), endings) => cause,
                Some(()) = until_overdue(tracked.clone()) => "was lost with its node".into(),
                _ = evicted, if shares => "was stopped".into(),
            };
            cluster.note_end(&instance, &cause);
            tokio::spawn(async move { cluster.stop(&instance).await });
            cause
        };
        let address = SocketAddr::new(pod.ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port);
        let endpoint = Endpoint { address: address.into(), offer };
        Running { id, endpoint, pid: None, exit: Box::pin(exit), leaving: Box::pin(leaving) }
    }

    pub(super) async fn stop(&self, instance: &InstanceId) {
        let Some(Instance { function, pod, occupancy }) =
            self.state.lock().instances.remove(instance)
        else {
            return;
        };
        if !matches!(occupancy, Occupancy::Shared(_)) {
            self.keep_log(&function, &pod, instance).await;
        }
        match occupancy {
            Occupancy::Own => {}
            Occupancy::Hosted(_) => return self.vacate(&pod, instance).await,
            Occupancy::Shared(_) => return self.release(&pod, Some(instance)).await,
            Occupancy::Deployed(group) => {
                self.edit(&function.name, |kept| {
                    kept.groups
                        .entry(group)
                        .and_modify(|group| group.instances = group.instances.saturating_sub(1));
                });
                tokio::time::sleep(SHRINKING).await;
            }
        }
        self.discard(&pod).await;
    }

    /// Makes the claims that are missing. With the API server away, pods may have theirs already.
    pub(super) async fn claim_volumes(&self, launch: &Launch) -> Result<(), Failure> {
        for volume in
            launch.revision.blueprint.volumes.iter().filter(|_| !self.store.api().is_away())
        {
            let claim = manifest::volumes::claim(&launch.function.namespace, volume);
            let (api, plural) = (self.store.api(), "persistentvolumeclaims");
            if let Err(Error::NotFound) =
                api.get(plural, &launch.function.namespace, &volume.name).await
                && let Err(error @ Error::Refused(_)) = api.create(plural, &claim).await
            {
                return Err(Failure::new(format!(
                    "creating the claim of volume '{}' {error}",
                    volume.name
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn inspect(&self, instance: &InstanceId) -> Option<String> {
        let pod = self.state.lock().instances.get(instance)?.pod.clone();
        let pod = self.pods.get(&pod).filter(|pod| pod.label("executorType") != "container")?;
        self.fetcher(&pod)?.inspect(instance).await.ok()?
    }

    /// Lets the pod's `preStop` hook return. If its fetcher is out of reach, the grace period ends it.
    pub(super) async fn release(&self, pod: &ObjectName, instance: Option<&InstanceId>) {
        let fetcher = self.pods.track(pod).and_then(|pod| self.fetcher(&pod.borrow()));
        if let Some(fetcher) = fetcher {
            let _ = fetcher.release(instance).await;
        }
    }

    /// Deletes a pod in which no request is, however long the API server takes to hear of it.
    pub(super) async fn discard(&self, pod: &ObjectName) {
        self.release(pod, None).await;
        let (api, ObjectName { namespace, name }) = (self.store.api(), pod);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
        loop {
            match api.delete("pods", namespace, name, Some(LONGEST_GRACE)).await {
                Ok(()) => return,
                Err(Error::NotFound) => return self.pods.forget(pod),
                Err(error @ Error::Refused(_)) if self.pods.track(pod).is_some() => {
                    tracing::warn!("deleting pod {pod} {error}; retrying");
                }
                Err(error @ Error::Refused(_)) => {
                    return tracing::warn!("deleting pod {pod} {error}");
                }
                Err(_) => {}
            }
            backoff.wait().await;
        }
    }

    /// Its log is kept as that of `function`, if one is given.
    pub(super) fn discard_soon(self: &Arc<Self>, pod: ObjectName, function: Option<Identity>) {
        let cluster = self.clone();
        tokio::spawn(async move {
            if let Some(function) = function {
                cluster.keep_log(&function, &pod, &pod.name.as_str().into()).await;
            }
            cluster.discard(&pod).await;
        });
    }
}

/// Resolves to the cause once the pod is gone, or one of its two containers has ended again.
pub(super) async fn until_ended(tracked: Option<Tracked>, endings: u64) -> String {
    let ended = async { tracked?.wait_for(|pod| pod.endings > endings).await.ok()?.ending.clone() };
    ended.await.unwrap_or_else(|| "was deleted".into())
}

/// `None` if the pod goes first.
async fn until_overdue(tracked: Option<Tracked>) -> Option<()> {
    let mut tracked = tracked?;
    tracked.wait_for(|pod| pod.grace.is_some_and(|grace| grace <= LONGEST_GRACE)).await.ok()?;
    tokio::time::sleep(OVERDUE).await;
    Some(())
}

async fn until_leaving(tracked: Option<Tracked>) {
    if let Some(mut tracked) = tracked {
        let _ = tracked.wait_for(|pod| pod.deleting || !pod.is_ready()).await;
    }
}
