//! Archives that wait on disk until their packages have passed every check.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};

use anyhow::Result;
use fissile_fetcher::digest_of_file;
use fissile_model::{Kind, is_sha256};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::client::manifest::{for_each_archive, placeholder};
use crate::client::{Session, archive};

/// Each is a file that is named by its SHA-256.
pub struct StagedArchives(TempDir);

impl StagedArchives {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// Returns the id that it will have in storage.
    pub fn add(&self, mut content: impl Read) -> io::Result<String> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        io::copy(&mut content, &mut file)?;
        file.rewind()?;
        let id = digest_of_file(file.as_file_mut())?;
        file.persist(self.0.path().join(&id))?;
        Ok(id)
    }

    pub fn open(&self, id: &str) -> Option<File> {
        is_sha256(id).then(|| File::open(self.0.path().join(id)).ok())?
    }

    /// The server refuses a package whose archive it lacks, even in a dry run. A signature holds for
    /// the stand-in too, because it has the same checksum.
    pub fn stand_in(&self, kind: Kind, object: &mut Value) {
        for_each_archive(kind, object, |_, archive| {
            let id = archive.storage_id().filter(|id| is_sha256(id))?;
            self.0.path().join(id).exists().then(|| placeholder(Some(id)))
        });
    }

    /// Those that the server lacks, even if their packages are unchanged: it may have lost them.
    pub async fn upload(&self, session: &Session) -> Result<()> {
        let files = fs::read_dir(&self.0)?.collect::<io::Result<Vec<_>>>()?;
        if files.is_empty() {
            return Ok(());
        }
        // An upload tells better than this why storage cannot be used.
        let stored: HashSet<_> = session.client.archives().await.into_iter().flatten().collect();
        for file in
            files.iter().filter(|file| !stored.contains(&*file.file_name().to_string_lossy()))
        {
            archive::upload(session, File::open(file.path())?, None).await?;
        }
        Ok(())
    }
}
