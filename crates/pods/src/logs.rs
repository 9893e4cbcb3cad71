//! A function's log is that of its pods. A line's sequence number is its time in nanoseconds.
//!
//! A pod's log goes with the pod, so its end is kept in memory before the pod is deleted. After a
//! crash that is also written to a Secret, where it outlasts the executor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::pod::Tag;
use fissile_link::{Failure, InstanceId};
use fissile_logs::{Assembler, Record};
use fissile_model::report::{LogLine, ONLY_NOTES};
use fissile_model::{FunctionVersion, ObjectName};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::Cluster;
use super::pods::Pod;
use super::state::{Identity, Instance, Occupancy};

const LINES_PER_POD: usize = 1000;
const BYTES_PER_POD: usize = 1 << 20;
const PODS_AT_ONCE: usize = 8;
/// A record may have many lines, so more lines are read than records are asked for.
const LINES_PER_RECORD: usize = 10;
const TAIL_LINES: usize = 20;
/// What is printed takes a moment to reach the log.
const LOG_DELAY: Duration = Duration::from_millis(100);
const KEEPING: Duration = Duration::from_secs(2);

fn of_version(mut lines: Vec<LogLine>, version: Option<&str>) -> Vec<LogLine> {
    lines.iter_mut().for_each(|line| line.version = version.unwrap_or_default().into());
    lines
}

impl Cluster {
    pub(super) async fn read_logs(
        &self,
        function: &ObjectName,
        after: u64,
        count: usize,
    ) -> Vec<LogLine> {
        let Some(identity) = self.state.lock().identity(function) else { return Vec::new() };
        self.restore_last_lines(&identity).await;
        let kept = || {
            let lines = self.state.lock().last_lines.get(function).map(|it| it.lines.clone());
            lines.into_iter().flatten().filter(|line| line.sequence > after)
        };
        if count == ONLY_NOTES {
            return kept().filter(|line| line.text.starts_with("[fissile] ")).collect();
        }
        // By the name that their lines have: an instance's where it has a process of its own, and else its pod's.
        let mut sources = HashMap::new();
        let labelled = |pod: &Arc<Pod>| {
            pod.namespace == function.namespace && pod.label("functionUid") == identity.uid
        };
        for pod in self.pods.all().into_iter().filter(labelled) {
            sources.insert(
                InstanceId::from(&*pod.name),
                (pod.labels.get(FunctionVersion::LABEL).cloned(), pod),
            );
        }
        let instances = self.state.lock().instances_of(&identity);
        for (instance, pod, version) in instances {
            let source = |pod: Arc<Pod>| {
                (if pod.is_host { instance } else { pod.name.as_str().into() }, (version, pod))
            };
            sources.extend(self.pods.get(&pod).map(source));
        }
        let reads = stream::iter(sources).map(|(instance, (version, pod))| async move {
            of_version(self.read_log(&pod, &instance, after, count).await, version.as_deref())
        });
        let mut lines = reads.buffer_unordered(PODS_AT_ONCE).concat().await;
        // A pod that has ended meanwhile has left its lines here.
        lines.extend(kept());
        lines.sort_by(|a, b| (a.sequence, &a.instance).cmp(&(b.sequence, &b.instance)));
        lines.dedup();
        lines.drain(..lines.len().saturating_sub(count));
        lines
    }

    /// Adds what the pod printed last, because Fission's runtimes tell the cause only there.
    pub(super) async fn explain(
        &self,
        pod: &Pod,
        instance: &InstanceId,
        cause: impl ToString,
    ) -> Failure {
        let mut text = cause.to_string();
        tokio::time::sleep(LOG_DELAY).await;
        let lines =
            tokio::time::timeout(KEEPING, self.read_log(pod, instance, 0, TAIL_LINES)).await;
        let records = lines.unwrap_or_default();
        let mut lines: Vec<_> = records.iter().flat_map(|record| record.text.split('\n')).collect();
        lines.drain(..lines.len().saturating_sub(TAIL_LINES));
        lines.retain(|line| !text.contains(line.trim()));
        if !lines.is_empty() {
            text.push_str("\nIts log ends with:");
        }
        text.extend(lines.iter().flat_map(|line| ["\n  ", line]));
        Failure::new(text)
    }

    pub(super) async fn keep_log(
        &self,
        function: &Identity,
        pod: &ObjectName,
        instance: &InstanceId,
    ) {
        let Some(pod) = self.pods.track(pod).map(|pod| pod.borrow().clone()) else { return };
        let Ok(lines) =
            tokio::time::timeout(KEEPING, self.read_log(&pod, instance, 0, LINES_PER_POD)).await
        else {
            return;
        };
        self.keep_lines(&function.function(), of_version(lines, function.name.qualifier()));
    }

    /// Puts the cause into the function's log, unless the instance was stopped.
    pub(super) fn note_end(self: &Arc<Self>, instance: &InstanceId, cause: &str) {
        let source = |it: &Instance| match it.occupancy {
            Occupancy::Hosted(_) => (it.function.clone(), instance.to_string()),
            _ => (it.function.clone(), it.pod.name.clone()),
        };
        let Some((function, pod)) = self.state.lock().instances.get(instance).map(source) else {
            return;
        };
        // What follows a colon is the end of the log itself.
        let cause = cause.split(":\n").next().unwrap_or(cause);
        self.note(&function, &pod, &format!("[fissile] the instance {cause}"));
    }

    pub(super) fn note(self: &Arc<Self>, function: &Identity, pod: &str, text: &str) {
        let lines = vec![Record::of_platform(text).into_line(pod)];
        self.keep_lines(&function.function(), of_version(lines, function.name.qualifier()));
        self.save_last_lines(&function.function());
    }

    /// `instance` matters only if the pod has a process for each.
    async fn read_log(
        &self,
        pod: &Pod,
        instance: &InstanceId,
        after: u64,
        count: usize,
    ) -> Vec<LogLine> {
        let time = |nanos: u64| Timestamp::from_nanosecond(nanos.into()).unwrap_or_default();
        let (since, source) = (time(after), if pod.is_host { &**instance } else { &pod.name });
        let assembled = |records: Vec<Record>| {
            records.into_iter().map(|record| record.into_line(source)).collect()
        };
        if let Some(fetcher) = self.fetcher(pod).filter(|_| pod.is_host && !pod.is_spoiled())
            && let Ok(lines) = fetcher.log(instance, after).await
        {
            return assembled(Assembler::all(
                lines.iter().map(|line| (time(line.nanos), &*line.text)),
            ));
        }
        let query = format!("container={}&timestamps=true&sinceTime={since:.0}", pod.container);
        let mut text = self.read_tail(pod, &query, count).await;
        if pod.restarted {
            text.insert_str(
                0,
                &self.read_tail(pod, &format!("{query}&previous=true"), count).await,
            );
        }
        let lines = text.lines().filter_map(|line| {
            let (time, text) = line.split_once(' ')?;
            let own = || Tag::split(text).filter(|(tag, _)| tag.instance(&pod.name) == source);
            Some((
                time.parse().ok().filter(|time| *time > since)?,
                if pod.is_host { own()?.1 } else { text },
            ))
        });
        assembled(Assembler::all(lines))
    }

    /// The limit on bytes cuts off the newest lines, so at that limit fewer are asked for.
    async fn read_tail(&self, pod: &Pod, query: &str, count: usize) -> String {
        let mut count = count.saturating_mul(LINES_PER_RECORD).min(LINES_PER_POD);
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
