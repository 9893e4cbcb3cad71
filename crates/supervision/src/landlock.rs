//! Landlock rulesets. A process under one sees every path where it is, and may open only those of
//! its rules. It can neither signal nor inspect processes that are not under it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::spawn::Confinement;

/// An older kernel enforces the part of it that it knows.
const RIGHTS: ABI = ABI::V9;

pub const DEVICES: [&str; 6] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

pub struct Rules(Vec<(PathBuf, BitFlags<AccessFs>)>);

impl Default for Rules {
    /// With what every process needs.
    fn default() -> Self {
        let (read, all) = (AccessFs::from_read(RIGHTS), AccessFs::from_all(RIGHTS));
        let devices = DEVICES.map(|path| (path.into(), all));
        // Landlock itself keeps other processes' memory and variables closed. Semaphores have random
        // names in the shared folder, which it cannot list.
        let others = [("/proc".into(), read), ("/dev/shm".into(), all & !AccessFs::ReadDir)];
        Self(devices.into_iter().chain(others).collect())
    }
}

impl Rules {
    /// A rule holds for all that is below its path, so a folder with something hidden in it is allowed
    /// entry by entry. All of it can be listed.
    pub fn allow(&mut self, path: &Path, read_only: bool, hidden: &[PathBuf]) {
        if !hidden.iter().any(|closed| closed.starts_with(path)) {
            let rights =
                if read_only { AccessFs::from_read(RIGHTS) } else { AccessFs::from_all(RIGHTS) };
            return self.0.push((path.into(), rights));
        }
        self.0.push((path.into(), AccessFs::ReadDir.into()));
        self.allow_entries(path, read_only, hidden);
    }

    /// The same, but neither the folder nor what is hidden in it can be listed.
    pub fn allow_entries(&mut self, folder: &Path, read_only: bool, hidden: &[PathBuf]) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // A rule for a link would be for what it leads to.
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink())
                && !hidden.contains(&entry.path())
            {
                self.allow(&entry.path(), read_only, hidden);
            }
        }
    }

    /// `None` if the kernel does not offer Landlock.
    pub fn make(self) -> io::Result<Option<Landlock>> {
        let beneath = self.0.into_iter().filter_map(|(path, rights)| {
            let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(RIGHTS) };
            Some(Ok(PathBeneath::new(PathFd::new(path).ok()?, rights)))
        });
        let made = || {
            let ruleset = Ruleset::default().handle_access(AccessFs::from_all(RIGHTS))?;
            ruleset
                .scope(Scope::from_all(RIGHTS))?
                .create()?
                .add_rules::<_, _, _, landlock::RulesetError>(beneath)
        };
        Ok(Option::<OwnedFd>::from(made().map_err(io::Error::other)?).map(Landlock))
    }
}

/// A ruleset.
pub struct Landlock(pub OwnedFd);

impl Confinement for Landlock {
    fn has_namespaces(&self) -> bool {
        false
    }

    fn carry_out(&self) -> io::Result<()> {
        let none = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        // With this, exec does not give root its capabilities back.
        thread::set_no_new_privs(true)?;
        // SAFETY: it takes a descriptor that is open, and no pointer.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
