//! Admission: which instance a request may use, and how it waits when there is none.
//!
//! A [`Target`] is one function's state. Requests take [`Slot`]s from it without a lock; the
//! [`Broker`] keeps it in step with the executor.

mod ahead;
mod attempt;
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

pub use ahead::{Ahead, Turn};
pub(crate) use attempt::Attempt;
pub use attempt::may_resend;
pub use broker::Broker;
use dashmap::DashMap;
use fissile_link::CallStats;
use fissile_model::ObjectName;
pub use instance::Slot;
use parking_lot::Mutex;
pub use peers::Lender;
pub(crate) use settings::{Settings, TimeLimits};
pub(crate) use tally::{Counter, Tallies};
pub use target::{Target, Waiter};
use tokio::sync::Notify;
pub(crate) use uploads::{STALL, Upload};
pub(crate) use upstream::{EndpointSlot, Upstream};

pub use crate::message::Denial;
use crate::metrics::WeakMap;

/// Every function's target. Routes hold theirs directly, so no request looks here.
#[derive(Default)]
pub struct Targets {
    all: DashMap<ObjectName, Arc<Target>>,
    alerts: Arc<Alerts>,
    pub(crate) tallies: Tallies,
    /// By Service and port.
    pub(crate) upstreams: WeakMap<(ObjectName, String), Upstream>,
}

/// The targets that the broker should look at without delay.
#[derive(Default)]
struct Alerts {
    targets: Mutex<Vec<Arc<Target>>>,
    raised: Notify,
    /// Those with calls that the executor has not been told of. They are no reason to wake.
    called: Mutex<Vec<Arc<Target>>>,
}

impl Targets {
    pub fn get(&self, function: &ObjectName) -> Arc<Target> {
        let new = || Arc::new(Target::new(function.clone(), self.alerts.clone()));
        self.all.entry(function.clone()).or_insert_with(new).clone()
    }

    pub(crate) fn is_measured(&self, function: &ObjectName) -> bool {
        self.all.get(function).is_some_and(|target| target.is_measured())
    }

    /// The functions that exist and have had a request.
    pub(crate) fn called(&self) -> Vec<Arc<Target>> {
        let is_called = |it: &Target| it.timings.get().is_some() && it.is_measured();
        self.all.iter().filter(|target| is_called(target)).map(|target| target.clone()).collect()
    }

    fn has_stats(&self) -> bool {
        !self.alerts.called.lock().is_empty()
    }

    fn take_stats(&self) -> Vec<CallStats> {
        let called = std::mem::take(&mut *self.alerts.called.lock());
        called.iter().map(|target| target.timings().stats(&target.name)).collect()
    }

    /// Forgets a target, unless a route, an instance or a request refers to it.
    pub(crate) fn forget(&self, function: &ObjectName) {
        self.all.remove_if(function, |_, target| Arc::strong_count(target) == 1);
    }

    /// The same for all.
    pub(crate) fn prune(&self) {
        self.upstreams.prune();
        self.all.retain(|_, target| Arc::strong_count(target) > 1);
    }
}
