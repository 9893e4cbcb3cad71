//! A client's HTTP/1 connection: reads each head, and gives its request to the exchange.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use fissile_model::Method;
use tokio::io::AsyncWriteExt;

use super::accept::Client;
use super::http2;
use super::sleepers::Sleeper;
use crate::exchange::{Exchange, Outcome};
use crate::http1::head::{self, Head, HeaderSpace};
use crate::http1::{Connection, ToClient};
use crate::message::{Peer, Refusal};
use crate::net::{Socket, Stream};

/// How long a closing connection goes on reading. Closing with something unread would reset it, and
/// the client might lose the answer.
const LINGER: Duration = Duration::from_secs(2);

pub(super) async fn serve(stream: Stream, client: &Client) {
    let (core, opened) = (&*client.worker.core, client.opened);
    let mut exchange = Exchange::new(core, ToClient::new(Connection::new(stream)), opened);
    let (mut deadline, mut first) = (opened + core.config.limits.head_timeout, Some(opened));
    let _sleeper = Sleeper::enter().await;
    loop {
        if !exchange.client.connection.input.is_empty() {
            // Pipelined requests may need no read, and so never yield the thread.
            tokio::task::coop::consume_budget().await;
        } else if !matches!(exchange.read(deadline, true).await, Some(Ok(()))) {
            return exchange.client.connection.stream.close();
        }
        let busy = client.worker.load.requests.enter();
        exchange.now = Instant::now();
        let began = first.take().unwrap_or(exchange.now);
        let outcome = match exchange.request(client, began).await {
            Ok(Some(outcome)) => outcome,
            Ok(None) => {
                let Connection { stream, input, .. } = exchange.client.connection;
                drop((busy, exchange.timer));
                return Box::pin(http2::serve(stream, input, client)).await;
            }
            Err(refusal) => Box::pin(exchange.reply(core.reject(&refusal), Method::Get)).await,
        };
        let to_client = &exchange.client;
        match outcome {
            Outcome::Complete if !to_client.is_closing => {
                deadline = exchange.now + core.config.limits.idle_timeout
            }
            Outcome::Complete
                if to_client.has_finished()
                    && !to_client.connection.stream.socket().is_some_and(Socket::has_unread) =>
            {
                return exchange.client.connection.stream.close();
            }
            Outcome::Complete => return Box::pin(linger(exchange.client.connection.stream)).await,
            // Otherwise a body that was cut would pass for a whole one.
            Outcome::Aborted if to_client.ends_by_close => {
                return to_client
                    .connection
                    .stream
                    .socket()
                    .into_iter()
                    .for_each(Socket::reset_on_close);
            }
            Outcome::Aborted => return,
        }
    }
}

async fn linger(mut stream: Stream) {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(LINGER, drain).await;
}

impl Exchange<'_, ToClient> {
    /// Serves the request whose first byte came at `began`. `None` if that starts HTTP/2.
    async fn request(
        &mut self,
        Client { peer, is_surplus, .. }: &Client,
        began: Instant,
    ) -> Result<Option<Outcome>, Refusal> {
        let limits = self.core.config.limits_at(peer.port);
        loop {
            // The request borrows its head from here, and the connection reads on in another buffer.
            let (input, mut space) =
                (std::mem::take(&mut self.client.connection.input).compact(), HeaderSpace::take());
            let is_http2 = match head::read(&input, &mut space, peer, &limits)? {
                Head::Whole(..) | Head::Partial if *is_surplus => {
                    return Err(Refusal::TooManyConnections);
                }
                Head::Whole(ref request, size) => {
                    self.client.connection.input.extend(&input[size..]);
                    self.client.expect(request);
                    let outcome = self.serve(request).await;
                    space.release();
                    return Ok(Some(outcome));
                }
                Head::Partial => false,
                Head::Http2 => true,
            };
            space.release();
            self.client.connection.input = input;
            if is_http2 {
                return Ok(None);
            }
            Box::pin(self.read_head(peer, began)).await?;
            self.now = Instant::now();
        }
    }

    /// Reads until the head may be complete.
    async fn read_head(&mut self, peer: &Peer, began: Instant) -> Result<(), Refusal> {
        let limits = self.core.config.limits_at(peer.port);
        loop {
            let seen = self.client.connection.input.len();
            let read =
                self.read(began + limits.head_timeout, false).await.ok_or(Refusal::HeadTimeout)?;
            read.map_err(|_| Refusal::ClientLeft)?;
            let input = &self.client.connection.input;
            if input.len() >= limits.head_size || head::may_be_complete(input, seen) {
                return Ok(());
            }
        }
    }

    /// `None` if the deadline passed first, or if it is idle and the router keeps none such.
    fn read(
        &mut self,
        deadline: Instant,
        is_idle: bool,
    ) -> impl Future<Output = Option<io::Result<()>>> {
        poll_fn(move |cx| match self.client.connection.poll_fill(cx, ToClient::HEAD_READ) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending if is_idle && self.core.closes_idle.load(Relaxed) => Poll::Ready(None),
            Poll::Pending => self.timer.poll(cx, deadline).map(|()| None),
        })
    }
}
