//! `fissile alias`.

use std::time::Duration;

use anyhow::{Result, ensure};
use fissile_model::{AliasSpec, FunctionAlias, annotation};

use super::Session;
use super::callee::version_name;
use super::flags::{Deletion, Meta, Patience, Shown, set};
use super::listing::{self, Listing, Tabular};
use super::provisioning::Provisioned;
use super::wait::Wait;
use crate::output::{self, say};

/// With `--wait`, for a version with the digest to be published.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a version of a function a name that can be moved
    Create {
        #[arg(long, value_name = "NAME")]
        function: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Move it, once its target is warm. If that does not load, the old version serves on
    Update {
        #[command(flatten)]
        settings: Settings,
        /// End a split: --version gets all calls
        #[arg(long, conflicts_with_all = ["weight", "secondary_version"])]
        clear_weight: bool,
    },
    /// Show an alias, and the versions that it has had
    Get(Shown),
    /// List aliases
    List {
        /// Only those of this function
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete an alias; its versions stay
    Delete {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        deletion: Deletion,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long)]
    name: String,
    /// The version that it stands for: FUNCTION-v3, v3 or 3
    #[arg(long, conflicts_with = "package_digest")]
    version: Option<String>,
    /// In place of --version, the newest version with this code: sha256:...
    #[arg(long, value_name = "DIGEST")]
    package_digest: Option<String>,
    /// That version's share of the calls
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    weight: Option<u8>,
    /// The version that gets the rest
    #[arg(long, value_name = "VERSION")]
    secondary_version: Option<String>,
    #[command(flatten)]
    provisioned: Provisioned,
    /// Also wait for a version with --package-digest to be published
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    meta: Meta,
}

impl Settings {
    fn apply(&self, alias: &mut FunctionAlias) -> Result<()> {
        let spec = &mut alias.spec;
        let whole =
            |given: &Option<String>| given.as_ref().map(|it| version_name(&spec.function_name, it));
        let (version, secondary) = (whole(&self.version), whole(&self.secondary_version));
        if version.is_some() || self.package_digest.is_some() {
            spec.version = version.unwrap_or_default();
            spec.package_digest = self.package_digest.clone().unwrap_or_default();
        }
        if spec.version == spec.secondary_version && self.weight.is_none() && secondary.is_none() {
            spec.clear_split();
        }
        set(&mut spec.weight, &self.weight.map(i64::from));
        set(&mut spec.secondary_version, &secondary);
        if self.provisioned.is_given() {
            let mut provisioning = alias.provisioning().unwrap_or_default();
            self.provisioned.apply(&mut provisioning)?;
            let annotations = &mut alias.metadata.annotations;
            match provisioning {
                Some(it) => {
                    annotations.insert(annotation::PROVISIONED.into(), serde_json::to_string(&it)?)
                }
                None => annotations.remove(annotation::PROVISIONED),
            };
        }
        self.meta.apply(&mut alias.metadata);
        Ok(())
    }

    async fn conclude(&self, session: &Session, verb: &str) -> Result<()> {
        if session.is_drafting() {
            return Ok(());
        }
        let resolving = async {
            let began = tokio::time::Instant::now();
            loop {
                let Err(error) = session.client.resolve(&session.name(&self.name)).await else {
                    return Ok(());
                };
                let is_early =
                    self.patience.timeout.is_some() || began.elapsed() < PUBLISH_PATIENCE;
                match error.has_reason("DigestUnmatched") {
                    true if !self.wait => {
                        output::warn(format_args!(
                            "{error}; the alias moves when one is published"
                        ));
                        return Ok(());
                    }
                    true if is_early => tokio::time::sleep(POLL).await,
                    _ if error.has_reason("LoadFailed") => {
                        // Or the server would make the move whenever that version came to load.
                        session.edit(&self.name, FunctionAlias::stay).await?;
                        anyhow::bail!("{error}\nThe alias goes on serving what it did.")
                    }
                    _ => return Err(error.into()),
                }
            }
        };
        self.patience.limit("the alias is stored, but has not moved yet", resolving).await?;
        say(format_args!("function alias '{}' {verb}", self.name));
        if self.wait {
            say(format_args!("function alias '{}' resolved", self.name));
        }
        Ok(())
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { function, settings } => {
                ensure!(
                    settings.version.is_some() || settings.package_digest.is_some(),
                    "give --version or --package-digest"
                );
                let spec = AliasSpec { function_name: function, ..AliasSpec::default() };
                let mut alias = FunctionAlias::new(session.metadata(&settings.name), spec);
                settings.apply(&mut alias)?;
                if !session.is_drafting() {
                    session.get::<fissile_model::Function>(&alias.spec.function_name).await?;
                }
                if let Ok(other) = session.get::<FunctionAlias>(&settings.name).await {
                    let (name, owner) = (&settings.name, other.spec.function_name);
                    anyhow::bail!(
                        "function alias '{name}' already exists, for function '{owner}': a namespace has one alias of a name"
                    );
                }
                session.create(&alias).await?;
                settings.conclude(session, "created").await
            }
            Self::Update { settings, clear_weight } => {
                let edit = |alias: &mut FunctionAlias| {
                    if clear_weight {
                        alias.spec.clear_split();
                    }
                    settings.apply(alias)
                };
                session.update(&settings.name, edit).await?;
                settings.conclude(session, "updated").await
            }
            Self::Get(shown) => {
                shown.unless_printed(session).await.map(|it| it.iter().for_each(show))
            }
            Self::List { function, listing } => {
                let is_wanted = |alias: &FunctionAlias| {
                    function.as_ref().is_none_or(|it| *it == alias.spec.function_name)
                };
                listing.print(session, is_wanted).await
            }
            Self::Wait(wait) => wait.run::<FunctionAlias>(session).await,
            Self::Delete { name, deletion } => {
                session.delete::<FunctionAlias>("function alias", &name, &deletion).await
            }
        }
    }
}

fn show(alias: &FunctionAlias) {
    output::table(FunctionAlias::COLUMNS, [alias.row()]);
    say("");
    listing::condition_table(&alias.status.conditions);
    if !alias.status.history.is_empty() {
        say("\nHISTORY:");
        let rows =
            alias.status.history.iter().map(|it| vec![it.version.clone(), it.switched_at.clone()]);
        output::table(&["VERSION", "SWITCHED-AT"], rows);
    }
}

impl Tabular for FunctionAlias {
    const COLUMNS: &[&str] = &[
        "NAME",
        "FUNCTION",
        "VERSION",
        "PACKAGE-DIGEST",
        "WEIGHT",
        "SECONDARY-VERSION",
        "RESOLVED-VERSION",
    ];

    fn row(&self) -> Vec<String> {
        let (spec, weight) =
            (&self.spec, self.spec.weight.map(|it| it.to_string()).unwrap_or_default());
        let cells = [
            &self.metadata.name,
            &spec.function_name,
            &spec.version,
            &spec.package_digest,
            &weight,
            &spec.secondary_version,
            &self.status.resolved_version,
        ];
        cells.map(|cell| listing::or_none(cell)).into()
    }
}
