//! Every way in which the router fails a request, and the one place where that becomes an answer.

use std::sync::Arc;
use std::time::Duration;

use fissile_link::Failure;

use super::{Reply, RequestId};

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Malformed(&'static str),
    Framing(&'static str),
    NotImplemented(&'static str),
    Expectation,
    Version,
    TargetTooLong,
    HeadTooLarge,
    TooManyHeaders,
    BodyTooLarge,
    /// A login, or a signed call, whose body has to be held whole.
    HeldBodyTooLarge,
    AsyncBodyTooLarge,
    /// The durable queue has no room for an async call.
    QueueFull,
    QueueAway(Arc<str>),
    HeadTimeout,
    ClientTimeout,
    TooManyConnections,
    TooManyStreams,
    /// Bodies whose signatures are yet to be checked fill the room that there is for them.
    TooManySignedBodies,
    /// A password has waited too long to be hashed.
    TooManyLogins,
    /// The routes may not have been loaded yet, so a miss proves nothing.
    NotReady,
    ClientLeft,
    SourceDenied,
    /// With how long the client should wait.
    RateLimited(Duration),
    /// The secret that a route's authentication needs is missing, or has nothing usable.
    NoCredentials,
    /// The authentication service gave no verdict.
    AuthFailed(Arc<str>),
    NoEndpoints,
    /// The failure of an Ingress's Service, with the annotation whose limit was reached.
    Service(Box<Self>, &'static str),
    Denied(Denial),
    /// No slot came in time. `busy`: the function had instances, but they were full.
    QueueTimeout {
        busy: bool,
    },
    Unreachable {
        refused: bool,
        cause: Arc<str>,
    },
    Broken,
    FunctionTimeout,
    StreamIdle,
    StreamTooLong,
}

/// Why a request got no slot.
#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    QueueFull,
    /// The function cannot grow, and has more waiting than it clears in reasonable time.
    Overloaded,
    Failed(Failure),
    ExecutorAway,
    Deleted,
}

pub(crate) struct Row {
    pub status: u16,
    pub component: &'static str,
    pub reason: &'static str,
    /// The setting whose limit was reached.
    limit: Option<&'static str>,
}

impl Refusal {
    #[rustfmt::skip]
    pub(crate) fn row(&self) -> Row {
        let (status, component, reason, limit) = match self {
            Self::Malformed(_)                   => (400, "router",   "bad_request", ""),
            Self::Framing(_)                     => (400, "router",   "ambiguous_framing", ""),
            Self::NotImplemented(_)              => (501, "router",   "not_implemented", ""),
            Self::Expectation                    => (417, "router",   "unknown_expectation", ""),
            Self::Version                        => (505, "router",   "unsupported_version", ""),
            Self::TargetTooLong                  => (414, "router",   "target_too_long", "max-head-size"),
            Self::HeadTooLarge                   => (431, "router",   "head_too_large", "max-head-size"),
            Self::TooManyHeaders                 => (431, "router",   "too_many_headers", "max-headers"),
            Self::BodyTooLarge                   => (413, "router",   "body_too_large", "max-body-size"),
            Self::HeldBodyTooLarge               => (413, "router",   "body_too_large", "authenticated-body-size"),
            Self::AsyncBodyTooLarge              => (413, "router",   "body_too_large", "async-body-size"),
            Self::QueueFull                      => (503, "queue",    "queue_full", "queue-max-calls or queue-max-bytes"),
            Self::QueueAway(_)                   => (503, "queue",    "queue_unavailable", ""),
            Self::HeadTimeout                    => (408, "router",   "head_timeout", "head-timeout"),
            Self::ClientTimeout                  => (408, "router",   "client_timeout", "client-timeout"),
            Self::TooManyConnections             => (503, "router",   "too_many_connections", "max-connections"),
            Self::TooManyStreams                 => (429, "router",   "too_many_streams", "max-h2-streams"),
            Self::TooManySignedBodies            => (503, "router",   "too_many_signed_bodies", ""),
            Self::TooManyLogins                  => (429, "guard",    "too_many_logins", ""),
            Self::NotReady                       => (503, "router",   "not_ready", ""),
            Self::ClientLeft                     => (499, "router",   "client_disconnect", ""),
            Self::SourceDenied                   => (403, "guard",    "source_denied", ""),
            Self::RateLimited(_)                 => (429, "guard",    "rate_limited", "limit-rps"),
            Self::NoCredentials                  => (503, "guard",    "auth_secret_unusable", ""),
            Self::AuthFailed(_)                  => (500, "guard",    "auth_service_failed", ""),
            Self::NoEndpoints                    => (503, "service",  "no_endpoints", ""),
            Self::Service(cause, limit)          => match cause.row() {
                Row { status: 504, .. }          => (504, "timeout",  "service_timeout", *limit),
                Row { status: 413, reason, .. }  => (413, "router",   reason, *limit),
                Row { reason: "function_error", .. } => (502, "service", "service_error", ""),
                Row { status, reason, .. }       => (status, "service", reason, ""),
            },
            Self::Denied(Denial::Deleted)        => (404, "router",   "function_deleted", ""),
            Self::Denied(Denial::QueueFull)      => (429, "executor", "capacity_exceeded", "fissile/queue-length"),
            Self::Denied(Denial::Overloaded)
            | Self::QueueTimeout { busy: true }  => (429, "executor", "capacity_exceeded", "concurrency"),
            Self::QueueTimeout { busy: false }   => (503, "executor", "executor_unavailable", "SpecializationTimeout"),
            Self::Denied(Denial::ExecutorAway)   => (503, "executor", "executor_unavailable", ""),
            Self::Denied(Denial::Failed(_))      => (503, "executor", "specialization_failed", ""),
            Self::Unreachable { refused: true, .. } => (502, "function", "connection_refused", ""),
            Self::Unreachable { .. }             => (502, "function", "dial_error", ""),
            Self::Broken                         => (502, "function", "function_error", ""),
            Self::FunctionTimeout                => (504, "timeout",  "function_timeout", "functionTimeout"),
            Self::StreamIdle                     => (504, "timeout",  "stream_idle", "streaming.idleTimeoutSeconds"),
            Self::StreamTooLong                  => (504, "timeout",  "stream_max_duration", "streaming.maxDurationSeconds"),
        };
        Row { status, component, reason, limit: Some(limit).filter(|limit| !limit.is_empty()) }
    }

    /// What the client did wrong is always told; what went wrong inside, only with `explain`.
    fn message(&self, explain: bool) -> Option<&str> {
        match self {
            Self::Malformed(what) | Self::Framing(what) | Self::NotImplemented(what) => Some(what),
            _ if !explain => None,
            Self::Denied(Denial::Failed(failure)) => Some(&failure.message),
            Self::Denied(Denial::ExecutorAway) => {
                Some("the function has no instance, and the executor does not answer")
            }
            Self::Unreachable { cause, .. } | Self::AuthFailed(cause) | Self::QueueAway(cause) => {
                Some(cause)
            }
            Self::Service(cause, _) => cause.message(explain),
            Self::Broken => Some("the instance closed the connection, or its answer was not HTTP"),
            _ => None,
        }
    }

    pub(crate) fn reply(
        &self,
        id: &RequestId,
        trace: Option<&str>,
        explain: bool,
        structured: bool,
    ) -> Box<Reply> {
        let Row { status, component, reason, limit } = self.row();
        let mut reply = match component {
            "timeout" if !structured => {
                Reply::text(status, "no response from function before timeout")
            }
            "function" | "executor" if !structured => {
                Reply::text(status, "error sending request to function")
            }
            _ => {
                let mut body = serde_json::json!({ "component": component, "reason": reason, "requestId": id.as_str() });
                for (key, value) in
                    [("limit", limit), ("traceId", trace), ("message", self.message(explain))]
                {
                    if let Some(value) = value {
                        body[key] = value.into();
                    }
                }
                Reply::json(status, &body)
            }
        };
        reply.close = component == "router";
        reply = reply
            .header("X-Fission-Component", component)
            .header("X-Fission-Request-Id", id.as_str());
        if matches!(
            reason,
            "not_ready" | "too_many_connections" | "capacity_exceeded" | "executor_unavailable"
        ) {
            reply = reply.header(fissile_model::call::NOT_SENT, "1");
        }
        match (self, status) {
            (Self::RateLimited(wait), _) => {
                reply.header("Retry-After", &(wait.as_secs() + 1).to_string())
            }
            (_, 429 | 503) => reply.header("Retry-After", "1"),
            _ => reply,
        }
    }
}
