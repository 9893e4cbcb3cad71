//! `fissile package`.

mod writing;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fissile_model::{Archive, Function, Package};
pub use writing::{
    await_build, create, discard, draft, follow_build, name_for, refer, require_environment,
    update, users,
};

use super::code::CodeFlags;
use super::flags::{Deletion, Shown};
use super::listing::{self, Listing, Tabular};
use super::wait::Wait;
use super::{Session, archive};
use crate::output::say;

#[derive(clap::Args)]
pub struct Waiting {
    /// Return at once, and let it build in the background
    #[arg(long)]
    no_wait: bool,
}

#[derive(clap::Args)]
pub struct Download {
    #[arg(long)]
    name: String,
    /// Write it to a file instead
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a package, and build it if it has a source
    Create {
        /// [default: the file's name and four random characters]
        #[arg(long)]
        name: Option<String>,
        /// Its environment [default: the one that the files' extension fits]
        #[arg(long)]
        env: Option<String>,
        #[command(flatten)]
        code: CodeFlags,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Change its code or environment; its functions follow
    Update {
        #[arg(long)]
        name: String,
        #[arg(long)]
        env: Option<String>,
        /// Even if several functions use it
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        code: CodeFlags,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Show a package
    #[command(visible_alias = "get")]
    Info(Shown),
    /// Build it again, unless it is built and nothing has changed
    Rebuild {
        #[arg(long)]
        name: String,
        /// Even then
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Print its source
    Getsrc(Download),
    /// Print its built code
    Getdeploy(Download),
    /// List packages
    List {
        /// Only those that no function uses
        #[arg(long)]
        orphan: bool,
        /// Only those with this build status
        #[arg(long)]
        status: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a package
    Delete {
        #[arg(long, required_unless_present = "orphan", conflicts_with = "orphan")]
        name: Option<String>,
        /// Every package that no function uses
        #[arg(long)]
        orphan: bool,
        /// Even if functions use it
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        deletion: Deletion,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<Package>(session).await?,
            Self::Create { name, env, code, waiting } => {
                let stem = code.first().context("give the code with --code, --src or --deploy")?;
                let (name, code) = (
                    name.filter(|name| !name.is_empty()).unwrap_or_else(|| generated_name(stem)),
                    code.read().await?,
                );
                let env = match env {
                    Some(given) => given,
                    None => code.environment(session).await?,
                };
                create(session, &name, &env, code).await?;
                session.announce(format_args!("Package '{name}' created"));
                waiting.wait(session, &name).await?;
            }
            Self::Update { name, env, force, code, waiting } => {
                let users = users(session, &name).await?;
                ensure!(
                    force || users.len() < 2,
                    "functions {} use package '{name}'; give --force to change them all",
                    users.join(", ")
                );
                let (updated, builds) =
                    update(session, &name, env.as_deref(), code.read().await?).await?;
                for user in &users {
                    session
                        .update(user, |function| {
                            refer(function, &updated);
                            Ok(())
                        })
                        .await?;
                }
                say(format_args!("Package '{name}' updated"));
                if builds {
                    waiting.wait(session, &name).await?;
                }
            }
            Self::Rebuild { name, force, waiting } => {
                if session.client.rebuild(&session.name(&name), force).await?.skipped {
                    say(writing::UNCHANGED);
                } else {
                    say(format_args!("Building package '{name}' again"));
                    waiting.wait(session, &name).await?;
                }
            }
            Self::Getsrc(Download { name, output }) => {
                let source = session.get::<Package>(&name).await?.spec.source;
                ensure!(!source.is_empty(), "package '{name}' has no source");
                archive::download(session, &source, output.as_deref()).await?
            }
            Self::Info(shown) => shown.unless_printed(session).await?.iter().for_each(describe),
            Self::Getdeploy(Download { name, output }) => {
                print_code(session, &name, output.as_deref()).await?
            }
            Self::List { orphan, status, listing } => {
                let functions = if orphan { session.client.list(None).await? } else { Vec::new() };
                let has_status = |package: &Package| {
                    status.as_ref().is_none_or(|status| status == package.build_status().as_str())
                };
                listing
                    .print(session, |package| {
                        has_status(package) && (!orphan || is_orphan(package, &functions))
                    })
                    .await?;
            }
            Self::Delete { name: Some(name), force, deletion, .. } => {
                if let Some(user) = users(session, &name).await?.first().filter(|_| !force) {
                    bail!(
                        "function '{user}' uses package '{name}'; delete it first, or give --force"
                    );
                }
                session.delete::<Package>("Package", &name, &deletion).await?;
            }
            Self::Delete { name: None, deletion, .. } => {
                let (packages, functions) = (session.all::<Package>().await?, session.all().await?);
                for package in packages.iter().filter(|package| is_orphan(package, &functions)) {
                    session.delete::<Package>("Package", &package.metadata.name, &deletion).await?;
                }
            }
        }
        Ok(())
    }
}

impl Waiting {
    async fn wait(&self, session: &Session, name: &str) -> Result<()> {
        if self.no_wait { Ok(()) } else { await_build(session, name).await }
    }
}

pub async fn print_code(session: &Session, name: &str, to: Option<&Path>) -> Result<()> {
    let package: Package = session.get(name).await?;
    let (code, status) = (&package.spec.deployment, package.build_status().as_str());
    ensure!(
        !code.is_empty(),
        "package '{name}' has no code to deploy: its build status is {status}"
    );
    archive::download(session, code, to).await
}

fn is_orphan(package: &Package, functions: &[Function]) -> bool {
    let name = package.metadata.object_name();
    package.version().is_none()
        && functions.iter().all(|it| it.package_name().as_ref() != Some(&name))
}

pub fn generated_name(path: &str) -> String {
    let file = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let stem: String = file
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' })
        .take(56)
        .collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("package");
    format!("{stem}-{}", &uuid::Uuid::new_v4().to_string()[..4])
}

pub fn summary(archive: &Archive) -> String {
    match (archive.literal.0.len(), archive.storage_id()) {
        (_, Some(id)) => format!("stored archive {id}"),
        (0, None) if archive.url.is_empty() => "<none>".into(),
        (0, None) => archive.url.clone(),
        (size, None) => format!("inline, {size} bytes"),
    }
}

fn describe(package: &Package) {
    say(format_args!("Name:        {}", package.metadata.name));
    say(format_args!("Environment: {}", package.spec.environment.name));
    say(format_args!("Status:      {}", package.build_status().as_str()));
    if !package.spec.source.is_empty() {
        say(format_args!("Source:      {}", summary(&package.spec.source)));
    }
    say(format_args!("Deployment:  {}", summary(&package.spec.deployment)));
    listing::condition_table(&package.status.conditions);
    say(format!("Build Logs:\n{}", package.status.buildlog).trim_end());
}

impl Tabular for Package {
    const COLUMNS: &[&str] =
        &["NAME", "BUILD_STATUS", "ENV", "LASTUPDATEDAT", "READY", "NAMESPACE"];

    fn row(&self) -> Vec<String> {
        let (metadata, status, ready) =
            (&self.metadata, &self.status, listing::ready(&self.status.conditions));
        let cells = [
            &metadata.name,
            self.build_status().as_str(),
            &self.spec.environment.name,
            &status.last_update_timestamp,
            &ready,
            &metadata.namespace,
        ];
        cells.map(String::from).into()
    }
}
