//! The calls about the volumes of one machine.

use std::io::Write;

use fissile_model::api::VOLUMES;
use fissile_model::{ObjectName, StoredVolume};
use reqwest::{Method, RequestBuilder};

use super::{Client, Error};

impl Client {
    fn about_volume(&self, method: Method, volume: &ObjectName) -> RequestBuilder {
        self.request(method, VOLUMES, &[&volume.name]).query(&[("namespace", &volume.namespace)])
    }

    /// A server from before volumes has none.
    pub async fn volumes(&self) -> Result<Vec<StoredVolume>, Error> {
        match self.fetch(self.request(Method::GET, VOLUMES, &[])).await {
            Err(error) if error.has_reason("NotFound") => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    /// Writes it as a tar.
    pub async fn download_volume(
        &self,
        volume: &ObjectName,
        to: &mut impl Write,
    ) -> Result<(), Error> {
        let mut response = self.send(self.about_volume(Method::GET, volume)).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            to.write_all(&chunk)
                .map_err(|error| Error::Other(format!("cannot save volume {volume}: {error}")))?;
        }
        Ok(())
    }

    pub async fn upload_volume(
        &self,
        volume: &ObjectName,
        tar: std::fs::File,
    ) -> Result<(), Error> {
        let body = reqwest::Body::wrap_stream(fissile_fetcher::chunks_of(tar.into()));
        self.send(self.about_volume(Method::POST, volume).body(body)).await.map(drop)
    }

    pub async fn delete_volume(&self, volume: &ObjectName) -> Result<(), Error> {
        self.send(self.about_volume(Method::DELETE, volume)).await.map(drop)
    }
}
