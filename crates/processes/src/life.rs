//! A process that runs, whoever started it: how it is signalled, and how its end is learnt.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open,
    pidfd_send_signal, waitid,
};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::tether::Tether;

#[allow(unsafe_code)]
pub(super) fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// The leader of a process group.
pub(super) struct Life {
    pub pid: Pid,
    /// Unlike its number, this never comes to mean another process.
    pub handle: OwnedFd,
    /// `None` if it had ended before it could be tied.
    tether: Option<Tether>,
    status: BoxFuture<'static, io::Result<ExitStatus>>,
}

impl Life {
    pub fn new(
        pid: Pid,
        handle: OwnedFd,
        status: BoxFuture<'static, io::Result<ExitStatus>>,
    ) -> Self {
        Self { pid, handle, tether: Tether::tie(pid).ok(), status }
    }

    /// For a child of this process that nothing else waits for.
    pub fn of_child(pid: Pid) -> io::Result<Self> {
        let handle = pidfd_open(pid, PidfdFlags::empty())?;
        let watched = watch(handle.try_clone()?)?;
        let status = async move {
            let _ended = watched.readable().await?;
            let end = waitid(WaitId::PidFd(watched.as_fd()), WaitIdOptions::EXITED)?;
            let raw = end.and_then(|end| {
                end.terminating_signal().or(end.exit_status().map(|code| code << 8))
            });
            raw.map(ExitStatus::from_raw).ok_or_else(|| io::Error::other("it has no exit status"))
        };
        Ok(Self::new(pid, handle, Box::pin(status)))
    }

    /// Lasts until it ends by itself, is given a grace period, or `orders` closes, which kills it.
    /// Returns how it ended, and whether it was asked to.
    pub async fn supervise(
        mut self,
        mut orders: mpsc::Receiver<Duration>,
    ) -> (io::Result<ExitStatus>, bool) {
        let grace = tokio::select! {
            biased;
            status = &mut self.status => return (status, false),
            grace = orders.recv() => grace,
        };
        if let Some(grace) = grace.filter(|_| self.minds_sigterm()) {
            let _ = kill_process_group(self.pid, Signal::TERM);
            if let Ok(status) = tokio::time::timeout(grace, &mut self.status).await {
                return (status, true);
            }
        }
        drop(self.tether);
        // The tether does not reach one that has left its group, or is the first of a namespace.
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
        (self.status.await, true)
    }

    /// The first process of a namespace is spared signals that it has no handler for. It would sit
    /// out its grace period, where any other would end at once.
    fn minds_sigterm(&self) -> bool {
        let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", self.pid)) else {
            return true;
        };
        let masks = status.lines().filter_map(|line| {
            let (name, mask) = line.split_once(":\t")?;
            ["SigCgt", "SigBlk", "SigIgn"]
                .contains(&name)
                .then(|| u64::from_str_radix(mask, 16).ok())?
        });
        masks.into_iter().any(|mask| mask & (1 << (libc::SIGTERM - 1)) != 0)
    }
}
