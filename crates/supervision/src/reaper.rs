//! How instances end after a reload. They stay children of the server's first process, whichever
//! generation serves. That process collects a dead one only after a while, so that the generation
//! which watches it can first read its status.

use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use super::tasks;

const PATIENCE: Duration = Duration::from_secs(1);

/// As `waitpid` would give it. `None` unless the process has ended, and is not collected yet.
pub fn status_of_zombie(pid: Pid) -> Option<i32> {
    let facts = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = facts.rsplit_once(") ")?.1.split_whitespace();
    fields.next().filter(|state| *state == "Z").and(fields.nth(48))?.parse().ok()
}

/// Makes this process the parent of what its descendants leave behind. The future collects those,
/// and never ends.
pub fn adopt_orphans() -> io::Result<impl Future<Output = ()>> {
    set_child_subreaper(Some(getpid()))?;
    let mut deaths = signal(SignalKind::child())?;
    Ok(async move {
        loop {
            let children =
                tasks::of_process(std::process::id()).flat_map(|task| tasks::children(&task));
            let children = children.filter_map(|pid| Pid::from_raw(pid as i32));
            let dead: Vec<_> = children.filter(|pid| status_of_zombie(*pid).is_some()).collect();
            if dead.is_empty() {
                deaths.recv().await;
                continue;
            }
            tokio::time::sleep(PATIENCE).await;
            for pid in dead {
                let _ = waitpid(Some(pid), WaitOptions::NOHANG);
            }
        }
    })
}
