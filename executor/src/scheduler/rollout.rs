//! Which revision of a function serves, which is on trial, and which may not be tried just now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_link::Failure;
use fissile_model::{Revision, RevisionId};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// An update may take several writes: the package, then the function. Unless someone waits for
/// it, a new revision must stand this long before it is tried.
const SETTLING: Duration = Duration::from_millis(250);
/// When nothing runs, requests wait this long for a new revision before the old one is started.
const HEAD_START: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Rollout {
    /// What the spec asks for, or why that cannot even be tried.
    desired: Result<Arc<Revision>, Failure>,
    /// The newest revision that has loaded.
    good: Option<Arc<Revision>>,
    changed: Instant,
    trial_began: Option<Instant>,
    setbacks: Vec<Penalty>,
}

#[derive(Debug)]
struct Penalty {
    revision: RevisionId,
    failure: Failure,
    pause: Duration,
    until: Instant,
}

impl Rollout {
    pub fn new(now: Instant) -> Self {
        let desired = Err(Failure::new("the function does not exist"));
        Self { desired, good: None, changed: now, trial_began: None, setbacks: Vec::new() }
    }

    pub fn set(
        &mut self,
        desired: Result<Arc<Revision>, Failure>,
        good: Option<Arc<Revision>>,
        now: Instant,
    ) {
        let id = desired.as_ref().ok().map(|revision| revision.id);
        if id != self.desired.as_ref().ok().map(|revision| revision.id) {
            (self.changed, self.trial_began) = (now, None);
        }
        // The same revision, but with its code where the package has it now.
        self.good = match (&desired, good) {
            (Ok(desired), Some(good)) if desired.id == good.id => Some(desired.clone()),
            (_, good) => good,
        };
        self.desired = desired;
        let current = [id, self.good_id()];
        self.setbacks.retain(|penalty| current.contains(&Some(penalty.revision)));
    }

    /// Whether all that the spec refers to was found.
    pub fn is_resolved(&self) -> bool {
        self.desired.is_ok()
    }

    pub fn good(&self) -> Option<&Arc<Revision>> {
        self.good.as_ref()
    }

    pub fn good_id(&self) -> Option<RevisionId> {
        self.good.as_ref().map(|revision| revision.id)
    }

    /// The desired revision, while it has not loaded yet.
    pub fn candidate(&self) -> Option<&Arc<Revision>> {
        self.desired.as_ref().ok().filter(|desired| Some(desired.id) != self.good_id())
    }

    /// Why the spec as it stands does not run.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.desired {
            Ok(desired) => self.penalty(desired.id).map(|penalty| &penalty.failure),
            Err(failure) => Some(failure),
        }
    }

    /// Why no revision may be started now, if that is so.
    pub fn refusal(&self, now: Instant) -> Option<&Failure> {
        let mut revisions = self.desired.iter().chain(&self.good);
        if revisions.any(|revision| self.may_start(revision.id, now)) {
            None
        } else {
            self.failure()
        }
    }

    pub fn may_start(&self, revision: RevisionId, now: Instant) -> bool {
        self.penalty(revision).is_none_or(|penalty| now >= penalty.until)
    }

    pub fn has_failed(&self, revision: RevisionId) -> bool {
        self.penalty(revision).is_some()
    }

    pub fn has_settled(&self, now: Instant) -> bool {
        self.has_stood(SETTLING, now)
    }

    pub fn has_stood(&self, time: Duration, now: Instant) -> bool {
        now - self.changed >= time
    }

    /// Whether an untried candidate may still get the first request of an idle function.
    pub fn candidate_has_head_start(&self, now: Instant) -> bool {
        self.candidate().is_some_and(|candidate| !self.has_failed(candidate.id))
            && self.trial_began.is_none_or(|began| now - began < HEAD_START)
    }

    pub fn starting(&mut self, revision: RevisionId, now: Instant) {
        if self.candidate().is_some_and(|candidate| candidate.id == revision) {
            self.trial_began = Some(now);
        }
    }

    pub fn loaded(&mut self, revision: RevisionId) {
        if let Some(candidate) = self.candidate().filter(|candidate| candidate.id == revision) {
            self.good = Some(candidate.clone());
        }
        self.setbacks.retain(|penalty| penalty.revision != revision);
    }

    pub fn failed(&mut self, revision: RevisionId, failure: Failure, now: Instant) {
        let pause = match self.penalty(revision) {
            // Starts that ran side by side count as one failure.
            Some(earlier) if now < earlier.until => earlier.pause,
            _ if failure.cause == fissile_link::Cause::Shortage => FIRST_BACKOFF,
            Some(earlier) => (earlier.pause * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF),
            None => FIRST_BACKOFF,
        };
        self.setbacks.retain(|penalty| penalty.revision != revision);
        self.setbacks.push(Penalty { revision, failure, pause, until: now + pause });
    }

    /// Recalls a failure from before a restart. It is reported, but delays nothing.
    pub fn remember(&mut self, failure: Failure, now: Instant) {
        if let Ok(desired) = &self.desired {
            self.setbacks.push(Penalty {
                revision: desired.id,
                failure,
                pause: Duration::ZERO,
                until: now,
            });
        }
    }

    /// Forgets the failures, because someone has asked for another try.
    pub fn retry(&mut self) {
        self.setbacks.clear();
    }

    fn penalty(&self, revision: RevisionId) -> Option<&Penalty> {
        self.setbacks.iter().find(|penalty| penalty.revision == revision)
    }
}
