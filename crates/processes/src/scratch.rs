//! The folder for what one generation of the server needs while it runs. It is kept for as long as
//! a process holds its lock, which goes along with the instances that are handed over.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use fissile_fetcher::build::TempFolder;

pub(super) struct Scratch {
    pub path: PathBuf,
    pub lock: File,
}

impl Scratch {
    /// Its name is short, because sockets' paths have a limit.
    pub fn make(root: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        let _turn = locked(root)?;
        let path = tempfile::Builder::new().prefix("").rand_bytes(3).tempdir_in(root)?.keep();
        Ok(Self { lock: locked(&path)?, path })
    }

    /// Removes the folders that nobody holds. That may take long.
    pub fn sweep(root: &Path) {
        let free = |entry: fs::DirEntry| {
            let folder =
                entry.file_type().ok()?.is_dir().then(|| File::open(entry.path()))?.ok()?;
            folder.try_lock().ok().map(|()| (entry.path(), folder))
        };
        let all = locked(root)
            .and_then(|_turn| Ok(Vec::from_iter(fs::read_dir(root)?.flatten().filter_map(free))));
        for (path, _lock) in all.into_iter().flatten() {
            let _ = TempFolder::remove(&path);
        }
    }

    pub fn sweep_later(root: &Path) {
        let root = root.to_owned();
        let _ = std::thread::Builder::new().name("sweep".into()).spawn(move || Self::sweep(&root));
    }
}

fn locked(folder: &Path) -> io::Result<File> {
    File::open(folder).and_then(|file| file.lock().map(|()| file))
}

/// An earlier generation's, which goes with the last of its instances.
pub(super) struct Inherited(pub Option<Scratch>);

impl Drop for Inherited {
    fn drop(&mut self) {
        if let Some(root) =
            self.0.take().and_then(|scratch| scratch.path.parent().map(Path::to_owned))
        {
            Scratch::sweep_later(&root);
        }
    }
}
