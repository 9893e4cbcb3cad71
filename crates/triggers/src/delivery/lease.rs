//! The hold that a consumer has on a message while it works on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settlement {
    /// It is never given out again.
    Done,
    /// It has failed so many attempts, and is given out again after the pause.
    Later(u32, Duration),
    /// It is given out again at once.
    Release,
}

/// A lease that is dropped, or whose settlement is lost, lapses, and the message comes again.
#[async_trait]
pub trait Lease: Send + Sync {
    /// How long it lasts unless it is extended.
    fn term(&self) -> Duration {
        Duration::MAX
    }

    async fn extend(&self) {}

    async fn settle(self: Box<Self>, settlement: Settlement);
}

/// For how long a message is ours to work on, where its broker sets a time.
pub(crate) struct Hold {
    /// The broker then drops it, whoever holds it.
    pub expiry: Option<Instant>,
    /// The broker then gives it to others. An extension moves it.
    pub lapse: Mutex<Instant>,
}

impl Hold {
    pub fn expires_within(&self, time: Duration) -> bool {
        self.expiry.is_some_and(|expiry| Instant::now() + time >= expiry)
    }

    pub fn has_lapsed(&self) -> bool {
        Instant::now() >= *self.lapse.lock()
    }
}

/// Extends the lease while the work goes on, and settles it as the work says.
pub(crate) async fn under(lease: Box<dyn Lease>, work: impl Future<Output = Settlement>) {
    let done = Notify::new();
    let working = async {
        let settlement = work.await;
        done.notify_one();
        settlement
    };
    // An extension is never cut short: it may change the receipt that the settlement needs.
    let extending = async {
        while tokio::time::timeout(lease.term() / 3, done.notified()).await.is_err() {
            lease.extend().await;
        }
    };
    let (settlement, ()) = tokio::join!(working, extending);
    lease.settle(settlement).await;
}

/// Waits for `least` places, and takes what else is free, up to `most`.
pub(crate) async fn room(
    places: &Arc<Semaphore>,
    least: usize,
    most: usize,
) -> OwnedSemaphorePermit {
    let Ok(mut taken) = places.clone().acquire_many_owned(least as u32).await else {
        // None of these semaphores is ever closed.
        return std::future::pending().await;
    };
    let more = places.available_permits().min(most.saturating_sub(least));
    if let Ok(more) = places.clone().try_acquire_many_owned(more as u32) {
        taken.merge(more);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Slow(Arc<Mutex<Vec<&'static str>>>);

    #[async_trait]
    impl Lease for Slow {
        fn term(&self) -> Duration {
            Duration::from_secs(30)
        }

        async fn extend(&self) {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.0.lock().push("extended");
        }

        async fn settle(self: Box<Self>, _: Settlement) {
            self.0.lock().push("settled");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_extension_in_progress_ends_before_the_settlement() {
        let log = Arc::new(Mutex::new(Vec::new()));
        let work = async {
            tokio::time::sleep(Duration::from_secs(27)).await;
            Settlement::Done
        };
        under(Box::new(Slow(log.clone())), work).await;
        assert_eq!(*log.lock(), ["extended", "extended", "settled"]);
    }
}
