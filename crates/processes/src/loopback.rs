//! Keeps a function's own server off the network. Most listen on every address, where they could be
//! called past their routes' guards. So the listening socket is bound to the loopback device from outside.

use std::fs;
use std::net::SocketAddr;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::Socket;

use super::tasks;

const MOST_TASKS: usize = 4096;

pub(super) const EXPOSED: &str = "the server listens on every address, where it could be called past its route's guards, and this system does not let Fissile keep it to loopback. \
    Have it listen on $HOST:$PORT or, if Fissile runs in a container, give that the capability SYS_PTRACE";

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct OwnServer {
    /// The instance's first process.
    pub pid: u32,
    /// Where routers call it. The port in each process's variable `PORT` counts too.
    pub port: Option<u16>,
}

impl OwnServer {
    /// Returns whether it is still open to the network, as where the system lets no process at another's sockets.
    pub async fn keep_to_loopback(self) -> bool {
        let bind_all = move || {
            let mut all = Vec::from_iter(
                tasks::of_tree(self.pid, MOST_TASKS).into_iter().map(|(pid, _)| pid),
            );
            all.dedup();
            all.into_iter()
                .filter(|pid| bind_sockets(*pid, [self.port, port_variable(*pid)]).is_none())
                .count()
        };
        let has_failed =
            tokio::task::spawn_blocking(bind_all).await.is_ok_and(|failures| failures > 0);
        match self.port.filter(|_| has_failed) {
            Some(port) => fissile_fetcher::procfile::is_on_every_address(port).await,
            None => false,
        }
    }
}

fn port_variable(pid: u32) -> Option<u16> {
    let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value =
        variables.split(|byte| *byte == 0).find_map(|variable| variable.strip_prefix(b"PORT="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

/// `None` if that is not allowed. What has gone meanwhile is passed over.
fn bind_sockets(pid: u32, ports: [Option<u16>; 2]) -> Option<()> {
    let Ok(process) = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()) else {
        return Some(());
    };
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
        if !fs::read_link(entry.path())
            .is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(b"socket:"))
        {
            continue;
        }
        let socket = match pidfd_getfd(
            &process,
            entry.file_name().to_str()?.parse().ok()?,
            PidfdGetfdFlags::empty(),
        ) {
            Err(rustix::io::Errno::BADF | rustix::io::Errno::SRCH) => continue,
            taken => Socket::from(taken.ok()?),
        };
        let is_open = |address: SocketAddr| {
            ports.contains(&Some(address.port())) && !address.ip().to_canonical().is_loopback()
        };
        if socket.local_addr().ok().and_then(|it| it.as_socket()).is_some_and(is_open)
            && socket.is_listener().unwrap_or(false)
            && socket.device().ok()?.is_none()
        {
            socket.bind_device(Some(b"lo")).ok()?;
        }
    }
    Some(())
}
