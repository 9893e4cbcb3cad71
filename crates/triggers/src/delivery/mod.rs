//! The core under every source: it calls a function until that succeeds or is given up, and keeps
//! what was given up as a dead letter.

mod caller;
pub(crate) mod lease;
mod tries;

use std::time::Duration;

pub use caller::LocalRouter;
pub(crate) use caller::{Answer, Caller, cause};
use fissile_model::call::{Call, DeliveryState, Time};
use lease::Settlement;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
pub(crate) use tries::{Failure, Rules, TOO_OLD, UNDELIVERABLE};
use tries::{QUOTE, Tries, Verdict, WAITS};

use crate::Core;
use crate::status::Problem;
use crate::supervise::Scope;

/// How long a message that is due may lie in a broker that has to be polled.
const POLL_MARGIN: Duration = WAITS.cap;

/// Hears how a delivery goes.
pub(crate) trait Observer: Sync {
    fn note(&self, state: Result<(), Problem>);

    /// A failed attempt will be followed by another.
    fn retrying(&self);
}

pub(crate) struct Delivery<'a> {
    pub core: &'a Core,
    pub rules: &'a Rules,
    pub observer: &'a dyn Observer,
    /// Ends every wait, but no call.
    pub stop: &'a CancellationToken,
    /// One is held during each attempt, and none between them.
    pub slots: Option<&'a Semaphore>,
}

pub(crate) enum End {
    /// With the number of attempts.
    Delivered(Box<Answer>, u32),
    Failed(Failure),
    /// The call's source has to keep it.
    Unfinished(Settlement),
}

impl<'a> Delivery<'a> {
    /// For a trigger that makes one call at a time.
    pub fn of(scope: &'a Scope, rules: &'a Rules) -> Self {
        Self { core: &scope.core, rules, observer: scope, stop: &scope.stop, slots: None }
    }

    /// Goes on from the attempts that the call has failed before.
    pub async fn deliver(&self, call: &Call) -> End {
        let (rules, mut tries) = (self.rules, Tries::after(call.delivery.attempts));
        let expires_within = |time| rules.hold.as_ref().is_some_and(|it| it.expires_within(time));
        loop {
            let slot = match self.slots {
                // To give it back untried would count as a delivery in its broker.
                Some(slots) if rules.defers => Some(slots.acquire().await),
                Some(slots) => self.stop.run_until_cancelled(slots.acquire()).await,
                None => None,
            };
            if self.slots.is_some() && slot.is_none() {
                return End::Unfinished(Settlement::Release);
            }
            if expires_within(Duration::ZERO) {
                let why = "the message expired while it waited";
                return End::Failed(Failure::new(TOO_OLD, why, tries.failed));
            } else if rules.hold.as_ref().is_some_and(|hold| hold.has_lapsed()) {
                return End::Unfinished(Settlement::Release);
            }
            let number = tries.failed.saturating_add(1);
            let attempt = self.core.caller.call(call, number, rules.keep.max(QUOTE)).await;
            drop(slot);
            let pause = match tries.judge(attempt, rules, fastrand::f64()) {
                Verdict::Delivered(answer) => return End::Delivered(answer, number),
                Verdict::GiveUp(failure, trouble) => {
                    self.observer.note(Err(trouble));
                    return End::Failed(failure);
                }
                Verdict::Wait(_, trouble) if call.enqueued_at.elapsed() > rules.patience => {
                    return End::Failed(Failure::new(TOO_OLD, trouble.message, tries.failed));
                }
                Verdict::Wait(pause, trouble) => {
                    self.observer.note(Err(trouble));
                    pause
                }
                // Given back, it would vanish from its broker before anyone takes it again.
                Verdict::Retry(pause, trouble) if expires_within(pause + POLL_MARGIN) => {
                    let why = format!("{}; the message expires before its retry", trouble.message);
                    self.observer.note(Err(trouble));
                    return End::Failed(Failure::new(TOO_OLD, why, tries.failed));
                }
                Verdict::Retry(pause, trouble) => {
                    self.observer.note(Err(trouble));
                    self.observer.retrying();
                    if rules.defers {
                        return End::Unfinished(Settlement::Later(tries.failed, pause));
                    }
                    pause
                }
            };
            if !rest(self.stop, pause).await {
                return End::Unfinished(Settlement::Later(tries.failed, Duration::ZERO));
            }
        }
    }

    /// Stores a dead letter, however long it must wait for room. False if it was stopped first.
    pub async fn bury(&self, call: &Call, failure: &Failure) -> bool {
        let delivery = DeliveryState {
            attempts: failure.attempts,
            reason: failure.reason.into(),
            last_error: failure.message.clone(),
            died_at: Some(Time::now()),
        };
        let (letter, mut waits) = (Call { delivery, ..call.clone() }, Waits::default());
        while let Err(error) = self.core.queue.bury(&letter).await {
            let message = format!("cannot keep a dead letter: {error}");
            self.observer.note(Err(Problem::new("DeadLettersUnavailable", message)));
            if !waits.next(self.stop).await {
                return false;
            }
        }
        true
    }
}

/// Sleeps, and returns false if it was stopped.
pub(crate) async fn rest(stop: &CancellationToken, pause: Duration) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
}

/// Growing pauses, for something that is away.
#[derive(Default)]
pub(crate) struct Waits(u32);

impl Waits {
    /// Returns false if it was stopped.
    pub async fn next(&mut self, stop: &CancellationToken) -> bool {
        self.0 = self.0.saturating_add(1);
        rest(stop, WAITS.pause(self.0, fastrand::f64())).await
    }
}
