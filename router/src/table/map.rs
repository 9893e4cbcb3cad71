//! A hash map whose copies share their entries, so that a change copies only a few of them.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::fast::RandomState;

#[derive(Clone)]
pub(super) struct Map<K: Eq + Hash, V>(rpds::HashTrieMap<K, V, archery::ArcTK, RandomState>);

impl<K: Eq + Hash, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(rpds::HashTrieMap::new_with_hasher_and_ptr_kind(RandomState::default()))
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Default> Map<K, V> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `edit` gets the key's value, or a new one, and says whether to keep it.
    pub fn edit(&mut self, key: K, edit: impl FnOnce(&mut V) -> bool) {
        if !self.0.contains_key(&key) {
            self.0.insert_mut(key.clone(), V::default());
        }
        if !self.0.get_mut(&key).is_some_and(edit) {
            self.0.remove_mut(&key);
        }
    }
}
