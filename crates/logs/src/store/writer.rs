//! The thread that writes records, and removes those that are too old or have no room.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fissile_store::Error;
use rusqlite::{Connection, TransactionBehavior, params};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};

use super::rows::{Extent, MIGRATIONS, NUMBER_BITS, Sql};
use super::{Log, Logs, Retention};
use crate::Record;

/// Between two commits, so that a function which prints at each call does not cost one for each.
const PAUSE: Duration = Duration::from_millis(20);
/// A commit with so many records has been worth its cost.
const WORTHWHILE: usize = 1000;
const LONGEST_SWEEP: Duration = Duration::from_secs(60);
/// Removed in one step.
const MOST_REMOVED: i64 = 8192;
/// Logs leave this much of the disk to what matters more, down to the least that they may have.
const KEPT_FREE: u64 = 64 << 20;
const LEAST_SIZE: u64 = 256 << 10;

pub(super) enum Job {
    /// With the instance, and the room that they take until they are written.
    Append(
        Arc<Log>,
        Arc<str>,
        Arc<[Record]>,
        #[expect(dead_code, reason = "it acts when it is dropped")] Option<OwnedSemaphorePermit>,
    ),
    Forget(String),
    /// A log's uid, and the id up to which it has been sent on.
    Sent(String, i64),
    Flush(#[expect(dead_code, reason = "it acts when it is dropped")] oneshot::Sender<()>),
}

pub(super) struct Writer {
    db: Connection,
    path: PathBuf,
    retention: Retention,
    exports: bool,
    logs: Logs,
    written: Arc<Notify>,
}

impl Writer {
    pub fn open(
        path: &Path,
        retention: Retention,
        exports: bool,
        logs: Logs,
        written: Arc<Notify>,
    ) -> Result<Self, Error> {
        let mut db = Connection::open(path)?;
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        fissile_store::schema::migrate(&mut db, path, MIGRATIONS)?;
        // A commit then outlasts the process. A power cut may lose the last ones, and harms no other.
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        db.pragma_update(None, "journal_size_limit", 8 << 20)?;
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        Ok(Self { db, path: path.into(), retention, exports, logs, written })
    }

    pub fn run(self, inbox: &mpsc::Receiver<Job>) {
        let _vital = fissile_reconcile::vital::Guard("the writer of logs");
        let interval =
            Some(self.retention.age / 2).filter(|it| !it.is_zero()).unwrap_or(LONGEST_SWEEP);
        let (mut sweep, mut has_failed) = (Instant::now(), false);
        loop {
            let first = match inbox.recv_timeout(sweep.saturating_duration_since(Instant::now())) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let jobs: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
            let mut outcome = self.carry_out(&jobs);
            let mut records = 0;
            for job in &jobs {
                match job {
                    Job::Append(log, _, lost, _) if outcome.is_err() => log.lose(lost.len()),
                    Job::Append(_, _, kept, _) => records += kept.len(),
                    Job::Forget(_) => sweep = Instant::now(),
                    _ => {}
                }
            }
            if records > 0 || outcome.is_err() {
                outcome = outcome.and(self.make_room());
                self.written.notify_one();
            }
            drop(jobs);
            if sweep <= Instant::now() {
                let swept = self.sweep();
                sweep = Instant::now()
                    + if swept == Ok(true) { PAUSE } else { interval.clamp(PAUSE, LONGEST_SWEEP) };
                outcome = outcome.and(swept.map(drop));
            }
            if let (false, Err(error)) =
                (std::mem::replace(&mut has_failed, outcome.is_err()), outcome)
            {
                tracing::warn!("cannot write functions' logs to {}: {error}", self.path.display());
            }
            if (1..WORTHWHILE).contains(&records) {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn carry_out(&self, jobs: &[Job]) -> Sql<()> {
        if jobs.iter().all(|job| matches!(job, Job::Flush(_))) {
            return Ok(());
        }
        let db = self.db.unchecked_transaction()?;
        for job in jobs {
            match job {
                Job::Append(log, ..) if log.is_deleted.load(Relaxed) => {}
                Job::Append(log, instance, records, _) => self.append(log, instance, records)?,
                Job::Forget(uid) => {
                    db.execute("UPDATE logs SET uid = NULL WHERE uid = ?1", [uid])?;
                }
                Job::Sent(uid, id) => {
                    db.execute("UPDATE logs SET sent = max(sent, ?2) WHERE uid = ?1", (uid, id))?;
                }
                Job::Flush(_) => {}
            }
        }
        db.commit()
    }

    fn append(&self, log: &Log, instance: &str, records: &[Record]) -> Sql<()> {
        let Some(Extent { number, mut last, mut time, .. }) =
            Extent::find(&self.db, "uid = ?1", [&log.uid])?
        else {
            // Its sequence numbers start at the time, so they are above those of an earlier namesake.
            let sql = "INSERT INTO logs SELECT n, ?1, ?2, ?3, ?4 - (n << ?5), (n << ?5) + 1, n << ?5, n << ?5, 0, 0, 0
                       FROM (SELECT ifnull(max(number), 0) + 1 AS n FROM logs)";
            let now = jiff::Timestamp::now().as_nanosecond() as i64;
            self.db.execute(
                sql,
                params![log.uid, log.function.namespace, log.function.name, now, NUMBER_BITS],
            )?;
            return self.append(log, instance, records);
        };
        let mut insert =
            self.db.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        let (mut dropped, mut bytes) = (log.untold.swap(0, Relaxed) as i64, 0);
        for record in records {
            (last, time, bytes) = (last + 1, time.max(record.nanos()), bytes + record.size());
            let level = record.level.map(|level| level as u8);
            insert.execute((
                last,
                time,
                instance,
                &record.request,
                level,
                std::mem::take(&mut dropped),
                &record.text,
            ))?;
        }
        let sql = "UPDATE logs SET last = ?2, time = ?3, bytes = bytes + ?4, sent = iif(?5, sent, ?2) WHERE number = ?1";
        self.db
            .prepare_cached(sql)?
            .execute((number, last, time, bytes as i64, self.exports))
            .map(drop)
    }

    /// Removes a log's records before this id, or a step's worth of them. Returns how many.
    fn remove(&self, log: &Extent, before: i64, for_room: bool) -> Sql<i64> {
        let before = before.min(log.first + MOST_REMOVED).min(log.last + 1);
        let sql = "UPDATE logs SET first = ?3, evicted = iif(?4, evicted + ?3 - ?2, 0), bytes = bytes - (
                       SELECT ifnull(sum(octet_length(text) + 2 * ifnull(octet_length(request), 0) + ?5), 0) FROM records WHERE id >= ?2 AND id < ?3
                   ) WHERE number = ?1";
        self.db.prepare_cached(sql)?.execute((
            log.number,
            log.first,
            before,
            for_room,
            Record::OVERHEAD as i64,
        ))?;
        self.db
            .prepare_cached("DELETE FROM records WHERE id >= ?1 AND id < ?2")?
            .execute([log.first, before])?;
        Ok(before - log.first)
    }

    /// The bytes of the file that are in use, and those that are free.
    fn size(&self) -> Sql<(u64, u64)> {
        let pragma = |name| {
            self.db.pragma_query_value(None, name, |row| row.get::<_, i64>(0).map(|it| it as u64))
        };
        let (size, free) = (pragma("page_size")?, pragma("freelist_count")?);
        Ok(((pragma("page_count")? - free) * size, free * size))
    }

    /// The largest log gives way, so a loud function costs a quiet one nothing.
    fn make_room(&self) -> Sql<()> {
        let (used, spare) = self.size()?;
        let free = rustix::fs::statvfs(&self.path).map_or(u64::MAX, |it| it.f_bavail * it.f_frsize);
        let limit =
            free.saturating_add(used + spare).saturating_sub(KEPT_FREE).min(self.retention.bytes);
        while self.size()?.0 > limit.max(LEAST_SIZE) {
            let db = self.db.unchecked_transaction()?;
            let Some(log) =
                Extent::find(&db, "first <= last ORDER BY uid NOT NULL, bytes DESC", [])?
            else {
                break;
            };
            let removed = self.remove(&log, log.first + 1 + (log.last - log.first) / 16, true)?;
            let sql = "SELECT namespace, name FROM logs WHERE number = ?1 AND uid NOT NULL";
            let name = db.query_row(sql, [log.number], |row| row.try_into());
            db.commit()?;
            if let Ok((namespace, name)) = name
                && let Some(log) =
                    self.logs.lock().get(&fissile_model::ObjectName { namespace, name })
            {
                log.dropped.fetch_add(removed as u64, Relaxed);
            }
        }
        Ok(())
    }

    /// Removes some of what is too old or is a deleted function's, and says whether more is left.
    fn sweep(&self) -> Sql<bool> {
        let oldest = self.retention.oldest().map_or(0, |time| time.as_nanosecond());
        let is_due = "number > ?1 AND (uid IS NULL OR (
            SELECT time FROM records WHERE id = logs.first AND first <= last) < ?2) ORDER BY number";
        let (db, mut number, mut removed) = (self.db.unchecked_transaction()?, 0, 0);
        while removed < MOST_REMOVED
            && let Some(log) = Extent::find(&db, is_due, [number, oldest as i64])?
        {
            let is_deleted =
                Extent::find(&db, "number = ?1 AND uid IS NULL", [log.number])?.is_some();
            let before = if is_deleted { log.last + 1 } else { log.first_from(&db, oldest)? };
            (number, removed) = (log.number, removed + self.remove(&log, before, false)?);
            db.execute(
                "DELETE FROM logs WHERE number = ?1 AND uid IS NULL AND first > last",
                [number],
            )?;
        }
        db.commit()?;
        // Free pages that new records will soon take are not worth giving back.
        let (used, spare) = self.size()?;
        if spare <= (used / 8).max(LEAST_SIZE) {
            return Ok(removed >= MOST_REMOVED);
        }
        let mut vacuum = self.db.prepare_cached("PRAGMA incremental_vacuum(1024)")?;
        vacuum.query_map([], |_| Ok(()))?.try_for_each(|step| step).map(|()| true)
    }
}
