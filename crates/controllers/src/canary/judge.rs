//! What a canary does next, from the evidence alone.

use std::time::Duration;

use fissile_model::{CanaryConfig, Gates, Sample};

/// Below this, latencies differ more by the machine than by the function.
const LEAST_BASELINE: Duration = Duration::from_millis(5);
/// In standard deviations. The test is repeated several times a second, so it must be strict.
const CERTAINTY: f64 = 3.0;
/// However many calls a step wants, this many can be enough for a rollback.
const EARLY_SAMPLE: u64 = 20;
/// Fewer slow calls than this may be an instance's first ones.
const LEAST_SLOW: u64 = 3;

/// The largest value that the query gave, or why it gave none.
pub(super) type Answer = Result<f64, String>;

pub(super) struct Evidence<'a> {
    /// The new function's percentage.
    pub weight: u32,
    /// Since the last step.
    pub elapsed: Duration,
    /// The new function's calls that have ended since then.
    pub sample: &'a Sample,
    /// Those of them that began at the present weights.
    pub fresh: u64,
    /// The old function's p99.
    pub baseline: Option<Duration>,
    /// The old function's calls with a 4xx, and all of its calls.
    pub old_client_errors: (u64, u64),
    pub answer: Option<&'a Answer>,
}

/// Each with its reason. That of a hold has no figure that changes with every call, since it is stored.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Hold(String),
    Step(u32, String),
    Succeed(String),
    Fail(String),
    Abort(String),
}

pub(super) fn judge(canary: &CanaryConfig, evidence: &Evidence<'_>) -> Verdict {
    let (gates, Evidence { weight, sample, .. }) = (canary.gates(), evidence);
    let (spec, least) = (&canary.spec, gates.min_requests);
    let is_due = evidence.elapsed >= canary.interval().unwrap_or_default();
    let is_complete = is_due && evidence.fresh >= least;
    if let Some(fault) = fault(canary, &gates, evidence, is_complete).filter(|_| *weight > 0) {
        return Verdict::Fail(fault);
    }
    let next = (weight + canary.increment()).min(100);
    if gates.p99_ratio.is_some() && evidence.baseline.is_none() {
        let remedy = if *weight == 100 {
            "; it has no weight, so give it some or drop the p99 gate"
        } else {
            ""
        };
        return Verdict::Hold(format!(
            "waiting for {least} calls of {}, to know its p99{remedy}",
            spec.oldfunction
        ));
    }
    if *weight == 0 {
        return Verdict::Step(next, "started".into());
    }
    if !is_due {
        return Verdict::Hold("waiting for the interval to pass".into());
    }
    if !is_complete {
        return Verdict::Hold(format!(
            "waiting for {least} calls of {} at {weight}%",
            spec.newfunction
        ));
    }
    let mut reason = format!("{} of {} calls failed", failures(&gates, evidence), sample.calls);
    if let Some(limit) = latency_limit(&gates, evidence) {
        if sample.latencies.slower_than(limit) * 100 > sample.latencies.count() {
            return Verdict::Hold(
                "waiting for more calls: a few were slow, too few to judge by".into(),
            );
        }
        reason += &format!(
            "; p99 {:.1?}, with a limit of {limit:.1?}",
            sample.latencies.percentile(99).unwrap_or_default()
        );
    }
    match (&gates.query, evidence.answer) {
        (None, _) => {}
        (Some(_), Some(Ok(value))) => reason += &format!("; the query gave {value}"),
        (Some(_), Some(Err(why))) => return Verdict::Hold(format!("waiting for the query: {why}")),
        (Some(_), None) => return Verdict::Hold("waiting for the query".into()),
    }
    if *weight == 100 { Verdict::Succeed(reason) } else { Verdict::Step(next, reason) }
}

fn latency_limit(gates: &Gates, evidence: &Evidence<'_>) -> Option<Duration> {
    let seconds = evidence.baseline?.max(LEAST_BASELINE).as_secs_f64() * gates.p99_ratio?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// The calls that count against the new function.
fn failures(gates: &Gates, evidence: &Evidence<'_>) -> u64 {
    let (sample, (old_errors, old_calls)) = (evidence.sample, evidence.old_client_errors);
    if !gates.compares_client_errors || old_calls == 0 || sample.calls == 0 {
        return sample.failures;
    }
    let [errors, calls, old_errors, old_calls] =
        [sample.client_errors, sample.calls, old_errors, old_calls].map(|count| count as f64);
    // The two shares differ by chance too, with this standard deviation if the code is the same.
    let pooled = (errors + old_errors) / (calls + old_calls);
    let deviation = (pooled * (1.0 - pooled) * (1.0 / calls + 1.0 / old_calls)).sqrt();
    let excess = errors / calls - old_errors / old_calls;
    let counted = if excess > CERTAINTY * deviation { (excess * calls).round() as u64 } else { 0 };
    sample.failures.saturating_sub(sample.client_errors) + counted
}

fn fault(
    canary: &CanaryConfig,
    gates: &Gates,
    evidence: &Evidence<'_>,
    is_complete: bool,
) -> Option<String> {
    let (calls, failures) = (evidence.sample.calls, failures(gates, evidence));
    let threshold = canary.spec.failurethreshold as u64;
    let is_enough = calls >= gates.min_requests.min(EARLY_SAMPLE);
    // Fission drops the fraction, so 10.9% passes a threshold of 10.
    let percent = (failures * 100).checked_div(calls).unwrap_or(0);
    let is_certain = is_enough && least_share(failures, calls) * 100.0 >= (threshold + 1) as f64;
    if percent > threshold && (is_complete || is_certain) {
        return Some(format!(
            "{failures} of {calls} calls failed: {percent}% is over the threshold of {threshold}%"
        ));
    }
    if let Some((limit, baseline)) = latency_limit(gates, evidence).zip(evidence.baseline) {
        let (slow, timed) =
            (evidence.sample.latencies.slower_than(limit), evidence.sample.latencies.count());
        if is_enough && slow >= LEAST_SLOW && least_share(slow, timed) > 0.01 {
            return Some(format!(
                "p99 {:.1?} is over the limit of {limit:.1?}: {slow} of {timed} calls took longer, and the p99 of {} is {baseline:.1?}",
                evidence.sample.latencies.percentile(99).unwrap_or_default(),
                canary.spec.oldfunction
            ));
        }
    }
    match (&gates.query, evidence.answer) {
        (Some((_, most)), Some(Ok(value))) if value > most => {
            Some(format!("the query gave {value}, which is over {most}"))
        }
        _ => None,
    }
}

/// The lower end of Wilson's score interval: the true share is all but surely above it.
fn least_share(hits: u64, trials: u64) -> f64 {
    let (hits, trials, square) = (hits as f64, trials.max(1) as f64, CERTAINTY * CERTAINTY);
    let spread = CERTAINTY * (hits * (trials - hits) / trials + square / 4.0).sqrt();
    (hits + square / 2.0 - spread) / (trials + square)
}

#[cfg(test)]
mod tests {
    use fissile_model::{CanarySpec, ObjectMeta};

    use super::*;

    const DUE: u64 = 120;

    fn canary(annotations: &[(&str, &str)]) -> CanaryConfig {
        let annotations =
            annotations.iter().map(|(key, value)| (format!("fissile/{key}"), (*value).into()));
        let metadata = ObjectMeta { annotations: annotations.collect(), ..ObjectMeta::default() };
        CanaryConfig::new(metadata, CanarySpec { failurethreshold: 10, ..CanarySpec::default() })
    }

    /// Of the calls, `slow` took 100 ms and the others 1 ms.
    fn sample(calls: u64, failures: u64, slow: u64) -> Sample {
        let bucket = |millis| fissile_model::latency::Bucket::of(Duration::from_millis(millis));
        Sample {
            calls,
            failures,
            client_errors: 0,
            latencies: fissile_model::latency::Latencies(vec![
                (bucket(1), calls - slow),
                (bucket(100), slow),
            ]),
            open_millis: 0,
        }
    }

    fn evidence(weight: u32, seconds: u64, sample: &Sample) -> Evidence<'_> {
        let (elapsed, baseline) = (Duration::from_secs(seconds), Some(Duration::from_millis(1)));
        Evidence {
            weight,
            elapsed,
            sample,
            fresh: sample.calls,
            baseline,
            old_client_errors: (0, 0),
            answer: None,
        }
    }

    fn outcome(canary: &CanaryConfig, evidence: Evidence<'_>) -> String {
        match judge(canary, &evidence) {
            Verdict::Hold(_) => "hold".into(),
            Verdict::Step(weight, _) => weight.to_string(),
            Verdict::Succeed(_) => "succeed".into(),
            Verdict::Fail(_) | Verdict::Abort(_) => "fail".into(),
        }
    }

    #[test]
    fn a_step_needs_time_and_calls_and_a_rollback_only_evidence() {
        for (weight, seconds, calls, failures, expected) in [
            (0, 0, 0, 0, "20"),
            (20, DUE - 1, 1000, 0, "hold"),
            (20, DUE, 19, 0, "hold"),
            (20, DUE, 20, 0, "40"),
            (90, DUE, 20, 0, "100"),
            (100, 100 * DUE, 0, 0, "hold"),
            (100, DUE, 20, 0, "succeed"),
            (20, DUE, 1000, 109, "40"),
            (20, DUE, 1000, 110, "fail"),
            (100, DUE, 20, 3, "fail"),
            (20, 0, 19, 19, "hold"),
            (20, 0, 20, 20, "fail"),
            (20, 0, 20, 4, "hold"),
            (20, 0, 2000, 400, "fail"),
        ] {
            let sample = sample(calls, failures, 0);
            assert_eq!(
                outcome(&canary(&[]), evidence(weight, seconds, &sample)),
                expected,
                "{weight} {seconds} {sample:?}"
            );
        }
    }

    #[test]
    fn a_4xx_counts_beyond_the_old_functions_share_unless_fission_wrote_the_canary() {
        let ours = canary(&[("client-errors", "excess")]);
        for (calls, client_errors, faults, old_client_errors, expected) in [
            (1000, 200, 0, (800, 4000), "40"),
            (20, 8, 0, (16, 80), "40"),
            (1000, 400, 0, (800, 4000), "fail"),
            (20, 20, 0, (0, 80), "fail"),
            (1000, 200, 110, (800, 4000), "fail"),
            (20, 20, 0, (0, 0), "fail"),
        ] {
            let sample = Sample { client_errors, ..sample(calls, client_errors + faults, 0) };
            let evidence = || Evidence { old_client_errors, ..evidence(20, DUE, &sample) };
            assert_eq!(outcome(&ours, evidence()), expected, "{sample:?}");
            assert_eq!(outcome(&canary(&[]), evidence()), "fail");
        }
    }

    #[test]
    fn calls_from_before_the_step_can_condemn_but_do_not_fill_its_sample() {
        for (failures, expected) in [(0, "hold"), (100, "fail")] {
            let sample = sample(100, failures, 0);
            assert_eq!(
                outcome(&canary(&[]), Evidence { fresh: 0, ..evidence(40, DUE, &sample) }),
                expected
            );
        }
    }

    #[test]
    fn the_p99_gate_waits_out_an_outlier_and_a_missing_baseline() {
        let gated = canary(&[("max-p99-ratio", "2")]);
        for (seconds, calls, slow, expected) in [
            (DUE, 20, 0, "40"),
            (DUE, 20, 1, "hold"),
            (DUE, 100, 1, "40"),
            (0, 20, 20, "fail"),
            (0, 2000, 100, "fail"),
        ] {
            assert_eq!(
                outcome(&gated, evidence(20, seconds, &sample(calls, 0, slow))),
                expected,
                "{slow} of {calls}"
            );
        }
        assert_eq!(
            outcome(&gated, Evidence { baseline: None, ..evidence(0, 0, &sample(0, 0, 0)) }),
            "hold"
        );
    }

    #[test]
    fn a_query_without_a_value_holds() {
        let (gated, sample) =
            (canary(&[("query", "errors"), ("query-max", "5")]), sample(20, 0, 0));
        for (seconds, answer, expected) in [
            (DUE, None, "hold"),
            (DUE, Some(Err("no data".into())), "hold"),
            (DUE, Some(Ok(5.0)), "40"),
            (0, Some(Ok(5.1)), "fail"),
        ] {
            assert_eq!(
                outcome(
                    &gated,
                    Evidence { answer: answer.as_ref(), ..evidence(20, seconds, &sample) }
                ),
                expected
            );
        }
    }
}
