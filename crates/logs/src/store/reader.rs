//! Reads the records of one log that a selection wants.

use std::collections::BTreeMap;

use fissile_model::report::{Level, LogLine};
use rusqlite::Connection;

use super::rows::{Extent, Index, Sql, Stored, scan};
use crate::Selection;

/// Of the texts in one answer.
const MOST_BYTES: usize = 32 << 20;
/// The records and bytes that a follower gets at a time. One that stops reading holds on to them.
const PAGE: (usize, usize) = (4096, 1 << 20);

/// See [`LogStore::read`](super::LogStore::read).
pub(super) fn read(
    db: &Connection,
    uid: &str,
    selection: &Selection,
    forward: bool,
) -> Sql<(Vec<LogLine>, Option<u64>)> {
    let Some(log) = Extent::find(db, "uid = ?1", [uid])? else {
        return Ok((Vec::new(), selection.after));
    };
    let resumes = selection
        .after
        .map(|after| (after.min(i64::MAX as u64 / 2) as i64).saturating_sub(log.shift) + 1);
    // Readers see a time only to the millisecond.
    let from = |time: jiff::Timestamp, later| {
        log.first_from(db, (i128::from(time.as_millisecond()) + later) * 1_000_000)
    };
    let oldest = selection.since.map_or(Ok(log.first), |since| from(since, 0))?;
    let high = selection.until.map_or(Ok(log.last + 1), |until| from(until, 1))? - 1;
    let low = oldest.max(resumes.unwrap_or(0));
    let line = |stored: Stored<'_>| LogLine {
        request_id: stored.request.map(String::from),
        level: stored.level,
        dropped: stored.dropped,
        ..LogLine::new((stored.id + log.shift) as u64, stored.time, stored.instance, stored.text)
    };
    let asked = selection.count.filter(|_| !forward).unwrap_or(usize::MAX);
    let (most, most_bytes) = match forward {
        true => PAGE,
        false => (asked.min(Selection::MOST / (2 * selection.context + 1)), MOST_BYTES),
    };
    let (mut found, mut bytes, mut reached) = (BTreeMap::new(), 0, high);
    let mut keep = |stored: Stored<'_>| {
        if !selection.matches(
            LogLine::split(stored.instance),
            stored.request,
            stored.level,
            stored.text,
        ) {
            return true;
        }
        let has_room = found.len() < most && bytes < most_bytes;
        reached = if has_room { high } else { stored.id - i64::from(forward) };
        bytes += stored.text.len();
        found.extend(has_room.then(|| (stored.id, line(stored))));
        has_room && (forward || found.len() < asked)
    };
    let index = match &selection.request {
        Some(request) => Index::Request(request),
        None if selection.level >= Some(Level::Warn) => Index::Warnings,
        None => Index::None,
    };
    let is_whole = low > high || scan(db, low..=high, index, forward, &mut keep)?;
    let (around, mut covered) = (selection.context as i64, low - 1);
    for id in Vec::from_iter(found.keys().copied().filter(|_| around > 0)) {
        let ids = (id - around).max(covered + 1)..=(id + around).min(high);
        covered = *ids.end();
        scan(db, ids, Index::None, true, &mut |stored| {
            bytes += stored.text.len();
            found.entry(stored.id).or_insert_with(|| LogLine { context: true, ..line(stored) });
            bytes < 2 * MOST_BYTES
        })?;
    }
    let missed = match resumes {
        // The answer had no room for the older ones.
        _ if !is_whole && !forward && found.len() < asked && !selection.is_narrow() => {
            reached + 1 - low
        }
        _ if (!is_whole && !forward) || oldest > log.first => 0,
        Some(id) => (log.first - id).clamp(0, log.evicted),
        None if selection.is_narrow() => 0,
        None => log.evicted,
    };
    found.values_mut().take(1).for_each(|first| first.dropped += missed as u64);
    let reached = if forward { reached } else { high };
    Ok((found.into_values().collect(), Some((reached + log.shift) as u64).max(selection.after)))
}
