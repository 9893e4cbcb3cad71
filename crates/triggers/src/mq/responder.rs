//! Writes functions' responses to triggers' response topics, also for a message that comes back
//! from the dead letters.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fissile_model::call::{Call, Source, header, id_of};
use fissile_model::{ObjectName, QueueTrigger, Resource};
use fissile_store::Error;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::handler::is_passed_on;
use crate::Core;
use crate::brokers::{Message, Writer, insist};
use crate::delivery::{Answer, Observer};

pub(crate) const LARGEST_RESPONSE: usize = 8 << 20;
const RECONNECTION: Duration = Duration::from_secs(1);

/// The way to its broker that each trigger has just now.
#[derive(Default)]
pub(crate) struct Responders(Mutex<HashMap<ObjectName, Weak<dyn Writer>>>);

impl Responders {
    pub(super) fn offer(&self, trigger: ObjectName, writer: &Arc<impl Writer + 'static>) {
        let mut all = self.0.lock();
        all.retain(|_, writer| writer.strong_count() > 0);
        all.insert(trigger, Arc::downgrade(writer) as _);
    }
}

pub(crate) struct Responder {
    topic: String,
    writer: Arc<dyn Writer>,
}

/// For a stored call that was a message of a trigger with a response topic. The error is how long to
/// wait for that trigger's connection.
pub(crate) async fn responder(core: &Core, call: &Call) -> Result<Option<Responder>, Duration> {
    if call.source != Source::Mq {
        return Ok(None);
    }
    let topic =
        match core.store.get(QueueTrigger::KIND.plural, &call.namespace, &call.trigger).await {
            Ok(record) => QueueTrigger::from_json(&record.json).map(|it| it.spec.resp_topic).ok(),
            Err(Error::NotFound) => None,
            Err(_) => return Err(RECONNECTION),
        };
    let Some(topic) = topic.filter(|topic| !topic.is_empty()) else { return Ok(None) };
    let trigger = ObjectName::new(&call.namespace, &call.trigger);
    let writer = core.responders.0.lock().get(&trigger).and_then(Weak::upgrade);
    Ok(Some(Responder { topic, writer: writer.ok_or(RECONNECTION)? }))
}

impl Responder {
    /// As [`respond`].
    pub async fn respond(
        &self,
        call: &Call,
        answer: &Answer,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Option<Result<(), String>> {
        // A broker may still remember the id from the first time round.
        let id = id_of(&[call.id.as_bytes(), String::from(call.enqueued_at).as_bytes()]);
        respond(&*self.writer, &self.topic, (id, call), answer, observer, stop).await
    }
}

/// `None` if it was stopped first.
pub(super) async fn respond(
    writer: &dyn Writer,
    topic: &str,
    (id, call): (String, &Call),
    answer: &Answer,
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Option<Result<(), String>> {
    if answer.truncated {
        return Some(Err("the response is over 8 MiB".into()));
    }
    let headers = answer.headers.iter().filter(|(name, _)| is_passed_on(name.as_str()));
    let headers =
        headers.map(|(name, value)| header(&capitalized(name.as_str()), value.as_bytes()));
    let key = call.key.as_ref().map(|key| Bytes::copy_from_slice(key.as_bytes()));
    let message = Message {
        id,
        key,
        headers: headers.collect(),
        body: answer.body.clone(),
        ..Message::default()
    };
    insist(writer, topic, &message, observer, stop).await
}

/// A broker's headers differ by case, and Fission's are spelled as in Go.
fn capitalized(name: &str) -> String {
    name.split_inclusive('-')
        .flat_map(|word| [word[..1].to_uppercase(), word[1..].into()])
        .collect()
}
