//! Get, list, watch and compare-and-swap of JSON objects, with the semantics of the Kubernetes
//! API. It reads an object's `metadata` and tells `status` from the rest; it knows no more.

mod journal;
pub mod kubernetes;
mod locks;
mod reserve;
pub mod schema;
mod sqlite;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
pub use locks::Locks;
pub use reserve::Reserve;
use serde_json::Value;
pub use sqlite::SqliteStore;

/// A resource version. Within a collection, a later write has a higher one.
pub type Version = u64;

/// One stored object.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub version: Version,
    /// The whole object, as text because that is a fraction of the size of a parsed tree.
    pub json: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// A watch from here misses nothing and repeats nothing.
    pub version: Version,
    /// By namespace, then name.
    pub records: Vec<Record>,
    /// The namespaces that could not be read. Their objects are unknown, not gone.
    pub refused: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Added,
    Modified,
    Deleted,
}

/// A deletion carries the object as it last was, and the deletion's own version.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: EventKind,
    pub record: Record,
}

pub type Events = BoxStream<'static, Result<Event, Error>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not found")]
    NotFound,
    #[error("already exists")]
    AlreadyExists,
    #[error("was changed by someone else; read it again and repeat the change")]
    Conflict,
    #[error("the changes since that version are no longer kept; list again")]
    Expired,
    #[error("{0}")]
    Malformed(&'static str),
    /// Asking again will not help until a right, a quota or the object has changed.
    #[error("was refused: {0}")]
    Refused(String),
    #[error(
        "{path} has schema version {found}, and this release of Fissile reads up to version \
         {supported}; run the newer release that wrote it"
    )]
    NewerSchema { path: PathBuf, found: usize, supported: usize },
    #[error("the server's disk is full, so nothing was stored")]
    Full,
    #[error("the store failed: {0}")]
    Backend(Box<dyn std::error::Error + Send + Sync>),
}

/// The reading half of a store, which is all that a router needs.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// A collection's objects in one namespace, or in all.
    async fn list(&self, collection: &str, namespace: Option<&str>) -> Result<Listing, Error>;

    /// A collection's changes after `since`, in order. [`Error::Expired`], here or in the stream,
    /// means that some are gone and the caller must list again.
    async fn watch(&self, collection: &str, since: Version) -> Result<Events, Error>;
}

/// Every write is durable once it returns. An object that carries `metadata.resourceVersion`
/// replaces only that version, and a write that changes nothing makes no new one.
#[async_trait]
pub trait Store: Source {
    async fn get(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error>;

    /// Gives the object its uid, creation time and versions, and drops its status.
    async fn create(&self, collection: &str, object: Value) -> Result<Record, Error>;

    /// Replaces all but the status. `metadata.generation` rises if more than metadata changed.
    async fn update(&self, collection: &str, object: Value) -> Result<Record, Error>;

    /// Replaces only the status.
    async fn update_status(&self, collection: &str, object: Value) -> Result<Record, Error>;

    async fn delete(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error>;

    /// Whether its listings take in this namespace or, for `None`, every one.
    fn covers(&self, _namespace: Option<&str>) -> bool {
        true
    }

    /// The namespaces that it covers, and was last refused.
    fn refused(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Listing {
    /// Whether an object that was known before is to be kept.
    pub fn has(&self, namespace: &str, name: &str) -> bool {
        let found =
            self.records.binary_search_by_key(&(namespace, name), |r| (&r.namespace, &r.name));
        found.is_ok() || self.refused.iter().any(|unread| unread == namespace)
    }
}

impl Record {
    /// Reads the identity of an object that a store gave out.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        #[derive(serde::Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            /// Empty for a kind that has none.
            #[serde(default)]
            namespace: String,
            name: String,
            resource_version: String,
        }
        let Object { metadata: Metadata { namespace, name, resource_version } } =
            serde_json::from_str(json)?;
        let version = resource_version.parse().map_err(|_| Error::Malformed("no version"))?;
        Ok(Self { namespace, name, version, json: json.into() })
    }

    pub fn to_value(&self) -> Result<Value, Error> {
        Ok(serde_json::from_str(&self.json)?)
    }
}

/// An object's namespace and name.
fn identity(object: &Value) -> Result<(String, String), Error> {
    let member = |key| object["metadata"][key].as_str().filter(|text| !text.is_empty());
    match (member("namespace"), member("name")) {
        (Some(namespace), Some(name)) => Ok((namespace.into(), name.into())),
        _ => Err(Error::Malformed("an object needs metadata.name and metadata.namespace")),
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Backend(error.into())
    }
}

impl Error {
    /// Whether an SQLite file is damaged, or is none.
    pub fn is_corruption(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        let Self::Backend(cause) = self else { return false };
        let code =
            cause.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
        matches!(code, Some(DatabaseCorrupt | NotADatabase))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::Full,
            _ => Self::Backend(error.into()),
        }
    }
}
