//! What a function asks for its async calls: retries, an age limit, and who hears of the outcome.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::meta::is_unset;
use crate::{Extra, FunctionReference, Retries, parse_duration};

/// For async calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Invocation {
    #[serde(skip_serializing_if = "is_unset")]
    pub retry: RetrySpec,
    /// A call that is older is given up. 6h if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub max_age: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub on_success: Destination,
    #[serde(skip_serializing_if = "is_unset")]
    pub on_failure: Destination,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetrySpec {
    /// The first call included. 3 if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub max_attempts: i64,
    /// The first pause, which then doubles. 1s if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub backoff_base: String,
    /// The longest pause. 5m if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub backoff_cap: String,
    /// True if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub jitter: Option<bool>,
    #[serde(flatten)]
    pub extra: Extra,
}

/// A function or a topic that is told how a call ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Destination {
    #[serde(skip_serializing_if = "is_unset")]
    pub function: Option<FunctionReference>,
    #[serde(skip_serializing_if = "is_unset")]
    pub topic: Option<TopicRef>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicRef {
    /// `kafka`.
    pub message_queue_type: String,
    pub topic: String,
    #[serde(flatten)]
    pub extra: Extra,
}

impl Invocation {
    pub fn retries(&self) -> Retries {
        let retry = &self.retry;
        let base = or_else(&retry.backoff_base, Duration::from_secs(1));
        Retries {
            attempts: retry.max_attempts.try_into().ok().filter(|count| *count > 0).unwrap_or(3),
            cap: or_else(&retry.backoff_cap, base.max(Duration::from_secs(300))),
            jitter: retry.jitter.unwrap_or(true),
            base,
        }
    }

    pub fn max_age(&self) -> Duration {
        or_else(&self.max_age, Duration::from_secs(6 * 3600))
    }
}

/// Go writes `0s` for a duration that is unset.
fn or_else(text: &str, unset: Duration) -> Duration {
    parse_duration(text).filter(|given| !given.is_zero()).unwrap_or(unset)
}
