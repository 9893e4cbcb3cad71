//! The claims on one host, indexed so that a change looks only at those that it may concern.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use super::{Id, Rank};
use crate::ingress::{Claim, Holder, Tenants};

/// Claims by the text that all their paths start with.
#[derive(Default)]
pub(super) struct ByStart(BTreeSet<(String, Id)>);

impl ByStart {
    pub fn set(&mut self, claim: &Claim, id: Id, is_in: bool) {
        toggle(&mut self.0, (claim.extent.start(), id), is_in);
    }

    pub fn all(&self) -> impl Iterator<Item = Id> {
        self.0.iter().map(|(_, id)| *id)
    }

    /// Those whose start is a beginning of this one's, or begins with it.
    pub fn near(&self, claim: &Claim) -> Vec<Id> {
        let start = claim.extent.start();
        let from = |text: &str| self.0.range((text.to_owned(), 0)..);
        let ends = (0..start.len()).filter(|end| start.is_char_boundary(*end));
        let beginnings = ends.map(|end| &start[..end]);
        let shorter = beginnings.flat_map(|text| from(text).take_while(move |it| it.0 == text));
        let longer = from(&start).take_while(|it| it.0.starts_with(&start));
        shorter.chain(longer).map(|(_, id)| *id).collect()
    }
}

#[derive(Default)]
pub(super) struct Host {
    pub claims: ByStart,
    /// How many of those each namespace has.
    pub namespaces: HashMap<String, usize>,
    /// The rest count only the claims that stand. These keep wider routes off the host.
    naming: BTreeSet<Rank>,
    tenants: BTreeMap<String, BTreeSet<Rank>>,
    guests: HashMap<String, usize>,
}

impl Host {
    pub fn has_others(&self, claim: &Claim) -> bool {
        self.namespaces.len() > usize::from(self.namespaces.contains_key(&claim.namespace))
    }

    pub fn is_named_before(&self, rank: &Rank) -> bool {
        self.naming.first().is_some_and(|first| first < rank)
    }

    pub fn set_standing(&mut self, claim: &Claim, rank: &Rank, stands: bool) {
        if claim.kind != Holder::Trigger {
            toggle(&mut self.naming, rank.clone(), stands);
        }
        let ranks = self.tenants.entry(claim.namespace.clone()).or_default();
        toggle(ranks, rank.clone(), stands);
        if ranks.is_empty() {
            self.tenants.remove(&claim.namespace);
        }
        let anyone = claim.is_the_installs.then(|| "*".to_owned());
        for guest in claim.shared_with.iter().cloned().chain(anyone) {
            count(&mut self.guests, guest, stands);
        }
    }

    pub fn tenants(&self) -> Option<Tenants> {
        let mut namespaces: Vec<_> = self.tenants.iter().collect();
        namespaces.sort_by_key(|(_, ranks)| ranks.first());
        (!namespaces.is_empty()).then(|| Tenants {
            namespaces: namespaces.into_iter().map(|(name, _)| name.clone()).collect(),
            guests: self.guests.keys().cloned().collect(),
        })
    }
}

pub(super) fn toggle<T: Ord>(set: &mut BTreeSet<T>, item: T, is_in: bool) {
    if is_in {
        set.insert(item)
    } else {
        set.remove(&item)
    };
}

/// Adds one or takes one away. A key whose count is zero goes.
pub(super) fn count<K: Clone + Eq + Hash>(counts: &mut HashMap<K, usize>, key: K, adds: bool) {
    let count = counts.entry(key.clone()).or_default();
    *count = if adds { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}
