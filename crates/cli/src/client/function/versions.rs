//! `fissile function publish`, `versions` and `gc-versions`.

use anyhow::Result;
use clap::ValueEnum;
use fissile_model::api::{Publication, Published, VersionsCollected};
use fissile_model::{Environment, Function, FunctionAlias, FunctionVersion};

use crate::client::flags::Patience;
use crate::client::listing::{Tabular, age, or_none};
use crate::client::{Session, package};
use crate::output::{self, Format, say};

/// `sha256:` and twelve digits.
const SHORT_DIGEST: usize = 19;

#[derive(clap::Args)]
pub struct Output {
    /// name prints only that
    #[arg(short, long, value_name = "FORMAT", value_parser = ["name", "wide", "json", "yaml"])]
    output: Option<String>,
}

impl Output {
    fn format(&self) -> Option<Format> {
        Format::from_str(self.output.as_ref()?, false).ok()
    }

    fn is_name(&self) -> bool {
        self.output.as_deref() == Some("name")
    }
}

#[derive(clap::Args)]
pub struct Publish {
    #[arg(long)]
    name: String,
    /// A note that is kept with the version
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    description: String,
    /// Wait for its package's build
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    output: Output,
}

impl Publish {
    pub async fn run(self, session: &Session) -> Result<()> {
        let name = &self.name;
        if self.wait
            && let Some(package) = session.get::<Function>(name).await?.package_name()
        {
            self.patience
                .limit(
                    "the package is still being built",
                    package::await_build(session, &package.name),
                )
                .await?;
        }
        let publication = Publication { description: self.description, ..Publication::default() };
        let Published { version, created } =
            session.client.publish(&session.name(name), &publication).await?;
        let conditions = session.get::<Function>(name).await?.status.conditions;
        if conditions.get(Function::LOADED).is_some_and(|it| it.status == "False") {
            output::note(format_args!(
                "Warning: version {version} is the function as it is stored, which has not loaded: see `fn describe`"
            ));
        }
        match self.output.format() {
            _ if self.output.is_name() => say(version),
            Some(Format::Wide) | None => {
                say(format_args!("{} {version}", if created { "created" } else { "unchanged" }));
                let aliases = session.all::<FunctionAlias>().await?;
                let step = match aliases.iter().find(|alias| alias.spec.function_name == *name) {
                    Some(own) => format!("update --name {}", own.metadata.name),
                    None if aliases.iter().all(|alias| alias.metadata.name != "prod") => {
                        format!("create --name prod --function {name}")
                    }
                    None => format!("create --name {name}-prod --function {name}"),
                };
                say(format_args!("next: fissile alias {step} --version {version}"));
            }
            format => {
                output::structured(
                    format,
                    &session.client.get_json::<FunctionVersion>(&session.name(&version)).await?,
                )?;
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Versions {
    #[arg(long)]
    name: String,
    #[command(flatten)]
    output: Output,
}

impl Versions {
    pub async fn run(self, session: &Session) -> Result<()> {
        session.get::<Function>(&self.name).await?;
        let mut versions = session.all::<FunctionVersion>().await?;
        versions.retain(|version| version.spec.function_name == self.name);
        versions.sort_by_key(|version| version.spec.sequence);
        if self.output.is_name() {
            versions.iter().for_each(|version| say(&version.metadata.name));
            return Ok(());
        }
        if output::structured(self.output.format(), &versions)? {
            return Ok(());
        }
        let (aliases, environments) =
            tokio::try_join!(session.all::<FunctionAlias>(), session.all::<Environment>())?;
        let row = |version: &FunctionVersion| {
            let FunctionVersion { metadata, spec, .. } = version;
            let serving = aliases
                .iter()
                .filter(|alias| alias.status.shares().iter().any(|(it, _)| *it == metadata.name));
            let environment =
                environments.iter().find(|it| it.metadata.name == spec.snapshot.environment.name);
            let description = metadata.annotation(FunctionVersion::DESCRIPTION);
            vec![
                metadata.name.clone(),
                spec.sequence.to_string(),
                short_digest(version),
                spec.published_at.clone(),
                or_none(&Vec::from_iter(serving.map(|alias| &*alias.metadata.name)).join(",")),
                age(&metadata.creation_timestamp),
                or_none(
                    environment
                        .map_or("", |it| if version.has_drifted(it) { "True" } else { "False" }),
                ),
                description
                    .unwrap_or(if version.is_draft() { "made for a canary" } else { "" })
                    .into(),
            ]
        };
        let columns = [
            "NAME",
            "SEQUENCE",
            "DIGEST",
            "PUBLISHED",
            "ALIASED-BY",
            "AGE",
            "ENVDRIFT",
            "DESCRIPTION",
        ];
        output::table(
            &columns[..if self.output.format().is_some() { 8 } else { 6 }],
            versions.iter().map(row),
        );
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Collect {
    #[arg(long)]
    name: String,
    /// So many of the newest stay [default: its --retain-versions, or 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
}

impl Collect {
    pub async fn run(self, session: &Session) -> Result<()> {
        let VersionsCollected { deleted, skipped, retained } = session
            .client
            .collect_versions(&session.name(&self.name), self.keep.map(|it| it as usize))
            .await?;
        say(format_args!("deleted {deleted}, skipped {skipped}, retained {retained}"));
        Ok(())
    }
}

fn short_digest(version: &FunctionVersion) -> String {
    version.spec.package_digest.chars().take(SHORT_DIGEST).collect()
}

impl Tabular for FunctionVersion {
    const COLUMNS: &[&str] = &["NAME", "SEQUENCE", "DIGEST", "PUBLISHED"];

    fn row(&self) -> Vec<String> {
        let (name, spec) = (self.metadata.name.clone(), &self.spec);
        vec![name, spec.sequence.to_string(), short_digest(self), spec.published_at.clone()]
    }
}
