//! Requests that the triggers answer: async calls, which they store, and questions about dead
//! letters.

use std::time::Duration;

use bytes::Bytes;
use fissile_model::ObjectName;
use fissile_model::call::{self, Call, Source};
use reqwest::{Method, StatusCode};

use super::reply::{RequestId, random};
use super::{Core, Refusal, Reply, Request};
use crate::Limits;

/// Between tries. A replica that is replaced must not fail a call.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(200), Duration::from_millis(800)];
const STORE_PATIENCE: Duration = Duration::from_secs(15);
const RELAY_PATIENCE: Duration = Duration::from_secs(600);
const NO_TRIGGERS: Refusal =
    Refusal::NotImplemented("this install has no triggers, which async calls need");
/// Credentials, which are not to be stored, and what belongs to one connection or is made anew.
const DROPPED: [&str; 10] = [
    "authorization",
    "cookie",
    "connection",
    "content-length",
    "expect",
    "forwarded",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const KEPT_OF_FISSIONS: [&str; 3] = ["params-", "full-url", "request-id"];

pub enum Errand {
    /// With the request, which is answered and counted as one of its route's.
    Store(Box<Call>, Box<super::Call>),
    Relay {
        method: Method,
        target: String,
    },
}

impl Errand {
    /// The most at once in one router. Each holds its body.
    pub(super) const MOST: usize = 2048;

    /// `head` is what the function would have been sent.
    pub(super) fn store(
        request: &Request<'_>,
        asked: super::Call,
        function: &ObjectName,
        target: String,
        head: &[u8],
    ) -> Box<Self> {
        let (key, route) = (request.header("x-fission-dedup-key"), &asked.route);
        let key = key.filter(|key| !key.is_empty());
        // A weighted route may choose another function for the repeat.
        let scope =
            if route.split.is_some() { ["route", &route.name] } else { ["", &function.name] };
        let id = key.map_or_else(
            || hex::encode(random()),
            |key| call::id_of(&[function.namespace.as_ref(), scope.join("/").as_ref(), key]),
        );
        let call = Call {
            deduplicated: key.is_some(),
            method: request.method_name.into(),
            headers: kept_headers(head, request.clearance.map_or(&[], |it| &it.request_headers)),
            target,
            ..Call::new(id, Source::Async, function.clone())
        };
        Box::new(Self::Store(call.into(), asked.into()))
    }

    /// Only the last word of the path is passed on, so that it cannot lead anywhere else.
    pub(super) fn relay(request: &Request<'_>, path: &[u8]) -> Box<Self> {
        let action = str::from_utf8(&path[call::DEAD_LETTERS.len()..]).ok();
        let action = action.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
        Box::new(Self::Relay {
            method: request.method_name.parse().unwrap_or_default(),
            target: [call::DEAD_LETTERS, action.unwrap_or_default(), request.query()].concat(),
        })
    }

    pub(crate) fn body_limit(limits: &Limits) -> u64 {
        limits.body_size.map_or(call::BODY_LIMIT, |most| most.min(call::BODY_LIMIT))
    }

    /// `body` reads the request's, once there is room for it.
    pub(crate) async fn run(
        self,
        core: &Core,
        body: impl Future<Output = Result<Bytes, Refusal>>,
    ) -> Box<Reply> {
        let (place, began) = (core.errands.try_acquire(), std::time::Instant::now());
        let prepared = async {
            let base = core.config.triggers_url.as_deref().ok_or(NO_TRIGGERS)?;
            if place.is_err() {
                return Err(Refusal::QueueAway("too many calls wait to be stored".into()));
            }
            let body = match body.await {
                Ok(body) if body.len() as u64 <= Self::body_limit(&core.config.limits) => body,
                Ok(_) | Err(Refusal::HeldBodyTooLarge) => return Err(Refusal::AsyncBodyTooLarge),
                Err(refusal) => return Err(refusal),
            };
            let client = crate::asking::client().map_err(|why| Refusal::QueueAway(why.into()))?;
            let ask = move |method, target: &str| {
                client.request(method, [base, target].concat()).bearer_auth(&core.config.token)
            };
            Ok((ask, body))
        };
        match self {
            Self::Store(call, mut asked) => {
                let stored = async {
                    let (ask, body) = prepared.await?;
                    store(|| ask(Method::POST, call::INTAKE), &Call { body, ..*call }).await
                };
                let mut reply = match stored.await {
                    Ok(reply) => reply.header("X-Fission-Request-Id", asked.id.as_str()),
                    Err(refusal) => asked.refuse(core, &refusal),
                };
                asked.write_cors(false, &mut reply.headers);
                asked.write_cookies(&mut reply.headers);
                asked.began = Some(began);
                asked.count_request(reply.status, std::time::Instant::now());
                reply
            }
            Self::Relay { method, target } => {
                let relayed = async {
                    let (ask, body) = prepared.await?;
                    relay(ask(method, &target).body(body)).await
                };
                let refuse = |refusal| core.refuse(&refusal, &RequestId::of(None), true);
                relayed.await.unwrap_or_else(refuse)
            }
        }
    }
}

/// A repeat has the same id, so at worst the call is delivered twice, as any may be.
async fn store(
    ask: impl Fn() -> reqwest::RequestBuilder,
    call: &Call,
) -> Result<Box<Reply>, Refusal> {
    let (encoded, mut pauses) = (call.encode(), PAUSES.into_iter());
    let response = loop {
        match (ask().body(encoded.clone()).timeout(STORE_PATIENCE).send().await, pauses.next()) {
            (Err(error), Some(pause)) if !error.is_timeout() => tokio::time::sleep(pause).await,
            (outcome, _) => break outcome.map_err(away)?,
        }
    };
    match response.status() {
        StatusCode::ACCEPTED => {
            Ok(Reply::json(202, &serde_json::json!({ "invocationId": call.id }))
                .header("X-Fission-Invocation-Id", &call.id))
        }
        StatusCode::INSUFFICIENT_STORAGE => Err(Refusal::QueueFull),
        _ => Err(Refusal::QueueAway(response.text().await.map_err(away)?.trim().into())),
    }
}

async fn relay(request: reqwest::RequestBuilder) -> Result<Box<Reply>, Refusal> {
    let response = request.timeout(RELAY_PATIENCE).send().await.map_err(away)?;
    let status = response.status();
    let media_type = if status.is_success() { "application/json" } else { "text/plain" };
    Ok(Reply::new(status.as_u16()).content(media_type, response.bytes().await.map_err(away)?))
}

fn away(error: reqwest::Error) -> Refusal {
    Refusal::QueueAway(format!("the triggers do not answer: {}", error.without_url()).into())
}

fn lines(head: &[u8]) -> impl Iterator<Item = (&str, &[u8])> {
    head.split(|byte| *byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        Some((str::from_utf8(name).ok()?, value[1..].trim_ascii()))
    })
}

/// `vouched` are the lines that an authentication service has added.
fn kept_headers(head: &[u8], vouched: &[u8]) -> call::Headers {
    let is_kept = |name: &str| {
        let plain = name.to_ascii_lowercase().replace('_', "-");
        match plain.strip_prefix("x-fission-") {
            Some(rest) => KEPT_OF_FISSIONS.iter().any(|start| rest.starts_with(start)),
            None if plain.starts_with("x-") => !plain.starts_with("x-fissile-"),
            None => !DROPPED.contains(&&*plain) || lines(vouched).any(|(given, _)| given == name),
        }
    };
    let after_first_line = &head[memchr::memchr(b'\n', head).unwrap_or(0)..];
    let kept = lines(after_first_line).filter(|(name, _)| is_kept(name));
    kept.map(|(name, value)| call::header(name, value)).collect()
}
