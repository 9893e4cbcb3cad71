//! Takes over the pods that an earlier executor left, and from then on looks after every pod that
//! no instance is in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::pod::{CallError, Holding, Holdings};
use fissile_model::ObjectName;
use fissile_reconcile::follow;
use fissile_reconcile::vital;
use futures_util::{StreamExt, stream};

use super::Cluster;
use super::deployed::{Candidate, deployed_for};
use super::instance::Placement;
use super::manifest::{BUILD_MANAGER, claimed};
use super::pods::Pod;
use super::state::Identity;
use fissile_executor::Adopted;

const PODS_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_millis(500);
/// A pod that is ready, and yet does not answer for this long, is of no use.
const PATIENCE: Duration = Duration::from_secs(300);
const CLOSED: Holdings =
    Holdings { loaded: Vec::new(), closed: true, offer: None, listeners: BTreeMap::new() };

impl Cluster {
    pub(super) async fn adopt(self: &Arc<Self>) -> Vec<Adopted> {
        let mut changes = follow(Arc::new(self.store.clone()), "pods");
        let found =
            changes.next().await.map(|listing| self.pods.apply(listing)).unwrap_or_default();
        let greetings = stream::iter(found.clone()).map(|pod| self.clone().greet(pod));
        let adopted = greetings.buffer_unordered(PODS_AT_ONCE).concat().await;
        found.iter().for_each(|pod| self.look_after(pod));
        let cluster = self.clone();
        vital::spawn(
            "the watch of pods",
            changes.for_each(move |change| {
                cluster.pods.apply(change).iter().for_each(|pod| cluster.look_after(pod));
                std::future::ready(())
            }),
        );
        self.keeper.start().await;
        vital::spawn("the watch for idle builders", self.clone().stop_idle_builders());
        adopted
    }

    /// Labels may lag behind a claim, so even a pod in a pool is asked what it holds.
    async fn greet(self: Arc<Self>, pod: Arc<Pod>) -> Vec<Adopted> {
        if !pod.can_serve() || pod.label("owner") == BUILD_MANAGER && !pod.has_fetcher {
            return Vec::new();
        }
        let holdings = self.holdings(&pod).await;
        if let Some(candidate) = Candidate::take(&self, &pod) {
            if holdings.is_some() {
                return candidate.decide(holdings).into_iter().collect();
            }
            candidate.arrive();
            return Vec::new();
        }
        let Some(holdings) = holdings else {
            self.pods.take(&pod.object_name());
            tokio::spawn(self.greet_later(pod));
            return Vec::new();
        };
        self.take_loaded(&pod, holdings)
    }

    /// Asks until its fetcher answers. `None` if the pod goes first, or stays silent for too long.
    pub(super) async fn await_holdings(&self, name: &ObjectName) -> Option<Holdings> {
        let asking = async {
            while let Some(pod) = self.pods.get(name).filter(|it| !it.deleting && !it.is_spoiled())
            {
                match self.holdings(&pod).await {
                    None => tokio::time::sleep(PAUSE).await,
                    answer => return answer,
                }
            }
            None
        };
        tokio::time::timeout(PATIENCE, asking).await.ok().flatten()
    }

    /// Its silence may be the network's, or a busy node's. Nobody else has the pod meanwhile.
    async fn greet_later(self: Arc<Self>, pod: Arc<Pod>) {
        let name = pod.object_name();
        let holdings = self.await_holdings(&name).await;
        self.pods.forget(&name);
        let Some(pod) = self.pods.get(&name) else { return };
        for arrival in self.take_loaded(&pod, holdings.unwrap_or(CLOSED)) {
            let _ = self.arrivals.send(arrival);
        }
        self.look_after(&pod);
    }

    fn take_loaded(self: &Arc<Self>, pod: &Arc<Pod>, holdings: Holdings) -> Vec<Adopted> {
        let Holdings { mut loaded, closed, offer, listeners } = holdings;
        loaded.retain(|holding| holding.function.namespace == pod.namespace);
        if loaded.is_empty() && closed {
            self.drop_pod(pod);
        } else if pod.is_host && !loaded.is_empty() {
            self.adopt_host(pod, loaded.len() as u32, closed);
        }
        let adopt = |holding: Holding| {
            let is_own = *holding.instance == pod.name;
            if is_own && self.pods.take(&pod.object_name()) && pod.label("managed") == "true" {
                self.relabel(pod.clone(), claimed(&holding));
            }
            let Holding { instance, function, function_uid, revision, slots } = holding;
            let identity = Identity { name: function.clone(), uid: function_uid };
            let (placement, offer) = match listeners.get(&instance) {
                Some(listener) => (Placement::Hosted(listener.port), &listener.offer),
                None => (if is_own { Placement::Own } else { Placement::Shared }, &offer),
            };
            Adopted {
                holders: None,
                running: self.register(instance, &identity, pod, placement, offer.clone()),
                function,
                revision,
                slots,
            }
        };
        loaded.into_iter().map(adopt).collect()
    }

    /// `None` if it does not answer.
    async fn holdings(&self, pod: &Pod) -> Option<Holdings> {
        let Some(fetcher) = self.fetcher(pod) else { return Some(CLOSED) };
        match fetcher.holdings().await {
            Err(CallError::Unreachable(_)) => None,
            outcome => Some(outcome.unwrap_or(CLOSED)),
        }
    }

    fn look_after(self: &Arc<Self>, pod: &Pod) {
        self.probe_while_stranded(pod);
        if self.pods.is_taken(pod) {
            return;
        }
        let name = pod.object_name();
        if pod.deleting {
            // A shared pod waits for its instances, each of which is released when it has drained.
            let is_home = self.state.lock().instances.values().any(|instance| instance.pod == name);
            // Any other gets a short grace period: a runtime that is still starting ignores SIGTERM.
            if !is_home {
                self.drop_pod(pod);
            }
        } else if pod.label("managed") == "false" || (pod.is_spoiled() && pod.is_ready()) {
            // One that keeps failing is left to the kubelet, which slows its restarts down.
            self.drop_pod(pod);
        } else if let Some((holding, group)) = deployed_for(pod) {
            self.announce(&holding.function, &group);
        }
    }

    /// Deletes a pod, unless a start or an instance has it.
    pub(super) fn drop_pod(self: &Arc<Self>, pod: &Pod) {
        if self.pods.take(&pod.object_name()) {
            self.discard_soon(pod.object_name(), None);
        }
    }
}
