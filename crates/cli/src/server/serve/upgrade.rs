//! `fissile upgrade`, and the socket in the data folder by which it asks the server to reload.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::net::UnixListener;

use crate::{folders, output};

const AFTER_FAILURE: Duration = Duration::from_millis(100);

/// A socket in the folder `scratch`, by a path that is short however deep the data folder lies.
pub(super) struct SocketPath {
    _folder: File,
    pub path: String,
}

impl SocketPath {
    pub fn new(data: &Path, name: &str) -> io::Result<Self> {
        let folder = File::open(data.join("scratch"))?;
        Ok(Self { path: format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()), _folder: folder })
    }

    fn of_upgrades(data: &Path) -> io::Result<Self> {
        Self::new(data, "upgrade.sock")
    }
}

#[derive(clap::Args)]
pub struct Upgrade {
    /// The server's data folder [default: $FISSILE_DATA_DIR, or ~/.local/share/fissile]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Upgrade {
    pub fn run(self) -> Result<()> {
        let (data, mut answer) = (self.data_dir.map_or_else(folders::data, Ok)?, String::new());
        let connected =
            SocketPath::of_upgrades(&data).and_then(|socket| UnixStream::connect(&socket.path));
        let absent = || {
            let data = data.display();
            format!(
                "cannot reach a `fissile serve` with the data folder {data}; run this on its machine, as its user or as root"
            )
        };
        connected.with_context(absent)?.read_to_string(&mut answer)?;
        let outcome: Result<(), String> =
            serde_json::from_str(&answer).ok().context("the server is stopping")?;
        outcome
            .map_err(|cause| anyhow!("cannot reload, so the server goes on as it was: {cause}"))?;
        output::say("Reloaded. Requests in flight finish in the earlier process.");
        Ok(())
    }
}

/// To connect is to ask.
pub(super) struct UpgradeSocket(UnixListener, SocketPath);

pub(super) struct Requester(UnixStream);

impl UpgradeSocket {
    pub fn bind(data: &Path) -> io::Result<Self> {
        let socket = SocketPath::of_upgrades(data)?;
        let _ = fs::remove_file(&socket.path);
        Ok(Self(UnixListener::bind(&socket.path)?, socket))
    }

    pub async fn accept(&self) -> Requester {
        loop {
            match self.0.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return Requester(stream),
                Err(_) => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
    }
}

impl Drop for UpgradeSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.1.path);
    }
}

impl Requester {
    pub fn answer(mut self, outcome: Result<(), &str>) {
        let _ = self.0.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
    }
}
