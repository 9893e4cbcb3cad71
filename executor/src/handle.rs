//! Starts the executor, and is the way to ask things of it.

use std::sync::Arc;

use axum::extract::WebSocketUpgrade;
use axum::routing::get;
use fissile_exposition::{Pieces, joined};
use fissile_fetcher::Uploads;
use fissile_keys::signing::Trust;
use fissile_link::{self as link, Failure, Warming};
use fissile_model::report::{Figures, InstanceInfo, LogLine, Point};
use fissile_model::{ObjectName, Tally};
use fissile_store::Store;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

use crate::driver::{Driver, Ending, Event, Events};
use crate::scheduler::Limits;
use crate::{Backend, History, Transfer};

#[derive(Clone)]
pub struct Executor {
    events: Events,
    backend: Arc<dyn Backend>,
}

impl Executor {
    /// Returns once it has read the store and adopted what runs.
    pub async fn start(
        store: Arc<dyn Store>,
        storage: Arc<dyn Uploads>,
        backend: Arc<dyn Backend>,
        limits: Limits,
        trust: Trust,
        history: History,
    ) -> Self {
        let events = Driver::spawn(store, storage, backend.clone(), limits, trust, history).await;
        Self { events, backend }
    }

    /// Where routers and a [`Remote`](crate::Remote) connect. The caller puts authentication in front.
    pub fn routes(&self) -> axum::Router {
        let events = self.events.clone();
        let accept = async move |upgrade: WebSocketUpgrade| {
            upgrade.read_buffer_size(8192).on_upgrade(|socket| crate::link::serve(socket, events))
        };
        axum::Router::new()
            .route(link::PATH, get(accept))
            .merge(crate::remote::routes(self.clone()))
    }

    /// Loads a function as the store has it now. After success no new request sees older code;
    /// either way the function's status tells the outcome by the time this returns.
    pub async fn load(&self, order: Warming) -> Result<(), Failure> {
        let outcome = self.ask(|reply| Event::Load(order, reply)).await;
        outcome.unwrap_or_else(|| Err(Self::stopping()))
    }

    /// Resolves when every router that takes requests routes by this version of a collection, if it
    /// tells of that collection.
    pub async fn routed(&self, collection: String, version: fissile_store::Version) {
        self.ask(|reply| Event::Routed(collection, version, reply)).await;
    }

    pub(crate) fn stopping() -> Failure {
        Failure::new("the server is stopping")
    }

    /// All instances, those in pools too.
    pub async fn instances(&self) -> Vec<InstanceInfo> {
        self.look(Driver::list).await.unwrap_or_default()
    }

    /// For each function of a namespace, or of all, in no order. `range` is in seconds.
    pub async fn figures(&self, namespace: Option<String>, range: Option<u32>) -> Vec<Figures> {
        let reading = self.look(move |driver| driver.figures(namespace, range)).await;
        OptionFuture::from(reading).await.unwrap_or_default()
    }

    /// The past of a function, or of all together.
    pub async fn history(&self, function: Option<ObjectName>, range: Option<u32>) -> Vec<Point> {
        let reading = self.look(move |driver| driver.past(function, range)).await;
        OptionFuture::from(reading).await.unwrap_or_default()
    }

    /// Its part of a scrape.
    pub async fn series(&self) -> Pieces {
        joined(self.look(Driver::series).await)
    }

    async fn look<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Driver) -> T + Send + 'static,
    ) -> Option<T> {
        self.ask(|reply| Event::Look(Box::new(|driver| drop(reply.send(read(driver)))))).await
    }

    /// Up to `count` of a function's newest lines after sequence number `after`, oldest first.
    pub async fn logs(&self, function: &ObjectName, after: u64, count: usize) -> Vec<LogLine> {
        self.backend.logs(function, after, count).await
    }

    /// What weighted routes have served since the last call, if that was within seconds.
    pub async fn take_tallies(&self) -> Vec<Tally> {
        self.ask(Event::Tallies).await.unwrap_or_default()
    }

    /// See [`Backend::builder`].
    pub fn builder(&self, group: &ObjectName) -> Result<Option<std::net::SocketAddr>, Failure> {
        self.backend.builder(group)
    }

    /// Stops the executor, and the instances that cannot outlive it.
    pub async fn shut_down(&self) {
        self.ask(|done| Event::End(Ending::ShutDown(done))).await;
    }

    /// Stops the executor, and returns the instances, which run on.
    pub async fn hand_over(&self) -> Vec<Transfer> {
        self.ask(|reply| Event::End(Ending::HandOver(reply))).await.unwrap_or_default()
    }

    /// Leaves the store to another executor, and goes on serving what it knows.
    pub async fn retire(&self) {
        let _ = self.events.send(Event::Retire).await;
    }

    async fn ask<T>(&self, event: impl FnOnce(oneshot::Sender<T>) -> Event) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.events.send(event(reply)).await.ok()?;
        answer.await.ok()
    }
}
