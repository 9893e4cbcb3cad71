//! The tables. A record's id is its log's number followed by its own, so each log is one run of rows
//! without gaps, in the order of time.

use std::ops::RangeInclusive;

use fissile_model::report::Level;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row};

pub(super) type Sql<T> = rusqlite::Result<T>;

/// Of an id, the bits that number the record.
pub(super) const NUMBER_BITS: u32 = 40;
/// Requests' ids are random, so one index of them all would have each commit write all over the file.
/// The index is by segment first, and a search asks each segment.
pub(super) const SEGMENT_BITS: u32 = 13;

/// Append only: a released entry is never edited. Times are in nanoseconds.
pub(super) const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE logs (
        number    INTEGER PRIMARY KEY CHECK (number < 1 << 23),
        -- NULL once the function is deleted.
        uid       TEXT UNIQUE,
        namespace TEXT NOT NULL,
        name      TEXT NOT NULL,
        -- Added to a record's id, it gives the sequence number that readers see.
        shift     INTEGER NOT NULL,
        -- The ids of its oldest and newest records, and of the last that was sent on.
        first     INTEGER NOT NULL,
        last      INTEGER NOT NULL,
        sent      INTEGER NOT NULL,
        time      INTEGER NOT NULL,
        bytes     INTEGER NOT NULL,
        -- The records before the first that went for lack of room.
        evicted   INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE records (
        id       INTEGER PRIMARY KEY,
        time     INTEGER NOT NULL,
        instance TEXT NOT NULL,
        request  TEXT,
        level    INTEGER,
        dropped  INTEGER NOT NULL,
        text     TEXT NOT NULL
    ) STRICT;
    CREATE INDEX records_by_request ON records (id >> 13, request) WHERE request NOT NULL;
",
    "CREATE INDEX warnings ON records (id) WHERE level >= 2",
];

/// A row of `logs`.
pub(super) struct Extent {
    pub number: i64,
    pub shift: i64,
    pub first: i64,
    pub last: i64,
    pub time: i64,
    pub evicted: i64,
}

impl Extent {
    pub fn find(
        db: &Connection,
        condition: &str,
        values: impl rusqlite::Params,
    ) -> Sql<Option<Self>> {
        let sql = format!(
            "SELECT number, shift, first, last, time, evicted FROM logs WHERE {condition} LIMIT 1"
        );
        let read = |row: &Row<'_>| {
            let (number, shift, first, last, time, evicted) = row.try_into()?;
            Ok(Self { number, shift, first, last, time, evicted })
        };
        db.prepare_cached(&sql)?.query_row(values, read).optional()
    }

    /// The id of its first record that is not older, or the one past its end.
    pub fn first_from(&self, db: &Connection, nanos: i128) -> Sql<i64> {
        let mut time_of = db.prepare_cached("SELECT time FROM records WHERE id = ?1")?;
        let (mut low, mut high) = (self.first, self.last + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            match i128::from(time_of.query_row([middle], |row| row.get::<_, i64>(0))?) < nanos {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(low)
    }
}

/// A row of `records`.
pub(super) struct Stored<'a> {
    pub id: i64,
    pub time: Timestamp,
    pub instance: &'a str,
    pub request: Option<&'a str>,
    pub level: Option<Level>,
    pub dropped: u64,
    pub text: &'a str,
}

/// What narrows a scan.
#[derive(Clone, Copy)]
pub(super) enum Index<'a> {
    None,
    Request(&'a str),
    /// And errors.
    Warnings,
}

/// Visits the records with these ids until `visit` returns false, and says whether it never did.
pub(super) fn scan(
    db: &Connection,
    ids: RangeInclusive<i64>,
    index: Index<'_>,
    forward: bool,
    visit: &mut impl FnMut(Stored<'_>) -> bool,
) -> Sql<bool> {
    let (columns, order) =
        ("id, time, instance, request, level, dropped, text", if forward { "" } else { "DESC" });
    let (from, request) = match index {
        Index::Request(request) => (
            "records INDEXED BY records_by_request WHERE id >> 13 = ?3 AND request = ?4",
            Some(request),
        ),
        Index::Warnings => {
            ("records INDEXED BY warnings WHERE level >= 2 AND ?3 NOT NULL AND ?4 IS NULL", None)
        }
        Index::None => ("records WHERE ?3 NOT NULL AND ?4 IS NULL", None),
    };
    let sql = format!("SELECT {columns} FROM {from} AND id BETWEEN ?1 AND ?2 ORDER BY id {order}");
    let mut query = db.prepare_cached(&sql)?;
    let (low, high) =
        request.map_or((0, 0), |_| (ids.start() >> SEGMENT_BITS, ids.end() >> SEGMENT_BITS));
    for step in 0..=high - low {
        let segment = if forward { low + step } else { high - step };
        let mut rows = query.query((ids.start(), ids.end(), segment, request))?;
        while let Some(row) = rows.next()? {
            let level = row.get::<_, Option<u8>>(4)?;
            let stored = Stored {
                id: row.get(0)?,
                time: Timestamp::from_nanosecond(row.get::<_, i64>(1)?.into()).unwrap_or_default(),
                instance: row.get_ref(2)?.as_str()?,
                request: row.get_ref(3)?.as_str_or_null()?,
                level: level.and_then(|at| Level::ALL.get(usize::from(at)).copied()),
                dropped: row.get::<_, i64>(5)? as u64,
                text: row.get_ref(6)?.as_str()?,
            };
            if !visit(stored) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
