//! A client's stream, as one side of an exchange.

use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::{CONTENT_LENGTH, COOKIE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};

use super::body::{Incoming, Outgoing};
use super::fields;
use crate::body::{Demand, Downstream, Fault, Frame, Source};
use crate::message::{Edits, Header, Response};

pub(crate) struct ToClient {
    request: Incoming,
    respond: SendResponse<Bytes>,
    response: Outgoing,
}

impl ToClient {
    pub fn new(body: RecvStream, respond: SendResponse<Bytes>) -> Self {
        Self { request: Incoming::new(body), respond, response: Outgoing::default() }
    }

    /// Adds the request's headers to `list` as HTTP/1.1 would have them. `head` must have had its
    /// cookies [joined](join_cookies).
    pub fn list_headers<'a>(&self, head: &'a Parts, list: &mut Vec<Header<'a>>) {
        let authority = head.uri.authority().map(|it| it.as_str().as_bytes());
        list.extend(authority.map(|value| Header { name: "host", value }));
        list.extend(
            fields::borrowed(&head.headers)
                .filter(|it| it.name != "host" || Some(it.value) != authority),
        );
        if !self.request.has_ended && !head.headers.contains_key(CONTENT_LENGTH) {
            list.push(Header { name: "transfer-encoding", value: b"chunked" });
        }
    }
}

/// HTTP/2 may split cookies over several headers, which HTTP/1 servers do not expect.
pub(crate) fn join_cookies(head: &mut Parts) {
    let cookies = head.headers.get_all(COOKIE);
    if cookies.iter().nth(1).is_some() {
        let joined = cookies.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
        head.headers.extend(HeaderValue::from_bytes(&joined).map(|value| (Some(COOKIE), value)));
    }
}

pub(crate) fn head_of(response: &Response<'_>, edits: &Edits) -> http::Response<()> {
    let mut head = http::Response::new(());
    *head.status_mut() = StatusCode::from_u16(response.status).unwrap_or(StatusCode::BAD_GATEWAY);
    *head.headers_mut() = fields::edited(response.headers, edits, response.length, 5);
    head
}

impl Source for ToClient {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        _: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        self.request.poll_frame(cx)
    }

    fn is_end(&self) -> bool {
        self.request.has_ended
    }
}

impl Downstream for ToClient {
    type Sink = Outgoing;

    fn sink(&mut self) -> &mut Outgoing {
        &mut self.response
    }

    fn head(&mut self, response: &Response<'_>, edits: &Edits, _: bool) {
        let head = head_of(response, edits);
        if response.is_interim() {
            // If the client has left, the final head finds that out.
            let _ = self.respond.send_informational(head);
        } else {
            self.response.begin(
                self.respond.send_response(head, !response.has_body).ok(),
                response.has_body,
            );
        }
    }

    fn has_hung_up(&mut self) -> bool {
        self.poll_cancelled(&mut Context::from_waker(Waker::noop()))
    }

    fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> bool {
        match &mut self.response.stream {
            Some(stream) => stream.poll_reset(cx).is_ready(),
            None => self.respond.poll_reset(cx).is_ready(),
        }
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> bool {
        self.poll_cancelled(cx)
    }
}
