//! What the router needs to know of a function, worked out ahead of its requests.

use std::time::Duration;

use fissile_link::GRACE;
use fissile_model::{ExecutorType, Function};

use crate::message::Fields;

#[derive(Clone, Copy, Debug)]
pub(crate) enum TimeLimits {
    /// `functionTimeout`, for the whole exchange.
    Total(Duration),
    /// Where no limit is set: for the response's head, and then for each silence.
    Head(Duration),
    Streaming {
        idle: Duration,
        most: Option<Duration>,
    },
}

pub(crate) struct Settings {
    /// `X-Fission-Function-*`.
    pub headers: Fields,
    pub time_limits: TimeLimits,
    pub queue_length: usize,
    /// The longest that a request waits for a slot.
    pub patience: Duration,
    /// Its instances are language runtimes, which have control paths.
    pub has_runtime: bool,
    /// Choose the least loaded instance. Otherwise the first with room, so that the last go idle.
    pub spread: bool,
    pub http2: bool,
}

impl Settings {
    pub fn of(function: &Function, version: Option<&String>) -> Self {
        let metadata = &function.metadata;
        let headers = [
            ("Name", &metadata.name),
            ("Namespace", &metadata.namespace),
            ("Uid", &metadata.uid),
            ("Resourceversion", &metadata.resource_version),
        ];
        let headers =
            headers.into_iter().chain(version.map(|it| ("Version", it))).map(|(name, value)| {
                (format!("X-Fission-Function-{name}"), value.escape_default().to_string())
            });
        let last_good = function.status.last_good.as_ref();
        Self {
            headers: headers.collect(),
            time_limits: match &function.spec.streaming {
                Some(limits) => TimeLimits::Streaming {
                    idle: limits.idle_timeout(),
                    most: limits.max_duration(),
                },
                None if function.spec.function_timeout == 0 => TimeLimits::Head(function.timeout()),
                None => TimeLimits::Total(function.timeout()),
            },
            queue_length: function.queue_length() as usize,
            patience: function.specialization_timeout() + GRACE,
            has_runtime: function.executor_type() != ExecutorType::Container
                || last_good.is_some_and(|blueprint| blueprint.runtime().is_some()),
            spread: function.executor_type() != ExecutorType::Poolmgr,
            http2: function.speaks_http2(),
        }
    }
}
