//! Puts a package and its configuration where a runtime expects them, and tells the runtime to
//! load it; and does the same for a source and its build command.

pub mod build;
mod cache;
mod download;
mod linked_file;
mod links;
pub mod pack;
pub mod pod;
pub mod procfile;
mod specialize;
pub mod unzip;
pub mod written;

use std::io;
use std::path::{Path, PathBuf};

pub use cache::{Cache, Pinned};
pub use download::{
    Archives, Chunks, MAX_SIZE, Uploads, chunks_of, digest_of, digest_of_file, http_client,
    plain_client, save,
};
use fissile_model::File;
pub use linked_file::LinkedFile;
pub use links::link_volume;
pub use specialize::{Load, Loaded, RuntimeClient};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot download {from}: {cause}")]
    Download { from: String, cause: String },
    #[error("the archive's SHA-256 is {found}, but the package says {expected}")]
    Checksum { expected: String, found: String },
    #[error(transparent)]
    Unzip(#[from] unzip::Error),
    #[error("cannot write the function's files: {0}")]
    Write(#[from] io::Error),
    #[error("the runtime did not answer: {0}")]
    Unreachable(String),
    /// The runtime's own words: a traceback, or a syntax error.
    #[error("{0}")]
    Refused(String),
}

/// Writes the keys of secrets or config maps below `root`.
pub fn write_files(root: &Path, files: &[File]) -> io::Result<()> {
    for file in files {
        let path = inside(root, &file.path).ok_or(io::ErrorKind::InvalidFilename)?;
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(path, &file.content.0)?;
    }
    Ok(())
}

/// Joins a relative path to `root`, unless it could lead elsewhere.
fn inside(root: &Path, relative: &str) -> Option<PathBuf> {
    let escapes = relative.starts_with('/') || relative.split('/').any(|part| part == "..");
    (!escapes).then(|| root.join(relative))
}

async fn blocking<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    job: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(job).await.map_err(io::Error::other)?
}

/// The start of a response's text, or else its status.
async fn words(mut response: reqwest::Response) -> String {
    const MOST: usize = 16 * 1024;
    let mut text = Vec::new();
    while text.len() < MOST
        && let Ok(Some(chunk)) = response.chunk().await
    {
        text.extend(chunk.iter().take(MOST - text.len()));
    }
    match String::from_utf8_lossy(&text).trim_end() {
        "" => format!("the runtime answered {}", response.status()),
        words => words.to_owned(),
    }
}

/// The innermost cause, which is the one that tells a user something.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
