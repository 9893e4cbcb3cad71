//! Admission: which instance a request may use, and how it waits when there is none.
//!
//! A [`Target`] is one function's state. Requests take [`Slot`]s from it without a lock; the
//! [`Broker`] keeps it in step with the executor.

mod broker;
mod instance;
pub(crate) mod link;
mod settings;
mod target;

use std::sync::Arc;

pub use broker::Broker;
use dashmap::DashMap;
use fissile_model::ObjectName;
pub use instance::Slot;
use parking_lot::Mutex;
pub(crate) use settings::{Settings, TimeLimits};
pub use target::{Denial, Target, Waiter};
use tokio::sync::Notify;

/// Every function's target. Routes hold theirs directly, so no request looks here.
#[derive(Default)]
pub struct Targets {
    all: DashMap<ObjectName, Arc<Target>>,
    alerts: Arc<Alerts>,
}

/// The targets that the broker should look at without delay.
#[derive(Default)]
struct Alerts {
    targets: Mutex<Vec<Arc<Target>>>,
    raised: Notify,
}

impl Targets {
    pub fn get(&self, function: &ObjectName) -> Arc<Target> {
        let new = || Arc::new(Target::new(function.clone(), self.alerts.clone()));
        self.all.entry(function.clone()).or_insert_with(new).clone()
    }

    /// Forgets the targets that no route, instance or request refers to.
    pub(crate) fn prune(&self) {
        self.all.retain(|_, target| Arc::strong_count(target) > 1);
    }
}
