//! Builders' Deployments, which have a pod only while they have had a build lately.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::{BuilderShape, ObjectName};
use tokio::time::Instant;

use super::Cluster;
use super::manifest::{self, builder_group};

const LOOK: Duration = Duration::from_secs(1);
/// The pod of a builder that has just been stopped may still look usable.
const STOPPING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Builders {
    /// By environment.
    all: HashMap<ObjectName, Builder>,
    /// What is set before that was there under an earlier executor.
    is_watched: bool,
}

struct Builder {
    shape: BuilderShape,
    group: ObjectName,
    used: Instant,
    stopped: Option<Instant>,
}

impl Cluster {
    fn want_builder(
        &self,
        environment: &ObjectName,
        shape: &BuilderShape,
        replicas: std::ops::RangeInclusive<u32>,
    ) {
        let objects = manifest::builder(&self.settings, &environment.namespace, shape, replicas);
        self.keeper.want(("builder", environment.clone()), objects);
    }

    pub(super) fn set_builder(&self, environment: &ObjectName, shape: Option<BuilderShape>) {
        let mut builders = self.builders.lock();
        let Some(shape) = shape else {
            builders.all.remove(environment);
            return self.keeper.want(("builder", environment.clone()), Vec::new());
        };
        if builders.all.get(environment).is_none_or(|known| known.shape != shape) {
            // A restart of the executor wakes none.
            let least = (builders.is_watched || self.settings.builder_idle.is_zero()).into();
            self.want_builder(environment, &shape, least..=1);
            let group = builder_group(&environment.namespace, &shape);
            builders.all.insert(
                environment.clone(),
                Builder { shape, group, used: Instant::now(), stopped: None },
            );
        }
    }

    /// Starts it if need be, and says whether the pods that it has can be trusted to stay.
    pub(super) fn use_builder(&self, group: &ObjectName) -> bool {
        let mut builders = self.builders.lock();
        let Some((environment, builder)) =
            builders.all.iter_mut().find(|(_, it)| it.group == *group)
        else {
            return true;
        };
        builder.used = Instant::now();
        builder.stopped.take_if(|at| at.elapsed() >= STOPPING);
        if builder.stopped.is_none() {
            self.want_builder(environment, &builder.shape, 1..=1);
        }
        builder.stopped.is_none()
    }

    pub(super) async fn stop_idle_builders(self: Arc<Self>) {
        self.builders.lock().is_watched = true;
        let idle = self.settings.builder_idle;
        while !idle.is_zero() {
            tokio::time::sleep(LOOK).await;
            for (environment, builder) in &mut self.builders.lock().all {
                if builder.stopped.is_none() && builder.used.elapsed() >= idle.max(STOPPING) {
                    builder.stopped = Some(Instant::now());
                    self.want_builder(environment, &builder.shape, 0..=0);
                }
            }
        }
    }
}
