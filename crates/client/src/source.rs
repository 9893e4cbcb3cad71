//! The client as the store of a router that runs on its own.

use async_trait::async_trait;
use fissile_model::{Resource, each_kind};
use fissile_store::{Event, EventKind, Events, Listing, Record, Source, Version};
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use serde_json::value::RawValue;

use super::{Client, Error, PATIENCE};
use fissile_model::api::VERSION_HEADER;
use fissile_model::api::{WatchEvent, WatchEventType};

impl Client {
    fn collection(&self, plural: &str) -> Result<RequestBuilder, fissile_store::Error> {
        let kind = each_kind!(R => R::KIND).into_iter().find(|kind| kind.plural == plural);
        Ok(self.request(Method::GET, kind.ok_or(fissile_store::Error::NotFound)?.route, &[]))
    }
}

impl From<Error> for fissile_store::Error {
    fn from(error: Error) -> Self {
        if error.has_reason("Expired") { Self::Expired } else { Self::Backend(error.into()) }
    }
}

/// The collections that a router follows.
#[async_trait]
impl Source for Client {
    async fn list(
        &self,
        collection: &str,
        namespace: Option<&str>,
    ) -> Result<Listing, fissile_store::Error> {
        let response = self
            .send(self.collection(collection)?.query(&[("namespace", namespace)]).timeout(PATIENCE))
            .await?;
        let version = response
            .headers()
            .get(VERSION_HEADER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let version = version.ok_or_else(|| self.unexpected("a list has no version"))?;
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        let objects: Vec<&RawValue> = serde_json::from_slice(&body)?;
        Ok(Listing {
            refused: Vec::new(),
            version,
            records: objects
                .iter()
                .map(|object| Record::from_json(object.get()))
                .collect::<Result<_, _>>()?,
        })
    }

    async fn watch(
        &self,
        collection: &str,
        since: Version,
    ) -> Result<Events, fissile_store::Error> {
        let request =
            self.collection(collection)?.query(&[("watch", 1), ("resourceVersion", since)]);
        let events = self.lines(request).await?.map(|event| {
            let WatchEvent { r#type, object } = event?;
            let kind = match r#type {
                WatchEventType::Added => EventKind::Added,
                WatchEventType::Modified => EventKind::Modified,
                WatchEventType::Deleted => EventKind::Deleted,
                WatchEventType::Error => {
                    return Err(Error::Api(serde_json::from_str(object.get())?).into());
                }
            };
            Ok(Event { kind, record: Record::from_json(object.get())? })
        });
        Ok(events.boxed())
    }
}
