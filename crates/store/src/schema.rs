//! The SQLite schema and its migrations. The schema version is the number of migrations applied.

use std::path::Path;

use rusqlite::Connection;

use crate::Error;

/// Append only: a released entry is never edited.
pub(crate) const MIGRATIONS: &[&str] = &["
    CREATE TABLE objects (
        collection TEXT NOT NULL,
        namespace  TEXT NOT NULL,
        name       TEXT NOT NULL,
        version    INTEGER NOT NULL,
        json       TEXT NOT NULL,
        PRIMARY KEY (collection, namespace, name)
    ) STRICT;
    CREATE TABLE clock (version INTEGER NOT NULL) STRICT;
    INSERT INTO clock VALUES (0);
"];

/// Applies what is missing in one transaction, so that a failure leaves the old version whole.
pub fn migrate(db: &mut Connection, path: &Path, migrations: &[&str]) -> Result<(), Error> {
    let transaction = db.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let (found, supported) = (found as usize, migrations.len());
    if found > supported {
        return Err(Error::NewerSchema { path: path.to_owned(), found, supported });
    }
    if found < supported {
        for migration in &migrations[found..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", supported as i64)?;
    }
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1);";
    const SECOND: &str = "ALTER TABLE t ADD COLUMN b DEFAULT 7;";

    fn run(db: &mut Connection, migrations: &[&str]) -> Result<(), Error> {
        migrate(db, Path::new("store.db"), migrations)
    }

    #[test]
    fn only_missing_migrations_run_and_the_data_stays() {
        let mut db = Connection::open_in_memory().unwrap();
        run(&mut db, &[FIRST]).unwrap();
        run(&mut db, &[FIRST, SECOND]).unwrap();
        run(&mut db, &[FIRST, SECOND]).unwrap();
        let sum: i64 = db.query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!(sum, 8);
    }

    #[test]
    fn a_failed_migration_leaves_the_old_version() {
        let mut db = Connection::open_in_memory().unwrap();
        run(&mut db, &[FIRST]).unwrap();
        assert!(run(&mut db, &[FIRST, SECOND, "nonsense"]).is_err());
        run(&mut db, &[FIRST]).unwrap();
        assert!(db.prepare("SELECT b FROM t").is_err());
    }

    #[test]
    fn a_newer_schema_is_refused_by_name() {
        let mut db = Connection::open_in_memory().unwrap();
        run(&mut db, &[FIRST, SECOND]).unwrap();
        let message = run(&mut db, &[FIRST]).unwrap_err().to_string();
        assert!(message.starts_with("store.db has schema version 2"), "{message}");
        assert!(message.contains("up to version 1"), "{message}");
    }
}
