//! The calls about archives, and the client as a fetcher's storage.

use std::io;

use async_trait::async_trait;
use fissile_fetcher::{Archives, Chunks, Uploads};
use fissile_model::Archive;
use fissile_model::report::Collected;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;

use super::{Client, Error, PATIENCE};
use fissile_model::api::Collection;
use fissile_model::api::{ARCHIVES, GARBAGE};

impl Client {
    pub async fn upload(
        &self,
        content: impl Into<reqwest::Body>,
        namespace: Option<&str>,
    ) -> Result<Archive, Error> {
        let request = self.request(Method::POST, ARCHIVES, &[]).query(&[("namespace", namespace)]);
        self.parse(self.send(request.body(content)).await?).await
    }

    pub async fn archives(&self) -> Result<Vec<String>, Error> {
        self.archives_of(None).await
    }

    pub async fn archives_of(&self, namespace: Option<&str>) -> Result<Vec<String>, Error> {
        self.fetch(self.request(Method::GET, ARCHIVES, &[]).query(&[("namespace", namespace)]))
            .await
    }

    pub async fn collect(&self, collection: &Collection) -> Result<Collected, Error> {
        let request = (self.request(Method::POST, GARBAGE, &[]))
            .query(&[("packages", collection.packages), ("dryRun", collection.dry_run)])
            .query(&[("namespace", &collection.namespace)])
            .query(&[("grace", collection.grace.map(|grace| grace.as_secs()))]);
        self.parse(self.send(request).await?).await
    }

    pub async fn delete_archive(&self, id: &str) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, ARCHIVES, &[id]).timeout(PATIENCE)).await.map(drop)
    }
}

#[async_trait]
impl Archives for Client {
    async fn read(&self, id: &str) -> io::Result<Chunks> {
        let response = self
            .send(self.request(Method::GET, ARCHIVES, &[id]))
            .await
            .map_err(io::Error::other)?;
        Ok(response.bytes_stream().map_err(io::Error::other).boxed())
    }
}

#[async_trait]
impl Uploads for Client {
    async fn write(&self, content: Chunks, namespace: Option<&str>) -> io::Result<String> {
        let uploading = tokio::time::timeout(
            PATIENCE,
            self.upload(reqwest::Body::wrap_stream(content), namespace),
        );
        let archive = uploading.await?.map_err(|error| match error.has_reason("NoStorage") {
            true => io::Error::new(io::ErrorKind::Unsupported, error),
            false => io::Error::other(error),
        })?;
        archive.digest().ok_or_else(|| io::Error::other(self.unexpected("an archive has no id")))
    }
}
