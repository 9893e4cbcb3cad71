//! Consumes a Kafka topic as a member of a group. Each partition has a queue and a task of its own,
//! which takes its messages in order and stores an offset only when the message is done with.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use fissile_model::call::header;
use futures_util::StreamExt;
use parking_lot::Mutex;
use rdkafka::consumer::stream_consumer::StreamPartitionQueue;
use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, StreamConsumer,
};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientContext, Message as _, Offset, Statistics, TopicPartitionList};
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Handler;
use super::handler::{Called, Retrying};
use crate::brokers::kafka::{self, Producer};
use crate::brokers::{Message, Settings};
use crate::delivery::lease::Settlement;
use crate::status::Problem;

const PATIENCE: Duration = Duration::from_secs(3);
const CHECK: Duration = Duration::from_secs(2);
/// Each has one write at a time, so fewer would be slowed by waiting for each other's.
const PARTITIONS_TO_LINGER: usize = 8;
const OPTIONS: [(&str, &str); 11] = [
    ("auto.offset.reset", "earliest"),
    ("enable.auto.offset.store", "false"),
    // What was done since the last commit is done again after a crash.
    ("auto.commit.interval.ms", "200"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "2000"),
    ("statistics.interval.ms", "2000"),
    // These hold for each partition, and keep memory flat under any backlog.
    ("queued.min.messages", "128"),
    ("queued.max.messages.kbytes", "256"),
    ("max.partition.fetch.bytes", "32768"),
    ("fetch.queue.backoff.ms", "20"),
    ("fetch.wait.max.ms", "100"),
];

type Client = StreamConsumer<Member>;
/// Is cancelled when the partition is taken away, and replaced when it is given again.
type Tenure = Arc<Mutex<CancellationToken>>;

/// A message on its way from its call to its write.
struct Turn<'a> {
    received: BorrowedMessage<'a>,
    term: CancellationToken,
    called: Called,
}

struct Member {
    handler: Arc<Handler>,
    /// Is made when the number of partitions is known.
    producer: OnceLock<Arc<Producer>>,
    stop: CancellationToken,
    client: OnceLock<Weak<Client>>,
    /// `None` until the group has been joined.
    partitions: Mutex<Option<HashMap<i32, Tenure>>>,
    joined: Notify,
    /// The library's last complaint, which says more than the failure of a request does.
    complaint: Mutex<Option<String>>,
    /// Why a partition could not be read, unless a message has come since.
    unreadable: Mutex<Option<Problem>>,
    tasks: TaskTracker,
}

pub(super) async fn consume(
    handler: &Arc<Handler>,
    settings: &Settings,
    stop: &CancellationToken,
) -> Result<(), Problem> {
    let mut config = kafka::config(settings)?;
    config.set("group.id", settings.get("consumerGroup").unwrap_or(&handler.trigger.metadata.uid));
    config.extend(OPTIONS.map(|(key, value)| (key.to_owned(), value.to_owned())));
    // The first is the default. Fission's own consumer starts at the newest message.
    let is_fissions = handler.trigger.spec.mqtkind == "fission";
    let starts = if is_fissions { ["latest", "earliest"] } else { ["earliest", "latest"] };
    let skips_old = settings.choice("offsetResetPolicy", &starts)? == "latest";
    let member = Member {
        handler: handler.clone(),
        producer: OnceLock::new(),
        stop: stop.clone(),
        client: OnceLock::new(),
        partitions: Mutex::default(),
        joined: Notify::new(),
        complaint: Mutex::default(),
        unreadable: Mutex::default(),
        tasks: TaskTracker::new(),
    };
    let client: Arc<Client> =
        Arc::new(config.create_with_context(member).map_err(kafka::unusable)?);
    let member = client.context().clone();
    let _ = member.client.set(Arc::downgrade(&client));
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        trouble = serve_group(&client) => Err(trouble),
        trouble = check(&client, settings, skips_old) => Err(trouble),
    };
    stop.cancel();
    member.tasks.close();
    member.tasks.wait().await;
    // Closing commits the stored offsets.
    kafka::close((client, member)).await;
    outcome
}

/// Polls for the library's events. Returns when the client cannot go on.
async fn serve_group(client: &Client) -> Problem {
    loop {
        match client.recv().await {
            Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Problem::broker(error),
            Err(_) => {}
            // As when the topic was deleted and made again. Its offset is not stored.
            Ok(_) => return Problem::topic("the topic's partitions have changed"),
        }
    }
}

/// Subscribes once the topic is there, and keeps the status current.
async fn check(client: &Arc<Client>, settings: &Settings, skips_old: bool) -> Problem {
    let (member, mut is_subscribed) = (client.context(), false);
    loop {
        let (asked, settings) = (client.clone(), settings.clone());
        let outcome = tokio::task::spawn_blocking(move || {
            let partitions = partitions(&asked)?;
            if asked.context().producer.get().is_none() {
                let producer = Producer::new(&settings, partitions.len() >= PARTITIONS_TO_LINGER)?;
                let _ = asked.context().producer.set(asked.context().handler.share(producer));
            }
            if !is_subscribed {
                subscribe(&asked, if skips_old { &partitions } else { &[] })
                    .map_err(|error| asked.context().trouble(&error))?;
            }
            Ok::<_, Problem>(())
        });
        let outcome = match outcome.await {
            Ok(outcome) => outcome,
            Err(error) => return Problem::broker(error),
        };
        is_subscribed |= outcome.is_ok();
        if outcome.is_err() || member.partitions.lock().is_some() {
            let unreadable = member.unreadable.lock().clone();
            member.handler.scope.set_ready(outcome.and(unreadable.map_or(Ok(()), Err)));
        } else if let Some(complaint) = member.complaint.lock().take() {
            member.handler.scope.set_ready(Err(Problem::broker(complaint)));
        }
        let _ = tokio::time::timeout(CHECK, member.joined.notified()).await;
    }
}

fn partitions(client: &Client) -> Result<Vec<i32>, Problem> {
    let (member, topic) = (client.context(), client.context().topic());
    let all =
        client.fetch_metadata(Some(topic), PATIENCE).map_err(|error| member.trouble(&error))?;
    match all.topics().first().map(|found| (found.error(), found.partitions())) {
        Some((None, partitions)) => Ok(partitions.iter().map(|partition| partition.id()).collect()),
        other => {
            let code = other.and_then(|(error, _)| error).map(RDKafkaErrorCode::from);
            let code = code.unwrap_or(RDKafkaErrorCode::UnknownTopic);
            Err(Problem::topic(format!("topic '{topic}': {code}")))
        }
    }
}

/// Those of `skipping` that the group has never read start at the trigger's creation. The library's
/// own `latest` would lose what comes before the group has been joined.
fn subscribe(client: &Client, skipping: &[i32]) -> KafkaResult<()> {
    let (member, topic) = (client.context(), client.context().topic());
    let mut asked = TopicPartitionList::new();
    for partition in skipping {
        asked.add_partition(topic, *partition);
    }
    let committed =
        if skipping.is_empty() { asked } else { client.committed_offsets(asked, PATIENCE)? };
    let created = member.handler.trigger.metadata.created().as_millisecond();
    for unread in committed.elements().iter().filter(|it| it.offset() == Offset::Invalid) {
        let (partition, mut start) = (unread.partition(), TopicPartitionList::new());
        let (_, end) = client.fetch_watermarks(topic, partition, PATIENCE)?;
        start.add_partition_offset(topic, partition, Offset::Offset(created))?;
        let mut start = client.offsets_for_times(start, PATIENCE)?;
        if !start.elements().iter().all(|it| matches!(it.offset(), Offset::Offset(_))) {
            start.set_all_offsets(Offset::Offset(end))?;
        }
        match client.commit(&start, CommitMode::Sync) {
            // The group is at work already, so the partition is new and is read from its start.
            Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::UnknownMemberId)) => {}
            outcome => outcome?,
        }
    }
    client.subscribe(&[topic])
}

impl Member {
    fn topic(&self) -> &str {
        &self.handler.trigger.spec.topic
    }

    fn trouble(&self, error: &KafkaError) -> Problem {
        let why = self.complaint.lock().clone().unwrap_or_else(|| error.to_string());
        Problem::broker(format!("cannot use Kafka: {why}"))
    }
}

impl ClientContext for Member {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // What follows is a time and a count, with which the status would never stay the same.
            let steady = reason.split(" (after ").next().unwrap_or(reason);
            *self.complaint.lock() = Some(steady.into());
        }
    }

    fn stats(&self, statistics: Statistics) {
        let partitions = statistics.topics.get(self.topic()).map(|topic| topic.partitions.values());
        let held = partitions.into_iter().flatten().filter(|it| it.desired && it.hi_offset >= 0);
        let lags = held.map(|it| {
            let done = it.stored_offset.max(it.committed_offset).max(it.lo_offset).max(0);
            (it.partition, (it.hi_offset - done).max(0))
        });
        self.handler.scope.meters.set_lags(self.topic(), lags);
    }
}

impl ConsumerContext for Member {
    /// A partition's queue is split off before its first message can be fetched.
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let mut all = self.partitions.lock();
        let all = all.get_or_insert_default();
        // Every rebalance takes all partitions away first.
        all.values().for_each(|tenure| tenure.lock().cancel());
        let (Rebalance::Assign(given), Some(client)) =
            (rebalance, self.client.get().and_then(Weak::upgrade))
        else {
            return;
        };
        for partition in given.elements().iter().map(|it| it.partition()) {
            if let Some(tenure) = all.get(&partition) {
                *tenure.lock() = self.stop.child_token();
            } else if let Some(queue) = client.split_partition_queue(self.topic(), partition) {
                let tenure = Tenure::new(self.stop.child_token().into());
                all.insert(partition, tenure.clone());
                self.tasks.spawn(work(client.clone(), queue, tenure));
            }
        }
        (*self.complaint.lock(), *self.unreadable.lock()) = (None, None);
        self.joined.notify_one();
    }
}

/// A message's call overlaps the write for the one before it. The writes do not overlap each other,
/// because the library's retries could change their order.
async fn work(client: Arc<Client>, queue: StreamPartitionQueue<Member>, tenure: Tenure) {
    let member = client.context();
    // It is made before the subscription.
    let Some(producer) = member.producer.get() else { return };
    let (sender, mut waiting) = mpsc::channel(1);
    let writing = async {
        let mut has_gap = false;
        while let Some(Turn { received, term, called }) = waiting.recv().await {
            // Only the end of a term leaves a message unfinished, and none may then pass it.
            if has_gap && term.is_cancelled() {
                continue;
            }
            has_gap = member.handler.settle(called, &**producer, &term).await != Settlement::Done;
            // A partition that was taken away goes on from its last commit. One that is only being
            // left, because the trigger stops, is still ours.
            if !has_gap && (!term.is_cancelled() || member.stop.is_cancelled()) {
                let _ = client.store_offset_from_message(&received);
            }
        }
    };
    tokio::join!(call_in_order(member, &queue, &tenure, sender), writing);
}

async fn call_in_order<'a>(
    member: &Member,
    queue: &'a StreamPartitionQueue<Member>,
    tenure: &Tenure,
    sender: mpsc::Sender<Turn<'a>>,
) {
    let mut stream = queue.stream();
    while let Ok(place) = sender.reserve().await {
        // Under the lock, so that a message from before a rebalance never gets the later tenure.
        let next = poll_fn(|context| {
            let tenure = tenure.lock();
            stream.poll_next_unpin(context).map(|next| (next, tenure.clone()))
        });
        let (received, term) = match member.stop.run_until_cancelled(next).await {
            Some((Some(Ok(received)), term)) if !term.is_cancelled() => (received, term),
            // The library mends the others by itself, and may be silent afterwards.
            Some((Some(Err(error)), _)) if is_lasting(&error) => {
                *member.unreadable.lock() =
                    Some(Problem::topic(format!("cannot read '{}': {error}", member.topic())));
                continue;
            }
            Some(_) => continue,
            None => return,
        };
        *member.unreadable.lock() = None;
        let message = read(&member.handler, &received);
        let called = member.handler.deliver(message, Retrying::InPlace, &term).await;
        place.send(Turn { received, term, called });
    }
}

fn is_lasting(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented, TopicAuthorizationFailed};
    matches!(
        error.rdkafka_error_code(),
        Some(BadCompression | BadMessage | NotImplemented | TopicAuthorizationFailed)
    )
}

fn read(handler: &Handler, received: &BorrowedMessage<'_>) -> Message {
    let headers = received.headers().into_iter().flat_map(|all| {
        // The library panics at a name that is not UTF-8, which HTTP could not carry anyway.
        let get = |at| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| all.get(at))).ok();
        (0..all.count()).filter_map(get).map(|it| header(it.key, it.value.unwrap_or_default()))
    });
    let time = received.timestamp().to_millis().unwrap_or(0);
    Message {
        id: handler.id(&format!("{} {} {time}", received.partition(), received.offset())),
        key: received.key().map(Bytes::copy_from_slice),
        headers: headers.collect(),
        body: Bytes::copy_from_slice(received.payload().unwrap_or_default()),
        is_tombstone: received.payload().is_none(),
        hold: None,
    }
}
