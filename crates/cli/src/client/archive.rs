//! `fissile archive`, and the uploads and downloads of the other commands.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fissile_fetcher::{MAX_SIZE, chunks_of};
use fissile_model::Archive;
use fissile_model::api::Collection;
use futures_util::TryStreamExt;
use indicatif::HumanBytes;

use super::Session;
use super::flags::Deletion;
use super::handover::Handover;
use crate::output::{self, Format, say};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Stored(Stored),
    /// Copy a namespace's archives from Fission's storage, to take the namespace over
    FromFission(Handover),
    /// Copy those that Fission's storage lacks, to give the namespace back
    ToFission(Handover),
}

#[derive(clap::Subcommand)]
pub enum Stored {
    /// Store a file. It is collected unless a package comes to use it
    Upload {
        #[arg(long, value_name = "FILE")]
        name: PathBuf,
    },
    /// List the archives' ids
    List {
        /// Archives belong to no namespace, so this changes nothing
        #[arg(short = 'A', long, hide = true)]
        all_namespaces: bool,
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Print the URL by which a package names an archive
    GetUrl(Id),
    /// Write an archive to a file
    Download {
        #[command(flatten)]
        id: Id,
        /// [default: its id]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Delete an archive that nothing uses
    Delete {
        #[command(flatten)]
        id: Id,
        #[command(flatten)]
        deletion: Deletion,
    },
    /// Remove all archives that nothing uses
    Gc {
        /// First delete this namespace's packages that no function uses
        #[arg(long)]
        packages: bool,
        /// Spare what is newer than this [default: the server's --archive-grace]
        #[arg(long, value_name = "SECONDS")]
        grace: Option<u32>,
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Id {
    #[arg(long)]
    id: String,
}

impl Id {
    fn bare(&self) -> &str {
        self.id.trim_start_matches(Archive::IN_BUCKET)
    }
}

impl Stored {
    pub async fn run(self, session: &Session) -> Result<()> {
        let client = &session.client;
        match self {
            Self::Upload { name } => {
                let unreadable = || format!("cannot read {}", name.display());
                let file = File::open(&name).with_context(unreadable)?;
                ensure!(!file.metadata()?.is_dir(), "{}: it is a folder", unreadable());
                let id = upload(session, file, None).await?.identity();
                say(format_args!("File successfully uploaded with ID: {id}"));
            }
            Self::List { output, .. } => {
                let ids = client.archives().await?;
                if !output::structured(output, &ids)? {
                    output::table(&["ARCHIVES"], ids.into_iter().map(|id| vec![id]));
                }
            }
            Self::GetUrl(id) => {
                let is_there = client.archives().await?.iter().any(|known| known == id.bare());
                ensure!(is_there, "archive '{}' not found", id.id);
                say(format_args!("URL: {}", Archive::stored(id.bare()).url));
            }
            Self::Download { id, output } => {
                let path = output.unwrap_or_else(|| id.bare().into());
                download(session, &Archive::stored(id.bare()), Some(&path)).await?;
                say(format_args!("File download complete. File name: {}", path.display()));
            }
            Self::Delete { id, deletion } => match client.delete_archive(id.bare()).await {
                Err(error) if deletion.ignorenotfound && error.has_reason("NotFound") => {}
                outcome => {
                    outcome.map(|()| say(format_args!("Deleted archive with id: {}", id.id)))?
                }
            },
            Self::Gc { packages, grace, dry_run } => {
                let grace = grace.map(|seconds| Duration::from_secs(seconds.into()));
                let namespace = Some(session.namespace.clone());
                let gone =
                    client.collect(&Collection { packages, namespace, grace, dry_run }).await?;
                let verb = if dry_run { "Would remove" } else { "Removed" };
                gone.packages.iter().for_each(|name| say(format_args!("{verb} package {name}")));
                gone.archives.iter().for_each(|id| say(format_args!("{verb} archive {id}")));
                say(format_args!("{verb} {} in all", HumanBytes(gone.bytes)));
            }
        }
        Ok(())
    }
}

/// On a terminal, it shows its progress. Without a namespace it is for the next that names it.
pub async fn upload(session: &Session, file: File, namespace: Option<&str>) -> Result<Archive> {
    let size = file.metadata()?.len();
    ensure!(size <= MAX_SIZE, "the file has {} MiB, and an archive may have 1 GiB", size >> 20);
    ensure!(
        !session.client.info().await?.inline_only,
        "this install has no archive storage, so code is limited to 256 KiB, and this has {}",
        HumanBytes(size)
    );
    let bar = output::transfer("Uploading", size);
    let counted = chunks_of(file.into()).inspect_ok({
        let bar = bar.clone();
        move |chunk| bar.inc(chunk.len() as u64)
    });
    let archive = session.client.upload(reqwest::Body::wrap_stream(counted), namespace).await;
    bar.finish_and_clear();
    Ok(archive?)
}

/// To a file, or to standard output. Nothing is given out until all of it has been checked.
pub async fn download(session: &Session, archive: &Archive, to: Option<&Path>) -> Result<()> {
    let scratch = tempfile::NamedTempFile::new()?;
    fissile_fetcher::save(archive, &session.client, scratch.path()).await?;
    let mut content = BufReader::new(scratch);
    if let Some(path) = to {
        let written = File::create(path).and_then(|mut file| io::copy(&mut content, &mut file));
        return written.map(drop).with_context(|| format!("cannot write {}", path.display()));
    }
    while let part @ [_, ..] = content.fill_buf()? {
        output::write(part);
        let count = part.len();
        content.consume(count);
    }
    Ok(())
}
