//! MessageQueueTrigger: calls a function for each message of a topic.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Reader;
use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{Extra, FunctionReference, PlainStatus, Retries};

custom_resource!(
    /// Calls a function for each message of a topic.
    QueueTrigger(QueueTriggerSpec, PlainStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueTriggerSpec {
    pub functionref: FunctionReference,
    /// `kafka`, `nats-jetstream` or `azure-storage-queue`.
    pub message_queue_type: String,
    /// With `fission` only status 200 is a success; with `keda`, any from 200 to 299.
    #[serde(skip_serializing_if = "is_unset")]
    pub mqtkind: String,
    pub topic: String,
    /// Gets the function's responses.
    #[serde(skip_serializing_if = "is_unset")]
    pub resp_topic: String,
    /// Gets the messages that failed. Without one they become dead letters.
    pub error_topic: String,
    /// Further attempts after the first.
    pub max_retries: i64,
    pub content_type: String,
    /// The broker's address and settings.
    #[serde(skip_serializing_if = "is_unset")]
    pub metadata: BTreeMap<String, String>,
    /// A secret with more such settings, which win.
    #[serde(skip_serializing_if = "is_unset")]
    pub secret: String,
    /// KEDA's, and not used.
    #[serde(skip_serializing_if = "is_unset")]
    pub polling_interval: Option<i64>,
    /// KEDA's, and not used.
    #[serde(skip_serializing_if = "is_unset")]
    pub cooldown_period: Option<i64>,
    /// KEDA's, and not used.
    #[serde(skip_serializing_if = "is_unset")]
    pub min_replica_count: Option<i64>,
    /// KEDA's, and not used.
    #[serde(skip_serializing_if = "is_unset")]
    pub max_replica_count: Option<i64>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    Kafka,
    Nats,
    Azure,
}

/// A setting is the same in `camelCase` and in `UPPER_SNAKE_CASE`.
pub fn setting_key(name: &str) -> String {
    name.replace(['_', '-'], "").to_ascii_lowercase()
}

impl Broker {
    /// The keys that it reads.
    pub fn settings(self) -> impl Iterator<Item = &'static str> {
        let names = match self {
            Self::Kafka => {
                "bootstrapServers consumerGroup offsetResetPolicy sasl username password tls ca \
                 cert key keyPassword unsafeSsl"
            }
            Self::Nats => {
                "natsServer stream consumer ackWait token username password creds nkey tls ca \
                 cert key"
            }
            Self::Azure => {
                "connection accountName accountKey endpoint messageEncoding visibilityTimeout ca"
            }
        };
        names.split(' ')
    }

    /// What a topic's name must be, if it is not. `is_read`: it is consumed, not written to.
    pub(crate) fn topic_rule(self, name: &str, is_read: bool) -> Option<&'static str> {
        let made_of = |allowed: fn(u8) -> bool| name.bytes().all(allowed);
        let (holds, rule) = match self {
            Self::Kafka => (
                (1..=249).contains(&name.len())
                    && ![".", ".."].contains(&name)
                    && made_of(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)),
                "1 to 249 letters, digits, '.', '_' and '-'",
            ),
            Self::Nats => (
                name.len() <= 255
                    && !name.starts_with(['$', '_'])
                    && !name.contains(|c: char| c.is_whitespace() || c.is_control())
                    && (name.split('.'))
                        .all(|word| !word.is_empty() && (is_read || !["*", ">"].contains(&word))),
                "a subject such as orders.new, not the server's own; only `topic` may have wildcards",
            ),
            Self::Azure => (
                name.len() >= 3 && crate::validate::is_label(name) && !name.contains("--"),
                "3 to 63 lowercase letters and digits, with single hyphens between them",
            ),
        };
        (!holds).then_some(rule)
    }
}

impl QueueTrigger {
    const MOST_CALLS: u32 = 1024;

    /// The error says what to use in place of a type that is not supported.
    pub fn broker(&self) -> Result<Broker, String> {
        match self.spec.message_queue_type.as_str() {
            "kafka" | "" => Ok(Broker::Kafka),
            "nats-jetstream" => Ok(Broker::Nats),
            "azure-storage-queue" | "azure-queue" => Ok(Broker::Azure),
            kind @ ("stan" | "nats-streaming") => Err(format!(
                "'{kind}' is NATS Streaming, which is retired: move the channel to a JetStream \
                 stream, and use nats-jetstream"
            )),
            kind => Err(format!(
                "'{kind}' is not supported: use kafka, nats-jetstream or azure-storage-queue, or \
                 let a consumer of your own call a route"
            )),
        }
    }

    /// A Kafka trigger does, unless its metadata or its secret names another.
    pub fn may_use_the_installs_broker(&self) -> bool {
        let names_one = |(key, value): (&String, &String)| {
            setting_key(key) == "bootstrapservers" && !value.trim().is_empty()
        };
        self.broker() == Ok(Broker::Kafka) && !self.spec.metadata.iter().any(names_one)
    }

    pub fn content_type(&self) -> &str {
        if self.spec.content_type.is_empty() { "application/json" } else { &self.spec.content_type }
    }

    /// Its retries, and the most calls that one replica makes at once.
    pub fn pace(&self) -> (Retries, usize) {
        let (retries, calls, _) = self.read_pace();
        (retries, calls)
    }

    pub(crate) fn read_pace(&self) -> (Retries, usize, Reader<'_>) {
        let count = self.spec.max_retries.try_into().unwrap_or(0);
        let (retries, mut reader) = Retries::read(&self.metadata, |_| count);
        let calls = reader.parsed("concurrency", "a number from 1 to 1024", |text| {
            text.parse().ok().filter(|calls| (1..=Self::MOST_CALLS).contains(calls))
        });
        (retries, calls.unwrap_or(32) as usize, reader)
    }
}
