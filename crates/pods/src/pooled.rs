//! A poolmgr cold start: claim a generic pod, and have its fetcher load the function.

use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::pod::CallError;
use fissile_link::{Failure, InstanceId, Offer};
use fissile_model::{ObjectName, RuntimeShape};
use fissile_store::Error;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::instance::{Placement, until_ended};
use super::keeper::Kind;
use super::manifest::{self, PodShape};
use super::pods::Pod;
use super::state::Identity;
use super::{Cluster, Waiting};
use fissile_executor::{Launch, Running};

/// The relabelling starts another pod, which would compete with the cold start for the node.
const RELABEL_DELAY: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);
/// How long the kubelet is given to report that a runtime whose connection broke has died.
pub(super) const DEATH_NOTICE: Duration = Duration::from_secs(3);
/// Pods that turn out to be stopping are passed over, up to this many.
pub(super) const MOST_PODS: usize = 32;
pub(super) const ALL_CLOSED: &str =
    "every pod that was tried is stopping, or has another install's key";

enum Loading {
    Done(Option<Offer>),
    /// The pod is not to be had after all.
    PodIsGone,
}

/// A pod that is deleted unless its start succeeds.
struct Claim<'a> {
    cluster: &'a Arc<Cluster>,
    function: &'a Identity,
    pod: Option<ObjectName>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(pod) = self.pod.take() {
            self.cluster.discard_soon(pod, Some(self.function.clone()));
        }
    }
}

impl Cluster {
    pub(super) async fn start_pooled(
        self: &Arc<Self>,
        launch: &Launch,
        runtime: &RuntimeShape,
        deadline: Instant,
    ) -> Result<Running, Failure> {
        let function = Identity::from(launch);
        let live = launch.function.object_name();
        let shape = PodShape::of_function(&live, runtime, &launch.revision.blueprint);
        if let Some(places) = shape.places() {
            return self.start_hosted(launch, &shape, places, deadline).await;
        }
        let mut was_unlucky = false;
        for _ in 0..MOST_PODS {
            let mut claim = Claim { cluster: self, function: &function, pod: None };
            let name = match self.shared_pod(&shape, deadline).await? {
                Some(name) => name,
                None => self.claim(launch, &shape, &mut claim, deadline).await?,
            };
            let Some(pod) = self.until_usable(&name, deadline).await? else { continue };
            let (id, placement): (InstanceId, _) = match claim.pod {
                Some(_) => (pod.name.as_str().into(), Placement::Own),
                None => (format!("{}.{}", pod.name, suffix()).into(), Placement::Shared),
            };
            match self.load(launch, &pod, &id).await {
                Ok(Loading::Done(offer)) => {
                    claim.pod = None;
                    return Ok(self.register(id, &function, &pod, placement, offer));
                }
                // It may have been dead when it was claimed, with its status yet to say so.
                Err(_) if !was_unlucky && self.was_struck(&name) => was_unlucky = true,
                Err(failure) => return Err(failure),
                Ok(Loading::PodIsGone) => {}
            }
            if claim.pod.is_none() && self.pods.take(&name) {
                claim.pod = Some(name);
            }
        }
        Err(Failure::new(ALL_CLOSED))
    }

    fn was_struck(&self, pod: &ObjectName) -> bool {
        self.pods.get(pod).is_some_and(|pod| pod.struck)
    }

    /// The one pod of an `infinite` environment, if this shape has a pool.
    async fn shared_pod(
        &self,
        shape: &PodShape<'_>,
        deadline: Instant,
    ) -> Result<Option<ObjectName>, Failure> {
        if !shape.runtime.shared {
            return Ok(None);
        }
        let pool = (Kind::Deployment, shape.group());
        let look = || match (
            self.pods.free(&pool.1).iter().find(|pod| !pod.is_spoiled() || !pod.is_ready()),
            self.keeper.refusal(&pool),
        ) {
            (Some(pod), _) => Ok(Waiting::Over(Some(pod.object_name()))),
            (None, Some(refusal)) => Err(Failure::new(refusal)),
            (None, None) if self.keeper.is_wanted(&pool) => Ok(Waiting::For(None)),
            (None, None) => Ok(Waiting::Over(None)),
        };
        self.wait(deadline, look).await
    }

    /// Takes the pool's pod that is furthest along, or else makes one. No write is waited for if
    /// the pool has a pod.
    async fn claim(
        self: &Arc<Self>,
        launch: &Launch,
        shape: &PodShape<'_>,
        claim: &mut Claim<'_>,
        deadline: Instant,
    ) -> Result<ObjectName, Failure> {
        let metadata = manifest::claimed(&manifest::holding(launch, "".into()));
        let (name, exists) = self.take_pod(shape, &metadata);
        // If the start is dropped and the pod comes after its deletion, it is found unclaimed and goes.
        claim.pod = Some(name.clone());
        if !exists {
            self.make_pod(shape, &name, metadata, deadline).await?;
        }
        Ok(name)
    }

    /// Also says whether it exists. If the pool has none, this is a name for one.
    pub(super) fn take_pod(
        self: &Arc<Self>,
        shape: &PodShape<'_>,
        metadata: &Value,
    ) -> (ObjectName, bool) {
        let group = shape.group();
        let mut free = self.pods.free(&group).into_iter().filter(|pod| pod.failure().is_none());
        if let Some(pod) = free.find(|pod| self.pods.take(&pod.object_name())) {
            self.relabel(pod.clone(), metadata.clone());
            return (pod.object_name(), true);
        }
        let name = ObjectName::new(&group.namespace, &format!("{}-{}", group.name, suffix()));
        self.pods.take(&name);
        (name, false)
    }

    pub(super) async fn make_pod(
        &self,
        shape: &PodShape<'_>,
        name: &ObjectName,
        metadata: Value,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let key = self.settings.key_secret(&name.namespace).key;
        let has_key = || match self.keeper.refusal(&key) {
            _ if self.keeper.exists(&key) => Ok(Waiting::Over(())),
            Some(refusal) => Err(Failure::new(refusal)),
            None => Ok(Waiting::For(None)),
        };
        self.wait(deadline, has_key).await?;
        match self
            .store
            .api()
            .create("pods", &shape.bare_pod(&self.settings, &name.name, metadata))
            .await
        {
            // A start that was dropped has made it.
            Ok(_) | Err(Error::AlreadyExists) => {}
            Err(error) => return Err(Failure::new(format!("creating its pod {error}"))),
        }
        let seen = || Ok(self.pods.track(name).map_or(Waiting::For(None), |_| Waiting::Over(())));
        self.wait(deadline, seen).await
    }

    /// Tries until it holds, or the pod is gone.
    pub(super) fn relabel(self: &Arc<Self>, pod: Arc<Pod>, metadata: Value) {
        let cluster = self.clone();
        tokio::spawn(async move {
            sleep(RELABEL_DELAY).await;
            let (patch, mut complained) = (manifest::claim_patch(&pod, metadata), false);
            while let Err(error) = cluster.store.api().merge("pods", &patch).await
                && !matches!(error, Error::NotFound)
                && cluster.pods.track(&pod.object_name()).is_some()
            {
                if !std::mem::replace(&mut complained, true) {
                    tracing::warn!("cannot relabel pod {}: {error}; retrying", pod.name);
                }
                sleep(RETRY).await;
            }
        });
    }

    /// `None` if it goes away first.
    pub(super) async fn until_usable(
        &self,
        name: &ObjectName,
        deadline: Instant,
    ) -> Result<Option<Arc<Pod>>, Failure> {
        let look = || match self.pods.get(name).filter(|pod| !pod.deleting) {
            Some(pod) if !pod.is_usable() => pod
                .failure()
                .map_or(Ok(Waiting::For(pod.unscheduled.clone())), |why| Err(Failure::new(why))),
            found => Ok(Waiting::Over(found)),
        };
        self.wait(deadline, look).await
    }

    async fn load(&self, launch: &Launch, pod: &Pod, id: &InstanceId) -> Result<Loading, Failure> {
        let (Some(fetcher), Some(order)) =
            (self.fetcher(pod), self.settings.order(launch, id.clone()))
        else {
            return Ok(Loading::PodIsGone);
        };
        let tracked = self.pods.track(&pod.object_name());
        let loading = async {
            match fetcher.load(&order).await {
                Ok(offer) => Ok(Loading::Done(offer)),
                Err(CallError::Closed) => Ok(Loading::PodIsGone),
                Err(error @ CallError::Unreachable(_)) => {
                    sleep(DEATH_NOTICE).await;
                    Err(Failure::new(error))
                }
                Err(error) => Err(self.explain(pod, id, error).await),
            }
        };
        tokio::select! {
            biased;
            outcome = loading => outcome,
            cause = until_ended(tracked.clone(), pod.endings) => {
                let was_deleted = tracked.is_none_or(|pod| pod.borrow().deleting);
                let failure = Failure::new(format!("while it loaded the function, pod {} {cause}", pod.name));
                if was_deleted { Ok(Loading::PodIsGone) } else { Err(failure) }
            }
        }
    }
}

pub(super) fn suffix() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..10].into()
}
