//! The general transport: Pingora's `ProxyHttp`, for upgrades, HTTP/1.0, gRPC and whatever else
//! the fast path hands over; and Pingora's HTTP/2 connections.

mod convert;
mod guest;
mod passage;
mod proxy;
mod stream;
mod tether;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::BytesMut;
use guest::Guest;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Options, HttpSession};
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::server::ShutdownWatch;
use pingora_core::server::configuration::ServerConf;
use pingora_proxy::{HttpProxy, http_proxy};
use proxy::Proxy;
use stream::Stream;

use crate::decision::{Attempt, Call, Core, Decision, Door, Peer, Refusal};
use crate::fast::head::Extent;
use crate::fast::{Buffer, Caller, Exchange};
use crate::server::{Client, Load};

const H2_STREAM_WINDOW: u32 = 256 * 1024;
const H2_CONNECTION_WINDOW: u32 = 1024 * 1024;
const MOST_IDLE_UPSTREAMS: usize = 1024;

/// One for each thread and listener, so that its upstream connections stay on that thread.
pub(crate) struct General {
    proxy: Arc<HttpProxy<Proxy>>,
    core: Arc<Core>,
    door: Door,
    load: Arc<Load>,
    options: HttpServerOptions,
    draining: ShutdownWatch,
}

impl General {
    pub fn new(core: Arc<Core>, door: Door, load: Arc<Load>, draining: ShutdownWatch) -> Self {
        let conf = ServerConf {
            // Instances speak no TLS, and the system's certificates would be read for each thread.
            ca_file: Some("/dev/null".into()),
            upstream_keepalive_pool_size: MOST_IDLE_UPSTREAMS,
            ..ServerConf::default()
        };
        let mut options = HttpServerOptions::default();
        options.h2_idle_timeout = Some(core.config.limits.idle_timeout);
        // The decision core refuses it, in the same words as on the fast path.
        options.allow_connect_method_proxying = true;
        let mut proxy = http_proxy(&Arc::new(conf), Proxy { core: core.clone(), door });
        proxy.server_options = Some(options.clone());
        Self { proxy: Arc::new(proxy), core, door, load, options, draining }
    }

    /// Serves one request, of which `read` holds at least the head. If the connection can be used
    /// again, returns it with what was read beyond that request.
    pub async fn serve_http1(
        &self,
        client: Client,
        read: BytesMut,
        extent: Extent,
    ) -> Option<(Client, BytesMut)> {
        let session = ServerSession::new_http1(Box::new(Guest::for_request(client, read, extent)));
        let (stream, _) = self.proxy.process_new_http(session, &self.draining).await?.consume();
        stream.into_any().downcast::<Guest>().ok()?.take_back()
    }

    /// `read` starts with the connection preface.
    pub async fn serve_http2(self: &Arc<Self>, client: Client, read: BytesMut) {
        let _open = self.load.http2_connections.enter();
        self.process_new(Box::new(Guest::for_http2(client, read)), &self.draining).await;
    }

    /// Gives the stream back if it needs `ProxyHttp`.
    async fn try_fast_path(&self, session: HttpSession) -> Option<HttpSession> {
        let (core, peer) = (&self.core, peer(session.client_addr(), self.door, &self.core));
        let (mut head, now) = (Buffer::default(), Instant::now());
        let (decision, method, body) = convert::with_request(
            session.req_header(),
            !session.is_body_empty(),
            &peer,
            |mut request| {
                request.fast = true;
                (core.decide(&request, head.open(), now), request.method, request.facts.body)
            },
        );
        let caller = |session| Caller::new(Stream::new(session, body), core.clone(), now);
        match decision {
            Decision::Forward(call) => {
                Exchange::new(call, head, body, core).run(&mut caller(session)).await
            }
            Decision::Reply(reply) => caller(session).reply(reply, method).await,
            Decision::NeedsBody(_) | Decision::NeedsHttp2 => return Some(session),
        };
        None
    }
}

fn peer(address: Option<&SocketAddr>, door: Door, core: &Core) -> Peer {
    let address = address.and_then(SocketAddr::as_inet).map(|address| address.ip());
    Peer::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), door, &core.config)
}

/// Waits for a slot, unless the client resets its stream first.
async fn admit_unless(call: &Call, reset: impl Future) -> Result<Attempt, Refusal> {
    tokio::select! {
        admitted = call.admit(|| false) => admitted,
        _ = reset => Err(Refusal::ClientLeft),
    }
}

/// Pingora runs an HTTP/2 connection, and calls this for each of its streams.
#[async_trait]
impl HttpServerApp for General {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        draining: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        let _busy = self.load.requests.enter();
        let session = match session {
            ServerSession::H2(stream) if self.core.config.fast_path => {
                ServerSession::H2(self.try_fast_path(stream).await?)
            }
            other => other,
        };
        self.proxy.process_new_http(session, draining).await
    }

    fn h2_options(&self) -> Option<H2Options> {
        let (mut options, limits) = (H2Options::default(), &self.core.config.limits);
        options
            .max_concurrent_streams(limits.h2_streams)
            // With room to spare, so that the refusal is ours and names the limit.
            .max_header_list_size(2 * limits.head_size as u32 + 32 * 1024)
            .initial_window_size(H2_STREAM_WINDOW)
            .initial_connection_window_size(H2_CONNECTION_WINDOW);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
