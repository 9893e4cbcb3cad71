//! Ties a process group's life to this process, even through `kill -9`.
//!
//! The kernel signals the owner of a pipe's end when the other end closes. Both ends stay here,
//! each armed to send SIGKILL to the group, so whichever closes first kills it. That needs no
//! watchdog, and nothing from the child; unlike a parent-death signal it reaches grandchildren.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;

/// Linux's `F_SETSIG`, which the `libc` crate has only for some targets.
const F_SETSIG: libc::c_int = 10;

/// Dropping it kills the group, unless another process has copies of both ends.
pub struct Tether(pub [OwnedFd; 2]);

impl Tether {
    pub fn tie(group: Pid) -> io::Result<Self> {
        let ends: [OwnedFd; 2] = pipe_with(PipeFlags::CLOEXEC)?.into();
        let owner = -group.as_raw_nonzero().get();
        for end in &ends {
            for (request, value) in
                [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
            {
                // SAFETY: every request made here takes an integer, not a pointer.
                if unsafe { libc::fcntl(end.as_raw_fd(), request, value) } == -1 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(Self(ends))
    }
}
