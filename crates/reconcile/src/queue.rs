//! The keys that a controller has yet to look at.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use fissile_store::Error;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::Backoff;

/// A refusal lasts until somebody changes a right or a quota, so it is asked about less often.
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));

/// What follows a success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    Never,
    After(Duration),
}

/// A key is in it once, however often it is pushed, and is worked on by one call at a time. One that
/// fails waits out a pause of its own, and holds up no other.
pub struct WorkQueue<K> {
    state: Mutex<State<K>>,
    wake: Notify,
}

struct State<K> {
    /// It may hold a key twice, or one that is no longer ready. `phases` has the truth.
    ready: VecDeque<K>,
    delayed: BTreeSet<(Instant, K)>,
    phases: HashMap<K, Phase>,
    /// The keys whose last call failed, and whether that has been logged.
    failing: HashMap<K, (Backoff, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Ready,
    Delayed(Instant),
    Running,
    /// It was pushed while it ran. The flag says that it was urgent.
    Outdated(bool),
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let (ready, delayed, phases, failing) = Default::default();
        Self { state: Mutex::new(State { ready, delayed, phases, failing }), wake: Notify::new() }
    }
}

impl<K: Clone + Display + Hash + Ord> WorkQueue<K> {
    pub fn push(&self, key: K) {
        self.extend([key]);
    }

    pub fn extend(&self, keys: impl IntoIterator<Item = K>) {
        let mut state = self.state.lock();
        keys.into_iter().for_each(|key| state.push(key, false));
        self.wake.notify_one();
    }

    /// For a key that somebody waits for.
    pub fn push_urgent(&self, key: K) {
        self.state.lock().push(key, true);
        self.wake.notify_one();
    }

    /// Calls `reconcile` for each key, `at_once` at a time. Never returns. `task` completes the
    /// warning "cannot ... KEY".
    pub async fn run<F>(&self, task: &str, at_once: usize, mut reconcile: impl FnMut(K) -> F)
    where
        F: Future<Output = Result<Requeue, Error>>,
    {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < at_once
                && let Some(key) = self.take()
            {
                let work = reconcile(key.clone());
                running.push(async move { (key, work.await) });
            }
            let due = self.state.lock().delayed.first().map(|(due, _)| *due);
            let due = due.filter(|_| running.len() < at_once).map(sleep_until);
            tokio::select! {
                Some((key, outcome)) = running.next() => self.state.lock().finish(task, key, outcome),
                Some(()) = OptionFuture::from(due) => {}
                () = self.wake.notified() => {}
            }
            // Calls that have nothing to do never wait, and must not keep the watch from running.
            tokio::task::consume_budget().await;
        }
    }

    fn take(&self) -> Option<K> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        while let Some((_, key)) = state.delayed.first().filter(|(due, _)| *due <= now).cloned() {
            state.push(key, false);
        }
        let State { ready, phases, .. } = &mut *state;
        let key = std::iter::from_fn(|| ready.pop_front())
            .find(|key| phases.get(key) == Some(&Phase::Ready))?;
        phases.insert(key.clone(), Phase::Running);
        Some(key)
    }
}

impl<K: Clone + Display + Hash + Ord> State<K> {
    fn push(&mut self, key: K, is_urgent: bool) {
        match self.phases.get(&key).copied() {
            Some(Phase::Ready) if !is_urgent => return,
            Some(phase @ (Phase::Running | Phase::Outdated(_))) => {
                self.phases
                    .insert(key, Phase::Outdated(is_urgent || phase == Phase::Outdated(true)));
                return;
            }
            Some(Phase::Delayed(due)) => drop(self.delayed.remove(&(due, key.clone()))),
            Some(Phase::Ready) | None => {}
        }
        self.phases.insert(key.clone(), Phase::Ready);
        if is_urgent { self.ready.push_front(key) } else { self.ready.push_back(key) }
    }

    fn finish(&mut self, task: &str, key: K, outcome: Result<Requeue, Error>) {
        let requeue = match outcome {
            Ok(requeue) => {
                self.failing.remove(&key);
                requeue
            }
            Err(error) => {
                let is_refusal = matches!(error, Error::Refused(_));
                let fresh = if is_refusal { AFTER_REFUSAL } else { Backoff::default() };
                let (backoff, is_logged) =
                    self.failing.entry(key.clone()).or_insert((fresh, false));
                // Those mean only that the mirror lags.
                let is_race =
                    matches!(error, Error::Conflict | Error::AlreadyExists | Error::NotFound);
                if !is_race && !std::mem::replace(is_logged, true) {
                    tracing::warn!("cannot {task} {key}: {error}; retrying");
                }
                Requeue::After(backoff.pause())
            }
        };
        match (self.phases.remove(&key), requeue) {
            (Some(Phase::Outdated(is_urgent)), _) => self.push(key, is_urgent),
            (_, Requeue::Never) => {}
            (_, Requeue::After(pause)) => {
                let due = Instant::now() + pause;
                self.delayed.insert((due, key.clone()));
                self.phases.insert(key, Phase::Delayed(due));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// The keys in the order of their calls, each of which takes a millisecond.
    async fn calls(
        queue: &WorkQueue<char>,
        at_once: usize,
        outcome: impl Fn(&str) -> Result<Requeue, Error>,
    ) -> String {
        let mut calls = String::new();
        let running = queue.run("test", at_once, |key| {
            calls.push(key);
            let outcome = outcome(&calls);
            async {
                sleep(Duration::from_millis(1)).await;
                outcome
            }
        });
        let _ = timeout(Duration::from_secs(60), running).await;
        calls
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_called_once_however_often_it_is_pushed_and_an_urgent_one_goes_first() {
        let queue = WorkQueue::default();
        queue.extend("abcab".chars());
        queue.push_urgent('c');
        assert_eq!(calls(&queue, 1, |_| Ok(Requeue::Never)).await, "cab");
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_fails_holds_up_no_other_and_is_tried_until_it_succeeds() {
        let queue = WorkQueue::default();
        queue.extend("abc".chars());
        let outcome = |calls: &str| match calls.ends_with('a') && calls.len() < 6 {
            true => Err(Error::Refused("no".into())),
            false => Ok(Requeue::Never),
        };
        assert_eq!(calls(&queue, 1, outcome).await, "abcaaa");
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_asks_to_come_back_does_so() {
        let queue = WorkQueue::default();
        queue.push('a');
        assert_eq!(calls(&queue, 4, |_| Ok(Requeue::After(Duration::from_secs(25)))).await, "aaa");
    }

    #[test]
    fn one_that_is_pushed_during_its_call_is_called_again_only_after_it() {
        let queue = WorkQueue::default();
        queue.push('a');
        assert_eq!(queue.take(), Some('a'));
        queue.push('a');
        assert_eq!(queue.take(), None);
        queue.state.lock().finish("test", 'a', Ok(Requeue::Never));
        assert_eq!((queue.take(), queue.take()), (Some('a'), None));
    }
}
