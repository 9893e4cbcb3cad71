//! Carries one stored call to its end: the function, then a destination, then the dead letters.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fissile_model::call::{Call, Source, header, id_of};
use fissile_model::{Destination, FunctionVersion, Resource, callee};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;

use super::AsyncCalls;
use crate::brokers::kafka::Producer;
use crate::brokers::{Message, insist};
use crate::delivery::lease::Settlement;
use crate::delivery::{
    Answer, Delivery, End, Failure, Observer, Rules, TOO_OLD, UNDELIVERABLE, rest,
};
use crate::mq;
use crate::status::Problem;

const SUCCESS: &str = "Success";
/// The most of a request or a response that a destination is shown.
const LARGEST_PAYLOAD: usize = 64 * 1024;
pub(crate) const LONGEST_CHAIN: u32 = 3;

impl Observer for AsyncCalls {
    fn note(&self, state: Result<(), Problem>) {
        // An async call has no status to show these in, and nothing else would explain the halt.
        if let Err(Problem { reason: "DeadLettersUnavailable" | "WriteFailed", message }) = state {
            tracing::warn!("async calls wait: {message}");
        }
    }

    fn retrying(&self) {
        self.core.metrics.async_retries.inc();
    }
}

impl AsyncCalls {
    /// `is_stored`: it is in the queue, where it can wait for a retry.
    pub(super) fn carry_out<'a>(
        self: &'a Arc<Self>,
        call: &'a Call,
        is_stored: bool,
    ) -> BoxFuture<'a, Settlement> {
        async move { self.try_carry_out(call, is_stored).await.unwrap_or(Settlement::Release) }
            .boxed()
    }

    /// `None` if it was stopped.
    async fn try_carry_out(self: &Arc<Self>, call: &Call, is_stored: bool) -> Option<Settlement> {
        let unpinned = self.unless_its_version_exists(call).await;
        let call = unpinned.as_ref().unwrap_or(call);
        let (core, policy) = (&*self.core, self.core.functions.invocation(&call.function_name()));
        let is_stale = call.enqueued_at.elapsed() > policy.max_age();
        let responder = match mq::responder(core, call).await {
            Ok(responder) => responder,
            Err(_) if is_stale => None,
            Err(pause) => {
                rest(&core.stop, pause).await;
                return None;
            }
        };
        let rules = Rules {
            accepts_refusal: true,
            patience: policy.max_age(),
            defers: is_stored,
            keep: if responder.is_some() { mq::LARGEST_RESPONSE } else { LARGEST_PAYLOAD },
            ..Rules::new(policy.retries())
        };
        let delivery =
            Delivery { core, rules: &rules, observer: &**self, stop: &core.stop, slots: None };
        let mut end = if call.depth > LONGEST_CHAIN {
            let why = format!("a chain has at most {LONGEST_CHAIN} destinations");
            End::Failed(Failure::new(UNDELIVERABLE, why, 0))
        } else if !call.topic.is_empty() {
            self.publish(call).await?
        } else if is_stale {
            End::Failed(Failure::new(
                TOO_OLD,
                "it waited longer than maxAge",
                call.delivery.attempts,
            ))
        } else {
            delivery.deliver(call).await
        };
        if let (End::Delivered(answer, attempts), Some(responder)) = (&end, responder)
            && let Err(why) = responder.respond(call, answer, &**self, &core.stop).await?
        {
            end = End::Failed(Failure::new(UNDELIVERABLE, why, *attempts));
        }
        let (condition, attempts, answer, destination) = match &end {
            End::Delivered(answer, attempts) => {
                (SUCCESS, *attempts, Some(&**answer), &policy.on_success)
            }
            End::Failed(it) => (it.reason, it.attempts, it.answer.as_deref(), &policy.on_failure),
            End::Unfinished(settlement) => return Some(*settlement),
        };
        if call.topic.is_empty() && call.depth <= LONGEST_CHAIN {
            let report = || report(call, condition, attempts, answer);
            self.tell(destination, call, condition, report).await?;
            core.metrics.async_deliveries.with_label_values(&[condition]).inc();
        }
        if let End::Failed(failure) = &end {
            delivery.bury(call, failure).await.then_some(())?;
            core.metrics.async_dead_letters.with_label_values(&[condition]).inc();
        }
        Some(Settlement::Done)
    }

    /// The same call for the function as it is now, as in Fission, if its version has been deleted.
    async fn unless_its_version_exists(&self, call: &Call) -> Option<Call> {
        let (core, (function, version)) = (&self.core, callee::split(&call.function));
        let version = version
            .filter(|it| call.source == Source::Async && callee::is_version_of(function, it))?;
        if core.functions.has(&call.function_name()) {
            return None;
        }
        // The watch may lag behind the routers'.
        let stored = core.store.get(FunctionVersion::KIND.plural, &call.namespace, version).await;
        matches!(stored, Err(fissile_store::Error::NotFound)).then(|| {
            core.metrics.version_fallbacks.inc();
            Call { function: function.into(), ..call.clone() }
        })
    }

    async fn tell(
        self: &Arc<Self>,
        destination: &Destination,
        call: &Call,
        condition: &str,
        report: impl FnOnce() -> String,
    ) -> Option<()> {
        let (metrics, mut to) = (&self.core.metrics, call.function_name());
        let topic = match (&destination.function, &destination.topic) {
            (Some(function), _) => {
                to.name = function.callee();
                String::new()
            }
            (None, Some(it)) if it.message_queue_type == "statestore" => {
                format!("statestore/{}", it.topic)
            }
            (None, Some(it)) => it.topic.clone(),
            (None, None) => return Some(()),
        };
        // Past the longest chain it is kept as a dead letter, and not made.
        let is_capped = call.depth >= LONGEST_CHAIN;
        metrics.depth_caps.inc_by(is_capped.into());
        // A call that is delivered twice reports once, but one that was redriven reports anew.
        let stored = String::from(call.enqueued_at);
        let id = id_of(&[&*call.id, &stored, condition].map(str::as_bytes));
        let next = Call {
            deduplicated: true,
            headers: vec![header("Content-Type", "application/json")],
            depth: call.depth + 1,
            body: report().into(),
            topic,
            ..Call::new(id, Source::Async, to)
        };
        // To wait for room in a full queue would keep it full, so the report then skips it.
        if is_capped || !next.topic.is_empty() || self.store(&next).await.is_err() {
            (self.carry_out(&next, false).await == Settlement::Done).then_some(())?;
        }
        if next.topic.is_empty() && !is_capped {
            metrics.destinations.with_label_values(&["enqueued"]).inc();
        }
        Some(())
    }

    async fn publish(&self, call: &Call) -> Option<End> {
        let kafka = &self.core.settings.kafka;
        let producer = async {
            if call.topic.contains('/') {
                return Err("there is no state store: use a Kafka topic".to_owned());
            }
            kafka.get("bootstrapServers").ok_or("the server has no --kafka-brokers")?;
            let made = self.producer.get_or_try_init(async || Producer::new(kafka, false)).await;
            made.map_err(|why| why.message)
        };
        let message = Message {
            headers: call.headers.clone(),
            body: call.body.clone(),
            ..Message::default()
        };
        let written = match producer.await {
            Ok(producer) => insist(producer, &call.topic, &message, self, &self.core.stop).await?,
            Err(why) => Err(format!("cannot write to '{}': {why}", call.topic)),
        };
        let outcome = if written.is_ok() { "published" } else { "dead_letter" };
        self.core.metrics.destinations.with_label_values(&[outcome]).inc();
        Some(match written {
            Ok(()) => End::Delivered(Box::default(), 1),
            Err(why) => End::Failed(Failure::new(UNDELIVERABLE, why, 1)),
        })
    }
}

/// What a destination is sent, in Fission's form.
fn report(call: &Call, condition: &str, attempts: u32, answer: Option<&Answer>) -> String {
    let body = answer.map_or(&[][..], |answer| &answer.body);
    let mut report = json!({
        "version": "1.0",
        "requestContext": {
            "invocationId": call.id,
            "functionRef": call.function_name().function().to_string(),
            "condition": condition,
            "attempts": attempts,
            "depth": call.depth,
        },
        "responseContext": { "statusCode": answer.map_or(0, |answer| answer.status) },
        "responsePayload": BASE64_STANDARD.encode(&body[..body.len().min(LARGEST_PAYLOAD)]),
    });
    match call.body.len() <= LARGEST_PAYLOAD {
        true => report["requestPayload"] = BASE64_STANDARD.encode(&call.body).into(),
        false => report["requestPayloadOmitted"] = true.into(),
    }
    if body.len() > LARGEST_PAYLOAD || answer.is_some_and(|answer| answer.truncated) {
        report["responseContext"]["truncated"] = true.into();
    }
    report.to_string()
}
