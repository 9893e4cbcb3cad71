//! The queue in a cluster: three JetStream streams. A lane is a subject of a work queue, with a
//! durable consumer of its own; a mark is the last message of a subject.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{
    self, DiscardPolicy, LastRawMessageErrorKind, RetentionPolicy, Stream,
};
use async_nats::jetstream::{self, Context};
use async_trait::async_trait;
use bytes::Bytes;
use fissile_model::call::{Call, Time};
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use super::survey::Survey;
use super::{Bounds, DEDUP_WINDOW, Depth, Error, Filter, Key, Queue, Taken, unavailable};
use crate::brokers::{Settings, nats};

const LEASE: Duration = Duration::from_secs(10);
/// How long a request for calls waits when there are none.
const MOMENT: Duration = Duration::from_millis(100);
/// The server removes the consumer of a lane that has been empty this long.
const UNUSED: Duration = Duration::from_secs(600);
/// How long a consumer is trusted to exist.
const FRESH: Duration = Duration::from_secs(15);
/// The least time from one attempt to connect to the next.
const RECONNECT: Duration = Duration::from_millis(500);
/// Calls that wait for a retry count among these.
const MOST_UNACKNOWLEDGED: i64 = 65_536;

pub struct JetStreamSettings {
    pub server: Settings,
    /// The start of the streams' names and subjects.
    pub name: String,
    pub replicas: usize,
    pub bounds: Bounds,
}

/// It connects when it is first used, and again after a failure.
pub struct JetStream {
    settings: JetStreamSettings,
    link: tokio::sync::Mutex<Option<Attempt>>,
}

/// The last attempt to connect, and when it began.
type Attempt = (Instant, Result<Arc<Link>, Error>);

struct Link {
    context: Context,
    calls: Stream,
    dead: Stream,
    marks: Stream,
    /// Of the calls, and of the dead letters.
    surveys: [tokio::sync::Mutex<Survey>; 2],
    consumers: Mutex<HashMap<Key, (Instant, PullConsumer)>>,
}

impl JetStream {
    pub fn new(settings: JetStreamSettings) -> Self {
        Self { settings, link: tokio::sync::Mutex::default() }
    }

    async fn link(&self) -> Result<Arc<Link>, Error> {
        let (asked, mut known) = (Instant::now(), self.link.lock().await);
        match &*known {
            Some((_, Ok(link))) if link.context.client().connection_state() == State::Connected => {
                Ok(link.clone())
            }
            // Callers share a recent failure. An attempt that hung, as at the address of a pod that
            // is gone, says nothing to those who came long after it began.
            Some((began, Err(error))) if asked < *began + RECONNECT => Err(error.clone()),
            _ => {
                let began = Instant::now();
                known.insert((began, self.connect().await.map(Arc::new))).1.clone()
            }
        }
    }

    async fn connect(&self) -> Result<Link, Error> {
        let JetStreamSettings { server, name, replicas, bounds } = &self.settings;
        let client = nats::connect(server).await.map_err(|why| unavailable(why.message))?;
        let context = jetstream::new(client);
        let config = |part: &str| stream::Config {
            name: format!("{name}-{part}"),
            subjects: vec![format!("{name}.{part}.>")],
            num_replicas: *replicas,
            ..Default::default()
        };
        let bounded = |part| stream::Config {
            max_messages: bounds.calls,
            max_bytes: bounds.bytes,
            discard: DiscardPolicy::New,
            ..config(part)
        };
        let calls = stream::Config {
            retention: RetentionPolicy::WorkQueue,
            duplicate_window: DEDUP_WINDOW,
            ..bounded("calls")
        };
        let marks = stream::Config { max_messages_per_subject: 1, ..config("marks") };
        Ok(Link {
            calls: provide(&context, calls).await?,
            dead: provide(&context, bounded("dead")).await?,
            marks: provide(&context, marks).await?,
            consumers: Mutex::default(),
            surveys: Default::default(),
            context,
        })
    }

    fn subject(&self, part: &str, key: &Key) -> String {
        format!("{}.{part}.{}", self.settings.name, key.0)
    }

    fn dead_subject(&self, namespace: &str, source: &str, id: &str) -> String {
        format!("{}.dead.{namespace}.{source}.{id}", self.settings.name)
    }

    fn matching(&self, Filter { namespace, source, id }: &Filter) -> String {
        let source = source.map_or("*", |source| source.as_str());
        self.dead_subject(namespace.as_deref().unwrap_or("*"), source, id.as_deref().unwrap_or("*"))
    }

    /// Returns its number in the stream.
    async fn publish(&self, subject: String, message: PublishMessage) -> Result<u64, Error> {
        let link = self.link().await?;
        let stored = async { link.context.send_publish(subject, message).await?.await };
        let receipt = stored.await.map_err(|error| match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => Error::TooLarge,
            PublishErrorKind::WrongLastSequence => Error::Conflict,
            // Both bounds, and a failed disk, have one error code.
            _ if error.to_string().contains("maximum messages exceeded")
                || error.to_string().contains("maximum bytes exceeded") =>
            {
                Error::Full
            }
            _ => unavailable(error),
        })?;
        // Some clustered servers call a message a duplicate of one that they have not stored yet.
        Some(receipt.sequence)
            .filter(|number| *number > 0)
            .ok_or_else(|| unavailable("the write is not confirmed"))
    }

    async fn keys(&self, stream: &Stream, part: &str) -> Result<(Vec<Key>, stream::State), Error> {
        let start = format!("{}.{part}.", self.settings.name);
        let info = stream.info_with_subjects(format!("{start}>")).await.map_err(unavailable)?;
        let state = info.info.state.clone();
        let keys = info.map_ok(|(subject, _)| Key(subject[start.len()..].into()));
        Ok((keys.try_collect().await.map_err(unavailable)?, state))
    }

    async fn consumer(&self, link: &Link, lane: &Key) -> Result<PullConsumer, Error> {
        if let Some((at, consumer)) = link.consumers.lock().get(lane)
            && at.elapsed() < FRESH
        {
            return Ok(consumer.clone());
        }
        let name = lane.0.replace('.', "_");
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: self.subject("calls", lane),
            ack_wait: LEASE,
            max_ack_pending: if lane.is_functions() { MOST_UNACKNOWLEDGED } else { 1 },
            inactive_threshold: UNUSED,
            ..Default::default()
        };
        let consumer =
            link.calls.get_or_create_consumer(&name, config).await.map_err(unavailable)?;
        link.consumers.lock().insert(lane.clone(), (Instant::now(), consumer.clone()));
        Ok(consumer)
    }
}

async fn next(stream: &Stream, subject: String, after: u64) -> Result<Option<(u64, Call)>, Error> {
    match stream.get_first_raw_message_by_subject(subject, after.saturating_add(1)).await {
        Ok(found) => Ok(Some((found.sequence, Call::decode(&found.payload).map_err(unavailable)?))),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}

/// Makes a stream, or gives it the bounds that are asked for now.
async fn provide(context: &Context, wanted: stream::Config) -> Result<Stream, Error> {
    let failed = |error: &dyn std::fmt::Display| unavailable(format!("{}: {error}", wanted.name));
    let stream = context.get_or_create_stream(wanted.clone()).await.map_err(|e| failed(&e))?;
    let stream::Info { config, state, .. } = stream.cached_info();
    // The server would drop the oldest messages to fit a lower bound, so that waits until they do.
    let bound = |wanted: i64, old: i64, held: u64| if wanted > held as i64 { wanted } else { old };
    let changed = stream::Config {
        max_messages: bound(wanted.max_messages, config.max_messages, state.messages),
        max_bytes: bound(wanted.max_bytes, config.max_bytes, state.bytes),
        num_replicas: wanted.num_replicas,
        ..config.clone()
    };
    if changed != *config
        && let Err(error) = context.update_stream(changed).await
    {
        tracing::warn!("stream {} keeps its old settings: {error}", wanted.name);
    }
    Ok(stream)
}

#[async_trait]
impl Queue for JetStream {
    async fn push_once(&self, lane: &Key, call: &Call, key: Option<&str>) -> Result<(), Error> {
        let (link, bytes) = (self.link().await?, call.encode());
        link.surveys[0]
            .lock()
            .await
            .admit(&link.calls, self.settings.bounds, call, bytes.len())
            .await?;
        let message = key
            .into_iter()
            .fold(PublishMessage::build().payload(bytes), PublishMessage::message_id);
        self.publish(self.subject("calls", lane), message).await.map(drop)
    }

    async fn take(&self, lane: &Key, most: usize) -> Result<Taken, Error> {
        let link = self.link().await?;
        let (consumer, mut taken) = (self.consumer(&link, lane).await?, Taken::new());
        let pulled =
            nats::pull(&link.context, &consumer, most, MOMENT, |held| {
                match Call::decode(&held.message.payload) {
                    Ok(mut call) => {
                        call.delivery.attempts = held.earlier_deliveries();
                        taken.push((call, Box::new(held)));
                    }
                    Err(error) => tracing::warn!("{} holds what is not a call: {error}", lane.0),
                }
            });
        match pulled.await {
            Err(error) if taken.is_empty() => {
                link.consumers.lock().remove(lane);
                Err(unavailable(error))
            }
            _ => Ok(taken),
        }
    }

    async fn depth(&self) -> Result<Depth, Error> {
        let link = self.link().await?;
        link.consumers.lock().retain(|_, (at, _)| at.elapsed() < FRESH);
        let dead = async { link.dead.get_info().await.map_err(unavailable) };
        let counted = tokio::try_join!(self.keys(&link.calls, "calls"), dead);
        if counted.is_err() {
            // The streams may be gone, and are then made again.
            *self.link.lock().await = None;
        }
        let ((lanes, calls), dead) = counted?;
        let first = jiff::Timestamp::from_second(calls.first_timestamp.unix_timestamp()).ok();
        Ok(Depth {
            lanes,
            waiting: calls.messages as i64,
            oldest: first.filter(|_| calls.messages > 0).map(Time),
            dead: dead.state.messages as i64,
        })
    }

    async fn bury(&self, letter: &Call) -> Result<(), Error> {
        let subject = self.dead_subject(&letter.namespace, letter.source.as_str(), &letter.id);
        let (link, bytes) = (self.link().await?, letter.encode());
        link.surveys[1]
            .lock()
            .await
            .admit(&link.dead, self.settings.bounds, letter, bytes.len())
            .await?;
        self.publish(subject, PublishMessage::build().payload(bytes)).await.map(drop)
    }

    async fn next_dead(&self, filter: &Filter, after: u64) -> Result<Option<(u64, Call)>, Error> {
        next(&self.link().await?.dead, self.matching(filter), after).await
    }

    async fn next_call(
        &self,
        namespace: Option<&str>,
        after: u64,
    ) -> Result<Option<(u64, Call)>, Error> {
        let subject = format!("{}.calls.*.{}.*", self.settings.name, namespace.unwrap_or("*"));
        next(&self.link().await?.calls, subject, after).await
    }

    async fn remove_dead(&self, number: u64) -> Result<bool, Error> {
        let Err(error) = self.link().await?.dead.delete_message(number).await else {
            return Ok(true);
        };
        // One that is gone has the same error code as other failures.
        match self.next_dead(&Filter::default(), number - 1).await? {
            Some((found, _)) if found == number => Err(unavailable(error)),
            _ => Ok(false),
        }
    }

    async fn purge_dead(&self, filter: &Filter) -> Result<u64, Error> {
        let link = self.link().await?;
        Ok(link.dead.purge().filter(self.matching(filter)).await.map_err(unavailable)?.purged)
    }

    async fn mark(&self, key: &Key) -> Result<(Bytes, u64), Error> {
        let (link, subject) = (self.link().await?, self.subject("marks", key));
        match link.marks.get_last_raw_message_by_subject(&subject).await {
            Ok(found) => Ok((found.payload, found.sequence)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => {
                Ok(Default::default())
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    async fn set_mark(&self, key: &Key, value: Bytes, revision: Option<u64>) -> Result<u64, Error> {
        let message = PublishMessage::build().payload(value);
        let message =
            revision.into_iter().fold(message, PublishMessage::expected_last_subject_sequence);
        self.publish(self.subject("marks", key), message).await
    }

    async fn marked(&self) -> Result<Vec<Key>, Error> {
        Ok(self.keys(&self.link().await?.marks, "marks").await?.0)
    }

    async fn forget(&self, key: &Key) -> Result<(), Error> {
        let link = self.link().await?;
        for (stream, part) in [(&link.calls, "calls"), (&link.marks, "marks")] {
            stream.purge().filter(self.subject(part, key)).await.map_err(unavailable)?;
        }
        Ok(())
    }

    async fn flush(&self) {
        if let Ok(link) = self.link().await {
            nats::flush(&link.context.client()).await;
        }
    }
}
