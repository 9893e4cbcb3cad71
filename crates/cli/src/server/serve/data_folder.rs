//! The data folder: who has it, its token, and the note of where its server listens.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fissile_model::report::ServerInfo;
use fissile_store::Locks;

use crate::folders::{self, ADDRESSES_FILE, TOKEN_FILE};

/// A server that has just been told to stop, or has been killed, leaves the folder within this.
const LEAVING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);
const LOCKS_FILE: &str = "serve.locks";
/// The most processes that have the folder open at once.
const PLACES: i64 = 1 << 16;
/// The lock of a server that waits for a port.
const WAITING: i64 = PLACES + 1;

/// One server at a time has the folder's lock. Others may still be finishing their requests. The kernel
/// lets go of all that is held here however a process ends.
pub struct DataFolder {
    pub path: PathBuf,
    lock: File,
    /// With the one that shows this process to be there.
    places: (Locks, i64),
}

impl DataFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data folder", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = File::open(path).with_context(unusable)?;
        let (began, mut outcome) = (Instant::now(), lock.try_lock());
        while matches!(outcome, Err(TryLockError::WouldBlock)) && began.elapsed() < LEAVING {
            std::thread::sleep(POLL);
            outcome = lock.try_lock();
        }
        match outcome {
            Ok(()) => Self::with_lock(path.canonicalize().with_context(unusable)?, lock),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another `fissile serve` is already using the data folder {}; stop it, or give another --data-dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn with_lock(path: PathBuf, lock: File) -> Result<Self> {
        let unusable = || format!("cannot lock a file in the data folder {}", path.display());
        let places = Locks::open(&path.join(LOCKS_FILE)).with_context(unusable)?;
        let own = (0..PLACES).find(|place| places.take(*place)).with_context(unusable)?;
        Ok(Self { path, lock, places: (places, own) })
    }

    pub fn lock(&self) -> &File {
        &self.lock
    }

    /// Lets another server start. Earlier generations' copies of the lock go too.
    pub fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    /// Whether another process may write to the store, or still has its ports.
    pub fn has_others(&self) -> bool {
        self.places.0.is_held(0..=PLACES)
    }

    /// While the handle lasts, [`Self::awaited`] resolves in other processes.
    pub fn await_ports(path: &Path) -> Option<Locks> {
        Locks::open(&path.join(LOCKS_FILE)).ok().filter(|locks| locks.take(WAITING))
    }

    /// Resolves when a new server of this folder has found one of its ports taken.
    pub async fn awaited(&self) {
        while !self.places.0.is_held(WAITING..=WAITING) {
            tokio::time::sleep(POLL).await;
        }
    }

    /// This process no longer counts as such.
    pub fn leave(&self) {
        self.places.0.release(self.places.1);
    }

    /// For a database that the server can do without. A damaged one is set aside.
    pub fn open_expendable<T>(
        &self,
        name: &str,
        open: impl Fn(&Path) -> Result<T, fissile_store::Error>,
    ) -> Result<T> {
        let path = self.database(name)?;
        let outcome = match open(&path) {
            Err(error) if error.is_corruption() => {
                let aside = path.with_added_extension("damaged");
                tracing::warn!(
                    "{error}; {name} starts anew, and the old file is {}",
                    aside.display()
                );
                fs::rename(&path, aside)?;
                open(&self.database(name)?)
            }
            outcome => outcome,
        };
        outcome.with_context(|| format!("cannot open {}", path.display()))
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
