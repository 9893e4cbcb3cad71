//! Routes that match the same requests. Of those the oldest is served, whatever its kind.

use std::collections::HashMap;
use std::sync::Arc;

use super::plan::{has_alternatives, plain_start};
use super::{Ingress, Matcher, Plan, Rule};
use crate::path::{PathPattern, Reach, Segment};
use crate::{HttpTrigger, Methods, ObjectMeta, ObjectName, Shape, annotation};

/// One object's hold on some requests.
#[derive(Clone, Debug)]
pub struct Claim {
    /// From [`ObjectMeta::seniority`].
    pub seniority: String,
    /// As in `Ingress shop/web`.
    pub owner: String,
    pub shape: Shape,
    pub methods: Methods,
    pub kind: Holder,
    /// Whose it is. A trigger's own Ingress is of the trigger's namespace.
    pub(super) namespace: String,
    /// The namespaces that may take a part of its requests.
    pub(super) shared_with: Vec<String>,
    /// An entrance that was made by hand, for every namespace's functions.
    pub(super) is_the_installs: bool,
    pub(super) extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Trigger,
    Ingress,
    /// An Ingress's rule that leads to the router itself, and so clashes with no trigger.
    Entrance,
    /// A host's default back end, which clashes with nothing.
    Fallback,
}

#[derive(Clone, Debug)]
pub(super) enum Extent {
    Segments(Arc<[Segment]>, Reach),
    /// An Ingress's: what all its matches start with, in lower case, and its written length.
    Expression(String, usize),
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        let facts = |it: &'_ Self| (it.methods, it.kind, it.is_the_installs);
        facts(self) == facts(other)
            && (&self.seniority, &self.owner, &self.shape, &self.namespace, &self.shared_with)
                == (
                    &other.seniority,
                    &other.owner,
                    &other.shape,
                    &other.namespace,
                    &other.shared_with,
                )
    }
}

impl Claim {
    /// A creation time for what is yet to be made. It sorts after every date.
    pub const NEWEST: &str = "new";

    fn new(noun: &str, metadata: &ObjectMeta, shape: Shape, extent: Extent) -> Self {
        let shared_with =
            crate::access::items(metadata.annotation(annotation::SHARE_WITH).unwrap_or_default());
        Self {
            seniority: metadata.seniority(),
            owner: format!("{noun} {}", metadata.object_name()),
            methods: Methods::ALL,
            kind: Holder::Trigger,
            namespace: metadata.namespace.clone(),
            shared_with: shared_with.map(String::from).collect(),
            is_the_installs: false,
            shape,
            extent,
        }
    }

    /// `None` if its path is invalid. `noun` is what messages call it.
    pub fn of_trigger(
        noun: &str,
        HttpTrigger { metadata, spec, .. }: &HttpTrigger,
    ) -> Option<Self> {
        let claim = Self::new(noun, metadata, spec.shape()?, Extent::of(&spec.pattern().ok()?));
        Some(Self { methods: spec.listed_methods(), ..claim })
    }

    /// One for each of the plan's rules, in their order, and then one for each host of its default
    /// back end. A canary has none. `router` is the install's Service.
    pub fn of_ingress(ingress: &Ingress, plan: &Plan, router: Option<&ObjectName>) -> Vec<Self> {
        let (metadata, is_served) = (&ingress.metadata, plan.refusals.is_empty());
        let trigger = router.and_then(|router| ingress.trigger(&router.namespace));
        let claim = |rule: &Rule| {
            let extent = match &rule.matcher {
                Matcher::Segments(pattern) => Extent::of(pattern),
                Matcher::Regex => Extent::of_expression(&rule.path),
            };
            let mut claim = Self::new("Ingress", metadata, rule.shape(), extent);
            let leads_to_router =
                rule.backend.iter().any(|to| router == Some(&metadata.sibling(&to.name)));
            claim.kind =
                if leads_to_router && is_served { Holder::Entrance } else { Holder::Ingress };
            match &trigger {
                Some(trigger) => claim.namespace.clone_from(&trigger.namespace),
                None => claim.is_the_installs = leads_to_router,
            }
            claim
        };
        let hosts = plan.hosts.iter().filter(|host| !host.is_empty() && is_served);
        let fallbacks = hosts
            .filter_map(|host| Some(Rule::for_all(host.clone(), plan.default_backend.clone()?)));
        let fallbacks = fallbacks.map(|rule| Self { kind: Holder::Fallback, ..claim(&rule) });
        plan.rules
            .iter()
            .map(claim)
            .chain(fallbacks)
            .filter(|_| plan.options.canary.is_none())
            .collect()
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl Extent {
    fn of(pattern: &PathPattern) -> Self {
        Self::Segments(pattern.segments.as_slice().into(), pattern.reach)
    }

    fn of_expression(source: &str) -> Self {
        let start = if has_alternatives(source) { "" } else { plain_start(source) };
        Self::Expression(start.to_ascii_lowercase(), source.len())
    }
}

impl Claim {
    /// Of one with the same shape.
    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        use Holder::{Entrance, Fallback, Trigger};
        let are_apart = matches!(
            (self.kind, other.kind),
            (Fallback, _) | (_, Fallback) | (Entrance, Trigger) | (Trigger, Entrance)
        );
        !are_apart && self.methods.overlaps(other.methods)
    }
}

pub struct Clash<'a> {
    pub loser: &'a Claim,
    pub winner: &'a Claim,
}

pub fn clashes<'a>(claims: impl Iterator<Item = &'a Claim>) -> Vec<Clash<'a>> {
    let mut oldest_first: Vec<_> = claims.collect();
    oldest_first.sort_by_key(|claim| &claim.seniority);
    let mut taken: HashMap<&Shape, Vec<&Claim>> = HashMap::new();
    let clash = |loser: &'a Claim| {
        let rivals = taken.entry(&loser.shape).or_default();
        let winner = rivals.iter().find(|older| older.clashes_with(loser)).copied();
        rivals.push(loser);
        Some(Clash { loser, winner: winner? })
    };
    oldest_first.into_iter().filter_map(clash).collect()
}
