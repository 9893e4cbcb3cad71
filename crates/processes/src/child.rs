//! One supervised process: its folder, its output and its end.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fissile_fetcher::LinkedFile;
use fissile_fetcher::build::TempFolder;
use fissile_link::Address;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::addresses::Lease;
use super::memory::Cgroup;
use super::output::Output;
use super::parent::Life;
use super::quota::Account;
use super::scratch::Inherited;
use fissile_executor::Launch;
use fissile_supervision::life::{describe, was_killed};

/// How long the last output is waited for, should something outside the group hold the pipe.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// What a process has from before it starts until it has ended.
pub(super) struct Allocation {
    pub name: String,
    pub folder: Folder,
    pub lease: Lease,
    pub key: String,
    pub output: Arc<Output>,
    pub printed: pipe::Receiver,
    pub cgroup: Arc<OnceLock<Cgroup>>,
}

/// Dropping it removes it.
pub(super) struct Folder {
    pub path: Option<PathBuf>,
    /// What it is in, if that is not this generation's own.
    pub within: Option<Arc<Inherited>>,
}

impl Folder {
    pub fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or("".as_ref())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The process may have made a folder read-only.
        self.path.iter().for_each(|path| drop(TempFolder::remove(path)));
    }
}

/// All of a process that is no longer watched, and still runs.
pub(super) type Parts = (Allocation, Life);

#[derive(Clone)]
struct End {
    cause: String,
    /// Something outside it ended it, so another in its place may fare better.
    struck: bool,
}

/// Dropping it kills the process and all that it started.
pub(super) struct Process {
    pub name: String,
    pub pid: u32,
    pub address: Address,
    pub folder: PathBuf,
    /// What a runtime wants to see before it loads anything, and then on every call.
    pub key: String,
    pub output: Arc<Output>,
    /// Set if it has a memory limit.
    pub cgroup: Arc<OnceLock<Cgroup>>,
    pub account: Arc<Account>,
    /// Held while the pool asks whether it is up. A function that was loaded first would take that
    /// question for a call.
    pub probe: Arc<Mutex<()>>,
    pub linked: Arc<OnceLock<Vec<LinkedFile>>>,
    orders: mpsc::Sender<Duration>,
    release: mpsc::Sender<oneshot::Sender<Parts>>,
    end: watch::Receiver<Option<End>>,
}

impl Process {
    pub fn supervise(allocation: Allocation, mut life: Life) -> io::Result<Self> {
        let Allocation { name, folder, lease, key, output, mut printed, cgroup } = allocation;
        let (release, mut releases) = mpsc::channel::<oneshot::Sender<Parts>>(1);
        let ((orders, inbox), (ended, end)) = (mpsc::channel(1), watch::channel(None));
        let pid = life.pid.as_raw_nonzero().get().unsigned_abs();
        let account = Account::new(pid, life.handle.try_clone()?, folder.path().into());
        let linked = Arc::<OnceLock<Vec<LinkedFile>>>::default();
        let process = Self {
            linked: linked.clone(),
            name: name.clone(),
            pid,
            account: account.clone(),
            address: lease.address.clone(),
            folder: folder.path().to_owned(),
            key: key.clone(),
            output: output.clone(),
            cgroup: cgroup.clone(),
            probe: Arc::default(),
            orders,
            release,
            end,
        };
        tokio::spawn(async move {
            let stop = CancellationToken::new();
            let (copier, stopped) = (output.clone(), stop.clone());
            let copying = tokio::spawn(async move {
                copier.copy(&mut printed, &stopped).await;
                printed
            });
            let (status, asked) = tokio::select! {
                biased;
                end = life.supervise(inbox) => end,
                Some(reply) = releases.recv() => {
                    stop.cancel();
                    let Ok(printed) = copying.await else { return };
                    let allocation = Allocation { name, folder, lease, key, output, printed, cgroup };
                    return drop(reply.send((allocation, life)));
                }
            };
            drop((life, releases));
            if let Some(files) = linked.get().cloned() {
                let _ = tokio::task::spawn_blocking(move || {
                    files.iter().try_for_each(LinkedFile::restore)
                })
                .await;
            }
            let exceeded = cgroup.get().and_then(Cgroup::exceeded);
            let excess = account.excess.get().cloned();
            let struck =
                exceeded.is_none() && excess.is_none() && status.as_ref().map_or(true, was_killed);
            let cause = excess.unwrap_or_else(|| describe(status, exceeded));
            let _ = tokio::time::timeout(LAST_WORDS, copying).await;
            if !asked {
                output.note(&format!("[fissile] the instance {cause}"));
            }
            ended.send_replace(Some(End { cause, struck }));
            tokio::task::spawn_blocking(|| drop((lease, cgroup, folder)));
        });
        Ok(process)
    }

    /// Has what it saves over these links reach their volumes, for as long as it runs and as it ends.
    pub fn keep_linked(&self, files: Vec<LinkedFile>) {
        if !files.is_empty() && self.linked.set(files.clone()).is_ok() {
            tokio::spawn(
                futures_util::future::select(self.end(), Box::pin(LinkedFile::keep(files)))
                    .map(drop),
            );
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.borrow().is_some()
    }

    pub fn was_struck(&self) -> bool {
        self.end.borrow().as_ref().is_some_and(|end| end.struck)
    }

    /// Resolves to the cause. It does not keep the process alive.
    pub fn end(&self) -> BoxFuture<'static, String> {
        let mut end = self.end.clone();
        Box::pin(async move {
            let end = end.wait_for(Option::is_some).await.ok().and_then(|end| end.clone());
            end.map_or_else(|| "was lost".into(), |end| end.cause)
        })
    }

    /// Stops watching it. `None` if it has ended.
    pub async fn release(&self) -> Option<Parts> {
        let (reply, parts) = oneshot::channel();
        self.release.try_send(reply).ok()?;
        parts.await.ok()
    }

    /// SIGTERM, and SIGKILL after `grace`.
    pub async fn stop(&self, grace: Duration) {
        let _ = self.orders.try_send(grace);
        self.end().await;
    }
}

/// Writes a function's secrets and config maps, and directs the output to its log.
pub(super) fn furnish(folder: &Path, output: &Output, launch: &Launch) -> io::Result<()> {
    output.attribute_to(&launch.callee(), &launch.function.uid);
    fissile_fetcher::write_files(&folder.join("secrets"), &launch.revision.secrets)?;
    fissile_fetcher::write_files(&folder.join("configs"), &launch.revision.configs)
}
