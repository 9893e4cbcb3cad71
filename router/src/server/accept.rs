//! Accepts connections, and starts each on the least busy thread.
//!
//! Pingora's listeners would register each socket on the accepting thread, from where it has to be
//! duplicated, and they spin when the system has no descriptor left.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_reconcile::Backoff;
use rustix::io::Errno;
use rustix::net::SocketFlags;
use socket2::SockRef;
use tokio::time::timeout_at;
use tokio_rustls::TlsAcceptor;

use super::worker::{Gauge, Presence, Worker};
use super::{Tls, http1, http2, proxy_protocol};
use crate::message::{Peer, Port};
use crate::net::{Buffer, Socket, Stream};

/// This many connections past the limit are told why they are refused. Further ones are closed.
const MOST_SURPLUS: usize = 256;
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(100));
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// A socket that is bound already, so that a taken port is found before anything has started.
pub struct Listener {
    pub socket: TcpListener,
    /// It serves functions by name to those who have the token, and no routes.
    pub is_internal: bool,
    pub tls: Option<Tls>,
}

pub(super) struct Acceptor {
    pub socket: TcpListener,
    pub port: Port,
    pub tls: Option<TlsAcceptor>,
    pub workers: Arc<[Arc<Worker>]>,
}

/// What is known of a connection from its start.
pub(super) struct Client {
    pub worker: Arc<Worker>,
    pub peer: Peer,
    pub opened: Instant,
    /// It is past the limit on connections, and is only told so.
    pub is_surplus: bool,
}

/// A thread's count of connections, in a form that a task can own.
struct Connections(Arc<Worker>, Port);

impl std::ops::Deref for Connections {
    type Target = Gauge;

    fn deref(&self) -> &Gauge {
        self.0.load.connections(self.1)
    }
}

impl Acceptor {
    /// Accepted sockets inherit these.
    pub fn prepare(socket: &TcpListener) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        SockRef::from(socket).set_tcp_nodelay(true)
    }

    /// It runs on the first thread, and never returns.
    pub async fn run(self) {
        let Self { socket, port, tls, workers } = self;
        let (listener, flags) = (
            Socket::connected(socket.into()),
            (SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).bits(),
        );
        let (mut backoff, mut complained) = (AFTER_FAILURE, None::<Instant>);
        loop {
            let accept = |socket: BorrowedFd<'_>| match SockRef::from(&socket).accept4(flags as i32)
            {
                Ok(accepted) => Ok((accepted, !listener.has_backlog())),
                Err(error) => Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
            };
            match poll_fn(|cx| listener.poll_receive(cx, accept)).await {
                Ok((socket, address)) => {
                    backoff.reset();
                    if let Some(address) = address.as_socket() {
                        dispatch(&workers, port, &tls, socket.into(), address.ip());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if complained.is_none_or(|then| then.elapsed() >= COMPLAINT_INTERVAL) {
                        complained = Some(Instant::now());
                        tracing::warn!("cannot accept connections: {error}; they wait");
                    }
                    backoff.wait().await;
                }
            }
        }
    }
}

fn dispatch(
    workers: &[Arc<Worker>],
    port: Port,
    tls: &Option<TlsAcceptor>,
    socket: OwnedFd,
    address: IpAddr,
) {
    let open_at = |worker: &Arc<Worker>| worker.load.connections(port).get();
    let open: usize = workers.iter().map(open_at).sum();
    // Calls that follow each other stay on one thread, and so on one upstream connection, even if the
    // last one's close has not been seen yet.
    let least_busy = workers
        .iter()
        .enumerate()
        .min_by_key(|(_, worker)| if open > 1 { open_at(worker) } else { 0 });
    let Some((index, worker)) = least_busy else { return };
    let excess = (open + 1).saturating_sub(worker.core.config.limits.connections);
    if excess > MOST_SURPLUS {
        return;
    }
    let peer = Peer::new(address, port, &worker.core.config);
    let client =
        Client { worker: worker.clone(), peer, opened: Instant::now(), is_surplus: excess > 0 };
    let (presence, tls) = (Presence::new(Connections(worker.clone(), port)), tls.clone());
    let start = move || {
        drop(tokio::task::spawn_local(serve(Socket::accepted(socket), tls, client, presence)))
    };
    if index == 0 { start() } else { worker.run(start) }
}

async fn serve(
    mut socket: Socket,
    tls: Option<TlsAcceptor>,
    mut client: Client,
    _counted: Presence<Connections>,
) -> Option<()> {
    let (config, port, ip) = (&client.worker.core.config, client.peer.port, client.peer.ip);
    let deadline = (client.opened + config.limits.head_timeout).into();
    if port != Port::Internal
        && config.proxy_protocol_from.iter().any(|network| network.contains(&ip))
    {
        let named =
            Box::pin(timeout_at(deadline, proxy_protocol::read(&mut socket, ip))).await.ok()??;
        client.peer = Peer::new(named, port, config);
    }
    let stream = match tls {
        Some(tls) => Stream::Accepted(Box::new(
            Box::pin(timeout_at(deadline, tls.accept(socket))).await.ok()?.ok()?,
        )),
        None => Stream::Plain(socket),
    };
    match &stream {
        Stream::Accepted(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2") => {
            Box::pin(http2::serve(stream, Buffer::default(), &client)).await
        }
        _ => http1::serve(stream, &client).await,
    }
    Some(())
}
