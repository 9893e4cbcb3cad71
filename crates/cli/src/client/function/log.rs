//! `fissile function log`.

use std::time::Duration;

use anyhow::Result;
use fissile_client::Error;
use fissile_model::report::{Level, LogLine, LogQuery};
use futures_util::TryStreamExt;
use jiff::Timestamp;

use crate::client::Session;
use crate::client::callee::Qualifier;
use crate::output::{self, say};
use crate::values::duration;

const USUAL_COUNT: usize = 20;
/// A follower waits so many times for a server that restarts.
const RECONNECTS: u32 = 150;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Log {
    #[arg(long)]
    name: String,
    #[command(flatten)]
    qualifier: Qualifier,
    /// Go on printing new lines
    #[arg(short, long)]
    follow: bool,
    /// Newest first
    #[arg(short, long, conflicts_with = "follow")]
    reverse: bool,
    /// With each line's time, instance, level and request id
    #[arg(short, long)]
    detail: bool,
    /// How many of the newest lines [default: 20, or all with --since or --request-id]
    #[arg(long, value_name = "N", visible_alias = "count")]
    recordcount: Option<usize>,
    /// Only lines from the last 10m, say, or from a time such as 2030-01-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only lines up to such a time
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only what this request has printed; its answer has the id in X-Fission-Request-Id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    request_id: Option<String>,
    /// Only lines of this level or a worse one: debug, info, warn or error
    #[arg(long, value_name = "LEVEL", value_parser = level)]
    level: Option<Level>,
    /// So many lines before and after each match too
    #[arg(short = 'C', long, value_name = "N", conflicts_with = "follow")]
    context: Option<usize>,
    /// Only lines that hold this text, in any case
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

fn level(name: &str) -> Result<Level, &'static str> {
    Level::named(name).ok_or("it must be debug, info, warn or error")
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || duration(text).map(|length| Timestamp::now() - length);
    text.parse().or_else(|_| ago()).map_err(|_| "it must be like 10m, or 2030-01-01T12:00:00Z")
}

impl Log {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (name, versions) = self.qualifier.versions(session, &self.name).await?;
        let mut query = LogQuery {
            version: (!versions.is_empty()).then(|| versions.join(",")),
            after: None,
            count: self
                .recordcount
                .or((self.since.is_none() && self.request_id.is_none()).then_some(USUAL_COUNT)),
            until: self.until.map(|until| until.to_string()),
            request_id: self.request_id.clone(),
            level: self.level.map(|level| level.as_str().into()),
            context: self.context,
            since: self.since.map(|since| since.to_string()),
            filter: self.filter.clone(),
            instance: self.pod.clone(),
            source: self.dbtype.as_ref().map(|name| name.replace("kubernetes", "pods")),
        };
        let name = session.name(&name);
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
        output::note(format_args!("function '{}' was deleted", name.name));
        Ok(())
    }

    fn print(
        &self,
        LogLine { time, instance, version, text, request_id, level, dropped, .. }: LogLine,
    ) {
        if dropped > 0 {
            output::note(format_args!("[fissile] {dropped} lines were dropped"));
        }
        let instance = if instance.is_empty() { "-" } else { &instance };
        let instance = LogLine::source(instance, Some(&*version).filter(|it| !it.is_empty()));
        let (level, request) =
            (level.map_or("-", Level::as_str), request_id.as_deref().unwrap_or("-"));
        say(if self.detail { format!("{time} {instance} {level} {request} {text}") } else { text });
    }
}
