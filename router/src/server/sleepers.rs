//! Wakes all of a thread's connections, so that those which wait for their peers see that the router
//! drains. A request pays nothing for it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use slab::Slab;

thread_local! {
    static WAKERS: RefCell<Slab<Waker>> = const { RefCell::new(Slab::new()) };
}

/// Its task is among them until this is dropped.
pub(super) struct Sleeper(usize);

impl Sleeper {
    pub fn enter() -> impl Future<Output = Self> {
        poll_fn(|cx| {
            Poll::Ready(Self(WAKERS.with_borrow_mut(|all| all.insert(cx.waker().clone()))))
        })
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = WAKERS.try_with(|all| all.borrow_mut().try_remove(self.0));
    }
}

pub(super) fn wake_all() {
    WAKERS.with_borrow(|all| all.iter().for_each(|(_, waker)| waker.wake_by_ref()));
}
