//! `fissile-fetcher`: the container beside the runtime in a function's pod. In a builder's pod,
//! `fissile-fetcher install FILE` copies it to a volume, and `fissile-fetcher builder` then serves
//! builds from inside the builder's image. Likewise `fissile-fetcher host` runs several instances
//! inside a runtime's image: by its command with any further words, or with `host-command` by those alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use fissile_fetcher::RuntimeClient;
use fissile_fetcher::build::{self, Builder};
use fissile_fetcher::pod::{self, Host, Loader, Runtimes, Sidecar};
use fissile_keys::Key;
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};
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
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => sidecar().await,
        ["builder"] => builder().await,
        ["host", more @ ..] => {
            let advice = "the image does not say how its runtime starts, which several instances in a pod need";
            let command = variable(pod::RUNTIME_VARIABLE).context(advice)?;
            let forks = variable(pod::FORKS_VARIABLE).is_ok_and(|value| value == "1");
            host(command.split(':').chain(more.iter().copied()), forks).await
        }
        ["host-command", command @ ..] => host(command.iter().copied(), false).await,
        ["install", to] => Ok(std::fs::copy(std::env::current_exe()?, to).map(drop)?),
        _ => bail!("usage: fissile-fetcher [builder | host | host-command WORD... | install FILE]"),
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set"))
}

fn key() -> Result<Key> {
    // Users' code may see this process, and must not read the key from /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Key::from_hex(&variable(pod::KEY_VARIABLE)?).context("the key is malformed")
}

async fn serve(routes: axum::Router) -> Result<()> {
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, pod::PORT)).await {
        Ok(both_families) => both_families,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, pod::PORT)).await?,
    };
    tokio::spawn(axum::serve(listener, routes.into_make_service()).into_future());
    Ok(())
}

async fn builder() -> Result<()> {
    let (key, group) = (key()?, variable(build::GROUP_VARIABLE)?);
    serve(Builder { key, group, folder: build::FOLDER.into() }.routes()).await?;
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

async fn sidecar() -> Result<()> {
    let key = key()?;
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
    let sidecar = Sidecar::new(key, variable(pod::UID_VARIABLE)?, Runtimes::One(loader));
    serve(sidecar.clone().routes()).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        Err(cause) = sidecar.begin(order) => Err(anyhow::anyhow!(cause)),
        _ = terminate.recv() => Ok(()),
    }
}

async fn host(command: impl Iterator<Item = &str>, forks: bool) -> Result<()> {
    let (key, mut terminate) = (key()?, signal(SignalKind::terminate())?);
    tokio::spawn(fissile_supervision::adopt_orphans()?);
    // Each instance takes several descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let address: IpAddr = match variable(pod::ADDRESS_VARIABLE)?.parse()? {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let starting = Host::new(
        command.map(String::from).collect(),
        forks,
        variable(pod::NAMESPACE_VARIABLE)?,
        address,
    );
    let host = tokio::select! {
        host = starting => host?,
        _ = terminate.recv() => return Ok(()),
    };
    let sidecar = Sidecar::new(key, variable(pod::UID_VARIABLE)?, Runtimes::Several(host.clone()));
    sidecar.begin(None).await.map_err(anyhow::Error::msg)?;
    serve(sidecar.routes()).await?;
    tokio::select! {
        cause = host.failure() => bail!(cause),
        _ = terminate.recv() => host.stop(None).await,
    }
    Ok(())
}
