//! Archive storage on a disk: one file for each archive, named by its SHA-256.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use fissile_fetcher::{Archives, Chunks, Storage, Uploads};
use futures_util::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

const MAX_SIZE: u64 = 1 << 30;
const READ_SIZE: usize = 256 * 1024;
const INCOMING: &str = "incoming";

pub struct DiskArchives {
    folder: PathBuf,
}

impl DiskArchives {
    /// Removes the uploads that an earlier run did not finish.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let incoming = folder.join(INCOMING);
        if incoming.exists() {
            std::fs::remove_dir_all(&incoming)?;
        }
        std::fs::create_dir_all(incoming)?;
        Ok(Self { folder })
    }

    fn path(&self, id: &str) -> io::Result<PathBuf> {
        let is_digest = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest.then(|| self.folder.join(id)).ok_or(io::ErrorKind::NotFound.into())
    }
}

#[async_trait]
impl Archives for DiskArchives {
    async fn read(&self, id: &str) -> io::Result<Chunks> {
        Ok(ReaderStream::with_capacity(File::open(self.path(id)?).await?, READ_SIZE).boxed())
    }
}

#[async_trait]
impl Storage for DiskArchives {
    async fn size(&self, id: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path(id)?).await?.len())
    }

    async fn ids(&self) -> io::Result<Vec<String>> {
        let (mut entries, mut ids) = (fs::read_dir(&self.folder).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            ids.extend(entry.file_name().into_string().ok().filter(|id| self.path(id).is_ok()));
        }
        ids.sort();
        Ok(ids)
    }

    async fn delete(&self, id: &str) -> io::Result<()> {
        fs::remove_file(self.path(id)?).await
    }
}

#[async_trait]
impl Uploads for DiskArchives {
    async fn write(&self, mut content: Chunks) -> io::Result<String> {
        let (file, draft) =
            tempfile::NamedTempFile::new_in(self.folder.join(INCOMING))?.into_parts();
        let (mut file, mut hasher, mut size) = (File::from_std(file), Sha256::new(), 0);
        while let Some(chunk) = content.try_next().await? {
            size += chunk.len() as u64;
            if size > MAX_SIZE {
                return Err(io::Error::new(
                    io::ErrorKind::FileTooLarge,
                    "an archive may have at most 1 GiB",
                ));
            }
            hasher.update(&chunk);
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        let id = hex::encode(hasher.finalize());
        draft.persist(self.path(&id)?)?;
        sync_folder(&self.folder).await?;
        Ok(id)
    }
}

async fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).await?.sync_all().await
}
