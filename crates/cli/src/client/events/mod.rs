//! The commands for timers, message queue triggers and watches, and what they share.

pub mod queue;
pub mod timer;
pub mod watch;

use anyhow::Result;
use fissile_model::{Conditions, FunctionReference, ObjectMeta};

use super::Session;
use super::flags::{Deletion, Meta, Shown, annotate};
use super::listing::{self, Tabular};
use crate::output::{self, say};

/// What each kind has.
trait EventTrigger: Tabular {
    fn function(&self) -> &FunctionReference;

    fn conditions(&self) -> &Conditions;

    /// Lines for `get`.
    fn details(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(clap::Args)]
pub struct Shared {
    /// The pause after the first failure, which then doubles [default: 1s]
    #[arg(long, value_name = "TIME")]
    retry_backoff: Option<String>,
    /// The longest pause [default: 1m]
    #[arg(long, value_name = "TIME")]
    retry_backoff_cap: Option<String>,
    #[command(flatten)]
    meta: Meta,
}

impl Shared {
    /// `own` is the annotation that only this kind has a flag for.
    fn apply(&self, metadata: &mut ObjectMeta, own: (&str, &Option<String>)) {
        let (base, cap) = (&self.retry_backoff, &self.retry_backoff_cap);
        annotate(metadata, [("retry-backoff", base), ("retry-backoff-cap", cap), own]);
        self.meta.apply(metadata);
    }
}

#[derive(clap::Args)]
pub struct Delete {
    #[arg(long, required_unless_present = "function", conflicts_with = "function")]
    name: Option<String>,
    /// All those of this function
    #[arg(long)]
    function: Option<String>,
    #[command(flatten)]
    deletion: Deletion,
}

impl Delete {
    async fn run<T: EventTrigger>(self, session: &Session) -> Result<()> {
        let mut names = Vec::from_iter(self.name);
        if let Some(function) = &self.function {
            let all = session.all::<T>().await?.into_iter();
            names.extend(
                all.filter(|it| it.function().leads_to(function))
                    .map(|it| it.metadata().name.clone()),
            );
            let is_fine = !names.is_empty() || self.deletion.ignorenotfound;
            anyhow::ensure!(is_fine, "function '{function}' has no {}", T::KIND.noun);
        }
        for name in names {
            session.delete::<T>("trigger", &name, &self.deletion).await?;
        }
        Ok(())
    }
}

fn named(session: &Session, name: Option<String>) -> ObjectMeta {
    session.metadata(
        &name.filter(|name| !name.is_empty()).unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
    )
}

fn point_to(reference: &mut FunctionReference, function: &Option<String>) {
    super::flags::set(reference, &function.as_deref().map(FunctionReference::to));
}

async fn warn_unless_there(session: &Session, function: Option<&str>) -> Result<()> {
    let Some(function) = function else { return Ok(()) };
    super::callee::warn_unless_there(session, function, "").await
}

async fn create<T: EventTrigger>(session: &Session, trigger: &T) -> Result<()> {
    let name = session.create(trigger).await?.name;
    warn_unless_there(session, Some(&trigger.function().callee())).await?;
    session.announce(format_args!("trigger '{name}' created"));
    Ok(())
}

async fn show<T: EventTrigger>(session: &Session, shown: &Shown) -> Result<()> {
    if let Some(trigger) = shown.unless_printed::<T>(session).await? {
        output::table(T::COLUMNS, [trigger.row()]);
        say("");
        listing::condition_table(trigger.conditions());
        if let details @ [_, ..] = &trigger.details()[..] {
            say(format_args!("\n{}", details.join("\n")));
        }
    }
    Ok(())
}
