//! `fissile canary`.

mod gates;
mod rollout;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_client::Write;
use fissile_model::{
    CanaryConfig, Function, FunctionReference, FunctionVersion, HttpTrigger, annotation, callee,
};
use gates::Gates;
pub use rollout::{Rollout, end_for, running, supersede};

use super::Session;
use super::callee::{alias_of, version_name};
use super::flags::{Deletion, Meta, Named, Shown};
use super::listing::{self, Listing, Tabular};
use super::wait::Wait;
use crate::output::{self, say};

const ABORT_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start moving a route's traffic to a new function
    Create {
        #[arg(long)]
        name: String,
        /// A route with weights for the two functions; or one with an alias, and then they are versions
        #[arg(long, value_name = "NAME")]
        httptrigger: String,
        #[arg(long, value_name = "NAME", visible_alias = "newfn")]
        newfunction: String,
        #[arg(long, value_name = "NAME", visible_alias = "oldfn")]
        oldfunction: String,
        #[command(flatten)]
        gates: Gates,
        #[command(flatten)]
        meta: Meta,
    },
    /// Change what the flags name. A new step, interval or threshold starts an ended canary again
    Update {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        gates: Gates,
        #[command(flatten)]
        meta: Meta,
    },
    /// Show a canary, with each step and its reason
    Get(Shown),
    /// List canaries
    List(Listing),
    /// End a canary, and give all traffic back to the old function
    Abort(Named),
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a canary; the route keeps its weights
    Delete {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        deletion: Deletion,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<CanaryConfig>(session).await?,
            Self::Create { name, httptrigger, newfunction, oldfunction, gates, meta } => {
                let mut canary =
                    gates.canary(session.metadata(&name), &httptrigger, &oldfunction, &newfunction);
                meta.apply(&mut canary.metadata);
                create(session, canary).await?;
                session.announce(format_args!("canary config '{name}' created"));
            }
            Self::Update { name, gates, meta } => {
                let edit = |canary: &mut CanaryConfig| {
                    gates.apply(canary);
                    meta.apply(&mut canary.metadata);
                };
                session.edit(&name, edit).await?;
                say(format_args!("canary config '{name}' updated"));
            }
            Self::Get(shown) => shown.unless_printed(session).await?.iter().for_each(show),
            Self::List(listing) => listing.print(session, |_: &CanaryConfig| true).await?,
            Self::Abort(Named { name }) => {
                abort(session, &name).await?;
                say(format_args!("canary config '{name}' aborted"));
            }
            Self::Delete { name, deletion } => {
                session.delete::<CanaryConfig>("canary config", &name, &deletion).await?
            }
        }
        Ok(())
    }
}

async fn create(session: &Session, mut canary: CanaryConfig) -> Result<()> {
    session.check(Write::Create, &canary).await?;
    let trigger: HttpTrigger = session.get(&canary.spec.trigger).await?;
    if let FunctionReference { name: function, alias, .. } = &trigger.spec.functionref
        && !alias.is_empty()
    {
        for version in [&mut canary.spec.newfunction, &mut canary.spec.oldfunction] {
            *version = version_name(function, version);
            ensure!(
                callee::is_version_of(function, version),
                "the route has an alias, so '{version}' must be a version of function '{function}'"
            );
            if !session.is_drafting() {
                session.get::<FunctionVersion>(version).await?;
            }
        }
        canary
            .weight_in_alias(&alias_of(session, function, alias).await?)
            .map_err(anyhow::Error::msg)?;
        return session.create(&canary).await.map(drop);
    }
    let spec = &canary.spec;
    canary.weight_in(&trigger).map_err(|why| {
        anyhow!(
            "{why}. Set them with: fissile route update --name {} --function {} --weight 100 --function {} --weight 0",
            spec.trigger,
            spec.oldfunction,
            spec.newfunction
        )
    })?;
    for function in [&spec.newfunction, &spec.oldfunction] {
        session.get::<Function>(function).await?;
    }
    session.create(&canary).await.map(drop)
}

/// Returns when the weights are back.
async fn abort(session: &Session, name: &str) -> Result<()> {
    let require = |canary: &CanaryConfig, states: &[&str]| {
        ensure!(
            states.contains(&canary.state()),
            "canary config '{name}' has already ended: it {}",
            canary.state()
        );
        Ok(())
    };
    let mark = |canary: &mut CanaryConfig| {
        canary.metadata.annotations.insert(annotation::ABORT.into(), "true".into());
        require(canary, &[CanaryConfig::PENDING, "aborted"])
    };
    session.update(name, mark).await?;
    let ended = async {
        loop {
            let canary: CanaryConfig = session.get(name).await?;
            if canary.state() != CanaryConfig::PENDING {
                return require(&canary, &["aborted", "failed"]);
            }
            let progress = canary.status.conditions.get("Progressing");
            if let Some(stuck) = progress.filter(|it| it.reason == CanaryConfig::CANNOT_RESTORE) {
                bail!("{}. The abort is carried out once it does", stuck.message);
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let late = "the abort is stored, but the server has not carried it out yet";
    tokio::time::timeout(ABORT_PATIENCE, ended).await.context(late)?
}

/// Fission's columns are those of a list, without READY.
fn show(canary: &CanaryConfig) {
    let (status, columns) = (&canary.status, CanaryConfig::COLUMNS);
    output::table(&columns[..columns.len() - 1], [canary.row()]);
    if !status.steps.is_empty() {
        say("");
        let rows = status
            .steps
            .iter()
            .map(|step| vec![step.time.clone(), step.weight.to_string(), step.reason.clone()]);
        output::table(&["TIME", "WEIGHT", "REASON"], rows);
    }
    if !status.message.is_empty()
        && status.steps.last().is_none_or(|step| step.reason != status.message)
    {
        say(format_args!("\n{}", status.message.replace(char::is_control, " ")));
    }
}

impl Tabular for CanaryConfig {
    const COLUMNS: &[&str] = &[
        "NAME",
        "TRIGGER",
        "FUNCTION-N",
        "FUNCTION-N-1",
        "WEIGHT-INCREMENT",
        "INTERVAL",
        "FAILURE-THRESHOLD",
        "FAILURE-TYPE",
        "STATUS",
        "READY",
    ];

    fn row(&self) -> Vec<String> {
        let spec = self.spec.clone();
        vec![
            self.metadata.name.clone(),
            spec.trigger,
            spec.newfunction,
            spec.oldfunction,
            self.increment().to_string(),
            spec.duration,
            spec.failurethreshold.to_string(),
            spec.failure_type,
            self.state().into(),
            listing::ready(&self.status.conditions),
        ]
    }
}
