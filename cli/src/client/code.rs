//! From files, folders, globs and URLs to a package's archive.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fissile_fetcher::unzip;
use fissile_model::{Archive, LITERAL_LIMIT, Package, annotation};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::Session;

#[derive(clap::Args)]
pub struct CodeFlags {
    /// One source file, a zip, or a URL
    #[arg(long, value_name = "FILE", conflicts_with = "deployarchive")]
    code: Option<String>,
    /// A zip or a URL; or files, folders and globs to zip. Repeatable
    #[arg(long, visible_alias = "deploy", value_name = "PATH", num_args = 1..)]
    deployarchive: Vec<String>,
    /// The SHA-256 of what the URL gives
    #[arg(long, value_name = "HEX")]
    deploychecksum: Option<String>,
    /// Take whatever the URL gives, without a checksum
    #[arg(long, conflicts_with = "deploychecksum")]
    insecure: bool,
}

/// Code that has been read and checked, and is not on the server yet.
pub struct Code {
    content: Content,
    /// The name of a single source file.
    file_name: Option<String>,
}

enum Content {
    Ready(Archive),
    Large(File),
}

/// Code that the server has, or that fits into a package.
pub struct Deployment {
    archive: Archive,
    file_name: Option<String>,
}

impl CodeFlags {
    /// The first path or URL given.
    pub fn first(&self) -> Option<&str> {
        self.code.iter().chain(&self.deployarchive).next().map(String::as_str)
    }

    /// Takes a folder in `--code` as `--deploy` would.
    pub fn allow_folder(&mut self) {
        self.deployarchive.extend(self.code.take_if(|path| Path::new(path).is_dir()));
    }

    /// What the code is read from just now. It is empty if a path is missing, or for a URL.
    pub fn paths(&self) -> Vec<PathBuf> {
        expand(if self.code.is_some() { self.code.as_slice() } else { &self.deployarchive })
            .unwrap_or_default()
    }

    pub async fn read(&self) -> Result<Option<Code>> {
        let Some(first) = self.first() else { return Ok(None) };
        if first.starts_with("http://") || first.starts_with("https://") {
            ensure!(self.deployarchive.len() <= 1, "a URL cannot be combined with other archives");
            let sum = match &self.deploychecksum {
                None if !self.insecure => Some(fissile_fetcher::digest_of(first).await?),
                given => given.as_ref().map(|sum| sum.to_ascii_lowercase()),
            };
            return Ok(Some(Code {
                content: Content::Ready(Archive::remote(first, sum.as_deref())),
                file_name: None,
            }));
        }
        ensure!(
            self.deploychecksum.is_none() && !self.insecure,
            "--deploychecksum and --insecure go only with a URL"
        );
        let paths =
            if self.code.is_some() { vec![first.into()] } else { expand(&self.deployarchive)? };
        let (file, file_name) = match &paths[..] {
            [path] if self.code.is_some() && path.is_dir() => {
                bail!("{first} is a folder: give it with --deploy, and an --entrypoint")
            }
            [path] if !path.is_dir() => match open(path)? {
                (file, true) => (file, None),
                (file, false) if self.code.is_some() => {
                    (file, path.file_name().map(|name| name.to_string_lossy().into()))
                }
                _ => (zip(&paths)?, None),
            },
            _ => (zip(&paths)?, None),
        };
        Ok(Some(Code {
            content: Content::of(file).with_context(|| format!("cannot use {first}"))?,
            file_name,
        }))
    }
}

impl Content {
    fn of(mut file: File) -> Result<Self> {
        let mut start = Vec::new();
        file.rewind()?;
        (&file).take(LITERAL_LIMIT as u64 + 1).read_to_end(&mut start)?;
        ensure!(!start.is_empty(), "it is empty");
        file.rewind()?;
        Ok(if start.len() <= LITERAL_LIMIT {
            Self::Ready(Archive::inline(start))
        } else {
            Self::Large(file)
        })
    }
}

impl Code {
    pub async fn upload(self, session: &Session) -> Result<Deployment> {
        let archive = match self.content {
            Content::Ready(archive) => archive,
            Content::Large(file) => session.client.upload(tokio::fs::File::from_std(file)).await?,
        };
        Ok(Deployment { archive, file_name: self.file_name })
    }
}

impl Deployment {
    pub fn apply(&self, package: &mut Package) {
        package.spec.deployment = self.archive.clone();
        let annotations = &mut package.metadata.annotations;
        annotations.remove(annotation::FILE_NAME);
        annotations.extend(self.file_name.clone().map(|name| (annotation::FILE_NAME.into(), name)));
    }
}

/// Also says whether the file is a zip, in which case it is a sound one.
fn open(path: &Path) -> Result<(File, bool)> {
    let unreadable = || format!("cannot read {}", path.display());
    let (mut file, mut start) = (File::open(path).with_context(unreadable)?, Vec::new());
    if !file.metadata()?.is_file() {
        // A pipe, which can be read only once.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file, &mut copy).with_context(unreadable)?;
        file = copy;
        file.rewind()?;
    }
    (&file).take(4).read_to_end(&mut start).with_context(unreadable)?;
    let is_zip = unzip::is_zip(&start);
    let named_zip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
    ensure!(
        is_zip || !named_zip,
        "cannot use {}: the zip is corrupt: it does not start as one does",
        path.display()
    );
    if is_zip {
        unzip::verify(&file).with_context(|| format!("cannot use {}", path.display()))?;
    }
    Ok((file, is_zip))
}

fn expand(patterns: &[String]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let found: Vec<PathBuf> = match Path::new(pattern).exists() {
            true => vec![pattern.into()],
            false => glob::glob(pattern).into_iter().flatten().collect::<Result<_, _>>()?,
        };
        ensure!(!found.is_empty(), "cannot read {pattern}: no such file or folder");
        paths.extend(found);
    }
    Ok(paths)
}

/// Each path goes in under its own name. The same files always give the same bytes.
fn zip(paths: &[PathBuf]) -> Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile()?);
    for path in paths {
        add(&mut zip, path, Path::new(path.file_name().unwrap_or_default()), true)?;
    }
    let file = zip.finish()?;
    unzip::verify(&file)?;
    Ok(file)
}

/// A link that was named is followed; one that is found inside a folder stays a link.
fn add(zip: &mut ZipWriter<File>, path: &Path, name: &Path, follow: bool) -> Result<()> {
    let unreadable = || format!("cannot add {} to the package", path.display());
    let metadata = if follow { fs::metadata(path) } else { fs::symlink_metadata(path) }
        .with_context(unreadable)?;
    let text = name.to_str().context("its name is not UTF-8").with_context(unreadable)?;
    let mode = if metadata.permissions().mode() & 0o111 == 0 { 0o644 } else { 0o755 };
    let options = SimpleFileOptions::default()
        .last_modified_time(zip::DateTime::default())
        .unix_permissions(mode);
    if metadata.is_dir() {
        let entries = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut entries: Vec<_> = entries.with_context(unreadable)?;
        entries.sort();
        return entries
            .iter()
            .try_for_each(|entry| add(zip, &path.join(entry), &name.join(entry), false));
    }
    if metadata.is_symlink() {
        return zip
            .add_symlink(text, fs::read_link(path)?.to_string_lossy(), options)
            .with_context(unreadable);
    }
    ensure!(metadata.is_file(), "{}: it is neither a file nor a folder", unreadable());
    zip.start_file(text, options).with_context(unreadable)?;
    File::open(path).and_then(|mut file| io::copy(&mut file, zip)).with_context(unreadable)?;
    Ok(())
}
