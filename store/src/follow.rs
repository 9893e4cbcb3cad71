//! Keeps up with a collection for good: lists, watches, resumes after a break, and lists again
//! when resuming is no longer possible.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::{Error, EventKind, Events, Listing, Record, Source, Version, vital};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often a namespace that was refused is asked for again.
const RETRY_REFUSED: Duration = Duration::from_secs(5);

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
    let (state, pause) = (State::Unlisted, FIRST_PAUSE);
    let follower = Follower { source, collection, state, pause, refused: None };
    stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) })
        .boxed()
}

/// Gives all that has come while the caller was busy, up to `most` at once. A task of its own does
/// the reading, because a stream from the network has only one item ready at a time.
pub fn batches<T: Send + 'static>(
    items: impl Stream<Item = T> + Send + 'static,
    most: usize,
) -> BoxStream<'static, Vec<T>> {
    let (sender, receiver) = tokio::sync::mpsc::channel(most);
    let mut reader = JoinSet::new();
    reader.spawn(vital::watched("the reader of changes", async move {
        let mut items = std::pin::pin!(items);
        while let Some(item) = items.next().await
            && sender.send(item).await.is_ok()
        {}
    }));
    let next = move |(mut receiver, reader): (tokio::sync::mpsc::Receiver<T>, _)| async move {
        let mut batch = Vec::new();
        (receiver.recv_many(&mut batch, most).await > 0).then_some((batch, (receiver, reader)))
    };
    stream::unfold((receiver, reader), next).boxed()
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
    /// The namespaces that the last listing lacks, and when to ask for them again.
    refused: Option<(Vec<String>, Instant)>,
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
                self.refused = (!listing.refused.is_empty())
                    .then(|| (listing.refused.clone(), Instant::now() + RETRY_REFUSED));
                Ok(Some(Change::Reset(listing)))
            }
            &mut State::Resuming(version) => {
                let events = self.source.watch(self.collection, version).await?;
                self.state = State::Watching(version, events);
                Ok(None)
            }
            State::Watching(version, events) => {
                let ended = || Error::Backend("the watch ended".into());
                let next = match &self.refused {
                    Some((_, due)) => timeout_at(*due, events.next()).await.ok(),
                    None => Some(events.next().await),
                };
                let Some(event) = next else { return self.ask_again().await };
                let event = event.ok_or_else(ended)??;
                *version = event.record.version;
                Ok(Some(match event.kind {
                    EventKind::Added | EventKind::Modified => Change::Put(event.record),
                    EventKind::Deleted => Change::Delete(event.record),
                }))
            }
        }
    }

    /// A watch would not tell what a namespace had before it was allowed, so all is listed anew.
    async fn ask_again(&mut self) -> Result<Option<Change>, Error> {
        let Some((namespaces, due)) = &mut self.refused else { return Ok(None) };
        for namespace in namespaces {
            if self.source.list(self.collection, Some(namespace)).await.is_ok() {
                return Err(Error::Expired);
            }
        }
        *due = Instant::now() + RETRY_REFUSED;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_trickles_in_while_the_caller_is_busy_makes_one_batch() {
        let (all_sent, busy) = tokio::sync::oneshot::channel::<()>();
        let trickle = stream::iter(0..100).then(|item| async move {
            tokio::task::yield_now().await;
            item
        });
        let end = stream::once(async { drop(all_sent) }).filter_map(|()| async { None });
        let mut batches = batches(trickle.chain(end), 4096);
        let _ = busy.await;
        assert_eq!(batches.next().await, Some((0..100).collect()));
    }
}
