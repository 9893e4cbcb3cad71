//! A client's connection, as one side of an exchange.

use std::task::{Context, Poll};

use super::chunked::Decoder;
use super::connection::{Connection, Framing, Rest};
use super::encode;
use crate::body::{Demand, Downstream, Fault, Frame, Source};
use crate::message::{Body, Edits, Request, Response, Version};
use crate::net::Socket;

pub(crate) struct ToClient {
    pub connection: Connection,
    version: Version,
    /// The request has asked for a close.
    wants_close: bool,
    /// No further request is read.
    pub is_closing: bool,
    /// Only the close tells where the response ends.
    pub ends_by_close: bool,
}

impl ToClient {
    /// The most that a read for a head takes, which leaves a large body to `splice`.
    pub const HEAD_READ: usize = 16 * 1024;

    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            version: Version::Http11,
            wants_close: false,
            is_closing: false,
            ends_by_close: false,
        }
    }

    /// The request's body is at the start of the input.
    pub fn expect(&mut self, request: &Request<'_>) {
        (self.version, self.wants_close) = (request.version, request.facts.close);
        // What follows a declined upgrade may have been meant for the other protocol.
        self.is_closing = request.facts.close || request.facts.upgrade.is_some();
        self.connection.rest = match request.facts.body {
            Body::None => Rest::Bytes(0),
            Body::Length(length) => Rest::Bytes(length),
            Body::Unsized => Rest::Chunks(Decoder::default()),
        };
    }

    /// Whether the client has sent all that it ever will, so that a close cannot become a reset.
    pub fn has_finished(&self) -> bool {
        self.wants_close && self.connection.is_end() && self.connection.input.is_empty()
    }
}

impl Source for ToClient {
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

impl Downstream for ToClient {
    type Sink = Connection;

    fn sink(&mut self) -> &mut Connection {
        &mut self.connection
    }

    fn head(&mut self, response: &Response<'_>, edits: &Edits, is_last: bool) {
        let is_old = self.version == Version::Http10;
        if response.status < 200 {
            if !is_old {
                encode::response(response, edits, ["", ""], self.connection.begin(Framing::Plain));
            }
            if response.status == 101 {
                self.wants_close = false;
                self.connection.switch_protocols();
            }
            return;
        }
        let is_unsized = response.has_body && response.length.is_none();
        self.ends_by_close = is_unsized && is_old;
        self.is_closing |= is_last || self.ends_by_close || !self.connection.is_end();
        self.connection.closes = self.has_finished();
        let (framing, coding) = match is_unsized && !is_old {
            true => (Framing::Chunks, "Transfer-Encoding: chunked\r\n"),
            false => (Framing::Plain, ""),
        };
        let connection = match (self.is_closing, is_old) {
            (true, _) => "Connection: close\r\n",
            (false, true) => "Connection: keep-alive\r\n",
            (false, false) => "",
        };
        encode::response(response, edits, [coding, connection], self.connection.begin(framing));
    }

    fn has_hung_up(&mut self) -> bool {
        self.connection.stream.socket().is_some_and(Socket::has_hung_up)
    }

    fn poll_cancelled(&mut self, _: &mut Context<'_>) -> bool {
        false
    }

    /// It cannot tell once the client has sent more.
    fn poll_left(&mut self, cx: &mut Context<'_>) -> bool {
        self.connection.input.is_empty()
            && matches!(self.connection.poll_fill(cx, Self::HEAD_READ), Poll::Ready(Err(_)))
    }
}
