//! Admission: which instance a request may use, and how it waits when there is none.
//!
//! A [`Target`] is one function's state. Requests take [`Slot`]s from it without a lock; the
//! [`Broker`] keeps it in step with the executor.

mod broker;
mod instance;
pub(crate) mod link;
pub(crate) mod peers;
mod settings;
mod tally;
mod target;
mod uploads;
mod upstream;

use std::sync::Arc;

pub use broker::Broker;
use dashmap::DashMap;
use fissile_model::ObjectName;
use fissile_model::link::Pulse;
pub use instance::Slot;
use parking_lot::Mutex;
pub use peers::Lender;
pub(crate) use settings::{Settings, TimeLimits};
pub(crate) use tally::{Counter, Tallies};
pub use target::{Denial, Target, Waiter};
use tokio::sync::Notify;
pub(crate) use uploads::{STALL, Upload};
pub(crate) use upstream::{Upstream, Visit};

/// Every function's target. Routes hold theirs directly, so no request looks here.
#[derive(Default)]
pub struct Targets {
    all: DashMap<ObjectName, Arc<Target>>,
    alerts: Arc<Alerts>,
    pub(crate) tallies: Tallies,
}

/// The targets that the broker should look at without delay.
#[derive(Default)]
struct Alerts {
    targets: Mutex<Vec<Arc<Target>>>,
    raised: Notify,
    /// Those that the next pulse tells of. They are no reason to wake.
    called: Mutex<Vec<Arc<Target>>>,
}

impl Targets {
    pub fn get(&self, function: &ObjectName) -> Arc<Target> {
        let new = || Arc::new(Target::new(function.clone(), self.alerts.clone()));
        self.all.entry(function.clone()).or_insert_with(new).clone()
    }

    pub(crate) fn exists(&self, function: &ObjectName) -> bool {
        self.all.get(function).is_some_and(|target| target.settings.load().is_some())
    }

    /// The functions that exist and have had a request.
    pub(crate) fn called(&self) -> Vec<Arc<Target>> {
        let is_called = |it: &Target| it.timings.get().is_some() && it.settings.load().is_some();
        self.all.iter().filter(|target| is_called(target)).map(|target| target.clone()).collect()
    }

    fn has_pulses(&self) -> bool {
        !self.alerts.called.lock().is_empty()
    }

    fn take_pulses(&self) -> Vec<Pulse> {
        let called = std::mem::take(&mut *self.alerts.called.lock());
        called.iter().map(|target| target.timings().pulse(&target.name)).collect()
    }

    /// Forgets the targets that no route, instance or request refers to.
    pub(crate) fn prune(&self) {
        self.all.retain(|_, target| Arc::strong_count(target) > 1);
    }
}
