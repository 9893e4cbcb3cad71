//! The control service's view of an executor and a router in the same process.

use std::sync::Arc;

use async_trait::async_trait;
use fissile_control::Platform;
use fissile_executor::process::ProcessBackend;
use fissile_executor::{Checks, Executor};
use fissile_model::link::Failure;
use fissile_model::report::{InstanceInfo, LogLine, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{Environment, Function, ObjectName};
use fissile_store::Version;

pub struct Local {
    pub info: ServerInfo,
    pub executor: Executor,
    pub backend: Arc<ProcessBackend>,
    pub router: fissile_router::Progress,
}

#[async_trait]
impl Platform for Local {
    fn info(&self) -> ServerInfo {
        self.info.clone()
    }

    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid> {
        self.backend.check_environment(environment).await
    }

    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid> {
        self.backend.check_function(function)
    }

    async fn install(
        &self,
        image: &str,
        progress: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<(), Failure> {
        self.backend.install(image, progress).await
    }

    async fn load(&self, function: ObjectName) -> Result<Result<(), Failure>, Failure> {
        Ok(self.executor.load(function).await)
    }

    async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure> {
        Ok(self.executor.instances().await)
    }

    async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure> {
        Ok(self.executor.logs(function, after, count).await)
    }

    async fn routed(&self, collection: &str, version: Version) {
        self.router.clone().reached(collection, version).await;
    }
}
