//! Kills an instance that writes too much, or starts too many processes.
//!
//! Neither has a limit in the kernel that works for every user and without namespaces, so both are
//! counted. The machine's totals are cheap to read, and instances are looked at when those have moved.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal, setpriority_process};

use super::tasks;

const POLL: Duration = Duration::from_millis(100);
/// What others free can hide an instance's growth, so a look is due this often if anything moves.
const ROUND: Duration = Duration::from_secs(2);
/// However full the disk is, an instance with less is not the cause.
const LEAST_BLAMED: u64 = 1 << 20;
/// Looking at files takes at most this share of the time.
const REST: u32 = 5;

#[derive(Clone, Copy)]
pub struct Quota {
    pub bytes: u64,
    /// Threads count.
    pub processes: usize,
}

/// One instance's use.
pub(super) struct Account {
    pid: u32,
    pub handle: OwnedFd,
    folder: PathBuf,
    /// What is older in its folder was put there for it.
    pub opened: Mutex<SystemTime>,
    /// Why it was killed.
    pub excess: OnceLock<String>,
}

impl Account {
    pub fn new(pid: u32, handle: OwnedFd, folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            pid,
            handle,
            folder,
            opened: SystemTime::now().into(),
            excess: OnceLock::new(),
        })
    }

    fn kill(&self, why: String) {
        let _ = self.excess.set(why);
        // Without a namespace, one that has left the group would outlive it.
        let tree = tasks::of_tree(self.pid, usize::from(u16::MAX));
        if pidfd_send_signal(&self.handle, Signal::KILL).is_ok() {
            for pid in tree.into_iter().filter_map(|(pid, _)| Pid::from_raw(pid.try_into().ok()?)) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
    }

    /// With the files that it has unlinked and holds open.
    fn written(&self, quota: Quota) -> u64 {
        let (opened, mut due, mut bytes) = (*self.opened.lock(), vec![self.folder.clone()], 0);
        let is_new = |facts: &fs::Metadata| {
            let changed = Duration::new(facts.ctime().unsigned_abs(), facts.ctime_nsec() as u32);
            SystemTime::UNIX_EPOCH + changed > opened
        };
        // An empty file uses up the disk too.
        let size = |facts: &fs::Metadata| (facts.blocks() * 512).max(4096);
        while let Some(folder) = due.pop().filter(|_| bytes <= quota.bytes) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(facts) = entry.metadata() else { continue };
                bytes += if is_new(&facts) { size(&facts) } else { 0 };
                due.extend(facts.is_dir().then(|| entry.path()));
            }
        }
        let mut pids: Vec<_> =
            tasks::of_tree(self.pid, quota.processes).iter().map(|it| it.0).collect();
        pids.dedup();
        let held = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten();
        let disk = self.folder.metadata().map_or(0, |facts| facts.dev());
        let unlinked = held.filter_map(|held| held.ok()?.path().metadata().ok());
        let unlinked = unlinked.filter(|facts| facts.nlink() == 0 && facts.dev() == disk);
        let unlinked: std::collections::HashMap<_, _> =
            unlinked.map(|it| (it.ino(), size(&it))).collect();
        bytes + unlinked.values().sum::<u64>()
    }
}

/// Dropping it ends its threads.
pub(super) struct Enforcer([mpsc::Sender<Weak<Account>>; 2]);

impl Enforcer {
    /// `disk` holds the instances' folders. A look at many files must not delay one at processes.
    pub fn start(quota: Quota, disk: PathBuf) -> io::Result<Self> {
        let (mut used, mut rests_until) = (Level::default(), Instant::now());
        let mut cleared = rests_until;
        let files = watch("quota-files", move |accounts| {
            let Some(free) = free_bytes(&disk) else { return };
            let began = Instant::now();
            if began < rests_until || !used.has_risen(u64::MAX - free, quota.bytes.min(free) / 8) {
                return;
            }
            let all: Vec<_> = accounts.iter().map(|it| (it.written(quota), it)).collect();
            for (_, account) in all.iter().filter(|(written, _)| *written > quota.bytes) {
                let most = quota.bytes >> 20;
                account.kill(format!(
                    "was killed for writing over {most} MiB of temporary files (--max-temp-size)"
                ));
            }
            // Only the largest, and the next only when the files of that one have had time to go.
            if let Some((written, account)) = all.iter().max_by_key(|(written, _)| written)
                && *written > free.max(LEAST_BLAMED)
                && began >= cleared
            {
                let has = written >> 20;
                account.kill(format!(
                    "was killed as the disk filled up, for its {has} MiB of temporary files"
                ));
                cleared = began + ROUND;
            }
            rests_until = began + began.elapsed() * REST;
        })?;
        let (mut running, most) = (Level::default(), quota.processes);
        let processes = watch("quota-tasks", move |accounts| {
            if running.has_risen(all_tasks().unwrap_or(u64::MAX), most as u64 / 8) {
                for account in
                    accounts.iter().filter(|it| tasks::of_tree(it.pid, most).len() > most)
                {
                    account.kill(format!(
                        "was killed for having over {most} processes and threads (--max-processes)"
                    ));
                }
            }
        })?;
        Ok(Self([files, processes]))
    }

    pub fn watch(&self, account: &Arc<Account>) {
        *account.opened.lock() = SystemTime::now();
        self.0.iter().for_each(|inbox| drop(inbox.send(Arc::downgrade(account))));
    }
}

/// Calls `look` again and again, on a thread that sleeps while there is no instance.
fn watch(
    name: &'static str,
    mut look: impl FnMut(&[Arc<Account>]) + Send + 'static,
) -> io::Result<mpsc::Sender<Weak<Account>>> {
    let (sender, inbox) = mpsc::channel::<Weak<Account>>();
    std::thread::Builder::new().name(name.into()).spawn(move || {
        let _vital = fissile_reconcile::vital::Guard(name);
        // Where that is allowed, so that it gets its turn among the processes that it must count.
        let _ = setpriority_process(Some(rustix::thread::gettid()), -10);
        while let Ok(first) = inbox.recv() {
            let mut all = vec![first];
            while !all.is_empty() {
                std::thread::sleep(POLL);
                for new in inbox.try_iter() {
                    all.retain(|known| !known.ptr_eq(&new));
                    all.push(new);
                }
                all.retain(|account| account.strong_count() > 0);
                look(&all.iter().filter_map(Weak::upgrade).collect::<Vec<_>>());
            }
        }
    })?;
    Ok(sender)
}

/// A total of the machine's.
#[derive(Default)]
struct Level {
    /// At the last look, and the lowest since.
    seen: u64,
    lowest: u64,
    looked: Option<Instant>,
}

impl Level {
    /// Whether a look is due.
    fn has_risen(&mut self, level: u64, step: u64) -> bool {
        self.lowest = self.lowest.min(level);
        let is_overdue = self.looked.is_none_or(|at| at.elapsed() >= ROUND) && level != self.seen;
        let is_due = is_overdue || level - self.lowest > step;
        if is_due {
            *self = Self { seen: level, lowest: level, looked: Some(Instant::now()) };
        }
        is_due
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail * disk.f_frsize)
}

fn all_tasks() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok()
}
