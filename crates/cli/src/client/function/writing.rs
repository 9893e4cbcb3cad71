//! Creating and updating functions. All that can be checked is checked before anything is written.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_client::{Error, Write};
use fissile_model::{
    ContainerPort, ExecutorType, Function, FunctionSpec, HttpTrigger, Package, PodSpec, Snapshot,
};

use super::settings::{Loading, Settings};
use crate::client::canary::{self, Rollout};
use crate::client::code::CodeFlags;
use crate::client::flags::set;
use crate::client::route::{self, Matching, NewRoute};
use crate::client::{Session, package};
use crate::output;

/// The port that Fission expects of a container's image.
const CONTAINER_PORT: u16 = 8888;

#[derive(clap::Args)]
pub struct Source {
    /// Its environment [default: the one that the files' extension fits]
    #[arg(long, value_name = "NAME")]
    pub env: Option<String>,
    /// An existing package, in place of code; its environment is used
    #[arg(long, visible_alias = "pkg", value_name = "NAME")]
    pub pkgname: Option<String>,
    #[command(flatten)]
    pub code: CodeFlags,
    #[command(flatten)]
    pub loading: Loading,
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
    #[command(flatten, next_help_heading = "A canary")]
    rollout: Rollout,
}

#[derive(clap::Args)]
pub struct UpdateContainer {
    #[command(flatten)]
    container: Container,
    #[command(flatten, next_help_heading = "A canary")]
    rollout: Rollout,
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

/// With the values that Fission's CLI writes, but for two limits that mean more when they are unset.
pub(super) fn blank(session: &Session, name: &str, executor_type: ExecutorType) -> Function {
    let mut spec = FunctionSpec::default();
    spec.invoke_strategy.strategy_type = "execution".into();
    let strategy = &mut spec.invoke_strategy.execution_strategy;
    (strategy.executor_type, strategy.specialization_timeout) =
        (executor_type, Function::LEAST_LOAD_TIME);
    if executor_type != ExecutorType::Container {
        (spec.idletimeout, spec.concurrency) = (Some(120), 500);
    }
    Function::new(session.metadata(name), spec)
}

fn runs_differently(function: &Function, before: &Snapshot) -> bool {
    !Snapshot::of(function, None).changes_since(before).is_empty()
}

/// Loads a function, and passes on what it was found to do.
async fn load(session: &Session, name: &str) -> Result<()> {
    session.client.load(&session.name(name)).await?;
    session.get::<Function>(name).await?.status.warning.lines().for_each(output::warn);
    Ok(())
}

/// Stores a function, loads it and gives it its route; or leaves nothing.
async fn establish(
    session: &Session,
    function: &Function,
    settings: &Settings,
    trigger: Option<&NewRoute>,
) -> Result<()> {
    settings.warn_of_exposure(session).await?;
    let name = session.create(function).await?.object_name();
    let complete = async {
        if !settings.no_wait && !session.is_drafting() {
            load(session, &name.name).await?;
        }
        if let Some(trigger) = trigger {
            trigger.create(session).await?;
        }
        Ok(())
    };
    let outcome: Result<()> = complete.await;
    if outcome.is_err() && !session.is_drafting() {
        let _ = session.client.delete::<Function>(&name).await;
    }
    outcome
}

/// Waits for the build of `package`, if one is given, and then for the function to load.
async fn roll_out(session: &Session, settings: &Settings, package: Option<&String>) -> Result<()> {
    let name = &settings.name;
    settings.warn_of_exposure(session).await?;
    let loading = async {
        if let Some(package) = package {
            package::await_build(session, package).await?;
        }
        load(session, name).await
    };
    if !settings.no_wait
        && !session.is_drafting()
        && let Err(error) = loading.await
    {
        let is_the_codes =
            error.downcast_ref::<Error>().is_none_or(|api| api.has_reason("LoadFailed"));
        let falls_back =
            is_the_codes && session.get::<Function>(name).await?.status.last_good.is_some();
        return Err(if falls_back {
            anyhow!("{error}\nThe last good revision goes on serving.")
        } else {
            error
        });
    }
    session.announce(format_args!("Function '{name}' updated"));
    Ok(())
}

impl Create {
    pub async fn run(self, session: &Session) -> Result<()> {
        let route = self.matching.route_for(session, &self.settings.name).await?;
        create(session, &self.source, &self.settings, route).await
    }
}

pub async fn create(
    session: &Session,
    source: &Source,
    settings: &Settings,
    trigger: Option<NewRoute>,
) -> Result<()> {
    let (name, code) = (&settings.name, source.code.read().await?);
    if source.pkgname.is_some() && !code.has_files() && code.changes_anything() {
        output::warn("--buildcmd and --sign-key are not used with --pkgname: see `pkg update`");
    }
    let (package, environment) = match &source.pkgname {
        Some(_) if code.has_files() => bail!("give either --pkgname or code, not both"),
        Some(name) => session
            .get(name)
            .await
            .map(|found: Package| (found.metadata, found.spec.environment.name))?,
        None if code.has_files() => {
            let environment = match &source.env {
                Some(given) => given.clone(),
                None => code.environment(session).await?,
            };
            (session.metadata(&package::name_for(name)), environment)
        }
        None => {
            bail!("give the code with --code, --src or --deploy, or a package with --pkgname")
        }
    };
    package::require_environment(session, &environment).await?;
    let mut function = blank(session, name, ExecutorType::Poolmgr);
    function.spec.environment = session.name(&environment).into();
    // A name that is wrong is reported once, for the function, not again for its package.
    function.spec.package.packageref.name = "pending".into();
    source.loading.apply(&mut function)?;
    settings.apply(&mut function)?;
    session.check(Write::Create, &function).await?;
    if let Some(NewRoute { trigger, .. }) = &trigger {
        route::check(session, Write::Create, trigger).await?;
    }

    let is_own = source.pkgname.is_none();
    let package = match is_own {
        true => package::create(session, &package.name, &environment, code).await?,
        false => package,
    };
    package::refer(&mut function, &package);
    let complete = async {
        if !settings.no_wait {
            package::await_build(session, &package.name).await?;
        }
        establish(session, &function, settings, trigger.as_ref()).await
    };
    let outcome = complete.await;
    match (is_own, &outcome) {
        (true, Ok(())) => session.announce(format_args!("Package '{}' created", package.name)),
        (true, Err(_)) => package::discard(session, &package.name).await,
        (false, _) => {}
    }
    outcome?;
    session.announce(format_args!("function '{name}' created"));
    if let Some(NewRoute { trigger: HttpTrigger { spec, .. }, .. }) = trigger {
        session.announce(format_args!(
            "route created: {} {} -> {name}",
            route::methods(&spec),
            spec.path()
        ));
    }
    Ok(())
}

impl Update {
    pub async fn run(self, session: &Session) -> Result<()> {
        update(session, &self.source, &self.settings, &self.rollout, self.force).await
    }
}

/// With `force`, it changes a package that other functions use too.
pub async fn update(
    session: &Session,
    source: &Source,
    settings: &Settings,
    rollout: &Rollout,
    force: bool,
) -> Result<()> {
    let is_canary = rollout.is_canary(session)?;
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
        source.loading.apply(function)?;
        settings.apply(function)
    };
    let before = Snapshot::of(&function, None);
    settings.warn_of_dropped(&function);
    edit(&mut function)?;
    session.check(Write::Update, &function).await?;
    let (mut builds, has_code) =
        (source.pkgname.is_some(), code.changes_anything() || source.env.is_some());
    if is_canary {
        package.iter().for_each(|package| package::refer(&mut function, package));
        let trial = match has_code {
            true => {
                package::draft(
                    session,
                    &package_name,
                    &package::name_for(name),
                    source.env.as_deref(),
                    code,
                )
                .await?
            }
            false => None,
        };
        return rollout.run(session, settings, function, trial, edit).await;
    }
    if has_code {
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
    }
    if has_code || builds || runs_differently(&function, &before) {
        canary::supersede(session, name).await?;
    }
    if has_code {
        let updated = package::update(session, &package_name, source.env.as_deref(), code).await?;
        (package, builds) = (Some(updated.0), updated.1);
    }
    let edit = |function: &mut Function| {
        package.iter().for_each(|package| package::refer(function, package));
        edit(function)
    };
    session.update(name, edit).await?;
    roll_out(session, settings, builds.then_some(&package_name)).await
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

    async fn runs_an_image(&self, session: &Session) -> Result<bool> {
        if !session.is_drafting() {
            return Ok(session.client.info().await?.kubernetes);
        }
        let saved =
            session.get::<Function>(&self.settings.name).await.ok().and_then(|it| it.spec.podspec);
        Ok(self.image.is_some()
            || saved.is_some_and(|pod| pod.containers.iter().any(|it| !it.image.is_empty())))
    }

    pub async fn create(self, session: &Session) -> Result<()> {
        let name = &self.settings.name;
        let mut function = blank(session, name, ExecutorType::Container);
        let container = fissile_model::Container { name: name.clone(), ..Default::default() };
        function.spec.podspec = Some(PodSpec { containers: vec![container], ..PodSpec::default() });
        self.apply(&mut function, self.runs_an_image(session).await?)?;
        establish(session, &function, &self.settings, None).await?;
        session.announce(format_args!("function '{name}' created"));
        Ok(())
    }
}

impl UpdateContainer {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (container, settings) = (&self.container, &self.container.settings);
        let (in_image, is_canary) =
            (container.runs_an_image(session).await?, self.rollout.is_canary(session)?);
        let (mut function, edit) =
            (session.get(&settings.name).await?, |it: &mut Function| container.apply(it, in_image));
        let before = Snapshot::of(&function, None);
        settings.warn_of_dropped(&function);
        edit(&mut function)?;
        session.check(Write::Update, &function).await?;
        if is_canary {
            return self.rollout.run(session, settings, function, None, edit).await;
        }
        if runs_differently(&function, &before) {
            canary::supersede(session, &settings.name).await?;
        }
        session.update(&settings.name, edit).await?;
        roll_out(session, settings, None).await
    }
}
