//! `--canary`: an update that becomes a version, and takes a function's calls step by step.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use fissile_client::{Error, Write};
use fissile_model::api::Publication;
use fissile_model::{
    CanaryConfig, Function, ObjectMeta, Package, Resource, Snapshot, annotation, callee,
};
use tokio::time::Instant;

use super::{Gates, POLL, abort};
use crate::client::callee::warn_if_pinned;
use crate::client::function::Settings;
use crate::client::{Session, package};
use crate::output::{self, say};

/// Between notes on what a step waits for.
const REMINDER: Duration = Duration::from_secs(15);
/// For a server that restarts. The canary goes on in the next one.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Rollout {
    /// Give the change a growing share of the calls, and keep it only if those go well
    #[arg(long)]
    canary: bool,
    #[command(flatten)]
    gates: Gates,
}

impl Rollout {
    /// Fails if the flags do not go together.
    pub fn is_canary(&self, session: &Session) -> Result<bool> {
        ensure!(
            self.canary || self.gates == Gates::default(),
            "the flags for a canary's steps and gates need --canary"
        );
        ensure!(
            !self.canary || !session.is_drafting(),
            "--canary needs a server, and does not go with --spec or --dry"
        );
        Ok(self.canary)
    }

    /// `draft` is what `edit` makes of the function. `trial` is a package with its new code, which is then deleted.
    pub async fn run(
        &self,
        session: &Session,
        settings: &Settings,
        draft: Function,
        trial: Option<String>,
        edit: impl Fn(&mut Function) -> Result<()>,
    ) -> Result<()> {
        let name = &settings.name;
        let published = self.publish(session, draft, trial.as_deref()).await;
        if let Some(trial) = &trial {
            package::discard(session, trial).await;
        }
        let version =
            published.map_err(|error| anyhow!("{error:#}\nFunction '{name}' is as it was."))?;
        settings.warn_of_exposure(session).await?;
        supersede(session, name).await?;
        // Labels, provisioned instances and the like change nothing about a call.
        let edit_the_rest = |function: &mut Function| {
            let before = Snapshot::of(function, None);
            edit(function).map(|()| before.restore(function))
        };
        session.update(name, edit_the_rest).await?;
        if version.is_empty() {
            say(format_args!("Nothing has changed in function '{name}', so it needs no canary"));
            return Ok(());
        }
        warn_if_pinned(
            session,
            name,
            "a canary gets none of their calls. To move an alias, see `canary create`",
        )
        .await?;
        let canary = self.start(session, name, &version).await?;
        say(format_args!("canary config '{}' created for version {version}", canary.name));
        if settings.no_wait {
            return Ok(());
        }
        output::note(format_args!(
            "It goes on without this command. To end it: fissile fn rollback --name {name}"
        ));
        follow(session, &canary).await?;
        say(format_args!("Function '{name}' updated"));
        Ok(())
    }

    fn config(&self, session: &Session, function: &str, version: &str) -> CanaryConfig {
        let metadata = session.metadata(&CanaryConfig::name_for(function));
        let mut canary = self.gates.canary(metadata, function, function, version);
        canary.metadata.annotations.insert(annotation::CANARY_OF.into(), "function".into());
        canary
    }

    /// Returns the version, which is empty if the function is that already.
    async fn publish(
        &self,
        session: &Session,
        draft: Function,
        trial: Option<&str>,
    ) -> Result<String> {
        let name = draft.metadata.object_name();
        let canary = self.config(session, &name.name, &callee::version_name(&name.name, 1));
        let earlier = find(session, &name.name).await?;
        ensure!(
            earlier.as_ref().is_none_or(|it| it.function().is_some()),
            "canary config '{}' is a route's, and this canary needs its name: delete it first",
            canary.metadata.name
        );
        session
            .check(if earlier.is_some() { Write::Update } else { Write::Create }, &canary)
            .await?;
        if let Some(package) = trial.or(draft.package_name().as_ref().map(|it| &*it.name)) {
            package::await_build(session, package).await?;
        }
        let publication = Publication {
            draft: Some(draft),
            draft_package: trial.unwrap_or_default().into(),
            ..Default::default()
        };
        Ok(session.client.publish(&name, &publication).await?.version)
    }

    async fn start(&self, session: &Session, name: &str, version: &str) -> Result<ObjectMeta> {
        let (function, mut canary) =
            (session.get::<Function>(name).await?, self.config(session, name, version));
        let package: Option<Package> = match function.package_name() {
            Some(package) => Some(session.get(&package.name).await?),
            None => None,
        };
        let replaced = Snapshot::of(&function, package.as_ref()).digest();
        canary.metadata.annotations.insert(annotation::REPLACES.into(), replaced);
        canary.metadata.set_owner(Function::KIND, &function.metadata);
        match session.client.delete::<CanaryConfig>(&canary.metadata.object_name()).await {
            Err(error) if error.has_reason("NotFound") => {}
            outcome => outcome?,
        }
        session.create(&canary).await
    }
}

async fn find(session: &Session, function: &str) -> Result<Option<CanaryConfig>, Error> {
    match session.client.get(&session.name(&CanaryConfig::name_for(function))).await {
        Err(error) if error.has_reason("NotFound") => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The function's, if `--canary` has started one that has not ended.
pub async fn running(session: &Session, function: &str) -> Result<Option<CanaryConfig>> {
    let is_running =
        |it: &CanaryConfig| it.function().is_some() && it.state() == CanaryConfig::PENDING;
    Ok(find(session, function).await?.filter(is_running))
}

/// Aborts it, and returns its version once that gets no more calls.
pub async fn end_for(session: &Session, function: &str) -> Result<Option<String>> {
    let Some(canary) = running(session, function).await? else { return Ok(None) };
    match abort(session, &canary.metadata.name).await {
        // It was promoted just then.
        Err(_) if running(session, function).await?.is_none() => Ok(None),
        outcome => outcome.map(|()| Some(canary.spec.newfunction)),
    }
}

/// The same, before an update.
pub async fn supersede(session: &Session, function: &str) -> Result<()> {
    if !session.is_drafting()
        && let Some(version) = end_for(session, function).await?
    {
        output::note(format_args!("The canary of version {version} is aborted"));
    }
    Ok(())
}

/// Prints each step, and fails unless the last is the promotion.
async fn follow(session: &Session, created: &ObjectMeta) -> Result<()> {
    let (mut last_step, mut spoke, mut answered) = (String::new(), Instant::now(), Instant::now());
    loop {
        tokio::time::sleep(POLL).await;
        let canary = match session.client.get::<CanaryConfig>(&created.object_name()).await {
            Ok(canary) if canary.metadata.uid == created.uid => canary,
            Err(Error::Unreachable { .. }) if answered.elapsed() < RECONNECT_PATIENCE => continue,
            Err(error) if !error.has_reason("NotFound") => return Err(error.into()),
            _ => bail!("the canary was deleted, or another has taken its place"),
        };
        answered = Instant::now();
        for step in &canary.status.steps {
            if step.time > last_step {
                say(format_args!(
                    "{:3}%  {}",
                    step.weight,
                    step.reason.replace(char::is_control, " ")
                ));
                (last_step, spoke) = (step.time.clone(), answered);
            }
        }
        let (version, message) = (&canary.spec.newfunction, &canary.status.message);
        match canary.state() {
            CanaryConfig::PENDING if spoke.elapsed() >= REMINDER => {
                output::note(format_args!("      {message}"));
                spoke = answered;
            }
            CanaryConfig::PENDING => {}
            "succeeded" => return Ok(()),
            _ => bail!("version {version} is rolled back: {message}"),
        }
    }
}
