//! Where instances run. The executor decides how many; a back end knows how to make one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fissile_link::{Endpoint, Failure, InstanceId};
use fissile_model::report::{InstanceInfo, LogLine};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, Environment, ExecutionStrategy, Function, ObjectMeta, ObjectName, Revision,
    RevisionId, RuntimeShape, Slots,
};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};

use crate::scheduler::ProcessorUse;

/// What can run in a place. These checks come on top of the validator's.
#[async_trait]
pub trait Checks: Send + Sync + 'static {
    /// Refuses an environment that cannot run here, and warns of settings without effect here.
    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid>;

    /// The same for a function.
    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid>;
}

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Whether instances are pods. Pod settings are then part of a revision, and newdeploy and
    /// container functions are Deployments.
    fn has_pods(&self) -> bool;

    /// Keeps an environment's warm pool at a size and shape; `None` removes it.
    fn set_pool(&self, environment: &ObjectName, pool: Option<Pool>);

    /// Keeps an environment's builder, where that is something that runs; `None` removes it.
    fn set_builder(&self, _environment: &ObjectName, _builder: Option<BuilderShape>) {}

    /// Where a builder of this name takes jobs, once it does. The error says why it will not.
    fn builder(&self, _group: &ObjectName) -> Result<Option<SocketAddr>, Failure> {
        Ok(None)
    }

    /// Keeps whatever a function or a version has even without an instance; `None` if that is nothing.
    /// `_uid` is the function's.
    fn keep(&self, _callee: &ObjectName, _uid: &str, _standing: Option<Standing>) {}

    /// The instances that wait in pools.
    fn warm(&self) -> Vec<InstanceInfo>;

    /// The instances that an earlier executor left running.
    async fn adopt(&self) -> Vec<Adopted>;

    /// The instances that come without a start, because an autoscaler has added them.
    fn arrivals(&self) -> BoxStream<'static, Adopted> {
        Box::pin(stream::empty())
    }

    /// Returns once the instance serves the revision. Dropping the future undoes the start.
    async fn start(&self, launch: Launch) -> Result<Running, Failure>;

    /// How these instances have used the processor since they were last asked about, where that can
    /// be measured.
    fn processor_use(&self, _instances: &[InstanceId]) -> Option<ProcessorUse> {
        None
    }

    /// What the author of an instance's function should be told, such as that it writes files that will be lost.
    async fn inspect(&self, instance: &InstanceId) -> Option<String>;

    /// Whether it cannot make further instances just now, as without the API server.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// Ends an instance that routers no longer use.
    async fn stop(&self, instance: &InstanceId);

    /// Up to `count` of a function's newest lines after sequence number `after`, oldest first.
    /// None where they are in a store that the control service reads by itself.
    async fn logs(&self, _function: &ObjectName, _after: u64, _count: usize) -> Vec<LogLine> {
        Vec::new()
    }

    /// Adds a line of the platform's own to a function's log.
    fn note(&self, callee: &ObjectName, text: &str);

    /// The functions whose lines the executor had no room to keep, with how many.
    fn dropped_lines(&self) -> std::collections::HashMap<ObjectName, u64>;

    /// Drops what is kept for a function or a version that was deleted.
    fn forget(&self, callee: &ObjectName);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub shape: RuntimeShape,
    pub size: u32,
}

pub struct Launch {
    pub function: ObjectMeta,
    /// Of the function, unless it is for that as it is now.
    pub version: Option<String>,
    pub revision: Arc<Revision>,
    /// How long the instance may take to end once it is told to.
    pub grace: Duration,
    /// How long the start may take. It is dropped then, unless it has failed with a better cause.
    pub patience: Duration,
    pub strategy: ExecutionStrategy,
}

impl Launch {
    pub fn callee(&self) -> ObjectName {
        let function = self.function.object_name();
        self.version.iter().fold(function, |function, version| function.qualified(version))
    }
}

/// The revision that a function's next instance would load.
pub struct Standing {
    pub launch: Launch,
    /// It has loaded before.
    pub good: bool,
}

pub struct Running {
    pub id: InstanceId,
    pub endpoint: Endpoint,
    pub pid: Option<u32>,
    /// Resolves to the cause when the instance ends, for whatever reason.
    pub exit: BoxFuture<'static, String>,
    /// Resolves if someone else has begun to end it, and it should be drained.
    pub leaving: BoxFuture<'static, ()>,
}

/// The most of an instance's slots that each router can be using.
pub type Holders = Vec<(fissile_link::RouterId, u32)>;

pub struct Adopted {
    pub function: ObjectName,
    pub revision: RevisionId,
    pub slots: Slots,
    pub running: Running,
    /// `None` if that is not known, and so the routers have to account for every slot.
    pub holders: Option<Holders>,
}

/// An instance that one executor leaves to the next.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    pub function: ObjectName,
    pub id: InstanceId,
    pub revision: RevisionId,
    pub slots: Slots,
    /// It only finishes the requests that it has.
    pub is_leaving: bool,
    pub holders: Holders,
}
