//! Each thread's connections to HTTP/2 back ends. Another is made only when all are full.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};

use super::{Io, SEND_BUFFER, STREAM_WINDOW};
use crate::net::{Buffer, Stream};

const MOST_STREAMS: usize = 100;
const MAX_RESPONSE_HEAD: u32 = 64 * 1024;

thread_local! {
    /// By instance or endpoint.
    static POOLS: RefCell<HashMap<u64, Rc<Pool>>> = RefCell::default();
}

#[derive(Default)]
struct Pool {
    connections: RefCell<Vec<Rc<Connection>>>,
    /// Requests that find no room wait for one connection, and do not each make their own.
    /// It holds when that last failed and how, which goes for all who waited.
    connecting: tokio::sync::Mutex<Option<(Instant, io::ErrorKind)>>,
}

/// It closes once it is dropped and its streams have ended.
struct Connection {
    sender: RefCell<SendRequest<Bytes>>,
    /// When a head last came on it or a response ended, or it was made.
    answered: Cell<Instant>,
}

/// The right to one stream.
pub(crate) struct Lease(Rc<Connection>);

impl Lease {
    pub(super) fn send(
        &self,
        head: http::Request<()>,
        has_body: bool,
    ) -> Option<(ResponseFuture, SendStream<Bytes>)> {
        // A sender remembers a stream that has to wait, and a later check for room would take its waker.
        self.0.sender.borrow().clone().send_request(head, !has_body).ok()
    }

    pub(super) fn note_answer(&self, now: Instant) {
        self.0.answered.set(now);
    }
}

impl Pool {
    /// A connection that has long given no answer is left to the streams that it has. Its server may
    /// be about to close it, or be gone.
    fn lease(&self, longest_idle: Duration, now: Instant) -> Option<Lease> {
        let has_room = |connection: &&Rc<Connection>| {
            let mut sender = connection.sender.borrow_mut();
            now < connection.answered.get() + longest_idle
                && Rc::strong_count(connection)
                    <= sender.current_max_send_streams().min(MOST_STREAMS)
                && matches!(
                    sender.poll_ready(&mut Context::from_waker(Waker::noop())),
                    Poll::Ready(Ok(()))
                )
        };
        self.connections.borrow().iter().find(has_room).cloned().map(Lease)
    }
}

pub(crate) fn take(key: u64, longest_idle: Duration, now: Instant) -> Option<Lease> {
    POOLS.with_borrow(|pools| pools.get(&key)?.lease(longest_idle, now))
}

/// For when [`take`] has found none. `connect` is awaited only if no other request has made room meanwhile.
pub(crate) async fn grow(
    key: u64,
    longest_idle: Duration,
    connect: impl Future<Output = io::Result<Stream>>,
) -> io::Result<Lease> {
    let pool = POOLS.with_borrow_mut(|pools| pools.entry(key).or_default().clone());
    let began = Instant::now();
    let mut failure = pool.connecting.lock().await;
    if let Some(lease) = pool.lease(longest_idle, Instant::now()) {
        return Ok(lease);
    }
    if let Some((_, kind)) = failure.filter(|(at, _)| *at > began) {
        return Err(kind.into());
    }
    let stream =
        connect.await.inspect_err(|error| *failure = Some((Instant::now(), error.kind())))?;
    let sender = handshake(Io::new(stream, Buffer::default())).await?;
    let connection = Rc::new(Connection { sender: sender.into(), answered: Instant::now().into() });
    pool.connections.borrow_mut().push(connection.clone());
    Ok(Lease(connection))
}

/// Waits for the server's settings, which say how many streams it takes.
async fn handshake(io: Io) -> io::Result<SendRequest<Bytes>> {
    let (sender, mut connection) = h2::client::Builder::new()
        .enable_push(false)
        .initial_max_send_streams(0)
        .max_header_list_size(MAX_RESPONSE_HEAD)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        // So that a client that does not read stalls no other.
        .initial_connection_window_size(STREAM_WINDOW * MOST_STREAMS as u32)
        .handshake(io.clone())
        .await
        .map_err(io::Error::other)?;
    let mut drive =
        move |cx: &mut Context<'_>| io.drive(cx, |cx| Pin::new(&mut connection).poll(cx));
    poll_fn(|cx| match drive(cx) {
        Poll::Ready(_) => Poll::Ready(Err(io::Error::other("it does not speak HTTP/2"))),
        Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    })
    .await?;
    tokio::task::spawn_local(poll_fn(drive));
    Ok(sender)
}

pub(crate) fn sweep(longest_idle: Duration, now: Instant) {
    POOLS.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            let mut connections = pool.connections.borrow_mut();
            connections.retain(|connection| {
                now < connection.answered.get() + longest_idle || Rc::strong_count(connection) > 1
            });
            !connections.is_empty() || Rc::strong_count(pool) > 1
        });
    });
}
