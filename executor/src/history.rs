//! A day of each function's figures, in SQLite: a file on one machine, and memory in a cluster.
//!
//! One thread has the database and takes jobs in turn, so a reader sees all that was added before.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::mpsc;

use fissile_model::ObjectName;
use fissile_model::latency::Latencies;
use fissile_model::report::{LONGEST_RANGE, Point, Reading};
use fissile_store::Error;
use rusqlite::{Connection, params};
use tokio::sync::oneshot;

use crate::figures::{Load, reading};

/// Append only: a released entry is never edited. The whole install has an empty namespace and name.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE periods (
        namespace TEXT NOT NULL,
        name      TEXT NOT NULL,
        start     INTEGER NOT NULL,
        seconds   INTEGER NOT NULL,
        errors    INTEGER NOT NULL,
        instances INTEGER NOT NULL,
        backlog   INTEGER NOT NULL,
        latencies TEXT NOT NULL,
        -- Tells the executor that wrote it from others.
        writer    INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX periods_by_function ON periods (namespace, name, start);
"];
const COLUMNS: &str = "namespace, name, start, seconds, errors, instances, backlog, latencies";

/// What one function served in a minute, or in several.
#[derive(Clone, Debug, Default)]
pub(crate) struct Period {
    pub start: i64,
    pub seconds: i64,
    pub errors: u64,
    /// The most that it had.
    pub load: Load,
    pub latencies: Latencies,
}

impl Period {
    pub fn note(&mut self, (instances, backlog): Load) {
        self.load = (self.load.0.max(instances), self.load.1.max(backlog));
    }

    pub fn add(&mut self, other: &Self) {
        (self.errors, self.seconds) = (self.errors + other.errors, self.seconds.max(other.seconds));
        self.note(other.load);
        self.latencies.add(&other.latencies);
    }

    pub fn over(&self, seconds: i64) -> Reading {
        let counts = [self.latencies.count(), self.errors];
        reading(
            counts.map(|count| count as f32 / seconds.max(1) as f32),
            &self.latencies,
            self.load,
        )
    }
}

pub(crate) type Periods = Vec<(ObjectName, Period)>;

pub(crate) fn whole() -> ObjectName {
    ObjectName::new("", "")
}

type Job = Box<dyn FnOnce(&Connection) -> rusqlite::Result<()> + Send>;

pub struct History {
    jobs: mpsc::Sender<Job>,
    writer: i64,
}

impl History {
    /// Without a path it is in memory.
    pub fn open(path: Option<&Path>) -> Result<Self, Error> {
        let path = path.unwrap_or(":memory:".as_ref());
        let mut db = Connection::open(path)?;
        fissile_store::schema::migrate(&mut db, path, MIGRATIONS)?;
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = 64",
        )?;
        let (jobs, inbox) = mpsc::channel::<Job>();
        let work = move || {
            for error in inbox.into_iter().filter_map(|job| job(&db).err()) {
                tracing::warn!("cannot use the history of figures: {error}");
            }
        };
        let started = std::thread::Builder::new().name("history".into()).spawn(work);
        let writer = uuid::Uuid::new_v4().as_u64_pair().1 as i64;
        started.map(|_| Self { jobs, writer }).map_err(|error| Error::Backend(error.into()))
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.jobs.send(Box::new(|db| job(db).map(|value| drop(reply.send(value)))));
        outcome
    }

    /// Resolves when they are written.
    pub(crate) fn add(&self, periods: Periods, time: i64) -> oneshot::Receiver<()> {
        let writer = self.writer;
        self.run(move |db| {
            let transaction = db.unchecked_transaction()?;
            let mut insert =
                db.prepare_cached("INSERT INTO periods VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            for (of, Period { start, seconds, errors, load, latencies }) in periods {
                let latencies = serde_json::to_string(&latencies).unwrap_or_default();
                let ObjectName { namespace, name } = of;
                insert.execute(params![
                    namespace,
                    name,
                    start,
                    seconds,
                    errors as i64,
                    load.0,
                    load.1,
                    latencies,
                    writer
                ])?;
            }
            // Rows are in the order of their time, so the old ones are found without an index.
            let young =
                "SELECT rowid FROM periods WHERE start + seconds > ?1 ORDER BY rowid LIMIT 1";
            let oldest = time - i64::from(LONGEST_RANGE);
            db.execute(&format!("DELETE FROM periods WHERE rowid < ({young})"), [oldest])?;
            transaction.commit()
        })
    }

    pub(crate) fn forget(&self, ObjectName { namespace, name }: ObjectName) {
        let sql = "DELETE FROM periods WHERE namespace = ?1 AND name = ?2";
        drop(self.run(move |db| db.execute(sql, [namespace, name])));
    }

    /// Each function's sum since a time. `open` are the periods that are not written yet.
    pub(crate) fn totals(
        &self,
        namespace: Option<String>,
        since: i64,
        open: Periods,
    ) -> oneshot::Receiver<HashMap<ObjectName, Period>> {
        self.run(move |db| {
            let mut sums = HashMap::<ObjectName, Period>::new();
            let mut add = |name, period: Period| sums.entry(name).or_default().add(&period);
            each(db, "?2 IS NULL OR namespace = ?2", params![since, namespace], &mut add)?;
            open.into_iter().for_each(|(name, period)| add(name, period));
            Ok(sums)
        })
    }

    /// A point for each period between two times that had traffic, oldest first. With `only_earlier`,
    /// of what other executors have written.
    pub(crate) fn points(
        &self,
        of: ObjectName,
        (since, time): (i64, i64),
        open: Option<Period>,
        only_earlier: bool,
    ) -> oneshot::Receiver<Vec<Point>> {
        let left_out = only_earlier.then_some(self.writer);
        self.run(move |db| {
            let mut sums = BTreeMap::<i64, Period>::new();
            let mut add = |_, period: Period| sums.entry(period.start).or_default().add(&period);
            each(
                db,
                "namespace = ?2 AND name = ?3 AND writer IS NOT ?4",
                params![since, of.namespace, of.name, left_out],
                &mut add,
            )?;
            open.into_iter().for_each(|period| add(whole(), period));
            let point = |(start, period): (i64, Period)| {
                let end = time.min(start + period.seconds);
                Point {
                    time: end,
                    seconds: (end - start) as u32,
                    reading: period.over(end - start),
                }
            };
            Ok(sums.into_iter().filter(|(start, _)| *start < time).map(point).collect())
        })
    }
}

/// The first value is the time after which periods end.
fn each(
    db: &Connection,
    condition: &str,
    values: impl rusqlite::Params,
    visit: &mut impl FnMut(ObjectName, Period),
) -> rusqlite::Result<()> {
    let sql = format!("SELECT {COLUMNS} FROM periods WHERE start + seconds > ?1 AND ({condition})");
    let mut query = db.prepare_cached(&sql)?;
    let mut rows = query.query(values)?;
    while let Some(row) = rows.next()? {
        let period = Period {
            start: row.get(2)?,
            seconds: row.get(3)?,
            errors: row.get::<_, i64>(4)? as u64,
            load: (row.get(5)?, row.get(6)?),
            latencies: serde_json::from_str(row.get_ref(7)?.as_str()?).unwrap_or_default(),
        };
        visit(ObjectName { namespace: row.get(0)?, name: row.get(1)? }, period);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fissile_model::latency::Bucket;

    use super::*;

    #[tokio::test]
    async fn the_parts_of_a_minute_add_up_and_go_after_a_day() {
        let (history, name) = (History::open(None).unwrap(), ObjectName::new("a", "f"));
        let latencies = Latencies(vec![(Bucket(300), 30)]);
        let at = |start| Period {
            start,
            seconds: 60,
            errors: 6,
            load: (1, 0),
            latencies: latencies.clone(),
        };
        drop(history.add([0, 60, 60].map(|start| (name.clone(), at(start))).into(), 120));
        let points = history.points(name.clone(), (0, 150), Some(at(120)), false).await.unwrap();
        let rates: Vec<_> = points.iter().map(|it| (it.time, it.reading.rate)).collect();
        assert_eq!(rates, [(60, 0.5), (120, 1.0), (150, 1.0)]);
        assert!(history.points(name.clone(), (0, 150), None, true).await.unwrap().is_empty());
        drop(history.add(Vec::new(), 60 + i64::from(LONGEST_RANGE)));
        let totals = history.totals(None, 0, Vec::new()).await.unwrap();
        assert_eq!((totals[&name].latencies.count(), totals[&name].errors), (60, 12));
    }
}
