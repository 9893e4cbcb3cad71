//! Ties a process group's life to this process, even through `kill -9`.
//!
//! The kernel signals the owner of a pipe's end when the other end closes. Both ends stay here,
//! each armed to send SIGKILL to the group, so whichever closes first kills it. That needs no
//! watchdog, and nothing from the child; unlike a parent-death signal it reaches grandchildren.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::process::{Child, Command};

/// Linux's `F_SETSIG`, which the `libc` crate has only for some targets.
const F_SETSIG: libc::c_int = 10;

/// The number that an inherited descriptor gets. Node.js hands high ones on to its children.
pub(super) const INHERITED: RawFd = 3;

/// Dropping it kills the group.
pub(super) struct Tether {
    _ends: (OwnedFd, OwnedFd),
}

/// Starts a command as the leader of a new group, with `inherited` open in it.
pub(super) fn spawn(mut command: Command, inherited: Option<RawFd>) -> io::Result<(Child, Tether)> {
    let ends = pipe_with(PipeFlags::CLOEXEC)?;
    let descriptors = [ends.0.as_raw_fd(), ends.1.as_raw_fd()];
    // Arming in the child leaves no moment in which it runs untethered.
    let prepare = move || {
        // SAFETY: `getpid` cannot fail and touches no memory.
        let group = unsafe { libc::getpid() };
        for end in descriptors {
            control(end, libc::F_SETOWN, -group)?;
            control(end, F_SETSIG, libc::SIGKILL)?;
            control(end, libc::F_SETFL, libc::O_ASYNC)?;
        }
        let Some(descriptor) = inherited else { return Ok(()) };
        // SAFETY: whatever had that number belongs to the parent, and exec would close it.
        unsafe { libc::dup2(descriptor, INHERITED) };
        control(INHERITED, libc::F_SETFD, 0)
    };
    // SAFETY: between fork and exec the closure makes only async-signal-safe system calls, and
    // neither allocates nor locks.
    unsafe { command.process_group(0).pre_exec(prepare) };
    Ok((command.spawn()?, Tether { _ends: ends }))
}

fn control(descriptor: RawFd, request: libc::c_int, value: libc::c_int) -> io::Result<()> {
    // SAFETY: every request made here takes an integer, not a pointer.
    match unsafe { libc::fcntl(descriptor, request, value) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
