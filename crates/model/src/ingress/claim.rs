//! What a route asks for, and how that bears on another route.

use std::sync::Arc;

use super::extent::Extent;
use super::{Ingress, Matcher, Plan, Rule};
use crate::{HttpTrigger, Methods, ObjectMeta, ObjectName, Shape, annotation};

/// An object that has claims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Trigger(ObjectName),
    Ingress(ObjectName),
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Trigger(name) => write!(f, "trigger {name}"),
            Self::Ingress(name) => write!(f, "Ingress {name}"),
        }
    }
}

/// One object's hold on some requests.
#[derive(Clone, Debug)]
pub struct Claim {
    /// From [`ObjectMeta::seniority`].
    pub seniority: Arc<str>,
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

/// The numbers are part of what the ledger stores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Trigger = 0,
    Ingress = 1,
    /// An Ingress's rule that leads to the router itself, and so clashes with no trigger.
    Entrance = 2,
    /// A host's default back end, which clashes with nothing.
    Fallback = 3,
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
            seniority: metadata.seniority().into(),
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

    pub(super) fn is_open_to(&self, namespace: &str) -> bool {
        self.is_the_installs
            || self.namespace == namespace
            || self.shared_with.iter().any(|it| it == "*" || it == namespace)
    }

    pub(super) fn takes_from(&self, old: &Self) -> bool {
        let wins = match (self.kind, old.kind) {
            // Its rules apply to all functions below it, however specific their routes are.
            (Holder::Entrance, Holder::Trigger) => !self.is_the_installs,
            // What goes through it is judged between the triggers.
            (Holder::Trigger, Holder::Entrance) => false,
            // The table gives a tie to the object that was made first.
            _ => {
                self.goes_before(old) || (!old.goes_before(self) && self.seniority < old.seniority)
            }
        };
        wins && self.methods.overlaps(old.methods) && self.extent.overlaps(&old.extent)
    }

    /// For a request that both match, and not counting their ages.
    pub(super) fn goes_before(&self, other: &Self) -> bool {
        let host = |claim: &Self| match &*claim.shape.host {
            "" => 0,
            name => 1 + u8::from(!name.starts_with('*')),
        };
        match (self.kind, other.kind) {
            _ if host(self) != host(other) => host(self) > host(other),
            (Holder::Fallback, _) => false,
            (_, Holder::Fallback) => true,
            _ => self.extent.goes_before(&other.extent),
        }
    }

    /// Whether it surely matches all that the other does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        (self.extent.covers(&other.extent) || self.shape == other.shape)
            && self.methods.union(other.methods) == self.methods
    }
}
