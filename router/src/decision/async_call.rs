//! Requests that the triggers answer: async calls, which they store, and questions about dead letters.

use std::time::Instant;

use fissile_model::ObjectName;
use fissile_model::call::{self, Call, Source};
use futures_util::future::BoxFuture;
use http::Method;

use super::{Core, Forward};
use crate::config::Limits;
use crate::message::{Fields, Outgoing, Refusal, Reply, Request, RequestId, random};

/// Credentials, which are not to be stored, and what belongs to one connection or is made anew.
const DROPPED: [&str; 4] = ["authorization", "cookie", "forwarded", "trailer"];
const KEPT_OF_FISSIONS: [&str; 3] = ["params-", "full-url", "request-id"];

/// Stores a call with triggers in this process.
pub type Intake = Box<dyn Fn(Call) -> BoxFuture<'static, Result<(), Refusal>> + Send + Sync>;

pub enum ForTriggers {
    /// With the request, which is answered and counted as one of its route's.
    Store(Box<Call>, Box<super::Call>),
    Relay {
        method: Method,
        target: String,
    },
}

impl ForTriggers {
    /// The most at once in one router. Each holds its body.
    pub(super) const MOST: usize = 2048;

    /// `vouched` are the headers that an authentication service has added.
    pub(super) fn store(
        request: &Request<'_>,
        asked: super::Call,
        function: &ObjectName,
        forward: &Forward,
        vouched: &Fields,
    ) -> Box<Self> {
        let (key, route) = (request.header("x-fission-dedup-key"), &asked.route);
        let key = key.filter(|key| !key.is_empty());
        // A weighted route may choose another function for the repeat, and an alias another version.
        let named = asked.backend().name().unwrap_or(function);
        let is_weighted = route.backends.iter().any(|backend| backend.name() != Some(named));
        let scope = if is_weighted { ["route", &route.owner.name] } else { ["", &named.name] };
        // A canary's version may be gone by the time of delivery, which then chooses.
        let function = if named.qualifier().is_none() { named } else { function }.clone();
        let id = key.map_or_else(
            || hex::encode(random()),
            |key| call::id_of(&[function.namespace.as_ref(), scope.join("/").as_ref(), key]),
        );
        let head = forward.head(request);
        let call = Call {
            deduplicated: key.is_some(),
            method: request.method_name.into(),
            headers: kept_headers(&head, vouched),
            target: head.target.concat(),
            ..Call::new(id, Source::Async, function)
        };
        Box::new(Self::Store(call.into(), asked.into()))
    }

    /// Only the last word of the path is passed on, so that it cannot lead anywhere else.
    pub(super) fn relay(request: &Request<'_>, path: &[u8]) -> Box<Self> {
        let action = str::from_utf8(&path[call::DEAD_LETTERS.len()..]).ok();
        let action = action.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()));
        Box::new(Self::Relay {
            method: request.method_name.parse().unwrap_or_default(),
            target: [call::DEAD_LETTERS, action.unwrap_or_default(), request.query].concat(),
        })
    }

    pub(crate) fn body_limit(&self, limits: &Limits) -> u64 {
        match self {
            Self::Store(..) => {
                limits.body_size.map_or(call::BODY_LIMIT, |most| most.min(call::BODY_LIMIT))
            }
            Self::Relay { .. } => fissile_model::api::QueuePage::MOST_BYTES as u64,
        }
    }

    /// The answer, from what came of asking the triggers at `began`.
    pub(crate) fn answer(
        self,
        core: &Core,
        outcome: Result<Box<Reply>, Refusal>,
        began: Instant,
    ) -> Box<Reply> {
        let Self::Store(_, mut asked) = self else {
            return outcome
                .unwrap_or_else(|refusal| core.refuse(&refusal, &RequestId::of(None), None, true));
        };
        let mut reply = match outcome {
            Ok(reply) => reply.header("X-Fission-Request-Id", asked.id.as_str()),
            Err(refusal) => asked.refuse(core, &refusal),
        };
        asked.add_policies(false, &mut reply.headers);
        asked.add_cookies(&mut reply.headers);
        asked.began = Some(began);
        asked.count_request(reply.status, Instant::now());
        reply
    }
}

fn kept_headers(head: &Outgoing<'_>, vouched: &Fields) -> call::Headers {
    let is_kept = |name: &str| {
        let plain = name.to_ascii_lowercase().replace('_', "-");
        match plain.strip_prefix("x-fission-") {
            Some(rest) => KEPT_OF_FISSIONS.iter().any(|start| rest.starts_with(start)),
            None if plain.starts_with("x-") => !plain.starts_with("x-fissile-"),
            None => !DROPPED.contains(&&*plain) || vouched.get(name).is_some(),
        }
    };
    let mut kept = vec![call::header("Host", head.host)];
    head.edits.apply(head.headers, |name, value| {
        let name = str::from_utf8(name).ok().filter(|name| is_kept(name));
        kept.extend(name.map(|name| call::header(name, value)));
    });
    kept
}
