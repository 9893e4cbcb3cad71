//! What one process prints, on its way to the logs of the functions that it has loaded.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fissile_logs::{Assembler, Log, LogStore, Record};
use fissile_model::ObjectName;
use fissile_model::report::{Level, LogLine};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

/// A longer line is split.
const MAX_LINE: usize = 8 * 1024;
/// Of what a process prints before it has a function.
const EARLY_BYTES: usize = 32 * 1024;
const TAIL_LINES: usize = 20;
/// How long the rest of a traceback is waited for.
const LULL: Duration = Duration::from_millis(20);

pub(super) struct Output {
    store: Arc<LogStore>,
    instance: Arc<str>,
    state: Mutex<State>,
}

/// A log, and what it calls the process: that tells the version too.
type Destination = (Arc<Log>, Arc<str>);

#[derive(Default)]
struct State {
    logs: Vec<Destination>,
    /// What waits for the first of them, and how many records found no room there.
    early: Vec<Record>,
    lost: usize,
    tail: VecDeque<String>,
}

impl Output {
    pub fn new(store: Arc<LogStore>, instance: &str) -> Self {
        Self { store, instance: instance.into(), state: Mutex::default() }
    }

    pub fn attribute_to(&self, callee: &ObjectName, uid: &str) {
        let (log, mut state) = (self.store.log(&callee.function(), uid), self.state.lock());
        let source = LogLine::source(&self.instance, callee.qualifier()).into();
        let mut early = std::mem::take(&mut state.early);
        if let count @ 1.. = std::mem::take(&mut state.lost) {
            let note =
                format!("[fissile] {count} lines were dropped before the function was loaded");
            early.push(Record::note(&note, Level::Warn));
        }
        if !early.is_empty() {
            self.store.add(&log, &source, early.into());
        }
        state.logs.retain(|(known, _)| known.function != log.function);
        state.logs.push((log, source));
    }

    /// The callees, each with its function's uid.
    pub fn functions(&self) -> Vec<(ObjectName, String)> {
        let callee = |(log, source): &Destination| match LogLine::split(source) {
            [_, ""] => (log.function.clone(), log.uid.clone()),
            [_, version] => (log.function.qualified(version), log.uid.clone()),
        };
        self.state.lock().logs.iter().map(callee).collect()
    }

    /// Lasts until the pipe ends, or until it is stopped between two lines.
    pub async fn copy(&self, pipe: &mut (impl AsyncRead + Unpin), stop: &CancellationToken) {
        let (mut pending, mut assembler) = (Vec::new(), Assembler::default());
        let (mut has_ended, mut expects_more) = (false, false);
        while !has_ended {
            pending.reserve_exact(2 * MAX_LINE);
            let is_mid_line = !pending.is_empty();
            let stopped = async {
                stop.cancelled().await;
                tokio::time::sleep(if is_mid_line { LULL } else { Duration::ZERO }).await
            };
            // How much was read, or `None` after a lull.
            let read = tokio::select! {
                biased;
                () = async {}, if stop.is_cancelled() && !is_mid_line => Some(0),
                read = pipe.read_buf(&mut pending) => Some(read.unwrap_or(0)),
                () = stopped => Some(0),
                () = tokio::time::sleep(LULL), if expects_more => None,
            };
            has_ended = read == Some(0);
            let (mut records, mut rest, now) = (Vec::new(), &pending[..], Timestamp::now());
            while let Some((line, after)) = next_line(rest, has_ended) {
                let line = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
                records.extend(assembler.push(now, &line));
                rest = after;
            }
            expects_more = read > Some(0) && (assembler.is_amid_a_traceback() || !rest.is_empty());
            records.extend((!expects_more).then(|| assembler.finish()).flatten());
            let used = pending.len() - rest.len();
            pending.drain(..used);
            self.remember(&records);
            let records = Arc::<[_]>::from(records);
            for (log, source) in self.logs_for(&records) {
                self.store.append(&log, &source, records.clone()).await;
            }
        }
    }

    /// Without a log yet, it keeps them for the first.
    fn logs_for(&self, records: &[Record]) -> Vec<Destination> {
        let state = &mut *self.state.lock();
        if records.is_empty() || !state.logs.is_empty() {
            return if records.is_empty() { Vec::new() } else { state.logs.clone() };
        }
        let mut size: usize = state.early.iter().map(Record::size).sum();
        for record in records {
            match size < EARLY_BYTES {
                true => state.early.push(record.clone()),
                false => state.lost += 1,
            }
            size += record.size();
        }
        Vec::new()
    }

    fn remember(&self, records: &[Record]) {
        let newest = records.iter().rev().flat_map(|record| record.text.rsplit('\n'));
        let (newest, tail) = (Vec::from_iter(newest.take(TAIL_LINES)), &mut self.state.lock().tail);
        tail.extend(newest.into_iter().rev().map(String::from));
        tail.drain(..tail.len().saturating_sub(TAIL_LINES));
    }

    pub fn note(&self, text: &str) {
        let records = Arc::<[_]>::from([Record::of_platform(text)]);
        self.logs_for(&records)
            .iter()
            .for_each(|(log, source)| self.store.add(log, source, records.clone()));
    }

    /// The last lines, each after a line break.
    pub fn tail(&self) -> String {
        self.state.lock().tail.iter().flat_map(|line| ["\n", line]).collect()
    }
}

/// A line and what follows it, if a whole one is there. A long one is not cut inside a character.
fn next_line(bytes: &[u8], has_ended: bool) -> Option<(&[u8], &[u8])> {
    match memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE + 1)]) {
        Some(end) => Some((&bytes[..end], &bytes[end + 1..])),
        None if bytes.len() > MAX_LINE => {
            let end = (MAX_LINE - 3..=MAX_LINE).rfind(|at| bytes[*at] & 0xc0 != 0x80);
            Some(bytes.split_at(end.unwrap_or(MAX_LINE)))
        }
        None => (has_ended && !bytes.is_empty()).then_some((bytes, &[])),
    }
}

#[cfg(test)]
mod tests {
    use fissile_logs::{Retention, Selection};

    use super::*;

    async fn printed_before_the_load(text: &str) -> Vec<String> {
        let (folder, retention) =
            (tempfile::tempdir().unwrap(), Retention { age: Duration::ZERO, bytes: 1 << 30 });
        let store = LogStore::open(&folder.path().join("logs.db"), retention, false).unwrap();
        let output = Output::new(store.clone(), "i");
        output.copy(&mut text.as_bytes(), &CancellationToken::new()).await;
        output.attribute_to(&ObjectName::new("a", "f"), "u");
        let (lines, _) =
            store.read("u", &Selection::of(&Default::default()).unwrap(), false).await.unwrap();
        lines.into_iter().map(|line| line.text).collect()
    }

    #[tokio::test]
    async fn every_line_is_kept_from_the_first_and_a_long_one_is_split() {
        let lines =
            printed_before_the_load(&format!("early\r\n\nx{}\nend", "é".repeat(MAX_LINE / 2)))
                .await;
        assert_eq!(Vec::from_iter(lines.iter().map(String::len)), [5, 0, MAX_LINE - 1, 2, 3]);
    }

    #[tokio::test]
    async fn what_a_warm_process_prints_past_its_bound_is_told_of() {
        let lines = printed_before_the_load(&"line\n".repeat(1000)).await;
        let told = format!("[fissile] {} lines were dropped", 1001 - lines.len());
        assert!(lines[lines.len() - 1].starts_with(&told));
    }
}
