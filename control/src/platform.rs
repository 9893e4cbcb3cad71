//! What the control service needs from the parts that run and route functions.

use async_trait::async_trait;
use fissile_model::link::Failure;
use fissile_model::report::{InstanceInfo, LogLine, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Environment, Function, ObjectName};
use fissile_store::Version;

#[async_trait]
pub trait Platform: Send + Sync + 'static {
    fn info(&self) -> ServerInfo;

    /// Refuses an environment that cannot run here, and warns of settings without effect here.
    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid>;

    /// The same for a function.
    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid>;

    /// Does ahead of time whatever an image needs before its first instance can start.
    async fn install(
        &self,
        image: &str,
        progress: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<(), Failure>;

    /// Loads a function as it is stored now. After success no new request sees older code.
    /// The outer error, as in the next two calls, is that the executor is out of reach.
    async fn load(&self, function: ObjectName) -> Result<Result<(), Failure>, Failure>;

    async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure>;

    /// Up to `count` of a function's newest lines after sequence number `after`, oldest first.
    async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure>;

    /// Resolves when requests are routed according to a write.
    async fn routed(&self, collection: &str, version: Version);
}
