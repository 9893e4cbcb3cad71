//! Adds a revision that has loaded to its function's history.

use fissile_model::author::{ADMIN, Authored};
use fissile_model::{Function, HISTORY_LENGTH, HistoryEntry, Package, Snapshot};

/// Of a history as JSON. The function must fit in an object, and without storage its code is inline.
const MOST_BYTES: usize = 512 << 10;

pub(crate) struct Loaded {
    pub snapshot: Snapshot,
    /// Of the function, and of its code.
    authors: [String; 2],
}

impl Loaded {
    /// On one machine nothing is written but through the API, which names only other tokens than the install's.
    pub fn of(function: &Function, package: Option<&Package>, pods: bool) -> Self {
        let of_code = package.and_then(|package| package.author_in(&package.metadata));
        let authors = [function.author_in(&function.metadata), of_code];
        let unnamed = if pods { "" } else { ADMIN };
        let authors = authors.map(|author| author.unwrap_or(unnamed).to_owned());
        Self { snapshot: Snapshot::of(function, package), authors }
    }

    /// `None` if the history ends with it.
    pub fn entry_after(&self, history: &[HistoryEntry]) -> Option<HistoryEntry> {
        let (last, snapshot) = (history.last(), &self.snapshot);
        let changes = last.map(|last| snapshot.changes_since(&last.snapshot));
        if changes.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        let (changes, package) =
            (changes.unwrap_or_default(), |it: &Snapshot| it.spec.package.packageref.name.clone());
        let is_of_code = changes.first().is_some_and(|first| first == "code")
            && last.is_some_and(|last| package(&last.snapshot) == package(snapshot));
        Some(HistoryEntry {
            revision: last.map_or(0, |last| last.revision) + 1,
            time: format!("{:.0}", jiff::Timestamp::now()),
            author: self.authors[usize::from(is_of_code)].clone(),
            changes,
            snapshot: snapshot.clone(),
        })
    }
}

pub(crate) fn append(history: &mut Vec<HistoryEntry>, entry: HistoryEntry) {
    history.push(entry);
    let mut bytes = 0;
    let fitting = history.iter().rev().take(HISTORY_LENGTH).take_while(|entry| {
        bytes += serde_json::to_vec(entry).map_or(0, |json| json.len());
        bytes <= MOST_BYTES
    });
    let kept = fitting.count().max(1);
    history.drain(..history.len() - kept);
}
