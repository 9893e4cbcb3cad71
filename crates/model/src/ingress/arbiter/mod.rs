//! Decides which claims are served, and keeps that current at a cost that follows a change's
//! overlaps and not the number of routes.
//!
//! Of two claims for the same requests, that of the older object is served. Where namespaces are
//! guarded, a claim also trespasses if it came after one of another namespace, may match a request
//! of that one, and would go before it. Where expressions leave that in doubt, it is taken to be so.

mod host;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use host::{ByStart, Host, count, toggle};

use super::plan::wildcard_of;
use super::{Claim, Conflict, Holder, Page, Tenants, TenureKey};

type Id = u64;
/// The order in which claims came: by the ledger, and those that it lacks by their objects' ages.
type Rank = (u64, Arc<str>, Id);

const UNRECORDED: u64 = u64::MAX;

/// `K` names an object, which may have several claims.
pub struct Arbiter<K> {
    guards_namespaces: bool,
    entries: HashMap<Id, Entry<K>>,
    next_id: Id,
    owners: HashMap<K, Vec<Id>>,
    /// By a hash of their shape.
    shapes: BTreeSet<(u64, Id)>,
    hasher: RandomState,
    /// The rest is empty unless namespaces are guarded.
    hosts: HashMap<String, Host>,
    /// Each wildcard, with a host below it.
    subdomains: BTreeSet<(String, String)>,
    /// The triggers that have a host, which may take requests from those that have none.
    hosted_triggers: ByStart,
    namespaces: HashMap<String, usize>,
    pages: HashMap<String, Page>,
    tenures: HashMap<TenureKey, u64>,
    keys: BTreeSet<(TenureKey, Id)>,
    unrecorded: BTreeSet<Rank>,
    /// What is to be judged again, and what has come of that so far.
    due: BTreeSet<Rank>,
    moved: Moved<K>,
}

struct Entry<K> {
    owner: K,
    claim: Claim,
    rank: Rank,
    /// It is known not to trespass.
    stands: bool,
    victim: Option<Id>,
}

/// What may have changed since the last call of [`Arbiter::settle`].
pub struct Moved<K> {
    pub owners: BTreeSet<K>,
    /// Those whose [`Arbiter::tenants`] may differ.
    pub hosts: BTreeSet<String>,
}

impl<K> Default for Moved<K> {
    fn default() -> Self {
        Self { owners: BTreeSet::new(), hosts: BTreeSet::new() }
    }
}

impl<K: Clone + Ord + std::hash::Hash> Arbiter<K> {
    pub fn new(guards_namespaces: bool) -> Self {
        Self {
            guards_namespaces,
            entries: HashMap::new(),
            next_id: 0,
            owners: HashMap::new(),
            shapes: BTreeSet::new(),
            hasher: RandomState::new(),
            hosts: HashMap::new(),
            subdomains: BTreeSet::new(),
            hosted_triggers: ByStart::default(),
            namespaces: HashMap::new(),
            pages: HashMap::new(),
            tenures: HashMap::new(),
            keys: BTreeSet::new(),
            unrecorded: BTreeSet::new(),
            due: BTreeSet::new(),
            moved: Moved::default(),
        }
    }

    /// Replaces an object's claims.
    pub fn set(&mut self, owner: K, claims: Vec<Claim>) {
        let before = self.owners.get(&owner).into_iter().flatten();
        if before.map(|id| &self.entries[id].claim).eq(&claims) {
            return;
        }
        for id in self.owners.remove(&owner).unwrap_or_default() {
            self.remove(id);
        }
        let ids: Vec<_> = (self.next_id..).take(claims.len()).collect();
        self.next_id += ids.len() as u64;
        for (id, claim) in ids.iter().zip(claims) {
            self.insert(*id, owner.clone(), claim);
        }
        self.owners.extend((!ids.is_empty()).then_some((owner, ids)));
    }

    /// Notes a page of the ledger, or that it is gone.
    pub fn set_page(&mut self, name: &str, page: Option<&Page>) {
        let now = page.cloned().unwrap_or_default();
        for (key, number) in self.pages.remove(name).unwrap_or_default().0 {
            if !now.0.contains_key(&key) && self.tenures.get(&key) == Some(&number) {
                self.set_tenure(key, None);
            }
        }
        now.0.iter().for_each(|(key, number)| self.set_tenure(*key, Some(*number)));
        self.pages.extend(page.map(|_| (name.into(), now)));
    }

    fn set_tenure(&mut self, key: TenureKey, number: Option<u64>) {
        let before = match number {
            Some(number) => self.tenures.insert(key, number),
            None => self.tenures.remove(&key),
        };
        for id in Vec::from_iter(self.with_key(key).filter(|_| before != number)) {
            if let Some(Entry { owner, claim, .. }) = self.remove(id) {
                self.insert(id, owner, claim);
            }
        }
    }

    /// Judges what the changes so far have left in doubt. Verdicts hold only after this.
    pub fn settle(&mut self) -> Moved<K> {
        while let Some((.., id)) = self.due.pop_first() {
            let victim = self.entries.get(&id).and_then(|entry| self.victim_of(entry));
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            if std::mem::replace(&mut entry.victim, victim) != victim {
                self.moved.owners.insert(entry.owner.clone());
            }
            self.set_standing(id, victim.is_none());
        }
        std::mem::take(&mut self.moved)
    }

    /// Whether an object's claim at `index` is kept out for another namespace's sake.
    pub fn trespasses(&self, owner: &K, index: usize) -> bool {
        self.entry(owner, index).is_some_and(|entry| !entry.stands)
    }

    /// Why it is not served, if it is not.
    pub fn conflict(&self, owner: &K, index: usize) -> Option<Conflict<'_>> {
        let Entry { claim, victim, rank, .. } = self.entry(owner, index)?;
        if let Some(victim) = victim {
            return Some(Conflict::Trespass(&self.entries[victim].claim));
        }
        let rivals =
            self.of_same_shape(claim).filter(|it| it.stands && claim.clashes_with(&it.claim));
        let oldest = rivals.min_by_key(|it| (&it.rank.1, it.rank.2))?;
        ((&oldest.rank.1, oldest.rank.2) < (&rank.1, rank.2))
            .then_some(Conflict::Clash(&oldest.claim))
    }

    pub fn tenants(&self, host: &str) -> Option<Tenants> {
        self.hosts.get(host)?.tenants()
    }

    /// Up to `most` of the claims that stand and that the ledger lacks, in their order.
    pub fn unrecorded(&self, most: usize) -> Vec<TenureKey> {
        let ranks = self.unrecorded.iter().take(most);
        ranks.map(|(.., id)| TenureKey::of(&self.entries[id].claim)).collect()
    }

    /// Whether a claim with this key stands.
    pub fn is_in_use(&self, key: TenureKey) -> bool {
        self.with_key(key).any(|id| self.entries[&id].stands)
    }

    fn entry(&self, owner: &K, index: usize) -> Option<&Entry<K>> {
        self.entries.get(self.owners.get(owner)?.get(index)?)
    }

    fn with_key(&self, key: TenureKey) -> impl Iterator<Item = Id> {
        self.keys.range((key, 0)..=(key, Id::MAX)).map(|(_, id)| *id)
    }

    fn of_same_shape<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Entry<K>> {
        let hash = self.hasher.hash_one(&claim.shape);
        let alike = self.shapes.range((hash, 0)..=(hash, Id::MAX));
        alike.map(|(_, id)| &self.entries[id]).filter(|it| it.claim.shape == claim.shape)
    }

    fn insert(&mut self, id: Id, owner: K, claim: Claim) {
        let key = self.guards_namespaces.then(|| TenureKey::of(&claim));
        let tenure = key.and_then(|key| self.tenures.get(&key).copied());
        let rank = (tenure.unwrap_or(UNRECORDED), claim.seniority.clone(), id);
        self.index(&claim, id, true);
        self.due.insert(rank.clone());
        self.entries.insert(id, Entry { owner, claim, rank, stands: false, victim: None });
    }

    fn remove(&mut self, id: Id) -> Option<Entry<K>> {
        self.set_standing(id, false);
        let entry = self.entries.remove(&id)?;
        self.due.remove(&entry.rank);
        self.index(&entry.claim, id, false);
        Some(entry)
    }

    fn index(&mut self, claim: &Claim, id: Id, is_in: bool) {
        toggle(&mut self.shapes, (self.hasher.hash_one(&claim.shape), id), is_in);
        if !self.guards_namespaces {
            return;
        }
        let name = &claim.shape.host;
        toggle(&mut self.keys, (TenureKey::of(claim), id), is_in);
        count(&mut self.namespaces, claim.namespace.clone(), is_in);
        if claim.kind == Holder::Trigger && !name.is_empty() {
            self.hosted_triggers.set(claim, id, is_in);
        }
        let host = self.hosts.entry(name.clone()).or_default();
        host.claims.set(claim, id, is_in);
        count(&mut host.namespaces, claim.namespace.clone(), is_in);
        let has_claims = !host.namespaces.is_empty();
        if let Some(wildcard) = wildcard_of(name) {
            toggle(&mut self.subdomains, (wildcard, name.clone()), has_claims);
        }
        if !has_claims {
            self.hosts.remove(name);
        }
    }

    fn set_standing(&mut self, id: Id, stands: bool) {
        let Some(entry) = self.entries.get_mut(&id).filter(|it| it.stands != stands) else {
            return;
        };
        entry.stands = stands;
        let entry = &self.entries[&id];
        let Entry { claim, rank, .. } = entry;
        let rivals = Vec::from_iter(self.of_same_shape(claim).map(|it| it.owner.clone()));
        self.moved.owners.extend(rivals);
        let concerned = self.concerned_by(entry).into_iter().map(|id| &self.entries[&id].rank);
        self.due.extend(concerned.filter(|later| *later > rank).cloned());
        let Some(host) = self.hosts.get_mut(&claim.shape.host) else { return };
        host.set_standing(claim, rank, stands);
        self.moved.hosts.insert(claim.shape.host.clone());
        if rank.0 == UNRECORDED {
            toggle(&mut self.unrecorded, rank.clone(), stands);
        }
    }

    /// The claims whose verdicts may depend on whether this one stands.
    fn concerned_by(&self, Entry { claim, rank, .. }: &Entry<K>) -> Vec<Id> {
        let name = &claim.shape.host;
        let Some(own) = self.hosts.get(name).filter(|_| self.namespaces.len() > 1) else {
            return Vec::new();
        };
        if name.is_empty() {
            return [own.claims.near(claim), self.hosted_triggers.near(claim)].concat();
        }
        let names_it = claim.kind != Holder::Trigger && !own.is_named_before(rank);
        let mut ids = if names_it { own.claims.all().collect() } else { own.claims.near(claim) };
        let below = self.subdomains.range((name.clone(), String::new())..);
        for (_, host) in below.take_while(|(wildcard, _)| wildcard == name) {
            ids.extend(self.hosts[host].claims.all());
        }
        ids
    }

    /// The earliest claim of another namespace from which this one would take requests.
    fn victim_of(&self, Entry { claim: new, rank, .. }: &Entry<K>) -> Option<Id> {
        let name = &*new.shape.host;
        let own = self.hosts.get(name).filter(|_| self.namespaces.len() > 1)?;
        let earlier = |ids: Vec<Id>| {
            ids.into_iter().map(|id| &self.entries[&id]).filter(|it| it.stands && it.rank < *rank)
        };
        let is_closed = |old: &&Entry<K>| !old.claim.is_open_to(&new.namespace);
        let first = |all: Vec<&Entry<K>>| all.into_iter().map(|it| &it.rank).min().map(|it| it.2);
        let mut hosts = vec![own];
        if !name.is_empty() && !own.is_named_before(rank) {
            let wildcard = wildcard_of(name).and_then(|wildcard| self.hosts.get(&wildcard));
            if new.kind == Holder::Trigger {
                let is_sealed = wildcard.is_some_and(|host| host.is_named_before(rank));
                hosts.extend(wildcard.into_iter().chain(self.hosts.get("").filter(|_| !is_sealed)));
            } else if let Some(wildcard) = wildcard.filter(|host| host.has_others(new))
                // To name a host takes all its paths from a wildcard. A route without a host lays
                // no claim to any name.
                && let victim @ Some(_) =
                    first(earlier(wildcard.claims.all().collect()).filter(is_closed).collect())
            {
                return victim;
            }
        }
        let is_shielded = |victim: &Claim| {
            let mut friends = earlier(own.claims.near(new)).filter(|it| !is_closed(it));
            friends.any(|friend| friend.claim.covers(new) && friend.claim.goes_before(victim))
        };
        let contested = hosts.into_iter().filter(|host| host.has_others(new));
        let rivals = earlier(contested.flat_map(|host| host.claims.near(new)).collect());
        let takes_from = |old: &&Entry<K>| new.takes_from(&old.claim) && !is_shielded(&old.claim);
        first(rivals.filter(is_closed).filter(takes_from).collect())
    }
}
