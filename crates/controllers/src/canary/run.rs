//! One pending canary: the evidence that it has gathered, and what it decides.

use std::time::{Duration, Instant};

use fissile_control::api::Api;
use fissile_model::{CanaryConfig, CanaryStatus, CanaryStep, Condition, ObjectName, Sample, Tally};
use fissile_store::{Error, Record, Store};
use jiff::Timestamp;
use tokio::task::{JoinHandle, JoinSet};

use super::Prometheus;
use super::judge::{Answer, Evidence, Verdict, judge};
use super::subject::{Ending, Move, Moved, Subject};

/// A move that takes longer waits for instances, and must not hold up other canaries.
const QUICK_MOVE: Duration = Duration::from_millis(100);
const LONGEST_QUERY_PAUSE: Duration = Duration::from_secs(5);
/// Within this time every router has reported again.
const REPORTED: Duration = Duration::from_millis(600);
const MOST_STEPS: usize = 128;

/// A move that is under way, and what the status is to say after it.
struct Moving {
    task: JoinHandle<Moved>,
    state: &'static str,
    step: Option<u32>,
    reason: String,
}

pub(super) struct Run {
    canary: CanaryConfig,
    /// What only one canary at a time may have.
    pub trigger: ObjectName,
    /// Until it changes.
    subject: Option<Subject>,
    /// The name under which its calls are counted.
    counted: Option<ObjectName>,
    moving: Option<Moving>,
    /// Why the new code does not load.
    broken: Option<String>,
    /// That of the weights when the step began. Before that is known, counts are from before the canary.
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
                trigger: (canary.function().as_ref().map(Tally::of_function))
                    .unwrap_or_else(|| canary.metadata.sibling(&canary.spec.trigger)),
                subject: None,
                counted: None,
                moving: None,
                broken: None,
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

    /// An object of this name has changed; `None` stands for any.
    pub fn notice(&mut self, changed: Option<&ObjectName>) {
        let spec = &self.canary.spec;
        let is_its = |ObjectName { namespace, name }: &ObjectName| {
            *namespace == self.trigger.namespace
                && ([&spec.trigger, &spec.newfunction, &spec.oldfunction].contains(&name)
                    || self.subject.as_ref().is_some_and(|it| it.concerns(name)))
        };
        if changed.is_none_or(is_its) {
            self.subject = None;
        }
    }

    pub fn count(&mut self, tally: &Tally) {
        let Some(generation) =
            self.generation.filter(|_| self.counted.as_ref() == Some(&tally.trigger))
        else {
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
        api: &Api,
        prometheus: Option<&Prometheus>,
        elder: Option<&ObjectName>,
    ) -> Result<Option<Record>, Error> {
        if self.moving.is_some() {
            return self.finish_move(&*api.store, Duration::ZERO).await;
        }
        let subject = match self.subject.clone() {
            Some(known) => known,
            None => self.subject.insert(Subject::read(api, &self.canary).await?).clone(),
        };
        let weight = match elder {
            Some(elder) => Err(format!("canary '{}' has the trigger", elder.name)),
            None => subject.weight.clone(),
        };
        let (pending, mut opens) = (CanaryConfig::PENDING, false);
        let verdict = match (subject.ending.clone().filter(|_| elder.is_none()), &weight) {
            (Some(Ending::Promoted), _) => Verdict::Succeed("it has been promoted".into()),
            _ if self.canary.gates().abort => Verdict::Abort("aborted on request".into()),
            (Some(Ending::Superseded(why)), _) => Verdict::Abort(why),
            (Some(Ending::Unfit(why)), _) if self.canary.status.steps.is_empty() => {
                Verdict::Fail(why)
            }
            (Some(Ending::Unfit(why)), _) => Verdict::Abort(why),
            _ if self.broken.is_some() => Verdict::Fail(self.broken.clone().unwrap_or_default()),
            // The old side's calls are counted only while there is a split, however small its share.
            (_, Ok(_))
                if subject.counted.is_none()
                    && subject.has_new
                    && self.canary.status.steps.is_empty() =>
            {
                opens = true;
                Verdict::Hold("the new code has loaded".into())
            }
            (_, Ok(weight)) => {
                self.ask(prometheus);
                self.judge(&subject, *weight)
            }
            (_, Err(why)) => {
                self.generation = None;
                Verdict::Hold(why.clone())
            }
        };
        let revert = subject.routes_to_new.then_some((Move::Revert, Some(0)));
        let (state, next, reason) = match verdict {
            Verdict::Hold(reason) => (pending, opens.then_some((Move::To(0), None)), reason),
            Verdict::Step(next, reason) => (pending, Some((Move::To(next), Some(next))), reason),
            Verdict::Succeed(reason) => ("succeeded", Some((Move::Promote, Some(100))), reason),
            Verdict::Fail(reason) => ("failed", revert, reason),
            Verdict::Abort(reason) => ("aborted", revert, reason),
        };
        let Some((next, step)) = next else {
            return self.tell(&*api.store, state, None, reason).await;
        };
        if next == Move::Revert && !subject.has_old && weight != Ok(0) {
            let old = &self.canary.spec.oldfunction;
            let why =
                format!("{reason}, but function '{old}' does not exist, and so cannot be put back");
            return self.tell(&*api.store, CanaryConfig::CANNOT_RESTORE, None, why).await;
        }
        // The weights go first. If the status is then lost, they tell what happened.
        let task = tokio::spawn(subject.carry_out(api.clone(), self.canary.clone(), next));
        self.moving = Some(Moving { task, state, step, reason });
        self.finish_move(&*api.store, QUICK_MOVE).await
    }

    async fn finish_move(
        &mut self,
        store: &dyn Store,
        patience: Duration,
    ) -> Result<Option<Record>, Error> {
        let Some(mut moving) = self.moving.take() else { return Ok(None) };
        let Ok(ended) = tokio::time::timeout(patience, &mut moving.task).await else {
            self.moving = Some(moving);
            return Ok(None);
        };
        self.subject = None;
        let generation = match ended.map_err(|error| Error::Backend(error.into()))?? {
            Ok(generation) => generation,
            Err(why) => {
                self.broken = Some(why);
                return Ok(None);
            }
        };
        let (Moving { state, step, reason, .. }, old) = (moving, self.old_client_errors());
        (self.canary.status.baseline_client_errors, self.canary.status.baseline_calls) = old;
        self.begin_step(generation);
        let name = self.canary.metadata.object_name();
        step.inspect(|weight| tracing::info!("canary {name} is {state} at {weight}%: {reason}"));
        self.tell(store, state, step, reason).await
    }

    fn judge(&mut self, subject: &Subject, weight: u32) -> Verdict {
        if let Some((name, generation)) = subject.counted.clone() {
            self.counted = Some(name);
            if self.generation.is_none() {
                self.begin_step(generation);
            }
        }
        if !subject.has_new {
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
            let mut status = CanaryStatus {
                conditions: stored.status.conditions,
                weight: stored.status.weight,
                promoting: stored.status.promoting && state == CanaryConfig::PENDING,
                ..status.clone()
            };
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
