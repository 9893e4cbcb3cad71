//! A warmed runtime from which instances are forked. Its side of the exchange, and the reasons for
//! it, are in the Python runtime's `parent.py`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::process::Pid;

use super::Channel;
use super::child::Process;
use super::life::{Life, Witness};
use super::sandbox::View;

pub(super) struct Parent {
    pub process: Process,
    pub control: Channel,
    /// What it sees, and so its children do, unless it is unconfined.
    pub view: Option<View>,
}

impl Parent {
    /// The child keeps its parent alive, which alone can tell how it ends.
    pub async fn fork(
        self: Arc<Self>,
        settings: &[u8],
        listener: OwnedFd,
        output: OwnedFd,
        ruleset: Option<OwnedFd>,
    ) -> io::Result<Life> {
        let (channel, theirs) = Channel::pair()?;
        channel.send_bytes(settings, &Vec::from_iter(ruleset.as_ref().map(AsFd::as_fd))).await?;
        let asked = self
            .control
            .send_bytes(b"f", &[theirs.as_fd(), listener.as_fd(), output.as_fd()])
            .await;
        drop((theirs, listener, output));
        let handle = match asked.and(channel.receive_bytes().await) {
            Ok((_, mut handles)) if !handles.is_empty() => handles.remove(0),
            Ok((cause, _)) if !cause.is_empty() => {
                return Err(io::Error::other(String::from_utf8_lossy(&cause)));
            }
            _ => {
                let cause = self.process.end().await;
                return Err(io::Error::other(format!(
                    "the runtime {cause}{}",
                    self.process.output.tail()
                )));
            }
        };
        let pid = number_of(&handle)
            .ok_or_else(|| io::Error::other("the instance ended as it started"))?;
        Ok(Life::new(pid, handle, Witness::Parent(channel, self)))
    }
}

/// In this process's namespace, where the parent's numbers mean nothing.
fn number_of(handle: &OwnedFd) -> Option<Pid> {
    let facts =
        std::fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    let number: u32 =
        facts.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()?;
    Pid::from_raw(number as i32)
}
