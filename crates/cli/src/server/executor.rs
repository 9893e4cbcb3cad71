//! `fissile executor`: the executor of a cluster. Of several, one leads and the others stand by.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fissile_client::Client;
use fissile_executor::scheduler::Limits;
use fissile_executor::{Executor, History};
use fissile_exposition::joined;
use fissile_model::{Resource, Secret};
use fissile_pods::{KubeBackend, Settings};
use fissile_reconcile::Lease;
use fissile_store::Error;
use fissile_store::kubernetes::{Api, KubeStore, OWNED};
use futures_util::future::OptionFuture;
use prometheus::Registry;
use serde_json::json;

use super::cluster::{Watched, base_url};
use super::control_options::TrustedKeys;
use super::metrics::{Requests, routes_with};
use super::{Signals, listen};

const LEASE: &str = "fissile-executor";
const RETRY: Duration = Duration::from_secs(1);
const DISMANTLING: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct ClusterExecutor {
    /// Where routers and the control service connect, once this executor leads
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8888")]
    addr: SocketAddr,
    /// Where /metrics and /healthz are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8080")]
    metrics_addr: SocketAddr,
    /// The image of the fetcher in every function's pod
    #[arg(long, value_name = "IMAGE")]
    fetcher_image: String,
    /// For that image
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"], default_value = "IfNotPresent")]
    image_pull_policy: String,
    /// A pull secret for that image, in every namespace with functions; repeatable
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,
    /// The control service, from which pods download archives
    #[arg(long, value_name = "URL", value_parser = base_url)]
    control_url: String,
    /// The router, for functions that call others
    #[arg(long, value_name = "URL", value_parser = base_url)]
    router_url: String,
    /// Loaded instances of all functions together; past it, idle ones make room
    #[arg(long, value_name = "N", default_value = "5000")]
    max_instances: NonZeroU32,
    /// Instances that start at the same time
    #[arg(long, value_name = "N", default_value = "64")]
    max_starts: NonZeroU32,
    /// A builder that has had no build for this long stops until the next; 0 is never
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::values::duration)]
    builder_idle: Duration,
    /// Its name in the lease, which no other executor may have
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: String,
    /// Serve nothing: take the lease, delete all that executors have made, and exit
    #[arg(long)]
    dismantle: bool,
    #[command(flatten)]
    watched: Watched,
    #[command(flatten)]
    keys: TrustedKeys,
}

impl ClusterExecutor {
    pub async fn run(self) -> Result<()> {
        if self.dismantle {
            return self.dismantle().await;
        }
        let (mut signals, registry) = (Signals::watch()?, Registry::new());
        let (requests, leader) =
            (Requests::register(&registry)?, Arc::new(OnceLock::<Executor>::new()));
        let measured = leader.clone();
        let series = move || {
            let executor = measured.get().cloned();
            async move { joined(OptionFuture::from(executor.as_ref().map(Executor::series)).await) }
        };
        let metrics = listen::bind(self.metrics_addr, "--metrics-addr")?;
        listen::serve(metrics, routes_with(registry, series))?;
        let store = self.watched.store().await?;
        let api = store.api().clone();
        let elected = async {
            let token = token(&api).await?;
            tracing::info!("waiting for lease {LEASE}");
            anyhow::Ok((token, Lease::acquire(api.clone(), LEASE, &self.identity).await))
        };
        let (token, mut lease) = tokio::select! {
            elected = elected => elected?,
            () = signals.next() => return Ok(()),
        };
        let lead = async {
            let executor = tokio::select! {
                executor = self.start(store, token, requests) => executor?,
                () = signals.next() => return Ok(()),
            };
            let executor = leader.get_or_init(|| executor);
            signals.next().await;
            executor.shut_down().await;
            anyhow::Ok(())
        };
        let outcome = tokio::select! {
            outcome = lead => outcome,
            () = lease.hold() => bail!("lost lease {LEASE}, so another executor may lead"),
        };
        lease.release().await;
        outcome
    }

    /// The lease is left to lapse, by when the executors are gone too.
    async fn dismantle(&self) -> Result<()> {
        let store = self.watched.store().await?;
        let api = store.api();
        let work = async {
            let backend = self.backend(&store, &token(api).await?)?;
            let mut lease = Lease::seize(api.clone(), LEASE, &self.identity).await;
            tokio::select! {
                outcome = backend.dismantle() => Ok(outcome?),
                () = lease.hold() => bail!("lost lease {LEASE}"),
            }
        };
        let outcome = tokio::time::timeout(DISMANTLING, work).await;
        outcome.context("the functions' pods were not gone in time; a node may be lost")?
    }

    fn backend(&self, store: &KubeStore, token: &str) -> Result<KubeBackend> {
        let settings = Settings {
            token: token.into(),
            fetcher_image: self.fetcher_image.clone(),
            pull_policy: self.image_pull_policy.clone(),
            pull_secrets: self.image_pull_secret.clone(),
            control_url: self.control_url.clone(),
            router_url: self.router_url.clone(),
            builder_idle: self.builder_idle,
        };
        Ok(KubeBackend::new(store, settings)?)
    }

    async fn start(self, store: KubeStore, token: String, requests: Requests) -> Result<Executor> {
        let storage = Arc::new(Client::new(&self.control_url, &token)?);
        let backend = Arc::new(self.backend(&store, &token)?);
        let limits =
            Limits { instances: self.max_instances.into(), starts: self.max_starts.into() };
        let trust = self.keys.trust(&token);
        let executor =
            Executor::start(Arc::new(store), storage, backend, limits, trust, History::open(None)?)
                .await;
        let routes = fissile_control::api::behind_token(executor.routes(), &token);
        listen::serve(listen::bind(self.addr, "--addr")?, requests.count(routes))?;
        tracing::info!("ready: this executor leads");
        Ok(executor)
    }
}

/// The install's token. Credentials are made here, and not by the chart, so that they survive an
/// upgrade and a chart that is rendered without a cluster.
async fn token(api: &Api) -> Result<String> {
    let (secrets, namespace, name) = (Secret::KIND.plural, api.namespace(), Secret::CREDENTIALS);
    loop {
        let found = match api.get(secrets, namespace, name).await {
            Err(Error::NotFound) => api.create(secrets, &new_credentials(namespace)).await,
            found => found,
        };
        match found {
            Ok(secret) => return crate::client::token_in(secret),
            Err(error @ Error::Refused(_)) => {
                return Err(error).with_context(|| format!("secret {namespace}/{name}"));
            }
            Err(Error::AlreadyExists) => continue,
            Err(error) => tracing::warn!("cannot read secret {name}: {error}; retrying"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

fn new_credentials(namespace: &str) -> serde_json::Value {
    let random = super::serve::random_token;
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "namespace": namespace, "name": Secret::CREDENTIALS, "labels": { OWNED: "credentials" } },
        "stringData": { "secret": random(), "password": random(), "jwtSigningKey": random() },
    })
}
