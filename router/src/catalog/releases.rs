//! Versions, and the aliases and canaries that give calls to them. They are looked up when a route is
//! compiled, so a request to an alias does what one to a function does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use fissile_model::ingress::Owner;
use fissile_model::{
    CanaryConfig, Function, FunctionAlias, FunctionVersion, ObjectName, Resource, Tally, callee,
};
use fissile_reconcile::{Change, Mirror};
use fissile_store::Record;

use super::Catalog;
use crate::admission::Settings;

/// So many of a function's newest versions have series while they have no instance.
const MEASURED_VERSIONS: usize = 20;

/// Where the calls of an alias go, or those of a function that has a canary.
#[derive(Clone, PartialEq)]
pub(super) struct Division {
    pub callee: ObjectName,
    /// Callees, each with its percentage.
    pub shares: Vec<(ObjectName, u32)>,
    /// As in a [`Tally`].
    pub subject: ObjectName,
    pub generation: i64,
}

/// A collection, and an object of it.
type Divider = (&'static str, ObjectName);

#[derive(Default)]
pub(super) struct Releases {
    /// Each one's sequence number.
    versions: Mirror<i64>,
    wanted: HashMap<&'static str, Mirror<Division>>,
    /// Watches lag behind each other, so these name a version that is not known yet.
    waiting: BTreeSet<Divider>,
    /// What each object has in `divisions`.
    installed: HashMap<Divider, ObjectName>,
    pub divisions: BTreeMap<ObjectName, Division>,
}

fn of_alias(record: &Record) -> Option<Division> {
    let alias = FunctionAlias::from_json(&record.json).ok()?;
    let (function, name) = (alias.function(), alias.metadata.object_name());
    let shares =
        alias.status.shares().into_iter().map(|(it, share)| (function.qualified(&it), share));
    let is_valid = !callee::is_version_of(&function.name, &name.name);
    (is_valid && !alias.status.resolved_version.is_empty()).then(|| Division {
        callee: function.qualified(&name.name),
        shares: shares.collect(),
        subject: Tally::of_alias(&name),
        generation: alias.status.resolved_generation,
    })
}

fn of_canary(record: &Record) -> Option<Division> {
    let canary = CanaryConfig::from_json(&record.json).ok()?;
    let (function, weight) = (canary.function()?, canary.status.weight?.min(100));
    let new = function.qualified(&canary.spec.newfunction);
    Some(Division {
        shares: vec![(function.clone(), 100 - weight), (new, weight)],
        subject: Tally::of_function(&function),
        generation: weight.into(),
        callee: function,
    })
}

impl Releases {
    fn knows(&self, callee: &ObjectName) -> bool {
        callee
            .qualifier()
            .is_none_or(|it| self.versions.contains(&ObjectName::new(&callee.namespace, it)))
    }

    /// Returns the callees whose calls go elsewhere now.
    fn install(&mut self, divider: Divider) -> Vec<ObjectName> {
        let wanted = self.wanted.get(divider.0).and_then(|all| all.get(&divider.1)).cloned();
        if wanted.iter().flat_map(|it| &it.shares).any(|(callee, _)| !self.knows(callee)) {
            self.waiting.insert(divider);
            return Vec::new();
        }
        self.waiting.remove(&divider);
        let before = self.installed.remove(&divider).inspect(|it| drop(self.divisions.remove(it)));
        let now = wanted.map(|division| {
            let callee = division.callee.clone();
            self.divisions.insert(callee.clone(), division);
            self.installed.insert(divider, callee.clone());
            callee
        });
        before.into_iter().chain(now).collect()
    }
}

impl Catalog {
    pub(super) fn apply_division(
        &mut self,
        collection: &'static str,
        change: Change,
    ) -> Vec<Owner> {
        let read = if collection == FunctionAlias::KIND.plural { of_alias } else { of_canary };
        let releases = &mut self.compiler.releases;
        let changed = releases.wanted.entry(collection).or_default().update(change, read);
        let moved =
            changed.into_iter().flat_map(|name| releases.install((collection, name))).collect();
        self.redirect(moved)
    }

    pub(super) fn apply_version(&mut self, change: Change) -> Vec<Owner> {
        let (releases, targets) = (&mut self.compiler.releases, &self.compiler.targets);
        let came_or_went = releases.versions.update(change, |record| {
            let version = FunctionVersion::from_json(&record.json).ok()?;
            let (callee, name) = (version.callee(), &version.metadata.name);
            (callee == callee::of_version(&version.metadata.object_name())).then_some(())?;
            targets.get(&callee).configure(Some(Settings::of(&version.as_function(), Some(name))));
            Some(version.spec.sequence)
        });
        let mut moved = BTreeSet::from_iter(came_or_went.iter().map(callee::of_version));
        for divider in std::mem::take(&mut releases.waiting) {
            moved.extend(releases.install(divider));
        }
        for gone in came_or_went.iter().filter(|name| !releases.versions.contains(name)) {
            targets.get(&callee::of_version(gone)).configure(None);
            self.deleted_functions.push(callee::of_version(gone));
            self.litter += 1;
        }
        self.redirect(moved)
    }

    /// Has the routes of these callees lead to where their calls go now.
    fn redirect(&mut self, callees: BTreeSet<ObjectName>) -> Vec<Owner> {
        callees.iter().for_each(|callee| self.set_internal(callee));
        let functions = BTreeSet::from_iter(callees.iter().map(ObjectName::function));
        functions.iter().for_each(|function| self.mark_obsolete(function));
        let owners = self.dependents.of(Function::KIND.plural, &Vec::from_iter(callees));
        for owner in &owners {
            self.sources.trigger_mut(owner).into_iter().for_each(|it| self.compiler.aim(it));
        }
        owners.into_iter().collect()
    }

    /// With a qualifier, the default namespace may be named too.
    pub(super) fn set_internal(&mut self, callee: &ObjectName) {
        let releases = &self.compiler.releases;
        let exists = match callee.qualifier() {
            None => self.sources.has_function(callee),
            Some(_) => {
                releases.divisions.contains_key(callee)
                    || self.compiler.targets.get(callee).exists()
            }
        };
        let is_default = callee.namespace == "default";
        let forms = [
            is_default.then_some(false),
            (!is_default || callee.qualifier().is_some()).then_some(true),
        ];
        for has_namespace in forms.into_iter().flatten() {
            self.table.set(&self.compiler.internal(callee, has_namespace).into(), exists);
        }
        self.has_changed = true;
    }

    fn mark_obsolete(&self, function: &ObjectName) {
        let Releases { versions, divisions, .. } = &self.compiler.releases;
        let start = ObjectName::new(&function.namespace, &format!("{}-v", function.name));
        let own = versions
            .starting_with(&start)
            .filter(|(it, _)| callee::is_version_of(&function.name, &it.name));
        let mut own =
            Vec::from_iter(own.map(|(name, sequence)| (-sequence, function.qualified(&name.name))));
        own.sort();
        let aliases =
            divisions.range(function.qualified("")..function.qualified("~")).map(|(_, it)| it);
        let shares = aliases.chain(divisions.get(function)).flat_map(|division| &division.shares);
        let served = BTreeSet::from_iter(shares.map(|(callee, _)| callee));
        for (rank, (_, callee)) in own.iter().enumerate() {
            let is_obsolete = rank >= MEASURED_VERSIONS && !served.contains(callee);
            self.compiler.targets.get(callee).is_obsolete.store(is_obsolete, Relaxed);
        }
    }
}
