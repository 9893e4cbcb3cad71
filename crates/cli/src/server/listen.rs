//! Binds the servers' sockets, and serves the plain HTTP services.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

const HANDSHAKE: Duration = Duration::from_secs(10);

/// Accepts `host:port`, and `:port` for every address: of both families, where there is IPv6.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = match text.starts_with(':') {
        true if UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() => format!("[::]{text}"),
        true => format!("0.0.0.0{text}"),
        false => text.to_owned(),
    };
    let found = std::net::ToSocketAddrs::to_socket_addrs(&whole)
        .ok()
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "it must be an address and a port, such as 127.0.0.1:8888".into())
}

pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        // The kernel lowers it to the most that it allows.
        socket.listen(i32::MAX).map(|()| socket.into())
    };
    listen().with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
}

/// The address by which a program on this machine reaches a listener.
pub fn reachable(listener: &TcpListener) -> Result<SocketAddr> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(address)
}

pub fn url(scheme: &str, listener: &TcpListener) -> Result<String> {
    Ok(format!("{scheme}://{}", reachable(listener)?))
}

/// A service that goes on running if this is dropped.
#[derive(Clone, Default)]
pub struct Serving {
    closed: CancellationToken,
    ending: CancellationToken,
    ended: CancellationToken,
}

impl Serving {
    /// Stops accepting, and lets go of the socket.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Closes, gives its connections a while to bring their requests, and waits for those in flight.
    pub async fn finish(&self, grace: Duration) {
        self.close();
        self.ended.run_until_cancelled(tokio::time::sleep(grace)).await;
        self.ending.cancel();
        self.ended.cancelled().await;
    }
}

struct Acceptor {
    /// `None` once it is closed.
    socket: Option<tokio::net::TcpListener>,
    closed: CancellationToken,
    tls: Option<TlsAcceptor>,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl axum::serve::Listener for Acceptor {
    type Io = Either<TcpStream, TlsStream<TcpStream>>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let is_open = self.socket.is_some();
            let accepting =
                OptionFuture::from(self.socket.as_mut().map(axum::serve::Listener::accept));
            tokio::select! {
                biased;
                () = self.closed.cancelled(), if is_open => self.socket = None,
                Some(shaken) = self.handshakes.join_next() => if let Ok(Some((stream, peer))) = shaken {
                    return (Either::Right(stream), peer);
                },
                Some((stream, peer)) = accepting => {
                    let _ = stream.set_nodelay(true);
                    let Some(tls) = &self.tls else { return (Either::Left(stream), peer) };
                    let shaking = tokio::time::timeout(HANDSHAKE, tls.accept(stream));
                    self.handshakes.spawn(async move { Some((shaking.await.ok()?.ok()?, peer)) });
                }
                else => std::future::pending().await,
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.socket.as_ref().ok_or(std::io::ErrorKind::NotConnected)?.local_addr()
    }
}

pub fn serve(listener: TcpListener, service: axum::Router) -> Result<Serving> {
    serve_with(listener, None, service)
}

pub fn serve_with(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    service: axum::Router,
) -> Result<Serving> {
    let (serving, socket) =
        (Serving::default(), Some(tokio::net::TcpListener::from_std(listener)?));
    let Serving { closed, ending, ended } = serving.clone();
    // Given a bare `Router`, axum builds every route again for each connection.
    let server = axum::serve(
        Acceptor { socket, closed, tls, handshakes: JoinSet::new() },
        service.into_make_service(),
    );
    fissile_reconcile::vital::spawn("a listener", async move {
        let _ends = ended.drop_guard();
        server.with_graceful_shutdown(ending.cancelled_owned()).await
    });
    Ok(serving)
}
