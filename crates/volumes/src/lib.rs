//! The volumes of one machine: a folder for each, below one for its namespace. All calls block.

mod snapshot;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use fissile_model::validate::is_label;
use fissile_model::{ObjectName, StoredVolume};
use walkdir::WalkDir;

#[derive(Clone)]
pub struct Volumes {
    root: PathBuf,
}

impl Volumes {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn root(&self) -> &std::path::Path {
        &self.root
    }

    /// Where it is, or would be.
    fn path(&self, ObjectName { namespace, name }: &ObjectName) -> io::Result<PathBuf> {
        let path =
            (is_label(namespace) && is_label(name)).then(|| self.root.join(namespace).join(name));
        path.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "that is not a volume's name")
        })
    }

    /// Makes it if it is missing.
    pub fn open(&self, volume: &ObjectName) -> io::Result<PathBuf> {
        let path = self.path(volume)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map(|()| path)
    }

    pub fn list(&self) -> io::Result<Vec<StoredVolume>> {
        let mut all = Vec::new();
        if !self.root.exists() {
            return Ok(all);
        }
        let is_named = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || entry.file_name().to_str().is_some_and(is_label)
        };
        for entry in WalkDir::new(&self.root)
            .max_depth(2)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_named)
        {
            let entry = entry?;
            let mut names =
                entry.path().iter().rev().map(|name| name.to_string_lossy().into_owned());
            if let (2, Some(name), Some(namespace)) = (entry.depth(), names.next(), names.next()) {
                let files = WalkDir::new(entry.path())
                    .into_iter()
                    .filter_map(|it| it.ok()?.metadata().ok());
                let bytes = files.filter(fs::Metadata::is_file).map(|facts| facts.len()).sum();
                all.push(StoredVolume { namespace, name, bytes });
            }
        }
        Ok(all)
    }

    pub fn delete(&self, volume: &ObjectName) -> io::Result<()> {
        // It is gone at once, even if not all of it can be removed.
        fs::rename(self.path(volume)?, self.draft()?.path().join("old"))
    }

    /// A file without a name, on the volumes' disk.
    pub fn scratch_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.draft()?)
    }

    /// A tar of it, taken while instances use it.
    pub fn pack(&self, volume: &ObjectName) -> io::Result<File> {
        let (folder, mut file) = (self.path(volume)?, self.scratch_file()?);
        fs::metadata(&folder)?;
        snapshot::write(&folder, &file, self.draft()?.path())?;
        file.rewind().map(|()| file)
    }

    /// Makes it from a tar, whole or not at all. One that exists is never replaced.
    pub fn unpack(&self, volume: &ObjectName, tar: impl Read) -> io::Result<()> {
        let (draft, path) = (self.draft()?, self.path(volume)?);
        let new = draft.path().join("new");
        DirBuilder::new().mode(0o700).create(&new)?;
        tar::Archive::new(tar).unpack(&new)?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(&volume.namespace))?;
        let (disk, here) = (File::open(&self.root)?, rustix::fs::CWD);
        rustix::fs::syncfs(&disk)?;
        rustix::fs::renameat_with(here, &new, here, path, rustix::fs::RenameFlags::NOREPLACE)?;
        Ok(rustix::fs::syncfs(&disk)?)
    }

    fn draft(&self) -> io::Result<tempfile::TempDir> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
        tempfile::tempdir_in(&self.root)
    }
}
