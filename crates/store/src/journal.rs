//! The recent writes, in memory, from which watches read at their own pace.

use std::collections::VecDeque;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::{Error, Event, Events, Version};

/// A watch that falls further behind than either bound has to list again.
const MAX_EVENTS: usize = 4096;
const MAX_BYTES: usize = 8 << 20;

pub(crate) struct Journal(watch::Sender<Window>);

struct Window {
    /// The version before the first entry. Versions are consecutive from there.
    floor: Version,
    entries: VecDeque<(String, Event)>,
    bytes: usize,
}

impl Journal {
    pub(crate) fn starting_at(floor: Version) -> Self {
        Self(watch::Sender::new(Window { floor, entries: VecDeque::new(), bytes: 0 }))
    }

    pub(crate) fn append(&self, collection: &str, event: Event) {
        self.0.send_modify(|window| {
            window.bytes += event.record.json.len();
            window.entries.push_back((collection.to_owned(), event));
            while window.entries.len() > MAX_EVENTS || window.bytes > MAX_BYTES {
                let Some((_, oldest)) = window.entries.pop_front() else { break };
                window.bytes -= oldest.record.json.len();
                window.floor = oldest.record.version;
            }
        });
    }

    /// If the database is at another version than the last entry, another process has written what
    /// is not here. Every watch then expires.
    pub(crate) fn catch_up(&self, version: Version) {
        self.0.send_if_modified(|window| {
            let is_behind = window.floor + window.entries.len() as Version != version;
            if is_behind {
                *window = Window { floor: version, entries: VecDeque::new(), bytes: 0 };
            }
            is_behind
        });
    }

    pub(crate) fn watch(&self, collection: &str, since: Version) -> Result<Events, Error> {
        let window = self.0.subscribe();
        window.borrow().position(since)?;
        let reader = Reader { window, collection: collection.to_owned(), cursor: since };
        Ok(stream::try_unfold(reader, Reader::next).boxed())
    }
}

impl Window {
    /// The index of the entry that follows `version`.
    fn position(&self, version: Version) -> Result<usize, Error> {
        let index = version.checked_sub(self.floor).and_then(|n| usize::try_from(n).ok());
        index.filter(|&index| index <= self.entries.len()).ok_or(Error::Expired)
    }
}

struct Reader {
    window: watch::Receiver<Window>,
    collection: String,
    cursor: Version,
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Event, Self)>, Error> {
        loop {
            if let Some(event) = self.advance()? {
                return Ok(Some((event, self)));
            }
            if self.window.changed().await.is_err() {
                return Ok(None);
            }
        }
    }

    fn advance(&mut self) -> Result<Option<Event>, Error> {
        let window = self.window.borrow_and_update();
        for (collection, event) in window.entries.range(window.position(self.cursor)?..) {
            self.cursor = event.record.version;
            if *collection == self.collection {
                return Ok(Some(event.clone()));
            }
        }
        Ok(None)
    }
}
