//! One watch, which takes itself up again after a time limit, a broken connection or a restart of
//! the API server. It ends only when the changes that it needs are gone.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{AsyncBufReadExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, from_status};
use super::record;
use crate::{Error, Event, EventKind, Events, Version};

/// The server is asked to end each stream after this long. One that lasts longer is dead, and
/// nothing else would tell: kube sends neither pings nor TCP keep-alives.
const LIFETIME: Duration = Duration::from_secs(35);
const OVERTIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_REFUSED: Duration = Duration::from_secs(3);

type Lines = BoxStream<'static, std::io::Result<String>>;

struct Watch {
    api: Api,
    url: String,
    namespace: Option<String>,
    version: Version,
    open: Option<(Lines, Instant)>,
}

pub(super) fn events(api: Api, url: String, namespace: Option<String>, version: Version) -> Events {
    let watch = Some(Watch { api, url, namespace, version, open: None });
    let events = stream::unfold(watch, |watch| async {
        let mut watch = watch?;
        let event = watch.next().await;
        let goes_on = event.is_ok();
        Some((event, goes_on.then_some(watch)))
    });
    events.boxed()
}

impl Watch {
    async fn next(&mut self) -> Result<Event, Error> {
        let mut complained = false;
        loop {
            match self.step().await {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => {}
                Err(Error::Expired) => return Err(Error::Expired),
                Err(Error::Refused(why))
                    if self.namespace.is_some() && self.api.is_ready().await =>
                {
                    self.namespace.iter().for_each(|it| self.api.note_refusal(it, &why));
                    self.open = None;
                    sleep(PAUSE_REFUSED).await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut complained, true) {
                        tracing::warn!("cannot watch {}: {error}; retrying", self.url);
                    }
                    self.open = None;
                    sleep(PAUSE).await;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Event>, Error> {
        let Some((lines, opened)) = &mut self.open else {
            let (url, version, seconds) = (&self.url, self.version, LIFETIME.as_secs());
            let options = format!("allowWatchBookmarks=true&timeoutSeconds={seconds}");
            let url = format!("{url}&watch=true&{options}&resourceVersion={version}");
            self.open = Some((self.api.stream(&url).await?.lines().boxed(), Instant::now()));
            return Ok(None);
        };
        let Ok(Some(line)) = timeout_at(*opened + LIFETIME + OVERTIME, lines.next()).await else {
            // A server that ends every stream at once must not be asked in a tight loop.
            sleep(PAUSE.saturating_sub(opened.elapsed())).await;
            self.open = None;
            return Ok(None);
        };
        let mut event: Value =
            serde_json::from_str(&line.map_err(|error| Error::Backend(error.into()))?)?;
        let object = event["object"].take();
        let text = |member: &str| object[member].as_str().unwrap_or_default();
        if event["type"] == "ERROR" {
            let code = object["code"].as_u64().unwrap_or(0);
            return Err(from_status(code, text("reason"), text("message")));
        }
        let version = object["metadata"]["resourceVersion"].as_str().and_then(|v| v.parse().ok());
        self.version = version.unwrap_or(self.version);
        let kind = match event["type"].as_str() {
            Some("ADDED") => EventKind::Added,
            Some("MODIFIED") => EventKind::Modified,
            Some("DELETED") => EventKind::Deleted,
            _ => return Ok(None),
        };
        Ok(Some(Event { kind, record: record(object)? }))
    }
}
