//! `fissile timetrigger`.

use anyhow::{Result, anyhow};
use fissile_model::{Conditions, Schedule, TimeTrigger, TimerRun};
use jiff::Timestamp;

use super::{Delete, EventTrigger, Shared};
use crate::client::Session;
use crate::client::flags::{Shown, annotate, set};
use crate::client::listing::{self, Listing, Tabular};
use crate::client::wait::Wait;
use crate::output::say;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Call a function on a schedule
    #[command(mut_arg("function", |it| it.required(true)), mut_arg("cron", |it| it.required(true)))]
    Create {
        /// [default: a UUID]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change what the flags name
    Update {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a timer, its conditions, its last run and its next
    Get(Shown),
    /// List timers
    List(Listing),
    /// Wait until it has a condition
    Wait(Wait),
    /// Delete a timer
    Delete(Delete),
    /// Show when an expression fires next; this needs no server
    #[command(visible_alias = "show")]
    Showschedule(Preview),
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Such as '30 9 * * MON-FRI', '*/5 * * * * *', '@every 90s' or 'CRON_TZ=Europe/Oslo @daily'
    #[arg(long, value_name = "SCHEDULE")]
    cron: Option<String>,
    /// [default: POST]
    #[arg(long)]
    method: Option<String>,
    /// The path that the function sees [default: /]
    #[arg(long, value_name = "PATH")]
    subpath: Option<String>,
    /// Further attempts after a failed call [default: 0]
    #[arg(long, value_name = "N")]
    maxretries: Option<String>,
    /// Skip a tick that cannot begin within this time, as after an outage [default: it is never too late]
    #[arg(long, value_name = "TIME")]
    starting_deadline: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args)]
pub struct Preview {
    #[arg(long, value_name = "SCHEDULE")]
    cron: String,
    /// How many ticks
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    round: u32,
    /// Start at this time, such as 2030-01-01T00:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<Timestamp>,
}

impl Settings {
    fn apply(&self, trigger: &mut TimeTrigger) {
        let spec = &mut trigger.spec;
        super::point_to(&mut spec.functionref, &self.function);
        set(&mut spec.cron, &self.cron);
        set(&mut spec.method, &self.method.as_deref().map(str::to_ascii_uppercase));
        set(&mut spec.subpath, &self.subpath);
        annotate(&mut trigger.metadata, [("starting-deadline", &self.starting_deadline)]);
        self.shared.apply(&mut trigger.metadata, ("max-retries", &self.maxretries));
    }
}

impl Preview {
    pub fn run(&self) -> Result<()> {
        let schedule =
            Schedule::parse(&self.cron).map_err(|problem| anyhow!("--cron: {problem}"))?;
        let start = self.from.unwrap_or_else(Timestamp::now);
        let local = |time: Timestamp| {
            time.to_zoned_datetime(schedule.zone.clone()).strftime("%FT%T%:z").to_string()
        };
        let spelled = |time| local(time).replace("+00:00", "Z");
        say(format_args!("Current Server Time: \t{}", spelled(start)));
        let ticks = std::iter::successors(Some(start), |last| schedule.next(*last, start)).skip(1);
        for (number, tick) in (1..=self.round).zip(ticks) {
            say(format_args!("Next {number} invocation: \t{}", spelled(tick)));
        }
        Ok(())
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Wait(wait) => wait.run::<TimeTrigger>(session).await,
            Self::Create { name, settings } => {
                let mut trigger = TimeTrigger::new(super::named(session, name), Default::default());
                settings.apply(&mut trigger);
                super::create(session, &trigger).await
            }
            Self::Update { name, settings } => {
                session.edit(&name, |trigger| settings.apply(trigger)).await?;
                super::warn_unless_there(session, settings.function.as_deref()).await?;
                say(format_args!("trigger '{name}' updated"));
                Ok(())
            }
            Self::Get(shown) => super::show::<TimeTrigger>(session, &shown).await,
            Self::List(listing) => listing.print::<TimeTrigger>(session, |_| true).await,
            Self::Delete(delete) => delete.run::<TimeTrigger>(session).await,
            Self::Showschedule(preview) => preview.run(),
        }
    }
}

impl Tabular for TimeTrigger {
    const COLUMNS: &[&str] = &["NAME", "CRON", "FUNCTION_NAME", "METHOD", "SUBPATH", "READY"];

    fn row(&self) -> Vec<String> {
        let (name, cron) = (self.metadata.name.clone(), self.spec.cron.clone());
        let ready = listing::ready(self.conditions());
        vec![name, cron, self.function().callee(), self.method(), self.target(), ready]
    }
}

impl EventTrigger for TimeTrigger {
    fn function(&self) -> &fissile_model::FunctionReference {
        &self.spec.functionref
    }

    fn conditions(&self) -> &Conditions {
        &self.status.conditions
    }

    fn details(&self) -> Vec<String> {
        let last = match &self.status.last_run {
            TimerRun { time, .. } if time.is_empty() => "never".into(),
            TimerRun { time, outcome, message } => format!("{time} {outcome} {message}"),
        };
        let schedule = Schedule::parse(&self.spec.cron).ok();
        let next = schedule.and_then(|it| it.next(Timestamp::now(), self.metadata.created()));
        vec![
            format!("Last run: {}", last.trim_end().replace(char::is_control, " ")),
            format!("Next run: {}", next.map_or("never".into(), |time| time.to_string())),
        ]
    }
}
