//! The listening socket, which the runtime accepts on until it passes it to a function's server.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{FromRawFd, RawFd};
use std::{env, io};

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::net::TcpStream;
use tokio::sync::watch;

pub(super) const FD_VARIABLE: &str = "FISSILE_LISTEN_FD";
const PORT: u16 = 8888;
const BACKLOG: i32 = 4096;

pub(super) struct Listener {
    socket: TcpListener,
    /// It came from the executor of one machine, where instances share the network.
    pub inherited: bool,
    accepting: watch::Sender<bool>,
}

pub(super) struct Accepting {
    socket: Option<tokio::net::TcpListener>,
    address: SocketAddr,
    wanted: watch::Receiver<bool>,
}

impl Listener {
    pub fn open() -> io::Result<(Self, Accepting)> {
        let number = env::var(FD_VARIABLE).ok().and_then(|number| number.parse().ok());
        let socket = number.map_or_else(bind, |number| Ok(inherit(number)))?;
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        socket.set_nonblocking(true)?;
        let (address, (accepting, wanted)) = (socket.local_addr()?, watch::channel(true));
        let listener = Self { socket, inherited: number.is_some(), accepting };
        let socket = Some(tokio::net::TcpListener::from_std(listener.socket()?)?);
        Ok((listener, Accepting { socket, address, wanted }))
    }

    pub fn socket(&self) -> io::Result<TcpListener> {
        self.socket.try_clone()
    }

    pub fn stop_accepting(&self) {
        self.accepting.send_replace(false);
    }
}

impl axum::serve::Listener for Accepting {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        if let Some(socket) = &mut self.socket {
            tokio::select! {
                biased;
                _ = self.wanted.wait_for(|wanted| !wanted) => {}
                accepted = axum::serve::Listener::accept(socket) => return accepted,
            }
        }
        self.socket = None;
        std::future::pending().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

#[allow(unsafe_code)]
fn inherit(number: RawFd) -> TcpListener {
    // SAFETY: whoever started this process passed the socket under that number, for it alone.
    unsafe { TcpListener::from_raw_fd(number) }
}

fn bind() -> io::Result<TcpListener> {
    let port = env::var("RUNTIME_PORT").ok().and_then(|port| port.parse().ok()).unwrap_or(PORT);
    let socket = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}
