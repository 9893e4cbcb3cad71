//! One supervised process: its folder, its port, its output and its end.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use socket2::{Domain, Socket, Type};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::{mpsc, watch};

use super::logs::{Logs, Output};
use super::tether;
use crate::Launch;

const BACKLOG: i32 = 4096;
/// How long the last output is waited for, should something outside the group hold the pipe.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// What all processes of a back end share.
pub(super) struct Host {
    pub folder: PathBuf,
    pub logs: Arc<Logs>,
    /// The ports of living processes, some of which may not have bound theirs yet.
    pub ports: Arc<Mutex<HashSet<u16>>>,
}

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    /// It inherits a listening socket, so connections queue even before it is up.
    Runtime,
    /// It binds the number in `PORT`, and has its function's files from the start.
    Server(&'a Launch),
}

/// Dropping it kills the process and all that it started.
pub(super) struct Process {
    pub name: String,
    pub pid: u32,
    pub address: SocketAddr,
    pub folder: PathBuf,
    /// What a runtime wants to see before it loads anything.
    pub key: String,
    pub output: Arc<Output>,
    orders: mpsc::Sender<Duration>,
    end: watch::Receiver<Option<String>>,
}

impl Host {
    pub fn spawn(
        &self,
        stem: &str,
        mut command: Command,
        variables: &BTreeMap<String, String>,
        role: Role<'_>,
    ) -> io::Result<Process> {
        let name = format!("{stem}-{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        let folder =
            tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir_in(&self.folder)?;
        for part in ["userfunc", "secrets", "configs", "tmp"] {
            std::fs::create_dir(folder.path().join(part))?;
        }
        if command.as_std().get_current_dir().is_none() {
            command.current_dir(folder.path());
        }
        let output = Arc::new(Output::new(self.logs.clone(), &name));
        if let Role::Server(launch) = role {
            furnish(folder.path(), &output, launch)?;
        }
        let (socket, lease) = self.lease_port()?;
        let (address, key) = (lease.address, uuid::Uuid::new_v4().simple().to_string());
        set_variables(&mut command, folder.path(), variables);
        let listener = matches!(role, Role::Runtime).then_some(socket);
        match &listener {
            Some(socket) => {
                socket.listen(BACKLOG)?;
                command.env("FISSILE_LISTEN_FD", tether::INHERITED.to_string());
                command.env("FISSILE_SPECIALIZE_KEY", &key)
            }
            None => command.env("PORT", address.port().to_string()),
        };
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let (child, tether) = tether::spawn(command, listener.as_ref().map(Socket::as_raw_fd))?;

        let ((orders, inbox), (ended, end)) = (mpsc::channel(1), watch::channel(None));
        let (pid, path) = (child.id().unwrap_or(0), folder.path().to_owned());
        let process =
            Process { name, pid, address, folder: path, key, output: output.clone(), orders, end };
        tokio::spawn(async move {
            let copier = output.clone();
            let copying = tokio::spawn(async move { copier.copy(reader).await });
            let (cause, asked) = supervise(child, tether, inbox).await;
            let _ = tokio::time::timeout(LAST_WORDS, copying).await;
            if !asked {
                output.note(&format!("[fissile] the instance {cause}"));
            }
            ended.send_replace(Some(cause));
            tokio::task::spawn_blocking(move || drop((folder, lease)));
        });
        Ok(process)
    }

    fn lease_port(&self) -> io::Result<(Socket, Lease)> {
        // Sockets that got a leased port stay open meanwhile, so that it is not offered again.
        let mut refused = Vec::new();
        loop {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            let address =
                socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
            if self.ports.lock().insert(address.port()) {
                return Ok((socket, Lease { address, ports: self.ports.clone() }));
            }
            refused.push(socket);
        }
    }
}

/// Writes a function's secrets and config maps, and directs the output to its log.
pub(super) fn furnish(folder: &Path, output: &Output, launch: &Launch) -> io::Result<()> {
    output.attribute_to(launch.function.object_name());
    fissile_fetcher::write_files(&folder.join("secrets"), &launch.revision.secrets)?;
    fissile_fetcher::write_files(&folder.join("configs"), &launch.revision.configs)
}

struct Lease {
    address: SocketAddr,
    ports: Arc<Mutex<HashSet<u16>>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ports.lock().remove(&self.address.port());
    }
}

/// Of this process's own variables, an instance gets `PATH` alone.
fn set_variables(command: &mut Command, folder: &Path, variables: &BTreeMap<String, String>) {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    command.env_clear().env("PATH", path).env("LANG", "C.UTF-8");
    command.env("HOME", folder).env("TMPDIR", folder.join("tmp")).envs(variables);
    command.env("USERFUNCVOL", folder.join("userfunc"));
    command.env("FISSILE_SECRETS_DIR", folder.join("secrets"));
    command.env("FISSILE_CONFIGS_DIR", folder.join("configs"));
}

/// Returns how the process ended, and whether it was asked to.
async fn supervise(
    mut child: tokio::process::Child,
    tether: tether::Tether,
    mut orders: mpsc::Receiver<Duration>,
) -> (String, bool) {
    let (asked, grace) = tokio::select! {
        biased;
        _ = child.wait() => (false, None),
        grace = orders.recv() => (true, grace),
    };
    // The child has not been reaped, so its id is still its group's.
    if let Some((grace, group)) = grace.zip(child.id().and_then(|id| Pid::from_raw(id as i32))) {
        let _ = kill_process_group(group, Signal::TERM);
        let _ = tokio::time::timeout(grace, child.wait()).await;
    }
    drop(tether);
    // In case it has left its group.
    let _ = child.start_kill();
    (child.wait().await.map_or_else(|error| format!("was lost: {error}"), describe), asked)
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(libc::SIGKILL)) => "was killed by SIGKILL, as happens when memory runs out".into(),
        _ => format!("was killed by {}", status.to_string().replacen(": ", " ", 1)),
    }
}

impl Process {
    pub fn has_ended(&self) -> bool {
        self.end.borrow().is_some()
    }

    /// Resolves to the cause. It does not keep the process alive.
    pub fn end(&self) -> BoxFuture<'static, String> {
        let mut end = self.end.clone();
        Box::pin(async move {
            let cause = end.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
            cause.unwrap_or_else(|| "was lost".into())
        })
    }

    /// SIGTERM, and SIGKILL after `grace`.
    pub async fn stop(&self, grace: Duration) {
        let _ = self.orders.try_send(grace);
        self.end().await;
    }
}
