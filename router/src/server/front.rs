//! The Pingora `ServerApp` behind each listener. It moves every accepted socket to the least busy
//! thread, and there does the TLS handshake and starts the fast path.
//!
//! Pingora accepts on one thread and keeps each socket in that thread's reactor, and its stream
//! gives no readiness, which `splice` needs. So the socket is taken out of it.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use pingora_core::apps::ServerApp;
use pingora_core::listeners::ListenerConfig;
use pingora_core::protocols::Stream;
use pingora_core::protocols::l4::stream::L4BufferSettings;
use pingora_core::server::{Fds, ShutdownWatch};
use pingora_core::services::Service as _;
use pingora_core::services::listening::Service;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::worker::{Gauge, Presence};
use super::{Client, Worker, proxy_protocol};
use crate::decision::{Door, Peer};

/// This many connections past the limit are told why they are refused. Further ones are closed.
const MOST_SURPLUS: usize = 256;
/// How often a connection that waits for a descriptor looks for one.
const DESCRIPTOR_POLL: Duration = Duration::from_millis(20);

pub(super) struct Front {
    pub door: Door,
    pub tls: Option<TlsAcceptor>,
    pub workers: Arc<[Arc<Worker>]>,
}

/// A handle of our own on a socket that Pingora has open.
#[allow(unsafe_code)]
pub(crate) fn duplicate(socket: RawFd) -> io::Result<TcpStream> {
    // SAFETY: callers pass the descriptor of a stream that stays open during this call.
    Ok(unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned()?.into())
}

/// A thread's count of connections, in a form that a task can own.
struct Connections(Arc<Worker>, Door);

impl std::ops::Deref for Connections {
    type Target = Gauge;

    fn deref(&self) -> &Gauge {
        self.0.load.connections(self.1)
    }
}

impl Front {
    /// Accepts on the first thread until `closing` is set.
    pub fn listen(
        self,
        listener: TcpListener,
        address: SocketAddr,
        closing: ShutdownWatch,
    ) -> JoinHandle<()> {
        let runtime = self.workers[0].runtime.clone();
        let mut service = Service::new(format!("{:?}", self.door), self);
        service.add_listener(
            ListenerConfig::tcp(address.to_string()).l4_buffer(L4BufferSettings::unbuffered()),
        );
        // Given a socket, Pingora binds none, and a taken port has been reported by now.
        let mut sockets = Fds::new();
        sockets.add(address.to_string(), listener.into_raw_fd());
        runtime.spawn(fissile_store::vital::watched("a listener", async move {
            service.start_service(Some(Arc::new(sockets.into())), closing, 1).await
        }))
    }

    fn dispatch(&self, socket: TcpStream, address: SocketAddr) -> Option<()> {
        let open_at = |worker: &Arc<Worker>| worker.load.connections(self.door).get();
        let open: usize = self.workers.iter().map(open_at).sum();
        // Calls that follow each other stay on one thread, and so on one upstream connection,
        // even if the last one's close has not been seen yet.
        let worker =
            self.workers.iter().min_by_key(|worker| if open > 1 { open_at(worker) } else { 0 })?;
        let config = &worker.core.config;
        let excess = (open + 1).saturating_sub(config.limits.connections);
        if excess > MOST_SURPLUS {
            return None;
        }
        let (mut peer, tls, opened) =
            (Peer::new(address.ip(), self.door, config), self.tls.clone(), Instant::now());
        let is_balancer = self.door != Door::Internal
            && config.proxy_protocol_from.iter().any(|network| network.contains(&peer.ip));
        let (deadline, presence) = (
            opened + config.limits.head_timeout,
            Presence::new(Connections(worker.clone(), self.door)),
        );
        let home = worker.clone();
        worker.runtime.spawn(async move {
            let _presence = presence;
            let mut socket = tokio::net::TcpStream::from_std(socket).ok()?;
            if is_balancer {
                let reading = tokio::time::timeout_at(
                    deadline.into(),
                    proxy_protocol::read(&mut socket, peer.ip),
                );
                peer = Peer::new(Box::pin(reading).await.ok()??, peer.door, &home.core.config);
            }
            let client = match tls {
                Some(tls) => Client::Secure(Box::new(
                    Box::pin(tokio::time::timeout_at(deadline.into(), tls.accept(socket)))
                        .await
                        .ok()?
                        .ok()?,
                )),
                None => Client::Plain(socket),
            };
            crate::fast::serve(client, peer, home, opened, excess > 0).await;
            Some(())
        });
        Some(())
    }
}

#[async_trait]
impl ServerApp for Front {
    async fn process_new(self: &Arc<Self>, stream: Stream, _: &ShutdownWatch) -> Option<Stream> {
        let address = *stream.get_socket_digest()?.peer_addr()?.as_inet()?;
        // Accepting it may have taken the last descriptor. It then waits, as do those behind it.
        let deadline = Instant::now() + self.workers[0].core.config.limits.idle_timeout;
        let socket = loop {
            match duplicate(stream.id()) {
                Ok(socket) => break socket,
                Err(_) if Instant::now() < deadline => tokio::time::sleep(DESCRIPTOR_POLL).await,
                Err(_) => return None,
            }
        };
        self.dispatch(socket, address);
        None
    }
}
