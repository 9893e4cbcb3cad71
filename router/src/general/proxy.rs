//! Pingora's hooks. Each asks the decision core, and does what it says.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http::Version;
use pingora_core::modules::http::HttpModules;
use pingora_core::protocols::{ALPN, Digest};
use pingora_core::upstreams::peer::{HttpPeer, HttpUpstreamRequestPolicy};
use pingora_core::{Error, ErrorSource, ErrorType, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};

use super::convert;
use super::guest::Guest;
use super::tether::Tether;
use crate::decision::{
    Attempt, Call, Core, Decision, Door, Mishap, Peer, REPLAY_LIMIT, Refusal, Reply, Request,
    ResponseBody, Stall,
};
use crate::fast::{CONNECT_TIMEOUT, LONG_WAIT, SAFE_IDLE};

const H2_UPSTREAM_STREAMS: usize = 100;

pub(super) struct Proxy {
    pub core: Arc<Core>,
    pub door: Door,
}

#[derive(Default)]
pub(super) struct Passage {
    call: Option<Call>,
    /// The head for the function.
    head: Bytes,
    owes_continue: bool,
    attempt: Option<Attempt>,
    tether: Option<Tether>,
    /// How the last attempt failed, until the retry rule has been asked.
    mishap: Option<Mishap>,
    refusal: Option<Refusal>,
    /// Body bytes sent in this attempt, and whether that is all.
    sent: u64,
    delivered: bool,
    /// Whether an interim response has come.
    heard: bool,
    status: Option<u16>,
    /// When the exchange must have ended.
    deadline: Option<Instant>,
}

impl Passage {
    /// Stops Pingora, which then calls `fail_to_proxy`.
    fn refuse(&mut self, refusal: Refusal) -> Box<Error> {
        self.refusal = Some(refusal);
        Error::new_str("refused")
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn finish(&mut self) {
        self.tether = None;
        // How long a socket stayed open says nothing about how fast the function is.
        if let (Some(attempt), Some(status @ 200..)) = (self.attempt.take(), self.status) {
            attempt.finish(status, Instant::now());
        }
    }
}

fn has_hung_up(session: &Session) -> bool {
    let guest = session.stream().and_then(|stream| stream.as_any().downcast_ref::<Guest>());
    guest.is_some_and(|guest| guest.client.has_hung_up())
}

impl Proxy {
    fn decide(
        &self,
        session: &mut Session,
        content: Option<&[u8]>,
        passage: &mut Passage,
    ) -> Decision {
        let address = session.client_addr().and_then(|address| address.as_inet());
        let peer = Peer::new(
            address.map_or(Ipv4Addr::UNSPECIFIED.into(), |a| a.ip()),
            self.door,
            &self.core.config,
        );
        let has_body = !session.is_body_empty();
        let head = session.req_header();
        let cookies = convert::joined_cookies(head);
        let (headers, target) =
            (convert::request_headers(head, cookies.as_deref(), has_body), convert::target(head));
        let size = target.len()
            + headers
                .iter()
                .map(|header| header.name.len() + header.value.len() + 4)
                .sum::<usize>();
        if session.is_http2() && size > self.core.config.limits.head_size {
            return Decision::Reply(self.core.reject(&Refusal::HeadTooLarge));
        }
        let mut request = Request::new(head.method.as_str(), target, &headers, &peer);
        (request.content, request.http_1_0) = (content, head.version == Version::HTTP_10);
        let mut written = Vec::with_capacity(size + 512);
        let decision = self.core.decide(&request, &mut written, Instant::now());
        passage.head = written.into();
        passage.owes_continue =
            request.facts.expects_continue && !request.http_1_0 && has_body && content.is_none();
        if request.facts.upgrade.is_some() {
            session.set_keepalive(None);
        }
        decision
    }

    /// Pingora keeps what is read here, and sends it to the function.
    async fn hold_body(
        &self,
        session: &mut Session,
        most: u64,
        passage: &Passage,
    ) -> Result<Vec<u8>, Refusal> {
        session.enable_retry_buffering();
        let mut body = Vec::new();
        let read = async {
            if passage.owes_continue {
                session.write_continue_response().await.map_err(|error| client_fault(&error))?;
            }
            while let Some(part) =
                session.read_request_body().await.map_err(|error| client_fault(&error))?
            {
                body.extend_from_slice(&part);
                if body.len() as u64 > most.min(REPLAY_LIMIT) {
                    return Err(Refusal::HeldBodyTooLarge);
                }
            }
            Ok(())
        };
        let limit = self.core.config.limits.client_timeout;
        tokio::time::timeout(limit, read).await.map_err(|_| Refusal::ClientTimeout)?.map(|()| body)
    }

    async fn reply(&self, session: &mut Session, reply: Box<Reply>) -> Result<()> {
        if reply.close {
            session.set_keepalive(None);
        }
        let mut head = Vec::new();
        reply.write_head(&mut head);
        let bodiless = reply.body.is_empty() || session.req_header().method == http::Method::HEAD;
        session.write_response_header(Box::new(convert::response(head)?), bodiless).await?;
        if bodiless {
            Ok(())
        } else {
            session.write_response_body(Some(reply.body.into()), true).await
        }
    }

    async fn admit(
        &self,
        session: &mut Session,
        passage: &mut Passage,
    ) -> Result<Attempt, Refusal> {
        let call = passage.call.as_mut().ok_or(Refusal::Broken)?;
        if let Some((attempt, mishap)) = passage.attempt.take().zip(passage.mishap.take()) {
            call.recover(&self.core, attempt, mishap).await?;
        }
        if let Some(attempt) = call.try_admit() {
            return Ok(attempt);
        }
        match session.watch_h2_stream_close() {
            Some(reset) => tokio::select! {
                admitted = call.admit(|| false) => admitted,
                _ = reset => Err(Refusal::ClientLeft),
            },
            None => call.admit(|| has_hung_up(session)).await,
        }
    }

    fn mishap(&self, session: &Session, error: &Error, passage: &Passage) -> Option<Mishap> {
        let (call, attempt) = passage.call.as_ref().zip(passage.attempt.as_ref())?;
        let silent = matches!(error.etype(), ErrorType::ReadTimedout | ErrorType::WriteTimedout);
        if passage.is_late() || silent {
            let limit = if call.idle_limit().is_some()
                && attempt.began + call.total_limit().0 > Instant::now()
            {
                Refusal::StreamIdle
            } else {
                call.total_limit().1
            };
            return Some(Mishap::Late { limit, delivered: passage.delivered });
        }
        // Only its error text tells whether Pingora had read part of a head.
        let untouched = match error.etype() {
            ErrorType::ConnectionClosed | ErrorType::ReadError => {
                error.to_string().contains("already read: 0")
            }
            other => *other == ErrorType::WriteError || call.http2,
        };
        let declared = session.get_header_bytes(http::header::CONTENT_LENGTH);
        let small = str::from_utf8(declared)
            .ok()
            .and_then(|text| text.parse().ok())
            .is_none_or(|size: u64| size <= REPLAY_LIMIT);
        Some(Mishap::Broken {
            replayable: untouched && small && !passage.heard && !session.retry_buffer_truncated(),
        })
    }

    /// The function is still busy, so its slot stays taken until it answers or its time is up.
    fn stay_with_function(&self, passage: &mut Passage) {
        let (Some(attempt), Some(tether), Some(deadline)) =
            (passage.attempt.take(), passage.tether.take(), passage.deadline)
        else {
            return;
        };
        let delivered = passage.delivered;
        tokio::spawn(async move {
            if !tether.outlast(delivered, deadline).await && delivered {
                attempt.timed_out();
            }
        });
    }
}

fn client_fault(error: &Error) -> Refusal {
    let malformed = error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|e| e.kind() == io::ErrorKind::InvalidData);
    match error.etype() {
        ErrorType::ReadTimedout => Refusal::ClientTimeout,
        ErrorType::InvalidHTTPHeader => Refusal::Malformed("a header is malformed"),
        other if malformed || *other == ErrorType::Custom("InvalidChunk") => {
            Refusal::Framing("the chunked body is malformed")
        }
        _ => Refusal::ClientLeft,
    }
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Passage;

    fn new_ctx(&self) -> Passage {
        Passage::default()
    }

    /// Without this, every request would pay for a compression module that is switched off.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, passage: &mut Passage) -> Result<bool> {
        self.core.metrics.general_requests.inc();
        let patience = Some(self.core.config.limits.client_timeout);
        session.set_read_timeout(patience);
        session.set_write_timeout(patience);
        session.set_abort_on_close(false);
        let old = session.req_header().version == Version::HTTP_10;
        session.set_ignore_info_resp(old);
        let mut decision = self.decide(session, None, passage);
        if let Decision::NeedsBody(most) = decision {
            decision = match self.hold_body(session, most, passage).await {
                Ok(body) => self.decide(session, Some(&body), passage),
                Err(refusal) => Decision::Reply(self.core.reject(&refusal)),
            };
        }
        match decision {
            Decision::Forward(call) => {
                // A stream that runs both ways may be silent in this one.
                if call.http2 {
                    session.set_read_timeout(None);
                }
                passage.call = Some(call);
                Ok(false)
            }
            Decision::Reply(reply) => self.reply(session, reply).await.map(|()| true),
            Decision::NeedsBody(_) | Decision::NeedsHttp2 => Err(passage.refuse(Refusal::Broken)),
        }
    }

    async fn upstream_peer(
        &self,
        session: &mut Session,
        passage: &mut Passage,
    ) -> Result<Box<HttpPeer>> {
        let attempt =
            self.admit(session, passage).await.map_err(|refusal| passage.refuse(refusal))?;
        let Some(call) = &passage.call else { return Err(passage.refuse(Refusal::Broken)) };
        let mut peer = Box::new(HttpPeer::new(attempt.slot.address(), false, String::new()));
        peer.group_key = attempt.slot.key();
        let options = &mut peer.options;
        // The core has rewritten the head already.
        options.http_upstream_request_policy = HttpUpstreamRequestPolicy::preserve();
        options.connection_timeout = Some(CONNECT_TIMEOUT);
        // Pingora's pool cannot tell methods apart, so all get the stricter bound.
        options.idle_timeout = Some(SAFE_IDLE);
        let mut deadline = attempt.began + call.total_limit().0;
        if session.is_upgrade_req() {
            // A read timeout would go on to cut the open socket.
            deadline = call.deadline(&self.core, attempt.began, attempt.began, Stall::Function).0;
        } else if call.http2 {
            (options.alpn, options.max_h2_streams) = (ALPN::H2, H2_UPSTREAM_STREAMS);
            options.read_timeout = Some(call.idle_limit().unwrap_or(call.total_limit().0));
        } else {
            options.read_timeout = call.idle_limit();
        }
        options.write_timeout = options.read_timeout;
        (passage.attempt, passage.deadline, passage.sent) = (Some(attempt), Some(deadline), 0);
        passage.delivered = session.is_body_empty();
        Ok(peer)
    }

    async fn connected_to_upstream(
        &self,
        session: &mut Session,
        _: bool,
        peer: &HttpPeer,
        connection: RawFd,
        _: Option<&Digest>,
        passage: &mut Passage,
    ) -> Result<()> {
        if let Some(deadline) = passage.deadline.filter(|_| peer.options.alpn != ALPN::H2) {
            let tether = Tether::new(connection).map_err(|error| {
                passage.mishap = Some(Mishap::Connect(error));
                Error::new_str("no descriptor to spare")
            })?;
            passage.tether.insert(tether).cut_at(deadline);
        }
        if std::mem::take(&mut passage.owes_continue) {
            session.write_continue_response().await.map_err(Error::into_down)?;
        }
        Ok(())
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        request: &mut RequestHeader,
        passage: &mut Passage,
    ) -> Result<()> {
        let version = request.version;
        *request = convert::request(&passage.head)?;
        request.set_version(version);
        if version == Version::HTTP_2 {
            request.remove_header(&http::header::TRANSFER_ENCODING);
        }
        Ok(())
    }

    async fn request_body_filter(
        &self,
        _: &mut Session,
        part: &mut Option<Bytes>,
        end: bool,
        passage: &mut Passage,
    ) -> Result<()> {
        passage.sent += part.as_ref().map_or(0, |part| part.len() as u64);
        passage.delivered |= end;
        let upgraded = passage.status == Some(101);
        match self.core.config.limits.body_size {
            Some(most) if passage.sent > most && !upgraded => {
                Err(passage.refuse(Refusal::BodyTooLarge))
            }
            _ => Ok(()),
        }
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        passage: &mut Passage,
    ) -> Result<()> {
        let (status, mut head) = (response.status.as_u16(), Vec::with_capacity(512));
        let (headers, reason) =
            (convert::response_headers(response), response.get_reason_phrase().unwrap_or(""));
        let written = passage.call.as_ref().and_then(|call| {
            Some((call, call.write_response(status, reason, &headers, &mut head)?.0))
        });
        let Some((call, body)) = written else { return Err(passage.refuse(Refusal::Broken)) };
        if !matches!(body, ResponseBody::Length(_))
            && session.req_header().version == Version::HTTP_11
        {
            head.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        *response = convert::response(head)?;
        passage.heard = true;
        if status < 200 && status != 101 {
            return Ok(());
        }
        let (now, half_closed) = (Instant::now(), has_hung_up(session));
        call.record(if half_closed && now >= call.arrived + LONG_WAIT { 499 } else { status }, now);
        passage.status = Some(status);
        session.set_abort_on_close(!half_closed);
        if self.core.is_draining() {
            session.set_keepalive(None);
        }
        if status == 101 {
            passage.tether = None;
            passage.deadline = call
                .idle_limit()
                .and(passage.attempt.as_ref())
                .map(|a| a.began + call.total_limit().0);
            session.set_read_timeout(None);
        } else if body == ResponseBody::Length(0) && !call.http2 {
            passage.finish();
        }
        Ok(())
    }

    fn response_body_filter(
        &self,
        _: &mut Session,
        _: &mut Option<Bytes>,
        end: bool,
        passage: &mut Passage,
    ) -> Result<Option<Duration>> {
        // Else a body that was cut, and is delimited by the close, would pass for a whole one.
        if passage.attempt.is_some() && passage.is_late() {
            return Err(Error::new_str("out of time"));
        }
        if end {
            passage.finish();
        }
        Ok(None)
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        passage: &mut Passage,
        mut error: Box<Error>,
    ) -> Box<Error> {
        passage.mishap = Some(Mishap::Connect(
            match (error.etype(), error.root_cause().downcast_ref::<io::Error>()) {
                (ErrorType::ConnectTimedout, _) => io::ErrorKind::TimedOut.into(),
                (_, Some(cause)) => cause.kind().into(),
                (_, None) => io::Error::other(error.to_string()),
            },
        ));
        error.set_retry(true);
        error
    }

    /// Every failure of the function's goes back to `upstream_peer`, which applies the retry rule.
    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        passage: &mut Passage,
        _: bool,
    ) -> Box<Error> {
        let functions = passage.status.is_none()
            && passage.refusal.is_none()
            && *error.esource() != ErrorSource::Downstream;
        if functions && passage.mishap.is_none() {
            passage.mishap = self.mishap(session, &error, passage);
            passage.tether = None;
        }
        error.set_retry(functions);
        error
    }

    async fn fail_to_proxy(
        &self,
        session: &mut Session,
        error: &Error,
        passage: &mut Passage,
    ) -> FailToProxy {
        let mut outcome = FailToProxy { error_code: 0, can_reuse_downstream: false };
        if passage.status.is_some() {
            return outcome;
        }
        let refusal = passage.refusal.take().unwrap_or_else(|| client_fault(error));
        self.stay_with_function(passage);
        let Some(reply) = passage.call.as_ref().map(|call| call.fail(&self.core, &refusal)) else {
            return outcome;
        };
        outcome.error_code = reply.status;
        session.set_keepalive(None);
        if !reply.is_for_nobody() && self.reply(session, reply).await.is_ok() && !session.is_http2()
        {
            session.shutdown().await;
        }
        outcome
    }

    async fn logging(&self, _: &mut Session, error: Option<&Error>, passage: &mut Passage) {
        if error.is_none() {
            passage.finish();
        }
    }

    fn suppress_error_log(&self, _: &Session, _: &Passage, _: &Error) -> bool {
        true
    }

    fn suppress_proxy_warn_log(
        &self,
        _: &Session,
        _: &Passage,
        _: &Error,
        _: ProxyWarnLogContext,
    ) -> bool {
        true
    }
}
