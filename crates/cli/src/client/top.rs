//! `fissile top`: how each function is doing, live.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use fissile_model::Function;
use fissile_model::report::{Figures, Reading};

use super::Session;
use crate::output::{self, Format};
use crate::values::duration;

const COLUMNS: [&str; 8] =
    ["NAME", "NAMESPACE", "RATE", "ERRORS", "P50", "P99", "INSTANCES", "BACKLOG"];
const LEAST_INTERVAL: Duration = Duration::from_millis(100);
/// Moves to the top left corner, and clears all below it.
const CLEAR: &[u8] = b"\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Top {
    /// Only this function
    #[arg(long)]
    name: Option<String>,
    /// Those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(long, value_name = "COLUMN", default_value = "rate")]
    sort: Order,
    /// Over this time, up to 24h, in place of the last 5 seconds
    #[arg(long, value_name = "TIME", value_parser = duration)]
    since: Option<Duration>,
    /// Between two tables
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,
    /// Stop after so many tables [default: 1, or on a terminal when interrupted]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Rate,
    Errors,
    P99,
    Name,
}

impl Top {
    pub async fn run(self, session: &Session) -> Result<()> {
        if let Some(name) = self.name.as_ref().filter(|_| !self.all_namespaces) {
            session.get::<Function>(name).await?;
        }
        let is_table = matches!(self.output, None | Some(Format::Wide));
        let is_live = is_table && std::io::stdout().is_terminal() && self.count != Some(1);
        for round in 0..self.count.unwrap_or(if is_live { u64::MAX } else { 1 }) {
            if round > 0 {
                tokio::time::sleep(self.interval.max(LEAST_INTERVAL)).await;
            }
            match self.figures(session).await {
                Ok(all) if is_live => draw(&all, self.since.map_or(5, |it| it.as_secs())),
                // The server may be restarting.
                Err(error) if is_live && round > 0 => {
                    output::write(CLEAR);
                    output::say(format_args!("{error:#}"));
                }
                Ok(all) if is_table => {
                    output::write(if round > 0 { b"\n" } else { b"" });
                    output::table(&COLUMNS, all.iter().map(row));
                }
                outcome => drop(output::structured(self.output, &outcome?)?),
            }
        }
        Ok(())
    }

    async fn figures(&self, session: &Session) -> Result<Vec<Figures>> {
        let mut all = session
            .client
            .figures(
                (!self.all_namespaces).then_some(&session.namespace),
                self.since.map(|it| it.as_secs()),
            )
            .await?;
        all.retain(|figures| self.name.as_ref().is_none_or(|name| *name == figures.name));
        let key = |Figures { now, .. }: &Figures| match self.sort {
            Order::Rate => now.rate,
            Order::Errors => now.error_rate,
            Order::P99 => now.p99.unwrap_or(0.0),
            Order::Name => 0.0,
        };
        all.sort_by(|a, b| key(b).total_cmp(&key(a)).then_with(|| a.name.cmp(&b.name)));
        Ok(all)
    }
}

/// Shows what fits the terminal.
fn draw(all: &[Figures], seconds: u64) {
    let height = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_row);
    let room = usize::from(if height == 0 { 24 } else { height }).saturating_sub(5).max(1);
    let sum = |part: fn(&Reading) -> f32| all.iter().fold(0.0, |sum, it| sum + part(&it.now));
    output::write(CLEAR);
    output::say(format_args!(
        "functions: {}   calls: {}   errors: {}   (the last {seconds} seconds; Ctrl-C ends)\n",
        all.len(),
        rate(sum(|now| now.rate)),
        rate(sum(|now| now.error_rate)),
    ));
    output::table(&COLUMNS, all.iter().take(room).map(row));
    if all.len() > room {
        output::say(format_args!("and {} more", all.len() - room));
    }
}

fn row(Figures { name, namespace, now, .. }: &Figures) -> Vec<String> {
    let (instances, backlog) = (now.instances.to_string(), now.backlog.to_string());
    let (calls, errors) = (rate(now.rate), rate(now.error_rate));
    vec![
        name.clone(),
        namespace.clone(),
        calls,
        errors,
        time(now.p50),
        time(now.p99),
        instances,
        backlog,
    ]
}

fn rate(per_second: f32) -> String {
    if per_second > 0.0 && per_second < 0.05 {
        return format!("{:.1}/h", per_second * 3600.0);
    }
    format!("{per_second:.*}/s", usize::from(per_second < 100.0))
}

fn time(seconds: Option<f32>) -> String {
    match seconds {
        None => "-".into(),
        Some(seconds @ 1.0..) => format!("{seconds:.1}s"),
        Some(seconds @ 0.01..) => format!("{:.0}ms", seconds * 1000.0),
        Some(seconds) => format!("{:.2}ms", seconds * 1000.0),
    }
}
