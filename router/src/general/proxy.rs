//! Pingora's hooks. Each asks the decision core, and does what it says.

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
use pingora_core::{Error, ErrorSource, Result};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};

use super::convert;
use super::guest::Guest;
use super::http2::STREAM_WINDOW;
use super::passage::{Passage, client_fault, connect_fault};
use super::tether::Tether;
use crate::decision::{
    Attempt, Body, Core, Decision, Door, Errand, Mishap, Peer, REPLAY_LIMIT, Refusal, Reply,
    ResponseBody, Stall,
};
use crate::fast::{LONG_WAIT, SAFE_IDLE};
use crate::server::Client;
use tokio::time::timeout;

const H2_UPSTREAM_STREAMS: usize = 100;

pub(super) struct Proxy {
    pub core: Arc<Core>,
    pub door: Door,
}

/// The client, unless it speaks HTTP/2.
fn client(session: &Session) -> Option<&Client> {
    Some(&session.stream()?.as_any().downcast_ref::<Guest>()?.client)
}

fn has_hung_up(session: &Session) -> bool {
    client(session).is_some_and(Client::has_hung_up)
}

impl Proxy {
    fn decide(
        &self,
        session: &mut Session,
        content: Option<&[u8]>,
        passage: &mut Passage,
    ) -> Decision {
        let address = session.client_addr().and_then(|address| Some(address.as_inet()?.ip()));
        let address = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let (peer, has_body) =
            (Peer::new(address, self.door, &self.core.config), !session.is_body_empty());
        let (mut written, clearance) = (Vec::with_capacity(1024), passage.clearance.take());
        let (decision, upgrade) = convert::with_request(
            session.req_header(),
            has_body,
            &peer,
            clearance.as_deref(),
            |request| {
                let (facts, modern) = (&request.facts, !request.http_1_0);
                passage.owes_continue =
                    facts.expects_continue && modern && has_body && content.is_none();
                passage.stated_length =
                    if let Body::Length(length) = facts.body { Some(length) } else { None };
                passage.asks_upgrade = facts.upgrade.is_some() && modern;
                let upgrade = facts.upgrade.is_some();
                (
                    self.core.decide(&request.with_content(content), &mut written, Instant::now()),
                    upgrade,
                )
            },
        );
        passage.head = written.into();
        if upgrade {
            session.set_keepalive(None);
        }
        decision
    }

    /// Pingora sends a body that has been read already only if its retry buffer has some of it.
    /// So that buffer gets the end, and `request_body_filter` puts the whole in its place.
    async fn hold_body(
        &self,
        session: &mut Session,
        most: u64,
        passage: &mut Passage,
    ) -> Result<Bytes, Refusal> {
        if let Some(body) = &passage.held_body {
            return Ok(body.clone());
        }
        let (stated, mut body) = (passage.stated_length, Vec::new());
        let read = async {
            while stated.unwrap_or(body.len() as u64) <= most {
                if std::mem::take(&mut passage.owes_continue) {
                    session
                        .write_continue_response()
                        .await
                        .map_err(|error| client_fault(&error))?;
                }
                if stated.is_none_or(|length| length <= body.len() as u64 + REPLAY_LIMIT) {
                    session.enable_retry_buffering();
                }
                match session.read_request_body().await.map_err(|error| client_fault(&error))? {
                    Some(part) => body.extend_from_slice(&part),
                    None => return Ok(()),
                }
            }
            Err(Refusal::HeldBodyTooLarge)
        };
        timeout(self.core.config.limits.client_timeout, read)
            .await
            .map_err(|_| Refusal::ClientTimeout)??;
        Ok(passage.held_body.insert(body.into()).clone())
    }

    async fn reply(&self, session: &mut Session, reply: Box<Reply>) -> Result<()> {
        if reply.close {
            session.set_keepalive(None);
        }
        let mut head = Vec::new();
        reply.write_head(&mut head);
        let bodiless = reply.body.is_empty() || session.req_header().method == http::Method::HEAD;
        session.write_response_header(Box::new(convert::response(head, true)?), bodiless).await?;
        if !bodiless {
            session.write_response_body(Some(reply.body.into()), true).await?;
        }
        if session.get_keepalive().is_none() {
            client(session).inspect(|client| client.linger());
        }
        Ok(())
    }

    async fn admit(
        &self,
        session: &mut Session,
        passage: &mut Passage,
    ) -> Result<Attempt, Refusal> {
        let call = passage.call.as_mut().ok_or(Refusal::Broken)?;
        if let Some((attempt, mishap)) = passage.attempt.take().zip(passage.mishap.take()) {
            call.note_silence(None);
            call.recover(&self.core, attempt, mishap).await?;
        }
        if let Some(attempt) = call.try_admit() {
            return Ok(attempt);
        }
        match session.watch_h2_stream_close() {
            Some(reset) => super::admit_unless(call, reset).await,
            None => call.admit(|| has_hung_up(session)).await,
        }
    }

    /// How long an HTTP/2 client may pause in its body.
    fn patience(&self, session: &Session) -> Option<Duration> {
        session.is_http2().then_some(self.core.config.limits.client_timeout)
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
        let mut decision = self.decide(session, None, passage);
        if let Decision::NeedsBody(most) = decision {
            // Without a stated length the end cannot be told, so all has to fit the retry buffer.
            let most = if passage.stated_length.is_some() { most } else { most.min(REPLAY_LIMIT) };
            let held = async {
                let _room = self.core.reserve(passage.stated_length.unwrap_or(0).min(most))?;
                self.hold_body(session, most, passage).await
            };
            decision = match held.await {
                Ok(body) => self.decide(session, Some(&body), passage),
                Err(refusal) => Decision::Reply(self.core.reject(&refusal)),
            };
        }
        while let Decision::NeedsCheck(check) = decision {
            passage.clearance = Some(check.run().await);
            decision = self.decide(session, None, passage);
        }
        match decision {
            Decision::Forward(mut call) => {
                if call.awaits_body() && !session.is_body_done() {
                    call.is_delayed = true;
                    if passage.stated_length.is_none_or(|length| length > REPLAY_LIMIT) {
                        call.begin_upload();
                    } else if let Err(refusal) =
                        self.hold_body(session, REPLAY_LIMIT, passage).await
                    {
                        let reply = call.fail(&self.core, &refusal);
                        return self.reply(session, reply).await.map(|()| true);
                    }
                }
                // A stream that runs both ways may be silent in this one.
                if call.http2 {
                    session.set_read_timeout(None);
                }
                passage.call = Some(call);
                Ok(false)
            }
            Decision::Reply(reply) => self.reply(session, reply).await.map(|()| true),
            Decision::Errand(errand) => {
                let most = Errand::body_limit(&self.core.config.limits);
                let reply = errand.run(&self.core, self.hold_body(session, most, passage)).await;
                self.reply(session, reply).await.map(|()| true)
            }
            Decision::NeedsBody(_) | Decision::NeedsCheck(_) | Decision::NeedsGeneral => {
                Err(passage.refuse(Refusal::Broken))
            }
        }
    }

    async fn upstream_peer(
        &self,
        session: &mut Session,
        passage: &mut Passage,
    ) -> Result<Box<HttpPeer>> {
        let attempt =
            self.admit(session, passage).await.map_err(|refusal| passage.refuse(refusal))?;
        let Some(call) = &mut passage.call else { return Err(passage.refuse(Refusal::Broken)) };
        call.began = Some(attempt.began);
        call.note_silence(call.began);
        let tls = call.options().is_some_and(|options| options.protocol.tls);
        // Pingora fails without a name, though it sends none for an address.
        let name = tls.then(|| {
            attempt.server_name().map_or_else(|| attempt.address().ip().to_string(), Into::into)
        });
        let mut peer = Box::new(HttpPeer::new(attempt.address(), tls, name.unwrap_or_default()));
        peer.group_key = attempt.key();
        let options = &mut peer.options;
        // As in ingress-nginx: a pod's certificate seldom names its address.
        options.verify_cert = false;
        // The core has rewritten the head already.
        options.http_upstream_request_policy = HttpUpstreamRequestPolicy::preserve();
        options.connection_timeout = Some(call.connect_limit());
        options.total_connection_timeout = options.connection_timeout;
        // Pingora's pool cannot tell methods apart, so all get the stricter bound.
        options.idle_timeout = Some(SAFE_IDLE);
        let mut deadline = attempt.began + call.total_limit().0;
        if passage.asks_upgrade {
            // A read timeout would go on to cut the open socket.
            deadline = call.deadline(&self.core, attempt.began, attempt.began, Stall::Function).0;
        } else if call.http2 {
            (options.alpn, options.max_h2_streams) = (ALPN::H2, H2_UPSTREAM_STREAMS);
            // Pingora makes the two equal, so a client that does not read would stall the rest.
            options.h2_stream_window_size = Some(STREAM_WINDOW);
            options.h2_connection_window_size = Some(STREAM_WINDOW * H2_UPSTREAM_STREAMS as u32);
            options.read_timeout = Some(call.idle_limit().unwrap_or(call.total_limit().0));
        } else {
            options.read_timeout = call.idle_limit();
        }
        options.write_timeout =
            call.options().map(|own| own.timeouts.send).or(options.read_timeout);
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
        if peer.options.alpn != ALPN::H2 {
            let tether = Tether::new(connection).map_err(|error| {
                passage.mishap = Some(Mishap::Connect(error));
                Error::new_str("no descriptor to spare")
            })?;
            passage.tether = Some(tether);
            passage.set_alarm(self.patience(session));
        }
        if std::mem::take(&mut passage.owes_continue) {
            session.write_continue_response().await.map_err(Error::into_down)?;
        }
        // The router answers it, and Pingora is not to pass a function's answer on as well.
        session.req_header_mut().remove_header(&http::header::EXPECT);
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
        session: &mut Session,
        part: &mut Option<Bytes>,
        end: bool,
        passage: &mut Passage,
    ) -> Result<()> {
        if let Some(whole) = passage.held_body.as_ref().filter(|_| part.is_some()) {
            *part = Some(whole.clone());
        }
        passage.sent += part.as_ref().map_or(0, |part| part.len() as u64);
        let limit = passage.call.as_ref().and_then(|call| call.body_limit(&self.core));
        let too_large = limit.is_some_and(|most| passage.sent > most);
        if too_large && passage.status != Some(101) {
            return Err(passage.refuse(Refusal::BodyTooLarge));
        }
        passage.delivered |= end;
        passage.call.iter().for_each(|call| call.note_silence((!end).then(Instant::now)));
        if passage.body_due.is_some() {
            passage.set_alarm(self.patience(session));
        }
        Ok(())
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
        let Some((call, body)) = written.filter(|_| status != 101 || passage.asks_upgrade) else {
            return Err(passage.refuse(Refusal::Broken));
        };
        if !matches!(body, ResponseBody::Length(_))
            && session.req_header().version == Version::HTTP_11
        {
            head.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
        }
        *response = convert::response(head, true)?;
        passage.heard = true;
        if status < 200 && status != 101 {
            let unwanted = status == 100 || session.req_header().version == Version::HTTP_10;
            session.set_ignore_info_resp(unwanted);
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
        } else if passage.sent > 0 || !passage.delivered {
            passage.set_alarm(None);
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
        passage.mishap = Some(Mishap::Connect(connect_fault(&error)));
        error.set_retry(true);
        error
    }

    /// Every failure of the function's goes back to `upstream_peer`, which applies the retry rule.
    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        _: &mut Session,
        mut error: Box<Error>,
        passage: &mut Passage,
        _: bool,
    ) -> Box<Error> {
        let functions = passage.status.is_none()
            && passage.refusal.is_none()
            && *error.esource() != ErrorSource::Downstream;
        if functions && passage.mishap.is_none() {
            passage.mishap = passage.diagnose(&error);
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
        let staying = passage.stay_with_function();
        let Some(reply) = passage.call.as_ref().map(|call| call.fail(&self.core, &refusal)) else {
            return outcome;
        };
        outcome.error_code = reply.status;
        session.set_keepalive(None);
        if !reply.is_for_nobody() && self.reply(session, reply).await.is_ok() && !session.is_http2()
        {
            session.shutdown().await;
        }
        // Until then the request counts against the limits on connections and streams.
        if let Some(staying) = staying.filter(|_| refusal == Refusal::ClientLeft) {
            let _ = staying.await;
        }
        outcome
    }

    async fn logging(&self, session: &mut Session, error: Option<&Error>, passage: &mut Passage) {
        if error.is_none() {
            if passage.status.is_some() && !session.is_body_done() {
                client(session).inspect(|client| client.linger());
            }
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
