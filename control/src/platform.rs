//! What the control service needs from the parts that build, run and route functions.

use std::sync::Arc;

use async_trait::async_trait;
use fissile_fetcher::build::{self, Job, Log, Output};
use fissile_link::{Failure, Warming};
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point, Progress, Rebuild, ServerInfo};
use fissile_model::validate::{Invalid, Problem};
use fissile_model::{BuilderShape, Environment, Function, HttpTrigger, Kind, ObjectName, Tally};
use fissile_store::{Error, Version};
use futures_util::stream::BoxStream;

/// Where this process stands among those that serve the API.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It runs the controllers.
    Leader,
    Follower,
    /// A reload has put another in its place.
    Replaced,
}

#[async_trait]
pub trait Platform: Send + Sync + 'static {
    fn info(&self) -> ServerInfo;

    fn standing(&self) -> Standing;

    /// Where another process that leads serves the API, if one is known.
    async fn leader(&self) -> Option<std::net::SocketAddr>;

    /// Refuses an environment that cannot run here, and warns of settings without effect here.
    async fn check_environment(&self, environment: &Environment) -> Result<Vec<Problem>, Invalid>;

    /// The same for a function.
    fn check_function(&self, function: &Function) -> Result<Vec<Problem>, Invalid>;

    /// Warns of a trigger's settings that have no effect here.
    fn check_trigger(&self, trigger: &HttpTrigger) -> Vec<Problem>;

    /// Why objects of a kind do nothing here, if that is so.
    fn lacks(&self, kind: Kind) -> Option<&'static str>;

    /// Does ahead of time whatever an image needs before its first instance can start.
    async fn install(
        &self,
        image: &str,
        progress: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<(), Failure>;

    /// Runs a build in one of a namespace's builders. Dropping the future ends it.
    async fn build(
        &self,
        namespace: &str,
        builder: &BuilderShape,
        job: &Job,
        log: Log<'_>,
    ) -> Result<Output, build::Error>;

    /// Loads a function as it is stored now. After success no new request sees older code.
    /// The outer error, as in the calls below, is that the executor is out of reach.
    async fn load(&self, order: Warming) -> Result<Result<(), Failure>, Failure>;

    async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure>;

    /// Up to `count` of a function's newest lines after sequence number `after`, oldest first.
    async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure>;

    /// For each function of a namespace, or of all.
    async fn figures(
        &self,
        namespace: Option<String>,
        range: Option<u32>,
    ) -> Result<Vec<Figures>, Failure>;

    /// The past of a function, or of all together. `range` is in seconds.
    async fn history(
        &self,
        function: Option<ObjectName>,
        range: Option<u32>,
    ) -> Result<Vec<Point>, Failure>;

    /// What weighted routes have served since the last call, if that was within seconds.
    async fn take_tallies(&self) -> Result<Vec<Tally>, Failure>;

    /// Resolves when requests are routed according to a write.
    async fn routed(&self, collection: &str, version: Version);
}

#[async_trait]
pub trait Builds: Send + Sync + 'static {
    /// The log of the build that is under way, or else of the last one, and then its outcome. If a
    /// newer source supersedes the build, it goes on with the next.
    fn follow(self: Arc<Self>, package: ObjectName) -> BoxStream<'static, Progress>;

    /// With `force`, it builds even if nothing has changed.
    async fn rebuild(&self, package: &ObjectName, force: bool) -> Result<Rebuild, Error>;
}
