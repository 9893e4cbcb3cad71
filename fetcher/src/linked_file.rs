//! A single file of a package that is a link into a volume. Many programs save a file by renaming a new
//! one over it, which replaces the link. Its content is then moved to the volume, and the link put back.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, ResolveFlags, openat, openat2, renameat, renameat_with,
    symlinkat, unlinkat,
};

const LOOK: Duration = Duration::from_millis(50);

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct LinkedFile {
    /// The package's folder, the volume's, and where the instance sees the volume.
    pub code: PathBuf,
    pub stored: PathBuf,
    pub seen: PathBuf,
    /// In each of them.
    pub path: PathBuf,
}

/// The function can change both folders, so no link in them is followed.
fn folder_of(root: &Path, file: &Path) -> io::Result<OwnedFd> {
    let folder = root.join(file.parent().unwrap_or("".as_ref()));
    Ok(openat2(
        rustix::fs::CWD,
        folder,
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

/// `None` unless it is a plain file.
fn plain_file(folder: &OwnedFd, name: impl AsRef<Path>) -> Option<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name.as_ref(), flags, Mode::empty()).ok()?);
    file.metadata().is_ok_and(|facts| facts.is_file()).then_some(file)
}

impl LinkedFile {
    fn is_replaced(&self) -> bool {
        self.code.join(&self.path).symlink_metadata().is_ok_and(|facts| facts.is_file())
    }

    /// Does nothing while the link is there.
    pub fn restore(&self) -> io::Result<()> {
        let Some(name) = self.path.file_name().filter(|_| self.is_replaced()) else {
            return Ok(());
        };
        let (own, kept) =
            (folder_of(&self.code, &self.path)?, folder_of(&self.stored, &self.path)?);
        let draft = format!(".fissile-{}", uuid::Uuid::new_v4().simple());
        let store = |mut file: File| {
            let (facts, flags) = (
                file.metadata()?,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
            );
            let mut copy = File::from(openat(&kept, &draft, flags, Mode::empty())?);
            // In a pod, the function may be another user.
            let written = rustix::fs::fchmod(&copy, Mode::from_raw_mode(0o666))
                .map_err(io::Error::from)
                .and_then(|()| io::copy(&mut file, &mut copy))
                .and_then(|_| copy.sync_all())
                .and_then(|()| Ok(renameat(&kept, &draft, &kept, name)?));
            let _ = unlinkat(&kept, &draft, AtFlags::empty());
            written.map(|()| facts)
        };
        let Some(stored) = plain_file(&own, name).map(store).transpose()? else { return Ok(()) };
        symlinkat(self.seen.join(&self.path), &own, &draft)?;
        let exchanged = renameat_with(&own, &draft, &own, name, RenameFlags::EXCHANGE);
        // It may have been saved again meanwhile.
        let state = |it: &std::fs::Metadata| (it.ino(), it.len(), it.mtime(), it.mtime_nsec());
        let newer = plain_file(&own, &draft)
            .filter(|it| it.metadata().is_ok_and(|it| state(&it) != state(&stored)));
        let _ = unlinkat(&own, &draft, AtFlags::empty());
        exchanged?;
        newer.map(store).transpose().map(drop)
    }

    /// Never returns.
    pub async fn keep(all: Vec<Self>) {
        let mut has_failed = false;
        loop {
            tokio::time::sleep(LOOK).await;
            for file in all.iter().filter(|file| file.is_replaced()) {
                let own = file.clone();
                let outcome = crate::blocking(move || own.restore()).await;
                if let (false, Err(error)) =
                    (std::mem::replace(&mut has_failed, outcome.is_err()), outcome)
                {
                    tracing::warn!("cannot save {} to its volume: {error}", file.path.display());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_in_the_place_of_the_link_goes_to_the_volume_and_nowhere_else() {
        let folder = tempfile::tempdir().unwrap();
        let [code, stored, outside] =
            ["code", "stored", "outside"].map(|it| folder.path().join(it));
        [&code, &stored, &outside]
            .iter()
            .for_each(|it| fs::create_dir_all(it.join("data")).unwrap());
        let file = LinkedFile {
            code: code.clone(),
            seen: stored.clone(),
            stored: stored.clone(),
            path: "data/db".into(),
        };
        fs::write(code.join("data/db"), "saved").unwrap();
        file.restore().unwrap();
        assert!(
            code.join("data/db").is_symlink()
                && fs::read(stored.join("data/db")).unwrap() == b"saved"
        );
        assert_eq!(
            [&code, &stored].map(|it| fs::read_dir(it.join("data")).unwrap().count()),
            [1, 1]
        );

        fs::remove_dir_all(stored.join("data")).unwrap();
        symlink(outside.join("data"), stored.join("data")).unwrap();
        fs::remove_file(code.join("data/db")).unwrap();
        fs::write(code.join("data/db"), "astray").unwrap();
        assert!(file.restore().is_err() && !outside.join("data/db").exists());
    }
}
