//! Room that is set aside on the data disk. SQLite needs some even to delete, so without it a full
//! disk could not be cleared.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const SIZE: u64 = 8 << 20;
/// It is given up a little at a time, since whatever filled the disk may take what comes free.
const STEP: u64 = 256 << 10;

/// The file `reserve`, which a folder's databases share. `None` if it could not even be made.
pub struct Reserve(Option<File>);

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        let mut options = File::options();
        let file =
            options.append(true).create(true).mode(0o600).open(database.with_file_name("reserve"));
        let reserve = Self(file.ok());
        reserve.refill();
        reserve
    }

    /// The file, its size, and the bytes that are free beside it.
    fn state(&self) -> Option<(&File, u64, u64)> {
        let file = self.0.as_ref()?;
        let disk = fstatvfs(file).ok()?;
        Some((file, file.metadata().ok()?.len(), disk.f_bavail * disk.f_frsize))
    }

    /// It takes at most half of what is free.
    pub(crate) fn refill(&self) {
        if let Some((file, size @ ..SIZE, free)) = self.state()
            && let more @ STEP.. = (SIZE - size).min(free / 2) / STEP * STEP
        {
            let _ = fallocate(file, FallocateFlags::empty(), size, more);
        }
    }

    /// After a write has failed. Says whether it has made room, so that another try may succeed.
    pub fn release(&self) -> bool {
        self.state().is_some_and(|(file, size, free)| {
            size > 0 && free < SIZE && file.set_len(size.saturating_sub(STEP)).is_ok()
        })
    }
}
