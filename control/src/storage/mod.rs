//! Archive storage. An archive's id is its SHA-256, so equal ones are kept once, and one is either
//! whole or absent.

mod bucket;
mod collect;
mod disk;
mod owners;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bucket::Bucket;
pub use collect::{Collector, digests};
use disk::Disk;
use fissile_fetcher::{Archives, Chunks, MAX_SIZE, Uploads};
use fissile_model::is_sha256;
use fissile_store::Store;
use futures_util::TryStreamExt;
use futures_util::future::OptionFuture;
use owners::Owners;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::sync::{RwLock, RwLockReadGuard, watch};

/// An upload that sends nothing for this long has broken off.
const SILENCE: Duration = Duration::from_secs(60);

/// Where an install keeps archives.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Disk,
    /// The endpoint and the credentials come from the `AWS_*` variables.
    S3 {
        bucket: String,
        prefix: String,
    },
    Nowhere,
}

impl std::str::FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_s3 =
            text.strip_prefix("s3://").map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        match (text, in_s3) {
            ("disk", _) => Ok(Self::Disk),
            ("none", _) => Ok(Self::Nowhere),
            (_, Some((bucket, prefix))) if !bucket.is_empty() => {
                Ok(Self::S3 { bucket: bucket.into(), prefix: prefix.into() })
            }
            _ => Err("it must be disk, none, or s3://BUCKET with an optional /PREFIX"),
        }
    }
}

pub struct Stored {
    pub id: String,
    pub size: u64,
    /// When it was last uploaded.
    pub written: SystemTime,
}

/// Holds whole archives under their ids.
#[async_trait]
trait BlobStore: Send + Sync {
    /// It is durable when this returns.
    async fn put(&self, id: &str, file: TempPath) -> io::Result<()>;

    async fn get(&self, id: &str) -> io::Result<Chunks>;

    fn file(&self, _id: &str) -> Option<PathBuf> {
        None
    }

    async fn find(&self, id: &str) -> io::Result<Stored>;

    /// It may include what is not an archive.
    async fn list(&self) -> io::Result<Vec<Stored>>;

    async fn delete(&self, id: &str) -> io::Result<()>;
}

pub struct Storage {
    place: Location,
    blobs: Option<Arc<dyn BlobStore>>,
    /// Set in a cluster.
    owners: Option<Owners>,
    incoming: PathBuf,
    /// Shared by whoever makes an archive needed, and exclusive for whoever decides to delete one.
    gate: RwLock<()>,
    /// The archives that are being deleted. Only who asks for one of them waits for that.
    deleting: watch::Sender<HashSet<String>>,
    /// When each upload in progress began.
    uploads: Mutex<Vec<Arc<SystemTime>>>,
    /// When an archive was last uploaded, or left behind by a package that changed.
    touched: Mutex<HashMap<String, SystemTime>>,
    /// On one machine, which has no record of owners: an empty file `DIGEST.NAMESPACE` for each upload
    /// of a named token.
    given: PathBuf,
}

/// An upload that is in progress. Nothing that was fresh when it began is collected meanwhile.
pub struct Upload<'a>(&'a Storage, Arc<SystemTime>);

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        self.0.uploads.lock().retain(|began| !Arc::ptr_eq(began, &self.1));
    }
}

/// An archive that has been found unused, until it is deleted or this is dropped.
struct Deletion<'a>(&'a Storage, String);

impl Deletion<'_> {
    async fn carry_out(self) -> io::Result<()> {
        self.0.blobs()?.delete(&self.1).await?;
        for (id, to) in self.0.given().filter(|(id, _)| *id == self.1) {
            std::fs::remove_file(self.0.given.join(format!("{id}.{to}")))?;
        }
        OptionFuture::from(self.0.owners.as_ref().map(|it| it.forget(&self.1)))
            .await
            .unwrap_or(Ok(()))
    }
}

impl Drop for Deletion<'_> {
    fn drop(&mut self) {
        self.0.deleting.send_modify(|all| drop(all.take(&self.1)));
    }
}

impl Storage {
    /// `folder` holds uploads in progress, and on a disk the archives. With a cluster's store,
    /// archives belong to namespaces.
    pub fn open(
        place: Location,
        folder: PathBuf,
        cluster: Option<Arc<dyn Store>>,
    ) -> io::Result<Self> {
        let incoming = folder.join("incoming");
        std::fs::create_dir_all(&incoming)?;
        let open = |part: &str| -> io::Result<Option<Box<dyn BlobStore>>> {
            Ok(match &place {
                Location::Disk => {
                    std::fs::create_dir_all(folder.join(part))?;
                    Some(Box::new(Disk(folder.join(part))))
                }
                Location::S3 { bucket, prefix } => {
                    Some(Box::new(Bucket::open(bucket, &format!("{prefix}/{part}"))?))
                }
                Location::Nowhere => None,
            })
        };
        let (blobs, mut owners) = (open("")?.map(Arc::from), None);
        if let Some((store, archives)) = cluster.zip(blobs.clone()) {
            let (scratch, table) = (incoming.clone(), Default::default());
            owners = open("owners")?.map(|blobs| Owners { blobs, archives, store, scratch, table });
        }
        let ((gate, deleting, uploads, touched), given) =
            (Default::default(), folder.join("given"));
        Ok(Self { place, blobs, owners, incoming, gate, deleting, uploads, touched, given })
    }

    /// Removes the uploads that an earlier run did not finish. `is_alone`: no other process has any in progress.
    pub fn clear_incoming(&self, is_alone: bool) {
        for entry in std::fs::read_dir(&self.incoming).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if is_alone || age().is_some_and(|age| age > 10 * SILENCE) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    pub fn place(&self) -> &Location {
        &self.place
    }

    pub fn is_absent(&self) -> bool {
        self.blobs.is_none()
    }

    pub fn incoming(&self) -> &Path {
        &self.incoming
    }

    fn blobs(&self) -> io::Result<&dyn BlobStore> {
        let message = "this install has no archive storage, so code is limited to 256 KiB";
        self.blobs.as_deref().ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, message))
    }

    fn shelf_of(&self, id: &str) -> io::Result<&dyn BlobStore> {
        if is_sha256(id) { self.blobs() } else { Err(io::ErrorKind::NotFound.into()) }
    }

    pub async fn size(&self, id: &str) -> io::Result<u64> {
        self.await_deletion(id).await;
        Ok(self.shelf_of(id)?.find(id).await?.size)
    }

    /// Lets a namespace use an archive or, for `None`, the next that names it.
    pub async fn give(&self, id: &str, namespace: Option<&str>) -> io::Result<()> {
        let Some(owners) = &self.owners else { return Ok(()) };
        owners.give(id, namespace).await
    }

    /// The same for a named token's upload, which is recorded on one machine too.
    pub(crate) async fn give_for_token(&self, id: &str, namespace: &str) -> io::Result<()> {
        if self.owners.is_none() {
            std::fs::create_dir_all(&self.given)?;
            File::create(self.given.join(format!("{id}.{namespace}"))).await?;
        }
        self.give(id, Some(namespace)).await
    }

    fn given(&self) -> impl Iterator<Item = (String, String)> {
        let names = std::fs::read_dir(&self.given).into_iter().flatten().flatten();
        names.filter_map(|it| {
            it.file_name().to_str()?.split_once('.').map(|(id, to)| (id.into(), to.into()))
        })
    }

    pub(crate) async fn given_to(&self, namespace: &str) -> io::Result<Vec<String>> {
        if let Some(owners) = &self.owners {
            return owners.archives_of(namespace).await;
        }
        Ok(self.given().filter(|(_, to)| to == namespace).map(|(id, _)| id).collect())
    }

    /// Whether the record has it that an archive is a namespace's. Unlike the others, any replica may ask.
    pub(crate) async fn is_recorded(&self, id: &str, namespace: &str) -> bool {
        let owners = self
            .owners
            .as_ref()
            .filter(|_| is_sha256(id) && fissile_model::validate::is_label(namespace));
        OptionFuture::from(owners.map(|it| it.is_recorded(id, namespace))).await.unwrap_or(false)
    }

    /// Whether a namespace may use an archive that exists.
    pub async fn claim(&self, id: &str, namespace: &str) -> io::Result<bool> {
        let Some(owners) = &self.owners else { return Ok(true) };
        owners.claim(id, namespace).await
    }

    async fn await_deletion(&self, id: &str) {
        let _ = self.deleting.subscribe().wait_for(|all| !all.contains(id)).await;
    }

    /// Call it with the gate held alone. `None` if another deletion has the archive.
    fn begin_deletion(&self, id: &str) -> Option<Deletion<'_>> {
        let is_new = self.deleting.send_if_modified(|all| all.insert(id.into()));
        is_new.then(|| Deletion(self, id.into()))
    }

    pub async fn list(&self) -> io::Result<Vec<Stored>> {
        let Some(blobs) = &self.blobs else { return Ok(Vec::new()) };
        let mut all = blobs.list().await?;
        all.retain(|stored| is_sha256(&stored.id));
        all.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }

    /// The ids of those that belong to a namespace, or of all.
    pub(crate) async fn ids(&self, namespace: Option<&str>) -> io::Result<Vec<String>> {
        let mut ids = Vec::new();
        for Stored { id, .. } in self.list().await? {
            match self.owners.as_ref().zip(namespace) {
                Some((owners, namespace)) if !owners.has(&id, namespace).await? => {}
                _ => ids.push(id),
            }
        }
        Ok(ids)
    }

    /// No deletion begins while this is held. Hold it from finding that an archive is there
    /// until the object that needs it is stored.
    pub async fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.gate.read().await
    }

    /// Keeps out all who would [hold](Self::hold) it.
    pub async fn hold_alone(&self) -> tokio::sync::RwLockWriteGuard<'_, ()> {
        self.gate.write().await
    }

    pub fn begin_upload(&self) -> Upload<'_> {
        let began = Arc::new(SystemTime::now());
        self.uploads.lock().push(began.clone());
        Upload(self, began)
    }

    fn touch(&self, id: String) {
        self.touched.lock().insert(id, SystemTime::now());
    }
}

#[async_trait]
impl Archives for Storage {
    async fn read(&self, id: &str) -> io::Result<Chunks> {
        self.shelf_of(id)?.get(id).await
    }

    fn file(&self, id: &str) -> Option<PathBuf> {
        self.shelf_of(id).ok()?.file(id)
    }
}

#[async_trait]
impl Uploads for Storage {
    /// The id is known only at the end, so the content goes to a local file first.
    async fn write(&self, content: Chunks, namespace: Option<&str>) -> io::Result<String> {
        let (blobs, _upload) = (self.blobs()?, self.begin_upload());
        let (file, draft) = tempfile::NamedTempFile::new_in(&self.incoming)?.into_parts();
        let id = receive(content, &mut File::from_std(file), MAX_SIZE).await?;
        {
            // A deletion of an older copy has either begun by now, or will see this.
            let _hold = self.hold().await;
            self.touch(id.clone());
        }
        self.await_deletion(&id).await;
        // First, or a namespace that names it already could adopt it.
        self.give(&id, namespace).await?;
        blobs.put(&id, draft).await?;
        self.touch(id.clone());
        Ok(id)
    }
}

/// Returns the content's SHA-256.
pub(crate) async fn receive(mut content: Chunks, to: &mut File, limit: u64) -> io::Result<String> {
    let (mut hasher, mut size, mut written) = (Sha256::new(), 0, Ok(()));
    let silent = |_| io::Error::new(io::ErrorKind::ConnectionAborted, "nothing came for a minute");
    while let Some(chunk) =
        tokio::time::timeout(SILENCE, content.try_next()).await.map_err(silent)??
    {
        size += chunk.len() as u64;
        if size > limit {
            let message = format!("this upload may have at most {} MiB", limit >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        // After a failure the rest is still read: a sender hears no answer before it is done.
        if written.is_ok() {
            hasher.update(&chunk);
            written = to.write_all(&chunk).await;
            if written.is_err() {
                let _ = to.set_len(0).await;
            }
        }
    }
    written?;
    to.flush().await?;
    Ok(hex::encode(hasher.finalize()))
}
