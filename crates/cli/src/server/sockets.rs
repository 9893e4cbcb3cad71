//! A server's listening sockets, which it may have from systemd or from the generation before it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fissile_store::Locks;
use pingora_core::server::Fds;

use super::listen;

const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Sockets {
    of_systemd: Vec<TcpListener>,
    /// Each is named by its flag and that flag's value.
    inherited: HashMap<String, TcpListener>,
    /// Copies of those in use, for the next generation.
    in_use: Vec<(String, TcpListener)>,
    /// Without it, a port that is taken is an error at once.
    pub predecessor: Option<Predecessor>,
}

/// A server that is leaving, and may still have the ports.
pub struct Predecessor {
    pub leaves_by: Instant,
    /// Tells it that its ports are waited for, for as long as the result is kept.
    pub hurry: Box<dyn Fn() -> Option<Locks> + Send + Sync>,
}

#[allow(unsafe_code)]
fn own(descriptor: RawFd) -> TcpListener {
    // SAFETY: both callers have just been given the descriptor, and take it once.
    unsafe { TcpListener::from_raw_fd(descriptor) }
}

impl Sockets {
    /// Call it before any thread is started, because it changes the environment.
    pub fn from_systemd() -> Result<Self> {
        let given = sd_notify::listen_fds().context("cannot take systemd's sockets")?;
        Ok(Self { of_systemd: given.map(own).collect(), ..Self::default() })
    }

    pub fn bind(&mut self, address: SocketAddr, flag: &str) -> Result<TcpListener> {
        let name = format!("{flag}={address}");
        let has_its_port =
            |it: &mut TcpListener| it.local_addr().is_ok_and(|it| it.port() == address.port());
        let given = self
            .inherited
            .remove(&name)
            .or_else(|| self.of_systemd.extract_if(.., has_its_port).next());
        let socket = given.map_or_else(|| self.bind_anew(address, flag), Ok)?;
        socket.set_nonblocking(true)?;
        self.in_use.push((name, socket.try_clone()?));
        Ok(socket)
    }

    fn bind_anew(&self, address: SocketAddr, flag: &str) -> Result<TcpListener> {
        let is_taken = |error: &anyhow::Error| {
            error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|it| it.kind() == ErrorKind::AddrInUse)
        };
        let mut hurried = None;
        loop {
            match (listen::bind(address, flag), &self.predecessor) {
                (Err(error), Some(other))
                    if is_taken(&error) && other.leaves_by > Instant::now() =>
                {
                    hurried.get_or_insert_with(&other.hurry);
                    std::thread::sleep(POLL)
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Call it when all are bound. Clients would wait for ever at a socket that nothing accepts on.
    pub fn close_unused(&mut self) -> Result<()> {
        self.inherited.clear();
        let Some(unused) = self.of_systemd.first() else { return Ok(()) };
        let address = unused.local_addr().context("systemd has passed a socket that is not TCP")?;
        bail!(
            "systemd has passed a socket at {address}, but no address in the settings has that port"
        )
    }

    pub fn names(&self) -> Vec<String> {
        self.in_use.iter().map(|(name, _)| name.clone()).collect()
    }

    /// To the process that [receives](Self::receive) at this path.
    pub async fn send(&self, path: impl AsRef<str> + Send + 'static) -> Result<()> {
        let mut all = Fds::new();
        self.in_use.iter().for_each(|(name, socket)| all.add(name.clone(), socket.as_raw_fd()));
        let sent = tokio::task::spawn_blocking(move || all.send_to_sock(path.as_ref())).await?;
        sent.map(drop).context("cannot hand the sockets over")
    }

    pub async fn receive(
        path: impl AsRef<str> + Send + 'static,
        names: Vec<String>,
    ) -> Result<Self> {
        let receive = move || {
            let mut all = Fds::new();
            all.get_from_sock(path.as_ref()).map(|()| all)
        };
        let all =
            tokio::task::spawn_blocking(receive).await?.context("cannot take the sockets over")?;
        let inherited = names
            .into_iter()
            .filter_map(|name| all.get(&name).map(|it| (name, own(*it))))
            .collect();
        Ok(Self { inherited, ..Self::default() })
    }
}
