//! Keeps uploads that stall from taking a function's slots, and so from starting its instances.
//!
//! A body that is too large to wait for is passed on as it comes, and holds a slot meanwhile. Nothing
//! tells beforehand whether it will stall. So only a few such requests wait for a slot at a time, and
//! none begins to while a few of its client's are stalled.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An upload is stalled when its client has sent nothing for this long.
pub(crate) const STALL: Duration = Duration::from_millis(250);
/// Before a client's uploads may start further instances, a shorter silence counts. Many that stall
/// at once would otherwise have theirs before the first was known for stalled.
const DOUBT: Duration = Duration::from_millis(25);
const MOST_QUEUED: usize = 4;
const MOST_STALLED_OF_A_CLIENT: usize = 4;
const MOST_STALLED: usize = 32;
const RECHECK: Duration = Duration::from_millis(100);

/// One function's.
pub(crate) struct Uploads {
    unfinished: Mutex<Vec<Weak<Upload>>>,
    permits: Semaphore,
}

/// A request whose body has not all come.
pub(crate) struct Upload {
    client: Option<IpAddr>,
    /// Since when it has held a slot and waited for its client, if it does.
    silent: Mutex<Option<Instant>>,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { unfinished: Mutex::default(), permits: Semaphore::new(MOST_QUEUED) }
    }
}

impl Uploads {
    pub fn begin(&self, client: Option<IpAddr>) -> Arc<Upload> {
        let upload = Arc::new(Upload { client, silent: Mutex::default() });
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|other| other.strong_count() > 0);
        unfinished.push(Arc::downgrade(&upload));
        upload
    }

    pub fn len(&self) -> usize {
        self.unfinished.lock().len()
    }

    pub fn admits(&self, upload: &Upload, now: Instant) -> bool {
        self.has_room(upload, STALL, now)
    }

    fn has_room(&self, upload: &Upload, own_silence: Duration, now: Instant) -> bool {
        let (mut all, mut own) = (0, 0);
        for other in self.unfinished.lock().iter().filter_map(Weak::upgrade) {
            let Some(since) = *other.silent.lock() else { continue };
            all += usize::from(now >= since + STALL);
            own += usize::from(other.client == upload.client && now >= since + own_silence);
        }
        all < MOST_STALLED && own < MOST_STALLED_OF_A_CLIENT
    }

    /// The right to wait in the function's queue.
    pub async fn permit(&self, upload: &Upload) -> Option<SemaphorePermit<'_>> {
        loop {
            let permit = self.permits.acquire().await.ok();
            if self.has_room(upload, DOUBT, Instant::now()) {
                return permit;
            }
            drop(permit);
            tokio::time::sleep(RECHECK).await;
        }
    }
}

impl Upload {
    pub fn set_silent(&self, since: Option<Instant>) {
        *self.silent.lock() = since;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_stalled_uploads_keep_out_its_own_first_and_everyones_only_when_many() {
        let (uploads, now) = (Uploads::default(), Instant::now());
        let of = |client: u8| uploads.begin(Some([10, 0, 0, client].into()));
        let stalled = |client| {
            let upload = of(client);
            upload.set_silent(Some(now));
            upload
        };
        let mut held: Vec<_> = (0..4).map(|_| stalled(1)).collect();
        assert!(uploads.admits(&of(1), now));
        assert_eq!([1, 2].map(|client| uploads.admits(&of(client), now + STALL)), [false, true]);
        held.extend((10..38).map(stalled));
        assert!(!uploads.admits(&of(2), now + STALL));
        held.remove(0);
        assert!(uploads.admits(&of(1), now + STALL));
    }
}
