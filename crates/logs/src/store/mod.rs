//! The logs of one machine, in one SQLite file. One thread writes, and each reader has a connection
//! of its own. Several processes may have the file, as during a reload.

mod export;
mod reader;
mod rows;
mod writer;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fissile_model::ObjectName;
use fissile_model::report::LogLine;
use fissile_store::Error;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{Notify, Semaphore, oneshot};
use writer::{Job, Writer};

use crate::{Record, Selection};

/// The bytes that may wait for the writer. Past them, those who print go at its pace.
const BACKLOG: u32 = 2 << 20;
/// When the disk takes nothing for this long, records are dropped and functions go on.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    /// Of the file.
    pub bytes: u64,
}

/// One function's log. A later function of the same name has another.
pub struct Log {
    pub function: ObjectName,
    pub uid: String,
    is_deleted: AtomicBool,
    /// Records that were dropped since the last one that was kept.
    untold: AtomicU64,
    dropped: AtomicU64,
}

impl Log {
    fn lose(&self, records: usize) {
        self.untold.fetch_add(records as u64, Relaxed);
        self.dropped.fetch_add(records as u64, Relaxed);
    }
}

type Logs = Arc<Mutex<HashMap<ObjectName, Arc<Log>>>>;

pub struct LogStore {
    path: PathBuf,
    retention: Retention,
    logs: Logs,
    jobs: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
    is_stuck: AtomicBool,
    /// Told of each commit.
    written: Arc<Notify>,
}

impl LogStore {
    /// Unless it `exports`, records count as sent when they are written.
    pub fn open(path: &Path, retention: Retention, exports: bool) -> Result<Arc<Self>, Error> {
        let ((jobs, inbox), (logs, written)) = (mpsc::channel(), <(Logs, Arc<Notify>)>::default());
        let writer = Writer::open(path, retention, exports, logs.clone(), written.clone())?;
        let thread = std::thread::Builder::new().name("logs".into());
        thread.spawn(move || writer.run(&inbox)).map_err(|error| Error::Backend(error.into()))?;
        let (room, is_stuck) = (Semaphore::new(BACKLOG as usize).into(), false.into());
        Ok(Arc::new(Self { path: path.into(), retention, logs, jobs, room, is_stuck, written }))
    }

    pub fn log(&self, function: &ObjectName, uid: &str) -> Arc<Log> {
        let mut logs = self.logs.lock();
        if let Some(known) = logs.get(function).filter(|known| known.uid == uid) {
            return known.clone();
        }
        let (is_deleted, untold, dropped) = Default::default();
        let log = Arc::new(Log {
            function: function.clone(),
            uid: uid.into(),
            is_deleted,
            untold,
            dropped,
        });
        logs.insert(function.clone(), log.clone());
        log
    }

    pub async fn append(&self, log: &Arc<Log>, instance: &Arc<str>, records: Arc<[Record]>) {
        let size: usize = records.iter().map(Record::size).sum();
        let waiting = self.room.clone().acquire_many_owned(BACKLOG.min(size as u32));
        let patience = if self.is_stuck.load(Relaxed) { Duration::ZERO } else { PATIENCE };
        let room = tokio::time::timeout(patience, waiting).await.ok().and_then(Result::ok);
        self.is_stuck.store(room.is_none(), Relaxed);
        match room {
            Some(room) => drop(self.jobs.send(Job::Append(
                log.clone(),
                instance.clone(),
                records,
                Some(room),
            ))),
            None => log.lose(records.len()),
        }
    }

    /// For a few records, which wait for nothing.
    pub fn add(&self, log: &Arc<Log>, instance: &Arc<str>, records: Arc<[Record]>) {
        let _ = self.jobs.send(Job::Append(log.clone(), instance.clone(), records, None));
    }

    pub fn find(&self, function: &ObjectName) -> Option<Arc<Log>> {
        self.logs.lock().get(function).cloned()
    }

    /// The functions whose records this process has had no room for, with how many.
    pub fn dropped(&self) -> HashMap<ObjectName, u64> {
        let logs = self.logs.lock();
        let counts = logs.iter().map(|(name, log)| (name, log.dropped.load(Relaxed)));
        counts.filter(|(_, count)| *count > 0).map(|(name, count)| (name.clone(), count)).collect()
    }

    pub fn forget(&self, function: &ObjectName) {
        if let Some(log) = self.logs.lock().remove(function) {
            log.is_deleted.store(true, Relaxed);
            let _ = self.jobs.send(Job::Forget(log.uid.clone()));
        }
    }

    /// Resolves when all that was appended before is written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        let _ = tokio::time::timeout(4 * PATIENCE, flushed).await;
    }

    /// The newest records that match or, `forward`, the oldest. Also returns the sequence number up
    /// to which it has looked.
    pub async fn read(
        &self,
        uid: &str,
        selection: &Selection,
        forward: bool,
    ) -> Result<(Vec<LogLine>, Option<u64>), Error> {
        self.flush().await;
        let (uid, mut selection) = (uid.to_owned(), selection.clone());
        selection.since = selection.since.max(self.retention.oldest());
        self.reading(move |db| reader::read(db, &uid, &selection, forward)).await
    }

    async fn reading<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let path = self.path.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let db =
                Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            db.execute_batch("BEGIN")?;
            read(&db)
        });
        Ok(reading.await.map_err(|error| Error::Backend(error.into()))??)
    }
}

impl Retention {
    fn oldest(self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::now().checked_sub(self.age).ok().filter(|_| !self.age.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use fissile_model::report::{Level, LogQuery};

    use super::*;

    fn opened(folder: &tempfile::TempDir, bytes: u64) -> Arc<LogStore> {
        let retention = Retention { age: Duration::from_secs(3600), bytes };
        LogStore::open(&folder.path().join("logs.db"), retention, false).unwrap()
    }

    fn record(at: usize) -> Record {
        Record {
            request: Some(format!("r{}", at % 20_000)),
            ..Record::note(&format!("Line {at}"), Level::Info)
        }
    }

    async fn texts(store: &LogStore, uid: &str, query: LogQuery) -> Vec<String> {
        let (lines, _) = store.read(uid, &Selection::of(&query).unwrap(), false).await.unwrap();
        lines
            .into_iter()
            .map(|it| format!("{}{}", if it.context { "-" } else { "" }, it.text))
            .collect()
    }

    #[tokio::test]
    async fn records_are_found_by_request_and_text_after_the_store_is_opened_again() {
        let folder = tempfile::tempdir().unwrap();
        let first = opened(&folder, 1 << 30);
        first.add(
            &first.log(&ObjectName::new("a", "f"), "u"),
            &"i".into(),
            (0..45_000).map(record).collect(),
        );
        first.flush().await;
        let (store, given) = (opened(&folder, 1 << 30), |text: &str| Some(text.to_owned()));
        let of_request = LogQuery { request_id: given("r7"), ..LogQuery::default() };
        assert_eq!(
            texts(&store, "u", of_request.clone()).await,
            ["Line 7", "Line 20007", "Line 40007"]
        );
        let last = LogQuery { count: Some(1), context: Some(1), ..of_request };
        assert_eq!(texts(&store, "u", last).await, ["-Line 40006", "Line 40007", "-Line 40008"]);
        let by_text =
            LogQuery { filter: given("line 4499"), count: Some(2), ..LogQuery::default() };
        assert_eq!(texts(&store, "u", by_text).await, ["Line 44998", "Line 44999"]);
        for none in [
            LogQuery { level: given("warn"), ..LogQuery::default() },
            LogQuery { until: given("2020-01-01T00:00:00Z"), ..LogQuery::default() },
            LogQuery { since: given("2200-01-01T00:00:00Z"), ..LogQuery::default() },
        ] {
            assert!(texts(&store, "u", none).await.is_empty());
        }
        let bad = [("odd", Level::Warn), ("fine", Level::Info), ("wrong", Level::Error)];
        let log = store.log(&ObjectName::new("a", "f"), "u");
        store.add(&log, &"i".into(), bad.map(|(text, level)| Record::note(text, level)).into());
        for (level, expected) in [("warn", &["odd", "wrong"][..]), ("error", &["wrong"])] {
            let query = LogQuery { level: given(level), ..LogQuery::default() };
            assert_eq!(texts(&store, "u", query).await, expected);
        }
    }

    #[tokio::test]
    async fn a_loud_function_gives_way_and_its_reader_is_told_what_it_missed() {
        let folder = tempfile::tempdir().unwrap();
        let (store, instance) = (opened(&folder, 1 << 20), Arc::from("i"));
        let [quiet, loud] =
            ["quiet", "loud"].map(|name| store.log(&ObjectName::new("a", name), name));
        store.add(&quiet, &instance, [record(0)].into());
        for start in (0..50_000).step_by(1000) {
            store.add(&loud, &instance, (start..start + 1000).map(record).collect());
        }
        let all = Selection::of(&LogQuery::default()).unwrap();
        let (kept, _) = store.read("loud", &all, false).await.unwrap();
        assert!(kept[0].dropped > 0 && kept[0].dropped == store.dropped()[&loud.function]);
        assert_eq!(kept[0].dropped + kept.len() as u64, 50_000);
        assert_eq!(texts(&store, "quiet", LogQuery::default()).await, ["Line 0"]);
        store.forget(&quiet.function);
        store.add(&quiet, &instance, [record(1)].into());
        assert!(texts(&store, "quiet", LogQuery::default()).await.is_empty());
    }
}
