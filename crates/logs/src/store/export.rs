//! Sends stored records on by OTLP. The file is the buffer: each log notes how far it has been sent,
//! so an outage or a restart loses nothing that is still kept.

use std::time::Duration;

use fissile_model::ObjectName;
use fissile_reconcile::Backoff;
use rusqlite::Connection;

use super::LogStore;
use super::rows::{Index, Sql, scan};
use super::writer::Job;
use crate::{Otlp, Record};

/// In one request.
const MOST_RECORDS: usize = 2000;
const MOST_BYTES: usize = 1 << 20;
/// Of one log in one request, so that the others get their turn.
const SHARE: i64 = 1000;
const PAUSE: Duration = Duration::from_millis(250);
/// Finds what another process has written.
const LOOK: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

#[derive(Default)]
struct Batch {
    records: Vec<(ObjectName, String, Record)>,
    /// Each log's uid, and the id of its last record here.
    ends: Vec<(String, i64)>,
}

/// Those that are least behind go first.
fn unsent(db: &Connection) -> Sql<Batch> {
    let sql = "SELECT uid, namespace, name, max(sent + 1, first) AS next, last FROM logs
               WHERE uid NOT NULL AND next <= last ORDER BY last - next";
    let (mut logs, mut batch, mut bytes) = (db.prepare(sql)?, Batch::default(), 0);
    for log in logs.query_map([], |row| row.try_into())? {
        let (uid, namespace, name, next, last): (String, _, _, i64, i64) = log?;
        let (function, mut end) = (ObjectName { namespace, name }, next);
        let has_room = scan(db, next..=last.min(next + SHARE - 1), Index::None, true, &mut |it| {
            let (text, request) = (it.text.into(), it.request.map(String::from));
            let record = Record { time: it.time, text, request, level: it.level };
            batch.records.push((function.clone(), it.instance.into(), record));
            (end, bytes) = (it.id, bytes + it.text.len());
            batch.records.len() < MOST_RECORDS && bytes < MOST_BYTES
        })?;
        batch.ends.push((uid, end));
        if !has_room {
            break;
        }
    }
    Ok(batch)
}

impl LogStore {
    /// Never returns. One process at a time should run it.
    pub async fn export(&self, to: &Otlp) {
        let mut backoff = BACKOFF;
        loop {
            match self.send_some(to).await {
                Ok(0) => drop(tokio::time::timeout(LOOK, self.written.notified()).await),
                Ok(sent) => {
                    backoff.reset();
                    tokio::time::sleep(if sent < SHARE as usize { PAUSE } else { Duration::ZERO })
                        .await;
                }
                Err(why) => {
                    if backoff.is_fresh() {
                        tracing::warn!("cannot send logs on: {why}; retrying");
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    async fn send_some(&self, to: &Otlp) -> Result<usize, String> {
        self.flush().await;
        let Batch { records, ends } =
            self.reading(unsent).await.map_err(|error| error.to_string())?;
        if !records.is_empty() {
            to.send(&Vec::from_iter(
                records.iter().map(|(of, instance, it)| (of, &**instance, it)),
            ))
            .await?;
        }
        ends.into_iter().for_each(|(uid, id)| drop(self.jobs.send(Job::Sent(uid, id))));
        Ok(records.len())
    }
}
