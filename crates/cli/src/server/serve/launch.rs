//! How a generation's process is started: by the same path and arguments as the first, and with the
//! settings as they are now.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use rustix::net::SendFlags;
use tokio::process::Command;

use super::orders::Report;

/// It is set for a later generation, whose standard input is then its link to the supervisor.
const SUCCESSOR: &str = "FISSILE_SUCCESSOR";
/// These are for the first process alone.
const OF_SYSTEMD: [&str; 4] = ["LISTEN_FDNAMES", "LISTEN_FDS", "LISTEN_PID", "NOTIFY_SOCKET"];

/// As they were before the settings file, so that a line which is taken out of it no longer counts.
static VARIABLES: LazyLock<Vec<(OsString, OsString)>> =
    LazyLock::new(|| std::env::vars_os().collect());

/// Puts the file's lines into the environment. Call it before any thread is started.
pub fn apply_settings(file: &std::path::Path) -> Result<()> {
    LazyLock::force(&VARIABLES);
    for (name, value) in crate::client::read_variables(file)? {
        anyhow::ensure!(!value.contains('\0'), "{name} in {} has a NUL", file.display());
        // SAFETY: the process has no other thread that could read the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
    Ok(())
}

/// As it was given. That of the running file would be past any symbolic link, which an upgrade may change.
pub(super) fn program() -> io::Result<PathBuf> {
    // SAFETY: it takes a number, and only reads what the kernel gave the process.
    let path = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
    if path.is_null() {
        return std::env::current_exe();
    }
    // SAFETY: the kernel has put a string there, which lasts as long as the process.
    std::path::absolute(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

/// It has a group of its own, so Ctrl-C reaches it only through the supervisor.
pub(super) fn successor(program: &std::path::Path, link: OwnedFd) -> Command {
    let mut command = Command::new(program);
    let variables = VARIABLES.iter().filter(|(name, _)| !OF_SYSTEMD.iter().any(|it| name == it));
    command.args(std::env::args_os().skip(1)).env_clear().envs(variables.cloned());
    command.env(SUCCESSOR, "1").stdin(link).process_group(0);
    command
}

/// `None` in the first process.
pub(super) fn link_to_supervisor() -> io::Result<Option<OwnedFd>> {
    std::env::var_os(SUCCESSOR).map(|_| io::stdin().as_fd().try_clone_to_owned()).transpose()
}

/// Tells the supervisor why this process ends. False if there is none in another process.
pub fn report_failure(error: &anyhow::Error) -> bool {
    let report = serde_json::to_vec(&Report::Failed(format!("{error:#}"))).unwrap_or_default();
    let send =
        |link| rustix::net::send(link, &report, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok();
    link_to_supervisor().is_ok_and(|link| link.is_some_and(send))
}
