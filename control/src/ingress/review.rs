//! What there is to tell an Ingress's author.

use std::collections::BTreeSet;
use std::sync::Arc;

use fissile_model::ObjectName;
use fissile_model::ingress::{Claim, Conflict, Conflicts, Ingress, Plan, Service, ServiceBackend};

use crate::mirror::Mirror;

/// An Event's reason, and its message.
pub(super) type Warning = (&'static str, String);

/// The reasons that are about other objects.
pub(super) const UNUSABLE: [&str; 2] = ["BackendUnusable", "SecretUnusable"];
const IGNORED: &str = "SettingIgnored";

/// What follows from an Ingress alone.
pub(super) struct Review {
    name: ObjectName,
    pub is_served: bool,
    is_canary: bool,
    warnings: Vec<Warning>,
    backends: Vec<ServiceBackend>,
    /// Each rule's host and path.
    places: Vec<String>,
    /// For those, and then for its default back end.
    claims: Vec<Arc<Claim>>,
    /// Each with a key that it must have.
    secrets: Vec<(String, Option<&'static str>)>,
}

/// What Ingresses refer to.
pub(super) struct Surroundings<'a> {
    pub services: &'a Mirror<Service>,
    pub allows_external_names: bool,
    pub guards_namespaces: bool,
    /// Each one's keys.
    pub secrets: &'a Mirror<Vec<String>>,
    /// The namespace whose secrets are not known, if there is one.
    pub unread: Option<&'a str>,
}

impl Review {
    pub fn of(ingress: &Ingress, router: &ObjectName) -> Self {
        let (metadata, plan) = (&ingress.metadata, Plan::of(ingress));
        let is_served = plan.refusals.is_empty();
        let refusals = plan.refusals.iter().map(|problem| ("NotServed", problem.to_string()));
        let ignored = plan.warnings.iter().map(|problem| (IGNORED, problem.to_string()));
        let named =
            plan.tls.iter().map(|entry| &*entry.secret_name).filter(|name| !name.is_empty());
        let pairs = named.flat_map(|name| ["tls.crt", "tls.key"].map(|key| (name, Some(key))));
        let secrets = pairs.chain(plan.options.access.secrets());
        Self {
            secrets: secrets.map(|(name, key)| (name.into(), key)).collect(),
            name: metadata.object_name(),
            is_canary: plan.options.canary.is_some(),
            warnings: refusals.chain(ignored).collect(),
            backends: plan.backends().cloned().collect(),
            places: plan.rules.iter().map(|rule| format!("{}{}", rule.host, rule.path)).collect(),
            claims: Claim::of_ingress(ingress, &plan, Some(router))
                .into_iter()
                .map(Arc::new)
                .collect(),
            is_served,
        }
    }
}

pub(super) fn claims(reviews: &[&Review]) -> Vec<Arc<Claim>> {
    reviews.iter().flat_map(|review| &review.claims).cloned().collect()
}

/// For each of the reviews, in their order.
pub(super) fn warnings(
    reviews: &[&Review],
    of_triggers: &[Arc<Claim>],
    Surroundings { services, allows_external_names, guards_namespaces, secrets, unread }: Surroundings<'_>,
) -> Vec<BTreeSet<Warning>> {
    let claims = reviews.iter().flat_map(|review| &review.claims).chain(of_triggers);
    let conflicts = Conflicts::of(claims.map(|claim| &**claim), guards_namespaces);
    let has_main = |canary: &Review, place: &String| {
        let mut mains = reviews
            .iter()
            .filter(|other| !other.is_canary && other.name.namespace == canary.name.namespace);
        mains.any(|main| main.places.contains(place))
    };
    let of_review = |review: &&Review| {
        let mut all: BTreeSet<_> = review.warnings.iter().cloned().collect();
        for (at, claim) in review.claims.iter().enumerate() {
            let place = review.places.get(at).unwrap_or(&claim.shape.host);
            all.extend(conflicts.get(claim).map(|conflict| match conflict {
                Conflict::Clash(winner) => (
                    "RouteConflict",
                    format!("{place}: {} is older and matches the same requests", winner.owner),
                ),
                trespass => ("RouteConflict", format!("{place}: {trespass}")),
            }));
        }
        for place in
            review.places.iter().filter(|place| review.is_canary && !has_main(review, place))
        {
            all.insert((
                IGNORED,
                format!("{place}: a canary needs a main Ingress with this host and path"),
            ));
        }
        let faults = review.backends.iter().filter_map(|backend| {
            let service = services.get(&ObjectName::new(&review.name.namespace, &backend.name));
            backend.fault(service, allows_external_names)
        });
        all.extend(faults.map(|fault| (UNUSABLE[0], fault)));
        for (name, key) in review.secrets.iter().filter(|_| unread != Some(&review.name.namespace))
        {
            let fault = match (secrets.get(&ObjectName::new(&review.name.namespace, name)), key) {
                (None, _) => "does not exist".into(),
                (Some(keys), Some(key)) if !keys.iter().any(|own| own == key) => {
                    format!("has no key {key}")
                }
                _ => continue,
            };
            all.insert((UNUSABLE[1], format!("Secret '{name}' {fault}")));
        }
        all
    };
    reviews.iter().map(of_review).collect()
}
