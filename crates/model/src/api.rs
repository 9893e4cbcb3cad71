//! What the control service and its clients agree on, beside the resources and the reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::validate::Problem;

/// On a list, the resource version from which to watch.
pub const VERSION_HEADER: &str = "x-fissile-resource-version";
pub const ARCHIVES: &str = "/v2/archives";
pub const VOLUMES: &str = "/v2/volumes";
pub const GARBAGE: &str = "/v2/gc";
pub const DEAD_LETTERS_HERE: &str = "/v2/deadletters";
pub const QUEUE: &str = "/v2/queue";
pub const TOKENS: &str = "/v2/tokens";
pub const TICKETS: &str = "/v2/console/tickets";
pub const SESSIONS: &str = "/v2/console/sessions";
pub const MAX_OBJECT_SIZE: usize = 2 << 20;
/// A quiet stream sends an empty line this often, so that either side notices a dead one.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// One change. After an `ERROR`, whose object says why, the stream ends.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct WatchEvent {
    pub r#type: WatchEventType,
    #[schema(value_type = Object)]
    pub object: Box<RawValue>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum WatchEventType {
    Added,
    Modified,
    Deleted,
    Error,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status.
    pub code: u16,
    /// A fixed word for programs, such as `NotFound`.
    pub reason: String,
    pub message: String,
    /// The fields at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
}

impl ApiError {
    pub fn new(code: u16, reason: &str, message: impl ToString) -> Self {
        Self { code, reason: reason.into(), message: message.to_string(), problems: Vec::new() }
    }
}

/// Queued calls and dead letters, for a backup. Each is as the durable queue keeps it.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueuePage {
    pub calls: Vec<crate::Base64>,
    /// For the next page. Empty after the last.
    pub next_token: String,
}

impl QueuePage {
    /// Of its JSON. It has calls until they take a sixteenth of that, so one large call always fits.
    pub const MOST_BYTES: usize = 16 << 20;
    pub const MOST_CALLS: usize = 1000;
}

/// What a collection of garbage takes in.
#[derive(Default)]
pub struct Collection {
    pub packages: bool,
    /// Of those packages; `None` for all.
    pub namespace: Option<String>,
    /// In place of the install's.
    pub grace: Option<Duration>,
    pub dry_run: bool,
}

/// What to publish.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Publication {
    pub description: String,
    /// For a canary: the function as it is to become, in place of the stored one.
    #[schema(value_type = Option<Object>)]
    pub draft: Option<crate::Function>,
    /// The package that has the draft's code for now, if that is not the one that it names.
    pub draft_package: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Published {
    /// Empty for a draft that is what the function is already.
    pub version: String,
    /// False if the newest version was the same.
    pub created: bool,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollback {
    /// A version's name or, for a function, the number of a revision. The previous one if it is empty.
    pub to: String,
    /// Takes an alias from the spec folder that it belongs to.
    pub detach: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RolledBack {
    pub from: String,
    pub to: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct VersionsCollected {
    pub deleted: u64,
    /// Those that are older than what is retained, and in use.
    pub skipped: u64,
    pub retained: u64,
}
