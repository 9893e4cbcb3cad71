//! The flags that say how a canary steps, and what rolls it back.

use fissile_model::{CanaryConfig, CanarySpec, ObjectMeta, annotation};

use crate::client::flags::{annotate, set};

#[derive(Default, PartialEq, clap::Args)]
pub struct Gates {
    /// Percentage points for each step [default: 20]
    #[arg(long, value_name = "PERCENT", visible_alias = "step", value_parser = clap::value_parser!(u8).range(1..=100))]
    increment_step: Option<u8>,
    /// The least time for a step [default: 2m]
    #[arg(long, value_name = "TIME", visible_alias = "interval", alias = "internal")]
    increment_interval: Option<String>,
    /// The share of failed calls that is tolerated [default: 10]
    #[arg(long, value_name = "PERCENT", visible_alias = "threshold")]
    failure_threshold: Option<u8>,
    /// Which 4xx are failures: those beyond the old function's share, or all, as in Fission [default: excess]
    #[arg(long, value_name = "WHICH", value_parser = ["excess", "all"])]
    client_errors: Option<String>,
    /// The least calls of the new function in each step [default: 20]
    #[arg(long, value_name = "N")]
    min_requests: Option<String>,
    /// Roll back if the new function's p99 is over this many times the old one's
    #[arg(long, value_name = "RATIO")]
    max_p99_ratio: Option<String>,
    /// Roll back if a value of this query is over --query-max
    #[arg(long, value_name = "PROMQL")]
    query: Option<String>,
    /// [default: 0]
    #[arg(long, value_name = "NUMBER", allow_hyphen_values = true)]
    query_max: Option<String>,
}

impl Gates {
    /// A new canary, with the defaults for what the flags leave out.
    pub fn canary(
        &self,
        metadata: ObjectMeta,
        trigger: &str,
        old: &str,
        new: &str,
    ) -> CanaryConfig {
        let spec = CanarySpec {
            trigger: trigger.into(),
            oldfunction: old.into(),
            newfunction: new.into(),
            weightincrement: 20,
            duration: "2m".into(),
            failurethreshold: 10,
            failure_type: "status-code".into(),
            ..CanarySpec::default()
        };
        let mut canary = CanaryConfig::new(metadata, spec);
        annotate(&mut canary.metadata, [("client-errors", &Some("excess".into()))]);
        self.apply(&mut canary);
        canary
    }

    pub fn apply(&self, canary: &mut CanaryConfig) {
        let (before, spec) = (canary.spec.clone(), &mut canary.spec);
        set(&mut spec.weightincrement, &self.increment_step);
        set(&mut spec.duration, &self.increment_interval);
        set(&mut spec.failurethreshold, &self.failure_threshold);
        if *spec != before {
            canary.metadata.annotations.remove(annotation::ABORT);
        }
        let gates = [
            ("client-errors", &self.client_errors),
            ("min-requests", &self.min_requests),
            ("max-p99-ratio", &self.max_p99_ratio),
            ("query", &self.query),
            ("query-max", &self.query_max),
        ];
        annotate(&mut canary.metadata, gates);
    }
}
