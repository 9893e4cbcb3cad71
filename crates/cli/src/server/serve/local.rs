//! The control service's view of an executor and a router in the same process.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fissile_control::{Platform, Standing};
use fissile_executor::{Checks, Executor, Remote};
use fissile_fetcher::build::{self, Job, Log, Output};
use fissile_link::{Failure, Warming};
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
    executor: Executor,
    backend: Arc<ProcessBackend>,
    router: fissile_router::Progress,
    /// The generation that has taken this one's place, and its executor.
    successor: OnceLock<(SocketAddr, Option<Remote>)>,
}

impl Local {
    pub fn new(
        info: ServerInfo,
        executor: Executor,
        backend: Arc<ProcessBackend>,
        router: fissile_router::Progress,
    ) -> Self {
        Self { info, executor, backend, router, successor: OnceLock::new() }
    }

    pub fn give_way_to(&self, control: SocketAddr, token: &str) {
        self.successor
            .get_or_init(|| (control, Remote::new(format!("http://{control}"), token.into()).ok()));
    }

    /// A request that was under way during a reload has its answer from the new executor.
    fn next_executor(&self) -> Option<&Remote> {
        self.successor.get()?.1.as_ref()
    }
}

#[async_trait]
impl Platform for Local {
    fn info(&self) -> ServerInfo {
        self.info.clone()
    }

    fn standing(&self) -> Standing {
        self.successor.get().map_or(Standing::Leader, |_| Standing::Replaced)
    }

    async fn leader(&self) -> Option<SocketAddr> {
        self.successor.get().map(|(control, _)| *control)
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

    async fn load(&self, order: Warming) -> Result<Result<(), Failure>, Failure> {
        let own = self.executor.load(order.clone()).await;
        let Some(next) = self.next_executor() else { return Ok(own) };
        next.load(&order).await
    }

    async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure> {
        let own = self.executor.instances().await;
        let Some(next) = self.next_executor() else { return Ok(own) };
        next.instances().await
    }

    async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure> {
        Ok(self.executor.logs(function, after, count).await)
    }

    async fn figures(
        &self,
        namespace: Option<String>,
        range: Option<u32>,
    ) -> Result<Vec<Figures>, Failure> {
        let own = self.executor.figures(namespace.clone(), range).await;
        let Some(next) = self.next_executor() else { return Ok(own) };
        next.figures(namespace, range).await
    }

    async fn history(
        &self,
        function: Option<ObjectName>,
        range: Option<u32>,
    ) -> Result<Vec<Point>, Failure> {
        let own = self.executor.history(function.clone(), range).await;
        let Some(next) = self.next_executor() else { return Ok(own) };
        next.history(function, range).await
    }

    async fn take_tallies(&self) -> Result<Vec<Tally>, Failure> {
        Ok(self.executor.take_tallies().await)
    }

    async fn routed(&self, collection: &str, version: Version) {
        self.router.clone().reached(collection, version).await;
        if fissile_model::kinds::RELEASES.contains(&collection) {
            self.executor.routed(collection.into(), version).await;
        }
    }
}
