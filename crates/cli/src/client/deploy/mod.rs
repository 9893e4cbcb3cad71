//! `fissile deploy`: a project's folder as an environment, a package, a function and a route.

mod project;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fissile_client::Write;
use fissile_environments::Language;
use fissile_fetcher::procfile;
use fissile_model::{
    BuilderShape, Environment, Function, FunctionReference, HttpTrigger, HttpTriggerSpec,
    annotation,
};
use project::Project;
use reqwest::Url;

use super::canary::Rollout;
use super::code::CodeFlags;
use super::flags::set;
use super::function::{self, Loading, Settings, Source};
use super::route::{self, Access, Cors, NewRoute};
use super::{Session, environment};
use crate::folders::variable;
use crate::output;

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.required(false).default_value("").hide_default_value(true).help("The function's name [default: the folder's]")))]
pub struct Deploy {
    /// The project
    #[arg(default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    loading: Loading,
    /// Its environment; a built-in one is made if it is missing [default: one of the project's language]
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Leave out the files and folders that match; without a slash, by their name. Repeatable, and remembered; "" forgets them
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// What builds the source, such as ./build.sh [default: the environment's]
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    buildcmd: Option<String>,
    /// Sign the package with this Ed25519 private key, in PEM
    #[arg(long, value_name = "FILE")]
    sign_key: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Its route")]
    routing: Routing,
    #[command(flatten, next_help_heading = "A canary")]
    rollout: Rollout,
}

#[derive(clap::Args)]
struct Routing {
    /// The path that it is served under [default: /NAME, or / with --host]
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,
    /// Serve it only on this host
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    cors: Cors,
}

impl Routing {
    fn apply(&self, trigger: &mut HttpTrigger) -> Result<()> {
        let spec = &mut trigger.spec;
        let gains_a_host =
            spec.host.is_empty() && self.host.as_ref().is_some_and(|host| !host.is_empty());
        if gains_a_host && spec.prefix.strip_prefix('/') == Some(&spec.functionref.name) {
            spec.prefix = "/".into();
        }
        let prefix =
            self.prefix.as_deref().map(|prefix| route::rooted(prefix.trim_end_matches('/')));
        set(
            &mut trigger.spec.prefix,
            &prefix.map(|it| if it.is_empty() { "/".into() } else { it }),
        );
        set(&mut trigger.spec.host, &self.host);
        self.access.apply(&mut trigger.metadata);
        self.cors.apply(&mut trigger.spec)
    }

    async fn new_route(&self, session: &Session, function: &str) -> Result<NewRoute> {
        let mut route = NewRoute::blank(session, None, function).await?;
        let HttpTrigger { metadata, spec, .. } = &mut route.trigger;
        metadata.annotations.insert(annotation::REBASE.into(), "true".into());
        (spec.functionref, spec.methods) = (FunctionReference::to(function), route::every_method());
        spec.prefix = format!("/{function}");
        self.apply(&mut route.trigger).map(|()| route)
    }
}

impl Deploy {
    pub async fn run(mut self, session: &Session) -> Result<()> {
        self.rollout.is_canary(session)?;
        let project = Project::open(&self.folder)?;
        if self.settings.name.is_empty() {
            self.settings.name = project.name()?;
        }
        route::refuse_empty_rules(|metadata| self.routing.access.apply(metadata))?;
        self.settings.exclude = (!self.exclude.is_empty())
            .then(|| self.exclude.into_iter().filter(|glob| !glob.is_empty()).collect());
        let (settings, name) = (&self.settings, &self.settings.name);
        let stored = match session.exists::<Function>(name).await? {
            true => Some(session.get::<Function>(name).await?),
            false => None,
        };
        let env = match (self.env, &stored) {
            (None, Some(stored)) if serves(session, stored, &project).await? => None,
            (given, _) => Some(environment_for(session, given, &project).await?),
        };
        let entry_point = stored.as_ref().map_or("", |it| &it.spec.package.function_name);
        if self.loading.entrypoint.is_none() && ["", procfile::NAME].contains(&entry_point) {
            let command = project.web_command();
            command.iter().for_each(|command| {
                output::note(format_args!("Its Procfile starts it with: {command}"))
            });
            self.loading.entrypoint = Some(command.map_or("", |_| procfile::NAME).into());
        }
        if project.has(".env") && !settings.has_env_file() && stored.is_none() {
            output::note("To set the variables of .env, add --env-file .env");
        }
        let remembered = stored.as_ref().and_then(|it| it.metadata.annotation(annotation::EXCLUDE));
        let mut exclude = match &settings.exclude {
            Some(given) => given.clone(),
            None => serde_json::from_str(remembered.unwrap_or("[]")).with_context(|| {
                format!("{} is not a JSON list: give --exclude", annotation::EXCLUDE)
            })?,
        };
        exclude.extend(super::spec::folders_in(&project.folder).map(|name| format!("{name}/*")));
        let code = CodeFlags::of_project(&project.folder, exclude, self.buildcmd, self.sign_key);
        let source = Source { env, pkgname: None, code, loading: self.loading };

        let routes = routes_of(session, name).await?;
        let trigger = match routes.first().cloned() {
            None => {
                let route = self.routing.new_route(session, name).await?;
                let trigger = route.trigger.clone();
                if stored.is_none() {
                    function::create(session, &source, settings, Some(route)).await?;
                } else {
                    route::check(session, Write::Create, &trigger).await?;
                    function::update(session, &source, settings, &self.rollout, false).await?;
                    route.create(session).await?;
                }
                trigger
            }
            Some(mut trigger) => {
                self.routing.apply(&mut trigger)?;
                let is_alone = routes.len() == 1 && trigger.spec.functionref.weights().len() == 1;
                ensure!(
                    is_alone || trigger == routes[0],
                    "function '{name}' has several routes, or shares one ({}): change those with `fissile route update`",
                    Vec::from_iter(routes.iter().map(|route| &*route.metadata.name)).join(", ")
                );
                route::check(session, Write::Update, &trigger).await?;
                // First, so that new code never serves without a guard that comes with it.
                session.update(&trigger.metadata.name, |stored| self.routing.apply(stored)).await?;
                match stored {
                    Some(_) => {
                        function::update(session, &source, settings, &self.rollout, false).await?
                    }
                    None => function::create(session, &source, settings, None).await?,
                }
                trigger
            }
        };
        route::warn_of_missing_secrets(session, &trigger).await?;
        if !self.rollout.is_canary(session)? {
            super::callee::warn_if_pinned(session, name, "see `fn publish` and `alias update`")
                .await?;
        }
        if !session.is_drafting() {
            output::say(url(session, &trigger.spec).await?);
        }
        Ok(())
    }
}

/// First the one that `deploy` has made, or else one that it could have. If it made another, the
/// function would be open past the guards of these.
async fn routes_of(session: &Session, function: &str) -> Result<Vec<HttpTrigger>> {
    let mut routes = session.all::<HttpTrigger>().await?;
    routes.retain(|route| route.spec.functionref.leads_to(function));
    routes.sort_by_key(|route| {
        let is_pinned = route.spec.functionref.weights().iter().all(|(name, _)| name != function);
        (
            is_pinned,
            route.metadata.annotation(annotation::REBASE).is_none(),
            route.spec.prefix.is_empty(),
        )
    });
    Ok(routes)
}

/// Whether a function's environment will still do. One of the user's own always does.
async fn serves(session: &Session, function: &Function, project: &Project) -> Result<bool> {
    let name = &function.spec.environment.name;
    if !session.exists::<Environment>(name).await? {
        return Ok(false);
    }
    let own = Language::of_image(&session.get::<Environment>(name).await?.spec.runtime.image);
    Ok(own.ok().zip(project.language().ok()).is_none_or(|(own, found)| own.name() == found.name()))
}

/// Returns its name, and makes it if it is missing.
async fn environment_for(
    session: &Session,
    given: Option<String>,
    project: &Project,
) -> Result<String> {
    let all = session.all::<Environment>().await?;
    let (name, language) = match given {
        Some(name) => match Language::of_image(&name) {
            Ok(language) if all.iter().all(|it| it.metadata.name != name) => (name, language),
            _ => return Ok(name),
        },
        None => {
            let language = project.language()?;
            let fits = |it: &&Environment| {
                Language::of_image(&it.spec.runtime.image).is_ok_and(|own| own == language)
                    && BuilderShape::of(it).is_ok()
                    && !it.is_shared()
            };
            let (usual, _) = language.image_names();
            if let Some(found) = all.iter().filter(fits).min_by_key(|it| it.metadata.name != usual)
            {
                return Ok(found.metadata.name.clone());
            }
            let is_taken = all.iter().any(|it| it.metadata.name == usual);
            (if is_taken { format!("{usual}-apps") } else { usual.into() }, language)
        }
    };
    let (plain, published) = language.image_names();
    let info =
        if session.is_drafting() { Default::default() } else { session.client.info().await? };
    let image = match info.runtime_image {
        _ if !info.kubernetes => plain.into(),
        pattern => pattern
            .with_context(|| {
                format!(
                    "the namespace has no {plain} environment: make one with `fissile env create`"
                )
            })?
            .replace("{}", published),
    };
    environment::create_default(session, &name, image).await.map(|()| name)
}

async fn url(session: &Session, route: &HttpTriggerSpec) -> Result<String> {
    let info = session.client.info().await?;
    let given = variable(Session::ROUTER_VARIABLE);
    let is_named = !route.host.is_empty();
    let base = given.clone().or(info.tls.filter(|_| is_named)).unwrap_or(info.router);
    let mut url: Url = base.parse().with_context(|| format!("'{base}' is not a URL"))?;
    let server = session.client.url().parse::<Url>()?;
    match (is_named, given.is_none(), info.kubernetes) {
        (true, ..) => url.set_host(Some(&route.host))?,
        (_, true, false) if url.host_str() == Some("127.0.0.1") => {
            url.set_host(server.host_str())?
        }
        (_, true, true) => output::note(
            "This is its URL inside the cluster. From outside, use the address of the Service `router`:",
        ),
        _ => {}
    }
    let slash = if route.prefix.is_empty() || route.prefix.ends_with('/') { "" } else { "/" };
    url.set_path(&[route.path(), slash].concat());
    Ok(url.into())
}
