//! Which objects refer to another, so that a change of that one calls for work on only those.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use fissile_model::ObjectName;

/// A hash of something that is referred to. Two that are equal cost only needless work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Input(u64);

impl Input {
    /// An object, which need not exist.
    pub fn object(collection: &str, name: &ObjectName) -> Self {
        Self::of((collection, name))
    }

    pub fn of(identity: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(identity))
    }
}

pub struct Dependents<K = ObjectName> {
    dependents: HashMap<Input, BTreeSet<Arc<K>>>,
    inputs: HashMap<Arc<K>, Box<[Input]>>,
}

impl<K> Default for Dependents<K> {
    fn default() -> Self {
        Self { dependents: HashMap::new(), inputs: HashMap::new() }
    }
}

impl<K: Clone + Hash + Ord> Dependents<K> {
    /// Replaces all that `dependent` refers to. With nothing, it is forgotten.
    pub fn set(&mut self, dependent: &K, inputs: impl IntoIterator<Item = Input>) {
        for input in self.inputs.remove(dependent).unwrap_or_default() {
            if self
                .dependents
                .get_mut(&input)
                .is_some_and(|all| all.remove(dependent) && all.is_empty())
            {
                self.dependents.remove(&input);
            }
        }
        let (dependent, inputs) = (Arc::new(dependent.clone()), Box::from_iter(inputs));
        for input in &inputs {
            self.dependents.entry(*input).or_default().insert(dependent.clone());
        }
        self.inputs.extend((!inputs.is_empty()).then_some((dependent, inputs)));
    }

    pub fn inputs(&self, dependent: &K) -> impl Iterator<Item = Input> {
        self.inputs.get(dependent).into_iter().flatten().copied()
    }

    pub fn on(&self, input: Input) -> impl Iterator<Item = &K> {
        self.dependents.get(&input).into_iter().flatten().map(|dependent| &**dependent)
    }

    /// Those that may refer to one of these objects.
    pub fn of(&self, collection: &str, changed: &[ObjectName]) -> BTreeSet<K> {
        changed.iter().flat_map(|name| self.on(Input::object(collection, name))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_finds_only_its_present_dependents_and_nothing_is_left_of_those_that_are_gone() {
        let [f, g, a, b] = ["f", "g", "a", "b"].map(|name| ObjectName::new("default", name));
        let secret = |name| Input::object("secrets", name);
        let mut all = Dependents::default();
        all.set(&f, [secret(&a), secret(&b)]);
        all.set(&g, [secret(&a)]);
        all.set(&f, [secret(&b)]);
        assert_eq!(all.of("secrets", std::slice::from_ref(&a)), [g.clone()].into());
        assert!(all.of("configmaps", &[a, b]).is_empty());
        all.set(&f, []);
        all.set(&g, []);
        assert!(all.dependents.is_empty() && all.inputs.is_empty());
    }
}
