//! Clients for the brokers: how each is reached, and how a write to it is confirmed.

pub(crate) mod azure;
pub(crate) mod kafka;
pub(crate) mod nats;
mod settings;
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use fissile_model::call::Headers;
pub use settings::Settings;
use tokio_util::sync::CancellationToken;

use crate::delivery::lease::Hold;
use crate::delivery::{Observer, Waits};
use crate::status::Problem;

/// A broker that has just started refuses topics that it will soon have.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Message {
    /// The same whenever the message comes again.
    pub id: String,
    /// Kafka's.
    pub key: Option<Bytes>,
    pub headers: Headers,
    pub body: Bytes,
    /// Kafka's sign that the key is deleted: it has no body, not even an empty one.
    pub is_tombstone: bool,
    pub hold: Option<Arc<Hold>>,
}

pub(crate) enum WriteError {
    /// The broker will never take this message.
    Unfit(String),
    /// It takes no message for this topic.
    Refused(String),
    Outage(String),
}

#[async_trait]
pub(crate) trait Writer: Send + Sync {
    /// Returns when the broker has confirmed it.
    async fn write(&self, topic: &str, message: &Message) -> Result<(), WriteError>;
}

/// Writes a message, and waits out an outage. `None` if it was stopped first.
pub(crate) async fn insist(
    writer: &dyn Writer,
    topic: &str,
    message: &Message,
    observer: &dyn Observer,
    stop: &CancellationToken,
) -> Option<Result<(), String>> {
    let (mut waits, mut refused_since) = (Waits::default(), None);
    loop {
        let (why, is_final) = match writer.write(topic, message).await {
            Ok(()) => return Some(Ok(())),
            Err(WriteError::Unfit(why)) => (why, true),
            Err(WriteError::Refused(why)) => {
                (why, refused_since.get_or_insert_with(Instant::now).elapsed() > REFUSAL_PATIENCE)
            }
            Err(WriteError::Outage(why)) => {
                refused_since = None;
                (why, false)
            }
        };
        let why = format!("cannot write to '{topic}': {why}");
        observer.note(Err(Problem::new("WriteFailed", &why)));
        if is_final {
            return Some(Err(why));
        }
        waits.next(stop).await.then_some(())?;
    }
}
