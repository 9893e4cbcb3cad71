//! Builds a root for a process from its view, with its own folders at the paths that they have in a
//! pod, and with its own processes.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind_recursive,
    mount_change, unmount,
};
use rustix::process::{chdir, getegid, geteuid, pivot_root};
use rustix::thread::{self, CapabilitiesSecureBits as SecureBits, CapabilitySet};
use serde_json::{Value, json};

use super::view::system_links;
use super::{FOLDERS, Role, View};
use fissile_supervision::landlock::DEVICES;

/// Where a parent sees the folders of all instances, for those that it forks.
pub(crate) const INSTANCES: &str = "/.instances";
/// Where a build sees its cache.
pub(crate) const CACHE: &str = "/.cache";
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// A new file system: its type, place, flags and options.
type Fresh = (&'static CStr, &'static str, MountFlags, &'static CStr);

/// Those that each instance has for itself, a forked one too.
fn file_systems() -> [Fresh; 3] {
    // The kernel's settings go by their owner, and would let root's instances change them.
    let of_proc = if geteuid().is_root() { PLAIN | MountFlags::RDONLY } else { PLAIN };
    [
        (c"proc", "/proc", of_proc, c""),
        (c"tmpfs", "/dev/shm", PLAIN, c"size=64m"),
        (c"devpts", "/dev/pts", PLAIN - MountFlags::NODEV, c"newinstance,ptmxmode=0666"),
    ]
}

/// The arguments of each `mount` call by which a forked instance replaces its parent's folders with
/// its own. The view's mounts inside those are carried over.
pub(crate) fn mounts_of_fork(folder: &Path, view: &View) -> io::Result<Vec<Value>> {
    let (mut calls, bind) = (Vec::new(), libc::MS_BIND | libc::MS_REC);
    let among_all = Path::new(INSTANCES).join(folder.file_name().unwrap_or_default());
    for (name, at) in FOLDERS {
        for mount in &view.mounts {
            let Ok(rest) = mount.path.strip_prefix(at) else { continue };
            let place = folder.join(name).join(rest);
            fs::create_dir_all(if mount.host.is_dir() {
                &place
            } else {
                place.parent().unwrap_or(folder)
            })?;
            if !mount.host.is_dir() {
                fs::File::create(place)?;
            }
            calls.push(json!([mount.path, among_all.join(name).join(rest), "", bind, ""]));
        }
        calls.push(json!([among_all.join(name), at, "", bind, ""]));
    }
    for (kind, at, flags, options) in file_systems() {
        let [kind, options] = [kind, options].map(CStr::to_string_lossy);
        calls.push(json!([kind, at, kind, flags.bits(), options]));
    }
    Ok(calls)
}

enum Step {
    Write(&'static CStr, String),
    Propagate(CString, Propagation),
    Mount { kind: &'static CStr, at: CString, flags: MountFlags, options: &'static CStr },
    Folder(CString),
    File(CString),
    Link { to: CString, at: CString },
    Bind { from: CString, at: CString },
    ReadOnly { at: CString, recursive: bool },
    Pivot(CString),
    Enter(CString),
}

pub(crate) struct Plan {
    steps: Vec<Step>,
    /// It keeps the right to make namespaces, to confine those that it forks.
    forks: bool,
}

/// The steps so far. Paths are as the process will see them.
struct Draft<'a> {
    root: &'a Path,
    steps: Vec<Step>,
}

fn text(path: impl AsRef<Path>) -> io::Result<CString> {
    CString::new(path.as_ref().as_os_str().as_bytes()).map_err(io::Error::other)
}

impl Draft<'_> {
    fn inside(&self, path: impl AsRef<Path>) -> io::Result<CString> {
        text(self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref())))
    }

    fn folders(&mut self, path: &Path) -> io::Result<()> {
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev().skip(1) {
            self.steps.push(Step::Folder(self.inside(folder)?));
        }
        Ok(())
    }

    fn bind(&mut self, from: &Path, at: impl AsRef<Path>) -> io::Result<()> {
        let (at, is_folder) = (at.as_ref(), from.is_dir());
        self.folders(at.parent().filter(|_| !is_folder).unwrap_or(at))?;
        let at = self.inside(at)?;
        self.steps.extend((!is_folder).then(|| Step::File(at.clone())));
        self.steps.push(Step::Bind { from: text(from)?, at });
        Ok(())
    }

    fn mount(
        &mut self,
        (kind, at, flags, options): (&'static CStr, &Path, MountFlags, &'static CStr),
    ) -> io::Result<()> {
        self.folders(at)?;
        self.steps.push(Step::Mount { kind, at: self.inside(at)?, flags, options });
        Ok(())
    }

    /// Returns the folders that it has covered, which are yet to be made read-only.
    fn show(&mut self, view: &View) -> io::Result<Vec<PathBuf>> {
        let mut covered = Vec::new();
        for mount in &view.mounts {
            self.bind(&mount.host, &mount.path)?;
            if mount.read_only {
                self.steps.push(Step::ReadOnly { at: self.inside(&mount.path)?, recursive: true });
            }
            for hidden in &view.hidden {
                let Ok(at) = hidden.strip_prefix(&mount.host).map(|rest| mount.path.join(rest))
                else {
                    continue;
                };
                if hidden.is_dir() {
                    self.mount((c"tmpfs", &at, PLAIN, c""))?;
                    covered.push(at);
                } else {
                    self.bind("/dev/null".as_ref(), at)?;
                }
            }
        }
        Ok(covered)
    }
}

impl Plan {
    pub(super) fn new(
        root: &Path,
        folder: &Path,
        working: &Path,
        role: Role<'_>,
        view: &View,
    ) -> io::Result<Self> {
        let steps = vec![
            Step::Write(c"/proc/self/setgroups", "deny".into()),
            Step::Write(c"/proc/self/uid_map", identity_map(geteuid().as_raw())),
            Step::Write(c"/proc/self/gid_map", identity_map(getegid().as_raw())),
            Step::Propagate(c"/".into(), Propagation::DOWNSTREAM | Propagation::REC),
            Step::Mount { kind: c"tmpfs", at: text(root)?, flags: PLAIN, options: c"mode=755" },
            // Or the new root would appear again inside the folder that holds it.
            Step::Propagate(text(root)?, Propagation::UNBINDABLE),
        ];
        let mut draft = Draft { root, steps };
        for (name, at) in FOLDERS {
            draft.bind(&folder.join(name), at)?;
        }
        match role {
            Role::Instance => {}
            Role::Parent(instances) => draft.bind(instances, INSTANCES)?,
            Role::Build(cache) => draft.bind(cache, CACHE)?,
        }
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            draft.bind(device, device)?;
        }
        for (kind, at, flags, options) in file_systems() {
            draft.mount((kind, at.as_ref(), flags, options))?;
        }
        for (at, to) in system_links().chain(DEVICE_LINKS.map(|(at, to)| (at.as_ref(), to.into())))
        {
            draft.steps.push(Step::Link { to: text(to)?, at: draft.inside(at)? });
        }
        let covered = draft.show(view)?;
        // A process may start in a folder that it is not shown, which is then empty.
        draft.folders(working)?;
        for path in covered.iter().map(PathBuf::as_path).chain(["/".as_ref()]) {
            draft.steps.push(Step::ReadOnly { at: draft.inside(path)?, recursive: false });
        }
        draft.steps.extend([Step::Pivot(text(root)?), Step::Enter(text(working)?)]);
        Ok(Self { steps: draft.steps, forks: matches!(role, Role::Parent(_)) })
    }
}

/// Root is shown as `nobody`. A server that finds itself root, as nginx does, tries to change owners
/// or users, and gives up when it has no right to.
fn identity_map(id: u32) -> String {
    const NOBODY: u32 = 65534;
    format!("{} {id} 1", if id == 0 { NOBODY } else { id })
}

impl Plan {
    /// For the first process of new user, mount and PID namespaces, before it runs its command.
    pub fn carry_out(&self) -> io::Result<()> {
        self.steps.iter().try_for_each(Step::take)?;
        // Without these, exec would give root every right to undo the mounts.
        thread::set_capabilities_secure_bits(SecureBits::NO_ROOT | SecureBits::NO_ROOT_LOCKED)?;
        thread::set_no_new_privs(true)?;
        if self.forks {
            let mut sets = thread::capabilities(None)?;
            sets.inheritable = CapabilitySet::SYS_ADMIN;
            thread::set_capabilities(None, sets)?;
            thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)?;
        }
        Ok(())
    }
}

impl Step {
    fn take(&self) -> io::Result<()> {
        match self {
            Self::Write(path, text) => {
                let file =
                    rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::io::write(file, text.as_bytes())?;
            }
            Self::Propagate(at, how) => mount_change(&**at, *how)?,
            Self::Mount { kind, at, flags, options } => {
                mount(*kind, &**at, *kind, *flags, *options)?
            }
            Self::File(at) if rustix::fs::stat(&**at).is_ok() => {}
            Self::File(at) => {
                rustix::fs::open(&**at, OFlags::CREATE | OFlags::CLOEXEC, Mode::from(0o644))?;
            }
            Self::Folder(at) => match rustix::fs::mkdir(&**at, Mode::from(0o755)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            },
            Self::Link { to, at } => rustix::fs::symlink(&**to, &**at)?,
            Self::Bind { from, at } => mount_bind_recursive(&**from, &**at)?,
            Self::ReadOnly { at, recursive } => make_read_only(at, *recursive)?,
            Self::Pivot(root) => {
                chdir(&**root)?;
                pivot_root(c".", c".")?;
                unmount(c".", UnmountFlags::DETACH)?;
            }
            Self::Enter(folder) => chdir(&**folder)?,
        }
        Ok(())
    }
}

fn make_read_only(at: &CStr, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (flags, size) = (if recursive { libc::AT_RECURSIVE } else { 0 }, size_of_val(&attributes));
    // SAFETY: both pointers are to values that outlive the call, and the size is the second's.
    match unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            at.as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
