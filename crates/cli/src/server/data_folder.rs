//! The data folder: who has it, its token, and the note of where its server listens.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fissile_model::report::ServerInfo;

use crate::folders::{self, ADDRESSES_FILE, TOKEN_FILE};

/// Held for as long as the server runs. The kernel lets go of it however the server ends.
pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = File::open(path).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().with_context(unusable)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another `fissile serve` is already using the data folder {}; stop it, or give another --data-dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    /// `FISSILE_TOKEN`, or else the folder's own, which is made on first use.
    pub fn token(&self) -> Result<String> {
        let kept = || {
            fs::read_to_string(self.path.join(TOKEN_FILE)).ok().map(|text| text.trim().to_owned())
        };
        match folders::variable("FISSILE_TOKEN").or_else(kept).filter(|token| !token.is_empty()) {
            Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token),
            Some(_) => bail!("the token must be visible ASCII characters, without spaces"),
            None => {
                let token = random_token();
                self.write(TOKEN_FILE, &token).map(|()| token)
            }
        }
    }

    /// The path of a database, which holds secrets. Others may be able to enter a folder that the
    /// user made, and SQLite gives its other files the mode of this one.
    pub fn database(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(path)
    }

    pub fn announce(&self, info: &ServerInfo) -> Result<()> {
        self.write(ADDRESSES_FILE, &serde_json::to_string_pretty(info)?)
    }

    /// Whole or not at all, and for the owner's eyes only.
    fn write(&self, name: &str, content: &str) -> Result<()> {
        let path = self.path.join(name);
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
            writeln!(draft, "{content}")?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            File::open(&self.path)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn random_token() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}
