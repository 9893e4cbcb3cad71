//! A process that runs, whoever started it: how it is signalled, and how its end is learnt.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process_group, pidfd_open,
    pidfd_send_signal, waitid,
};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::Channel;
use super::tether::Tether;

#[allow(unsafe_code)]
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Who can tell how a process has ended.
pub enum Witness<P> {
    /// With a copy of its handle.
    Kernel(AsyncFd<OwnedFd>),
    /// The process that it was forked from, which it keeps alive.
    Parent(Channel, P),
}

/// The leader of a process group.
pub struct Life<P> {
    pub pid: Pid,
    /// Unlike its number, this never comes to mean another process.
    pub handle: OwnedFd,
    /// `None` if it had ended before it could be tied.
    pub tether: Option<Tether>,
    pub witness: Witness<P>,
}

impl<P> Life<P> {
    pub fn new(pid: Pid, handle: OwnedFd, witness: Witness<P>) -> Self {
        Self { pid, handle, tether: Tether::tie(pid).ok(), witness }
    }

    /// For a child of this process or of the server's first, which nothing else waits for.
    pub fn of_child(pid: Pid) -> io::Result<Self> {
        let handle = pidfd_open(pid, PidfdFlags::empty())?;
        let witness = Witness::Kernel(watch(handle.try_clone()?)?);
        Ok(Self::new(pid, handle, witness))
    }

    async fn status(&self) -> io::Result<ExitStatus> {
        let raw = match &self.witness {
            Witness::Parent(channel, _) => {
                let (status, _) = channel.receive_bytes().await?;
                let gone = |_| io::Error::other("the process that it was forked from has ended");
                Some(String::from_utf8_lossy(&status).parse().map_err(gone)?)
            }
            Witness::Kernel(watched) => {
                let _ended = watched.readable().await?;
                match waitid(WaitId::PidFd(watched.as_fd()), WaitIdOptions::EXITED) {
                    Ok(end) => end.and_then(|it| {
                        it.terminating_signal().or(it.exit_status().map(|code| code << 8))
                    }),
                    Err(_) => super::reaper::status_of_zombie(self.pid),
                }
            }
        };
        raw.map(ExitStatus::from_raw).ok_or_else(|| io::Error::other("it has no exit status"))
    }

    /// Lasts until it ends by itself, is given a grace period, or `orders` closes, which kills it.
    /// Returns how it ended, and whether it was asked to.
    pub async fn supervise(
        &mut self,
        mut orders: mpsc::Receiver<Duration>,
    ) -> (io::Result<ExitStatus>, bool) {
        let grace = tokio::select! {
            biased;
            status = self.status() => return (status, false),
            grace = orders.recv() => grace,
        };
        if let Some(grace) = grace.filter(|_| self.minds_sigterm()) {
            let _ = kill_process_group(self.pid, Signal::TERM);
            if let Ok(status) = tokio::time::timeout(grace, self.status()).await {
                return (status, true);
            }
        }
        self.tether = None;
        // The tether does not reach one that has left its group, or is the first of a namespace.
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
        (self.status().await, true)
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

/// A first process that stands before the function's tells of that one's SIGKILL as a shell would.
pub fn was_killed(status: &ExitStatus) -> bool {
    status.signal() == Some(libc::SIGKILL) || status.code() == Some(128 + libc::SIGKILL)
}

/// `exceeded` is the memory limit that it is known to have reached.
pub fn describe(status: io::Result<ExitStatus>, exceeded: Option<u64>) -> String {
    let status = match status {
        Ok(status) => status,
        Err(error) => return format!("was lost: {error}"),
    };
    match (status.code(), was_killed(&status), exceeded) {
        (_, true, Some(bytes)) => {
            format!("was killed for exceeding its memory limit of {} MiB", bytes >> 20)
        }
        (_, true, None) => "was killed by SIGKILL, as happens when memory runs out".into(),
        (Some(code), ..) => format!("exited with status {code}"),
        _ => format!("was killed by {}", status.to_string().replacen(": ", " ", 1)),
    }
}
