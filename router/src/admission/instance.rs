//! An instance as a router sees it, and the guard for one of its slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fissile_link::{Address, Closed, Endpoint, Grant, Holding, InstanceId};

use super::Target;
use super::ahead::{Ahead, Allowance, Turn};

/// A number that no other instance or endpoint has.
pub(super) fn next_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// An instance's slots, its requests in flight, and why it is closed. They share a word, so that
/// once slots are recalled or the instance is closed, no request can slip in.
#[derive(Clone, Copy)]
struct State(u64);

impl State {
    const CLOSED_SHIFT: u32 = 30;
    /// Its requests share one slot, and run in turn.
    const IN_TURN: u64 = 1 << 29;
    const REASONS: [Option<Closed>; 4] =
        [None, Some(Closed::Spent), Some(Closed::Unreachable), Some(Closed::Stuck)];

    fn slots(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn requests(self) -> u32 {
        (self.0 & (Self::IN_TURN - 1)) as u32
    }

    fn is_in_turn(self) -> bool {
        self.0 & Self::IN_TURN != 0
    }

    /// The slots that are in use.
    fn in_flight(self) -> u32 {
        if self.is_in_turn() { self.requests().min(1) } else { self.requests() }
    }

    fn is_open(self) -> bool {
        self.slots() > 0 && self.closed().is_none()
    }

    fn closed(self) -> Option<Closed> {
        Self::REASONS[(self.0 as u32 >> Self::CLOSED_SHIFT) as usize]
    }

    fn has_room(self) -> bool {
        self.in_flight() < self.slots() && self.closed().is_none()
    }

    fn closing(self, reason: Closed) -> Self {
        let code = Self::REASONS.iter().position(|known| *known == Some(reason)).unwrap_or(0);
        Self(self.0 | (code as u64) << Self::CLOSED_SHIFT)
    }
}

pub(super) struct Instance {
    state: AtomicU64,
    /// These three only ever rise.
    calls: AtomicU64,
    busy_micros: AtomicU64,
    errors: AtomicU64,
    /// A request ended that is not among the calls.
    touched: AtomicBool,
    once: bool,
    pub is_adopted: bool,
    /// Tells its pooled connections from those of an earlier instance at the same address.
    key: u64,
    endpoint: Endpoint,
    allowance: Allowance,
    target: Arc<Target>,
    pub id: InstanceId,
}

/// An instance's calls, their time in microseconds, and their errors.
pub(super) type Counts = [u64; 3];

impl Instance {
    pub fn new(grant: &Grant, target: Arc<Target>) -> Self {
        Self {
            state: 0.into(),
            calls: 0.into(),
            busy_micros: 0.into(),
            errors: 0.into(),
            touched: false.into(),
            once: grant.once,
            is_adopted: grant.adopted,
            key: next_key(),
            endpoint: grant.endpoint.clone(),
            allowance: Allowance::default(),
            target,
            id: grant.instance.clone(),
        }
    }

    fn state(&self) -> State {
        State(self.state.load(SeqCst))
    }

    /// Returns the state before, if it changed.
    fn update(&self, change: impl Fn(State) -> Option<State>) -> Option<State> {
        self.state.fetch_update(SeqCst, SeqCst, |word| Some(change(State(word))?.0)).ok().map(State)
    }

    pub fn set_slots(&self, slots: u32) {
        self.update(|state| Some(State(u64::from(slots) << 32 | u64::from(state.0 as u32))));
    }

    pub fn slots(&self) -> u32 {
        self.state().slots()
    }

    pub fn is_closed(&self) -> bool {
        self.state().closed().is_some()
    }

    pub fn grant(&self, slots: u32) -> Grant {
        Grant {
            instance: self.id.clone(),
            endpoint: self.endpoint.clone(),
            slots,
            once: self.once,
            adopted: self.is_adopted,
        }
    }

    /// Whether it takes requests, now or when one ends.
    pub fn is_open(&self) -> bool {
        self.state().is_open()
    }

    pub fn in_flight(&self) -> u32 {
        self.state().in_flight()
    }

    /// Its requests in flight, if it has room for another.
    pub fn load(&self) -> Option<u32> {
        let state = self.state();
        state.has_room().then(|| state.in_flight())
    }

    pub fn try_acquire(self: &Arc<Self>, ahead: Ahead) -> Option<Slot> {
        let leads = self.allowance.get() > 0 && self.allows(ahead);
        self.update(|state| {
            let taken =
                State((state.0 & !State::IN_TURN | if leads { State::IN_TURN } else { 0 }) + 1);
            state.has_room().then(|| if self.once { taken.closing(Closed::Spent) } else { taken })
        })?;
        if self.once {
            self.target.alert();
        }
        let turn = if leads { Turn::First } else { Turn::Alone };
        Some(Slot { instance: self.clone(), counted: false, turn, sharers: 1 })
    }

    /// The requests that share its slot, if this one may join them.
    pub fn line(&self, ahead: Ahead) -> Option<u32> {
        let state = self.state();
        self.admits(state, ahead).then(|| state.requests())
    }

    fn allows(&self, ahead: Ahead) -> bool {
        match ahead {
            Ahead::Never => false,
            Ahead::IfAnnounced => matches!(self.endpoint.address, Address::Unix(_)),
            Ahead::Always => true,
        }
    }

    fn admits(&self, state: State, ahead: Ahead) -> bool {
        self.allows(ahead)
            && state.is_in_turn()
            && state.is_open()
            && (1..=self.allowance.get()).contains(&state.requests())
    }

    pub fn try_send_ahead(self: &Arc<Self>, ahead: Ahead) -> Option<Slot> {
        let before =
            self.update(|state| self.admits(state, ahead).then_some(State(state.0 + 1)))?;
        let (turn, sharers) = (Turn::Ahead, before.requests() + 1);
        Some(Slot { instance: self.clone(), counted: false, turn, sharers })
    }

    /// The requests that wait their turn in it, unless its slot is being given up.
    pub fn waiting(&self) -> u32 {
        let state = self.state();
        if state.is_open() { state.requests() - state.in_flight() } else { 0 }
    }

    pub fn report(&self, earlier: Counts) -> (Holding, Counts) {
        // The state first: a request that has left it has been counted by then.
        let state = self.state();
        let counts =
            [&self.calls, &self.busy_micros, &self.errors].map(|count| count.load(Relaxed));
        let used = self.touched.swap(false, Relaxed) || counts != earlier;
        let (slots, in_flight, closed) = (state.slots(), state.in_flight(), state.closed());
        (Holding { instance: self.id.clone(), slots, in_flight, used, closed, lent: false }, counts)
    }
}

/// The right to have one request in an instance. Dropping it frees the slot.
pub struct Slot {
    instance: Arc<Instance>,
    counted: bool,
    turn: Turn,
    /// The requests that had the slot when it was taken, this one among them.
    sharers: u32,
}

impl Slot {
    pub fn endpoint(&self) -> &Endpoint {
        &self.instance.endpoint
    }

    pub fn turn(&self) -> Turn {
        self.turn
    }

    /// The instance has given the call back, because one before it is slow.
    pub fn returned(&self) {
        self.instance.allowance.reset();
    }

    pub(crate) fn key(&self) -> u64 {
        self.instance.key
    }

    pub(crate) fn is_once(&self) -> bool {
        self.instance.once
    }

    /// Whether the instance takes any number of requests from this router.
    pub(crate) fn is_unlimited(&self) -> bool {
        self.instance.state().slots() == fissile_link::UNLIMITED
    }

    /// The calls that the instance has answered for this router.
    pub(crate) fn calls(&self) -> u64 {
        self.instance.calls.load(Relaxed)
    }

    /// Frees the slot after a call whose duration says something about the function.
    pub fn finish(mut self, mut busy: Duration, failed: bool) {
        let Instance { endpoint, allowance, target, .. } = &*self.instance;
        if endpoint.offer.as_ref().is_some_and(|offer| offer.in_turn) {
            allowance.record(self.turn, busy, || target.is_crowded());
        }
        if self.turn != Turn::Alone {
            // A batch is answered together, so its first call has taken as long as its last.
            busy /= self.sharers.max(self.instance.state().requests());
        }
        self.instance.calls.fetch_add(1, Relaxed);
        self.instance.busy_micros.fetch_add(busy.as_micros() as u64, Relaxed);
        if failed {
            self.instance.errors.fetch_add(1, Relaxed);
        }
        self.counted = true;
    }

    /// Sends nothing more to the instance, and has the executor retire it.
    pub fn close(&self, reason: Closed) {
        self.instance.update(|state| state.closed().is_none().then(|| state.closing(reason)));
        self.instance.target.alert();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let instance = &self.instance;
        if !self.counted {
            instance.touched.store(true, Relaxed);
        }
        let before = State(instance.state.fetch_sub(1, SeqCst));
        if before.in_flight() > before.slots() {
            // The slot was recalled, and the executor waits for it.
            instance.target.alert();
        } else {
            instance.target.serve_waiters();
        }
    }
}
