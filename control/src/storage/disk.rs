//! Archives on a disk: one file for each, synced before it gets its name.

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use fissile_fetcher::{Chunks, chunks_of};
use tempfile::TempPath;
use tokio::fs::{self, File};

use super::{BlobStore, Stored};

pub(super) struct Disk(pub PathBuf);

#[async_trait]
impl BlobStore for Disk {
    async fn put(&self, id: &str, file: TempPath) -> io::Result<()> {
        File::open(&file).await?.sync_all().await?;
        file.persist(self.0.join(id))?;
        File::open(&self.0).await?.sync_all().await
    }

    async fn get(&self, id: &str) -> io::Result<Chunks> {
        File::open(self.0.join(id)).await.map(chunks_of)
    }

    fn file(&self, id: &str) -> Option<PathBuf> {
        Some(self.0.join(id))
    }

    async fn find(&self, id: &str) -> io::Result<Stored> {
        let found = fs::metadata(self.0.join(id)).await?;
        Ok(Stored { id: id.into(), size: found.len(), written: found.modified()? })
    }

    async fn list(&self) -> io::Result<Vec<Stored>> {
        let (mut entries, mut all) = (fs::read_dir(&self.0).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            all.extend(self.find(&entry.file_name().to_string_lossy()).await.ok());
        }
        Ok(all)
    }

    async fn delete(&self, id: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(id)).await
    }
}
