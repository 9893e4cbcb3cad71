//! `fissile logger`: sends the logs of one node's function pods to InfluxDB, or on by OTLP.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fissile_logs::{Influx, Shipper};

use super::cluster::Watched;
use super::{Signals, listen, metrics};
use crate::folders::variable;
use crate::values::duration;

#[derive(clap::Args)]
pub struct InfluxOptions {
    /// The InfluxDB that keeps functions' logs; INFLUXDB_USERNAME and INFLUXDB_PASSWORD log in to it
    #[arg(long, value_name = "URL")]
    influxdb_url: Option<String>,
    #[arg(long, value_name = "NAME", default_value = "fissile")]
    influxdb_database: String,
}

impl InfluxOptions {
    pub fn open(&self) -> Result<Option<Influx>> {
        let password = variable("INFLUXDB_PASSWORD").unwrap_or_default();
        let login = variable("INFLUXDB_USERNAME").map(|user| (user, password));
        let influx =
            self.influxdb_url.as_ref().map(|url| Influx::new(url, &self.influxdb_database, login));
        influx.transpose().map_err(|problem| anyhow!(problem))
    }
}

#[derive(clap::Args)]
pub struct Logger {
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    /// Where the kubelet keeps pods' logs
    #[arg(long, value_name = "DIR", default_value = "/var/log/pods")]
    log_dir: PathBuf,
    /// Where it notes how far it has read
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Where /metrics and /healthz are served
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = ":8080")]
    metrics_addr: SocketAddr,
    /// How long the database keeps lines, if it has to be made; 0 is for ever
    #[arg(long, value_name = "TIME", default_value = "168h", value_parser = duration)]
    retention: Duration,
    #[command(flatten)]
    influx: InfluxOptions,
    #[command(flatten)]
    otlp: super::telemetry_options::OtlpLogOptions,
    #[command(flatten)]
    watched: Watched,
}

impl Logger {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::watch()?;
        let (influx, otlp) = (self.influx.open()?, self.otlp.open()?);
        ensure!(influx.is_some() || otlp.is_some(), "give --influxdb-url, --otlp-logs-url or both");
        let is_name = |it: char| it.is_ascii_alphanumeric() || "-.".contains(it);
        ensure!(self.node_name.chars().all(is_name), "--node-name must be the name of a node");
        let is_allowed = self.retention.is_zero() || self.retention.as_secs() >= 3600;
        ensure!(is_allowed, "--retention must be 0, or 1h at least");
        let unusable = |folder: &PathBuf| format!("cannot use {}", folder.display());
        std::fs::read_dir(&self.log_dir).with_context(|| unusable(&self.log_dir))?;
        std::fs::create_dir_all(&self.state_dir).with_context(|| unusable(&self.state_dir))?;
        let shipper = Arc::new(Shipper {
            influx,
            otlp,
            log_folder: self.log_dir,
            positions_file: self.state_dir.join("positions.json"),
            retention: self.retention,
            counts: Default::default(),
        });
        let (pods, measured) =
            (self.watched.store().await?.on_node(&self.node_name), shipper.clone());
        let routes =
            metrics::routes_with(Default::default(), move || std::future::ready(measured.series()));
        listen::serve(listen::bind(self.metrics_addr, "--metrics-addr")?, routes)?;
        tracing::info!("ready: following the function pods of node {}", self.node_name);
        tokio::select! {
            () = shipper.run(Arc::new(pods)) => {}
            () = signals.next() => {}
        }
        Ok(())
    }
}
