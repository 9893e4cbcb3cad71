//! One build: the source is put in a folder, a command runs there, and what it leaves is packed.
//! The caller runs the command, in a sandbox or in a builder's pod.

mod cache;
mod client;
mod pod;
mod temp_folder;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use cache::Cache;
pub use client::Client;
use fissile_model::Archive;
pub use pod::{Builder, FOLDER, GROUP_VARIABLE};
use serde::{Deserialize, Serialize};
pub use temp_folder::TempFolder;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::{Archives, Chunks, MAX_SIZE, blocking, pack};

/// A folder that lasts between builds, for what compilers and package managers keep.
pub const CACHE_VARIABLE: &str = "FISSILE_BUILD_CACHE";
/// The most that builders' caches keep, unless the server is told otherwise.
pub const CACHE_MEBIBYTES: u64 = 4096;
const PATH: &str = "/v1/build";
/// A longer line is split.
const MAX_LINE: u64 = 4096;

/// Takes a build's log, a line at a time.
pub type Log<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The package's name.
    pub name: String,
    pub source: Archive,
    /// Where a pod finds a stored source, with the grant for it.
    pub stored_at: Option<String>,
    pub command: Vec<String>,
    /// An output that is one file is stored as it is.
    pub keep_archive: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    /// Through no fault of the source.
    #[error("the builder went away: {0}")]
    Interrupted(String),
}

impl Error {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

/// What a build gave.
pub struct Output {
    pub size: u64,
    pub content: Chunks,
}

/// A source that is ready for its command. The paths are relative to the build's folder.
pub struct Workspace<'a> {
    job: &'a Job,
    folder: PathBuf,
    pub source: PathBuf,
    pub deploy: PathBuf,
    pub working: PathBuf,
}

impl<'a> Workspace<'a> {
    /// `folder` is empty, and is the build's alone.
    pub async fn set_up(
        job: &'a Job,
        storage: &dyn Archives,
        folder: &Path,
    ) -> Result<Self, Error> {
        let (source, deploy) = (PathBuf::from("source"), PathBuf::from("deploy"));
        crate::cache::place_once(folder, storage, &job.source, false, &folder.join(&source))
            .await
            .map_err(|error| Error::Failed(format!("cannot use the source: {error}")))?;
        let working = if folder.join(&source).is_dir() { source.clone() } else { PathBuf::new() };
        // A zip made on Windows has no executable bits.
        let program = job.command.first().filter(|program| program.contains('/'));
        if let Some(script) = program.and_then(|own| crate::inside(&folder.join(&working), own)) {
            let _ = fs::set_permissions(script, fs::Permissions::from_mode(0o755));
        }
        Ok(Self { job, folder: folder.to_owned(), source, deploy, working })
    }

    fn command(&self) -> String {
        self.job.command.join(" ")
    }

    /// For a script of the source's that the command names. Builders run a `build.sh` unasked, and
    /// see to all of it but UTF-16.
    fn windows_advice(&self) -> String {
        let named = self.job.command.iter().map(|word| (word.as_str(), true));
        let advice = named.chain([("build.sh", false)]).find_map(|(name, is_named)| {
            let path = crate::inside(&self.folder.join(&self.working), name)?;
            let (file, mut start) = (File::open(Some(path).filter(|path| path.symlink_metadata().is_ok_and(|it| it.is_file()))?).ok()?, Vec::new());
            io::Read::read_to_end(&mut io::Read::take(file, 256), &mut start).ok()?;
            let has_crlf = start.split(|byte| *byte == b'\n').next()?.ends_with(b"\r");
            let is_marked = start.starts_with("\u{feff}".as_bytes());
            (start.starts_with(&[0xff, 0xfe]) || (is_named && (has_crlf || is_marked))).then(|| {
                format!(". {name} was saved on Windows: save it as UTF-8 without a byte order mark, with LF line endings")
            })
        });
        advice.unwrap_or_default()
    }

    /// Why the command did not start.
    pub fn unstartable(&self, error: &io::Error) -> Error {
        let program = self.job.command.first().map_or("", String::as_str);
        let is_in_source = self.folder.join(&self.working).join(program).is_file();
        let advice = match (error.kind(), is_in_source, program.contains('/')) {
            (io::ErrorKind::NotFound, true, true) => {
                ". Its #! line names a missing program, or has a Windows line ending".into()
            }
            (io::ErrorKind::NotFound, true, false) => {
                format!(". For the source's, say ./{program}")
            }
            _ => self.windows_advice(),
        };
        Error::Failed(format!("cannot run the build command '{program}': {error}{advice}"))
    }

    /// Call it once the command and all that it started have ended.
    pub async fn finish(self, status: ExitStatus) -> Result<File, Error> {
        let (command, deploy) = (self.command(), self.folder.join(&self.deploy));
        if !status.success() {
            let how = status.code().map_or_else(
                || format!("was killed by {}", status.to_string().replacen(": ", " ", 1)),
                |code| format!("exited with status {code}"),
            );
            return Err(Error::Failed(format!(
                "the command '{command}' {how}{}",
                self.windows_advice()
            )));
        }
        let Some(found) = fs::symlink_metadata(&deploy).ok().filter(|_| !is_hollow(&deploy)) else {
            return Err(Error::Failed(format!(
                "the command '{command}' succeeded, but wrote nothing to $DEPLOY_PKG. It must make \
                 a file or a folder there, as `cp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"` does"
            )));
        };
        // It would be followed outside the build's sandbox.
        if !found.is_file() && !found.is_dir() {
            return Err(Error::failed("$DEPLOY_PKG must be a file or a folder, and not a link"));
        }
        // Runtimes take a name without an extension for the whole of a single-file package.
        let name =
            if found.is_dir() { PathBuf::new() } else { self.job.name.replace('.', "-").into() };
        let (as_it_is, folder) = (found.is_file() && self.job.keep_archive, self.folder);
        let output = blocking(move || {
            if as_it_is {
                return Ok(File::open(deploy)?);
            }
            let file = tempfile::tempfile_in(folder)?;
            let packed =
                pack::zip(vec![(deploy, name)], &file, pack::OptimizeFor::QuickStart, &|_| true);
            packed.map(|_| file).map_err(|e| Error::Failed(format!("cannot use the output: {e}")))
        });
        let output = output.await?;
        match output.metadata()?.len() {
            ..=MAX_SIZE => Ok(output),
            size => Err(Error::Failed(format!("the output is {} MiB, over 1 GiB", size >> 20))),
        }
    }
}

impl Output {
    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), content: crate::chunks_of(file.into()) })
    }
}

/// An empty file, or an empty folder.
fn is_hollow(path: &Path) -> bool {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::read_dir(path).is_ok_and(|mut all| all.next().is_none()),
        found => found.is_ok_and(|found| found.is_file() && found.len() == 0),
    }
}

/// The lines of what a command prints.
pub struct Lines<R>(BufReader<R>, Vec<u8>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn of(printed: R) -> Self {
        Self(BufReader::new(printed), Vec::new())
    }

    pub async fn next(&mut self) -> Option<String> {
        let Self(printed, line) = self;
        line.clear();
        printed.take(MAX_LINE).read_until(b'\n', line).await.ok().filter(|count| *count > 0)?;
        Some(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']).into())
    }
}

/// One line of a builder's answer. After `Built` come the output's bytes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Frame {
    Line(String),
    /// The build is silent, and goes on.
    Alive,
    Failed(String),
    Built {
        size: u64,
        digest: String,
        signature: String,
    },
}

/// What a builder signs, so that nobody on the way can put another output in its place.
fn built_text(sealed_job: &[u8], digest: &str) -> String {
    format!("{} {digest}", fissile_model::sha256_hex(sealed_job))
}
