//! A function's log is that of its pods. A line's sequence number is its time in nanoseconds.
//!
//! A pod's log goes with the pod, so its end is kept in memory before the pod is deleted.

use std::time::Duration;

use fissile_link::{Failure, InstanceId};
use fissile_model::ObjectName;
use fissile_model::report::{LogLine, ONLY_NOTES};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::Cluster;
use super::pods::Pod;
use super::state::Identity;

const LINES_PER_POD: usize = 1000;
const BYTES_PER_POD: usize = 1 << 20;
const PODS_AT_ONCE: usize = 8;
/// Of the text of one function's ended pods.
const BYTES_KEPT: usize = 64 * 1024;
const LINE_OVERHEAD: usize = 128;
const TAIL_LINES: usize = 20;
/// What is printed takes a moment to reach the log.
const LOG_DELAY: Duration = Duration::from_millis(100);
const KEEPING: Duration = Duration::from_secs(2);

impl Cluster {
    pub(super) async fn read_logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Vec<LogLine> {
        let kept = || {
            let (lines, _) =
                self.state.lock().last_words.get(function).cloned().unwrap_or_default();
            lines.into_iter().filter(|line| line.sequence > after)
        };
        if count == ONLY_NOTES {
            return kept().filter(|line| line.text.starts_with("[fissile] ")).collect();
        }
        let Some(identity) = self.state.lock().identity(function) else { return Vec::new() };
        let claimed = self.state.lock().pods_of(&identity);
        let mut pods = self.pods.all();
        pods.retain(|pod| {
            let is_labelled = pod.label("functionUid") == identity.uid;
            pod.namespace == function.namespace && (is_labelled || claimed.contains(&pod.name))
        });
        let reads =
            stream::iter(pods).map(|pod| async move { self.read_log(&pod, after, count).await });
        let mut lines = reads.buffer_unordered(PODS_AT_ONCE).concat().await;
        // A pod that has ended meanwhile has left its lines here.
        lines.extend(kept());
        lines.sort_by(|a, b| (a.sequence, &a.instance).cmp(&(b.sequence, &b.instance)));
        lines.dedup();
        lines.drain(..lines.len().saturating_sub(count));
        lines
    }

    /// Adds what the pod printed last, because Fission's runtimes tell the cause only there.
    pub(super) async fn explain(&self, pod: &Pod, cause: impl ToString) -> Failure {
        let mut text = cause.to_string();
        tokio::time::sleep(LOG_DELAY).await;
        let lines = tokio::time::timeout(KEEPING, self.read_log(pod, 0, TAIL_LINES)).await;
        let mut lines = lines.unwrap_or_default();
        lines.retain(|line| !text.contains(line.text.trim()));
        if !lines.is_empty() {
            text.push_str("\nIts log ends with:");
        }
        text.extend(lines.iter().flat_map(|line| ["\n  ", &line.text]));
        Failure::new(text)
    }

    pub(super) async fn keep_log(&self, function: &Identity, pod: &ObjectName) {
        let Some(pod) = self.pods.track(pod).map(|pod| pod.borrow().clone()) else { return };
        let Ok(lines) = tokio::time::timeout(KEEPING, self.read_log(&pod, 0, LINES_PER_POD)).await
        else {
            return;
        };
        self.keep_lines(function, lines);
    }

    /// Puts the cause into the function's log, unless the instance was stopped.
    pub(super) fn note_end(&self, instance: &InstanceId, cause: &str) {
        let instance = self
            .state
            .lock()
            .instances
            .get(instance)
            .map(|instance| (instance.function.clone(), instance.pod.name.clone()));
        let Some((function, pod)) = instance else { return };
        // What follows a colon is the end of the log itself.
        let cause = cause.split(":\n").next().unwrap_or(cause);
        self.note(&function, &pod, &format!("[fissile] the instance {cause}"));
    }

    pub(super) fn note(&self, function: &Identity, pod: &str, text: &str) {
        let now = Timestamp::now();
        self.keep_lines(function, vec![LogLine::new(now.as_nanosecond() as u64, now, pod, text)]);
    }

    fn keep_lines(&self, function: &Identity, lines: Vec<LogLine>) {
        let mut state = self.state.lock();
        if lines.is_empty() || state.identity(&function.name).as_ref() != Some(function) {
            return;
        }
        let ((kept, dropped), mut size) =
            (state.last_words.entry(function.name.clone()).or_default(), 0);
        kept.extend(lines);
        kept.sort_by_key(|line| line.sequence);
        let too_old = kept.iter().rposition(|line| {
            size += line.text.len() + LINE_OVERHEAD;
            size > BYTES_KEPT
        });
        *dropped += kept.drain(..too_old.map_or(0, |index| index + 1)).count() as u64;
    }

    async fn read_log(&self, pod: &Pod, after: u64, count: usize) -> Vec<LogLine> {
        let since = Timestamp::from_nanosecond(after.into()).unwrap_or_default();
        let query = format!("container={}&timestamps=true&sinceTime={since:.0}", pod.container);
        let mut text = self.read_tail(pod, &query, count).await;
        if pod.restarted {
            text.insert_str(
                0,
                &self.read_tail(pod, &format!("{query}&previous=true"), count).await,
            );
        }
        let line = |line: &str| {
            let (time, text) = line.split_once(' ')?;
            let time: Timestamp = time.parse().ok()?;
            let sequence = u64::try_from(time.as_nanosecond()).ok().filter(|&at| at > after)?;
            Some(LogLine::new(sequence, time, &pod.name, text))
        };
        text.lines().filter_map(line).collect()
    }

    /// The limit on bytes cuts off the newest lines, so at that limit fewer are asked for.
    async fn read_tail(&self, pod: &Pod, query: &str, count: usize) -> String {
        let mut count = count.min(LINES_PER_POD);
        loop {
            let query = format!("{query}&tailLines={count}&limitBytes={BYTES_PER_POD}");
            // A pod that has not started, or has just gone, has no log.
            let text =
                self.store.api().log(&pod.namespace, &pod.name, &query).await.unwrap_or_default();
            if text.len() < BYTES_PER_POD || count <= 1 {
                return text;
            }
            count = (text.lines().count().min(count) * 3 / 4).max(1);
        }
    }
}
