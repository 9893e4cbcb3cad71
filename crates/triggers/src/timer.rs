//! Timers. A tick is claimed in the durable queue before its call, so it fires at most once,
//! however many replicas believe that they lead. The claim stands until the call has ended, so one
//! that a crash leaves behind is found, and becomes a dead letter.

use std::sync::Arc;
use std::time::Duration;

use fissile_model::call::{Call, Source, header, id_of};
use fissile_model::{Resource, Schedule, TimeTrigger, TimerRun};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::delivery::lease::Settlement;
use crate::delivery::{Delivery, End, Failure, Observer, Rules, UNDELIVERABLE, Waits, rest};
use crate::metrics::Outcome;
use crate::queue::{Error, Filter, Key};
use crate::status::{Problem, Wording};
use crate::supervise::{Scope, Trigger};

/// How long a tick waits for the router or the function to be there.
const PATIENCE: Duration = Duration::from_secs(600);
/// Sleeps are no longer, because the wall clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// Dead letters that are full must not stop the timer, and a tick holds no data.
const BURIAL_PATIENCE: Duration = Duration::from_secs(5);
const PREDECESSOR_POLL: Duration = Duration::from_millis(50);

/// Past this many, missed ticks are leapt over and no longer counted.
const MOST_COUNTED: u64 = 100_000;
const INTERRUPTED: &str = "Interrupted";
const SKIPPED: &str = "Skipped";

/// No tick up to `second` may fire any more.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mark {
    cron: String,
    second: i64,
    /// Tells a replica that a write whose answer it lost was its own.
    claimant: u64,
    /// The process that is making that tick's call.
    running: Option<u64>,
    last_run: Option<TimerRun>,
}

struct Timer {
    trigger: TimeTrigger,
    schedule: Schedule,
    scope: Arc<Scope>,
    key: Key,
    claimant: u64,
    /// The mark's.
    revision: u64,
    last_run: Option<TimerRun>,
}

impl Trigger for TimeTrigger {
    const SOURCE: Source = Source::Timer;
    const WORDING: Wording = Wording { twin: "Scheduled", ready: "CronRegistered" };

    async fn run(self, scope: Arc<Scope>) {
        let Ok(schedule) = Schedule::parse(&self.spec.cron) else { return };
        let (key, claimant) = (Key::trigger(&self.metadata), uuid::Uuid::new_v4().as_u64_pair().1);
        Timer { trigger: self, schedule, scope, key, claimant, revision: 0, last_run: None }
            .run()
            .await;
    }
}

impl Timer {
    async fn run(mut self) -> Option<()> {
        let (scope, mut waits) = (self.scope.clone(), Waits::default());
        let mut last = loop {
            self.await_predecessor().await?;
            match self.resume().await {
                Ok(last) => break last,
                Err(error) => scope.set_ready(Err(Problem::queue(error))),
            }
            waits.next(&scope.stop).await.then_some(())?;
        };
        scope.set_ready(Ok(()));
        while !scope.stop.is_cancelled() {
            let (now, first) = (Timestamp::now(), self.after(last)?);
            if let Ok(ahead) = Duration::try_from(first.duration_since(now)) {
                rest(&scope.stop, ahead.min(LONGEST_SLEEP)).await;
                continue;
            }
            last = self.latest(first, now).await;
            if self.claim(last).await {
                let run = self.fire(last).await;
                self.release(last, run).await;
            }
        }
        Some(())
    }

    fn after(&self, tick: Timestamp) -> Option<Timestamp> {
        self.schedule.next(tick, self.trigger.metadata.created())
    }

    /// Of the ticks from `first` to `now`. The others are skipped.
    async fn latest(&self, first: Timestamp, now: Timestamp) -> Timestamp {
        let (mut tick, mut skipped) = (first, 0);
        while let Some(later) = self.after(tick).filter(|it| *it <= now) {
            self.scope.meters.count(Outcome::Skipped);
            (tick, skipped) = (later, skipped + 1);
            if skipped == MOST_COUNTED {
                let near = self.after(now - tick.duration_since(first)).filter(|it| *it <= now);
                tick = tick.max(near.unwrap_or(tick));
            }
            tokio::task::coop::consume_budget().await;
        }
        if skipped > 0 {
            let (title, least) =
                (&self.scope.title, if skipped < MOST_COUNTED { "" } else { "at least " });
            tracing::warn!(
                "{title}: skipped {least}{skipped} missed ticks, from {first} until before {tick}"
            );
        }
        tick
    }

    async fn read(&mut self) -> Result<Option<Mark>, Error> {
        let (value, revision) = self.scope.core.queue.mark(&self.key).await?;
        self.revision = revision;
        Ok(serde_json::from_slice(&value).ok())
    }

    async fn write(&mut self, second: i64, is_running: bool) -> Result<(), Error> {
        let mark = Mark {
            cron: self.trigger.spec.cron.clone(),
            claimant: self.claimant,
            running: is_running.then_some(self.scope.core.run),
            last_run: self.last_run.clone(),
            second,
        };
        let value = serde_json::to_vec(&mark).unwrap_or_default().into();
        self.revision =
            self.scope.core.queue.set_mark(&self.key, value, Some(self.revision)).await?;
        Ok(())
    }

    /// A server that is being replaced finishes its tick first. `None` if the timer stops meanwhile.
    async fn await_predecessor(&mut self) -> Option<()> {
        while let Ok(Some(Mark { running: Some(run), .. })) = self.read().await
            && self.scope.core.queue.is_running(run)
        {
            rest(&self.scope.stop, PREDECESSOR_POLL).await.then_some(())?;
        }
        Some(())
    }

    /// The time after which ticks fire. A schedule has no ticks from before it was set.
    async fn resume(&mut self) -> Result<Timestamp, Error> {
        let (mark, now, metadata) = (self.read().await?, Timestamp::now(), &self.trigger.metadata);
        let (second, is_marked) = match &mark {
            Some(mark) if mark.cron == self.trigger.spec.cron => (mark.second, true),
            // An old timer without a mark has had its ticks elsewhere, as before a takeover.
            None if metadata.generation <= 1 && now - PATIENCE < metadata.created() => {
                (metadata.created().as_second(), false)
            }
            other => (other.as_ref().map_or(0, |mark| mark.second).max(now.as_second()), false),
        };
        let Mark { second: claimed, running, last_run, .. } = mark.unwrap_or_default();
        // One of this process's own is still being made, by the task that this one replaces.
        let lost = running.filter(|run| *run != self.scope.core.run);
        let lost = lost.and_then(|_| Timestamp::from_second(claimed).ok());
        self.last_run = last_run;
        if let Some(tick) = lost {
            let why = "the server ended during the call, so the function may or may not have run";
            self.retract(tick).await?;
            self.last_run = Some(self.give_up(tick, Failure::new(INTERRUPTED, why, 0)).await);
        }
        if !is_marked || lost.is_some() {
            let written = self.write(second, false).await;
            if let (Err(Error::Conflict), Some(tick)) = (&written, lost) {
                self.retract(tick).await?;
            }
            written?;
        }
        self.last_run.iter().for_each(|run| self.scope.set_last_run(run.clone()));
        Ok(Timestamp::from_second(second).unwrap_or(now))
    }

    /// Takes back the dead letter of a tick that was thought lost, while a former leader was only
    /// finishing it.
    async fn retract(&self, tick: Timestamp) -> Result<(), Error> {
        let (queue, mut after) = (&self.scope.core.queue, 0);
        let filter = Filter { id: Some(self.call(tick).id), ..Filter::default() };
        while let Some((number, letter)) = queue.next_dead(&filter, after).await? {
            if letter.delivery.reason == INTERRUPTED {
                queue.remove_dead(number).await?;
            }
            after = number;
        }
        Ok(())
    }

    /// Whether the tick is this replica's to fire. It waits for the queue until the next is due.
    async fn claim(&mut self, tick: Timestamp) -> bool {
        let (second, mut waits) = (tick.as_second(), Waits::default());
        let is_ours = loop {
            let Err(error) = self.write(second, true).await else { break true };
            match self.read().await {
                Ok(Some(mark)) if mark.second >= second => {
                    break (mark.second, mark.claimant) == (second, self.claimant);
                }
                _ if error == Error::Conflict => {}
                _ => self.scope.set_ready(Err(Problem::queue(&error))),
            }
            if !waits.next(&self.scope.stop).await {
                return false;
            }
            if error != Error::Conflict && self.after(tick).is_some_and(|it| it <= Timestamp::now())
            {
                self.scope.set_last_run(self.skip(tick, error.to_string()));
                return false;
            }
        };
        self.scope.set_ready(Ok(()));
        is_ours
    }

    /// Ends the claim. If that is not stored, the next claim replaces it.
    async fn release(&mut self, tick: Timestamp, run: TimerRun) {
        self.scope.set_last_run(run.clone());
        self.last_run = Some(run);
        let (mut waits, is_due) = (Waits::default(), self.after(tick));
        loop {
            match self.write(tick.as_second(), false).await {
                Ok(()) => return,
                Err(Error::Conflict) => return drop(self.retract(tick).await),
                Err(_) if is_due.is_some_and(|next| next <= Timestamp::now()) => return,
                Err(_) if waits.next(&self.scope.stop).await => {}
                Err(_) => return,
            }
        }
    }

    fn call(&self, tick: Timestamp) -> Call {
        let (trigger, metadata, time) = (&self.trigger, &self.trigger.metadata, tick.to_string());
        let id = id_of(&[metadata.uid.as_ref(), time.as_ref()]);
        Call {
            trigger: metadata.name.clone(),
            method: trigger.method(),
            target: trigger.target(),
            headers: vec![
                header("X-Fission-Timer-Name", &*metadata.name),
                header("X-Fissile-Tick-Time", time),
            ],
            ..Call::new(id, Source::Timer, metadata.sibling(&trigger.spec.functionref.callee()))
        }
    }

    fn rules(&self, patience: Duration) -> Rules {
        let retries = Rules::new(self.trigger.retries());
        Rules { success: 200..=399, awaits_function: true, free_losses: 0, patience, ..retries }
    }

    async fn fire(&self, tick: Timestamp) -> TimerRun {
        let (scope, deadline) = (&*self.scope, self.trigger.starting_deadline());
        let late = Duration::try_from(Timestamp::now().duration_since(tick)).unwrap_or_default();
        let Some(left) = deadline.unwrap_or(Duration::MAX).checked_sub(late) else {
            return self
                .skip(tick, format!("it was {} s late, and past its deadline", late.as_secs()));
        };
        let rules = self.rules(PATIENCE.min(left));
        let failure = match Delivery::of(scope, &rules).deliver(&self.call(tick)).await {
            End::Delivered(..) => {
                scope.note(Ok(()));
                scope.meters.count(Outcome::Delivered);
                return run(tick, "Succeeded", String::new());
            }
            End::Failed(failure) => failure,
            End::Unfinished(Settlement::Later(attempts, _)) if !self.is_deleted().await => {
                Failure::new(UNDELIVERABLE, "the timer stopped before the call succeeded", attempts)
            }
            End::Unfinished(_) => return self.skip(tick, "the timer was deleted".into()),
        };
        self.give_up(tick, failure).await
    }

    async fn is_deleted(&self) -> bool {
        let (store, metadata) = (&self.scope.core.store, &self.trigger.metadata);
        let stored = || store.get(TimeTrigger::KIND.plural, &metadata.namespace, &metadata.name);
        !self.scope.is_interrupted()
            && matches!(stored().await, Err(fissile_store::Error::NotFound))
    }

    async fn give_up(&self, tick: Timestamp, failure: Failure) -> TimerRun {
        let (rules, call) = (self.rules(PATIENCE), self.call(tick));
        let delivery = Delivery::of(&self.scope, &rules);
        if tokio::time::timeout(BURIAL_PATIENCE, delivery.bury(&call, &failure)).await != Ok(true) {
            return self
                .skip(tick, format!("{}, and no dead letter could be kept", failure.message));
        }
        self.scope.meters.count(Outcome::DeadLetter);
        run(
            tick,
            if failure.reason == INTERRUPTED { INTERRUPTED } else { "Failed" },
            failure.message,
        )
    }

    fn skip(&self, tick: Timestamp, why: String) -> TimerRun {
        self.scope.meters.count(Outcome::Skipped);
        tracing::warn!("{}: skipped the tick of {tick}: {why}", self.scope.title);
        run(tick, SKIPPED, why)
    }
}

fn run(tick: Timestamp, outcome: &str, message: String) -> TimerRun {
    TimerRun { time: tick.to_string(), outcome: outcome.into(), message }
}
