//! `fissile spec`: an application as a folder of files, in Fission's format.

mod apply;
mod checks;
mod commit;
mod drafts;
mod folder;
mod uploads;

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result, ensure};
pub use drafts::{Drafting, Drafts};
pub use folder::Folder;
use folder::{CONFIG, Location, SpecDir};
use serde_json::json;
pub use uploads::stand_in;

use super::manifest::{CLASSES, Report};
use super::reconcile::{Live, Plan, StagedArchives};
use super::{GlobalOptions, Session};
use crate::output::{self, say};

const CONFIG_FILE: &str = "fission-deployment-config.yaml";
const README: &str = "\
The YAML files here describe an application's environments, packages, functions and triggers.

    fissile fn create --spec ...    adds a file here, as any create command does with --spec
    fissile spec validate           checks them
    fissile spec apply --wait       makes the server match them

Keep this folder in version control. The uid in fission-deployment-config.yaml marks the objects
that belong to it, so leave that as it is, and give a copy of the folder a new one.
";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a spec folder
    Init {
        #[command(flatten)]
        folder: SpecDir,
        /// The application's name [default: the current folder's]
        #[arg(long)]
        name: Option<String>,
        /// What marks its objects [default: a new UUID]
        #[arg(long, visible_alias = "id", value_name = "UID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        deployid: Option<String>,
    },
    /// Check the files, and against the server too if one answers
    Validate {
        #[command(flatten)]
        location: Location,
        /// Pass objects that exist and belong to another folder, or to none
        #[arg(long)]
        allowconflicts: bool,
    },
    /// Make the server match the files. If any is invalid, nothing is changed
    Apply(apply::Apply),
    /// List the server's objects that belong to the folder
    List {
        #[command(flatten)]
        location: Location,
        /// Those with this uid, in place of the folder's
        #[arg(long, visible_alias = "id", value_name = "UID")]
        deployid: Option<String>,
        /// List every namespace
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
    /// Delete those of the folder's objects that the files name
    Destroy {
        #[command(flatten)]
        location: Location,
        /// In their place, all that has the folder's uid, in every namespace
        #[arg(short, long)]
        force: bool,
    },
}

impl Command {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        match self {
            Self::Init { folder, name, deployid } => init(&folder, name, deployid),
            Self::Validate { location, allowconflicts } => {
                apply::validate(&location, allowconflicts, global).await
            }
            Self::Apply(apply) => apply.run(&Session::open(global).await?).await,
            Self::List { location, deployid, all_namespaces } => {
                list(&Session::open(global).await?, &location, deployid, all_namespaces).await
            }
            Self::Destroy { location, force } => {
                destroy(&Session::open(global).await?, &location, force).await
            }
        }
    }
}

/// The names of the spec folders at the top of a project, which are no part of its code.
pub fn folders_in(project: &std::path::Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(project).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.path().join(CONFIG_FILE).is_file())
        .map(|entry| entry.file_name().to_string_lossy().into())
}

fn init(folder: &SpecDir, name: Option<String>, uid: Option<String>) -> Result<()> {
    let (path, here) = (&folder.specdir, std::env::current_dir()?);
    let name =
        name.unwrap_or_else(|| here.file_name().unwrap_or_default().to_string_lossy().into());
    let uid = uid.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let config = json!({ "apiVersion": "fission.io/v1", "kind": CONFIG, "name": name, "uid": uid });
    let (file, readme) = (path.join(CONFIG_FILE), path.join("README"));
    ensure!(!file.exists(), "{} already exists", file.display());
    let writing = || {
        fs::create_dir_all(path)?;
        if !readme.exists() {
            fs::write(&readme, README)?;
        }
        anyhow::Ok(fs::write(&file, serde_saphyr::to_string(&config)?)?)
    };
    writing().with_context(|| format!("cannot write in {}", path.display()))?;
    say(format_args!("Created the spec folder {}", path.display()));
    Ok(())
}

/// For the commands that need only the names in it.
fn read(location: &Location, session: &Session) -> Result<Folder> {
    let mut report = Report::default();
    let mut folder = Folder::read(location, &mut report)?;
    if report.has_errors() {
        report.conclude()?;
    }
    folder.claim(&session.namespace, false);
    Ok(folder)
}

async fn list(
    session: &Session,
    location: &Location,
    uid: Option<String>,
    all: bool,
) -> Result<()> {
    let folder = match uid {
        Some(uid) => Folder { uid, ..Folder::default() },
        None => read(location, session)?,
    };
    ensure!(
        !folder.uid.is_empty(),
        "the folder has no {CONFIG}: give --deployid, or run `fissile spec init`"
    );
    let (live, mut is_first) = (Live::fetch(&session.client).await?, true);
    let named = folder.objects.iter().map(|object| object.name().namespace);
    let namespaces: HashSet<_> = named.chain([session.namespace.clone()]).collect();
    for class in &CLASSES {
        let own = live.all().filter(|(of, name, stored)| {
            of.kind == class.kind
                && folder.owns(stored)
                && (all || namespaces.contains(&name.namespace))
        });
        let objects: Vec<_> = own.map(|(_, _, stored)| stored.clone()).collect();
        if !objects.is_empty() {
            let gap = if std::mem::take(&mut is_first) { "" } else { "\n" };
            say(format_args!("{gap}{}s:", class.kind.name));
            (class.print)(objects);
        }
    }
    if is_first {
        output::note(format_args!("No object has the uid '{}'", folder.uid));
    }
    Ok(())
}

async fn destroy(session: &Session, location: &Location, force: bool) -> Result<()> {
    let (folder, live) = (read(location, session)?, Live::fetch(&session.client).await?);
    ensure!(!force || !folder.uid.is_empty(), "--force needs the uid of a {CONFIG}");
    let named = folder.names();
    let mut doomed = Vec::new();
    for (class, name, stored) in live.all() {
        match (named.contains(&(class.kind.name, name.clone())), folder.owns(stored)) {
            (is_named, true) if is_named || force => doomed.push((class, name.clone())),
            (true, false) => output::warn(format_args!(
                "{} '{}' is not this folder's, and stays; `spec apply --allowconflicts` takes it over",
                class.kind.noun, name.name
            )),
            _ => {}
        }
    }
    let mut plan = Plan::new([], &live, false);
    plan.delete(doomed);
    if plan.is_empty() {
        say("Nothing to delete.");
    }
    plan.carry_out(session, &StagedArchives::new()?).await
}
