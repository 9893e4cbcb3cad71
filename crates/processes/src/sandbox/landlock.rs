//! Holds a process to its view by Landlock, where the system refuses namespaces. It sees every path
//! where it is, and may open only those of the view.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::View;
use super::view::DEVICES;

/// An older kernel enforces the part of it that it knows.
const RIGHTS: ABI = ABI::V9;

type Rule = (PathBuf, BitFlags<AccessFs>);

/// `own` are the folders that it may write in.
pub(super) fn ruleset(view: &View, own: &[&Path]) -> io::Result<OwnedFd> {
    let (read, all) = (AccessFs::from_read(RIGHTS), AccessFs::from_all(RIGHTS));
    let mut rules: Vec<Rule> = own.iter().map(|path| (path.into(), all)).collect();
    rules.extend(DEVICES.map(|path| (path.into(), all)));
    // Landlock itself keeps other processes' memory and variables closed. Semaphores have random
    // names in the shared folder, which it cannot list.
    rules.extend([("/proc".into(), read), ("/dev/shm".into(), all & !AccessFs::ReadDir)]);
    for mount in &view.mounts {
        allow(&mount.host, if mount.read_only { read } else { all }, &view.hidden, &mut rules);
    }
    let beneath = rules.into_iter().filter_map(|(path, rights)| {
        let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(RIGHTS) };
        Some(Ok(PathBeneath::new(PathFd::new(path).ok()?, rights)))
    });
    let made = || {
        let ruleset = Ruleset::default().handle_access(all)?.scope(Scope::from_all(RIGHTS))?;
        ruleset.create()?.add_rules::<_, _, _, landlock::RulesetError>(beneath)
    };
    let descriptor: Option<OwnedFd> = made().map_err(io::Error::other)?.into();
    descriptor.ok_or_else(|| io::Error::other("this kernel does not offer it"))
}

/// A rule holds for all that is below its path, so a folder with something hidden in it is allowed
/// entry by entry.
fn allow(path: &Path, rights: BitFlags<AccessFs>, hidden: &[PathBuf], rules: &mut Vec<Rule>) {
    if !hidden.iter().any(|closed| closed.starts_with(path)) {
        return rules.push((path.into(), rights));
    }
    rules.push((path.into(), AccessFs::ReadDir.into()));
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        // A rule for a link would be for what it leads to.
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && !hidden.contains(&entry.path())
        {
            allow(&entry.path(), rights, hidden, rules);
        }
    }
}

/// It does not allocate, so it can run between fork and exec.
pub(super) fn restrict(ruleset: &OwnedFd) -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // With this, exec does not give root its capabilities back.
    thread::set_no_new_privs(true)?;
    // SAFETY: it takes a descriptor that is open, and no pointer.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
