//! `fissile serve`: the store, the control service, the executor, the triggers and a router in one
//! process.
//!
//! All of that together is a *generation*. The first runs in the process that the user has started,
//! beside a supervisor. A reload starts the next as a child, which takes the sockets and the instances
//! over. The first process stays, with only the supervisor, so it is always the one to signal.

mod data_folder;
mod generation;
mod handover;
mod launch;
mod local;
mod orders;
mod platform;
mod supervisor;
mod throwaway;
mod upgrade;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
pub use data_folder::random_token;
pub use launch::{apply_settings, report_failure};
pub use throwaway::Throwaway;
pub use upgrade::Upgrade;

use super::control_options::ControlOptions;
use super::listen;
use super::router_options::RouterOptions;
use super::sockets::Sockets;
use super::telemetry_options::OtlpLogOptions;
use super::trigger_options::TriggerOptions;
use crate::values::duration;

#[derive(clap::Args)]
pub struct Serve {
    /// Where resources, archives and the token are kept [default: $FISSILE_DATA_DIR, or ~/.local/share/fissile]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file of NAME=value lines with these variables, which is read at each start and reload
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Where the API is served, for the CLI and further routers
    #[arg(long, value_name = "ADDR", value_parser = listen::address, default_value = "127.0.0.1:8889")]
    control_addr: SocketAddr,
    /// Loaded instances of all functions together; past it, idle ones make room
    #[arg(long, value_name = "N", default_value = "256")]
    max_instances: NonZeroU32,
    /// Instances that start at the same time [default: four for each core]
    #[arg(long, value_name = "N")]
    max_starts: Option<NonZeroU32>,
    /// Let functions and builds read and write all that this user can, the data folder too
    #[arg(long)]
    no_confinement: bool,
    /// A further folder or file that every instance and build may read, such as a toolchain; repeatable
    #[arg(long, value_name = "PATH", value_parser = existing, value_delimiter = ',')]
    read_path: Vec<PathBuf>,
    /// What an instance may write in its own folders; past it, it is killed
    #[arg(long, value_name = "MIB", default_value = "512")]
    max_temp_size: NonZeroU32,
    /// The processes and threads of an instance; past it, it is killed
    #[arg(long, value_name = "N", default_value = "1024")]
    max_processes: NonZeroU32,
    /// Builders' caches together; past it, those that were used longest ago are emptied
    #[arg(long, value_name = "MIB", default_value_t = fissile_fetcher::build::CACHE_MEBIBYTES)]
    max_build_cache: u64,
    /// How long functions' logs are kept; 0 is for as long as there is room
    #[arg(long, value_name = "TIME", default_value = "168h", value_parser = duration)]
    log_retention: Duration,
    /// Functions' logs together; past it, the largest loses its oldest lines
    #[arg(long, value_name = "MIB", default_value = "1024")]
    max_log_size: NonZeroU32,
    #[command(flatten)]
    otlp: OtlpLogOptions,
    #[command(flatten)]
    router: RouterOptions,
    #[command(flatten)]
    control: ControlOptions,
    #[command(flatten)]
    triggers: TriggerOptions,
}

fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(path).and_then(|_| std::path::absolute(path))
}

impl Serve {
    pub fn run(self) -> Result<()> {
        if let Some(link) = launch::link_to_supervisor()? {
            return super::run(generation::run(self, link, None));
        }
        let sockets = Sockets::from_systemd()?;
        let (supervisor, link) = supervisor::start()?;
        let first = super::run(generation::run(self, link, Some(sockets)));
        mimalloc::collect(true);
        supervisor.finish(first)
    }
}
