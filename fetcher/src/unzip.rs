//! Unpacks a zip so that nothing in it can reach outside its folder.

use std::fs::{self, OpenOptions};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use zip::ZipArchive;

use crate::inside;

const MAX_ENTRIES: usize = 200_000;
const MAX_UNPACKED: u64 = 4 << 30;
const MAX_DEPTH: usize = 128;
const MAX_LINK_LEN: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the zip is corrupt or unreadable: {0}")]
    Corrupt(String),
    #[error("the zip's entry '{0}' leads outside the package")]
    Escapes(String),
    #[error("the zip's link '{0}' does not lead to anything inside the package")]
    Link(String),
    #[error("the zip is too large: the limits are 200,000 entries, 128 levels and 4 GiB unpacked")]
    TooLarge,
    #[error("cannot unpack '{name}': {source}")]
    Write { name: String, source: io::Error },
}

pub fn is_zip(content: &[u8]) -> bool {
    content.starts_with(b"PK\x03\x04") || content.starts_with(b"PK\x05\x06")
}

/// Reads every entry, to find a corrupt or escaping one without writing anything.
pub fn verify(zip: impl Read + Seek) -> Result<(), Error> {
    each_entry(zip, |name, _, content| pour(content, &mut io::sink(), name)).map(drop)
}

/// Creates `root` and fills it. Returns the bytes written.
pub fn unpack(zip: impl Read + Seek, root: &Path) -> Result<u64, Error> {
    fs::create_dir(root).map_err(writing("."))?;
    let mut links = Vec::new();
    let size = each_entry(zip, |name, kind, content| {
        let path = root.join(name);
        let folder = if kind == Kind::Folder { Some(&*path) } else { path.parent() };
        folder.map_or(Ok(()), fs::create_dir_all).map_err(writing(name))?;
        match kind {
            Kind::Folder => Ok(()),
            Kind::File { mode } => {
                let mut options = OpenOptions::new();
                options.write(true).create(true).truncate(true).mode(mode & 0o777 | 0o600);
                pour(content, &mut options.open(path).map_err(writing(name))?, name)
            }
            Kind::Link => {
                let mut target = String::new();
                content.take(MAX_LINK_LEN).read_to_string(&mut target).map_err(corrupt)?;
                links.push((name.to_owned(), PathBuf::from(target)));
                Ok(())
            }
        }
    })?;
    link(root, &links)?;
    Ok(size)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Folder,
    File { mode: u32 },
    Link,
}

fn each_entry(
    zip: impl Read + Seek,
    mut visit: impl FnMut(&str, Kind, &mut dyn Read) -> Result<(), Error>,
) -> Result<u64, Error> {
    let mut zip = ZipArchive::new(BufReader::new(zip)).map_err(corrupt)?;
    if zip.len() > MAX_ENTRIES {
        return Err(Error::TooLarge);
    }
    // The sizes that a zip states may be false, so the bytes are counted as they come out.
    let mut budget = MAX_UNPACKED + 1;
    for index in 0..zip.len() {
        let entry = zip.by_index(index).map_err(corrupt)?;
        // Some Windows tools separate folders with backslashes.
        let name = entry.name().map_err(corrupt)?.replace('\\', "/");
        if inside(Path::new(""), &name).is_none() {
            return Err(Error::Escapes(name));
        }
        if entry.size() >= budget || name.split('/').count() > MAX_DEPTH {
            return Err(Error::TooLarge);
        }
        let kind = match (name.ends_with('/'), entry.is_symlink()) {
            (true, _) => Kind::Folder,
            (_, true) => Kind::Link,
            _ => Kind::File { mode: entry.unix_mode().unwrap_or(0o644) },
        };
        let mut content = entry.take(budget);
        visit(&name, kind, &mut content)?;
        budget = content.limit();
        if budget == 0 {
            return Err(Error::TooLarge);
        }
    }
    Ok(MAX_UNPACKED + 1 - budget)
}

/// Links are made after all files and folders, so that nothing is written through one.
fn link(root: &Path, links: &[(String, PathBuf)]) -> Result<(), Error> {
    for (name, target) in links {
        // With every `..` at the front, none can climb out of another link's destination.
        let climbs = target.components().take_while(|part| *part == Component::ParentDir).count();
        let mut rest = target.components().skip(climbs);
        let descends = rest.all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let depth = Path::new(name).components().filter(|part| *part != Component::CurDir).count();
        if !descends || climbs >= depth {
            return Err(Error::Link(name.clone()));
        }
        symlink(target, root.join(name)).map_err(writing(name))?;
    }
    Ok(())
}

/// Like `io::copy`, but it tells a bad zip from a bad disk.
fn pour(from: &mut dyn Read, to: &mut impl Write, name: &str) -> Result<(), Error> {
    let mut buffer = [0; 32 * 1024];
    loop {
        match from.read(&mut buffer).map_err(|error| corrupt(format!("'{name}': {error}")))? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).map_err(writing(name))?,
        }
    }
}

fn corrupt(cause: impl ToString) -> Error {
    Error::Corrupt(cause.to_string())
}

fn writing(name: &str) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Write { name: name.to_owned(), source }
}
