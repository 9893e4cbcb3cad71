//! What is known of one request as it passes through Pingora's hooks, and what Pingora's errors
//! mean in the decision core's terms.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pingora_core::{Error, ErrorType};
use tokio::task::JoinHandle;

use super::tether::Tether;
use crate::decision::{Attempt, Call, Clearance, Mishap, REPLAY_LIMIT, Refusal};

#[derive(Default)]
pub(super) struct Passage {
    pub call: Option<Call>,
    /// The head for the function, and its body if that had to be read first.
    pub head: Bytes,
    pub held_body: Option<Bytes>,
    pub clearance: Option<Box<Clearance>>,
    pub stated_length: Option<u64>,
    pub owes_continue: bool,
    pub asks_upgrade: bool,
    pub attempt: Option<Attempt>,
    pub tether: Option<Tether>,
    /// How the last attempt failed, until the retry rule has been asked.
    pub mishap: Option<Mishap>,
    pub refusal: Option<Refusal>,
    /// Body bytes sent in this attempt, and whether that is all.
    pub sent: u64,
    pub delivered: bool,
    /// Whether an interim response has come.
    pub heard: bool,
    pub status: Option<u16>,
    /// When the exchange must have ended.
    pub deadline: Option<Instant>,
    /// When an HTTP/2 client must have sent more of its body. Pingora has no limit for that.
    pub body_due: Option<Instant>,
}

impl Passage {
    /// Stops Pingora, which then calls `fail_to_proxy`.
    pub fn refuse(&mut self, refusal: Refusal) -> Box<Error> {
        self.refusal = Some(refusal);
        Error::new_str("refused")
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Sets the tether's alarm. With `patience`, the client has that long for more of its body.
    pub fn set_alarm(&mut self, patience: Option<Duration>) {
        let uploading = !self.delivered && self.status.is_none();
        self.body_due = patience.filter(|_| uploading).map(|patience| Instant::now() + patience);
        if let Some((tether, deadline)) = self.tether.as_mut().zip(self.deadline) {
            tether.cut_at(self.body_due.map_or(deadline, |due| due.min(deadline)), uploading);
        }
    }

    pub fn finish(&mut self) {
        self.tether = None;
        // How long a socket stayed open says nothing about how fast the function is.
        if let (Some(attempt), Some(status @ 200..)) = (self.attempt.take(), self.status) {
            attempt.finish(status, Instant::now());
        }
    }

    /// What an error on the function's side, before the response head, amounts to.
    pub fn diagnose(&self, error: &Error) -> Option<Mishap> {
        let ((call, attempt), now) =
            (self.call.as_ref().zip(self.attempt.as_ref())?, Instant::now());
        let (total, too_long) = call.total_limit();
        let silent = matches!(error.etype(), ErrorType::ReadTimedout | ErrorType::WriteTimedout);
        let limit = match () {
            () if now >= attempt.began + total => Some(too_long),
            () if self.body_due.is_some_and(|due| now >= due) => Some(Refusal::ClientTimeout),
            () if *error.etype() == ErrorType::WriteTimedout && call.options().is_some() => {
                Some(too_long)
            }
            () if silent || self.is_late() => {
                Some(call.idle_limit().map_or(too_long, |_| Refusal::StreamIdle))
            }
            () => None,
        };
        if let Some(limit) = limit {
            return Some(Mishap::Late { limit, delivered: self.delivered });
        }
        let untouched = match error.etype() {
            // Under TLS an answer's start cannot be told from a farewell, and counts as none, as in HTTP/2.
            ErrorType::ConnectionClosed | ErrorType::ReadError => {
                call.options().is_some_and(|options| options.protocol.tls)
                    || self.tether.as_ref().is_some_and(|tether| !tether.has_heard())
            }
            other => *other == ErrorType::WriteError || call.http2,
        };
        let small = self.stated_length.unwrap_or(self.sent) <= REPLAY_LIMIT;
        Some(Mishap::Broken { replayable: untouched && small && !self.heard })
    }

    /// The client has gone. A function that is still at work keeps its slot.
    pub fn stay_with_function(&mut self) -> Option<JoinHandle<()>> {
        let upstream = self.tether.take().and_then(Tether::into_unanswered);
        Some(tokio::spawn(self.attempt.take()?.outlast(upstream?, self.delivered, self.deadline?)))
    }
}

pub(super) fn connect_fault(error: &Error) -> io::Error {
    match error.etype() {
        ErrorType::ConnectRefused => io::ErrorKind::ConnectionRefused.into(),
        ErrorType::ConnectTimedout => io::ErrorKind::TimedOut.into(),
        ErrorType::ConnectNoRoute => io::ErrorKind::HostUnreachable.into(),
        _ => io::Error::other(error.root_cause().to_string()),
    }
}

pub(super) fn client_fault(error: &Error) -> Refusal {
    let cause = error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind);
    match (error.etype(), cause) {
        (ErrorType::ReadTimedout, _) => Refusal::ClientTimeout,
        (ErrorType::InvalidHTTPHeader, _) => Refusal::Malformed("a header is malformed"),
        (_, Some(io::ErrorKind::InvalidData)) => Refusal::Framing("the chunked body is malformed"),
        _ => Refusal::ClientLeft,
    }
}
