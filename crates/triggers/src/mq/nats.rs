//! Consumes a JetStream subject through a durable pull consumer, which all replicas share.

use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::context::{GetStreamByNameErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{ConsumerErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use fissile_model::call::header;
use fissile_model::{QueueTrigger, Resource};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Handler;
use super::handler::Retrying;
use crate::brokers::nats::{self, NatsLease};
use crate::brokers::{Message, Settings};
use crate::delivery::lease::{room, under};
use crate::delivery::rest;
use crate::status::Problem;

const ACK_WAIT: Duration = Duration::from_secs(10);
/// How long one request waits for messages, and so how long a stop may take.
const POLL: Duration = Duration::from_secs(1);
const CHECK: Duration = Duration::from_secs(2);
/// Messages that wait for a retry count among these.
const MOST_UNACKNOWLEDGED: i64 = 65_536;

struct Session {
    handler: Arc<Handler>,
    context: Arc<Context>,
    stop: CancellationToken,
    /// One for each message that is held. The second half is fetched while the first is worked on.
    places: Arc<Semaphore>,
    tasks: TaskTracker,
}

pub(super) async fn consume(
    handler: &Arc<Handler>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(), Problem> {
    let Some(client) = stop.run_until_cancelled(nats::connect(settings)).await.transpose()? else {
        return Ok(());
    };
    let session = Arc::new(Session {
        handler: handler.clone(),
        context: handler.share(jetstream::new(client.clone())),
        stop: stop.clone(),
        places: Arc::new(Semaphore::new(2 * handler.concurrency)),
        tasks: TaskTracker::new(),
    });
    // Calls go on through an outage, and are acknowledged when the client has reconnected.
    let mut bound = None;
    while !stop.is_cancelled() {
        let outcome = match stop.run_until_cancelled(session.bind(settings)).await {
            Some(Ok((stream, consumer))) => {
                handler.scope.set_ready(Ok(()));
                bound = Some((stream, consumer.cached_info().name.clone()));
                tokio::select! {
                    outcome = session.pump(&consumer) => outcome,
                    trouble = session.check(&consumer) => Err(trouble),
                }
            }
            unbound => unbound.transpose().map(drop),
        };
        if let Err(trouble) = outcome {
            handler.scope.set_ready(Err(trouble));
            rest(stop, POLL).await;
        }
    }
    session.tasks.close();
    session.tasks.wait().await;
    nats::flush(&client).await;
    if let Some((stream, name)) = bound.filter(|_| settings.get("consumer").is_none())
        && is_superseded(handler).await
    {
        // Left behind, it would keep a work queue from having another for the subject.
        let _ = stream.delete_consumer(&name).await;
    }
    Ok(())
}

/// Whether the trigger is gone, or has another topic.
async fn is_superseded(handler: &Handler) -> bool {
    let (QueueTrigger { metadata, spec, .. }, core) = (&handler.trigger, &handler.scope.core);
    if core.stop.is_cancelled() {
        return false;
    }
    match core.store.get(QueueTrigger::KIND.plural, &metadata.namespace, &metadata.name).await {
        Ok(record) => QueueTrigger::from_json(&record.json)
            .is_ok_and(|now| now.metadata.uid != metadata.uid || now.spec.topic != spec.topic),
        Err(error) => matches!(error, fissile_store::Error::NotFound),
    }
}

impl Session {
    fn connected(&self) -> Result<(), Problem> {
        match self.context.client().connection_state() {
            State::Connected => Ok(()),
            _ => Err(Problem::broker("the connection to NATS is lost")),
        }
    }

    async fn stream(&self, settings: &Settings) -> Result<Stream, Problem> {
        let subject = &self.handler.trigger.spec.topic;
        let name = match settings.get("stream") {
            Some(name) => name.to_owned(),
            None => self.context.stream_by_subject(subject).await.map_err(|error| {
                match error.kind() {
                    GetStreamByNameErrorKind::NotFound => {
                        Problem::topic(format!("no stream holds the subject '{subject}'"))
                    }
                    _ => Problem::broker(format!("JetStream does not answer: {error}")),
                }
            })?,
        };
        self.context.get_stream(&name).await.map_err(|error| match error.kind() {
            GetStreamErrorKind::Request => Problem::broker(error),
            _ => Problem::topic(format!("stream '{name}': {error}")),
        })
    }

    async fn bind(&self, settings: &Settings) -> Result<(Stream, PullConsumer), Problem> {
        self.connected()?;
        let (stream, own) =
            (self.stream(settings).await?, format!("fissile-{}", self.handler.id("")));
        let name = settings.get("consumer").unwrap_or(&own);
        let config = pull::Config {
            durable_name: Some(name.into()),
            filter_subject: self.handler.trigger.spec.topic.clone(),
            ack_wait: settings.lease("ackWait", ACK_WAIT)?,
            max_ack_pending: MOST_UNACKNOWLEDGED,
            ..Default::default()
        };
        let found = match stream.get_or_create_consumer(name, config.clone()).await {
            Ok(old) if name == own && old.cached_info().config.ack_wait != config.ack_wait => {
                stream.create_consumer(config).await
            }
            found => found,
        };
        let consumer = found.map_err(|error| match error.kind() {
            ConsumerErrorKind::TimedOut | ConsumerErrorKind::Request => Problem::broker(error),
            _ => Problem::settings(format!("consumer '{name}': {error}")),
        })?;
        if consumer.cached_info().config.ack_policy != AckPolicy::Explicit {
            let message = format!("consumer '{name}' must acknowledge each message explicitly");
            return Err(Problem::settings(message));
        }
        Ok((stream, consumer))
    }

    /// Keeps the lag current, and returns when the consumer cannot be reached.
    async fn check(&self, consumer: &PullConsumer) -> Problem {
        let Handler { trigger, scope, .. } = &*self.handler;
        loop {
            if let Err(trouble) = self.connected() {
                return trouble;
            }
            match consumer.get_info().await {
                Ok(info) => {
                    let lag = info.num_pending as i64 + info.num_ack_pending as i64;
                    scope.meters.set_lags(&trigger.spec.topic, [(0, lag)]);
                }
                Err(error) => return Problem::broker(format!("the consumer is lost: {error}")),
            }
            tokio::time::sleep(CHECK).await;
        }
    }

    async fn pump(self: &Arc<Self>, consumer: &PullConsumer) -> Result<(), Problem> {
        let calls = self.handler.concurrency;
        // With a limit on deliveries, the server would give a message up in silence.
        let may_defer = consumer.cached_info().config.max_deliver <= 0;
        let free = || room(&self.places, calls.div_ceil(2), 2 * calls);
        while let Some(mut places) = self.stop.run_until_cancelled(free()).await {
            let pulled = nats::pull(&self.context, consumer, places.num_permits(), POLL, |held| {
                let (session, place) = (self.clone(), places.split(1));
                self.tasks.spawn(async move {
                    session.work_on(held, may_defer).await;
                    drop(place);
                });
            });
            pulled.await.map_err(Problem::broker)?;
        }
        Ok(())
    }

    async fn work_on(&self, held: NatsLease, may_defer: bool) {
        let place = held.message.info().map(|info| {
            format!("{} {}", info.stream_sequence, info.published.unix_timestamp_nanos())
        });
        let headers = held.message.headers.iter().flat_map(|all| all.iter());
        let headers = headers.flat_map(|(name, values)| {
            values.iter().map(move |value| header(name.as_ref(), value.as_str()))
        });
        let message = Message {
            id: self.handler.id(&place.unwrap_or_default()),
            headers: headers.collect(),
            body: held.message.payload.clone(),
            ..Message::default()
        };
        let retrying = if may_defer {
            Retrying::InBroker(held.earlier_deliveries())
        } else {
            Retrying::InPlace
        };
        let work = self.handler.handle(message, retrying, &*self.context, &self.stop);
        under(Box::new(held), work).await;
    }
}
