//! The listening socket, which the runtime accepts on until it passes it to a function's server.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::{env, io};

use socket2::Socket;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio_util::either::Either;

pub(super) const FD_VARIABLE: &str = "FISSILE_LISTEN_FD";
const PORT: u16 = 8888;
const BACKLOG: i32 = 4096;
/// What stands for the peer of a Unix socket.
const LOCAL: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub(super) struct Listener {
    socket: Socket,
    /// It came from the executor of one machine, where instances share the network.
    pub inherited: bool,
    accepting: watch::Sender<bool>,
}

pub(super) struct Acceptor(Either<tokio::net::TcpListener, UnixListener>);

pub(super) struct Accepting {
    socket: Option<Acceptor>,
    wanted: watch::Receiver<bool>,
}

impl Listener {
    pub fn open() -> io::Result<(Self, Accepting)> {
        let number = env::var(FD_VARIABLE).ok().and_then(|number| number.parse().ok());
        let socket = number.map_or_else(bind, |number| Ok(inherit(number)))?;
        socket.set_cloexec(true)?;
        socket.set_nonblocking(true)?;
        let (accepting, wanted) = watch::channel(true);
        let listener = Self { socket, inherited: number.is_some(), accepting };
        let socket = Some(listener.acceptor()?);
        Ok((listener, Accepting { socket, wanted }))
    }

    pub fn socket(&self) -> io::Result<OwnedFd> {
        self.socket.try_clone().map(Into::into)
    }

    pub fn acceptor(&self) -> io::Result<Acceptor> {
        Ok(Acceptor(match self.socket.local_addr()?.is_unix() {
            true => Either::Right(UnixListener::from_std(self.socket()?.into())?),
            false => Either::Left(tokio::net::TcpListener::from_std(self.socket()?.into())?),
        }))
    }

    pub fn stop_accepting(&self) {
        self.accepting.send_replace(false);
    }

    /// Connections are refused from now on.
    pub fn close(&self) {
        self.stop_accepting();
        let _ = self.socket.shutdown(std::net::Shutdown::Read);
    }
}

impl Acceptor {
    pub async fn accept(&mut self) -> (Either<TcpStream, UnixStream>, SocketAddr) {
        match &mut self.0 {
            Either::Left(socket) => {
                let (client, peer) = axum::serve::Listener::accept(socket).await;
                let _ = client.set_nodelay(true);
                (Either::Left(client), peer)
            }
            Either::Right(socket) => {
                (Either::Right(axum::serve::Listener::accept(socket).await.0), LOCAL)
            }
        }
    }
}

impl axum::serve::Listener for Accepting {
    type Io = Either<TcpStream, UnixStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        if let Some(socket) = &mut self.socket {
            tokio::select! {
                biased;
                _ = self.wanted.wait_for(|wanted| !wanted) => {}
                accepted = socket.accept() => return accepted,
            }
        }
        self.socket = None;
        std::future::pending().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(LOCAL)
    }
}

#[allow(unsafe_code)]
fn inherit(number: RawFd) -> Socket {
    // SAFETY: whoever started this process passed the socket under that number, for it alone.
    unsafe { Socket::from_raw_fd(number) }
}

fn bind() -> io::Result<Socket> {
    let port = env::var("RUNTIME_PORT").ok().and_then(|port| port.parse().ok()).unwrap_or(PORT);
    let socket = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
