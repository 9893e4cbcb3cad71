//! Keeps up with a collection for good: lists, watches, resumes after a break, and lists again
//! when resuming is no longer possible.

use std::sync::Arc;
use std::time::Duration;

use fissile_store::{Error, EventKind, Events, Listing, Record, Source, Version};
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::{Backoff, vital};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// The most changes in one batch, but for the first.
const BATCH: usize = 4096;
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
    let follower =
        Follower { source, collection, state: State::Unlisted, backoff: BACKOFF, refused: None };
    stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) })
        .boxed()
}

/// Changes, each with its collection.
pub type Batch = Vec<(&'static str, Change)>;

/// Several collections, followed together.
#[derive(Default)]
pub struct Watches {
    required: Vec<BoxStream<'static, (&'static str, Change)>>,
    optional: Vec<BoxStream<'static, (&'static str, Change)>>,
}

impl Watches {
    /// The first batch waits for the listings of these, and has them in this order.
    pub fn require(mut self, source: Arc<dyn Source>, collections: &[&'static str]) -> Self {
        self.required.extend(collections.iter().map(|collection| labelled(&source, collection)));
        self
    }

    /// Nothing waits for these, which the cluster may not know.
    pub fn also(mut self, source: Arc<dyn Source>, collections: &[&'static str]) -> Self {
        self.optional.extend(collections.iter().map(|collection| labelled(&source, collection)));
        self
    }

    /// Never ends.
    pub fn start(self) -> BoxStream<'static, Batch> {
        let Self { mut required, optional } = self;
        let listed = async move {
            let listings = join_all(required.iter_mut().map(StreamExt::next)).await;
            let later = batches(stream::select_all(required.into_iter().chain(optional)), BATCH);
            stream::iter([listings.into_iter().flatten().collect()]).chain(later)
        };
        stream::once(listed).flatten().boxed()
    }

    /// Calls `observe` with each batch. Never returns.
    pub async fn run(self, mut observe: impl FnMut(Batch)) {
        let mut batches = self.start();
        while let Some(batch) = batches.next().await {
            observe(batch);
        }
    }
}

fn labelled(
    source: &Arc<dyn Source>,
    collection: &'static str,
) -> BoxStream<'static, (&'static str, Change)> {
    follow(source.clone(), collection).map(move |change| (collection, change)).boxed()
}

/// Gives all that has come while the caller was busy, up to `most` at once. A task of its own does
/// the reading, because a stream from the network has only one item ready at a time.
fn batches<T: Send + 'static>(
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
    backoff: Backoff,
    /// The namespaces that the last listing lacks, and when to ask for them again.
    refused: Option<(Vec<String>, Instant)>,
}

impl Follower {
    async fn next(&mut self) -> Change {
        loop {
            match self.step().await {
                Ok(Some(change)) => {
                    self.backoff.reset();
                    return change;
                }
                Ok(None) => {}
                Err(Error::Expired) => self.state = State::Unlisted,
                Err(error) => {
                    if self.backoff.is_fresh() {
                        tracing::warn!("cannot follow {}: {error}; retrying", self.collection);
                    }
                    if let State::Watching(version, _) = self.state {
                        self.state = State::Resuming(version);
                    }
                    self.backoff.wait().await;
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
