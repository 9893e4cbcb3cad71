//! From files, folders, globs and URLs to one archive.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fissile_fetcher::{MAX_SIZE, pack, unzip};
use fissile_model::{Archive, LITERAL_LIMIT};

use super::selection::{LeftOut, Selection, Take};
use crate::client::reconcile::StagedArchives;
use crate::client::{Session, archive};

pub struct Input {
    content: Content,
    /// Of its files, those nearer the top first.
    pub names: Vec<String>,
    /// It was a zip already, so its maker has decided what is in it.
    pub is_given_zip: bool,
    pub left_out: LeftOut,
    /// `None` for a URL.
    pub origin: Option<Globs>,
}

/// Paths and globs to take, and globs to leave out.
#[derive(Clone)]
pub struct Globs {
    pub root: PathBuf,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

enum Content {
    Remote(Archive),
    Zip(File),
    Single(File),
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

impl Input {
    /// One file that is not a zip stays as it is only if it `is_code`.
    pub async fn read(
        (words, exclude): (&[String], &[String]),
        checksum: Option<&String>,
        insecure: bool,
        take: Take,
        is_code: bool,
    ) -> Result<Option<Self>> {
        let Some(first) = words.first() else { return Ok(None) };
        let checksum = checksum.map(|sum| sum.trim().to_ascii_lowercase());
        if words.iter().any(|word| is_url(word)) {
            ensure!(words.len() == 1, "a URL cannot be combined with other archives");
            return Self::of_url(first, checksum, insecure).await.map(Some);
        }
        // A glob with a slash may start at the current folder, or at one that is given.
        let folders = words.iter().filter(|word| Path::new(word).is_dir());
        let folders = folders.map(|word| Path::new(word).components().collect::<PathBuf>());
        let below = folders.filter(|folder| folder != ".").flat_map(|folder| {
            let folder = glob::Pattern::escape(&folder.to_string_lossy());
            exclude.iter().filter(|it| it.contains('/')).map(move |it| format!("{folder}/{it}"))
        });
        let exclude = exclude.iter().cloned().chain(below).collect();
        let globs = Globs { root: PathBuf::new(), include: words.into(), exclude };
        let input = Self::gather(globs, take, checksum, is_code)?;
        let unusable = || format!("cannot use {first}");
        Ok(Some(if is_code { input } else { input.zipped().with_context(unusable)? }))
    }

    pub fn gather(
        globs: Globs,
        take: Take,
        checksum: Option<String>,
        is_code: bool,
    ) -> Result<Self> {
        let (Globs { root, include, exclude }, mut paths) = (&globs, Vec::new());
        let selection = Selection::new(take, root, exclude)?;
        for pattern in include {
            let is_taken = |path: &PathBuf| match *path == root.join(pattern) {
                true => selection.takes_named(path, include.len() == 1),
                false => selection.takes(path),
            };
            paths.extend(matches(root, pattern)?.into_iter().filter(is_taken));
        }
        paths.dedup();
        let unusable = || format!("cannot use {}", include.first().map_or("", String::as_str));
        let input = match &paths[..] {
            [path] if !path.is_dir() => Self::of_file(path, checksum, is_code)?,
            _ => {
                ensure!(checksum.is_none(), "a checksum goes only with one file or a URL");
                Self::of_paths(&paths, &|path| selection.takes(path)).with_context(unusable)?
            }
        };
        let left_out = selection.finish()?;
        if input.names.is_empty() {
            left_out.announce();
            bail!("{}: it is empty", unusable());
        }
        Ok(Self { left_out, origin: Some(globs), ..input })
    }

    /// For source that is not built after all: nothing would install the libraries that it lacks.
    pub fn with_libraries(self) -> Result<Self> {
        match self.origin.clone().filter(|_| self.left_out.has_libraries) {
            Some(globs) => Self::gather(globs, Take::SourceAndLibraries, None, true),
            None => Ok(self),
        }
    }

    async fn of_url(url: &str, checksum: Option<String>, insecure: bool) -> Result<Self> {
        let stored = Archive::remote(url, None).digest();
        let sum = match checksum.or(stored) {
            None if !insecure => Some(fissile_fetcher::digest_of(url).await?),
            known => known,
        };
        let name = url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
        let content = Content::Remote(Archive::remote(url, sum.as_deref()));
        Ok(Self::of(content, Vec::from_iter(name.map(String::from))))
    }

    /// An archive of another kind may suit a runtime that is handed `--code` as it is.
    fn of_file(path: &Path, checksum: Option<String>, is_code: bool) -> Result<Self> {
        let mut file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut examine = || {
            let (size, mut start) = (file.metadata()?.len(), Vec::new());
            ensure!(size > 0 || !is_code, "it is empty");
            ensure!(size <= MAX_SIZE, "it has {} MiB, and the limit is 1 GiB", size >> 20);
            if let Some(expected) = checksum.as_ref() {
                let found = fissile_fetcher::digest_of_file(&mut file)?;
                ensure!(found == *expected, "its SHA-256 is {found}, not {expected}");
            }
            (&file).take(unzip::SNIFFED).read_to_end(&mut start)?;
            let is_zip = unzip::sniff(&start)
                .or_else(|other| if is_code { Ok(false) } else { Err(other) })?;
            let named_zip = path.extension().is_some_and(|found| found.eq_ignore_ascii_case("zip"));
            ensure!(is_zip || !named_zip, "the zip is corrupt: it does not start as one does");
            Ok(is_zip.then(|| unzip::verify(&file)).transpose()?)
        };
        Ok(match examine().with_context(|| format!("cannot use {}", path.display()))? {
            Some(names) => Self { is_given_zip: true, ..Self::of_zip(file, names) },
            None => {
                let name = path.file_name().unwrap_or_default().to_string_lossy().into();
                Self::of(Content::Single(file), vec![name])
            }
        })
    }

    /// Each path goes in under its own name, and `dir/.` gives what `dir` holds.
    fn of_paths(paths: &[PathBuf], is_wanted: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let named = |path: &PathBuf| {
            let is_contents = path.as_os_str().as_encoded_bytes().ends_with(b"/.");
            (path.clone(), path.file_name().filter(|_| !is_contents).unwrap_or_default().into())
        };
        let file = tempfile::tempfile()?;
        let names = pack::zip(
            paths.iter().map(named).collect(),
            &file,
            pack::OptimizeFor::Size,
            is_wanted,
        )?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_SIZE, "its zip has {} MiB, and the limit is 1 GiB", size >> 20);
        Ok(Self::of_zip(file, names))
    }

    fn of_zip(file: File, mut names: Vec<String>) -> Self {
        names.sort_by_key(|name| name.matches('/').count());
        Self::of(Content::Zip(file), names)
    }

    fn of(content: Content, names: Vec<String>) -> Self {
        Self { content, names, is_given_zip: false, left_out: LeftOut::default(), origin: None }
    }

    /// A single file goes into a zip, so that it keeps its name.
    pub fn zipped(mut self) -> Result<Self> {
        let Content::Single(file) = &mut self.content else { return Ok(self) };
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(&self.names[0]);
        file.rewind()?;
        let mut copy = File::create(&path)?;
        io::copy(file, &mut copy)?;
        copy.set_permissions(file.metadata()?.permissions())?;
        Ok(Self {
            left_out: self.left_out,
            origin: self.origin,
            ..Self::of_paths(&[path], &|_| true)?
        })
    }

    pub fn file_name(&self) -> Option<String> {
        self.names.first().filter(|_| matches!(self.content, Content::Single(_))).cloned()
    }

    /// `may_be_built`: it is `--code` that needs no build as it is now.
    pub async fn upload(self, session: &Session, may_be_built: bool) -> Result<Archive> {
        self.left_out.announce();
        if let Some((drafts, globs)) = session.drafts.as_ref().zip(self.origin.as_ref()) {
            let is_one_file = matches!(&globs.include[..], [path] if Path::new(path).is_file());
            return drafts.archive(globs, may_be_built && !is_one_file);
        }
        match self.inline()? {
            Ok(archive) => Ok(archive),
            Err(large) => archive::upload(session, large, Some(&session.namespace)).await,
        }
    }

    /// What is not inline is uploaded with the other `parcels`.
    pub fn set_aside(self, parcels: &StagedArchives) -> Result<Archive> {
        self.inline()?.or_else(|large| Ok(Archive::stored(&parcels.add(large)?)))
    }

    /// Gives the file back if it is too large for a package to hold.
    fn inline(self) -> Result<Result<Archive, File>> {
        let mut file = match self.content {
            Content::Remote(archive) => return Ok(Ok(archive)),
            Content::Zip(file) | Content::Single(file) => file,
        };
        file.rewind()?;
        if file.metadata()?.len() > LITERAL_LIMIT as u64 {
            return Ok(Err(file));
        }
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        Ok(Ok(Archive::inline(content)))
    }
}

/// A pipe can be read only once, so it is copied.
fn open(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind().map(|()| copy)
}

pub fn expand(patterns: &[String]) -> Result<Vec<PathBuf>> {
    let found = patterns.iter().map(|pattern| matches(Path::new(""), pattern));
    Ok(found.collect::<Result<Vec<_>>>()?.concat())
}

/// Neither `root` nor a path that exists is taken for a glob.
fn matches(root: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let (plain, root) = (root.join(pattern), glob::Pattern::escape(&root.to_string_lossy()));
    if plain.exists() {
        return Ok(vec![plain]);
    }
    let found = glob::glob(&Path::new(&root).join(pattern).to_string_lossy());
    let found: Vec<_> = found.into_iter().flatten().collect::<Result<_, _>>()?;
    ensure!(!found.is_empty(), "cannot read {pattern}: no such file or folder");
    Ok(found)
}
