//! TimeTrigger: calls a function on a schedule.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Reader;
use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{Conditions, Extra, FunctionReference, Retries};

custom_resource!(
    /// Calls a function on a schedule.
    TimeTrigger(TimeTriggerSpec, TimerStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TimeTriggerSpec {
    /// Five fields, six with the second first, or a descriptor such as `@daily` or `@every 5m`.
    pub cron: String,
    pub functionref: FunctionReference,
    /// POST if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub method: String,
    /// The path that the function sees, with a query if need be. `/` if unset.
    #[serde(skip_serializing_if = "is_unset")]
    pub subpath: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimerStatus {
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "is_unset")]
    pub last_run: TimerRun,
    #[serde(flatten)]
    pub extra: Extra,
}

/// What became of a tick.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TimerRun {
    /// When it was due.
    pub time: String,
    /// `Succeeded`, `Failed`, `Skipped` or `Interrupted`.
    pub outcome: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub message: String,
}

impl TimeTrigger {
    pub fn method(&self) -> String {
        if self.spec.method.is_empty() { "POST".into() } else { self.spec.method.to_uppercase() }
    }

    pub fn target(&self) -> String {
        let subpath = &self.spec.subpath;
        format!("/{}", subpath.strip_prefix('/').unwrap_or(subpath))
    }

    pub fn retries(&self) -> Retries {
        self.read_settings().0
    }

    /// How late a tick may begin.
    pub fn starting_deadline(&self) -> Option<Duration> {
        self.read_settings().1
    }

    pub(crate) fn read_settings(&self) -> (Retries, Option<Duration>, Reader<'_>) {
        let (retries, mut reader) =
            Retries::read(&self.metadata, |reader| reader.number("max-retries").unwrap_or(0));
        let deadline =
            reader.parsed("starting-deadline", "a duration from 1s, such as 5m", |text| {
                crate::parse_duration(text).filter(|given| given.as_secs() > 0)
            });
        (retries, deadline, reader)
    }
}
