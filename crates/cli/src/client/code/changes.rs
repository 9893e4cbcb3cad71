//! Notices when files have changed, by looking at them again and again.

use std::collections::VecDeque;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);
/// A large folder is looked at so seldom that it takes at most this share of the time.
const REST: u32 = 10;

pub struct Changes {
    seen: u64,
    told: u64,
    next_look: Instant,
}

impl Changes {
    /// From how the paths, and all below them, are now.
    pub fn from(paths: &[PathBuf]) -> Self {
        let now = fingerprint(paths);
        Self { seen: now, told: now, next_look: Instant::now() }
    }

    /// Waits a moment. An editor may save in several steps, so a change must have come to rest.
    pub async fn have_settled(&mut self, paths: impl Fn() -> Vec<PathBuf>) -> bool {
        tokio::time::sleep(POLL).await;
        let began = Instant::now();
        if began < self.next_look {
            return false;
        }
        let now = fingerprint(&paths());
        self.next_look = began + began.elapsed() * REST;
        std::mem::replace(&mut self.seen, now) == now
            && std::mem::replace(&mut self.told, now) != now
    }
}

fn fingerprint(paths: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let mut due: VecDeque<_> = paths.iter().map(|path| (path.clone(), true)).collect();
    while let Some((path, named)) = due.pop_front() {
        let facts = path.metadata().ok().filter(|facts| facts.is_file());
        (&path, facts.map(|facts| (facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec())))
            .hash(&mut hasher);
        if named || !path.is_symlink() {
            let inner = fs::read_dir(path).into_iter().flatten().flatten();
            let mut entries: Vec<_> = inner.map(|entry| (entry.path(), false)).collect();
            entries.sort();
            due.extend(entries);
        }
    }
    hasher.finish()
}
