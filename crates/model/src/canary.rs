//! CanaryConfig: moves a route's traffic from one function to another, a step at a time; and the
//! routers' counts by which it is judged.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Reader;
use crate::latency::Latencies;
use crate::meta::is_unset;
use crate::resource::custom_resource;
use crate::{
    AliasSpec, Conditions, Extra, FunctionAlias, FunctionReference, HttpTrigger, ObjectName,
    annotation,
};

custom_resource!(
    /// A stepwise move of a route's traffic to a new function.
    CanaryConfig(CanarySpec, CanaryStatus)
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CanarySpec {
    /// An HTTP trigger with weights for the two functions.
    pub trigger: String,
    pub newfunction: String,
    pub oldfunction: String,
    /// Percentage points for each step; 20 if unset.
    pub weightincrement: i64,
    /// The least time for a step, such as `2m`, which it is if unset.
    pub duration: String,
    /// The percentage of failed calls that is tolerated.
    pub failurethreshold: i64,
    /// `status-code`.
    pub failure_type: String,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStatus {
    /// `pending`, `succeeded`, `failed` or `aborted`.
    #[serde(skip_serializing_if = "is_unset")]
    pub status: String,
    /// What it waits for, or why it ended.
    #[serde(skip_serializing_if = "is_unset")]
    pub message: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub steps: Vec<CanaryStep>,
    /// While a canary of a function runs: the percentage that routers give the new version.
    #[serde(skip_serializing_if = "is_unset")]
    pub weight: Option<u32>,
    /// That version has passed, and is being written into the function.
    #[serde(skip_serializing_if = "is_unset")]
    pub promoting: bool,
    /// The old function's p99, which outlasts its traffic.
    #[serde(skip_serializing_if = "is_unset")]
    pub baseline_micros: u64,
    /// The old function's calls in the last step, and those of them with a 4xx, which outlast its traffic too.
    #[serde(skip_serializing_if = "is_unset")]
    pub baseline_calls: u64,
    #[serde(skip_serializing_if = "is_unset")]
    pub baseline_client_errors: u64,
    #[serde(skip_serializing_if = "is_unset")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_unset")]
    pub observed_generation: i64,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CanaryStep {
    pub time: String,
    /// The new function's percentage from then on.
    pub weight: u32,
    pub reason: String,
}

/// What a canary must pass besides its failure threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct Gates {
    /// The least calls of the new function in each step.
    pub min_requests: u64,
    /// The most that its p99 may be, as a multiple of the old function's.
    pub p99_ratio: Option<f64>,
    /// A PromQL query, and the most that any of its values may be.
    pub query: Option<(String, f64)>,
    /// A 4xx is a failure only beyond the old function's share of them. Fission counts every one.
    pub compares_client_errors: bool,
    pub abort: bool,
}

impl CanaryConfig {
    pub const NO_PROMETHEUS: &str = "the server has no --prometheus-url, so the canary holds";

    pub const PENDING: &str = "pending";
    /// The reason of its condition `Progressing` while the old function cannot be put back.
    pub const CANNOT_RESTORE: &str = "CannotRestore";

    /// That of its status, unless that is yet to be written or is of a spec that has since changed.
    pub fn state(&self) -> &str {
        let CanaryStatus { status, observed_generation, .. } = &self.status;
        // Fission writes no generation.
        let is_current = [0, self.metadata.generation].contains(observed_generation);
        if is_current && !status.is_empty() { status } else { Self::PENDING }
    }

    /// The function whose calls it shares out, if it is not about a trigger.
    pub fn function(&self) -> Option<ObjectName> {
        let has_one = self.metadata.annotation(annotation::CANARY_OF) == Some("function");
        has_one.then(|| self.metadata.sibling(&self.spec.oldfunction))
    }

    /// Of the canary that `--canary` makes for a function.
    pub fn name_for(function: &str) -> String {
        format!("{function}-canary")
    }

    /// As [`Self::weight_in`], for the versions of an alias.
    pub fn weight_in_alias(&self, alias: &FunctionAlias) -> Result<u32, String> {
        let (CanarySpec { newfunction, oldfunction, .. }, name) =
            (&self.spec, &alias.metadata.name);
        let AliasSpec { version, secondary_version, weight, .. } = &alias.spec;
        match &crate::shares(version, secondary_version, *weight)[..] {
            _ if alias.metadata.annotation(annotation::SPEC_UID).is_some() => {
                Err(format!("alias '{name}' belongs to a spec folder, which would move it back"))
            }
            [(old, _)] if old == oldfunction => Ok(0),
            [(old, _), (new, share)] if old == oldfunction && new == newfunction => Ok(*share),
            [(new, _)] if new == newfunction && !self.status.steps.is_empty() => Ok(100),
            _ => Err(format!(
                "alias '{name}' must have the version {oldfunction}, and no other than {newfunction} beside it"
            )),
        }
    }

    pub fn increment(&self) -> u32 {
        u32::try_from(self.spec.weightincrement).ok().filter(|points| *points > 0).unwrap_or(20)
    }

    /// `None` if it is not a duration above zero.
    pub fn interval(&self) -> Option<Duration> {
        let text = if self.spec.duration.is_empty() { "2m" } else { &self.spec.duration };
        crate::parse_duration(text).filter(|interval| !interval.is_zero())
    }

    /// The new function's percentage of a trigger's requests, or why the trigger is of no use. It
    /// is 0 or 100 only if that is exact.
    pub fn weight_in(&self, trigger: &HttpTrigger) -> Result<u32, String> {
        let (CanarySpec { newfunction, oldfunction, .. }, reference) =
            (&self.spec, &trigger.spec.functionref);
        let weights = reference.weights();
        let of = |function: &str| {
            weights.iter().find(|(name, _)| *name == function).map(|(_, weight)| u64::from(*weight))
        };
        let total: u64 = weights.iter().map(|(_, weight)| u64::from(*weight)).sum();
        match of(newfunction)
            .zip(of(oldfunction))
            .filter(|_| reference.r#type == FunctionReference::BY_WEIGHT)
        {
            Some((new, old)) if new + old == total && total > 0 => {
                Ok((new * 100 / total).max((new > 0).into()) as u32)
            }
            _ => Err(format!(
                "trigger '{}' must have weights for {newfunction} and {oldfunction}, and for no other function",
                trigger.metadata.name
            )),
        }
    }

    pub fn gates(&self) -> Gates {
        self.read_gates().0
    }

    pub(crate) fn read_gates(&self) -> (Gates, Reader<'_>) {
        let mut reader = Reader::new(&self.metadata, annotation::PREFIX);
        let real = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
        let count = |text: &str| text.parse().ok().filter(|count| *count > 0);
        let query = reader.text("query").filter(|query| !query.is_empty());
        let gates = Gates {
            min_requests: reader.parsed("min-requests", "a number above 0", count).unwrap_or(20),
            p99_ratio: reader.parsed("max-p99-ratio", "a number of at least 1", |text| {
                real(text).filter(|ratio| *ratio >= 1.0)
            }),
            query: query.map(|query| {
                (query.into(), reader.parsed("query-max", "a number", real).unwrap_or(0.0))
            }),
            compares_client_errors: reader.parsed("client-errors", "excess or all", |text| {
                ["all", "excess"].contains(&text).then(|| text == "excess")
            }) == Some(true),
            abort: reader.switch("abort") == Some(true),
        };
        (gates, reader)
    }
}

/// The calls of one function through one weighted route, since they were last told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// What has the weights: a trigger, `alias:NAME`, or for a canary of a function `function:NAME`.
    pub trigger: ObjectName,
    /// It rises as the weights change.
    pub generation: i64,
    pub function: String,
    #[serde(flatten)]
    pub sample: Sample,
}

impl Tally {
    pub fn of_alias(alias: &ObjectName) -> ObjectName {
        ObjectName::new(&alias.namespace, "alias").qualified(&alias.name)
    }

    pub fn of_function(function: &ObjectName) -> ObjectName {
        ObjectName::new(&function.namespace, "function").qualified(&function.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub calls: u64,
    /// Those that ended with status 400 or more, whoever gave it.
    pub failures: u64,
    /// Those of them with a 4xx that does not say that the platform was full.
    #[serde(default)]
    pub client_errors: u64,
    /// Of the calls that a function answered.
    #[serde(default, rename = "buckets")]
    pub latencies: Latencies,
    /// The longest that a call which had not ended may have run.
    #[serde(default)]
    pub open_millis: u64,
}

impl Sample {
    pub fn add(&mut self, other: &Self) {
        (self.calls, self.failures) = (self.calls + other.calls, self.failures + other.failures);
        self.client_errors += other.client_errors;
        self.open_millis = self.open_millis.max(other.open_millis);
        self.latencies.add(&other.latencies);
    }
}
