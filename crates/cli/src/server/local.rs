//! The control service's view of an executor and a router in the same process.

use std::sync::Arc;

use async_trait::async_trait;
use fissile_control::Platform;
use fissile_executor::{Checks, Executor};
use fissile_fetcher::build::{self, Job, Log, Output};
use fissile_link::Failure;
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{
    BuilderShape, Environment, Function, HttpTrigger, Kind, ObjectName, Resource, Tally,
    WatchTrigger,
};
use fissile_processes::ProcessBackend;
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

    fn check_trigger(&self, trigger: &HttpTrigger) -> Vec<Problem> {
        let field =
            if trigger.spec.createingress { "spec.createingress" } else { "spec.routeConfig" };
        let message = "has no effect on one machine, where the router itself is the way in";
        Vec::from_iter(trigger.exposure("").map(|_| Problem::new(field, message)))
    }

    fn lacks(&self, kind: Kind) -> Option<&'static str> {
        (kind == WatchTrigger::KIND).then_some(WatchTrigger::NEEDS_A_CLUSTER)
    }

    async fn install(
        &self,
        image: &str,
        progress: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<(), Failure> {
        self.backend.install(image, progress).await
    }

    async fn build(
        &self,
        namespace: &str,
        builder: &BuilderShape,
        job: &Job,
        log: Log<'_>,
    ) -> Result<Output, build::Error> {
        self.backend.build(namespace, builder, job, log).await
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

    async fn figures(&self, namespace: Option<String>) -> Result<Vec<Figures>, Failure> {
        Ok(self.executor.figures(namespace).await)
    }

    async fn history(&self, function: Option<ObjectName>) -> Result<Vec<Point>, Failure> {
        Ok(self.executor.history(function).await)
    }

    async fn take_tallies(&self) -> Result<Vec<Tally>, Failure> {
        Ok(self.executor.take_tallies().await)
    }

    async fn routed(&self, collection: &str, version: Version) {
        self.router.clone().reached(collection, version).await;
    }
}
