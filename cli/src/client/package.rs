//! `fissile package`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fissile_control::client::Write;
use fissile_model::{Archive, Environment, Function, ObjectMeta, Package, PackageSpec};

use super::Session;
use super::code::{Code, CodeFlags};
use super::flags::{Deletion, Shown};
use super::listing::{self, Listing, Tabular};
use crate::output::{self, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a package
    Create {
        /// [default: the file's name and four random characters]
        #[arg(long)]
        name: Option<String>,
        /// Its environment
        #[arg(long)]
        env: String,
        #[command(flatten)]
        code: CodeFlags,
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
    },
    /// Show a package
    #[command(visible_alias = "get")]
    Info(Shown),
    /// Print its code
    Getdeploy {
        #[arg(long)]
        name: String,
        /// Write it to a file instead
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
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
            Self::Create { name, env, code } => {
                let stem = code.first().context("give the code with --code or --deploy")?;
                let name = name.unwrap_or_else(|| generated_name(stem));
                let code = code.read().await?.context("there is no code")?;
                create(session, &name, &env, code).await?;
                say(format_args!("Package '{name}' created"));
            }
            Self::Update { name, env, force, code } => {
                let users = users(session, &name).await?;
                ensure!(
                    force || users.len() < 2,
                    "functions {} use package '{name}'; give --force to change them all",
                    users.join(", ")
                );
                let updated = update(session, &name, env.as_deref(), code.read().await?).await?;
                for user in &users {
                    session
                        .update(user, |function| {
                            refer(function, &updated);
                            Ok(())
                        })
                        .await?;
                }
                say(format_args!("Package '{name}' updated"));
            }
            Self::Info(shown) => shown.unless_printed(session).await?.iter().for_each(describe),
            Self::Getdeploy { name, output } => {
                print_code(session, &session.get(&name).await?, output.as_deref()).await?
            }
            Self::List { orphan, status, listing } => {
                let functions = if orphan { session.client.list(None).await? } else { Vec::new() };
                let has_status = |package: &Package| {
                    status.as_ref().is_none_or(|status| status == package.build_status())
                };
                listing
                    .print(session, |package| has_status(package) && is_orphan(package, &functions))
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

/// Fails with a message that lists the environments that there are.
pub async fn require_environment(session: &Session, name: &str) -> Result<()> {
    if session.exists::<Environment>(name).await? {
        return Ok(());
    }
    let known: Vec<_> =
        session.all::<Environment>().await?.into_iter().map(|known| known.metadata.name).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    bail!("environment '{name}' not found (there are: {known}); make it with `fissile env create`")
}

pub async fn create(
    session: &Session,
    name: &str,
    environment: &str,
    code: Code,
) -> Result<Package> {
    require_environment(session, environment).await?;
    let spec =
        PackageSpec { environment: session.name(environment).into(), ..PackageSpec::default() };
    let mut package = Package::new(session.metadata(name), spec);
    session.check(Write::Create, &package).await?;
    code.upload(session).await?.apply(&mut package);
    match session.create(&package).await {
        Ok(metadata) => Ok(Package { metadata, ..package }),
        Err(error) => {
            discard_archive(session, &package.spec.deployment).await;
            Err(error)
        }
    }
}

/// Takes back a package that was just created, with its upload.
pub async fn discard(session: &Session, package: &Package) {
    let _ = session.client.delete::<Package>(&package.metadata.object_name()).await;
    discard_archive(session, &package.spec.deployment).await;
}

/// The server keeps an archive that something else uses.
async fn discard_archive(session: &Session, archive: &Archive) {
    if let Some(id) = archive.storage_id() {
        let _ = session.client.delete_archive(id).await;
    }
}

pub async fn update(
    session: &Session,
    name: &str,
    environment: Option<&str>,
    code: Option<Code>,
) -> Result<ObjectMeta> {
    session.get::<Package>(name).await?;
    if let Some(environment) = environment {
        require_environment(session, environment).await?;
    }
    let deployment = match code {
        Some(code) => Some(code.upload(session).await?),
        None => None,
    };
    let edit = |package: &mut Package| {
        deployment.iter().for_each(|deployment| deployment.apply(package));
        environment.inspect(|name| package.spec.environment.name = (*name).into());
        Ok(())
    };
    session.update(name, edit).await
}

/// Points a function at a package as it is now.
pub fn refer(function: &mut Function, package: &ObjectMeta) {
    let reference = &mut function.spec.package.packageref;
    (reference.name, reference.namespace) = (package.name.clone(), package.namespace.clone());
    reference.resourceversion.clone_from(&package.resource_version);
}

/// The names of the functions that use a package.
pub async fn users(session: &Session, package: &str) -> Result<Vec<String>> {
    let functions = session.all::<Function>().await?.into_iter();
    Ok(functions
        .filter(|function| function.spec.package.packageref.name == package)
        .map(|function| function.metadata.name)
        .collect())
}

fn is_orphan(package: &Package, functions: &[Function]) -> bool {
    let name = package.metadata.object_name();
    functions
        .iter()
        .all(|function| function.metadata.sibling(&function.spec.package.packageref.name) != name)
}

fn generated_name(path: &str) -> String {
    let file = path.trim_end_matches('/').rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let stem: String = file
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' })
        .take(56)
        .collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("package");
    format!("{stem}-{}", &uuid::Uuid::new_v4().to_string()[..4])
}

/// Nothing is given out until all of it has been checked.
pub async fn print_code(session: &Session, package: &Package, to: Option<&Path>) -> Result<()> {
    let (archive, scratch) = (&package.spec.deployment, tempfile::NamedTempFile::new()?);
    ensure!(!archive.is_empty(), "package '{}' has no code", package.metadata.name);
    fissile_fetcher::save(archive, &session.client, scratch.path()).await?;
    let mut code = BufReader::new(scratch);
    if let Some(path) = to {
        let written = File::create(path).and_then(|mut file| io::copy(&mut code, &mut file));
        return written.map(drop).with_context(|| format!("cannot write {}", path.display()));
    }
    while let part @ [_, ..] = code.fill_buf()? {
        output::write(part);
        let count = part.len();
        code.consume(count);
    }
    Ok(())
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
    say(format_args!("Status:      {}", package.build_status()));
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
            self.build_status(),
            &self.spec.environment.name,
            &status.last_update_timestamp,
            &ready,
            &metadata.namespace,
        ];
        cells.map(String::from).into()
    }
}
