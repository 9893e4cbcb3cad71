//! `fissile function log`.

use std::time::Duration;

use anyhow::Result;
use fissile_client::Error;
use fissile_model::report::{LogLine, LogQuery};
use futures_util::TryStreamExt;
use jiff::Timestamp;

use crate::client::Session;
use crate::output::{self, say};
use crate::values::duration;

const USUAL_COUNT: usize = 20;
/// A follower waits so many times for a server that restarts.
const RECONNECTS: u32 = 30;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Log {
    #[arg(long)]
    name: String,
    /// Go on printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Newest first
    #[arg(short, long, conflicts_with = "follow")]
    reverse: bool,
    /// With each line's time and instance
    #[arg(short, long)]
    detail: bool,
    /// How many of the newest lines [default: 20, or all with --since]
    #[arg(long, value_name = "N", visible_alias = "count")]
    recordcount: Option<usize>,
    /// Only lines from the last 10m, say, or from a time such as 2030-01-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only lines that hold this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Only this instance's
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Every instance's, as without it
    #[arg(long, hide = true)]
    all_pods: bool,
    /// Instances are always in their function's namespace
    #[arg(long, value_name = "NAMESPACE", hide = true)]
    pod_namespace: Option<String>,
    /// Where to read [default: influxdb if the server has one]
    #[arg(long, value_name = "SOURCE", value_parser = ["kubernetes", "influxdb"])]
    dbtype: Option<String>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || duration(text).map(|length| Timestamp::now() - length);
    text.parse().or_else(|_| ago()).map_err(|_| "it must be like 10m, or 2030-01-01T12:00:00Z")
}

impl Log {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut query = LogQuery {
            after: None,
            count: self.recordcount.or(self.since.is_none().then_some(USUAL_COUNT)),
            since: self.since.map(|since| since.to_string()),
            filter: self.filter.clone(),
            instance: self.pod.clone(),
            source: self.dbtype.as_ref().map(|name| name.replace("kubernetes", "pods")),
        };
        let name = session.name(&self.name);
        if !self.follow {
            let mut lines = session.client.logs(&name, &query).await?;
            if self.reverse {
                lines.reverse();
            }
            lines.into_iter().for_each(|line| self.print(line));
            return Ok(());
        }
        let mut chances = 0;
        loop {
            let following = async {
                let mut lines = session.client.follow_logs(&name, &query).await?;
                chances = RECONNECTS;
                while let Some(line) = lines.try_next().await? {
                    (query.after, query.count) = (Some(line.sequence), None);
                    self.print(line);
                }
                Ok(())
            };
            match following.await {
                Ok(()) => break,
                Err(Error::Unreachable { .. }) if chances > 0 => chances -= 1,
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
        output::note(format_args!("function '{}' was deleted", self.name));
        Ok(())
    }

    fn print(&self, LogLine { time, instance, text, dropped, .. }: LogLine) {
        if dropped > 0 {
            output::note(format_args!("[fissile] {dropped} lines were dropped"));
        }
        let instance = if instance.is_empty() { "-" } else { &instance };
        say(if self.detail { format!("{time} {instance} {text}") } else { text });
    }
}
