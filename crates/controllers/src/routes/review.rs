//! What there is to tell an Ingress's author.

use std::collections::BTreeSet;

use fissile_model::ObjectName;
use fissile_model::ingress::{Claim, Conflict, Ingress, Owner, Plan, SERVICES, ServiceBackend};
use fissile_reconcile::Input;

use super::{Controller, SECRETS, State};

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
    pub claims: Vec<Claim>,
    /// Each with a key that it must have.
    secrets: Vec<(String, Option<&'static str>)>,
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
            claims: Claim::of_ingress(ingress, &plan, Some(router)),
            is_served,
        }
    }

    fn place(&self, place: &str) -> Input {
        Input::of((&self.name.namespace, place))
    }

    /// Where a canary may join it.
    pub fn offers(&self) -> impl Iterator<Item = Input> {
        self.places.iter().filter(|_| !self.is_canary).map(|place| self.place(place))
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        let object = |collection, name| {
            Input::object(collection, &ObjectName::new(&self.name.namespace, name))
        };
        let services = self.backends.iter().map(move |backend| object(SERVICES, &backend.name));
        let secrets = self.secrets.iter().map(move |(name, _)| object(SECRETS, name));
        let mains = self.places.iter().filter(|_| self.is_canary).map(|place| self.place(place));
        services.chain(secrets).chain(mains)
    }
}

impl Controller {
    pub(super) fn warnings(&self, state: &State, review: &Review) -> BTreeSet<Warning> {
        let State { services, secrets, arbiter, mains, .. } = state;
        let owner = Owner::Ingress(review.name.clone());
        let mut all: BTreeSet<_> = review.warnings.iter().cloned().collect();
        for (at, claim) in review.claims.iter().enumerate() {
            let place = review.places.get(at).unwrap_or(&claim.shape.host);
            all.extend(arbiter.conflict(&owner, at).map(|conflict| match conflict {
                Conflict::Clash(winner) => (
                    "RouteConflict",
                    format!("{place}: {} is older and matches the same requests", winner.owner),
                ),
                trespass => ("RouteConflict", format!("{place}: {trespass}")),
            }));
        }
        for place in review
            .places
            .iter()
            .filter(|place| review.is_canary && mains.on(review.place(place)).next().is_none())
        {
            all.insert((
                IGNORED,
                format!("{place}: a canary needs a main Ingress with this host and path"),
            ));
        }
        let faults = review.backends.iter().filter_map(|backend| {
            let service = services.get(&ObjectName::new(&review.name.namespace, &backend.name));
            backend.fault(service, self.settings.allows_external_names)
        });
        all.extend(faults.map(|fault| (UNUSABLE[0], fault)));
        // It may read the install's own secrets only if functions live there too.
        let knows_secrets = self.store.covers(Some(&review.name.namespace));
        for (name, key) in review.secrets.iter().filter(|_| knows_secrets) {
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
    }
}
