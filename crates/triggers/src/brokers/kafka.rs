//! Kafka: a client's configuration, and confirmed writes.

use std::time::Duration;

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::RwLock;

use super::{Message, Settings, WriteError, Writer};
use crate::status::Problem;

const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

/// Only the settings named here reach the library, some of whose own read files or run commands.
pub(crate) fn config(settings: &Settings) -> Result<ClientConfig, Problem> {
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config.set("bootstrap.servers", settings.required("bootstrapServers")?);
    config.set("client.id", "fissile").set("socket.keepalive.enable", "true");
    config.set("socket.nagle.disable", "true").set("reconnect.backoff.max.ms", "2000");
    let mechanism = match settings
        .choice("sasl", &["none", "plaintext", "plain", "scram_sha256", "scram_sha512"])?
    {
        "none" if settings.get("sasl").is_some() || settings.get("username").is_none() => None,
        "scram_sha256" => Some("SCRAM-SHA-256"),
        "scram_sha512" => Some("SCRAM-SHA-512"),
        "none" => return Err(Problem::settings("sasl must say how the username is to be used")),
        _ => Some("PLAIN"),
    };
    if let Some(mechanism) = mechanism {
        config.set("sasl.mechanism", mechanism);
        config.set("sasl.username", settings.required("username")?);
        config.set("sasl.password", settings.required("password")?);
    }
    let is_secure = settings.wants_tls()?;
    let transport = if is_secure { "ssl" } else { "plaintext" };
    config.set("security.protocol", [mechanism.map_or("", |_| "sasl_"), transport].concat());
    if is_secure {
        for (name, theirs) in [
            ("ca", "ssl.ca.pem"),
            ("cert", "ssl.certificate.pem"),
            ("key", "ssl.key.pem"),
            ("keyPassword", "ssl.key.password"),
        ] {
            settings.get(name).map(|value| config.set(theirs, value));
        }
        if settings.get("ca").is_none() {
            config.set("ssl.ca.location", "probe");
        }
        if settings.switch("unsafeSsl")? {
            config.set("enable.ssl.certificate.verification", "false");
            config.set("ssl.endpoint.identification.algorithm", "none");
        }
    }
    Ok(config)
}

/// The library's own text for a wrong setting holds its value.
pub(crate) fn unusable(error: KafkaError) -> Problem {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => Problem::settings(format!("{key} is not valid")),
        other => Problem::settings(other),
    }
}

/// Dropping a client blocks while it takes leave of the broker, so a thread does that.
pub(crate) async fn close(clients: impl Send + 'static) {
    let (done, closed) = tokio::sync::oneshot::channel::<()>();
    let thread = std::thread::Builder::new().name("kafka-close".into());
    if thread.spawn(move || drop((clients, done))).is_ok() {
        let _ = tokio::time::timeout(CLOSING_PATIENCE, closed).await;
    }
}

/// A write's own error is reported, so the library's running commentary is not needed.
#[derive(Clone)]
struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, _: KafkaError, _: &str) {}
}

pub(crate) struct Producer {
    client: FutureProducer<Quiet>,
    /// Shared by the writes that may go in one batch.
    company: RwLock<()>,
}

impl Producer {
    /// One that `lingers` gives writes a millisecond to gather, since a request costs the broker
    /// far more than a message does.
    pub fn new(settings: &Settings, lingers: bool) -> Result<Self, Problem> {
        let mut config = config(settings)?;
        config.set("linger.ms", if lingers { "1" } else { "0" });
        config.set("acks", "all").set("message.timeout.ms", "10000");
        config.set("topic.metadata.propagation.max.ms", "3000");
        // A producer would otherwise have the broker make any topic that it names.
        config.set("allow.auto.create.topics", "false");
        // The broker's limit is the one that counts.
        config.set("message.max.bytes", "67108864");
        // A key goes to the partition that a Java client would choose.
        config.set("partitioner", "murmur2_random");
        let client = config.create_with_context(Quiet).map_err(unusable)?;
        Ok(Self { client, company: RwLock::new(()) })
    }

    async fn send(&self, topic: &str, message: &Message) -> Result<(), WriteError> {
        use RDKafkaErrorCode::*;
        let headers = message.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: Some(value.as_bytes()) })
        });
        let record = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
        let payload = (!message.is_tombstone).then_some(&message.body[..]);
        let record = FutureRecord { key: message.key.as_deref(), payload, ..record };
        let Err((error, _)) = self.client.send(record, Duration::ZERO).await else { return Ok(()) };
        Err(match error.rdkafka_error_code() {
            Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord) => {
                WriteError::Unfit(error.to_string())
            }
            Some(
                UnknownTopic
                | UnknownTopicOrPartition
                | UnknownPartition
                | InvalidTopic
                | TopicAuthorizationFailed
                | PolicyViolation,
            ) => WriteError::Refused(error.to_string()),
            _ => WriteError::Outage(error.to_string()),
        })
    }
}

#[async_trait]
impl Writer for Producer {
    /// The broker judges a batch as a whole, so a message is unfit only if it fails alone.
    async fn write(&self, topic: &str, message: &Message) -> Result<(), WriteError> {
        let together = self.company.read().await;
        let outcome = self.send(topic, message).await;
        drop(together);
        if !matches!(outcome, Err(WriteError::Unfit(_))) {
            return outcome;
        }
        let _alone = self.company.write().await;
        self.send(topic, message).await
    }
}
