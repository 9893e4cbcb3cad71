//! Copies an archive to a file, from wherever it is, and checks its SHA-256.

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fissile_model::Archive;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::{Error, root_cause};

/// The largest archive.
pub const MAX_SIZE: u64 = 1 << 30;
const READ_SIZE: usize = 256 * 1024;
const PATIENCE: Duration = Duration::from_secs(30);

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// Reads the install's own archives, where an id is the content's SHA-256.
#[async_trait]
pub trait Archives: Send + Sync + 'static {
    async fn read(&self, id: &str) -> io::Result<Chunks>;

    /// The archive's own file, where that is on this machine.
    fn file(&self, _id: &str) -> Option<PathBuf> {
        None
    }
}

/// Adds to them.
#[async_trait]
pub trait Uploads: Send + Sync + 'static {
    /// The archive is durable when this returns its id. An install without storage gives
    /// [`io::ErrorKind::Unsupported`]. In a cluster the archive then belongs to `namespace`, or
    /// without one to the first whose package names it.
    async fn write(&self, content: Chunks, namespace: Option<&str>) -> io::Result<String>;
}

pub fn chunks_of(file: tokio::fs::File) -> Chunks {
    ReaderStream::with_capacity(file, READ_SIZE).boxed()
}

/// A client that trusts the system's certificates. Reading them takes a while.
pub fn http_client() -> reqwest::ClientBuilder {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that Pingora links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().connect_timeout(PATIENCE)
}

/// A client for the install's own parts: no TLS, no proxy, and no connection left open.
pub fn plain_client() -> reqwest::ClientBuilder {
    http_client().tls_certs_only([]).no_proxy().pool_max_idle_per_host(0)
}

/// The SHA-256 of what a URL gives now.
pub async fn digest_of(url: &str) -> Result<String, Error> {
    pour(&printable(url), get(url).await, &mut tokio::io::sink()).await
}

/// Reads from where the file is, and leaves it at its start.
pub fn digest_of_file(file: &mut std::fs::File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; READ_SIZE]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    file.rewind()?;
    Ok(hex::encode(hasher.finalize()))
}

/// Fails if what arrived is not what the archive's checksum says.
pub async fn save(archive: &Archive, storage: &dyn Archives, to: &Path) -> Result<(), Error> {
    let (from, chunks) = match (&archive.literal.0, archive.storage_id()) {
        (_, Some(id)) => (format!("stored archive {id}"), storage.read(id).await),
        (literal, None) if literal.is_empty() => (printable(&archive.url), get(&archive.url).await),
        (literal, None) => ("the literal".into(), Ok(stream::iter([Ok(literal.clone())]).boxed())),
    };
    let found = pour(&from, chunks, &mut tokio::fs::File::create(to).await?).await?;
    match archive.digest() {
        Some(expected) if expected != found => Err(Error::Checksum { expected, found }),
        _ => Ok(()),
    }
}

/// Returns the SHA-256 of what went through.
async fn pour(
    from: &str,
    chunks: io::Result<Chunks>,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<String, Error> {
    let failed =
        |cause: io::Error| Error::Download { from: from.to_owned(), cause: root_cause(&cause) };
    let (mut chunks, mut hasher, mut size) = (chunks.map_err(failed)?, Sha256::new(), 0);
    while let Some(chunk) = chunks.try_next().await.map_err(failed)? {
        size += chunk.len() as u64;
        if size > MAX_SIZE {
            return Err(failed(io::Error::other("it is larger than 1 GiB")));
        }
        hasher.update(&chunk);
        to.write_all(&chunk).await?;
    }
    to.flush().await?;
    Ok(hex::encode(hasher.finalize()))
}

async fn get(url: &str) -> io::Result<Chunks> {
    get_with(http_client(), url).await
}

pub(crate) async fn get_with(client: reqwest::ClientBuilder, url: &str) -> io::Result<Chunks> {
    let client = client.read_timeout(PATIENCE).build().map_err(io::Error::other)?;
    let response = client.get(url).send().await.map_err(|error| {
        let kind =
            if error.is_connect() { io::ErrorKind::NotConnected } else { io::ErrorKind::Other };
        io::Error::new(kind, error.without_url())
    })?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the server answered {}", response.status())));
    }
    Ok(response.bytes_stream().map_err(io::Error::other).boxed())
}

/// A URL without its credentials and query, which may be secret.
fn printable(url: &str) -> String {
    let short = |url: reqwest::Url| format!("{}{}", url.origin().ascii_serialization(), url.path());
    url.parse().map_or_else(|_| "the package's URL".into(), short)
}
