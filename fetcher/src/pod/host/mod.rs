//! The fetcher as the first program of a runtime's container, where each instance is a process.

mod folders;
mod output;
mod process;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use fissile_link::{InstanceId, Offer};
use futures_util::future::join_all;
use parking_lot::Mutex;
use process::{Observer, Process, Runtime, Starter};

use super::{Line, Loader, Order, Tag};
use crate::procfile::Signalled;
use crate::{Error, RuntimeClient, written};

pub struct Host {
    starter: Starter,
    client: RuntimeClient,
    /// The next instance's, which is up already.
    spare: Mutex<Option<Runtime>>,
    /// From the start of its load until it is released. It has no process until it has loaded.
    instances: Mutex<HashMap<InstanceId, (Observer, Option<Process>)>>,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Host {
    /// Returns when the runtime is known to work. Instances listen at `address`.
    pub async fn new(
        command: Vec<String>,
        forks: bool,
        namespace: String,
        address: IpAddr,
    ) -> Result<Arc<Self>, Error> {
        folders::make_links(&namespace)?;
        let unstartable = |error: io::Error| Error::Refused(error.to_string());
        let starter = Starter::new(command, forks, namespace, address).map_err(unstartable)?;
        let (client, spare, instances) =
            (RuntimeClient::new()?, Mutex::default(), Mutex::default());
        let host = Arc::new(Self { starter, client, spare, instances });
        let first = match (host.starter.start().await, host.starter.parent()) {
            (Err(_), Some(_)) => return Err(Error::Refused(host.failure().await)),
            (outcome, _) => outcome.map_err(unstartable)?,
        };
        let address = loopback(first.port).into();
        unless_it_ends(&first.process.observer, host.client.warmed(&address)).await?;
        *host.spare.lock() = Some(first);
        Ok(host)
    }

    /// Resolves if no instance can run any more.
    pub async fn failure(&self) -> String {
        match self.starter.parent() {
            Some(parent) => format!("the runtime {}", parent.explained_end().await),
            None => std::future::pending().await,
        }
    }

    /// Returns its port too. If this is dropped, so is the process.
    pub(super) async fn load(
        self: &Arc<Self>,
        order: &Order,
        key: &str,
    ) -> Result<(u16, Option<Offer>, written::Package), Error> {
        let spare = self.spare.lock().take().filter(|it| !it.process.observer.has_ended());
        let Runtime { process, folders, port, bearer } = match spare {
            Some(spare) => spare,
            None => self
                .start()
                .await
                .map_err(|error| Error::Refused(format!("cannot start a process: {error}")))?,
        };
        let (instance, observer) = (&order.holding.instance, process.observer.clone());
        let _ = observer.output.tag.set(Tag::of(&order.holding).to_string());
        self.instances.lock().insert(instance.clone(), (observer.clone(), None));
        let loader = Loader {
            code: folders.code(),
            secrets: folders.secrets(),
            configs: folders.configs(),
            runtime: loopback(port),
            client: self.client.clone(),
        };
        let (offer, placed) =
            unless_it_ends(&observer, loader.load(order, key, &bearer, Signalled::Group)).await?;
        let released = || Error::Refused("the instance was stopped while it loaded".into());
        self.instances.lock().get_mut(instance).ok_or_else(released)?.1 = Some(process);
        tokio::spawn(self.clone().refill());
        Ok((port, offer, placed))
    }

    /// In a task of its own, so that a load that is dropped leaves no process without an owner.
    async fn start(self: &Arc<Self>) -> io::Result<Runtime> {
        let host = self.clone();
        tokio::spawn(async move { host.starter.start().await }).await?
    }

    /// A fork is quick enough without a spare. Any other start would slow down the loads under way.
    async fn refill(self: Arc<Self>) {
        let is_loading = self
            .instances
            .lock()
            .values()
            .any(|(it, process)| process.is_none() && !it.has_ended());
        if self.starter.parent().is_none() && !is_loading && self.spare.lock().is_none() {
            *self.spare.lock() = self.starter.start().await.ok();
        }
    }

    fn observer(&self, instance: &InstanceId) -> Option<Observer> {
        self.instances.lock().get(instance).map(|(observer, _)| observer.clone())
    }

    /// Resolves to the cause.
    pub(super) async fn end(&self, instance: &InstanceId) -> String {
        match self.observer(instance) {
            Some(observer) => observer.explained_end().await,
            None => "was stopped".into(),
        }
    }

    pub(super) fn log(&self, instance: &InstanceId, after: u64) -> Vec<Line> {
        self.observer(instance).map(|it| it.output.after(after)).unwrap_or_default()
    }

    /// Stops one, or all of them.
    pub async fn stop(&self, only: Option<&InstanceId>) {
        let stopped = Vec::from_iter(
            self.instances.lock().extract_if(|id, _| only.is_none_or(|only| only == id)),
        );
        join_all(stopped.into_iter().filter_map(|(_, (_, process))| process).map(Process::stop))
            .await;
    }
}

async fn unless_it_ends<T>(
    observer: &Observer,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let work = async {
        let outcome = work.await;
        // Its end says more than the connection that this has broken.
        if matches!(outcome, Err(Error::Unreachable(_))) {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        outcome
    };
    tokio::select! {
        biased;
        outcome = work => outcome.map_err(|error| match error {
            Error::Unreachable(_) => Error::Refused(error.to_string()),
            other => other,
        }),
        cause = observer.clone().explained_end() => Err(Error::Refused(format!("the runtime {cause}"))),
    }
}
