//! A call that is made for a trigger or stored for later, and what is left of one that failed.
//!
//! Routers send calls to the triggers in the form in which the durable queue keeps them: one line
//! of JSON, and then the body as it is. Members may be added, but none may change its meaning.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ObjectName;
use crate::meta::is_unset;

/// Where the triggers take a call to store.
pub const INTAKE: &str = "/v1/async/calls";
/// The start of the dead letters' routes.
pub const DEAD_LETTERS: &str = "/v1/async/dlq/";
/// The largest body of an async call.
pub const BODY_LIMIT: u64 = 256 * 1024;
/// On the router's internal listener, a header with this in place of its `X-` reaches the function
/// though only the router may set it.
pub const CARRIED: &str = "x-fissile-call-";
/// Tells `/fission-function/a/b` in the default namespace from function `b` of namespace `a`.
pub const NAMESPACE_HEADER: &str = "x-fissile-call-namespace";
/// On the router's own answer when it had no way to the function, so that trying again is safe.
pub const NOT_SENT: &str = "X-Fissile-Not-Sent";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    #[serde(alias = "asyncinv")]
    Async,
    Timer,
    Mq,
    Watch,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Async => "async",
            Self::Timer => "timer",
            Self::Mq => "mq",
            Self::Watch => "watch",
        }
    }
}

/// A header's value, which need not be text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Octets {
    Text(String),
    Raw(Vec<u8>),
}

impl Octets {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        String::from_utf8(bytes.into()).map_or_else(|raw| Self::Raw(raw.into_bytes()), Self::Text)
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Raw(bytes) => bytes,
        }
    }
}

pub type Headers = Vec<(String, Octets)>;

pub fn header(name: &str, value: impl Into<Vec<u8>>) -> (String, Octets) {
    (name.into(), Octets::new(value))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    /// 32 hexadecimal digits, the same on every attempt.
    pub id: String,
    /// Its caller chose the id, and means a second call with it to be dropped.
    #[serde(skip_serializing_if = "is_unset")]
    pub deduplicated: bool,
    #[serde(rename = "queue")]
    pub source: Source,
    pub namespace: String,
    pub function: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub trigger: String,
    /// If set, it is a write to this Kafka topic, which is one of the function's destinations.
    #[serde(skip_serializing_if = "is_unset")]
    pub topic: String,
    /// A Kafka message's, which its response gets too.
    #[serde(skip_serializing_if = "is_unset")]
    pub key: Option<Octets>,
    pub method: String,
    /// The path and the query that the function sees.
    pub target: String,
    pub headers: Headers,
    pub enqueued_at: Time,
    /// How many destinations have led to it.
    pub depth: u32,
    #[serde(flatten)]
    pub delivery: DeliveryState,
    #[serde(skip)]
    pub body: Bytes,
}

/// What has become of a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeliveryState {
    /// Those that the function has failed.
    #[serde(skip_serializing_if = "is_unset")]
    pub attempts: u32,
    /// Why it is a dead letter.
    #[serde(skip_serializing_if = "is_unset")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub last_error: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub died_at: Option<Time>,
}

/// Written as in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub jiff::Timestamp);

impl Time {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now())
    }

    pub fn elapsed(self) -> std::time::Duration {
        jiff::Timestamp::now().duration_since(self.0).try_into().unwrap_or_default()
    }
}

impl TryFrom<String> for Time {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        format!("{:.3}", time.0)
    }
}

/// An id that the same parts always give.
pub fn id_of(parts: &[&[u8]]) -> String {
    let mut id = crate::sha256_hex(&parts.join(&0));
    id.truncate(32);
    id
}

pub fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Call {
    /// A POST to `/`, without headers or a body.
    pub fn new(id: String, source: Source, function: ObjectName) -> Self {
        Self {
            namespace: function.namespace,
            function: function.name,
            method: "POST".into(),
            target: "/".into(),
            enqueued_at: Time::now(),
            id,
            source,
            ..Self::default()
        }
    }

    pub fn function_name(&self) -> ObjectName {
        ObjectName::new(&self.namespace, &self.function)
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(512 + self.body.len());
        // It has only strings as keys, and writes to memory.
        let _ = serde_json::to_writer(&mut bytes, self);
        bytes.push(b'\n');
        bytes.extend_from_slice(&self.body);
        bytes.into()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self, serde_json::Error> {
        let end = bytes.iter().position(|byte| *byte == b'\n').map_or(bytes.len(), |at| at + 1);
        Ok(Self { body: bytes.slice(end..), ..serde_json::from_slice(&bytes[..end])? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_readable_and_keeps_every_byte() {
        let stored = Bytes::from_static(
            b"{\"id\":\"a1\",\"queue\":\"mq\",\"namespace\":\"n\",\"function\":\"f\",\
              \"method\":\"PUT\",\"target\":\"/x?y\",\"headers\":[[\"A\",\"b\\n\"],[\"C\",[255]]],\
              \"enqueuedAt\":\"2027-01-01T00:00:00.250Z\",\"depth\":1,\"attempts\":2}\n\n\xff\0",
        );
        let call = Call::decode(&stored).unwrap();
        assert_eq!(call.headers, [header("A", "b\n"), header("C", [255])]);
        assert_eq!((&call.body[..], call.delivery.attempts), (&b"\n\xff\0"[..], 2));
        assert_eq!(call.encode(), stored);
    }
}
