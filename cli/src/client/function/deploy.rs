//! Creating and updating functions. All that can be checked is checked before anything is written.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_control::client::Write;
use fissile_model::{
    ContainerPort, ExecutorType, Function, FunctionSpec, HttpTrigger, Package, PodSpec,
};

use super::settings::{Loading, Settings};
use crate::client::code::CodeFlags;
use crate::client::flags::set;
use crate::client::route::{self, Matching};
use crate::client::{Session, package};
use crate::output::say;

/// The port that Fission expects of a container's image.
const CONTAINER_PORT: u16 = 8888;

#[derive(clap::Args)]
pub struct Source {
    /// Its environment
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// An existing package, in place of code; its environment is used
    #[arg(long, visible_alias = "pkg", value_name = "NAME")]
    pkgname: Option<String>,
    #[command(flatten)]
    code: CodeFlags,
    #[command(flatten)]
    loading: Loading,
}

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten, next_help_heading = "A route to create with it")]
    matching: Matching,
}

#[derive(clap::Args)]
pub struct Update {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    settings: Settings,
    /// Change the package even if other functions use it
    #[arg(short, long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Container {
    /// The program and its arguments, split as a shell would but not run by one
    #[arg(long, allow_hyphen_values = true)]
    command: Option<String>,
    /// Further arguments, split likewise
    #[arg(long, allow_hyphen_values = true)]
    args: Option<String>,
    /// The image; on one machine only the command runs
    #[arg(long)]
    image: Option<String>,
    /// The image's port; on one machine it is $PORT
    #[arg(long)]
    port: Option<u16>,
    /// The secret with which a cluster pulls the image
    #[arg(long, value_name = "NAME")]
    imagepullsecret: Option<String>,
    /// Seconds that an instance may take to end
    #[arg(long, value_name = "SECONDS")]
    graceperiod: Option<u32>,
    #[command(flatten)]
    settings: Settings,
}

/// With the values that Fission's CLI writes.
pub(super) fn blank(session: &Session, name: &str, executor_type: ExecutorType) -> Function {
    let mut spec = FunctionSpec { function_timeout: 60, ..FunctionSpec::default() };
    spec.invoke_strategy.strategy_type = "execution".into();
    let strategy = &mut spec.invoke_strategy.execution_strategy;
    (strategy.executor_type, strategy.specialization_timeout) =
        (executor_type, Function::LEAST_LOAD_TIME);
    if executor_type != ExecutorType::Container {
        (spec.idletimeout, spec.concurrency, spec.requests_per_pod) = (Some(120), 500, 1);
    }
    Function::new(session.metadata(name), spec)
}

/// Stores a function, loads it and gives it its route; or leaves nothing.
async fn establish(
    session: &Session,
    function: &Function,
    settings: &Settings,
    trigger: Option<&HttpTrigger>,
) -> Result<()> {
    let name = session.create(function).await?.object_name();
    let complete = async {
        if !settings.no_wait {
            session.client.load(&name).await?;
        }
        if let Some(trigger) = trigger {
            session.create(trigger).await?;
        }
        Ok(())
    };
    let outcome: Result<()> = complete.await;
    if outcome.is_err() {
        let _ = session.client.delete::<Function>(&name).await;
    }
    outcome
}

async fn roll_out(session: &Session, settings: &Settings) -> Result<()> {
    let name = &settings.name;
    if !settings.no_wait
        && let Err(error) = session.client.load(&session.name(name)).await
    {
        let falls_back = error.has_reason("LoadFailed")
            && session.get::<Function>(name).await?.status.last_good.is_some();
        return Err(if falls_back {
            anyhow!("{error}\nThe last good revision goes on serving.")
        } else {
            error.into()
        });
    }
    say(format_args!("Function '{name}' updated"));
    Ok(())
}

impl Create {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self { source, settings, matching } = self;
        let (name, code) = (&settings.name, source.code.read().await?);
        let (package, environment) = match (&source.pkgname, &source.env, &code) {
            (Some(_), _, Some(_)) => bail!("give either --pkgname or code, not both"),
            (Some(name), ..) => session
                .get(name)
                .await
                .map(|found: Package| (found.metadata, found.spec.environment.name))?,
            (None, Some(environment), Some(_)) => {
                let stem: String = name.chars().take(26).collect();
                (
                    session.metadata(&format!(
                        "{}-{}",
                        stem.trim_end_matches('-'),
                        uuid::Uuid::new_v4()
                    )),
                    environment.clone(),
                )
            }
            (None, _, None) => {
                bail!("give the code with --code or --deploy, or a package with --pkgname")
            }
            (None, None, _) => bail!("--env is required"),
        };
        package::require_environment(session, &environment).await?;
        let mut function = blank(session, name, ExecutorType::Poolmgr);
        function.spec.environment = session.name(&environment).into();
        // A name that is wrong is reported once, for the function, not again for its package.
        function.spec.package.packageref.name = "pending".into();
        source.loading.apply(&mut function);
        settings.apply(&mut function)?;
        session.check(Write::Create, &function).await?;
        let trigger = matching.trigger_for(session, name)?;
        if let Some(trigger) = &trigger {
            route::check(session, Write::Create, trigger).await?;
        }

        let own = match code {
            Some(code) => Some(package::create(session, &package.name, &environment, code).await?),
            None => None,
        };
        package::refer(&mut function, own.as_ref().map_or(&package, |own| &own.metadata));
        let outcome = establish(session, &function, &settings, trigger.as_ref()).await;
        match (&own, &outcome) {
            (Some(own), Ok(())) => say(format_args!("Package '{}' created", own.metadata.name)),
            (Some(own), Err(_)) => package::discard(session, own).await,
            (None, _) => {}
        }
        outcome?;
        say(format_args!("function '{name}' created"));
        if let Some(HttpTrigger { spec, .. }) = trigger {
            say(format_args!("route created: {} {} -> {name}", route::methods(&spec), spec.path()));
        }
        Ok(())
    }
}

impl Update {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self { source, settings, force } = self;
        let (name, code) = (&settings.name, source.code.read().await?);
        let mut function: Function = session.get(name).await?;
        ensure!(
            function.executor_type() != ExecutorType::Container,
            "'{name}' is a container function: use `fn update-container`"
        );
        let package_name =
            source.pkgname.as_ref().unwrap_or(&function.spec.package.packageref.name).clone();
        let (mut environment, mut package) = (source.env.clone(), None);
        if source.pkgname.is_some() {
            let found: Package = session.get(&package_name).await?;
            (environment, package) =
                (environment.or(Some(found.spec.environment.name)), Some(found.metadata));
        }
        let edit = |function: &mut Function| {
            set(&mut function.spec.environment.name, &environment);
            source.loading.apply(function);
            settings.apply(function)
        };
        edit(&mut function)?;
        session.check(Write::Update, &function).await?;
        if code.is_some() || source.env.is_some() {
            let others: Vec<_> = package::users(session, &package_name)
                .await?
                .into_iter()
                .filter(|user| user != name)
                .collect();
            ensure!(
                force || others.is_empty(),
                "package '{package_name}' is also used by {}; give --force to change them all",
                others.join(", ")
            );
            package =
                Some(package::update(session, &package_name, source.env.as_deref(), code).await?);
        }
        let edit = |function: &mut Function| {
            package.iter().for_each(|package| package::refer(function, package));
            edit(function)
        };
        session.update(name, edit).await?;
        roll_out(session, &settings).await
    }
}

impl Container {
    fn apply(&self, function: &mut Function, in_image: bool) -> Result<()> {
        let pod = function
            .spec
            .podspec
            .as_mut()
            .context("it is not a container function: use `fn update`")?;
        pod.extra.0.extend(
            self.graceperiod
                .map(|seconds| ("terminationGracePeriodSeconds".into(), seconds.into())),
        );
        let pull_secrets =
            self.imagepullsecret.as_ref().map(|name| serde_json::json!([{ "name": name }]));
        pod.extra.0.extend(pull_secrets.map(|list| ("imagePullSecrets".into(), list)));
        let container = pod.containers.first_mut().context("the function has no container")?;
        let split = |flag, text| {
            shlex::split(text).with_context(|| format!("{flag} has an unclosed quote"))
        };
        if let Some(command) = &self.command
            && in_image
        {
            container.command = split("--command", command)?;
        } else if let Some(command) = &self.command {
            // The server starts it elsewhere, so what is relative is made so to this folder.
            let here = std::env::current_dir()?;
            // One existing path is one word, whatever characters it holds.
            container.command = if Path::new(command).is_file() {
                vec![command.clone()]
            } else {
                split("--command", command)?
            };
            if let Some(program) =
                container.command.first_mut().filter(|program| program.contains('/'))
            {
                *program = std::path::absolute(&*program)?.to_string_lossy().into();
            }
            container.working_dir = here.to_string_lossy().into();
        }
        set(
            &mut container.args,
            &self.args.as_deref().map(|args| split("--args", args)).transpose()?,
        );
        set(&mut container.image, &self.image);
        if let Some(container_port) =
            self.port.or(container.ports.is_empty().then_some(CONTAINER_PORT))
        {
            container.ports = vec![ContainerPort { container_port, ..ContainerPort::default() }];
        }
        self.settings.apply(function)
    }

    pub async fn create(self, session: &Session) -> Result<()> {
        let name = &self.settings.name;
        let mut function = blank(session, name, ExecutorType::Container);
        let container = fissile_model::Container { name: name.clone(), ..Default::default() };
        function.spec.podspec = Some(PodSpec { containers: vec![container], ..PodSpec::default() });
        self.apply(&mut function, session.client.info().await?.kubernetes)?;
        establish(session, &function, &self.settings, None).await?;
        say(format_args!("function '{name}' created"));
        Ok(())
    }

    pub async fn update(self, session: &Session) -> Result<()> {
        let in_image = session.client.info().await?.kubernetes;
        session.update(&self.settings.name, |function| self.apply(function, in_image)).await?;
        roll_out(session, &self.settings).await
    }
}
