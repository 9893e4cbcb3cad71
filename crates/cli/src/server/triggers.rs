//! `fissile triggers`: the triggers of a cluster. Every replica consumes queues and delivers async
//! calls; the one that leads also runs the timers and the watches.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::routing::get;
use fissile_reconcile::Lease;
use fissile_store::kubernetes::Api;
use fissile_triggers::queue::{JetStream, JetStreamSettings};
use fissile_triggers::{Settings, Triggers};

use super::cluster::{self, Watched, base_url};
use super::trigger_options::{TriggerOptions, broker_settings};
use super::{Signals, listen};
use crate::values::duration;

const LEASE: &str = "fissile-triggers";
/// After SIGTERM, routers go on sending calls until the cluster has told them.
const LINGER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct ClusterTriggers {
    /// Where routers store async calls
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8000")]
    addr: SocketAddr,
    /// Where /metrics and /healthz are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8080")]
    metrics_addr: SocketAddr,
    /// The router's internal listener
    #[arg(long, value_name = "URL", value_parser = base_url)]
    internal_url: String,
    /// The NATS servers that hold the durable queue
    #[arg(long, value_name = "URL,...")]
    queue_url: String,
    /// A file for each of their credentials, such as token, creds and ca
    #[arg(long, value_name = "DIR")]
    queue_secret_dir: Option<PathBuf>,
    /// Copies of the queue in a NATS cluster
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..=5))]
    queue_replicas: u8,
    /// The start of the names of its streams and subjects, which no other install may have
    #[arg(long, value_name = "NAME", default_value = "fissile", value_parser = label)]
    queue_name: String,
    /// After SIGTERM, the longest that calls in flight are waited for
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    drain_timeout: Duration,
    /// Its name in the lease, which no other replica may have
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: String,
    #[command(flatten)]
    watched: Watched,
    #[command(flatten)]
    triggers: TriggerOptions,
}

fn label(text: &str) -> Result<String, &'static str> {
    let is_label = fissile_model::validate::is_label(text);
    is_label.then(|| text.into()).ok_or("it must be lowercase letters, digits and '-'")
}

impl ClusterTriggers {
    pub async fn run(self) -> Result<()> {
        let (mut signals, token) = (Signals::watch()?, cluster::token()?);
        let (store, registry) = (self.watched.store().await?, prometheus::Registry::new());
        let api = store.api().clone();
        let credentials = broker_settings(self.queue_secret_dir.as_deref(), "--queue-secret-dir")?;
        let queue = JetStream::new(JetStreamSettings {
            server: credentials.with("natsServer", &self.queue_url),
            name: self.queue_name,
            replicas: self.queue_replicas.into(),
            bounds: self.triggers.bounds(),
        });
        let settings = Settings {
            cluster: Some(api.client().clone()),
            ..self.triggers.settings(&self.internal_url, &token, self.triggers.kafka()?)
        };
        let listener = listen::bind(self.addr, "--addr")?;
        let metrics = listen::bind(self.metrics_addr, "--metrics-addr")?;
        let triggers = Triggers::start(settings, Arc::new(store), Arc::new(queue), &registry)?;
        let routes = fissile_control::api::behind_token(triggers.routes(), &token);
        let routes = routes
            .route("/healthz", get(super::metrics::health))
            .route("/readyz", get(async || ()));
        let serving = listen::serve(listener, routes)?;
        listen::serve(metrics, super::metrics::routes(registry))?;
        tracing::info!("ready: async calls at {}", self.addr);

        let lease = lead_until_told(&triggers, api, &self.identity, &mut signals).await;
        tracing::info!("draining");
        let draining = async {
            let releasing = futures_util::future::OptionFuture::from(lease.map(Lease::release));
            let closing = async {
                tokio::time::sleep(LINGER).await;
                serving.finish(Duration::ZERO).await;
            };
            tokio::join!(triggers.drain(), releasing, closing);
        };
        tokio::select! {
            _ = tokio::time::timeout(self.drain_timeout, draining) => {}
            () = signals.next() => tracing::warn!("stopping without waiting for calls"),
        }
        Ok(())
    }
}

/// Returns the lease if it is held then. To lose it is no reason to end: the claims of ticks, not
/// the lease, keep a tick from firing twice.
async fn lead_until_told(
    triggers: &Triggers,
    api: Api,
    identity: &str,
    signals: &mut Signals,
) -> Option<Lease> {
    loop {
        let mut lease = tokio::select! {
            lease = Lease::acquire(api.clone(), LEASE, identity) => lease,
            () = signals.next() => return None,
        };
        tracing::info!("this replica leads");
        tokio::select! {
            () = triggers.lead() => return Some(lease),
            () = signals.next() => return Some(lease),
            () = lease.hold() => tracing::warn!("lost lease {LEASE}"),
        }
    }
}
