//! The commands that run servers.

mod cluster;
mod control;
mod control_options;
mod executor;
mod listen;
mod logger;
mod metrics;
mod router_options;
mod serve;
mod sockets;
mod standalone;
mod telemetry_options;
mod trigger_options;
mod triggers;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use control::ClusterControl;
pub use executor::ClusterExecutor;
use fissile_reconcile::vital;
pub use logger::Logger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use serve::{Serve, Throwaway, Upgrade, apply_settings, report_failure};
pub use standalone::Standalone;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;
pub use triggers::ClusterTriggers;

/// For everything but requests, which have the router's own threads.
const ADMIN_THREADS: usize = 2;
/// Instances inherit the limit, and some programs walk through every possible descriptor.
const MOST_DESCRIPTORS: u64 = 1 << 20;
/// For tasks that block as they are dropped, as the client of a broker that is away does.
const LAST_WORDS: Duration = Duration::from_secs(5);
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

pub fn run(server: impl Future<Output = Result<()>>) -> Result<()> {
    // Pingora logs a client's every mistake, which on the internet is noise.
    let filter = crate::folders::variable("FISSILE_LOG")
        .unwrap_or_else(|| "warn,fissile=info,pingora=off".into());
    // Its hand-over calls each wait for the other process an error.
    let filter =
        EnvFilter::try_new(filter)?.add_directive("pingora_core::server::transfer_fd=off".parse()?);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr)
        .with_ansi(
            std::io::stderr().is_terminal() && crate::folders::variable("NO_COLOR").is_none(),
        )
        .log_internal_errors(false)
        .init();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(MOST_DESCRIPTORS, |most| most.min(MOST_DESCRIPTORS)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(ADMIN_THREADS)
        .thread_name("admin")
        .enable_all()
        .build()?;
    runtime.spawn(trim_memory());
    let outcome = runtime.block_on(server);
    runtime.shutdown_timeout(LAST_WORDS);
    vital::dead().map_or(outcome, |task| Err(anyhow!("{task} has died, so the server has stopped")))
}

/// The allocator returns freed pages only as it frees more, so a server that falls quiet after a
/// burst would keep them.
async fn trim_memory() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        mimalloc::collect(true);
    }
}

/// SIGTERM and SIGINT. The death of a vital task counts as one too, once.
struct Signals {
    signals: [Signal; 2],
    has_mourned: bool,
}

impl Signals {
    fn watch() -> Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        Ok(Self { signals, has_mourned: false })
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = vital::death(), if !self.has_mourned => self.has_mourned = true,
        }
    }

    /// Announces readiness, waits for a signal, and drains the router. A second signal ends the drain.
    async fn serve_until_told(&mut self, router: fissile_router::Router, ready: String) {
        router.open();
        let announce = async {
            router.ready().await;
            tracing::info!("{ready}");
            std::future::pending().await
        };
        tokio::select! {
            () = announce => {}
            () = self.next() => tracing::info!("draining"),
        }
        tokio::select! {
            () = router.drain(async {}) => {}
            () = self.next() => tracing::warn!("stopping without waiting for requests"),
        }
    }
}
