//! What happens to one message, whatever its broker. It is done with only when its response, or
//! the message itself as an error or a dead letter, has been written and confirmed.

use std::sync::Arc;

use fissile_model::QueueTrigger;
use fissile_model::call::{Call, Headers, Octets, Source, header};
use http::{HeaderName, HeaderValue};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::responder::{LARGEST_RESPONSE, respond};
use crate::brokers::{Message, Writer, insist};
use crate::delivery::lease::Settlement;
use crate::delivery::{Delivery, End, Failure, Observer, Rules, UNDELIVERABLE};
use crate::metrics::Outcome;
use crate::supervise::Scope;

/// Headers of one connection, which neither a message nor a response passes on.
const OF_ONE_HOP: [&str; 12] = [
    "connection",
    "content-length",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const OF_THE_PLATFORM: [&str; 4] = ["x-fission-", "x-fissile-", "x-forwarded-", "x-real-ip"];
/// Far more than the router takes, which then refuses the call.
const MOST_HEADERS: usize = 1024;

pub(super) struct Handler {
    pub trigger: QueueTrigger,
    pub scope: Arc<Scope>,
    /// The most calls at once.
    pub concurrency: usize,
    slots: Semaphore,
    rules: Rules,
    /// Those that every call has.
    headers: Headers,
}

/// Where a message's retries wait.
#[derive(Clone, Copy)]
pub(super) enum Retrying {
    /// In the broker, which has given it out so many times before.
    InBroker(u32),
    InPlace,
    /// It cannot be read, for this reason, so no call is made.
    Never(&'static str),
}

/// A message whose calls are over, and whose outcome is yet to be written.
pub(super) struct Called {
    message: Message,
    call: Call,
    end: End,
}

impl Handler {
    pub fn new(trigger: QueueTrigger, scope: Arc<Scope>) -> Self {
        let ((retries, concurrency), spec) = (trigger.pace(), &trigger.spec);
        let rules = Rules {
            success: if spec.mqtkind == "fission" { 200..=200 } else { 200..=299 },
            awaits_function: true,
            keep: if spec.resp_topic.is_empty() { 0 } else { LARGEST_RESPONSE },
            ..Rules::new(retries)
        };
        let headers = vec![
            header("Content-Type", trigger.content_type()),
            header("X-Fission-Mqtrigger-Topic", &*spec.topic),
            header("X-Fission-Mqtrigger-Resptopic", &*spec.resp_topic),
            header("X-Fission-Mqtrigger-Errortopic", &*spec.error_topic),
        ];
        Self { slots: Semaphore::new(concurrency), trigger, scope, concurrency, rules, headers }
    }

    /// Lends the session's way to the broker to the messages that come back from the dead letters.
    pub fn share<W: Writer + 'static>(&self, writer: W) -> Arc<W> {
        let writer = Arc::new(writer);
        self.scope.core.responders.offer(self.trigger.metadata.object_name(), &writer);
        writer
    }

    /// An id for the message that `place` tells from the topic's others.
    pub fn id(&self, place: &str) -> String {
        let QueueTrigger { metadata, spec, .. } = &self.trigger;
        fissile_model::call::id_of(&[metadata.uid.as_ref(), spec.topic.as_ref(), place.as_ref()])
    }

    pub async fn handle(
        &self,
        message: Message,
        retrying: Retrying,
        writer: &dyn Writer,
        stop: &CancellationToken,
    ) -> Settlement {
        let called = self.deliver(message, retrying, stop).await;
        self.settle(called, writer, stop).await
    }

    /// The first half of `handle`: calls the function until that succeeds or is given up.
    pub async fn deliver(
        &self,
        message: Message,
        retrying: Retrying,
        stop: &CancellationToken,
    ) -> Called {
        let (mut call, mut rules) = (self.call(&message), self.rules.clone());
        rules.hold.clone_from(&message.hold);
        if let Retrying::InBroker(earlier) = retrying {
            (call.delivery.attempts, rules.defers) = (earlier, true);
        }
        let in_process = &self.scope.core.metrics.in_process;
        let delivery = self.delivery(&rules, stop);
        in_process.inc();
        let end = match retrying {
            Retrying::Never(why) => End::Failed(Failure::new(UNDELIVERABLE, why, 0)),
            _ => delivery.deliver(&call).await,
        };
        in_process.dec();
        Called { message, call, end }
    }

    /// The second half: writes what came of the calls.
    pub async fn settle(
        &self,
        Called { message, call, end }: Called,
        writer: &dyn Writer,
        stop: &CancellationToken,
    ) -> Settlement {
        let in_process = &self.scope.core.metrics.in_process;
        let delivery = self.delivery(&self.rules, stop);
        in_process.inc();
        let settlement = match end {
            End::Unfinished(settlement) => settlement,
            end => match self.conclude(&delivery, &call, message, end, writer).await {
                Some(outcome) => {
                    self.scope.meters.count(outcome);
                    Settlement::Done
                }
                None => Settlement::Release,
            },
        };
        in_process.dec();
        settlement
    }

    fn delivery<'a>(&'a self, rules: &'a Rules, stop: &'a CancellationToken) -> Delivery<'a> {
        Delivery { stop, slots: Some(&self.slots), ..Delivery::of(&self.scope, rules) }
    }

    /// `None` if it was stopped before anything was written.
    async fn conclude(
        &self,
        delivery: &Delivery<'_>,
        call: &Call,
        message: Message,
        end: End,
        writer: &dyn Writer,
    ) -> Option<Outcome> {
        let (spec, scope, stop) = (&self.trigger.spec, &*self.scope, delivery.stop);
        let failure = match end {
            End::Delivered(answer, attempts) => {
                let written = match &*spec.resp_topic {
                    "" => Ok(()),
                    topic => {
                        respond(writer, topic, (message.id, call), &answer, scope, stop).await?
                    }
                };
                let Err(why) = written else {
                    scope.note(Ok(()));
                    return Some(Outcome::Delivered);
                };
                Failure::new(UNDELIVERABLE, why, attempts)
            }
            End::Failed(failure) if spec.error_topic.is_empty() => failure,
            End::Failed(failure) => {
                let message = as_error(message, &spec.topic, &failure);
                match insist(writer, &spec.error_topic, &message, scope, stop).await? {
                    Ok(()) => return Some(Outcome::ErrorTopic),
                    Err(why) => {
                        Failure { message: format!("{}; {why}", failure.message), ..failure }
                    }
                }
            }
            End::Unfinished(_) => return None,
        };
        delivery.bury(call, &failure).await.then_some(Outcome::DeadLetter)
    }

    fn call(&self, message: &Message) -> Call {
        let QueueTrigger { metadata, spec, .. } = &self.trigger;
        let own = message.headers.iter().filter(|(name, value)| {
            is_passed_on(name)
                && !name.eq_ignore_ascii_case("content-type")
                && HeaderName::try_from(name).is_ok()
                && HeaderValue::from_bytes(value.as_bytes()).is_ok()
        });
        let tombstone = message.is_tombstone.then(|| header("X-Fissile-Tombstone", "true"));
        Call {
            trigger: metadata.name.clone(),
            key: message.key.as_deref().map(Octets::new),
            headers: self
                .headers
                .iter()
                .chain(&tombstone)
                .chain(own.take(MOST_HEADERS))
                .cloned()
                .collect(),
            body: message.body.clone(),
            ..Call::new(
                message.id.clone(),
                Source::Mq,
                metadata.sibling(&spec.functionref.callee()),
            )
        }
    }
}

/// To some servers `_` is the same as `-`.
pub(super) fn is_passed_on(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "-");
    !OF_ONE_HOP.contains(&&*name) && !OF_THE_PLATFORM.iter().any(|start| name.starts_with(start))
}

/// The message as it came, so that it can be sent round again. The counter says how often it was.
fn as_error(mut message: Message, topic: &str, failure: &Failure) -> Message {
    const COUNTER: &str = "RecycleCounter";
    let count = message.headers.iter().find(|(name, _)| name == COUNTER);
    let count = count.and_then(|(_, count)| str::from_utf8(count.as_bytes()).ok()?.parse().ok());
    let ours = [
        header("MessageSource", topic),
        header(COUNTER, count.unwrap_or(0u32).saturating_add(1).to_string()),
        header("X-Fissile-Error", &*failure.message),
    ];
    message.headers.retain(|(name, _)| ours.iter().all(|(own, _)| own != name));
    message.headers.extend(ours);
    message
}
