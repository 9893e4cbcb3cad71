//! `fissile environment`.

mod file;
mod impact;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use fissile_client::Write;
use fissile_model::report::InstanceInfo;
use fissile_model::{BuilderShape, Container, Environment, EnvironmentSpec, annotation};

use super::Session;
use super::flags::{Deletion, Meta, Shown, Sizes, annotate, edit_variables, set};
use super::listing::{Listing, Tabular};
use crate::output::{self, Steps, say};
use crate::values::{Edit, edit};

/// What Fission keeps warm, should the object move there.
const FISSION_POOL_SIZE: i64 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an environment, and install its runtime if that is new here
    Create {
        /// An Environment in YAML or JSON, or its short form; flags override it
        #[arg(short, long, value_name = "FILE")]
        file: Option<PathBuf>,
        /// 1 loads one file; 2 and 3 load archives and build too [default: 3]
        #[arg(long)]
        version: Option<i64>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name
    Update(Settings),
    /// Show an environment
    Get(Shown),
    /// List environments
    List(Listing),
    /// List the functions, versions and aliases that a change of it would reach
    Impact(Shown),
    /// Delete an environment
    Delete {
        #[arg(long)]
        name: String,
        /// Even if functions use it
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        deletion: Deletion,
    },
    /// List its instances, warm and loaded
    #[command(visible_aliases = ["pod", "po"])]
    Pods {
        #[command(flatten)]
        shown: Shown,
        /// Only those of this executor type
        #[arg(long, value_name = "TYPE", value_parser = ["poolmgr", "newdeploy", "container"])]
        executortype: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long)]
    name: Option<String>,
    /// The runtime: on one machine python, fastapi, nodejs, go, dotnet, php, rust, binary, or the
    /// absolute path of a program
    #[arg(long)]
    image: Option<String>,
    /// Warm instances to keep [default: it follows the rate of cold starts]
    #[arg(long, value_name = "N")]
    poolsize: Option<u32>,
    /// In a cluster, let a pod hold so many instances, so that a burst need not wait for pods [default: 1]
    #[arg(long, value_name = "N")]
    instances_per_pod: Option<String>,
    /// The builder's image [default: a built-in runtime's own]
    #[arg(long, value_name = "IMAGE")]
    builder: Option<String>,
    /// The builder's command
    #[arg(long, value_name = "COMMAND")]
    buildcmd: Option<String>,
    /// A variable for its builds; repeatable. K- removes one
    #[arg(long, value_name = "K=V", value_parser = edit)]
    builder_env: Vec<Edit>,
    /// Extensions of source files that select it when --env is left out, as in ts,tsx
    #[arg(long, value_name = "LIST")]
    extensions: Option<String>,
    /// Seconds that an instance may take to end
    #[arg(long, visible_alias = "period", value_name = "SECONDS")]
    graceperiod: Option<u32>,
    /// The secret for pulling the image
    #[arg(long, value_name = "NAME")]
    imagepullsecret: Option<String>,
    /// Hand a zip to the runtime without unpacking it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    keeparchive: Option<bool>,
    /// Under Istio, let instances reach other networks
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    externalnetwork: Option<bool>,
    /// A variable for every function of the environment; repeatable. K- removes one
    #[arg(long, value_name = "K=V", value_parser = edit)]
    runtime_env: Vec<Edit>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    meta: Meta,
}

impl Settings {
    fn apply(&self, environment: &mut Environment) -> Result<()> {
        let (metadata, spec) = (&mut environment.metadata, &mut environment.spec);
        set(&mut spec.runtime.image, &self.image);
        set(&mut spec.poolsize, &self.poolsize);
        if self.poolsize.is_some() {
            metadata.annotations.remove(annotation::POOL);
        }
        set(&mut spec.builder.image, &self.builder);
        set(&mut spec.builder.command, &self.buildcmd);
        if self.buildcmd.is_some() {
            metadata.annotations.remove(annotation::BUILD_COMMAND);
        }
        if !self.builder_env.is_empty() {
            let named =
                || Container { name: BuilderShape::CONTAINER.into(), ..Container::default() };
            edit_variables(
                &mut spec.builder.container.get_or_insert_with(named).env,
                &self.builder_env,
            );
        }
        let extensions = self.extensions.clone();
        metadata
            .annotations
            .extend(extensions.map(|list| (annotation::FILE_EXTENSIONS.into(), list)));
        if !spec.builder.image.is_empty() && spec.builder.command.is_empty() {
            spec.builder.command = "build".into();
        }
        set(&mut spec.termination_grace_period, &self.graceperiod.map(i64::from));
        set(&mut spec.imagepullsecret, &self.imagepullsecret);
        set(&mut spec.keeparchive, &self.keeparchive);
        set(&mut spec.allow_access_to_external_network, &self.externalnetwork);
        if !self.runtime_env.is_empty() {
            let named = || Container { name: metadata.name.clone(), ..Container::default() };
            edit_variables(
                &mut spec.runtime.container.get_or_insert_with(named).env,
                &self.runtime_env,
            );
        }
        annotate(metadata, [("instances-per-pod", &self.instances_per_pod)]);
        self.meta.apply(metadata);
        self.sizes.apply(&mut spec.resources)
    }

    async fn prepare(
        &self,
        session: &Session,
        write: Write,
        environment: &mut Environment,
    ) -> Result<()> {
        self.apply(environment)?;
        if self.instances_per_pod.as_ref().is_some_and(|count| !["", "1"].contains(&&**count)) {
            output::note(
                "In a pod that they share, functions must write in $TMPDIR and not in /tmp, and their child processes must find secrets by $FISSILE_SECRETS_DIR",
            );
        }
        install(session, write, environment).await
    }
}

/// Installs the runtime once the environment is known to be valid, and before it is stored.
async fn install(session: &Session, write: Write, environment: &Environment) -> Result<()> {
    session.check(write, environment).await?;
    if session.is_drafting() {
        return Ok(());
    }
    let mut steps = Steps::default();
    Ok(session.client.install(&environment.spec.runtime.image, |step| steps.show(step)).await?)
}

fn blank(session: &Session, name: &str) -> Environment {
    let spec = EnvironmentSpec { version: 3, ..EnvironmentSpec::default() };
    let mut environment = Environment::new(session.metadata(name), spec);
    size_pool_automatically(&mut environment);
    environment
}

/// With default settings. One that someone else makes meanwhile will do.
pub async fn create_default(session: &Session, name: &str, image: String) -> Result<()> {
    let mut environment = blank(session, name);
    environment.spec.runtime.image = image;
    let creating = async {
        install(session, Write::Create, &environment).await?;
        session.create(&environment).await
    };
    match creating.await {
        Ok(_) => session.announce(format_args!("environment '{name}' created")),
        Err(_) if session.exists::<Environment>(name).await? => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

fn size_pool_automatically(environment: &mut Environment) {
    environment.spec.poolsize = FISSION_POOL_SIZE;
    environment.metadata.annotations.insert(annotation::POOL.into(), "auto".into());
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create { file, version, settings } => {
                let document = file.as_deref().map(file::read).transpose()?;
                let mut environment = match &document {
                    Some(document) => file::parse(document)?,
                    None => {
                        ensure!(settings.name.is_some(), "--name is required, or a file with -f");
                        ensure!(
                            settings.image.is_some(),
                            "--image is required, such as python, nodejs or go"
                        );
                        blank(session, "")
                    }
                };
                set(&mut environment.metadata.name, &settings.name);
                set(&mut environment.spec.version, &version);
                if environment.metadata.namespace.is_empty() {
                    environment.metadata.namespace.clone_from(&session.namespace);
                }
                let prepared = settings.prepare(session, Write::Create, &mut environment).await;
                prepared.map_err(|error| file::locate(error, document.as_ref()))?;
                let name = session.create(&environment).await?.name;
                session.announce(format_args!("environment '{name}' created"));
            }
            Self::Update(settings) => {
                let name = settings.name.as_ref().context("--name is required")?;
                settings.prepare(session, Write::Update, &mut session.get(name).await?).await?;
                session.update(name, |environment| settings.apply(environment)).await?;
                say(format_args!("environment '{name}' updated"));
            }
            Self::Get(shown) => {
                if let Some(Environment { metadata, spec, .. }) =
                    shown.unless_printed(session).await?
                {
                    output::table(&["NAME", "IMAGE"], [vec![metadata.name, spec.runtime.image]]);
                }
            }
            Self::Impact(shown) => impact::print(session, &shown).await?,
            Self::List(listing) => listing.print::<Environment>(session, |_| true).await?,
            Self::Delete { name, force, deletion } => {
                if !force && let Some(user) = impact::first_user(session, &name).await? {
                    bail!("{user} uses environment '{name}'; delete it first, or give --force");
                }
                session.delete::<Environment>("environment", &name, &deletion).await?;
            }
            Self::Pods { shown, executortype } => {
                let is_wanted = |info: &InstanceInfo| {
                    executortype.as_ref().is_none_or(|only| only == info.executor_type.as_str())
                };
                shown.print_instances::<Environment>(session, is_wanted).await?
            }
        }
        Ok(())
    }
}

impl Tabular for Environment {
    const COLUMNS: &[&str] = &[
        "NAME",
        "IMAGE",
        "BUILDER_IMAGE",
        "POOLSIZE",
        "MINCPU",
        "MAXCPU",
        "MINMEMORY",
        "MAXMEMORY",
        "EXTNET",
        "GRACETIME",
        "NAMESPACE",
    ];

    fn row(&self) -> Vec<String> {
        let (metadata, spec) = (&self.metadata, &self.spec);
        let pool = self.pool_size().map_or("auto".into(), |size| size.to_string());
        let mut row = vec![
            metadata.name.clone(),
            spec.runtime.image.clone(),
            spec.builder.image.clone(),
            pool,
        ];
        row.extend(Sizes::cells(&spec.resources));
        let grace = spec.termination_grace_period.unwrap_or(Self::GRACE_PERIOD);
        row.extend([
            spec.allow_access_to_external_network.to_string(),
            grace.to_string(),
            metadata.namespace.clone(),
        ]);
        row
    }
}
