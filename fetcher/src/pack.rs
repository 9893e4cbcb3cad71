//! Makes a zip. The same names, contents and executable bits always give the same bytes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use fissile_model::LITERAL_LIMIT;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::unzip;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot add {name} to the package: {source}")]
    Entry { name: String, source: io::Error },
    #[error("cannot write the zip: {0}")]
    Write(#[from] io::Error),
    #[error(transparent)]
    Unusable(#[from] unzip::Error),
}

/// Past this, a program's size matters more than the time to inflate it.
const LARGEST_STORED: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum OptimizeFor {
    Size,
    /// Programs are not compressed, because inflating one would be most of a cold start.
    QuickStart,
}

type Zip<'a> = ZipWriter<BufWriter<&'a File>>;

/// Writes each path under its name; a folder without a name gives its contents. A path that is a
/// link is followed, and a link inside a folder stays a link. The file is left at its start.
/// Of what folders hold, only what `is_wanted` goes in. Returns the files' names.
pub fn zip(
    mut named: Vec<(PathBuf, PathBuf)>,
    mut to: &File,
    goal: OptimizeFor,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> Result<Vec<String>, Error> {
    named.sort_by(|(_, a), (_, b)| a.cmp(b));
    named.dedup_by(|(a, name), (b, other)| {
        name == other && a.canonicalize().ok() == b.canonicalize().ok()
    });
    // Folders of one name become one.
    let clashes = |pair: &&[(PathBuf, PathBuf)]| {
        pair[0].1 == pair[1].1 && !pair.iter().all(|(path, _)| path.is_dir())
    };
    if let Some([(first, name), (second, _)]) = named.windows(2).find(clashes) {
        let cause = format!("{} and {} have the same name", first.display(), second.display());
        return Err(Error::Entry {
            name: name.display().to_string(),
            source: io::Error::other(cause),
        });
    }
    let mut zip = ZipWriter::new(BufWriter::new(to));
    for (path, name) in &named {
        add(&mut zip, path, name, fs::metadata(path), goal, is_wanted)?;
    }
    zip.finish().map_err(io::Error::from)?.into_inner().map_err(io::Error::from)?;
    let names = unzip::verify(to)?;
    to.rewind()?;
    Ok(names)
}

fn add(
    zip: &mut Zip<'_>,
    path: &Path,
    name: &Path,
    metadata: io::Result<fs::Metadata>,
    goal: OptimizeFor,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> Result<(), Error> {
    let shown = if name.as_os_str().is_empty() { path } else { name };
    let inner = metadata
        .and_then(|metadata| write(zip, path, name, &metadata, goal))
        .map_err(|source| Error::Entry { name: shown.display().to_string(), source })?;
    inner.iter().filter(|entry| is_wanted(&path.join(entry))).try_for_each(|entry| {
        let path = path.join(entry);
        add(zip, &path, &name.join(entry), fs::symlink_metadata(&path), goal, is_wanted)
    })
}

/// Returns what a folder holds.
fn write(
    zip: &mut Zip<'_>,
    path: &Path,
    name: &Path,
    metadata: &fs::Metadata,
    goal: OptimizeFor,
) -> io::Result<Vec<std::ffi::OsString>> {
    let text = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
    let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
    let options = SimpleFileOptions::default()
        .last_modified_time(zip::DateTime::default())
        .unix_permissions(mode);
    let mut inner = Vec::new();
    if metadata.is_dir() {
        inner =
            fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        inner.sort();
        if inner.is_empty() && !text.is_empty() {
            zip.add_directory(text, options)?;
        }
    } else if metadata.is_symlink() {
        zip.add_symlink(text, fs::read_link(path)?.to_string_lossy(), options)?;
    } else if metadata.is_file() {
        let (mut file, mut start) = (File::open(path)?, [0; 4]);
        // A small one may fit inline if it is compressed, and then needs no storage.
        let is_stored = goal == OptimizeFor::QuickStart
            && mode == 0o755
            && (2 * LITERAL_LIMIT as u64..=LARGEST_STORED).contains(&metadata.len())
            && file.read_exact_at(&mut start, 0).is_ok_and(|()| start == *b"\x7fELF");
        zip.start_file(
            text,
            if is_stored { options.compression_method(CompressionMethod::Stored) } else { options },
        )?;
        io::copy(&mut file, zip)?;
    } else {
        return Err(io::Error::other("it is neither a file nor a folder"));
    }
    Ok(inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_program_that_is_to_start_quickly_is_left_uncompressed() {
        const SIZE: usize = 1 << 20;
        let folder = tempfile::tempdir().unwrap();
        for (start, goal, is_stored) in [
            (b"\x7fELF", OptimizeFor::QuickStart, true),
            (b"\x7fELF", OptimizeFor::Size, false),
            (b"#!/b", OptimizeFor::QuickStart, false),
        ] {
            let (path, to) = (folder.path().join("program"), tempfile::tempfile().unwrap());
            fs::write(&path, [&start[..], &[0; SIZE]].concat()).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
            zip(vec![(path, "program".into())], &to, goal, &|_| true).unwrap();
            assert_eq!(to.metadata().unwrap().len() > SIZE as u64, is_stored);
        }
    }
}
