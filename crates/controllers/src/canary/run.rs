//! One pending canary: the evidence that it has gathered, and what it does to its trigger.

use std::time::{Duration, Instant};

use fissile_model::{
    CanaryConfig, CanaryStatus, CanaryStep, Condition, Function, FunctionReference, HttpTrigger,
    ObjectName, Resource, Sample, Tally, annotation,
};
use fissile_store::{Error, Record, Store};
use jiff::Timestamp;
use serde_json::json;
use tokio::task::JoinSet;

use super::Prometheus;
use super::judge::{Answer, Evidence, Verdict, judge};

const LONGEST_QUERY_PAUSE: Duration = Duration::from_secs(5);
/// Within this time every router has reported again.
const REPORTED: Duration = Duration::from_millis(600);
const MOST_STEPS: usize = 128;

pub(super) struct Run {
    canary: CanaryConfig,
    pub trigger: ObjectName,
    /// The trigger, until it changes. Inside, `None` if there is none.
    known: Option<Option<(Record, HttpTrigger)>>,
    /// Read along with the trigger.
    has_new_function: bool,
    has_old_function: bool,
    /// The trigger's generation when the step began. Before that is known, counts are from before the canary.
    generation: Option<i64>,
    sample: Sample,
    fresh: u64,
    of_old: Sample,
    /// The calls with a 4xx and all calls that `of_old` had when the step began.
    old_before: (u64, u64),
    /// When the step first had all that it needs.
    passed: Option<Instant>,
    /// When routers last told of calls of the new function that had not ended, and the earliest
    /// that one of them may have begun.
    open: Vec<(Instant, Instant)>,
    answer: Option<Answer>,
    asking: JoinSet<Answer>,
    asked: Option<Instant>,
}

impl Run {
    /// `None` if it has ended. A change of its spec starts it again.
    pub fn of(mut canary: CanaryConfig, before: Option<Self>) -> Option<Self> {
        if canary.state() != CanaryConfig::PENDING {
            return None;
        }
        if canary.status.status != CanaryConfig::PENDING {
            canary.status = CanaryStatus::default();
        }
        let subject = |CanaryConfig { metadata, spec, .. }: &CanaryConfig| {
            [&metadata.uid, &spec.trigger, &spec.newfunction, &spec.oldfunction].map(String::clone)
        };
        Some(match before.filter(|run| subject(&run.canary) == subject(&canary)) {
            Some(run) if run.canary.gates() == canary.gates() => Self { canary, ..run },
            Some(run) => Self { canary, answer: None, asking: JoinSet::new(), ..run },
            None => Self {
                trigger: canary.metadata.sibling(&canary.spec.trigger),
                known: None,
                has_new_function: false,
                has_old_function: false,
                generation: None,
                sample: Sample::default(),
                fresh: 0,
                of_old: Sample::default(),
                old_before: (0, 0),
                passed: None,
                open: Vec::new(),
                answer: None,
                asking: JoinSet::new(),
                asked: None,
                canary,
            },
        })
    }

    pub fn canary(&self) -> &CanaryConfig {
        &self.canary
    }

    /// A trigger or a function of this name has changed; `None` stands for any.
    pub fn notice(&mut self, changed: Option<&ObjectName>) {
        let spec = &self.canary.spec;
        let is_its = |ObjectName { namespace, name }: &ObjectName| {
            *namespace == self.trigger.namespace
                && [&spec.trigger, &spec.newfunction, &spec.oldfunction].contains(&name)
        };
        if changed.is_none_or(is_its) {
            self.known = None;
        }
    }

    pub fn count(&mut self, tally: &Tally) {
        let Some(generation) = self.generation.filter(|_| tally.trigger == self.trigger) else {
            return;
        };
        if tally.function == self.canary.spec.newfunction {
            self.sample.add(&tally.sample);
            let (now, longest) = (Instant::now(), Duration::from_millis(tally.sample.open_millis));
            self.open.retain(|(told, _)| now - *told < REPORTED);
            self.open.extend(
                now.checked_sub(longest).filter(|_| !longest.is_zero()).map(|it| (now, it)),
            );
            self.fresh += if tally.generation >= generation { tally.sample.calls } else { 0 };
        } else if tally.function == self.canary.spec.oldfunction {
            self.of_old.add(&tally.sample);
        }
    }

    /// Takes a step if one is due, and returns the canary if it was written.
    pub async fn advance(
        &mut self,
        store: &dyn Store,
        prometheus: Option<&Prometheus>,
        elder: Option<&ObjectName>,
    ) -> Result<Option<Record>, Error> {
        if self.known.is_none() {
            self.look(store).await?;
        }
        let weight = match elder {
            Some(elder) => Err(format!("canary '{}' has the trigger", elder.name)),
            None => self.weight(),
        };
        let verdict = match &weight {
            _ if self.canary.gates().abort => Verdict::Abort("aborted on request".into()),
            Ok(weight) => {
                self.ask(prometheus);
                self.judge(*weight)
            }
            Err(why) => {
                self.generation = None;
                Verdict::Hold(why.clone())
            }
        };
        let (state, next, reason) = match verdict {
            Verdict::Hold(reason) => (CanaryConfig::PENDING, None, reason),
            Verdict::Step(next, reason) => (CanaryConfig::PENDING, Some(next), reason),
            Verdict::Succeed(reason) => ("succeeded", Some(100), reason),
            Verdict::Fail(reason) => ("failed", Some(0), reason),
            Verdict::Abort(reason) => ("aborted", self.routes_to_new().then_some(0), reason),
        };
        if next == Some(0) && !self.has_old_function && weight != Ok(0) {
            let old = &self.canary.spec.oldfunction;
            let why =
                format!("{reason}, but function '{old}' does not exist, and so cannot be put back");
            return self.tell(store, CanaryConfig::CANNOT_RESTORE, None, why).await;
        }
        // The trigger goes first. If the status is then lost, the weights tell what happened.
        if let Some(next) = next {
            let (errors, calls) = self.old_client_errors();
            (self.canary.status.baseline_client_errors, self.canary.status.baseline_calls) =
                (errors, calls);
            self.set_weight(store, next, weight != Ok(next)).await?;
            tracing::info!(
                "canary {} is {state} at {next}%: {reason}",
                self.canary.metadata.object_name()
            );
        }
        self.tell(store, state, next, reason).await
    }

    async fn look(&mut self, store: &dyn Store) -> Result<(), Error> {
        let (namespace, spec) = (&self.trigger.namespace, &self.canary.spec);
        let find = async |plural, name| match store.get(plural, namespace, name).await {
            Err(Error::NotFound) => Ok(None),
            outcome => outcome.map(Some),
        };
        let trigger = find(HttpTrigger::KIND.plural, &spec.trigger).await?;
        self.has_new_function = find(Function::KIND.plural, &spec.newfunction).await?.is_some();
        self.has_old_function = find(Function::KIND.plural, &spec.oldfunction).await?.is_some();
        let parse =
            |record: Record| HttpTrigger::from_json(&record.json).ok().map(|typed| (record, typed));
        self.known = Some(trigger.and_then(parse));
        Ok(())
    }

    fn routes_to_new(&self) -> bool {
        let mut weights =
            self.known.iter().flatten().flat_map(|(_, it)| it.spec.functionref.weights());
        weights.any(|(name, _)| name == self.canary.spec.newfunction)
    }

    /// The new function's percentage, or why the trigger is of no use.
    fn weight(&self) -> Result<u32, String> {
        let found = self.known.iter().flatten().next();
        let (_, trigger) =
            found.ok_or_else(|| format!("trigger '{}' does not exist", self.trigger.name))?;
        self.canary.weight_in(trigger)
    }

    fn judge(&mut self, weight: u32) -> Verdict {
        if self.generation.is_none() {
            self.begin_step(
                self.known.iter().flatten().map(|(_, trigger)| trigger.metadata.generation).sum(),
            );
        }
        if !self.has_new_function {
            let reason = format!("function '{}' does not exist", self.canary.spec.newfunction);
            return if weight == 0 { Verdict::Hold(reason) } else { Verdict::Fail(reason) };
        }
        let last = self.canary.status.steps.last();
        match last.map(|step| step.weight) {
            None if weight > 0 => {
                return Verdict::Step(weight, "started at the trigger's weights".into());
            }
            Some(1..) if weight == 0 => {
                return Verdict::Abort("the trigger's weights were put back".into());
            }
            Some(stored) if stored != weight => {
                return Verdict::Step(weight, "the trigger's weights were changed".into());
            }
            _ => {}
        }
        let began = last.and_then(|step| step.time.parse().ok()).unwrap_or(Timestamp::UNIX_EPOCH);
        let evidence = Evidence {
            elapsed: Timestamp::now().duration_since(began).try_into().unwrap_or_default(),
            sample: &self.sample,
            fresh: self.fresh,
            baseline: self.baseline(),
            old_client_errors: self.old_client_errors(),
            answer: self.answer.as_ref(),
            weight,
        };
        match judge(&self.canary, &evidence) {
            Verdict::Step(..) | Verdict::Succeed(_) if weight > 0 && self.awaits_calls() => {
                Verdict::Hold("waiting for calls that have not ended".into())
            }
            verdict => verdict,
        }
    }

    /// A call counts only when it ends, so one that hangs would be missing from the evidence.
    fn awaits_calls(&mut self) -> bool {
        let passed = *self.passed.get_or_insert_with(Instant::now);
        self.open.iter().any(|(told, began)| told.elapsed() < REPORTED && *began < passed)
    }

    fn baseline(&self) -> Option<Duration> {
        let stored = Some(self.canary.status.baseline_micros).filter(|micros| *micros > 0);
        let measured = self
            .of_old
            .latencies
            .percentile(99)
            .filter(|_| self.of_old.latencies.count() >= self.canary.gates().min_requests);
        measured.or(stored.map(Duration::from_micros))
    }

    /// Those of this step, since traffic changes; or else those of the last step that had enough.
    fn old_client_errors(&self) -> (u64, u64) {
        let (status, (errors, calls)) = (&self.canary.status, self.old_before);
        let own = (self.of_old.client_errors - errors, self.of_old.calls - calls);
        match own.1 >= self.canary.gates().min_requests.min(status.baseline_calls) {
            true => own,
            false => (status.baseline_client_errors, status.baseline_calls),
        }
    }

    /// In a task of its own, so that a slow Prometheus delays no rollback.
    fn ask(&mut self, prometheus: Option<&Prometheus>) {
        let Some((query, _)) = self.canary.gates().query else { return };
        let Some(prometheus) = prometheus.cloned() else {
            return self.answer = Some(Err(CanaryConfig::NO_PROMETHEUS.into()));
        };
        if let Some(Ok(answer)) = self.asking.try_join_next() {
            self.answer = Some(answer);
        }
        let pause = LONGEST_QUERY_PAUSE.min(self.canary.interval().unwrap_or_default() / 4);
        if self.asking.is_empty() && self.asked.is_none_or(|asked| asked.elapsed() >= pause) {
            self.asked = Some(Instant::now());
            self.asking.spawn(async move { prometheus.largest(&query).await });
        }
    }

    fn begin_step(&mut self, generation: i64) {
        (self.generation, self.sample, self.fresh) = (Some(generation), Sample::default(), 0);
        self.old_before = (self.of_old.client_errors, self.of_old.calls);
        (self.answer, self.asking, self.asked, self.passed) = (None, JoinSet::new(), None, None);
    }

    async fn set_weight(
        &mut self,
        store: &dyn Store,
        weight: u32,
        differs: bool,
    ) -> Result<(), Error> {
        let (mut record, trigger) = self.known.take().flatten().ok_or(Error::NotFound)?;
        if differs {
            let (mut object, reference) = (record.to_value()?, self.reference(&trigger, weight));
            object["metadata"]["annotations"][annotation::CANARY_WEIGHTS] =
                reference.summary().into();
            object["spec"]["functionref"] = json!(reference);
            record = store.update(HttpTrigger::KIND.plural, object).await?;
        }
        self.begin_step(record.to_value()?["metadata"]["generation"].as_i64().unwrap_or(0));
        Ok(())
    }

    /// A trigger that has been changed to other functions too only ever gets a weight of 0. The new
    /// function's share then goes to the old one, and the others keep theirs.
    fn reference(&self, trigger: &HttpTrigger, weight: u32) -> FunctionReference {
        let (mut reference, spec) = (trigger.spec.functionref.clone(), &self.canary.spec);
        if reference.r#type != FunctionReference::BY_WEIGHT {
            return FunctionReference { name: spec.oldfunction.clone(), ..reference };
        }
        let weights = &mut reference.functionweights;
        let pair = [&spec.newfunction, &spec.oldfunction];
        let together = match self.canary.weight_in(trigger) {
            Ok(_) => 100,
            Err(_) => pair.into_iter().filter_map(|name| weights.get(name)).sum(),
        };
        weights.extend(
            pair.map(String::clone).into_iter().zip([weight.into(), together - i64::from(weight)]),
        );
        reference
    }

    async fn tell(
        &self,
        store: &dyn Store,
        state: &str,
        step: Option<u32>,
        reason: String,
    ) -> Result<Option<Record>, Error> {
        let (mut status, metadata, now) =
            (self.canary.status.clone(), &self.canary.metadata, Timestamp::now());
        if let Some(weight) = step {
            status.steps.drain(..status.steps.len().saturating_sub(MOST_STEPS - 1));
            status.steps.push(CanaryStep {
                time: format!("{now:.3}"),
                weight,
                reason: reason.clone(),
            });
            status.baseline_micros =
                self.baseline().map_or(0, |baseline| baseline.as_micros() as u64);
        }
        let (state, why) = match state {
            "succeeded" => (state, "Succeeded"),
            "failed" => (state, "Failed"),
            "aborted" => (state, "Aborted"),
            CanaryConfig::CANNOT_RESTORE => (CanaryConfig::PENDING, state),
            _ => (state, "InProgress"),
        };
        (status.status, status.message, status.observed_generation) =
            (state.into(), reason, metadata.generation);
        if status == self.canary.status {
            return Ok(None);
        }
        let describe = |stored: CanaryConfig| {
            let mut status =
                CanaryStatus { conditions: stored.status.conditions, ..status.clone() };
            for (name, holds) in
                [("Progressing", state == CanaryConfig::PENDING), ("Ready", state == "succeeded")]
            {
                status.conditions.set(Condition::new(name, Some(holds), why, &status.message), now);
            }
            (stored.metadata.uid == metadata.uid).then_some(status)
        };
        fissile_reconcile::status::replace(store, &metadata.object_name(), describe).await.map(Some)
    }
}
