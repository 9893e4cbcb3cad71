//! What the two generations of a reload tell each other, in this order:
//!
//! 1. The old one offers the data folder, and sends the listening sockets by Pingora's hand-over.
//! 2. The new one does all that can fail, and says that it is ready. Up to here, the old one has
//!    changed nothing.
//! 3. The old one stops its executor and its controllers, and sends the instances. Its router serves on
//!    with the slots that it holds.
//! 4. The new one starts its executor and accepts. The old router states its slots to that executor.
//! 5. The old one stops accepting and stops its triggers, and the new one starts its timers.

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fissile_processes::Channel;
use serde::{Deserialize, Serialize};

use super::data_folder::DataFolder;
use super::upgrade::SocketPath;
use crate::server::sockets::Sockets;

const SOCKET: &str = "handover.sock";
const POLL: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// With the folder's lock.
    Offer {
        data: PathBuf,
        sockets: Vec<String>,
    },
    Ready(Successor),
    /// With `true`, the instances follow.
    Yield(bool),
    Serving,
    Closed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Successor {
    pub control: SocketAddr,
    /// A digest of what instances have been started under. They are adopted only if it is the same.
    pub terms: String,
}

/// The old generation's side, until the new one is ready.
pub(super) async fn offer(
    to: &Channel,
    folder: &DataFolder,
    sockets: &Sockets,
) -> Result<Successor> {
    let meeting = SocketPath::new(&folder.path, SOCKET)?;
    let _ = std::fs::remove_file(&meeting.path);
    let offer = Message::Offer { data: folder.path.clone(), sockets: sockets.names() };
    to.send(&offer, &[folder.lock().as_fd()]).await?;
    let sending = async {
        // Pingora would look only once a second.
        while !Path::new(&meeting.path).exists() {
            tokio::time::sleep(POLL).await;
        }
        tokio::time::sleep(POLL).await;
        sockets.send(meeting).await?;
        std::future::pending().await
    };
    tokio::select! {
        failure = sending => failure,
        message = to.receive() => match message?.0 {
            Message::Ready(successor) => Ok(successor),
            _ => bail!("the new process has answered out of turn"),
        },
    }
}

/// The new generation's side of the first step. `wanted` is the data folder by its own settings.
pub(super) async fn accept(from: &Channel, wanted: &Path) -> Result<(DataFolder, Sockets)> {
    let (Message::Offer { data, sockets }, mut lock) = from.receive().await? else {
        bail!("the old process has spoken out of turn")
    };
    ensure!(
        wanted.canonicalize().is_ok_and(|it| it == data),
        "the data folder cannot change in a reload: it is {}, and the settings have {}",
        data.display(),
        wanted.display()
    );
    let folder = DataFolder::with_lock(
        data,
        lock.pop().map(File::from).context("the folder's lock is missing")?,
    )?;
    let sockets = Sockets::receive(SocketPath::new(&folder.path, SOCKET)?, sockets).await?;
    Ok((folder, sockets))
}

impl AsRef<str> for SocketPath {
    fn as_ref(&self) -> &str {
        &self.path
    }
}
