//! A connection to a back end, for one request at a time.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use fissile_model::Method;
use tokio::io::AsyncWrite;

use super::chunked::{self, Decoder};
use super::connection::{Connection, Framing, Rest, SPLICE_FROM};
use super::encode;
use super::head::{self, ResponseHead};
use super::pool::{self, Pooled};
use crate::body::{Demand, Fault, Frame, NoResponse, Source, Upstream};
use crate::message::{Body, Outgoing, Response};
use crate::net::Buffer;

/// The most that a read for a head takes when a large body is likely, which is left to `splice`.
const HEAD_READ: usize = 1024;

pub(crate) struct ToBackend {
    connection: Connection,
    /// The last response on this connection was large.
    is_bulk: bool,
    asks_upgrade: bool,
    has_heard: bool,
    is_reusable: bool,
}

impl ToBackend {
    pub fn new(Pooled { stream, is_bulk }: Pooled, head: &Outgoing<'_>) -> Self {
        let mut connection = Connection::new(stream);
        let framing = if head.body == Body::Unsized { Framing::Chunks } else { Framing::Plain };
        encode::request(head, connection.begin(framing));
        Self {
            connection,
            is_bulk,
            asks_upgrade: head.upgrade.is_some(),
            has_heard: false,
            is_reusable: false,
        }
    }
}

impl Source for ToBackend {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        self.connection.poll_frame(cx, demand)
    }

    fn is_end(&self) -> bool {
        self.connection.is_end()
    }
}

impl Upstream for ToBackend {
    type Sink = Connection;

    fn sink(&mut self) -> &mut Connection {
        &mut self.connection
    }

    fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        to: Method,
        take: impl FnOnce(&Response<'_>) -> T,
    ) -> Poll<Result<T, NoResponse>> {
        loop {
            let (input, mut space) =
                (&*self.connection.input, [const { MaybeUninit::uninit() }; _]);
            let head = (!input.is_empty()).then(|| head::read_response(input, &mut space, to));
            let head = head.transpose().map_err(|_| NoResponse::Invalid)?.flatten();
            let Some(ResponseHead { response, size, is_chunked, keeps_alive }) = head else {
                let cause = if self.has_heard { NoResponse::Invalid } else { NoResponse::Silent };
                let most = if self.is_bulk && !self.has_heard { HEAD_READ } else { Buffer::READ };
                ready!(self.connection.poll_fill(cx, most)).map_err(|_| cause)?;
                self.has_heard = true;
                continue;
            };
            let rest = match response.length {
                _ if response.status == 101 && !self.asks_upgrade => {
                    return Poll::Ready(Err(NoResponse::Invalid));
                }
                _ if !response.has_body => Rest::Bytes(0),
                Some(length) => Rest::Bytes(length),
                None if !is_chunked => Rest::UntilClose { is_bulk: false },
                // Its client can still be told.
                None if !chunked::starts_well(&input[size..]) => {
                    return Poll::Ready(Err(NoResponse::Invalid));
                }
                None => Rest::Chunks(Decoder::default()),
            };
            let (switches, taken) = (response.status == 101, take(&response));
            self.is_reusable = keeps_alive && !switches && !matches!(rest, Rest::UntilClose { .. });
            self.is_bulk = matches!(rest, Rest::Bytes(SPLICE_FROM..));
            self.connection.input.consume(size);
            self.connection.rest = rest;
            if switches {
                self.connection.switch_protocols();
            }
            return Poll::Ready(Ok(taken));
        }
    }

    fn can_cancel(&self) -> bool {
        false
    }

    fn poll_abandon(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let _ = ready!(Pin::new(&mut self.connection.stream).poll_shutdown(cx));
        self.connection.poll_fill(cx, 1).map(drop)
    }

    fn release(self, key: u64, now: Instant) {
        if self.is_reusable && self.connection.input.is_empty() {
            pool::put(key, Pooled { stream: self.connection.stream, is_bulk: self.is_bulk }, now);
        }
    }
}
