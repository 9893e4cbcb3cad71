//! `fissile-fetcher`: the container beside the runtime in a function's pod.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;

use anyhow::{Context, Result};
use fissile_fetcher::RuntimeClient;
use fissile_fetcher::pod::{self, Loader, Sidecar};
use fissile_model::keys::Key;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// Kubernetes puts what is written here into the pod's status, where the executor reads it.
const LAST_WORDS: &str = "/dev/termination-log";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run().await else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    let file = std::fs::OpenOptions::new().write(true).open(LAST_WORDS);
    let _ =
        file.and_then(|mut file| std::io::Write::write_fmt(&mut file, format_args!("{error:#}")));
    ExitCode::FAILURE
}

async fn run() -> Result<()> {
    // A pod may share its process namespace, and the function must not read the key from /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let variable = |name| std::env::var(name).with_context(|| format!("{name} is not set"));
    let key = Key::from_hex(&variable(pod::KEY_VARIABLE)?).context("the key is malformed")?;
    let order = match variable(pod::ORDER_VARIABLE) {
        Ok(path) => Some(serde_json::from_slice(&std::fs::read(&path).context(path)?)?),
        Err(_) => None,
    };
    let loader = Loader {
        code: pod::CODE.into(),
        secrets: pod::SECRETS.into(),
        configs: pod::CONFIGS.into(),
        runtime: (Ipv4Addr::LOCALHOST, pod::RUNTIME_PORT).into(),
        client: RuntimeClient::new()?,
    };
    let sidecar = Sidecar::new(key, variable(pod::UID_VARIABLE)?, loader);
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, pod::PORT)).await {
        Ok(both_families) => both_families,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, pod::PORT)).await?,
    };
    tokio::spawn(axum::serve(listener, sidecar.clone().routes()).into_future());
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        Err(cause) = sidecar.begin(order) => Err(anyhow::anyhow!(cause)),
        _ = terminate.recv() => Ok(()),
    }
}
