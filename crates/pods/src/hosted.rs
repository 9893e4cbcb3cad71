//! A poolmgr cold start where a pod has several instances: find it a place, and have that pod's
//! fetcher start a process.

use std::sync::Arc;
use std::time::Duration;

use fissile_executor::{Launch, Running};
use fissile_fetcher::pod::{CallError, Listener};
use fissile_link::{Failure, InstanceId};
use fissile_model::ObjectName;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::Cluster;
use super::instance::{Placement, until_ended};
use super::manifest::{self, GROUP, PodShape};
use super::pods::Pod;
use super::pooled::{ALL_CLOSED, DEATH_NOTICE, MOST_PODS, suffix};
use super::state::Identity;

/// Between two tries to hear of an instance's end from a fetcher that does not answer.
const PAUSE: Duration = Duration::from_secs(1);

/// A pod that has instances, or is about to.
pub(super) struct Host {
    group: ObjectName,
    /// The instances, with those that start or stop.
    taken: u32,
    is_closed: bool,
    /// Set once the pod exists.
    made: Arc<OnceCell<()>>,
}

/// A place that is given back unless its start succeeds.
struct Place<'a> {
    cluster: &'a Arc<Cluster>,
    function: &'a Identity,
    pod: ObjectName,
    instance: Option<InstanceId>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(instance) = self.instance.take() else { return };
        let (cluster, function, pod) =
            (self.cluster.clone(), self.function.clone(), self.pod.clone());
        tokio::spawn(async move {
            cluster.keep_log(&function, &pod, &instance).await;
            cluster.vacate(&pod, &instance).await;
        });
    }
}

impl Cluster {
    pub(super) async fn start_hosted(
        self: &Arc<Self>,
        launch: &Launch,
        shape: &PodShape<'_>,
        places: u32,
        deadline: Instant,
    ) -> Result<Running, Failure> {
        let (function, runtime) = (Identity::from(launch), shape.runtime);
        let metadata =
            manifest::claimed_as_host(&runtime.environment, &runtime.pod.environment_uid);
        for _ in 0..MOST_PODS {
            let (name, made) = self.find_place(shape, places, &metadata);
            let id: InstanceId = format!("{}.{}", name.name, suffix()).into();
            let mut place = Place {
                cluster: self,
                function: &function,
                pod: name.clone(),
                instance: Some(id.clone()),
            };
            made.get_or_try_init(|| self.make_pod(shape, &name, metadata.clone(), deadline))
                .await?;
            if let Some(pod) = self.until_usable(&name, deadline).await?
                && let Some(Listener { port, offer }) =
                    self.start_process(launch, &pod, &id).await?
            {
                place.instance = None;
                return Ok(self.register(id, &function, &pod, Placement::Hosted(port), offer));
            }
            self.state.lock().hosts.entry(name).and_modify(|host| host.is_closed = true);
        }
        Err(Failure::new(ALL_CLOSED))
    }

    /// In the fullest pod that has one, so that the others can empty; or else in another pod.
    fn find_place(
        self: &Arc<Self>,
        shape: &PodShape<'_>,
        places: u32,
        metadata: &serde_json::Value,
    ) -> (ObjectName, Arc<OnceCell<()>>) {
        let (group, hosts) = (shape.group(), &mut self.state.lock().hosts);
        let open = hosts
            .iter_mut()
            .filter(|(_, host)| host.group == group && host.taken < places && !host.is_closed);
        let rated = open.filter_map(|(name, host)| {
            let is_usable = match self.pods.get(name) {
                Some(pod) if pod.deleting || pod.is_spoiled() || pod.failure().is_some() => {
                    return None;
                }
                None if host.made.initialized() => return None,
                pod => pod.is_some_and(|it| it.is_usable()),
            };
            Some(((is_usable, host.taken), name, host))
        });
        if let Some((_, name, host)) = rated.max_by_key(|(rating, ..)| *rating) {
            host.taken += 1;
            return (name.clone(), host.made.clone());
        }
        let (name, exists) = self.take_pod(shape, metadata);
        let made = Arc::new(OnceCell::new_with(exists.then_some(())));
        hosts.insert(name.clone(), Host { group, taken: 1, is_closed: false, made: made.clone() });
        (name, made)
    }

    /// `None` if the pod is not to be had after all.
    async fn start_process(
        &self,
        launch: &Launch,
        pod: &Pod,
        id: &InstanceId,
    ) -> Result<Option<Listener>, Failure> {
        let (Some(fetcher), Some(order)) =
            (self.fetcher(pod), self.settings.order(launch, id.clone()))
        else {
            return Ok(None);
        };
        let starting = async {
            match fetcher.start(&order).await {
                Ok(listener) => Ok(Some(listener)),
                Err(CallError::Closed) => Ok(None),
                Err(CallError::Unreachable(_)) => {
                    sleep(DEATH_NOTICE).await;
                    Ok(None)
                }
                Err(error) => Err(self.explain(pod, id, error).await),
            }
        };
        let tracked = self.pods.track(&pod.object_name());
        tokio::select! {
            biased;
            outcome = starting => outcome,
            cause = until_ended(tracked.clone(), pod.endings) => match tracked {
                Some(now) if !now.borrow().deleting && !now.borrow().struck => {
                    Err(Failure::new(format!("while it loaded the function, pod {} {cause}", pod.name)))
                }
                _ => Ok(None),
            },
        }
    }

    /// For a pod that an earlier executor has filled.
    pub(super) fn adopt_host(self: &Arc<Self>, pod: &Arc<Pod>, taken: u32, is_closed: bool) {
        if self.pods.take(&pod.object_name()) && pod.label("managed") == "true" {
            self.relabel(
                pod.clone(),
                manifest::claimed_as_host(
                    pod.label("environmentName"),
                    pod.label("environmentUid"),
                ),
            );
        }
        let (group, made) = (
            ObjectName::new(&pod.namespace, pod.label(GROUP)),
            OnceCell::new_with(Some(())).into(),
        );
        self.state.lock().hosts.insert(pod.object_name(), Host { group, taken, is_closed, made });
    }

    /// Resolves to the cause. The end of its whole pod is learnt elsewhere.
    pub(super) async fn until_process_ends(&self, pod: &Pod, instance: &InstanceId) -> String {
        loop {
            if let Some(fetcher) = self.fetcher(pod)
                && let Ok(cause) = fetcher.end(instance).await
            {
                return cause;
            }
            sleep(PAUSE).await;
        }
    }

    /// Stops an instance's process, and deletes the pod if that was its last.
    pub(super) async fn vacate(&self, pod: &ObjectName, instance: &InstanceId) {
        self.release(pod, Some(instance)).await;
        let is_empty = {
            let hosts = &mut self.state.lock().hosts;
            hosts.entry(pod.clone()).and_modify(|host| host.taken -= 1);
            hosts.get(pod).is_some_and(|host| host.taken == 0) && hosts.remove(pod).is_some()
        };
        if is_empty {
            self.discard(pod).await;
        }
    }
}
