//! `fissile function run-local`: one function on a platform of its own, which lasts as long as the
//! command.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fissile_model::report::LogQuery;
use fissile_model::{Environment, ExecutorType, Function, HttpTrigger, Resource};
use serde_json::json;

use super::invoke::Call;
use super::writing::blank;
use crate::client::code::{Changes, CodeFlags, built_in};
use crate::client::flags::edit_variables;
use crate::client::{Session, manifest, package};
use crate::output::{self, Steps};
use crate::server::Throwaway;
use crate::values::pair;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Local {
    /// The function's name
    #[arg(long, default_value = "local")]
    name: String,
    #[command(flatten)]
    code: CodeFlags,
    /// A built-in runtime, such as python [default: by the names of the files]
    #[arg(long)]
    image: Option<String>,
    /// The same, if there is no --image
    #[arg(long, value_name = "IMAGE")]
    env: Option<String>,
    /// Build what --deploy gives, as if it were --src
    #[arg(long)]
    build: bool,
    /// There is one instance, whichever it is
    #[arg(long, value_name = "TYPE", hide = true, value_parser = ["poolmgr", "newdeploy"])]
    executortype: Option<String>,
    /// The environment's version
    #[arg(long, value_name = "N", default_value_t = 2)]
    env_version: i64,
    /// What to call in the package, such as module.function
    #[arg(long, visible_alias = "entry", default_value = "")]
    entrypoint: String,
    /// A variable; repeatable
    #[arg(short, long, value_name = "K=V", value_parser = pair)]
    env_var: Vec<(String, String)>,
    /// A file with one K=V on each line
    #[arg(long, value_name = "FILE")]
    env_from: Option<PathBuf>,
    /// Serve it until Ctrl-C, in place of calling it once
    #[arg(long)]
    keep: bool,
    /// The same, and load it again whenever a file changes
    #[arg(short, long)]
    watch: bool,
    /// Where it is then served, on loopback; 0 takes a free port
    #[arg(long, default_value_t = 8888)]
    port: u16,
    /// Let the function read and write all that you can
    #[arg(long)]
    no_confinement: bool,
    #[command(flatten, next_help_heading = "The one call")]
    call: Call,
}

impl Local {
    pub async fn run(mut self) -> Result<()> {
        if self.build {
            self.code.take_as_source();
        }
        if let Some(path) = &self.env_from {
            let mut all = read_variables(path)?;
            all.retain(|(name, _)| self.env_var.iter().all(|(given, _)| given != name));
            self.env_var.extend(all);
        }
        self.code.first().context("give a file or a folder with --code")?;
        let (serves, code) = (self.keep || self.watch, self.code.read().await?);
        let image = self
            .image
            .clone()
            .or(self.env.clone())
            .or_else(|| Some(built_in(&code.names())?.name().into()));
        let image = image.context("cannot tell the language from the files: give --image")?;
        let platform =
            Throwaway::start(if serves { self.port } else { 0 }, !self.no_confinement).await?;
        let session = Session::of(platform.client()?);
        let work = async {
            self.establish(&session, &image).await?;
            match serves {
                true => self.serve(&session).await,
                false => self.call_once(&session).await,
            }
        };
        platform.run(work).await
    }

    async fn establish(&self, session: &Session, image: &str) -> Result<()> {
        let (name, metadata) = (&self.name, session.metadata(&self.name));
        let spec =
            json!({ "version": self.env_version, "runtime": { "image": image }, "poolsize": 1 });
        let environment = Environment::from_value(json!({ "metadata": metadata, "spec": spec }))?;
        let mut steps = Steps::default();
        session.client.install(image, |step| steps.show(step)).await?;
        drop(steps);
        session.create(&environment).await?;
        let code = self.code.read().await?;
        let mut function = blank(session, name, ExecutorType::Poolmgr);
        package::refer(&mut function, &package::create(session, name, name, code).await?);
        function.spec.environment = session.name(name).into();
        function.spec.package.function_name.clone_from(&self.entrypoint);
        let given = self.env_var.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        edit_variables(&mut function.spec.env, &given.collect::<Vec<_>>());
        // One instance, so that its state is the only state.
        (function.spec.concurrency, function.spec.requests_per_pod) = (1, 100);
        session.create::<Function>(&function).await?;
        let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
        let spec = json!({ "prefix": "/", "keepPrefix": true, "methods": methods, "functionref": { "type": "name", "name": name } });
        session
            .create(&HttpTrigger::from_value(json!({ "metadata": metadata, "spec": spec }))?)
            .await
            .map(drop)
    }

    async fn call_once(&self, session: &Session) -> Result<()> {
        self.load(session).await?;
        self.call.run(session, &self.name).await?;
        self.print_log(session, &mut 0).await
    }

    async fn serve(&self, session: &Session) -> Result<()> {
        let paths = || if self.watch { self.code.paths() } else { Vec::new() };
        let (mut printed, mut changes) = (0, Changes::from(&paths()));
        let url = session.client.info().await?.router;
        match self.load(session).await {
            Err(error) if !self.watch => return Err(error),
            Err(error) => self.complain(session, &mut printed, error).await?,
            Ok(()) => {}
        }
        output::say(format_args!("Serving at {url}"));
        loop {
            self.print_log(session, &mut printed).await?;
            if changes.have_settled(paths).await {
                match self.reload(session).await {
                    Ok(()) => output::say("Reloaded"),
                    Err(error) => self.complain(session, &mut printed, error).await?,
                }
            }
        }
    }

    async fn reload(&self, session: &Session) -> Result<()> {
        package::update(session, &self.name, None, self.code.read().await?).await?;
        self.load(session).await
    }

    async fn load(&self, session: &Session) -> Result<()> {
        package::await_build(session, &self.name).await?;
        Ok(session.client.load(&session.name(&self.name)).await?)
    }

    /// The log has the same traceback as the error, and is passed over.
    async fn complain(
        &self,
        session: &Session,
        printed: &mut u64,
        error: anyhow::Error,
    ) -> Result<()> {
        output::complain(&anyhow!("{error:#}\nWaiting for a change."));
        tokio::time::sleep(POLL).await;
        let query = LogQuery { after: Some(*printed), count: Some(1), ..LogQuery::default() };
        let lines = session.client.logs(&session.name(&self.name), &query).await?;
        *printed = lines.last().map_or(*printed, |line| line.sequence);
        Ok(())
    }

    async fn print_log(&self, session: &Session, printed: &mut u64) -> Result<()> {
        let query = LogQuery { after: Some(*printed), ..LogQuery::default() };
        for line in session.client.logs(&session.name(&self.name), &query).await? {
            output::note(&line.text);
            *printed = line.sequence;
        }
        Ok(())
    }
}

fn read_variables(path: &Path) -> Result<Vec<(String, String)>> {
    let saved = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let at = |(line, cause)| anyhow!("{}:{line}: {cause}", path.display());
    let text = manifest::decode(&saved).map_err(at)?;
    let lines = (1..).zip(text.lines().map(str::trim));
    let settings = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    settings
        .map(|(number, line)| {
            pair(line.trim_start_matches("export ")).map_err(|cause| at((number, cause)))
        })
        .collect()
}
