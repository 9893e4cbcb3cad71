//! Shows a running instance its package without copying it: the cache's folder, with one of the
//! instance's own over it that takes all changes.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, fsconfig_create, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen, move_mount,
};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{
    ThreadNameSpaceType as Space, UnshareFlags, move_into_thread_name_spaces, unshare_unsafe,
};

const STACK: usize = 64 * 1024;

pub(crate) struct Overlay {
    /// A handle of the instance's first process.
    instance: OwnedFd,
    lower: CString,
    upper: CString,
    work: CString,
    /// As the instance sees it.
    target: CString,
    outcome: Result<(), Errno>,
}

impl Overlay {
    /// `upper` and `work` are empty folders on one file system.
    pub fn new(instance: OwnedFd, [lower, upper, work, target]: [&Path; 4]) -> io::Result<Self> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (lower, upper, work, target) = (text(lower)?, text(upper)?, text(work)?, text(target)?);
        Ok(Self { instance, lower, upper, work, target, outcome: Err(Errno::CANCELED) })
    }

    /// Only a process of one thread can enter another's namespaces. So one is started for this, which
    /// shares the server's memory and is therefore cheap. `done` is called before that has quite ended.
    pub fn mount(mut self, done: impl FnOnce(io::Result<()>)) {
        extern "C" fn run(overlay: *mut c_void) -> c_int {
            // SAFETY: it is the pointer below, whose owner is suspended until this process ends.
            let overlay = unsafe { &mut *overlay.cast::<Overlay>() };
            overlay.outcome = overlay.enter_and_mount();
            0
        }
        let mut stack = vec![0_u128; STACK / size_of::<u128>()];
        let (top, flags) =
            (stack.as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
        // SAFETY: the stack and `self` outlive the child's use of memory, for which this thread waits.
        // The child makes only system calls, and neither allocates nor locks.
        let child = unsafe { libc::clone(run, top.cast(), flags, (&raw mut self).cast()) };
        if child < 0 {
            return done(Err(io::Error::last_os_error()));
        }
        done(self.outcome.map_err(Into::into));
        let _ = waitpid(Pid::from_raw(child), WaitOptions::empty());
    }

    fn enter_and_mount(&self) -> Result<(), Errno> {
        // The layers must be in sight, and in a mount namespace in which it has the right to mount.
        move_into_thread_name_spaces(self.instance.as_fd(), Space::USER)?;
        // SAFETY: only unsharing descriptors could break what other code assumes.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        // To free that namespace takes the kernel a while, so it is held until this process ends.
        std::mem::forget(rustix::fs::open(c"/proc/self/ns/mnt", OFlags::RDONLY, Mode::empty())?);
        let context = fsopen(c"overlay", FsOpenFlags::empty())?;
        for (option, folder) in
            [(c"lowerdir", &self.lower), (c"upperdir", &self.upper), (c"workdir", &self.work)]
        {
            fsconfig_set_string(&context, option, &**folder)?;
        }
        // Its changes need not outlast a crash, and its end would otherwise sync the whole disk.
        [c"userxattr", c"volatile"]
            .into_iter()
            .try_for_each(|flag| fsconfig_set_flag(&context, flag))?;
        fsconfig_create(&context)?;
        let plain = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
        let mount = fsmount(&context, FsMountFlags::empty(), plain)?;
        move_into_thread_name_spaces(self.instance.as_fd(), Space::MOUNT)?;
        move_mount(&mount, c"", CWD, &*self.target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    }
}
