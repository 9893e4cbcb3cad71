//! Starts programs, and collects the orphans that they leave: the runtime is process 1, or a subreaper.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use tokio::process::Command;

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const BUSY_ATTEMPTS: usize = 500;
/// So that a busy instance looks for orphans seldom.
const REST: Duration = Duration::from_secs(1);

/// The children that someone waits for.
static OWN: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// The leader of a process group. If it is dropped before its end, the group is killed.
pub(super) struct Child {
    pub process: tokio::process::Child,
    pid: Option<Pid>,
}

impl Child {
    /// A file that was just written may still be open in a process that is about to run another.
    pub async fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut attempts = 0;
        let process = loop {
            attempts += 1;
            match command.process_group(0).spawn() {
                Err(error)
                    if error.kind() == io::ErrorKind::ExecutableFileBusy
                        && attempts < BUSY_ATTEMPTS =>
                {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                outcome => break outcome?,
            }
        };
        let pid = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        OWN.lock().extend(pid);
        Ok(Self { process, pid })
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self.process.id().and(self.pid).map(|leader| kill_process_group(leader, signal));
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        OWN.lock().retain(|pid| Some(*pid) != self.pid);
    }
}

pub(super) async fn reap_orphans(mut endings: tokio::signal::unix::Signal) {
    while endings.recv().await.is_some() {
        let all = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = all.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        for pid in pids.filter(|pid| !OWN.lock().contains(pid)) {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        tokio::time::sleep(REST).await;
    }
}
