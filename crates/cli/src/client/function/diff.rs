//! `fissile function diff`: the settings and the files of two revisions or versions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_fetcher::{digest_of_file, unzip};
use fissile_model::{
    Archive, Function, FunctionVersion, Package, SavedPackage, Snapshot, annotation, callee,
};
use similar::TextDiff;

use super::history::revision_or_version;
use crate::client::Session;
use crate::output::{self, say};

/// A larger file is only said to differ.
const LARGEST_TEXT: u64 = 8 << 20;
/// After this, a file's diff is still right, but not the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(1);
const ABSENT: &str = "/dev/null";

#[derive(clap::Args)]
pub struct Diff {
    #[arg(long)]
    name: String,
    /// The number of a revision, or a version such as v3 [default: the revision before --to]
    #[arg(long, value_name = "WHICH")]
    from: Option<String>,
    /// Likewise [default: the newest revision]
    #[arg(long, value_name = "WHICH")]
    to: Option<String>,
}

struct Side {
    label: String,
    snapshot: Snapshot,
}

impl Diff {
    pub async fn run(self, session: &Session) -> Result<()> {
        let function: Function = session.get(&self.name).await?;
        let mut revisions = function.status.history.iter().rev().map(|entry| entry.revision);
        let lacking =
            |what| format!("function '{}' has no {what} revision that has loaded", self.name);
        let to = self
            .to
            .or(revisions.clone().next().map(|it| it.to_string()))
            .with_context(|| lacking("first"))?;
        let previous =
            revisions.find(|revision| to.parse().ok().is_none_or(|to: i64| *revision < to));
        let from =
            self.from.or(previous.map(|it| it.to_string())).with_context(|| lacking("earlier"))?;
        let (old, new) =
            (Side::of(session, &function, &from).await?, Side::of(session, &function, &to).await?);

        let settings = |side: &Side| serde_saphyr::to_string(&side.snapshot.settings());
        print(
            &format!("{}:settings", old.label),
            &format!("{}:settings", new.label),
            &settings(&old)?,
            &settings(&new)?,
        );
        if old.code().identity() == new.code().identity() {
            return Ok(());
        }
        let scratch = tempfile::tempdir()?;
        let (before, after) = (
            old.files(session, &scratch.path().join("old")).await?,
            new.files(session, &scratch.path().join("new")).await?,
        );
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let label = |side: &Side, has: Option<_>| {
                has.map_or(ABSENT.into(), |_| format!("{}/{name}", side.label))
            };
            let (before, after) = (before.get(name), after.get(name));
            compare([label(&old, before), label(&new, after)], [before, after])?;
        }
        Ok(())
    }
}

impl Side {
    async fn of(session: &Session, function: &Function, given: &str) -> Result<Self> {
        let (name, label) =
            (&function.metadata.name, revision_or_version(&function.metadata.name, given));
        if callee::is_version_of(name, &label) {
            let version = session.get::<FunctionVersion>(&label).await?.as_function();
            let package: Option<Package> = match version.package_name() {
                Some(package) => Some(session.get(&package.name).await?),
                None => None,
            };
            return Ok(Self { label, snapshot: Snapshot::of(&version, package.as_ref()) });
        }
        let entry =
            function.status.history.iter().find(|entry| label.parse() == Ok(entry.revision));
        let entry = entry.with_context(|| {
            format!(
                "function '{name}' has no revision '{}': see `fn history`",
                given.escape_debug()
            )
        })?;
        Ok(Self { label, snapshot: entry.snapshot.clone() })
    }

    /// What its author wrote, and not what was built of that.
    fn code(&self) -> Archive {
        let spec = self.snapshot.package.clone().unwrap_or_default().spec;
        if spec.source.is_empty() { spec.deployment } else { spec.source }
    }

    /// Puts them at `root`, and returns each by its name.
    async fn files(&self, session: &Session, root: &Path) -> Result<BTreeMap<String, PathBuf>> {
        let (code, saved) = (self.code(), root.with_extension("saved"));
        if code.is_empty() {
            return Ok(BTreeMap::new());
        }
        fissile_fetcher::save(&code, &session.client, &saved).await?;
        let (mut file, mut start) = (File::open(&saved)?, Vec::new());
        file.by_ref().take(4).read_to_end(&mut start)?;
        if !unzip::sniff(&start).unwrap_or(false) {
            let name = |it: &SavedPackage| it.annotations.get(annotation::FILE_NAME).cloned();
            return Ok([(
                self.snapshot.package.as_ref().and_then(name).unwrap_or("code".into()),
                saved,
            )]
            .into());
        }
        file.rewind()?;
        unzip::unpack(file, root)?;
        let mut files = BTreeMap::new();
        for entry in walkdir::WalkDir::new(root) {
            let entry = entry?;
            if !entry.file_type().is_dir() {
                let name = entry
                    .path()
                    .strip_prefix(root)?
                    .to_string_lossy()
                    .replace(char::is_control, "?");
                files.insert(name, entry.into_path());
            }
        }
        Ok(files)
    }
}

#[derive(PartialEq)]
enum Content {
    Text(String),
    /// With its digest.
    Other(String),
}

/// Also says whether it may be run.
fn read(path: Option<&PathBuf>) -> Result<(Content, Option<bool>)> {
    let Some(path) = path else { return Ok((Content::Text(String::new()), None)) };
    let facts = path.symlink_metadata()?;
    if facts.is_symlink() {
        return Ok((Content::Text(format!("a link to {}\n", path.read_link()?.display())), None));
    }
    let text = (facts.len() <= LARGEST_TEXT).then(|| fs::read_to_string(path).ok()).flatten();
    let content = match text.filter(|text| !text.contains('\0')) {
        Some(text) => Content::Text(text),
        None => Content::Other(digest_of_file(&mut File::open(path)?)?),
    };
    Ok((content, Some(facts.permissions().mode() & 0o100 != 0)))
}

fn compare([old, new]: [String; 2], paths: [Option<&PathBuf>; 2]) -> Result<()> {
    let ((before, could_run), (after, can_run)) = (read(paths[0])?, read(paths[1])?);
    if let Some((_, can_run)) = could_run.zip(can_run).filter(|(could, can)| could != can) {
        say(format_args!("File {new} is {} executable", if can_run { "now" } else { "no longer" }));
    }
    match (&before, &after) {
        _ if before == after && paths.contains(&None) => say(format_args!("--- {old}\n+++ {new}")),
        (Content::Text(before), Content::Text(after)) => print(&old, &new, before, after),
        _ if before != after => say(format_args!("Binary files {old} and {new} differ")),
        _ => {}
    }
    Ok(())
}

fn print(old: &str, new: &str, before: &str, after: &str) {
    let diff = TextDiff::configure().timeout(SEARCH_TIME).diff_lines(before, after);
    output::write(diff.unified_diff().header(old, new).to_string().as_bytes());
}
