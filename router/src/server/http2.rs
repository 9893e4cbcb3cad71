//! A client's HTTP/2 connection: gives each stream to the exchange, in a task of its own.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use tokio::time::timeout_at;

use super::accept::Client;
use super::worker::Worker;
use crate::exchange::Exchange;
use crate::http1::head::HeaderSpace;
use crate::http2::{Io, ToClient, join_cookies, server_options};
use crate::message::{Peer, Refusal, Request, Version};
use crate::net::{Buffer, Stream, Timer};

/// How long a connection without streams has to take its GOAWAY, and what else is buffered.
pub(super) const FAREWELL: Duration = Duration::from_secs(2);

/// What a connection's streams share. Each holds it, so its count is theirs. One that was reset goes
/// on while its function works, and the protocol's own limit no longer counts it.
struct Shared {
    worker: Arc<Worker>,
    peer: Peer,
    /// When a stream last ended.
    used: Cell<Instant>,
}

/// `unread` is the start of what the client has sent.
pub(super) async fn serve(
    stream: Stream,
    unread: Buffer,
    Client { worker, peer, opened, is_surplus }: &Client,
) {
    let (limits, io, _open) = (
        &worker.core.config.limits,
        Io::new(stream, unread),
        worker.load.http2_connections.enter(),
    );
    let mut handshake = pin!(server_options(limits).handshake::<_, Bytes>(io.clone()));
    let handshake = poll_fn(|cx| io.drive(cx, |cx| handshake.as_mut().poll(cx)));
    let Ok(Ok(mut connection)) =
        timeout_at((*opened + limits.head_timeout).into(), handshake).await
    else {
        return;
    };
    let shared =
        Rc::new(Shared { worker: worker.clone(), peer: peer.clone(), used: Instant::now().into() });
    let mut draining = worker.draining.clone();
    let mut draining = pin!(draining.wait_for(|is_draining| *is_draining));
    let (mut timer, mut is_leaving) = (Timer::default(), false);
    poll_fn(|cx| {
        loop {
            let patience = if is_leaving { FAREWELL } else { limits.idle_timeout };
            let is_due = timer.poll(cx, shared.used.get() + patience).is_ready();
            let is_idle = is_due && Rc::strong_count(&shared) == 1;
            if is_idle && is_leaving {
                return Poll::Ready(());
            }
            if !is_leaving && (is_idle || draining.as_mut().poll(cx).is_ready()) {
                connection.graceful_shutdown();
                is_leaving = true;
            } else if !is_due {
                break;
            }
            shared.used.set(Instant::now());
        }
        while let Poll::Ready(accepted) = io.drive(cx, |cx| connection.poll_accept(cx)) {
            let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
            let refusal = match Rc::strong_count(&shared) > 2 * limits.h2_streams as usize {
                _ if *is_surplus => Some(Refusal::TooManyConnections),
                is_flooded => is_flooded.then_some(Refusal::TooManyStreams),
            };
            if *is_surplus && !std::mem::replace(&mut is_leaving, true) {
                connection.graceful_shutdown();
            }
            tokio::task::spawn_local(serve_stream(shared.clone(), request, respond, refusal));
        }
        Poll::Pending
    })
    .await;
}

async fn serve_stream(
    shared: Rc<Shared>,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
    refusal: Option<Refusal>,
) {
    let (core, _busy) = (&*shared.worker.core, shared.worker.load.requests.enter());
    let (mut head, body) = request.into_parts();
    join_cookies(&mut head);
    let mut exchange = Exchange::new(core, ToClient::new(body, respond), Instant::now());
    let mut headers = HeaderSpace::take();
    exchange.client.list_headers(&head, &mut headers.0);
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let request =
        Request::new(Version::Http2, head.method.as_str(), target, &headers.0, &shared.peer);
    // A response that was not ended is reset when its stream is dropped.
    match refusal {
        Some(refusal) => Box::pin(exchange.reply(core.reject(&refusal), request.method)).await,
        None => exchange.serve(&request).await,
    };
    headers.release();
    shared.used.set(exchange.now.max(shared.used.get()));
}
