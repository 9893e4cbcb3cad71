//! Archives in an S3 bucket.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use fissile_fetcher::Chunks;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetOptions, GetRange, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, RetryConfig,
};
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use super::{BlobStore, Stored};

/// The least that S3 takes. One part is in memory at a time.
const PART_SIZE: usize = 5 << 20;
/// For one request, a download's body included. The library's 30 s would cut large ones.
const REQUEST_LIMIT: &str = "10m";
/// For an answer to begin, and between its pieces.
const SILENCE_LIMIT: &str = "60s";
/// Someone is waiting, so an outage is reported soon.
const RETRYING: Duration = Duration::from_secs(10);

/// A download that is silent this long is asked for again, from where it had come to.
const STALL: Duration = Duration::from_secs(10);
/// In a row, with nothing gained.
const MOST_RESUMPTIONS: u32 = 5;

pub(super) struct Bucket {
    s3: AmazonS3,
    prefix: Path,
}

impl Bucket {
    pub fn open(bucket: &str, prefix: &str) -> io::Result<Self> {
        // This chooses the TLS provider for the library's client too.
        drop(fissile_fetcher::http_client());
        let builder = AmazonS3Builder::from_env();
        let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
        let is_plain =
            |key| builder.get_config_value(key).is_some_and(|url| url.starts_with("http:"));
        let plain = endpoints.iter().any(is_plain);
        let s3 = builder
            .with_bucket_name(bucket)
            .with_allow_http(plain)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_LIMIT)
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), SILENCE_LIMIT)
            // Archives are deleted one by one, and not every provider has the call for many.
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { retry_timeout: RETRYING, ..RetryConfig::default() })
            .build()?;
        Ok(Self { s3, prefix: prefix.into() })
    }

    fn path(&self, id: &str) -> Path {
        self.prefix.clone().join(id)
    }
}

#[async_trait]
impl BlobStore for Bucket {
    async fn put(&self, id: &str, draft: TempPath) -> io::Result<()> {
        let (mut file, path) = (File::open(&draft).await?, self.path(id));
        if file.metadata().await?.len() <= PART_SIZE as u64 {
            let whole = next_part(&mut file, &mut BytesMut::new()).await?;
            return self.s3.put(&path, whole.into()).await.map(drop).map_err(io::Error::other);
        }
        let upload = self.s3.put_multipart(&path).await.map_err(io::Error::other)?;
        // In a task of its own, so that a caller who leaves cannot leave parts behind.
        tokio::spawn(put_parts(upload, file)).await?
    }

    async fn get(&self, id: &str) -> io::Result<Chunks> {
        let (s3, path) = (self.s3.clone(), self.path(id));
        let first = s3.get(&path).await?;
        let download =
            Download { s3, path, done: 0, size: first.meta.size, body: Some(first.into_stream()) };
        let chunks = stream::try_unfold(download, async |mut download| {
            Ok(download.next().await?.map(|chunk| (chunk, download)))
        });
        Ok(chunks.boxed())
    }

    async fn find(&self, id: &str) -> io::Result<Stored> {
        Ok(stored(self.s3.head(&self.path(id)).await?))
    }

    async fn list(&self) -> io::Result<Vec<Stored>> {
        let found = self.s3.list_with_delimiter(Some(&self.prefix)).await;
        Ok(found.map_err(io::Error::other)?.objects.into_iter().map(stored).collect())
    }

    async fn delete(&self, id: &str) -> io::Result<()> {
        Ok(self.s3.delete(&self.path(id)).await?)
    }
}

/// An archive never changes, so its parts may come from several requests.
struct Download {
    s3: AmazonS3,
    path: Path,
    done: u64,
    size: u64,
    /// `None` after it broke off.
    body: Option<stream::BoxStream<'static, object_store::Result<Bytes>>>,
}

impl Download {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let mut resumptions = 0;
        while self.done < self.size {
            match tokio::time::timeout(STALL, self.read()).await.map_err(io::Error::from).flatten()
            {
                Ok(chunk) => {
                    self.done += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Err(error) if resumptions == MOST_RESUMPTIONS => return Err(error),
                Err(_) => resumptions += 1,
            }
        }
        Ok(None)
    }

    async fn read(&mut self) -> io::Result<Bytes> {
        let rest = GetOptions { range: Some(GetRange::Offset(self.done)), ..GetOptions::default() };
        let mut body = match self.body.take() {
            Some(body) => body,
            None => self.s3.get_opts(&self.path, rest).await?.into_stream(),
        };
        let chunk = body.try_next().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        self.body = Some(body);
        Ok(chunk)
    }
}

async fn put_parts(mut upload: Box<dyn MultipartUpload>, mut file: File) -> io::Result<()> {
    let outcome = async {
        let mut buffer = BytesMut::new();
        loop {
            let part = next_part(&mut file, &mut buffer).await?;
            if part.is_empty() {
                return upload.complete().await.map(drop).map_err(io::Error::other);
            }
            upload.put_part(part.into()).await.map_err(io::Error::other)?;
        }
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        let _ = upload.abort().await;
    }
    outcome
}

/// The buffer's memory is used again once the previous part has been dropped.
async fn next_part(file: &mut File, buffer: &mut BytesMut) -> io::Result<Bytes> {
    buffer.reserve(PART_SIZE);
    let mut part = file.take(PART_SIZE as u64);
    while part.read_buf(buffer).await? > 0 {}
    Ok(buffer.split().freeze())
}

fn stored(object: ObjectMeta) -> Stored {
    let id = object.location.filename().unwrap_or_default().into();
    Stored { id, size: object.size, written: object.last_modified.into() }
}
