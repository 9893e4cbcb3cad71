//! The flags for triggers, the same on one machine and in a cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fissile_triggers::queue::Bounds;
use fissile_triggers::{BrokerSettings, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Triggers")]
pub struct TriggerOptions {
    /// The most calls in the durable queue, and the most dead letters
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = clap::value_parser!(i64).range(1..))]
    queue_max_calls: i64,
    /// The most bytes of those calls, and of the dead letters
    #[arg(long, value_name = "BYTES", default_value = "1073741824", value_parser = clap::value_parser!(i64).range(1..))]
    queue_max_bytes: i64,
    /// Async calls of one function that are delivered at the same time
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=1024))]
    async_concurrency: u16,
    /// For Kafka triggers that name no broker, and for destinations that are topics
    #[arg(long, value_name = "HOST:PORT,...")]
    kafka_brokers: Option<String>,
    /// A file for each further setting of those brokers, such as sasl, username, password and ca
    #[arg(long, value_name = "DIR")]
    kafka_secret_dir: Option<PathBuf>,
}

impl TriggerOptions {
    pub fn bounds(&self) -> Bounds {
        Bounds { calls: self.queue_max_calls, bytes: self.queue_max_bytes }
    }

    pub fn kafka(&self) -> Result<BrokerSettings> {
        let settings = broker_settings(self.kafka_secret_dir.as_deref(), "--kafka-secret-dir")?;
        Ok(self.kafka_brokers.iter().fold(settings, |all, list| all.with("bootstrapServers", list)))
    }

    pub fn settings(&self, internal_url: &str, token: &str, kafka: BrokerSettings) -> Settings {
        Settings {
            internal_url: internal_url.into(),
            token: token.into(),
            local_router: None,
            async_concurrency: self.async_concurrency.into(),
            cluster: None,
            kafka,
        }
    }
}

pub fn broker_settings(folder: Option<&Path>, flag: &str) -> Result<BrokerSettings> {
    let Some(folder) = folder else { return Ok(BrokerSettings::default()) };
    BrokerSettings::from_folder(folder)
        .with_context(|| format!("cannot read {flag} {}", folder.display()))
}
