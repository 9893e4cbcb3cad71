//! The queue on one machine: one SQLite file, and one thread that commits together all the jobs
//! that came while it synced the last ones. Leases are locks in the kernel, so they end with their
//! process, and two servers can share the queue while one of them drains.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use fissile_model::call::{Call, Time};
use fissile_store::{Locks, Reserve};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::{
    Bounds, DEDUP_WINDOW, Depth, Error, Filter, Key, Lease, Queue, Settlement, Taken, Usage,
    unavailable,
};

/// Append only: a released entry is never edited. Times are in milliseconds.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE calls (
        number   INTEGER PRIMARY KEY AUTOINCREMENT,
        lane     TEXT NOT NULL,
        stored   INTEGER NOT NULL,
        due      INTEGER NOT NULL,
        attempts INTEGER NOT NULL,
        call     BLOB NOT NULL
    ) STRICT;
    CREATE INDEX calls_by_lane ON calls (lane, due);
    CREATE TABLE dead (
        number    INTEGER PRIMARY KEY AUTOINCREMENT,
        namespace TEXT NOT NULL,
        source    TEXT NOT NULL,
        id        TEXT NOT NULL,
        call      BLOB NOT NULL
    ) STRICT;
    CREATE INDEX dead_by_id ON dead (id);
    CREATE INDEX dead_by_namespace ON dead (namespace);
    CREATE TABLE seen (id TEXT PRIMARY KEY, at INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE INDEX seen_by_age ON seen (at);
    CREATE TABLE marks (key TEXT PRIMARY KEY, revision INTEGER NOT NULL, value BLOB NOT NULL) STRICT;
    CREATE TABLE totals (name TEXT PRIMARY KEY, count INTEGER NOT NULL, bytes INTEGER NOT NULL) STRICT;
    INSERT INTO totals VALUES ('calls', 0, 0), ('dead', 0, 0);
    CREATE TRIGGER call_added AFTER INSERT ON calls BEGIN
        UPDATE totals SET count = count + 1, bytes = bytes + length(new.call) WHERE name = 'calls';
    END;
    CREATE TRIGGER call_removed AFTER DELETE ON calls BEGIN
        UPDATE totals SET count = count - 1, bytes = bytes - length(old.call) WHERE name = 'calls';
    END;
    CREATE TRIGGER dead_added AFTER INSERT ON dead BEGIN
        UPDATE totals SET count = count + 1, bytes = bytes + length(new.call) WHERE name = 'dead';
    END;
    CREATE TRIGGER dead_removed AFTER DELETE ON dead BEGIN
        UPDATE totals SET count = count - 1, bytes = bytes - length(old.call) WHERE name = 'dead';
    END;
"];
/// What each lane and each function's dead letters hold. It is counted anew at each start, and so is
/// no part of the file.
const SHARES: &str = "
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE shares (owner TEXT PRIMARY KEY, count INTEGER, bytes INTEGER) WITHOUT ROWID;";
/// Each table, and who owns its row `@`. A call starts with a line of JSON.
const OWNERS: [(&str, &str); 2] = [
    ("calls", "@.lane"),
    (
        "dead",
        "@.namespace || '/' || (CAST(substr(@.call, 1, instr(@.call, x'0a')) AS TEXT) ->> 'function')",
    ),
];
/// Steps from one lane to the next in the index, so it does not read every call.
const LANES: &str = "
    WITH RECURSIVE found(lane) AS (
        SELECT min(lane) FROM calls
        UNION ALL
        SELECT (SELECT min(lane) FROM calls WHERE lane > found.lane) FROM found WHERE lane NOT NULL
    ) SELECT lane FROM found WHERE lane NOT NULL";
const LARGEST_COMMIT: usize = 512;
/// Locks below it are calls' leases, and those from it on stand for runs.
const FIRST_RUN: i64 = 1 << 62;
/// The shares are counted anew when another process has written, and has then been still for so long.
const STILL: Duration = Duration::from_secs(1);

type Sql<T> = rusqlite::Result<T>;
/// Is told whether the transaction was committed.
type Answer = Box<dyn FnOnce(Result<(), Error>) + Send>;
/// Returns whether the transaction may go on.
type Job = Box<dyn FnOnce(&Connection) -> (Answer, Result<(), Error>) + Send>;

#[derive(Clone)]
pub struct Sqlite {
    jobs: mpsc::Sender<Job>,
    bounds: Bounds,
    /// A lock keeps out only other processes.
    leased: Arc<Mutex<HashSet<i64>>>,
    locks: Arc<Locks>,
    reserve: Arc<Reserve>,
}

impl Sqlite {
    pub fn open(path: &Path, bounds: Bounds) -> Result<Self, fissile_store::Error> {
        let mut db = Connection::open(path)?;
        // The file shrinks again after a backlog.
        db.pragma_update(None, "auto_vacuum", "FULL")?;
        fissile_store::schema::migrate(&mut db, path, MIGRATIONS)?;
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.pragma_update(None, "synchronous", "FULL")?;
        // The log would otherwise keep the size of the largest commit.
        db.pragma_update(None, "journal_size_limit", 16 << 20)?;
        db.set_prepared_statement_cache_capacity(32);
        db.set_transaction_behavior(TransactionBehavior::Immediate);
        keep_shares(&db)?;
        count_shares(&db)?;
        let failed = |error: std::io::Error| fissile_store::Error::Backend(error.into());
        let locks = Locks::open(&path.with_extension("locks")).map_err(failed)?.into();
        let (jobs, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("queue".into());
        thread.spawn(move || work(&db, &inbox)).map_err(failed)?;
        let reserve = Reserve::beside(path).into();
        Ok(Self { jobs, bounds, leased: Arc::default(), locks, reserve })
    }

    /// For a job that makes room, and so must work on a full disk too.
    async fn run_freeing<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Sql<T> + Clone + Send + 'static,
    ) -> Result<T, Error> {
        loop {
            match self.run(job.clone()).await {
                Err(_) if self.reserve.release() => {}
                outcome => return outcome,
            }
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> Sql<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        let job: Job = Box::new(move |db| {
            let result = job(db).map_err(unavailable);
            let state = result.as_ref().map(drop).map_err(Clone::clone);
            (Box::new(move |commit: Result<(), Error>| drop(reply.send(commit.and(result)))), state)
        });
        self.jobs.send(job).map_err(unavailable)?;
        outcome.await.map_err(|_| unavailable("it cannot begin a transaction"))?
    }
}

fn work(db: &Connection, inbox: &mpsc::Receiver<Job>) {
    let others = || first(db, "PRAGMA data_version", [], |row| row.get::<_, i64>(0)).ok();
    let (mut seen, mut changed) = (others(), None);
    while let Ok(first) = inbox.recv() {
        let Ok(transaction) = db.unchecked_transaction() else { continue };
        if std::mem::replace(&mut seen, others()) != seen {
            changed = Some(Instant::now());
        }
        changed.take_if(|at| at.elapsed() >= STILL && count_shares(db).is_ok());
        let (mut answers, mut state) = (Vec::new(), Ok(()));
        for job in [first].into_iter().chain(inbox.try_iter()).take(LARGEST_COMMIT) {
            let answer;
            (answer, state) = job(db);
            answers.push(answer);
            if state.is_err() {
                break;
            }
        }
        let committed = state.and_then(|()| transaction.commit().map_err(unavailable));
        answers.into_iter().for_each(|answer| answer(committed.clone()));
    }
}

fn execute(db: &Connection, sql: &str, values: impl Params) -> Sql<usize> {
    db.prepare_cached(sql)?.execute(values)
}

fn first<T>(
    db: &Connection,
    sql: &str,
    values: impl Params,
    read: impl FnOnce(&Row<'_>) -> Sql<T>,
) -> Sql<Option<T>> {
    db.prepare_cached(sql)?.query_row(values, read).optional()
}

fn keys(db: &Connection, sql: &str) -> Sql<Vec<Key>> {
    db.prepare_cached(sql)?.query_map([], |row| row.get(0).map(Key))?.collect()
}

/// The count and the bytes of a table.
fn totals(db: &Connection, table: &str) -> Sql<(i64, i64)> {
    let sql = "SELECT count, bytes FROM totals WHERE name = ?1";
    first(db, sql, [table], |row| row.try_into()).map(Option::unwrap_or_default)
}

fn count_shares(db: &Connection) -> Sql<()> {
    db.execute_batch("DELETE FROM shares")?;
    OWNERS.into_iter().try_for_each(|(table, owner)| {
        let each = owner.replace('@', table);
        db.execute_batch(&format!(
            "INSERT INTO shares SELECT {each}, count(*), sum(length(call)) FROM {table} GROUP BY 1"
        ))
    })
}

fn keep_shares(db: &Connection) -> Sql<()> {
    db.execute_batch(SHARES)?;
    for (table, owner) in OWNERS {
        let [new, old] = ["new", "old"].map(|row| owner.replace('@', row));
        db.execute_batch(&format!(
            "CREATE TEMP TRIGGER {table}_share_grown AFTER INSERT ON main.{table} BEGIN
                INSERT INTO shares VALUES ({new}, 1, length(new.call))
                ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + excluded.bytes;
            END;
            CREATE TEMP TRIGGER {table}_share_shrunk AFTER DELETE ON main.{table} BEGIN
                UPDATE shares SET count = count - 1, bytes = bytes - length(old.call) WHERE owner = {old};
                DELETE FROM shares WHERE owner = {old} AND count = 0;
            END;"
        ))?;
    }
    Ok(())
}

fn has_room(
    db: &Connection,
    (table, owner): (&str, &str),
    bounds: Bounds,
    size: usize,
) -> Sql<bool> {
    let sql = "SELECT count, bytes FROM shares WHERE owner = ?1";
    let own = first(db, sql, [owner], |row| row.try_into())?.unwrap_or_default();
    let [all, own] = [totals(db, table)?, own].map(|(calls, bytes)| Usage { calls, bytes });
    Ok(bounds.admit(all, own, size))
}

fn call_in(row: &Row<'_>, column: usize) -> Sql<Call> {
    Call::decode(&row.get::<_, Vec<u8>>(column)?.into()).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Blob, error.into())
    })
}

fn lock_of(run: u64) -> i64 {
    FIRST_RUN + (run % (1 << 61)) as i64
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// A condition with the filter's three values as ?1, ?2 and ?3, and those values.
fn matching(filter: &Filter) -> (String, Option<String>, Option<&'static str>, Option<String>) {
    // An index is of no use to a condition with OR.
    let id = if filter.id.is_some() { "id = ?3" } else { "?3 IS NULL" };
    let namespace = if filter.namespace.is_some() { "namespace = ?1" } else { "?1 IS NULL" };
    let sql = format!("{namespace} AND (?2 IS NULL OR source = ?2) AND {id}");
    (sql, filter.namespace.clone(), filter.source.map(|source| source.as_str()), filter.id.clone())
}

#[async_trait]
impl Queue for Sqlite {
    async fn push_once(&self, lane: &Key, call: &Call, key: Option<&str>) -> Result<(), Error> {
        let (lane, bytes, bounds) = (lane.0.clone(), call.encode(), self.bounds);
        let id = key.map(String::from);
        let job = move |db: &Connection| {
            let now = now();
            if let Some(id) = &id {
                let oldest = now - DEDUP_WINDOW.as_millis() as i64;
                execute(db, "DELETE FROM seen WHERE at < ?1", [oldest])?;
                if first(db, "SELECT 1 FROM seen WHERE id = ?1", [id], |_| Ok(()))?.is_some() {
                    return Ok(Ok(()));
                }
            }
            if !has_room(db, ("calls", &lane), bounds, bytes.len())? {
                return Ok(Err(Error::Full));
            }
            if let Some(id) = &id {
                execute(db, "INSERT INTO seen VALUES (?1, ?2)", params![id, now])?;
            }
            let sql = "INSERT INTO calls VALUES (NULL, ?1, ?2, ?2, 0, ?3)";
            execute(db, sql, params![lane, now, &bytes[..]]).map(|_| Ok(()))
        };
        self.run(job).await?
    }

    async fn take(&self, lane: &Key, most: usize) -> Result<Taken, Error> {
        let (lane, queue) = (lane.clone(), self.clone());
        let job = move |db: &Connection| {
            let sql = "SELECT number FROM calls WHERE lane = ?1 AND due <= ?2 ORDER BY due, number";
            let (mut due, mut taken) = (db.prepare_cached(sql)?, Taken::new());
            let numbers = due.query_map(params![lane.0, now()], |row| row.get::<_, i64>(0))?;
            for number in numbers.take(if lane.is_functions() { usize::MAX } else { 1 }) {
                let number = number?;
                if taken.len() == most {
                    break;
                }
                if let Some(lease) = RowLease::take(&queue, number) {
                    let sql = "SELECT call, attempts FROM calls WHERE number = ?1";
                    let read = |row: &Row<'_>| Ok((call_in(row, 0)?, row.get(1)?));
                    if let Some((mut call, attempts)) = first(db, sql, [number], read)? {
                        call.delivery.attempts = attempts;
                        taken.push((call, lease));
                    }
                }
            }
            Ok(taken)
        };
        self.run(job).await
    }

    async fn depth(&self) -> Result<Depth, Error> {
        self.run(|db| {
            let sql = "SELECT stored FROM calls ORDER BY number LIMIT 1";
            let oldest = first(db, sql, [], |row| row.get(0))?;
            Ok(Depth {
                lanes: keys(db, LANES)?,
                waiting: totals(db, "calls")?.0,
                oldest: oldest.and_then(|at| jiff::Timestamp::from_millisecond(at).ok()).map(Time),
                dead: totals(db, "dead")?.0,
            })
        })
        .await
    }

    async fn next_call(
        &self,
        namespace: Option<&str>,
        after: u64,
    ) -> Result<Option<(u64, Call)>, Error> {
        let sql = "SELECT number, call, attempts FROM calls NOT INDEXED
                   WHERE number > ?1 AND lane GLOB ?2 ORDER BY number LIMIT 1";
        let (after, lanes) =
            (i64::try_from(after).unwrap_or(i64::MAX), format!("*.{}.*", namespace.unwrap_or("*")));
        let read = |row: &Row<'_>| {
            let mut call = call_in(row, 1)?;
            call.delivery.attempts = row.get(2)?;
            Ok((row.get::<_, i64>(0)? as u64, call))
        };
        self.run(move |db| first(db, sql, params![after, lanes], read)).await
    }

    async fn bury(&self, letter: &Call) -> Result<(), Error> {
        let (bytes, bounds) = (letter.encode(), self.bounds);
        let (namespace, source, id) = (letter.namespace.clone(), letter.source, letter.id.clone());
        let owner = letter.function_name().to_string();
        let job = move |db: &Connection| {
            if !has_room(db, ("dead", &owner), bounds, bytes.len())? {
                return Ok(Err(Error::Full));
            }
            let values = params![namespace, source.as_str(), id, &bytes[..]];
            execute(db, "INSERT INTO dead VALUES (NULL, ?1, ?2, ?3, ?4)", values).map(|_| Ok(()))
        };
        self.run(job).await?
    }

    async fn next_dead(&self, filter: &Filter, after: u64) -> Result<Option<(u64, Call)>, Error> {
        let (condition, namespace, source, id) = matching(filter);
        let sql = format!(
            "SELECT number, call FROM dead WHERE {condition} AND number > ?4 ORDER BY number LIMIT 1"
        );
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        let read = |row: &Row<'_>| Ok((row.get::<_, i64>(0)? as u64, call_in(row, 1)?));
        self.run(move |db| first(db, &sql, params![namespace, source, id, after], read)).await
    }

    async fn remove_dead(&self, number: u64) -> Result<bool, Error> {
        let sql = "DELETE FROM dead WHERE number = ?1";
        Ok(self.run_freeing(move |db| execute(db, sql, [number as i64])).await? > 0)
    }

    async fn purge_dead(&self, filter: &Filter) -> Result<u64, Error> {
        let (condition, namespace, source, id) = matching(filter);
        let sql = format!("DELETE FROM dead WHERE {condition}");
        Ok(self.run_freeing(move |db| execute(db, &sql, params![namespace, source, id])).await?
            as u64)
    }

    async fn mark(&self, key: &Key) -> Result<(Bytes, u64), Error> {
        let (key, sql) = (key.0.clone(), "SELECT value, revision FROM marks WHERE key = ?1");
        let found = self.run(move |db| first(db, sql, [key], |row| row.try_into())).await?;
        let (value, revision): (Vec<u8>, i64) = found.unwrap_or_default();
        Ok((value.into(), revision as u64))
    }

    async fn set_mark(&self, key: &Key, value: Bytes, revision: Option<u64>) -> Result<u64, Error> {
        let key = key.0.clone();
        let job = move |db: &Connection| {
            let sql = "SELECT revision FROM marks WHERE key = ?1";
            let current: i64 = first(db, sql, [&key], |row| row.get(0))?.unwrap_or(0);
            if revision.is_some_and(|expected| expected != current as u64) {
                return Ok(Err(Error::Conflict));
            }
            let sql = "INSERT OR REPLACE INTO marks VALUES (?1, ?2, ?3)";
            execute(db, sql, params![key, current + 1, &value[..]]).map(|_| Ok(current as u64 + 1))
        };
        self.run(job).await?
    }

    async fn marked(&self) -> Result<Vec<Key>, Error> {
        self.run(|db| keys(db, "SELECT key FROM marks")).await
    }

    fn begin_run(&self, run: u64) {
        self.locks.take(lock_of(run));
    }

    fn is_running(&self, run: u64) -> bool {
        self.locks.is_held(lock_of(run)..=lock_of(run))
    }

    async fn forget(&self, key: &Key) -> Result<(), Error> {
        let key = key.0.clone();
        self.run(move |db| {
            execute(db, "DELETE FROM calls WHERE lane = ?1", [&key])?;
            execute(db, "DELETE FROM marks WHERE key = ?1", [&key]).map(drop)
        })
        .await
    }
}

struct RowLease {
    queue: Sqlite,
    number: i64,
}

impl RowLease {
    fn take(queue: &Sqlite, number: i64) -> Option<Box<Self>> {
        let mut leased = queue.leased.lock();
        let is_free = !leased.contains(&number) && queue.locks.take(number);
        (is_free && leased.insert(number)).then(|| Box::new(Self { queue: queue.clone(), number }))
    }
}

#[async_trait]
impl Lease for RowLease {
    async fn settle(self: Box<Self>, settlement: Settlement) {
        let number = self.number;
        let job = move |db: &Connection| match settlement {
            Settlement::Done => execute(db, "DELETE FROM calls WHERE number = ?1", [number]),
            Settlement::Later(attempts, pause) => {
                let sql = "UPDATE calls SET attempts = ?2, due = ?3 WHERE number = ?1";
                execute(db, sql, params![number, attempts, now() + pause.as_millis() as i64])
            }
            Settlement::Release => Ok(0),
        };
        // To let go of it on a full disk would call the function again and again.
        while let Err(error) = self.queue.run(job).await {
            tracing::warn!("cannot note the outcome of a call: {error}; retrying");
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
}

impl Drop for RowLease {
    fn drop(&mut self) {
        let mut leased = self.queue.leased.lock();
        self.queue.locks.release(self.number);
        leased.remove(&self.number);
    }
}
