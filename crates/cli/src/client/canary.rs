//! `fissile canary`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fissile_client::Write;
use fissile_model::{CanaryConfig, CanarySpec, Function, annotation};

use super::Session;
use super::flags::{Deletion, Meta, Named, Shown, annotate, set};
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
        /// A route with weights for the two functions
        #[arg(long, value_name = "NAME")]
        httptrigger: String,
        #[arg(long, value_name = "NAME", visible_alias = "newfn")]
        newfunction: String,
        #[arg(long, value_name = "NAME", visible_alias = "oldfn")]
        oldfunction: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name. A new step, interval or threshold starts an ended canary again
    Update {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        settings: Settings,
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

#[derive(clap::Args)]
pub struct Settings {
    /// Percentage points for each step [default: 20]
    #[arg(long, value_name = "PERCENT", visible_alias = "step", value_parser = clap::value_parser!(u8).range(1..=100))]
    increment_step: Option<u8>,
    /// The least time for a step [default: 2m]
    #[arg(long, value_name = "TIME", visible_alias = "interval", alias = "internal")]
    increment_interval: Option<String>,
    /// The share of failed calls that is tolerated [default: 10]
    #[arg(long, value_name = "PERCENT", visible_alias = "threshold")]
    failure_threshold: Option<u8>,
    /// Which 4xx are failures: those beyond the old function's share, or all, as in Fission [default: excess]
    #[arg(long, value_name = "WHICH", value_parser = ["excess", "all"])]
    client_errors: Option<String>,
    /// The least calls of the new function in each step [default: 20]
    #[arg(long, value_name = "N")]
    min_requests: Option<String>,
    /// Roll back if the new function's p99 is over this many times the old one's
    #[arg(long, value_name = "RATIO")]
    max_p99_ratio: Option<String>,
    /// Roll back if a value of this query is over --query-max
    #[arg(long, value_name = "PROMQL")]
    query: Option<String>,
    /// [default: 0]
    #[arg(long, value_name = "NUMBER", allow_hyphen_values = true)]
    query_max: Option<String>,
    #[command(flatten)]
    meta: Meta,
}

impl Settings {
    fn apply(&self, canary: &mut CanaryConfig) {
        let (before, spec) = (canary.spec.clone(), &mut canary.spec);
        set(&mut spec.weightincrement, &self.increment_step);
        set(&mut spec.duration, &self.increment_interval);
        set(&mut spec.failurethreshold, &self.failure_threshold);
        if *spec != before {
            canary.metadata.annotations.remove(annotation::ABORT);
        }
        let gates = [
            ("client-errors", &self.client_errors),
            ("min-requests", &self.min_requests),
            ("max-p99-ratio", &self.max_p99_ratio),
            ("query", &self.query),
            ("query-max", &self.query_max),
        ];
        annotate(&mut canary.metadata, gates);
        self.meta.apply(&mut canary.metadata);
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<CanaryConfig>(session).await?,
            Self::Create { name, httptrigger, newfunction, oldfunction, settings } => {
                let spec = CanarySpec {
                    trigger: httptrigger,
                    weightincrement: 20,
                    duration: "2m".into(),
                    failurethreshold: 10,
                    failure_type: "status-code".into(),
                    newfunction,
                    oldfunction,
                    ..CanarySpec::default()
                };
                let mut canary = CanaryConfig::new(session.metadata(&name), spec);
                annotate(&mut canary.metadata, [("client-errors", &Some("excess".into()))]);
                settings.apply(&mut canary);
                create(session, &canary).await?;
                session.announce(format_args!("canary config '{name}' created"));
            }
            Self::Update { name, settings } => {
                session.edit(&name, |canary| settings.apply(canary)).await?;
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

async fn create(session: &Session, canary: &CanaryConfig) -> Result<()> {
    let spec = &canary.spec;
    session.check(Write::Create, canary).await?;
    canary.weight_in(&session.get(&spec.trigger).await?).map_err(|why| {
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
    session.create(canary).await.map(drop)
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
