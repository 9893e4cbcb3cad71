//! The store on one machine: one SQLite file, synced at every commit.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::journal::Journal;
use crate::{
    Error, Event, EventKind, Events, Listing, Record, Reserve, Source, Store, Version, identity,
    schema,
};

/// The members of `metadata` that the store owns.
const OWNED: [&str; 4] = ["uid", "creationTimestamp", "generation", "resourceVersion"];
const READ: &str = "BEGIN";
/// No other process can write between what is compared and what is swapped.
const WRITE: &str = "BEGIN IMMEDIATE";

/// Several processes may have the file, as during a reload. Watches learn of another's writes at this
/// handle's next use, and then list anew.
#[derive(Clone)]
pub struct SqliteStore {
    db: Arc<Mutex<Connection>>,
    journal: Arc<Journal>,
    reserve: Arc<Reserve>,
}

impl SqliteStore {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut db = Connection::open(path)?;
        schema::migrate(&mut db, path, schema::MIGRATIONS)?;
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.pragma_update(None, "synchronous", "FULL")?;
        let journal = Arc::new(Journal::starting_at(clock(&db)?));
        Ok(Self { db: Arc::new(Mutex::new(db)), journal, reserve: Reserve::beside(path).into() })
    }

    /// A use for no other purpose.
    pub async fn notice_other_writers(&self) {
        let _ = self.run("", |table| table.begin(READ)).await;
    }

    async fn run<T: Send + 'static>(
        &self,
        collection: &str,
        job: impl FnOnce(&mut Table<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (Self { db, journal, reserve }, collection) = (self.clone(), collection.to_owned());
        // Jobs do not wait in the blocking pool, where each would cost a thread and its heap. They
        // wait in a task, so that a caller that is not polled cannot keep the lock.
        let turn = tokio::spawn(async move {
            let mut db = db.lock_owned().await;
            let work = move || {
                let (journal, reserve, collection) = (&*journal, &*reserve, &*collection);
                let mut table = Table { db: &mut db, journal, reserve, collection };
                let outcome = job(&mut table);
                table.roll_back();
                outcome
            };
            tokio::task::spawn_blocking(work).await
        });
        turn.await.flatten().map_err(|error| Error::Backend(error.into()))?
    }
}

/// One collection, with the database locked.
struct Table<'a> {
    db: &'a mut Connection,
    journal: &'a Journal,
    reserve: &'a Reserve,
    collection: &'a str,
}

impl Table<'_> {
    fn begin(&self, kind: &str) -> Result<(), Error> {
        self.roll_back();
        self.db.prepare_cached(kind)?.execute([])?;
        self.journal.catch_up(clock(self.db)?);
        Ok(())
    }

    fn roll_back(&self) {
        if !self.db.is_autocommit() {
            let _ = self.db.execute_batch("ROLLBACK");
        }
    }

    fn get(&self, namespace: &str, name: &str) -> Result<Option<Record>, Error> {
        let mut query = self.db.prepare_cached(
            "SELECT namespace, name, version, json FROM objects
             WHERE collection = ?1 AND namespace = ?2 AND name = ?3",
        )?;
        Ok(query.query_row([self.collection, namespace, name], record).optional()?)
    }

    /// Replaces an object by what `merge` makes of the stored one and the given one.
    fn replace(
        &mut self,
        given: Value,
        merge: fn(&Value, Value) -> Value,
    ) -> Result<Record, Error> {
        let (namespace, name) = identity(&given)?;
        loop {
            self.begin(WRITE)?;
            let current = self.get(&namespace, &name)?.ok_or(Error::NotFound)?;
            let old = current.to_value()?;
            let expected = &given["metadata"]["resourceVersion"];
            if !expected.is_null()
                && expected != ""
                && *expected != old["metadata"]["resourceVersion"]
            {
                return Err(Error::Conflict);
            }
            let new = merge(&old, given.clone());
            if new == old {
                return Ok(current);
            }
            // To take something out of an object, such as a session, works on a full disk too.
            let shrinks = || merge(&old, given.clone()).to_string().len() < current.json.len();
            match self.commit(EventKind::Modified, new) {
                Err(Error::Full | Error::Backend(_)) if shrinks() && self.reserve.release() => {}
                outcome => return outcome,
            }
        }
    }

    fn commit(&mut self, kind: EventKind, mut object: Value) -> Result<Record, Error> {
        let (namespace, name) = identity(&object)?;
        let transaction = &*self.db;
        let version: i64 = transaction
            .prepare_cached("UPDATE clock SET version = version + 1 RETURNING version")?
            .query_row([], |row| row.get(0))?;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let json = object.to_string();
        if kind == EventKind::Deleted {
            let sql = "DELETE FROM objects WHERE collection = ?1 AND namespace = ?2 AND name = ?3";
            transaction.prepare_cached(sql)?.execute([self.collection, &namespace, &name])?;
        } else {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO objects VALUES (?1, ?2, ?3, ?4, ?5)")?
                .execute(params![self.collection, namespace, name, version, json])?;
        }
        transaction.prepare_cached("COMMIT")?.execute([])?;
        if kind != EventKind::Deleted {
            self.reserve.refill();
        }
        let record = Record { namespace, name, version: version as Version, json: json.into() };
        self.journal.append(self.collection, Event { kind, record: record.clone() });
        Ok(record)
    }
}

#[async_trait]
impl Source for SqliteStore {
    async fn list(&self, collection: &str, namespace: Option<&str>) -> Result<Listing, Error> {
        let namespace = namespace.map(str::to_owned);
        self.run(collection, move |table| {
            table.begin(READ)?;
            let mut query = table.db.prepare_cached(
                "SELECT namespace, name, version, json FROM objects
                 WHERE collection = ?1 AND (?2 IS NULL OR namespace = ?2) ORDER BY namespace, name",
            )?;
            let records = query.query_map(params![table.collection, namespace], record)?;
            Ok(Listing {
                records: records.collect::<Result<_, _>>()?,
                version: clock(table.db)?,
                refused: Vec::new(),
            })
        })
        .await
    }

    async fn watch(&self, collection: &str, since: Version) -> Result<Events, Error> {
        self.journal.watch(collection, since)
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error> {
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        self.run(collection, move |table| table.get(&namespace, &name)?.ok_or(Error::NotFound))
            .await
    }

    async fn create(&self, collection: &str, mut object: Value) -> Result<Record, Error> {
        self.run(collection, move |table| {
            let (namespace, name) = identity(&object)?;
            table.begin(WRITE)?;
            if table.get(&namespace, &name)?.is_some() {
                return Err(Error::AlreadyExists);
            }
            copy_status(&Value::Null, &mut object);
            let metadata = &mut object["metadata"];
            metadata["uid"] = uuid::Uuid::new_v4().to_string().into();
            metadata["creationTimestamp"] = format!("{:.0}", jiff::Timestamp::now()).into();
            metadata["generation"] = 1.into();
            table.commit(EventKind::Added, object)
        })
        .await
    }

    async fn update(&self, collection: &str, object: Value) -> Result<Record, Error> {
        let merge = |old: &Value, mut new: Value| {
            copy_status(old, &mut new);
            for member in OWNED {
                new["metadata"][member] = old["metadata"][member].clone();
            }
            if !beside_metadata(old).eq(beside_metadata(&new)) {
                let generation = old["metadata"]["generation"].as_i64().unwrap_or(0);
                new["metadata"]["generation"] = (generation + 1).into();
            }
            new
        };
        self.run(collection, move |table| table.replace(object, merge)).await
    }

    async fn update_status(&self, collection: &str, object: Value) -> Result<Record, Error> {
        let merge = |old: &Value, given: Value| {
            let mut new = old.clone();
            copy_status(&given, &mut new);
            new
        };
        self.run(collection, move |table| table.replace(object, merge)).await
    }

    async fn delete(&self, collection: &str, namespace: &str, name: &str) -> Result<Record, Error> {
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        self.run(collection, move |table| {
            loop {
                table.begin(WRITE)?;
                let current = table.get(&namespace, &name)?.ok_or(Error::NotFound)?;
                match table.commit(EventKind::Deleted, current.to_value()?) {
                    Err(Error::Full | Error::Backend(_)) if table.reserve.release() => {}
                    outcome => return outcome,
                }
            }
        })
        .await
    }
}

fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        namespace: row.get(0)?,
        name: row.get(1)?,
        version: row.get::<_, i64>(2)? as Version,
        json: row.get(3)?,
    })
}

fn clock(db: &Connection) -> Result<Version, Error> {
    let mut query = db.prepare_cached("SELECT version FROM clock")?;
    Ok(query.query_row([], |row| row.get::<_, i64>(0))? as Version)
}

fn copy_status(from: &Value, to: &mut Value) {
    let Some(members) = to.as_object_mut() else { return };
    match from.get("status") {
        Some(status) => members.insert("status".into(), status.clone()),
        None => members.remove("status"),
    };
}

fn beside_metadata(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata")
}
