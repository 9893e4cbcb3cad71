//! A stream to a back end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use fissile_model::Method;
use h2::Reason;
use h2::client::ResponseFuture;
use http::header::{CONTENT_LENGTH, TE, TRAILER};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use smallvec::SmallVec;

use super::body::{Incoming, Outgoing};
use super::fields;
use super::pool::Lease;
use crate::body::{Demand, Fault, Frame, NoResponse, Source, Upstream};
use crate::config::Limits;
use crate::message::{self, Body, Response, parse_length};

/// What HTTP/1 servers take in a target, and the library does not.
const NOT_IN_PATH: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'`');
const NOT_IN_QUERY: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'"');

pub(crate) struct ToBackend {
    request: Outgoing,
    /// `None` if the request could not be sent.
    head: Option<ResponseFuture>,
    response: Option<Incoming>,
    has_heard: bool,
    lease: Lease,
}

impl ToBackend {
    /// `encoded` is from [`encode`].
    pub fn new(lease: Lease, encoded: http::Request<()>, has_body: bool) -> Self {
        let mut request = Outgoing::default();
        let (head, stream) = lease.send(encoded, has_body).unzip();
        request.begin(stream, has_body);
        Self { request, head, response: None, has_heard: false, lease }
    }
}

/// `None` if the head cannot be put in HTTP/2.
pub(crate) fn encode(head: &message::Outgoing<'_>, is_tls: bool) -> Option<http::Request<()>> {
    let [path, query] = head.target;
    let target = PathAndQuery::try_from([path, query].concat()).or_else(|_| {
        let whole = [path, query].concat();
        let (path, query) = whole.split_at(whole.find('?').unwrap_or(whole.len()));
        format!(
            "{}{}",
            utf8_percent_encode(path, NOT_IN_PATH),
            utf8_percent_encode(query, NOT_IN_QUERY)
        )
        .try_into()
    });
    let uri = Uri::builder()
        .scheme(if is_tls { Scheme::HTTPS } else { Scheme::HTTP })
        .authority(head.host);
    let mut request = http::Request::new(());
    *request.method_mut() = head.method.parse().ok()?;
    *request.uri_mut() = uri.path_and_query(target.ok()?).build().ok()?;
    let length = if let Body::Length(length) = head.body { Some(length) } else { None };
    *request.headers_mut() = fields::edited(head.headers, head.edits, length, 12);
    request
        .headers_mut()
        .extend(head.accepts_trailers.then(|| (TE, HeaderValue::from_static("trailers"))));
    if let Some(key) = head.key {
        fields::append(request.headers_mut(), message::KEY.as_bytes(), key.as_bytes());
    }
    Some(request)
}

impl Source for ToBackend {
    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        _: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        self.response.as_mut().map_or(Poll::Ready(Ok(None)), |body| body.poll_frame(cx))
    }

    fn is_end(&self) -> bool {
        self.response.as_ref().is_none_or(|body| body.has_ended)
    }
}

impl Upstream for ToBackend {
    type Sink = Outgoing;

    fn sink(&mut self) -> &mut Outgoing {
        &mut self.request
    }

    fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        to: Method,
        take: impl FnOnce(&Response<'_>) -> T,
    ) -> Poll<Result<T, NoResponse>> {
        let future = self.head.as_mut().ok_or(NoResponse::Refused)?;
        let outcome = match ready!(future.poll_informational(cx)) {
            Some(interim) => interim.map(|it| (it.into_parts().0, None)),
            None => ready!(Pin::new(future).poll(cx)).map(|it| it.map(Some).into_parts()),
        };
        let (head, body) = outcome.map_err(|error| match error.reason() {
            _ if self.has_heard || error.is_library() => NoResponse::Invalid,
            // Only the streams that a server has not begun end with its GOAWAY.
            _ if error.is_go_away() => NoResponse::Refused,
            Some(Reason::REFUSED_STREAM) => NoResponse::Refused,
            _ => NoResponse::Silent,
        })?;
        self.has_heard = true;
        self.lease.note_answer(Instant::now());
        if head.headers.len() > Limits::MOST_HEADERS || head.status == 101 {
            return Poll::Ready(Err(NoResponse::Invalid));
        }
        let body = body.map(Incoming::new);
        let length = match head.headers.get(CONTENT_LENGTH) {
            // HTTP/1 has no room for trailers after a stated length.
            Some(_) if head.headers.contains_key(TRAILER) && to != Method::Head => None,
            stated => stated.and_then(|it| parse_length(it.as_bytes())),
        };
        let is_empty = body.as_ref().is_some_and(|it| it.has_ended)
            && to != Method::Head
            && head.status != 304;
        let headers: SmallVec<[_; 24]> = fields::borrowed(&head.headers).collect();
        let status = (head.status.as_u16(), head.status.canonical_reason().unwrap_or(""));
        let response = Response::new(status, &headers, if is_empty { Some(0) } else { length }, to);
        self.response = body.filter(|_| response.has_body);
        Poll::Ready(Ok(take(&response)))
    }

    fn can_cancel(&self) -> bool {
        true
    }

    fn poll_abandon(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn release(self, _: u64, now: Instant) {
        self.lease.note_answer(now);
    }
}
