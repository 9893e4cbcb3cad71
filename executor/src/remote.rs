//! The executor as a control service in another process reaches it.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::routing::post;
use fissile_fetcher::{plain_client, root_cause};
use fissile_link::{Failure, Warming};
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point};
use fissile_model::{ObjectName, Tally};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::Executor;

const LOAD: &str = "/v2/executor/load";
const ROUTED: &str = "/v2/executor/routed";
const INSTANCES: &str = "/v2/executor/instances";
const LOGS: &str = "/v2/executor/logs";
const TALLIES: &str = "/v2/executor/tallies";
const FIGURES: &str = "/v2/executor/figures";
const HISTORY: &str = "/v2/executor/history";
const BUILDER: &str = "/v2/executor/builder";
const BUILDER_POLL: Duration = Duration::from_millis(200);
/// Long enough for another executor to take over.
const PATIENCE: Duration = Duration::from_secs(25);
const CONNECTING: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn routes(executor: Executor) -> axum::Router {
    let load = async |State(executor): State<Executor>, Json(function)| {
        Json(executor.load(function).await)
    };
    let instances = async |State(executor): State<Executor>| Json(executor.instances().await);
    let logs = async |State(executor): State<Executor>, Json((function, after, count))| {
        Json(executor.logs(&function, after, count).await)
    };
    let builder =
        async |State(executor): State<Executor>, Json(group)| Json(executor.builder(&group));
    let routes = axum::Router::new().route(LOAD, post(load)).route(INSTANCES, post(instances));
    let tallies = async |State(executor): State<Executor>| Json(executor.take_tallies().await);
    let figures = async |State(executor): State<Executor>, Json((of, range))| {
        Json(executor.figures(of, range).await)
    };
    let history = async |State(executor): State<Executor>, Json((of, range))| {
        Json(executor.history(of, range).await)
    };
    let routed = async |State(executor): State<Executor>, Json((collection, version))| {
        executor.routed(collection, version).await;
        Json(())
    };
    routes
        .route(ROUTED, post(routed))
        .route(FIGURES, post(figures))
        .route(HISTORY, post(history))
        .route(TALLIES, post(tallies))
        .route(LOGS, post(logs))
        .route(BUILDER, post(builder))
        .with_state(executor)
}

/// Each call is that of [`Executor`] with the same name, and fails if no executor answers.
pub struct Remote {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Remote {
    pub fn new(url: String, token: String) -> reqwest::Result<Self> {
        Ok(Self { http: plain_client().connect_timeout(CONNECTING).build()?, url, token })
    }

    pub async fn load(&self, order: &Warming) -> Result<Result<(), Failure>, Failure> {
        let mut outcome: Result<(), Failure> = self.call(LOAD, order).await?;
        // It is the next executor's to finish.
        while outcome == Err(Executor::stopping()) {
            tokio::time::sleep(PAUSE).await;
            outcome = self.call(LOAD, order).await?;
        }
        Ok(outcome)
    }

    pub async fn routed(&self, collection: &str, version: u64) -> Result<(), Failure> {
        self.call(ROUTED, &(collection, version)).await
    }

    pub async fn instances(&self) -> Result<Vec<InstanceInfo>, Failure> {
        self.call(INSTANCES, &()).await
    }

    pub async fn logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Result<Vec<LogLine>, Failure> {
        self.call(LOGS, &(function, after, count)).await
    }

    pub async fn figures(
        &self,
        namespace: Option<String>,
        range: Option<u32>,
    ) -> Result<Vec<Figures>, Failure> {
        self.call(FIGURES, &(namespace, range)).await
    }

    pub async fn history(
        &self,
        function: Option<ObjectName>,
        range: Option<u32>,
    ) -> Result<Vec<Point>, Failure> {
        self.call(HISTORY, &(function, range)).await
    }

    pub async fn take_tallies(&self) -> Result<Vec<Tally>, Failure> {
        self.call(TALLIES, &()).await
    }

    /// Waits for a builder, and for an executor, as long as it takes. It says so once.
    pub async fn builder(
        &self,
        group: &ObjectName,
        waiting: impl FnOnce(),
    ) -> Result<std::net::SocketAddr, Failure> {
        let mut waiting = Some(waiting);
        loop {
            let answer: Result<Result<Option<_>, Failure>, _> = self.call(BUILDER, group).await;
            if let Some(address) = answer.unwrap_or(Ok(None))? {
                return Ok(address);
            }
            waiting.take().into_iter().for_each(|tell| tell());
            tokio::time::sleep(BUILDER_POLL).await;
        }
    }

    /// Every call may be repeated. An executor that stands by refuses connections.
    async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        let mut first_failure = None;
        loop {
            let request = self.http.post(format!("{}{path}", self.url)).bearer_auth(&self.token);
            let answer =
                async { request.json(body).send().await?.error_for_status()?.json().await };
            let error = match answer.await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let since = *first_failure.get_or_insert_with(Instant::now);
            if error.is_status() || since.elapsed() >= PATIENCE {
                let cause = root_cause(&error);
                return Err(Failure::new(format!(
                    "cannot reach the executor at {}: {cause}",
                    self.url
                )));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
