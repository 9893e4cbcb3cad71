//! The durable queue: calls that wait, dead letters, and the marks by which triggers keep their
//! place. Every write is durable once it returns.

mod jetstream;
mod sqlite;
mod survey;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fissile_model::call::{Call, Source, Time};
use fissile_model::{ObjectMeta, ObjectName};
pub use jetstream::{JetStream, JetStreamSettings};
pub use sqlite::Sqlite;

pub use crate::delivery::lease::{Lease, Settlement};

/// How long a call that is `deduplicated` keeps others with its id out.
const DEDUP_WINDOW: Duration = Duration::from_secs(300);

/// Each holds for the calls that wait and, apart from them, for the dead letters.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub calls: i64,
    pub bytes: i64,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    calls: i64,
    bytes: i64,
}

impl Bounds {
    /// A function may add to what it holds while that is less than what is free. So one has at most
    /// half, the next half of the rest, and one that holds nothing finds room.
    fn admit(self, all: Usage, own: Usage, size: usize) -> bool {
        let free = self.bytes - all.bytes;
        own.calls < self.calls - all.calls && own.bytes < free && size as i64 <= free
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "the function's share of the durable queue is full (--queue-max-calls, --queue-max-bytes)"
    )]
    Full,
    #[error("it is too large for the durable queue: raise the NATS server's max_payload")]
    TooLarge,
    #[error("another replica was first")]
    Conflict,
    #[error("the durable queue is not available: {0}")]
    Unavailable(String),
}

/// Names a lane, and a trigger's mark. A lane's calls wait for no other lane's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    pub fn function(name: &ObjectName) -> Self {
        Self(format!("function.{}.{}", name.namespace, name.name))
    }

    pub fn trigger(metadata: &ObjectMeta) -> Self {
        Self(format!("trigger.{}.{}", metadata.namespace, metadata.uid))
    }

    pub fn callee(&self) -> Option<ObjectName> {
        let (namespace, name) = self.0.strip_prefix("function.")?.split_once('.')?;
        Some(ObjectName::new(namespace, name))
    }

    /// A function's calls go in any order. A trigger's are given out one at a time.
    pub fn is_functions(&self) -> bool {
        self.0.starts_with("function.")
    }
}

/// Which dead letters are meant.
#[derive(Clone, Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub source: Option<Source>,
    pub id: Option<String>,
}

#[derive(Debug, Default)]
pub struct Depth {
    /// Those that hold calls.
    pub lanes: Vec<Key>,
    pub waiting: i64,
    pub oldest: Option<Time>,
    pub dead: i64,
}

pub type Taken = Vec<(Call, Box<dyn Lease>)>;

#[async_trait]
pub trait Queue: Send + Sync + 'static {
    async fn push(&self, lane: &Key, call: &Call) -> Result<(), Error> {
        self.push_once(lane, call, call.deduplicated.then_some(&call.id)).await
    }

    /// It is dropped if another with the same `key` was pushed within [`DEDUP_WINDOW`].
    async fn push_once(&self, lane: &Key, call: &Call, key: Option<&str>) -> Result<(), Error>;

    /// Calls that are due, each with the attempts that it has failed. It waits a moment at most.
    async fn take(&self, lane: &Key, most: usize) -> Result<Taken, Error>;

    async fn depth(&self) -> Result<Depth, Error>;

    /// The first call of a namespace, or of any, with a number above `after`, and that number.
    async fn next_call(
        &self,
        namespace: Option<&str>,
        after: u64,
    ) -> Result<Option<(u64, Call)>, Error>;

    async fn bury(&self, letter: &Call) -> Result<(), Error>;

    /// The first dead letter with a number above `after`, and that number.
    async fn next_dead(&self, filter: &Filter, after: u64) -> Result<Option<(u64, Call)>, Error>;

    /// Says whether it was there.
    async fn remove_dead(&self, number: u64) -> Result<bool, Error>;

    /// Returns how many it removed.
    async fn purge_dead(&self, filter: &Filter) -> Result<u64, Error>;

    /// A mark and its revision, which is 0 if it has never been set.
    async fn mark(&self, key: &Key) -> Result<(Bytes, u64), Error>;

    /// Returns the new revision. With `revision`, it replaces only that one.
    async fn set_mark(&self, key: &Key, value: Bytes, revision: Option<u64>) -> Result<u64, Error>;

    async fn marked(&self) -> Result<Vec<Key>, Error>;

    /// Removes a lane's calls, and then its mark.
    async fn forget(&self, key: &Key) -> Result<(), Error>;

    /// Has other processes find that this one runs, for as long as it does.
    fn begin_run(&self, _run: u64) {}

    /// Whether another process surely still runs. That can be known on one machine only.
    fn is_running(&self, _run: u64) -> bool {
        false
    }

    /// Sends the settlements that are still on their way.
    async fn flush(&self) {}
}

fn unavailable(error: impl ToString) -> Error {
    Error::Unavailable(error.to_string())
}
