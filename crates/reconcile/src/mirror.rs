//! What a controller keeps of a collection.

use std::collections::BTreeMap;

use fissile_model::ObjectName;
use fissile_store::{Record, Version};

use crate::Change;

pub fn name_of(record: &Record) -> ObjectName {
    ObjectName::new(&record.namespace, &record.name)
}

/// A `T` for each object, made from its record. It never goes back to an older version of an
/// object, so what was just read or written may be put in ahead of the watch.
pub struct Mirror<T> {
    entries: BTreeMap<ObjectName, (Version, T)>,
    /// The latest version that the watch has given.
    seen: Version,
    /// How far the watch had come when it last removed something: in a namespace, or by a listing.
    removals: BTreeMap<Option<String>, Version>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), seen: 0, removals: BTreeMap::new() }
    }
}

impl<T> Mirror<T> {
    pub fn get(&self, name: &ObjectName) -> Option<&T> {
        self.entries.get(name).map(|(_, kept)| kept)
    }

    pub fn get_mut(&mut self, name: &ObjectName) -> Option<&mut T> {
        self.entries.get_mut(name).map(|(_, kept)| kept)
    }

    pub fn contains(&self, name: &ObjectName) -> bool {
        self.entries.contains_key(name)
    }

    /// By namespace, then name.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectName, &T)> {
        self.entries.iter().map(|(name, (_, kept))| (name, kept))
    }

    /// Those of a namespace whose names start with `start`'s.
    pub fn starting_with(&self, start: &ObjectName) -> impl Iterator<Item = (&ObjectName, &T)> {
        let near = self.entries.range(start..).map(|(name, (_, kept))| (name, kept));
        near.take_while(|(it, _)| {
            it.namespace == start.namespace && it.name.starts_with(&start.name)
        })
    }

    /// Copies of those with this name, from every namespace. It costs a step for each namespace.
    pub fn named(&self, name: &str) -> Vec<(ObjectName, T)>
    where
        T: Clone,
    {
        let next_namespace = |last: &&ObjectName| {
            let after = ObjectName::new(&format!("{}\0", last.namespace), "");
            self.entries.range(after..).next().map(|(first, _)| first)
        };
        let firsts = std::iter::successors(self.entries.keys().next(), next_namespace);
        let names = firsts.map(|first| ObjectName::new(&first.namespace, name));
        names.filter_map(|name| self.get(&name).cloned().map(|kept| (name, kept))).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|(_, kept)| kept)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut().map(|(_, kept)| kept)
    }

    /// `read` gets a record and what was kept of its last version, and gives what to keep, if
    /// anything. Returns the names that the change is about, of those that were kept or are now.
    pub fn apply(
        &mut self,
        change: Change,
        mut read: impl FnMut(&Record, Option<T>) -> Option<T>,
    ) -> Vec<ObjectName> {
        self.revise(change, |record, before| (read(record, before), true))
    }

    /// As [`Self::apply`], but it returns only the names for which something else is kept now.
    pub fn update(
        &mut self,
        change: Change,
        mut read: impl FnMut(&Record) -> Option<T>,
    ) -> Vec<ObjectName>
    where
        T: PartialEq,
    {
        self.revise(change, |record, before| {
            let now = read(record);
            let differs = now != before;
            (now, differs)
        })
    }

    /// As [`Self::apply`], but `read` also says whether the name is worth returning.
    pub fn revise(
        &mut self,
        change: Change,
        mut read: impl FnMut(&Record, Option<T>) -> (Option<T>, bool),
    ) -> Vec<ObjectName> {
        let (mut changed, records) = self.remove_gone(change);
        for record in &records {
            changed.extend(self.insert(record, &mut read));
        }
        changed
    }

    /// As [`Self::revise`], for a record that did not come by the watch.
    pub fn put(
        &mut self,
        record: &Record,
        read: impl FnOnce(&Record, Option<T>) -> (Option<T>, bool),
    ) -> Option<ObjectName> {
        // One that is no newer might bring a deleted object back, and has been seen if it exists.
        let mut scopes = [None, Some(record.namespace.clone())].into_iter();
        let is_news = scopes.all(|scope| self.removals.get(&scope) < Some(&record.version));
        is_news.then(|| self.insert(record, read))?
    }

    fn insert(
        &mut self,
        record: &Record,
        read: impl FnOnce(&Record, Option<T>) -> (Option<T>, bool),
    ) -> Option<ObjectName> {
        let name = name_of(record);
        if self.entries.get(&name).is_some_and(|(held, _)| *held >= record.version) {
            return None;
        }
        let before = self.entries.remove(&name).map(|(_, kept)| kept);
        let was_kept = before.is_some();
        let (now, matters) = read(record, before);
        match now {
            Some(now) => drop(self.entries.insert(name.clone(), (record.version, now))),
            None if was_kept => {}
            None => return None,
        }
        matters.then_some(name)
    }

    /// Returns the names that the change removes, and the records that it puts.
    fn remove_gone(&mut self, change: Change) -> (Vec<ObjectName>, Vec<Record>) {
        let version = change.version();
        let seen = std::mem::replace(&mut self.seen, version);
        match change {
            Change::Put(record) => (Vec::new(), vec![record]),
            Change::Delete(record) => {
                let name = name_of(&record);
                self.removals.insert(Some(record.namespace), version);
                let gone = self.entries.extract_if(&name..=&name, |_, (held, _)| *held <= version);
                (gone.map(|(name, _)| name).collect(), Vec::new())
            }
            Change::Reset(listing) => {
                self.removals = [(None, version)].into();
                // The store was restored from a backup, so all that is held is from a lost future.
                if version < seen {
                    self.entries.values_mut().for_each(|(held, _)| *held = 0);
                }
                let gone = self.entries.extract_if(.., |name, (held, _)| {
                    *held <= version && !listing.has(&name.namespace, &name.name)
                });
                (gone.map(|(name, _)| name).collect(), listing.records)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fissile_store::Listing;

    use super::*;

    fn record(namespace: &str, version: Version) -> Record {
        Record { namespace: namespace.into(), name: "n".into(), version, json: "".into() }
    }

    fn after(changes: Vec<Change>, ahead: Record, last: Change) -> Vec<(String, Version)> {
        let (mut mirror, read) = (Mirror::default(), |record: &Record, _| Some(record.version));
        changes.into_iter().for_each(|change| drop(mirror.apply(change, read)));
        mirror.put(&ahead, |record, _| (Some(record.version), true));
        mirror.apply(last, read);
        mirror.iter().map(|(name, version)| (name.namespace.clone(), *version)).collect()
    }

    fn listing(version: Version, records: Vec<Record>) -> Change {
        Change::Reset(Listing { version, records, refused: vec!["refused".into()] })
    }

    #[test]
    fn what_is_ahead_of_the_watch_is_not_undone_by_it() {
        for late in
            [Change::Put(record("a", 3)), Change::Delete(record("a", 4)), listing(4, vec![])]
        {
            assert_eq!(after(vec![], record("a", 5), late), [("a".into(), 5)]);
        }
        assert_eq!(after(vec![], record("a", 5), Change::Delete(record("a", 6))), []);
    }

    #[test]
    fn what_was_read_before_a_deletion_does_not_bring_the_object_back() {
        let (deleted, other) = (Change::Delete(record("a", 6)), Change::Delete(record("b", 7)));
        assert_eq!(after(vec![deleted], record("a", 5), other), []);
    }

    #[test]
    fn a_listing_removes_all_that_it_lacks_but_for_a_refused_namespace() {
        let known = vec![Change::Put(record("a", 1)), Change::Put(record("refused", 2))];
        assert_eq!(after(known, record("b", 3), listing(9, vec![])), [("refused".into(), 2)]);
    }

    #[test]
    fn a_store_that_was_restored_is_believed() {
        let (known, restored) =
            (vec![Change::Put(record("a", 8))], listing(3, vec![record("a", 2)]));
        assert_eq!(after(known, record("b", 9), restored), [("a".into(), 2)]);
    }
}
