//! Verified, unpacked archives, kept by digest. An instance gets a copy, or a layer of its own over
//! the cache's, so that what one writes into its package no other sees.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use fissile_model::Archive;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::{Archives, Error, blocking, download, unzip};

/// Past this many bytes, the least recently used entries go.
const CAPACITY: u64 = 2 << 30;
/// How long the copy for the cache leaves the processor to the start that asked for it.
const HEAD_START: Duration = Duration::from_millis(100);
/// An entry with more files or bytes than these is heavy.
const LIGHT: (usize, u64) = (24, 2 << 20);
const CONTENT: &str = "content";

/// An archive's digest, its URL, and whether it is kept packed. Anyone can state a digest, so that
/// alone must not lead to what came from elsewhere.
type Key = (String, Option<String>, bool);
/// Those who want the same archive at once share one download.
type Cell = Arc<OnceCell<Entry>>;

pub struct Cache {
    folder: PathBuf,
    storage: Arc<dyn Archives>,
    entries: Mutex<HashMap<Key, (Cell, Instant)>>,
}

struct Entry {
    folder: TempDir,
    size: u64,
    /// It is a folder that takes more than about a millisecond to copy.
    is_heavy: bool,
}

/// An unpacked archive, which stays in the cache while this is held.
pub struct Pinned {
    pub folder: PathBuf,
    _cell: Cell,
}

impl Pinned {
    /// For an instance that outlasts this process: the folder is never removed from here.
    pub fn leave(self) {
        std::mem::forget(self._cell);
    }
}

impl Cache {
    /// `folder` must exist, and is the cache's alone.
    pub fn new(folder: PathBuf, storage: Arc<dyn Archives>) -> Self {
        Self { folder, storage, entries: Mutex::default() }
    }

    /// Removes all that is not pinned.
    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    /// The cache's own copy of a zip's content, if it has one that is better shared than copied.
    pub fn pin_heavy(&self, archive: &Archive) -> Option<Pinned> {
        let key = key_of(archive, false)?;
        let mut entries = self.entries.lock();
        let (cell, used) = entries.get_mut(&key)?;
        let folder = cell.get().filter(|entry| entry.is_heavy)?.folder.path().join(CONTENT);
        *used = Instant::now();
        Some(Pinned { folder, _cell: cell.clone() })
    }

    /// Makes `target` a folder with the content of a zip, or else a file with the archive's bytes.
    pub async fn place(
        &self,
        archive: &Archive,
        keep_packed: bool,
        target: &Path,
    ) -> Result<(), Error> {
        if let Some(content) = single_file(archive, keep_packed) {
            return Ok(fs::write(target, content)?);
        }
        // Without a checksum a URL may give something else each time.
        let cell = key_of(archive, keep_packed).map_or_else(Arc::default, |key| self.cell(key));
        let is_first = !cell.initialized() && Arc::strong_count(&cell) <= 2;
        if is_first && !keep_packed && self.unpack_at_source(archive, target).await.is_some() {
            let (folder, storage) = (self.folder.clone(), self.storage.clone());
            let archive = archive.clone();
            self.evict();
            tokio::spawn(async move {
                tokio::time::sleep(HEAD_START).await;
                let _ = cell.get_or_try_init(|| fill(&folder, &*storage, &archive, false)).await;
            });
            return Ok(());
        }
        let entry = cell
            .get_or_try_init(|| fill(&self.folder, &*self.storage, archive, keep_packed))
            .await?;
        let (from, to) = (entry.folder.path().join(CONTENT), target.to_owned());
        blocking(move || copy(&from, &to)).await?;
        self.evict();
        Ok(())
    }

    /// Unpacks a zip from storage's own file while another thread checks its digest, which writes
    /// each byte once and not three times. If anything is amiss it leaves nothing, and the
    /// ordinary way finds the cause.
    async fn unpack_at_source(&self, archive: &Archive, target: &Path) -> Option<()> {
        let (path, expected) = (self.storage.file(archive.storage_id()?)?, archive.digest()?);
        let (mut checked, zip) = (fs::File::open(&path).ok()?, fs::File::open(&path).ok()?);
        let mut start = [0; 4];
        zip.read_exact_at(&mut start, 0).ok().filter(|()| unzip::sniff(&start).unwrap_or(false))?;
        let (to, undone) = (target.to_owned(), target.to_owned());
        let (found, unpacked) = tokio::join!(
            blocking(move || download::digest_of_file(&mut checked)),
            blocking(move || unzip::unpack(zip, &to).map_err(Error::from)),
        );
        if unpacked.is_ok() && found.is_ok_and(|found| found == expected) {
            return Some(());
        }
        let _ = blocking(move || fs::remove_dir_all(undone)).await;
        None
    }

    fn cell(&self, key: Key) -> Cell {
        let mut entries = self.entries.lock();
        let (cell, used) = entries.entry(key).or_insert_with(|| (Arc::default(), Instant::now()));
        *used = Instant::now();
        cell.clone()
    }

    fn evict(&self) {
        let mut entries = self.entries.lock();
        let mut newest_first: Vec<_> = entries.drain().collect();
        newest_first.sort_by_key(|(_, (_, used))| std::cmp::Reverse(*used));
        let mut total = 0;
        let (kept, evicted): (Vec<_>, Vec<_>) =
            newest_first.into_iter().partition(|(_, (cell, _))| {
                total += cell.get().map_or(0, |entry| entry.size);
                Arc::strong_count(cell) > 1 || (cell.initialized() && total <= CAPACITY)
            });
        entries.extend(kept);
        if !evicted.is_empty() {
            tokio::task::spawn_blocking(|| drop(evicted));
        }
    }
}

/// Does what [`Cache::place`] does, and keeps no copy. `scratch` is on the target's file system.
pub(crate) async fn place_once(
    scratch: &Path,
    storage: &dyn Archives,
    archive: &Archive,
    keep_packed: bool,
    target: &Path,
) -> Result<(), Error> {
    if let Some(content) = single_file(archive, keep_packed) {
        return Ok(fs::write(target, content)?);
    }
    let entry = fill(scratch, storage, archive, keep_packed).await?;
    Ok(fs::rename(entry.folder.path().join(CONTENT), target)?)
}

fn key_of(archive: &Archive, keep_packed: bool) -> Option<Key> {
    let url = archive.literal.0.is_empty().then(|| archive.url.clone());
    Some((archive.digest()?, url, keep_packed))
}

/// Inline content that needs no unpacking.
fn single_file(archive: &Archive, keep_packed: bool) -> Option<&[u8]> {
    let literal = &*archive.literal.0;
    (!literal.is_empty() && (keep_packed || unzip::sniff(literal).is_ok_and(|is_zip| !is_zip)))
        .then_some(literal)
}

async fn fill(
    parent: &Path,
    storage: &dyn Archives,
    archive: &Archive,
    keep_packed: bool,
) -> Result<Entry, Error> {
    let folder = tempfile::tempdir_in(parent)?;
    let (packed, content) = (folder.path().join("packed"), folder.path().join(CONTENT));
    download::save(archive, storage, &packed).await?;
    // A server that wants a login, or has lost the file, may still answer 200.
    let path = archive.url.split(['?', '#']).next().unwrap_or_default();
    let is_called_zip = path.to_ascii_lowercase().ends_with(".zip");
    blocking(move || {
        let (file, mut start) = (fs::File::open(&packed)?, Vec::new());
        (&file).take(unzip::SNIFFED).read_to_end(&mut start)?;
        if keep_packed || !(unzip::sniff(&start)? || is_called_zip) {
            fs::rename(&packed, &content)?;
            return Ok(Entry { folder, size: file.metadata()?.len(), is_heavy: false });
        }
        let size = unzip::unpack(file, &content)?;
        fs::remove_file(packed)?;
        let is_heavy =
            size > LIGHT.1 || walkdir::WalkDir::new(&content).into_iter().nth(LIGHT.0).is_some();
        Ok(Entry { folder, size, is_heavy })
    })
    .await
}

pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(from)?.file_type();
    if kind.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    if kind.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        copy(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}
