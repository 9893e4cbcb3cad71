//! A collection's changes as a stream of JSON lines.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use fissile_model::api::{HEARTBEAT, WatchEvent, WatchEventType};
use fissile_store::{Error, Event, EventKind, Record, Store, Version};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{ApiError, LINES};

pub(super) async fn respond(
    store: &dyn Store,
    collection: &'static str,
    namespace: Option<String>,
    since: Option<Version>,
    show: impl Fn(Record) -> Option<Record> + Send + 'static,
) -> Result<Response, Error> {
    let (existing, since) = match since {
        Some(version) => (Vec::new(), version),
        None => store
            .list(collection, namespace.as_deref())
            .await
            .map(|listing| (listing.records, listing.version))?,
    };
    let existing =
        stream::iter(existing).map(|record| Ok(Event { kind: EventKind::Added, record }));
    let events = existing.chain(store.watch(collection, since).await?).filter_map(move |event| {
        let is_wanted =
            |it: &Record| namespace.as_ref().is_none_or(|wanted| *wanted == it.namespace);
        let shown =
            |Event { kind, record }| Some(Event { kind, record: show(record).filter(is_wanted)? });
        std::future::ready(event.map(shown).transpose().and_then(|it| encode(collection, it).ok()))
    });
    Ok(lines(events))
}

fn encode(collection: &str, event: Result<Event, Error>) -> serde_json::Result<WatchEvent> {
    let (r#type, json) = match event {
        Ok(Event { kind: EventKind::Added, record }) => {
            (WatchEventType::Added, record.json.to_string())
        }
        Ok(Event { kind: EventKind::Modified, record }) => {
            (WatchEventType::Modified, record.json.to_string())
        }
        Ok(Event { kind: EventKind::Deleted, record }) => {
            (WatchEventType::Deleted, record.json.to_string())
        }
        Err(error) => {
            (WatchEventType::Error, serde_json::to_string(&ApiError::store(collection, error).0)?)
        }
    };
    Ok(WatchEvent { r#type, object: RawValue::from_string(json)? })
}

pub(super) fn lines(
    values: impl Stream<Item = impl Serialize + 'static> + Send + 'static,
) -> Response {
    let lines = stream::unfold(values.boxed(), async |mut values| {
        let line = match tokio::time::timeout(HEARTBEAT, values.next()).await {
            Ok(value) => serde_json::to_string(&value?).ok()?,
            Err(_) => String::new(),
        };
        Some((Ok::<_, Infallible>(line + "\n"), values))
    });
    ([(header::CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response()
}
