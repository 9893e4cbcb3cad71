//! Connections to back ends: making them, and how long they may be kept.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fissile_link::Address;
use fissile_model::Method;
use fissile_model::ingress::Protocol;
use pingora_core::ErrorType;
use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::ALPN;
use pingora_core::protocols::l4::ext;
use pingora_core::upstreams::peer::HttpPeer;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::admission::Attempt;
use crate::net::{Socket, Stream};
use crate::{http1, http2, mux};

/// With a sweep each second, a connection is gone after 4 s: before Node.js, at 5 s, closes it.
const LONGEST_IDLE: Duration = Duration::from_secs(3);
const SWEEP: Duration = Duration::from_secs(1);
/// A request that cannot be sent twice risks only connections that no server is about to close.
const SAFE_IDLE: Duration = Duration::from_millis(950);
/// How long a server that broke a connection has to show whether it lives.
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// It reads the system's certificates, so it is made only for the first back end with TLS.
static CONNECTOR: LazyLock<TransportConnector> = LazyLock::new(|| TransportConnector::new(None));

/// How long a connection may have been idle, to be used for this method.
pub(crate) fn longest_idle(method: Method) -> Duration {
    if method.is_idempotent() { LONGEST_IDLE } else { SAFE_IDLE }
}

pub(crate) async fn connect(attempt: &Attempt, protocol: Protocol) -> io::Result<Stream> {
    match attempt.address() {
        Address::Tcp(address) if protocol.tls => {
            connect_with_tls(address, attempt.server_name(), protocol).await
        }
        address => open(&address).await.map(Stream::Plain),
    }
}

/// This thread's link to the attempt's instance, which is kept under `key`.
pub(crate) async fn open_link(key: u64, attempt: &Attempt) -> io::Result<mux::Link> {
    let (address, secret) = (attempt.address(), attempt.offer().map_or("", |offer| &offer.key));
    mux::pool::open(key, secret, open(&address)).await
}

async fn open(address: &Address) -> io::Result<Socket> {
    Ok(match address {
        Address::Tcp(address) => {
            let socket = ext::connect(address, None).await.map_err(cause)?;
            socket.set_nodelay(true)?;
            Socket::connected(socket.into_std()?.into())
        }
        Address::Unix(path) => {
            Socket::unix(ext::connect_uds(path).await.map_err(cause)?.into_std()?.into())
        }
    })
}

async fn connect_with_tls(
    address: SocketAddr,
    name: Option<&str>,
    protocol: Protocol,
) -> io::Result<Stream> {
    // Pingora fails without a name, though it sends none for an address.
    let mut peer =
        HttpPeer::new(address, true, name.map_or_else(|| address.ip().to_string(), Into::into));
    // As in ingress-nginx: a pod's certificate seldom names its address.
    peer.options.verify_cert = false;
    peer.options.alpn = if protocol.http2 { ALPN::H2 } else { ALPN::H1 };
    CONNECTOR.new_stream(&peer).await.map(Stream::Connected).map_err(cause)
}

#[expect(clippy::boxed_local, reason = "Pingora's errors come boxed")]
fn cause(error: Box<pingora_core::Error>) -> io::Error {
    let root = error.root_cause();
    let kind = match error.etype() {
        ErrorType::ConnectRefused => ErrorKind::ConnectionRefused,
        ErrorType::ConnectTimedout => ErrorKind::TimedOut,
        ErrorType::ConnectNoRoute => ErrorKind::HostUnreachable,
        _ => root.downcast_ref().map_or(ErrorKind::Other, io::Error::kind),
    };
    io::Error::new(kind, root.to_string())
}

/// After a broken connection, waits until the server shows that it lives or is gone.
///
/// The kernel accepts connections for a dying process until it closes the listening socket, and the
/// next request would be lost in one. So an empty connection goes first. A live server closes it, and
/// the end of a dead one resets it.
pub(crate) async fn probe(attempt: &Attempt) {
    let probing = async {
        let mut socket = open(&attempt.address()).await?;
        socket.shutdown().await?;
        poll_fn(|cx| socket.poll_peek(cx, &mut [0])).await
    };
    if let Ok(Err(_)) = timeout(PROBE_PATIENCE, probing).await {
        attempt.found_dead();
    }
}

/// Runs on each thread for as long as it does.
pub(crate) async fn sweep_idle_connections() {
    loop {
        tokio::time::sleep(SWEEP).await;
        let now = Instant::now();
        http1::pool::sweep(LONGEST_IDLE, now);
        http2::pool::sweep(LONGEST_IDLE, now);
        mux::pool::sweep();
    }
}
