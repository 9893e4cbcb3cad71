//! Numbered locks that the processes of one data folder share. The kernel lets go of a process's
//! locks however it ends, so none is ever left behind.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Each lock is one byte of an empty file. They belong to this handle, and not to its process.
pub struct Locks(File);

impl Locks {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().append(true).create(true).mode(0o600).open(path).map(Self)
    }

    /// False if another handle has it, or the file system has no locks.
    pub fn take(&self, number: i64) -> bool {
        self.control(libc::F_OFD_SETLK, libc::F_WRLCK, number..=number).is_some()
    }

    pub fn release(&self, number: i64) {
        self.control(libc::F_OFD_SETLK, libc::F_UNLCK, number..=number);
    }

    /// Whether another handle has one of these.
    pub fn is_held(&self, numbers: RangeInclusive<i64>) -> bool {
        self.control(libc::F_OFD_GETLK, libc::F_WRLCK, numbers)
            .is_some_and(|it| it != libc::F_UNLCK)
    }

    #[allow(unsafe_code)]
    fn control(&self, request: i32, kind: i32, numbers: RangeInclusive<i64>) -> Option<i32> {
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: *numbers.start(),
            l_len: numbers.end() - numbers.start() + 1,
            l_pid: 0,
        };
        // SAFETY: each of these requests takes a pointer to a `flock`, and keeps it for no longer.
        let outcome = unsafe { libc::fcntl(self.0.as_raw_fd(), request, &raw mut lock) };
        (outcome == 0).then_some(lock.l_type.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_has_one_holder_until_it_is_released_or_the_holder_ends() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = [(); 2].map(|()| Locks::open(&folder.path().join("locks")).unwrap());
        assert!(one.take(1) && one.take(2) && !other.take(2) && !one.is_held(0..=9));
        one.release(2);
        assert!(other.take(2) && other.is_held(0..=9));
        drop(one);
        assert!(!other.is_held(0..=9));
    }
}
