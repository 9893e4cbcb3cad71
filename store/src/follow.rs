//! Keeps up with a collection for good: lists, watches, resumes after a break, and lists again
//! when resuming is no longer possible.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::{Error, EventKind, Events, Listing, Record, Source, Version};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The whole collection. What is not in it is gone.
    Reset(Listing),
    Put(Record),
    Delete(Record),
}

impl Change {
    pub fn version(&self) -> Version {
        match self {
            Self::Reset(listing) => listing.version,
            Self::Put(record) | Self::Delete(record) => record.version,
        }
    }
}

/// Starts with a [`Change::Reset`] and never ends.
pub fn follow(source: Arc<dyn Source>, collection: &'static str) -> BoxStream<'static, Change> {
    let follower = Follower { source, collection, state: State::Unlisted, pause: FIRST_PAUSE };
    stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) })
        .boxed()
}

enum State {
    Unlisted,
    Resuming(Version),
    Watching(Version, Events),
}

struct Follower {
    source: Arc<dyn Source>,
    collection: &'static str,
    state: State,
    pause: Duration,
}

impl Follower {
    async fn next(&mut self) -> Change {
        loop {
            match self.step().await {
                Ok(Some(change)) => {
                    self.pause = FIRST_PAUSE;
                    return change;
                }
                Ok(None) => {}
                Err(Error::Expired) => self.state = State::Unlisted,
                Err(error) => {
                    if self.pause == FIRST_PAUSE {
                        tracing::warn!("cannot follow {}: {error}; retrying", self.collection);
                    }
                    if let State::Watching(version, _) = self.state {
                        self.state = State::Resuming(version);
                    }
                    tokio::time::sleep(self.pause).await;
                    self.pause = LONGEST_PAUSE.min(self.pause * 2);
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Change>, Error> {
        match &mut self.state {
            State::Unlisted => {
                let listing = self.source.list(self.collection, None).await?;
                self.state = State::Resuming(listing.version);
                Ok(Some(Change::Reset(listing)))
            }
            &mut State::Resuming(version) => {
                let events = self.source.watch(self.collection, version).await?;
                self.state = State::Watching(version, events);
                Ok(None)
            }
            State::Watching(version, events) => {
                let ended = || Error::Backend("the watch ended".into());
                let event = events.next().await.ok_or_else(ended)??;
                *version = event.record.version;
                Ok(Some(match event.kind {
                    EventKind::Added | EventKind::Modified => Change::Put(event.record),
                    EventKind::Deleted => Change::Delete(event.record),
                }))
            }
        }
    }
}
