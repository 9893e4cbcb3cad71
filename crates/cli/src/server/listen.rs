//! Binds the servers' sockets, and serves the plain HTTP services.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use socket2::{Domain, Socket, Type};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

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

/// The URL by which a program on this machine reaches a listener.
pub fn url(scheme: &str, listener: &TcpListener) -> Result<String> {
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("{scheme}://{address}"))
}

/// A service that goes on running if this is dropped.
pub struct Serving(CancellationToken, JoinHandle<std::io::Result<()>>);

impl Serving {
    /// Stops accepting, and waits for the requests in flight.
    pub async fn finish(self) {
        self.0.cancel();
        let _ = self.1.await;
    }
}

pub fn serve(listener: TcpListener, service: axum::Router) -> Result<Serving> {
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|socket| drop(socket.set_nodelay(true)));
    let stop = CancellationToken::new();
    // Given a bare `Router`, axum builds every route again for each connection.
    let service = service.into_make_service();
    let server =
        axum::serve(listener, service).with_graceful_shutdown(stop.clone().cancelled_owned());
    Ok(Serving(stop, fissile_reconcile::vital::spawn("a listener", server.into_future())))
}
