//! The whole platform in a temporary folder, for one command.

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use fissile_client::Client;
use tempfile::TempDir;

use super::Serve;
use super::platform::Platform;
use crate::server::{Signals, listen};

pub struct Throwaway {
    started: Platform,
    signals: Signals,
    _folder: TempDir,
}

impl Throwaway {
    /// The router listens on this loopback port.
    pub async fn start(port: u16, confine: bool) -> Result<Self> {
        let (signals, folder) =
            (Signals::watch()?, tempfile::Builder::new().prefix("fissile-").tempdir()?);
        if port != 0 {
            listen::bind(([127, 0, 0, 1], port).into(), "--port")?;
        }
        let flags = format!(
            "serve --router-addr 127.0.0.1:{port} --control-addr 127.0.0.1:0 --metrics-addr 127.0.0.1:0 --router-threads 1 --data-dir"
        );
        let words = flags.split(' ').map(std::ffi::OsStr::new).chain([folder.path().as_os_str()]);
        let words = words.chain((!confine).then_some("--no-confinement".as_ref()));
        let serve = Serve::from_arg_matches(
            &Serve::augment_args(Command::new("serve")).try_get_matches_from(words)?,
        )?;
        let started = serve.prepare(Default::default(), None).await?.activate().await?;
        started.lead();
        started.router.ready().await;
        Ok(Self { started, signals, _folder: folder })
    }

    pub fn client(&self) -> Result<Client> {
        let url = self.started.local.info.control.as_deref().unwrap_or_default();
        Ok(Client::new(url, &self.started.token)?)
    }

    /// Lasts until the work is done or a signal comes, and leaves nothing.
    pub async fn run(mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.signals.next() => Ok(()),
        };
        self.started.executor.shut_down().await;
        outcome
    }
}
