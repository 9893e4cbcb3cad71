//! Reads functions' logs: from the store of one machine, or in a cluster from the pods or from InfluxDB.

use std::time::Duration;

use fissile_logs::{Influx, Selection};
use fissile_model::ObjectName;
use fissile_model::report::{LogLine, ONLY_NOTES};
use jiff::Timestamp;

use crate::api::Api;

/// Nodes deliver their lines at different times, so a follower stays this far behind the present.
const SETTLING: Duration = Duration::from_secs(2);
/// The same for pods, which are read one after another.
const POD_SETTLING: Duration = Duration::from_millis(500);
/// A follower that finds nothing searches this far back, and not through all that is stored.
const LOOK_BACK: Duration = Duration::from_secs(60);
/// In one query of InfluxDB.
const PAGE: usize = 10_000;

/// Reads a function's log, and then what has been added since.
pub(crate) struct Reader {
    pub api: Api,
    pub function: ObjectName,
    pub uid: String,
    /// Where a cluster's is read from, if not from the pods.
    pub influx: Option<Influx>,
    pub selection: Selection,
    pub follows: bool,
}

impl Reader {
    /// The first time, the newest lines up to the count; afterwards, all that is new.
    pub async fn next(&mut self, is_first: bool) -> Result<Vec<LogLine>, String> {
        let Selection { after, count, .. } = self.selection;
        let goes_on = !is_first || (self.follows && after.is_some() && count.is_none());
        let count = count.filter(|_| is_first).unwrap_or(usize::MAX);
        let lines = match (&self.api.logs, self.influx.clone()) {
            (_, Some(influx)) => self.ask_influx(&influx, count, goes_on).await?,
            (None, None) => self.ask_pods(count, is_first).await?,
            (Some(store), None) => {
                let reading = store.read(&self.uid, &self.selection, goes_on).await;
                let (lines, reached) =
                    reading.map_err(|error| format!("cannot read the log: {error}"))?;
                self.selection.after = reached.or(Some(0));
                return Ok(lines);
            }
        };
        Ok(self.selection.apply(lines, count))
    }

    async fn ask_influx(
        &mut self,
        influx: &Influx,
        count: usize,
        goes_on: bool,
    ) -> Result<Vec<LogLine>, String> {
        let Selection { after, since, until, context, .. } = self.selection;
        let after = after.unwrap_or(0).max(since.map_or(0, nanos).saturating_sub(1));
        let until = until.map_or(u64::MAX, |time| nanos(time) + 999_999);
        let mut until = if self.follows { nanos(Timestamp::now() - SETTLING) } else { until };
        // A match's neighbours are known only from all that is around it.
        let (asked, count) = match context > 0 && self.selection.is_narrow() {
            true => (self.selection.widened(), usize::MAX),
            false => (self.selection.clone(), count.saturating_add(context)),
        };
        let read =
            |last, count, newest| influx.read(&self.uid, &asked, (after, last), count, newest);
        let mut lines = Vec::new();
        if goes_on {
            lines = read(until, PAGE, false).await?;
            until = lines.get(PAGE - 1).map_or(until, |last| last.sequence);
        } else {
            // One line at least, so that a follower knows where it is.
            let (wanted, mut last) = (count.clamp(1, Selection::MOST), until);
            while let asked @ 1.. = (wanted - lines.len()).min(PAGE) {
                let page = read(last, asked, true).await?;
                let oldest = page.first().filter(|_| page.len() == asked).map(|it| it.sequence);
                lines.extend(page);
                let Some(oldest) = oldest else { break };
                last = oldest - 1;
            }
        }
        // No pod prints these, so no logger has seen them. The rest is of use without them.
        let notes =
            self.api.platform.logs(&self.function, after, ONLY_NOTES).await.unwrap_or_default();
        lines.extend(notes.into_iter().filter(|note| note.sequence <= until));
        lines.sort_by_key(|line| line.sequence);
        lines.dedup();
        let searched = nanos(Timestamp::now() - LOOK_BACK).max(after);
        self.selection.after = Some(lines.last().map_or(searched, |line| line.sequence));
        Ok(lines)
    }

    async fn ask_pods(&mut self, count: usize, is_first: bool) -> Result<Vec<LogLine>, String> {
        let Selection { after, until, context, .. } = self.selection;
        let is_narrow = self.selection.is_narrow() || until.is_some();
        let most = if is_narrow { usize::MAX } else { count.max(1).saturating_add(context) };
        if self.follows && is_first {
            // The count is of the lines up to when it was asked.
            tokio::time::sleep(POD_SETTLING).await;
        }
        let until = if self.follows { nanos(Timestamp::now() - POD_SETTLING) } else { u64::MAX };
        let asking = self.api.platform.logs(&self.function, after.unwrap_or(0), most);
        let mut lines = asking.await.map_err(|failure| failure.to_string())?;
        self.selection.after = lines.last().map(|line| line.sequence.min(until)).max(after);
        lines.retain(|line| line.sequence <= until);
        Ok(lines)
    }
}

/// In a cluster, this is a line's sequence number.
fn nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or(0)
}
