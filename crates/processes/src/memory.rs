//! Memory limits, by a cgroup for each instance that has one, inside the server's own.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

const MOUNTS: &str = "/sys/fs/cgroup";
const PREFIX: &str = "fissile-";

/// The names of a cgroup's files, which differ between the two versions.
struct Files {
    limit: &'static str,
    events: &'static str,
}

const V1: Files = Files { limit: "memory.limit_in_bytes", events: "memory.oom_control" };
const V2: Files = Files { limit: "memory.max", events: "memory.events" };

pub(super) struct Cgroups {
    folder: PathBuf,
    files: &'static Files,
}

/// Dropping it removes it, once it is empty.
pub(super) struct Cgroup {
    folder: PathBuf,
    files: &'static Files,
    bytes: u64,
}

impl Cgroups {
    /// Call it before any process is started. The error says why the system refuses.
    pub fn find() -> io::Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let place = |wanted: &str| {
            own.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers
                    .split(',')
                    .any(|name| name == wanted)
                    .then(|| Path::new(MOUNTS).join(wanted).join(path))
            })
        };
        // A generation that a reload has started is where the first process has moved to.
        let has_moved = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(PREFIX) && name.ends_with("-server")
        };
        let unified = place("").map(|mut folder| {
            let _ = has_moved(&folder) && folder.pop();
            folder
        });
        let cgroups = match (place("memory"), unified) {
            (Some(folder), _) => Self { folder, files: &V1 },
            (None, Some(folder)) => delegate(&folder).map(|()| Self { folder, files: &V2 })?,
            (None, None) => return Err(io::Error::other("the server is in no memory cgroup")),
        };
        cgroups.sweep();
        cgroups.make("trial", 1 << 30)?;
        Ok(cgroups)
    }

    /// Removes what servers that were killed have left.
    fn sweep(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let server = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
            if server.is_some_and(|(pid, _)| {
                pid.parse::<u32>().is_ok() && !Path::new("/proc").join(pid).exists()
            }) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }

    /// For what [`Cgroup::describe`] has said in another generation.
    pub fn resume(&self, (folder, bytes): (PathBuf, u64)) -> Cgroup {
        Cgroup { folder, files: self.files, bytes }
    }

    pub fn make(&self, name: &str, bytes: u64) -> io::Result<Cgroup> {
        let folder = self.folder.join(format!("{PREFIX}{}-{name}", std::process::id()));
        fs::create_dir(&folder)?;
        let cgroup = Cgroup { folder, files: self.files, bytes };
        cgroup.set(self.files.limit, bytes)?;
        // Where there is swap it would only slow down, and not end.
        let _ = cgroup
            .set("memory.memsw.limit_in_bytes", bytes)
            .or_else(|_| cgroup.set("memory.swap.max", 0));
        Ok(cgroup)
    }
}

/// In version 2, a cgroup that hands a controller on may hold no process. So the server moves
/// down, if it has the cgroup to itself.
fn delegate(folder: &Path) -> io::Result<()> {
    let hand_on = || fs::write(folder.join("cgroup.subtree_control"), "+memory");
    hand_on().or_else(|_| {
        if fs::read_to_string(folder.join("cgroup.procs"))?.lines().count() > 1 {
            return Err(io::Error::other("the server shares its cgroup with other processes"));
        }
        let own = folder.join(format!("{PREFIX}{}-server", std::process::id()));
        fs::create_dir(&own)?;
        fs::write(own.join("cgroup.procs"), "0")?;
        hand_on()
    })
}

impl Cgroup {
    pub fn describe(&self) -> (PathBuf, u64) {
        (self.folder.clone(), self.bytes)
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        io::Write::write_all(
            &mut File::options().write(true).open(self.folder.join(file))?,
            value.to_string().as_bytes(),
        )
    }

    /// A process that writes `0` here is in the cgroup.
    pub fn members(&self) -> io::Result<File> {
        File::options().write(true).open(self.folder.join("cgroup.procs"))
    }

    /// With all that it has started, such as the runtime behind an init.
    pub fn add(&self, pid: u32) -> io::Result<()> {
        self.set("cgroup.procs", pid.into())?;
        let mut family: Vec<_> =
            super::tasks::of_tree(pid, usize::MAX).into_iter().map(|(pid, _)| pid).collect();
        family.dedup();
        for member in family.into_iter().skip(1) {
            match self.set("cgroup.procs", member.into()) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The limit, if a process was killed for exceeding it.
    pub fn exceeded(&self) -> Option<u64> {
        let events = fs::read_to_string(self.folder.join(self.files.events)).ok()?;
        events
            .lines()
            .any(|line| line.strip_prefix("oom_kill ").is_some_and(|kills| kills != "0"))
            .then_some(self.bytes)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.folder);
    }
}
