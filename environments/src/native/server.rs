//! A compiled function that is an HTTP server. One that Fissile's builders made takes the listening
//! socket, and says on a pipe that it serves. Any other listens on `PORT`, and is relayed to.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::process::ChildStderr;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use super::listener::{Acceptor, FD_VARIABLE, Listener};
use super::program::Program;
use super::reaper::Child;
use super::{Kind, Load, ending};

/// In a pod, as in Fission.
const RELAY_PORT: u16 = 8889;
const START_LIMIT: Duration = Duration::from_secs(30);
const PORT_POLL: Duration = Duration::from_millis(1);
const LAST_WORDS: Duration = Duration::from_millis(200);
/// Of what it printed as it failed to start. A panic's cause comes first.
const MOST_KEPT: usize = 8 * 1024;

pub(super) struct Server {
    child: Child,
    copying: JoinHandle<()>,
    terminate: tokio::signal::unix::Signal,
}

impl Server {
    /// Returns once it serves, with what it offers. The error has what it printed.
    pub async fn start(
        kind: Kind,
        program: &Program,
        load: &Load,
        listener: &Listener,
    ) -> Result<(Self, &'static str), String> {
        let unstartable = |error: io::Error| format!("Cannot start {}: {error}", program.name);
        let terminate = signal(SignalKind::terminate()).map_err(unstartable)?;
        let (mut child, mut ready, inner) =
            spawn(kind, program, load, listener).await.map_err(unstartable)?;
        let said = Arc::default();
        let mut copying = tokio::spawn(copy(child.process.stderr.take(), Arc::clone(&said)));
        let listening = async {
            while TcpStream::connect(inner).await.is_err() {
                tokio::time::sleep(PORT_POLL).await;
            }
        };
        let how = tokio::select! {
            biased;
            Ok(sign) = ready.read_u8() => {
                return Ok((Self { child, copying, terminate }, if sign == b'm' { "key, mux" } else { "" }));
            }
            status = child.wait() => format!("{} before it served", ending(status.map_err(unstartable)?)),
            () = listening => {
                tokio::spawn(relay(listener.acceptor().map_err(unstartable)?, inner));
                return Ok((Self { child, copying, terminate }, ""));
            }
            () = tokio::time::sleep(START_LIMIT) => {
                format!("did not listen on 127.0.0.1:$PORT within {} s", START_LIMIT.as_secs())
            }
        };
        drop(child);
        let _ = tokio::time::timeout(LAST_WORDS, &mut copying).await;
        let said = String::from_utf8_lossy(&said.lock()).into_owned();
        Err(format!("{said}The program {how}."))
    }

    /// The instance ends with its server.
    pub async fn supervise(mut self) -> io::Result<ExitCode> {
        let status = loop {
            tokio::select! {
                status = self.child.wait() => break status?,
                _ = self.terminate.recv() => self.child.signal(Signal::TERM),
            }
        };
        let _ = tokio::time::timeout(LAST_WORDS, self.copying).await;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(ExitCode::from(code.unwrap_or(1) as u8))
    }
}

async fn spawn(
    kind: Kind,
    program: &Program,
    load: &Load,
    listener: &Listener,
) -> io::Result<(Child, pipe::Receiver, SocketAddr)> {
    let inner = match listener.inherited {
        true => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
        false => (Ipv4Addr::LOCALHOST, RELAY_PORT).into(),
    };
    let ((ready, teller), socket) = (io::pipe()?, listener.socket()?);
    let mut command = program.command();
    let variables = match kind {
        // Some stored Rust programs would take Go's variables for a TCP socket. They are relayed to.
        Kind::Rust => ["FISSILE_SOCKET_FD", "FISSILE_OFFER_FD"],
        _ => [FD_VARIABLE, "FISSILE_READY_FD"],
    };
    for (variable, passed) in variables.into_iter().zip([socket.as_fd(), teller.as_fd()]) {
        fcntl_setfd(passed, FdFlags::empty())?;
        command.env(variable, passed.as_raw_fd().to_string());
    }
    command.envs(["PORT", "FISSION_RUNTIME_PORT"].map(|name| (name, inner.port().to_string())));
    command
        .env("FISSILE_ENTRY_POINT", load.function_name.trim())
        .env("FISSILE_CALL_KEY", &load.key)
        .envs(load.log_marks.then_some(("FISSILE_LOG_MARKS", "1")))
        .stdin(Stdio::null())
        .stderr(Stdio::piped());
    Ok((Child::spawn(&mut command).await?, pipe::Receiver::from_owned_fd(ready.into())?, inner))
}

/// Passes its standard error on, and keeps the start of it.
async fn copy(printed: Option<ChildStderr>, said: Arc<Mutex<Vec<u8>>>) {
    let (Some(mut printed), mut buffer) = (printed, [0; 4096]) else { return };
    while let Ok(count @ 1..) = printed.read(&mut buffer).await {
        let _ = io::stderr().write_all(&buffer[..count]);
        let said = &mut *said.lock();
        said.extend(buffer[..count].iter().take(MOST_KEPT - said.len()));
    }
}

/// By connection, so that upgrades and streams pass as they are.
async fn relay(mut outer: Acceptor, inner: SocketAddr) {
    loop {
        let (mut client, _) = outer.accept().await;
        tokio::spawn(async move {
            let mut server = TcpStream::connect(inner).await?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
