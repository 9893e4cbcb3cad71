//! An instance's own folders in a pod that has several, and what keeps it out of the others'.

use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use fissile_supervision::landlock::{Landlock, Rules};
use rustix::fs::{Mode, OFlags};

use crate::pod::{CODE, CONFIGS, SECRETS};

const TEMPORARY: &str = "/tmp";
/// `/secrets/NAMESPACE` is a link to the descriptor of this number, and so leads each process to its
/// own. They are high, because runtimes hand only such ones on to their children.
const LINKS: [(&str, RawFd); 2] = [(SECRETS, 1000), (CONFIGS, 1001)];

pub fn make_links(namespace: &str) -> io::Result<()> {
    for (root, number) in LINKS {
        let link = Path::new(root).join(namespace);
        // The volume outlasts a restart of the container.
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(format!("/proc/self/fd/{number}"), link)?;
    }
    Ok(())
}

/// What it is given is in one volume, and what it writes is in the one that has a size limit.
#[derive(Clone)]
pub struct Folders {
    given: PathBuf,
    written: PathBuf,
}

impl Folders {
    pub fn make() -> io::Result<Self> {
        let name = &uuid::Uuid::new_v4().simple().to_string()[..12];
        let folders =
            Self { given: Path::new(CODE).join(name), written: Path::new(TEMPORARY).join(name) };
        folders.variables().iter().try_for_each(|(_, path)| fs::create_dir_all(path))?;
        Ok(folders)
    }

    pub fn code(&self) -> PathBuf {
        self.given.join("userfunc")
    }

    pub fn secrets(&self) -> PathBuf {
        self.given.join("secrets")
    }

    pub fn configs(&self) -> PathBuf {
        self.given.join("configs")
    }

    pub fn home(&self) -> PathBuf {
        self.written.join("home")
    }

    pub fn variables(&self) -> [(&'static str, PathBuf); 5] {
        [
            ("HOME", self.home()),
            ("TMPDIR", self.written.join("tmp")),
            ("USERFUNCVOL", self.code()),
            ("FISSILE_SECRETS_DIR", self.secrets()),
            ("FISSILE_CONFIGS_DIR", self.configs()),
        ]
    }

    /// Those that the links lead to, each with its number.
    pub fn descriptors(&self, namespace: &str) -> io::Result<Vec<(RawFd, OwnedFd)>> {
        let open = |(root, (_, number)): (PathBuf, (&str, RawFd))| {
            let folder = root.join(namespace);
            fs::create_dir_all(&folder)?;
            let opened = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let is_in_the_way = |it: &OwnedFd| {
                LINKS.iter().any(|(_, number)| *number == std::os::fd::AsRawFd::as_raw_fd(it))
            };
            let above = LINKS[LINKS.len() - 1].1 + 1;
            Ok((
                number,
                if is_in_the_way(&opened) {
                    rustix::io::fcntl_dupfd_cloexec(opened, above)?
                } else {
                    opened
                },
            ))
        };
        [self.secrets(), self.configs()].into_iter().zip(LINKS).map(open).collect()
    }

    /// It allows all that the container has, but for the other instances' folders.
    pub fn ruleset(&self) -> io::Result<Option<Landlock>> {
        let mut rules = Rules::default();
        let hidden = [CODE, TEMPORARY, SECRETS, CONFIGS, "/proc", "/dev"].map(PathBuf::from);
        rules.allow_entries(Path::new("/"), false, &hidden);
        rules.allow_entries(
            Path::new("/dev"),
            false,
            &["/dev/shm", "/dev/termination-log"].map(PathBuf::from),
        );
        LINKS.iter().for_each(|(root, _)| rules.allow(Path::new(root), true, &[]));
        [&self.given, &self.written].into_iter().for_each(|own| rules.allow(own, false, &[]));
        rules.make()
    }

    pub fn remove(self) {
        [self.given, self.written].into_iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
    }
}
