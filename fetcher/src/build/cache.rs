//! Keeps builders' caches within a bound. A cache is emptied whole, because its tools rely on what
//! they have put there being complete. Locks keep that from a cache in use, by any server.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::TempFolder;

type Listing = Box<dyn FnOnce() -> Vec<PathBuf> + Send + Sync>;

/// One build's use of a cache. When it is dropped, the caches are pruned in the background.
pub struct Cache(Option<(File, Listing, u64)>);

impl Cache {
    /// `all` lists the caches that together may have `bytes`.
    pub async fn open(
        folder: PathBuf,
        all: impl FnOnce() -> Vec<PathBuf> + Send + Sync + 'static,
        bytes: u64,
    ) -> io::Result<Self> {
        tokio::task::spawn_blocking(move || {
            fs::create_dir_all(&folder)?;
            let lock = File::open(folder)?;
            lock.lock_shared()?;
            let _ = lock.set_modified(SystemTime::now());
            Ok(Self(Some((lock, Box::new(all), bytes))))
        })
        .await?
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        let Some((lock, all, bytes)) = self.0.take() else { return };
        // A process that is being forked may hold a copy of the descriptor.
        let _ = lock.unlock();
        std::thread::spawn(move || prune(all(), bytes));
    }
}

/// Those used last stay.
fn prune(mut caches: Vec<PathBuf>, most: u64) {
    caches.sort_by_cached_key(|cache| cache.metadata().and_then(|facts| facts.modified()).ok());
    let mut kept = 0;
    for cache in caches.iter().rev() {
        let size = size(cache);
        if kept + size <= most || empty(cache).is_err() {
            kept += size;
        }
    }
}

fn empty(cache: &Path) -> io::Result<()> {
    let lock = File::open(cache)?;
    lock.try_lock()?;
    for entry in fs::read_dir(cache)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            TempFolder::remove(&entry.path())?
        } else {
            fs::remove_file(entry.path())?
        }
    }
    Ok(())
}

fn size(cache: &Path) -> u64 {
    let (mut due, mut bytes) = (vec![cache.to_owned()], 0);
    while let Some(folder) = due.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(facts) = entry.metadata() else { continue };
            bytes += facts.blocks() * 512;
            due.extend(facts.is_dir().then(|| entry.path()));
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_oldest_caches_are_emptied_unless_they_are_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let caches = [0, 1, 2, 3].map(|age| {
            let cache = folder.path().join(age.to_string());
            fs::create_dir(&cache).unwrap();
            fs::write(cache.join("file"), vec![1; 1 << 20]).unwrap();
            let used = SystemTime::now() - Duration::from_secs(age);
            File::open(&cache).unwrap().set_modified(used).unwrap();
            cache
        });
        let in_use = File::open(&caches[3]).unwrap();
        in_use.lock_shared().unwrap();
        prune(caches.to_vec(), 5 << 19);
        assert_eq!(caches.map(|cache| cache.join("file").exists()), [true, true, false, true]);
    }
}
