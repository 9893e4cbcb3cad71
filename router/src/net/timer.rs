//! One timer for all of a connection's deadlines.
//!
//! Each request moves the deadline later. The timer is left where it is, and set again only when
//! it rings too early, so a busy connection touches the runtime's timers about once a minute.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::time::{Sleep, sleep_until};

#[derive(Default)]
pub(crate) struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    /// When it rings, if it knows whom to wake.
    armed: Option<Instant>,
}

impl Timer {
    /// It must always be polled by the same task.
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep_until(deadline.into())));
        if self.armed.is_some_and(|armed| armed <= deadline) && !sleep.is_elapsed() {
            return Poll::Pending;
        }
        sleep.as_mut().reset(deadline.into());
        // Out of its budget, a sleep would not register, and the next poll would not know.
        let rang = std::pin::pin!(tokio::task::unconstrained(sleep.as_mut())).poll(cx);
        self.armed = rang.is_pending().then_some(deadline);
        rang
    }
}
