//! Runs the calls that come in turn, one at a time. A thread watches them, and when one is slow it
//! writes the answers that are ready and returns the calls that wait.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use axum::extract::Request;

use crate::Instance;
use crate::call::{ANNOUNCE, Call, UNREPEATABLE};
use crate::link::{Frame, Kind, lock};

const SLOW: Duration = Duration::from_millis(3);
const TICK: Duration = Duration::from_millis(2);
/// The watcher sleeps after this many ticks without a call.
const IDLE_TICKS: u32 = 50;

#[derive(Default)]
pub struct Turns {
    state: Mutex<State>,
    watcher: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Call, Request)>,
    has_runner: bool,
    /// When the call that is running began.
    began: Option<Instant>,
    is_slow: bool,
    idle_ticks: u32,
}

impl Turns {
    pub fn join(&self, call: Call, request: Request, instance: &Arc<Instance>) {
        let mut state = lock(&self.state);
        if state.is_slow {
            return call.send(Frame::bare(Kind::Return));
        }
        state.waiting.push_back((call, request));
        if !std::mem::replace(&mut state.has_runner, true) {
            instance.runtime.spawn(run(instance.clone()));
            let start = || {
                let instance = instance.clone();
                thread::spawn(move || watch(&instance)).thread().clone()
            };
            state.idle_ticks = 0;
            self.watcher.get_or_init(start).unpark();
        }
    }

    fn next(&self) -> Option<(Call, Request)> {
        let mut state = lock(&self.state);
        let next = state.waiting.pop_front();
        (state.has_runner, state.began) = (next.is_some(), next.as_ref().map(|_| Instant::now()));
        next
    }
}

async fn run(instance: Arc<Instance>) {
    while let Some((call, request)) = instance.turns.next() {
        let is_announced = call.flags & ANNOUNCE != 0 && !call.window.is_cancelled();
        if is_announced {
            call.send(Frame::bare(Kind::Begin));
        }
        if is_announced && call.link.flush().await.is_err() {
            call.window.cancel();
        }
        let last = call.run(instance.router.clone(), request).await;
        {
            // Before its end, so that a call which follows that is not returned.
            let mut state = lock(&instance.turns.state);
            (state.began, state.is_slow) = (None, false);
        }
        call.end(last);
        // The next call's announcement may write it.
        let is_followed = |(next, _): &(Call, _)| {
            next.flags & ANNOUNCE != 0 && Arc::ptr_eq(&next.link, &call.link)
        };
        if call.flags & UNREPEATABLE != 0
            && !lock(&instance.turns.state).waiting.front().is_some_and(is_followed)
        {
            let _ = call.link.flush().await;
        }
    }
}

fn watch(instance: &Arc<Instance>) {
    loop {
        let mut state = lock(&instance.turns.state);
        state.idle_ticks = if state.has_runner { 0 } else { state.idle_ticks + 1 };
        let running = state.began.map(|began| began.elapsed());
        state.is_slow = running.is_some_and(|time| time >= SLOW);
        let (is_slow, is_idle) = (state.is_slow, state.idle_ticks > IDLE_TICKS);
        if is_slow {
            state.waiting.drain(..).for_each(|(call, _)| call.send(Frame::bare(Kind::Return)));
        }
        drop(state);
        for link in is_slow.then(|| instance.links.all()).into_iter().flatten() {
            // The link's own task finds any failure.
            let _ = (link.receive(instance), link.write());
        }
        match running.and_then(|time| SLOW.checked_sub(time)) {
            _ if is_idle => thread::park(),
            left => thread::sleep(left.unwrap_or(TICK)),
        }
    }
}
