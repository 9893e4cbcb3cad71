//! Reads functions' logs from the executor or from InfluxDB.

use std::time::Duration;

use fissile_logs::Influx;
use fissile_model::ObjectName;
use fissile_model::report::{LogLine, LogQuery, ONLY_NOTES};
use jiff::Timestamp;

use crate::api::Api;

/// Nodes deliver their lines at different times, so a follower stays this far behind the present.
const SETTLING: Duration = Duration::from_secs(2);
/// The same for pods, which are read one after another.
const POD_SETTLING: Duration = Duration::from_millis(500);
/// A follower that finds nothing searches this far back, and not through all that is stored.
const LOOK_BACK: Duration = Duration::from_secs(60);
/// From InfluxDB: in one query, and in one answer.
const PAGE: usize = 10_000;
const MOST_LINES: usize = 100_000;

/// Reads a function's log, and then what has been added since.
pub(crate) struct Reader {
    pub api: Api,
    pub function: ObjectName,
    pub uid: String,
    /// Where it is read from, if not from the executor.
    pub influx: Option<Influx>,
    pub query: LogQuery,
    pub since: Option<Timestamp>,
    pub follows: bool,
    /// Lines that were dropped, and that no line has told of yet.
    pub untold: u64,
}

impl Reader {
    /// The first time, the newest lines up to the count; afterwards, all that is new.
    pub async fn next(&mut self, is_first: bool) -> Result<Vec<LogLine>, String> {
        let count = self.query.count.filter(|_| is_first).unwrap_or(usize::MAX);
        let mut lines = match self.influx.clone() {
            Some(influx) => self.ask_influx(&influx, count, is_first).await?,
            None => self.ask_executor(count, is_first).await?,
        };
        lines.drain(..lines.len().saturating_sub(count));
        Ok(lines)
    }

    async fn ask_influx(
        &mut self,
        influx: &Influx,
        count: usize,
        is_first: bool,
    ) -> Result<Vec<LogLine>, String> {
        let after = self.query.after.unwrap_or(0);
        let after = after.max(self.since.map_or(0, nanos).saturating_sub(1));
        let mut until = if self.follows { nanos(Timestamp::now() - SETTLING) } else { u64::MAX };
        let is_resumed = self.follows && self.query.after.is_some() && self.query.count.is_none();
        let read =
            |last, count, newest| influx.read(&self.uid, &self.query, (after, last), count, newest);
        let mut lines = Vec::new();
        if is_first && !is_resumed {
            // One line at least, so that a follower knows where it is.
            let (wanted, mut last) = (count.clamp(1, MOST_LINES), until);
            while let asked @ 1.. = (wanted - lines.len()).min(PAGE) {
                let page = read(last, asked, true).await?;
                let oldest = page.first().filter(|_| page.len() == asked).map(|it| it.sequence);
                lines.extend(page);
                let Some(oldest) = oldest else { break };
                last = oldest - 1;
            }
        } else {
            lines = read(until, PAGE, false).await?;
            until = lines.get(PAGE - 1).map_or(until, |last| last.sequence);
        }
        // No pod prints these, so no logger has seen them. The rest is of use without them.
        let mut notes =
            self.api.platform.logs(&self.function, after, ONLY_NOTES).await.unwrap_or_default();
        notes.retain(|note| note.sequence <= until);
        lines.extend(self.narrowed(notes));
        lines.sort_by_key(|line| line.sequence);
        lines.dedup();
        let searched = nanos(Timestamp::now() - LOOK_BACK).max(after);
        self.query.after = Some(lines.last().map_or(searched, |line| line.sequence));
        Ok(lines)
    }

    async fn ask_executor(&mut self, count: usize, is_first: bool) -> Result<Vec<LogLine>, String> {
        let LogQuery { after, filter, instance, .. } = &self.query;
        let is_narrowed = filter.is_some() || instance.is_some();
        let most = if is_narrowed { usize::MAX } else { count.max(1) };
        let lags = self.follows && self.api.platform.info().kubernetes;
        if lags && is_first {
            // The count is of the lines up to when it was asked.
            tokio::time::sleep(POD_SETTLING).await;
        }
        let until = if lags { nanos(Timestamp::now() - POD_SETTLING) } else { u64::MAX };
        let asking = self.api.platform.logs(&self.function, after.unwrap_or(0), most);
        let mut lines = asking.await.map_err(|failure| failure.to_string())?;
        self.query.after = lines.last().map(|line| line.sequence.min(until)).max(*after);
        lines.retain(|line| line.sequence <= until);
        Ok(self.narrowed(lines))
    }

    fn narrowed(&mut self, mut lines: Vec<LogLine>) -> Vec<LogLine> {
        let LogQuery { filter, instance, .. } = &self.query;
        // A line's time is cut to the millisecond.
        let since = self.since.map(|since| format!("{since:.3}"));
        lines.retain_mut(|line| {
            if since.as_ref().is_some_and(|since| line.time < *since) {
                return false;
            }
            self.untold += line.dropped;
            let is_its =
                |given: &String| !line.instance.is_empty() && given.starts_with(&line.instance);
            let is_wanted = filter.as_ref().is_none_or(|text| line.text.contains(text))
                && instance.as_ref().is_none_or(is_its);
            line.dropped = if is_wanted { std::mem::take(&mut self.untold) } else { 0 };
            is_wanted
        });
        lines
    }
}

/// In a cluster, this is a line's sequence number.
fn nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or(0)
}
