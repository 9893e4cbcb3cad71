//! Writes a folder that is in use as a tar. A copy of an SQLite database's files could be torn, so
//! SQLite itself makes that.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use tar::{Builder, Header};
use walkdir::WalkDir;

const SQLITE: &[u8] = b"SQLite format 3\0";
const SIDE_FILES: [&str; 3] = ["-journal", "-shm", "-wal"];
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// `scratch` is a folder for the databases' copies.
pub(crate) fn write(folder: &Path, to: &File, scratch: &Path) -> io::Result<()> {
    let (root, mut tar) = (File::open(folder)?, Builder::new(io::BufWriter::new(to)));
    let mut covered = HashSet::<PathBuf>::new();
    // By name, a database comes before its side files.
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let add = || {
            let entry = entry?;
            let (path, kind) = (entry.path(), entry.file_type());
            let name = path.strip_prefix(folder).map_err(io::Error::other)?;
            let mut header = Header::new_gnu();
            header.set_metadata(&entry.metadata()?);
            if kind.is_symlink() {
                tar.append_link(&mut header, name, fs::read_link(path)?)
            } else if kind.is_dir() {
                tar.append_data(&mut header, name, io::empty())
            } else if kind.is_file() && !covered.contains(path) {
                let mut file = open_inside(&root, name)?;
                let failure = |error| {
                    io::Error::other(format!(
                        "cannot copy the database {}: {error}",
                        name.display()
                    ))
                };
                if is_database(&file)
                    && let Some(copy) = copy_database(path, scratch).map_err(failure)?
                {
                    covered.extend(SIDE_FILES.map(|end| {
                        PathBuf::from([path.as_os_str(), end.as_ref()].join("".as_ref()))
                    }));
                    file = copy;
                }
                // Its size may change while it is read.
                let size = file.metadata()?.len();
                header.set_size(size);
                tar.append_data(&mut header, name, file.chain(io::repeat(0)).take(size))
            } else {
                Ok(())
            }
        };
        match add() {
            // An instance has deleted it meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    io::Write::flush(&mut tar.into_inner()?)
}

/// An instance may put a link in a file's place at any moment, and the server can read more than it can.
fn open_inside(root: &File, name: &Path) -> io::Result<File> {
    let (flags, resolve) =
        (OFlags::CLOEXEC | OFlags::NONBLOCK, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    Ok(rustix::fs::openat2(root, name, flags, Mode::empty(), resolve)?.into())
}

fn is_database(file: &File) -> bool {
    let mut start = [0; SQLITE.len()];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut start, 0).is_ok() && start == SQLITE
}

/// `None` if it is damaged, and so is best kept as it is.
fn copy_database(path: &Path, scratch: &Path) -> io::Result<Option<File>> {
    let copy = tempfile::NamedTempFile::new_in(scratch)?;
    let copying = || {
        // It may have to roll back what a killed instance has left, and so must be able to write.
        let source = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NOFOLLOW,
        )?;
        source.busy_timeout(LOCK_PATIENCE)?;
        let mut target = Connection::open(copy.path())?;
        // In one step, so that it is of one moment. Unlike VACUUM, it keeps row ids and the journal's mode.
        rusqlite::backup::Backup::new(&source, &mut target)?.step(-1)
    };
    match copying() {
        Ok(rusqlite::backup::StepResult::Done) => copy.reopen().map(Some),
        Err(error)
            if matches!(
                error.sqlite_error_code(),
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(io::Error::other(error)),
        _ => Err(io::Error::other(format!(
            "it has been locked for {} s; --no-volumes exports the rest",
            LOCK_PATIENCE.as_secs()
        ))),
    }
}
