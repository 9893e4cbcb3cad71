//! Calls from the triggers of the same process. They take the same exchange as those on the internal
//! listener, without a socket between.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::worker::Worker;
use crate::body::{Data, Demand, Downstream, Fault, Frame, Sink, Source};
use crate::exchange::{Exchange, Outcome};
use crate::http1::head::HeaderSpace;
use crate::http2;
use crate::message::{Edits, Fields, Header, Peer, Port, Request, Response, Version, capitalize};

/// A thread takes this many requests before the next is given any, so that calls share a batch.
const BATCH: usize = 32;

#[derive(Clone)]
pub struct LocalClient(pub(super) Arc<[Arc<Worker>]>);

impl LocalClient {
    /// Of the response's body it keeps `keep` bytes, and one more if there are. The error is
    /// [`ErrorKind::NotConnected`] if nothing was sent.
    pub async fn send(
        self,
        request: http::Request<Bytes>,
        keep: usize,
    ) -> io::Result<http::Response<Bytes>> {
        let worker = self.0.iter().min_by_key(|worker| worker.load.requests.get() / BATCH);
        let stopping = || io::Error::new(ErrorKind::NotConnected, "it is stopping");
        let worker = worker.filter(|it| it.is_running()).ok_or_else(stopping)?;
        let ((answer, answered), own) = (oneshot::channel(), worker.clone());
        let (head, body) = request.into_parts();
        let fields = fields_of(&head, body.len());
        let caller = Caller { body, answer, head: None, received: Vec::new(), keep };
        let call = Box::new((head.method, head.uri, fields, caller));
        worker.run(move || drop(tokio::task::spawn_local(serve(own, call))));
        answered.await.map_err(|_| io::Error::other("the response broke off"))
    }
}

/// As an HTTP/1.1 client would send them.
fn fields_of(head: &http::request::Parts, length: usize) -> Fields {
    let (mut fields, mut spelled) = (Fields::with_room(), String::with_capacity(64));
    for (name, value) in &head.headers {
        spelled.clear();
        capitalize(name.as_str(), &mut spelled);
        fields.push(&spelled, value);
    }
    if !head.headers.contains_key(http::header::HOST) {
        fields.push("Host", head.uri.authority().map_or("", |host| host.as_str()));
    }
    if length > 0 && !head.headers.contains_key(http::header::CONTENT_LENGTH) {
        fields.push("Content-Length", itoa::Buffer::new().format(length));
    }
    fields
}

async fn serve(worker: Arc<Worker>, call: Box<(http::Method, http::Uri, Fields, Caller)>) {
    let ((method, uri, fields, caller), _busy) = (*call, worker.load.requests.enter());
    let peer = Peer::new(Ipv4Addr::LOCALHOST.into(), Port::Internal, &worker.core.config);
    let mut headers = HeaderSpace::take();
    headers.0.extend(
        fields
            .iter()
            .filter_map(|(name, value)| Some(Header { name: str::from_utf8(name).ok()?, value })),
    );
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let request = Request::new(Version::Local, method.as_str(), target, &headers.0, &peer);
    let mut exchange = Exchange::new(&worker.core, caller, Instant::now());
    if exchange.serve(&request).await == Outcome::Complete
        && let Caller { answer, head: Some(head), received, .. } = exchange.client
    {
        let _ = answer.send(head.map(|()| received.into()));
    }
    headers.release();
}

struct Caller {
    /// What is still to be read of the request's.
    body: Bytes,
    answer: oneshot::Sender<http::Response<Bytes>>,
    head: Option<http::Response<()>>,
    received: Vec<u8>,
    keep: usize,
}

impl Source for Caller {
    fn poll_frame(
        &mut self,
        _: &mut Context<'_>,
        demand: Demand,
    ) -> Poll<Result<Option<Frame>, Fault>> {
        let piece = self.body.split_to(demand.most.min(self.body.len()));
        Poll::Ready(Ok((!piece.is_empty()).then_some(Frame::Data(Data::Shared(piece)))))
    }

    fn is_end(&self) -> bool {
        self.body.is_empty()
    }
}

impl Downstream for Caller {
    type Sink = Self;

    fn sink(&mut self) -> &mut Self {
        self
    }

    fn head(&mut self, response: &Response<'_>, edits: &Edits, _: bool) {
        self.head = Some(http2::head_of(response, edits));
    }

    fn has_hung_up(&mut self) -> bool {
        self.answer.is_closed()
    }

    fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> bool {
        self.answer.poll_closed(cx).is_ready()
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> bool {
        self.poll_cancelled(cx)
    }
}

impl Sink for Caller {
    fn data(&mut self, data: Data) {
        let room = self.keep.saturating_add(1) - self.received.len();
        self.received.extend_from_slice(&data.bytes()[..room.min(data.len())]);
    }
}
