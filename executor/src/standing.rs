//! What is run under a callee's name, and how many instances that has without requests.

use std::borrow::Cow;

use fissile_model::{Function, FunctionAlias, FunctionVersion, ObjectName, Resource};
use fissile_reconcile::Input;
use jiff::Timestamp;

use crate::catalog::{Catalog, Collection, valid};
use crate::scheduler::Policy;

/// What the aliased versions of a function depend on besides objects: which version is the newest.
pub(crate) const NEWEST_OF: &str = "the newest version of";

impl Catalog {
    fn version(&self, callee: &ObjectName) -> Option<&FunctionVersion> {
        let name = ObjectName::new(&callee.namespace, callee.qualifier()?);
        self.versions.get(&name).filter(|version| version.callee() == *callee)
    }

    /// The function, or the one that a version was published from. A version runs only beside its
    /// function, and has the uid of that, since it shares its log.
    pub fn runnable(&self, callee: &ObjectName) -> Option<Cow<'_, Function>> {
        if callee.qualifier().is_none() {
            return self.functions.get(callee).map(Cow::Borrowed);
        }
        let (version, live) = (self.version(callee)?, self.functions.get(&callee.function())?);
        let mut function = version.as_function();
        function.metadata.uid.clone_from(&live.metadata.uid);
        let owner = version.metadata.owner(Function::KIND);
        owner.is_none_or(|uid| uid == live.metadata.uid).then_some(Cow::Owned(function))
    }

    /// `kubectl` can change what the API would not let.
    pub fn check_version(&self, callee: &ObjectName, function: &Function) -> Result<(), String> {
        let Some(version) = self.version(callee) else { return Ok(()) };
        let digest = &valid(version)?.spec.package_digest;
        match self.package(function) {
            Some(package) if package.version_digest().as_ref() != Some(digest) => Err(format!(
                "package '{}' no longer has the code that was published",
                package.metadata.name
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn index(&mut self, alias: &ObjectName) {
        let inputs = Vec::from_iter(self.served_by(alias).iter().map(Input::of));
        self.serving.set(alias, inputs);
    }

    /// As callees.
    pub fn served_by(&self, alias: &ObjectName) -> Vec<ObjectName> {
        let served = |alias: &FunctionAlias| {
            let versions = alias.status.shares().into_iter();
            versions.map(|(version, _)| alias.function().qualified(&version)).collect()
        };
        self.aliases.get(alias).map(served).unwrap_or_default()
    }

    pub fn aliases_of(&self, callee: &ObjectName) -> impl Iterator<Item = &FunctionAlias> {
        self.serving.on(Input::of(callee)).filter_map(|alias| self.aliases.get(alias))
    }

    /// What a version's plan depends on besides its code and its configuration.
    pub fn inputs_of_version(&self, callee: &ObjectName) -> Vec<Input> {
        let (function, mut inputs) = (callee.function(), Vec::new());
        inputs
            .extend(self.version(callee).map(|_| Input::object(Function::KIND.plural, &function)));
        for alias in self.aliases_of(callee) {
            inputs.push(Input::object(Collection::Aliases.plural(), &alias.metadata.object_name()));
            inputs.push(Input::object(NEWEST_OF, &function));
        }
        inputs
    }

    /// The provisioned instances of a function, or those that a version has from its aliases; and
    /// when their number may next change.
    pub fn provisioned(&self, callee: &ObjectName, now: Timestamp) -> (u32, Option<Timestamp>) {
        let own = self.functions.get(callee).and_then(Function::provisioning).map(|it| it.at(now));
        let of_alias = |alias: &FunctionAlias| {
            let (target, edge) = alias.provisioning().ok()??.at(now);
            let mut shares = alias.status.shares().into_iter();
            let (_, percent) = shares.find(|(version, _)| callee.qualifier() == Some(version))?;
            Some((target.saturating_mul(percent).div_ceil(100), edge))
        };
        let all = own.into_iter().chain(self.aliases_of(callee).filter_map(of_alias));
        all.fold((0, None), |(sum, first), (target, edge)| {
            (sum.saturating_add(target), first.into_iter().chain(edge).min())
        })
    }

    /// A version that no alias serves keeps no instance. An older one that is served keeps one that
    /// it has, as in Fission.
    pub fn adjust(&self, callee: &ObjectName, policy: &mut Policy, provisioned: u32) {
        if let Some(version) = self.version(callee) {
            let start = version.metadata.sibling(&format!("{}-v", version.spec.function_name));
            let is_newer = |other: &FunctionVersion| {
                other.function() == version.function()
                    && other.spec.sequence > version.spec.sequence
            };
            if self.aliases_of(callee).next().is_none() {
                (policy.min, policy.retained) = (0, 0);
            } else if self.versions.starting_with(&start).any(is_newer) {
                policy.retained = policy.retained.max(1);
            }
        }
        policy.min = policy.min.max(provisioned).min(policy.max);
        policy.retained = policy.retained.max(policy.min);
    }
}
