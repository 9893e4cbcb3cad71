//! A build's folder, which goes when the build does.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// It may hold many files, so it is removed in the background.
pub struct TempFolder(PathBuf);

impl TempFolder {
    pub fn within(parent: &Path) -> io::Result<Self> {
        Ok(Self(tempfile::Builder::new().prefix("build-").tempdir_in(parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Removes even folders that a build made read-only, as Go does those of its modules.
    pub fn remove(folder: &Path) -> io::Result<()> {
        if fs::remove_dir_all(folder).is_ok() {
            return Ok(());
        }
        let mut due = vec![folder.to_owned()];
        while let Some(folder) = due.pop() {
            let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
            let inner = fs::read_dir(folder).into_iter().flatten().flatten();
            due.extend(inner.filter(|e| e.file_type().is_ok_and(|t| t.is_dir())).map(|e| e.path()));
        }
        fs::remove_dir_all(folder)
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        std::thread::spawn(move || Self::remove(&folder));
    }
}
