//! The allowlist: which of the machine's files a confined process sees, whatever enforces that.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use fissile_model::Mount;
use parking_lot::Mutex;
use rustix::fs::{Access, access};

const SYSTEM: [&str; 12] = [
    "/bin", "/etc", "/gnu", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/sbin", "/snap",
    "/sys", "/usr",
];
/// These are often links to another program's folder, where they are replaced as they change.
const LINKED: [&str; 3] = ["/etc/resolv.conf", "/etc/hosts", "/etc/localtime"];
/// Where the system keeps keys and passwords beside the settings that every program needs.
const SETTINGS: [&str; 2] = ["/etc", "/usr/local/etc"];
/// How long it is trusted that no private file has appeared among those.
const FRESH: Duration = Duration::from_secs(5);

/// What every process sees, and what none does.
pub(crate) struct Allowlist {
    runtimes: PathBuf,
    /// In a hidden folder. A process is shown those that its function names.
    volumes: PathBuf,
    readable: Vec<PathBuf>,
    /// The server's own folders.
    hidden: Vec<PathBuf>,
    private: Mutex<Option<(Instant, Arc<[PathBuf]>)>>,
}

/// What one process sees besides its own folders.
pub(crate) struct View {
    /// A folder comes before what is mounted inside it. Each `host` is free of links.
    pub mounts: Vec<Mount>,
    /// These stay closed, even inside a mount.
    pub hidden: Vec<PathBuf>,
}

/// At its own path.
pub(crate) fn shown(path: impl Into<PathBuf>, read_only: bool) -> Mount {
    let path = path.into();
    Mount { host: path.clone(), path, read_only }
}

pub(super) fn is_the_systems(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

/// The system's folders that are links to others, as `/bin` mostly is.
pub(super) fn system_links() -> impl Iterator<Item = (&'static Path, PathBuf)> {
    SYSTEM.iter().filter_map(|path| Some((Path::new(path), fs::read_link(path).ok()?)))
}

impl Allowlist {
    pub fn new(
        hidden: [&Path; 2],
        [runtimes, volumes]: [&Path; 2],
        readable: &[PathBuf],
    ) -> io::Result<Self> {
        hidden.into_iter().chain([runtimes]).try_for_each(fs::create_dir_all)?;
        let mut hidden =
            hidden.map(Path::canonicalize).into_iter().collect::<io::Result<Vec<_>>>()?;
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self {
            runtimes: runtimes.into(),
            volumes: volumes.into(),
            readable: readable.into(),
            hidden,
            private: Mutex::default(),
        })
    }

    pub(super) fn is_the_servers(&self, real: &Path) -> bool {
        self.hidden.iter().any(|folder| real.starts_with(folder))
    }

    /// What does not exist is left out, and so is what lies in the server's own folders.
    pub fn view(&self, more: &[Mount]) -> View {
        let system = SYSTEM.iter().map(PathBuf::from).filter(|path| !path.is_symlink());
        let linked = LINKED.iter().filter_map(|path| {
            let real = Path::new(path).canonicalize().ok()?;
            Some(
                real.parent()
                    .filter(|folder| folder.components().count() > 2)
                    .unwrap_or(&real)
                    .into(),
            )
        });
        let common = system
            .chain(linked)
            .chain(self.readable.iter().cloned())
            .chain([self.runtimes.clone()]);
        let mut wanted = Vec::new();
        for mount in common.map(|path| shown(path, true)).chain(more.iter().cloned()) {
            let Ok(real) = mount.host.canonicalize() else { continue };
            // The runtimes are in the data folder where there is no folder for caches.
            let is_volume =
                !mount.read_only && mount.host.ancestors().nth(2) == Some(&self.volumes);
            if self.is_the_servers(&real) && mount.host != self.runtimes && !is_volume {
                continue;
            }
            // A program may be called by a path with links, and find its files by the real one.
            wanted.extend((mount.host == mount.path).then(|| shown(&real, mount.read_only)));
            wanted.push(Mount { host: real, ..mount });
        }
        wanted.sort_by(|a, b| (&a.path, a.read_only).cmp(&(&b.path, b.read_only)));
        let mut mounts = Vec::<Mount>::new();
        for mount in wanted {
            let is_within = |outer: &&Mount| mount.path.starts_with(&outer.path);
            let is_there = mounts.iter().rfind(is_within).is_some_and(|outer| {
                let rest = mount.path.strip_prefix(&outer.path).unwrap_or(&mount.path);
                outer.host.join(rest).canonicalize().is_ok_and(|real| real == mount.host)
                    && (mount.read_only || !outer.read_only)
            });
            // The runtimes stay as they are, even inside a folder that can be written.
            let is_linked = system_links().any(|(link, _)| mount.path.starts_with(link));
            if (!is_there || mount.path == self.runtimes) && !is_linked {
                mounts.push(mount);
            }
        }
        // One that is asked for by name is shown, private or not.
        let is_asked = |path: &&PathBuf| {
            self.readable
                .iter()
                .chain(more.iter().map(|it| &it.host))
                .any(|it| it.starts_with(path))
        };
        let private = self.private();
        let hidden = self.hidden.iter().chain(private.iter().filter(|path| !is_asked(path)));
        View { mounts, hidden: hidden.filter(|path| path.exists()).cloned().collect() }
    }

    /// The system's settings that the server's user can read, and other users cannot.
    fn private(&self) -> Arc<[PathBuf]> {
        let mut known = self.private.lock();
        if let Some((_, private)) = known.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return private.clone();
        }
        let (mut due, mut private) = (Vec::from(SETTINGS.map(PathBuf::from)), Vec::new());
        while let Some(folder) = due.pop() {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_symlink()))
            {
                let Ok(facts) = entry.metadata() else { continue };
                if facts.permissions().mode() & 0o004 != 0 {
                    due.extend(facts.is_dir().then(|| entry.path()));
                } else if facts.len() > 0 && access(entry.path(), Access::READ_OK).is_ok() {
                    private.push(entry.path());
                }
            }
        }
        known.insert((Instant::now(), private.into())).1.clone()
    }
}

impl View {
    /// Those folders of a `PATH` that are in sight. A shell would stop at a program that it finds
    /// and may not run.
    pub fn search_path(&self, path: &OsString) -> OsString {
        let is_in_sight = |folder: &PathBuf| {
            is_the_systems(folder)
                || self.mounts.iter().any(|mount| folder.starts_with(&mount.path))
        };
        env::join_paths(env::split_paths(path).filter(is_in_sight)).unwrap_or_default()
    }
}
