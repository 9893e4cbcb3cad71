//! The settings by which an object reaches past its namespace. A named token may keep those that an
//! object has, and may add none.

use std::collections::HashSet;

use fissile_model::ingress::{Claim, Conflict, Conflicts, Page};
use fissile_model::token::Token;
use fissile_model::{Container, Function, HttpTrigger, Package, PodSpec, Resource};
use serde_json::{Value, json};

use super::admit::Admit;
use super::rights::forbidden;
use super::{Api, ApiError};

/// What an object's owner sets for a function in a container. Any other member may give rights on the node.
const OF_POD: [&str; 3] = ["containers", "imagePullSecrets", "terminationGracePeriodSeconds"];
const OF_CONTAINER: [&str; 13] = [
    "args",
    "command",
    "env",
    "envFrom",
    "image",
    "imagePullPolicy",
    "name",
    "ports",
    "resources",
    "workingDir",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
];

fn beyond(object: Value, allowed: &[&str]) -> Vec<Value> {
    let Value::Object(members) = object else { return Vec::new() };
    let is_set = |value: &Value| !value.is_null() && *value != json!({}) && *value != json!([]);
    let others =
        members.into_iter().filter(|(key, value)| !allowed.contains(&&**key) && is_set(value));
    others.map(|member| json!(member)).collect()
}

/// What pods and containers have besides an image, a command, variables, ports and limits.
pub(super) fn pod_settings<'a>(
    pods: impl Iterator<Item = &'a PodSpec> + Clone,
    containers: impl Iterator<Item = &'a Container>,
) -> Option<(&'static str, Value)> {
    let mut all: Vec<_> = pods.clone().flat_map(|pod| beyond(json!(pod), &OF_POD)).collect();
    for container in containers.chain(pods.flat_map(|pod| &pod.containers)) {
        all.extend(beyond(json!(container), &OF_CONTAINER));
        all.extend(
            container
                .ports
                .iter()
                .flat_map(|it| beyond(json!(it), &["containerPort", "name", "protocol"])),
        );
    }
    (!all.is_empty()).then(|| ("a pod's settings", all.into()))
}

impl Api {
    pub(super) async fn confine<R: Admit>(
        &self,
        token: &Token,
        new: &R,
        old: Option<&R>,
    ) -> Result<(), ApiError> {
        let (had, name) = (old.map(R::reach).unwrap_or_default(), &token.name);
        if let Some((what, _)) = new.reach().into_iter().find(|setting| !had.contains(setting)) {
            return Err(forbidden(format!(
                "{what} can reach past the namespace, so token '{name}' may not set that"
            )));
        }
        if let named @ [_, ..] = &new.archives()[..] {
            let own = self.archives_of(token).await?;
            if let Some((field, _)) = named.iter().find(|(_, id)| !own.contains(*id)) {
                return Err(forbidden(format!(
                    "{field} names an archive that is not of the namespaces of token '{name}': upload it"
                )));
            }
        }
        let claim_of = |object: &R| {
            let mut route = object.as_route()?.clone();
            route.metadata.creation_timestamp = Claim::NEWEST.into();
            Claim::of_trigger("route", &route)
        };
        match claim_of(new).filter(|claim| old.and_then(claim_of).as_ref() != Some(claim)) {
            Some(claim) if !self.platform.info().guards_namespaces() => {
                self.keep_off_others(&new.metadata().namespace, claim).await
            }
            _ => Ok(()),
        }
    }

    /// Where routers let any route take any request, this does for one write what they do otherwise.
    async fn keep_off_others(&self, namespace: &str, claim: Claim) -> Result<(), ApiError> {
        let listing = self.store.list(HttpTrigger::KIND.plural, None).await;
        let records = listing.map_err(|error| ApiError::store("the routes", error))?.records;
        for record in records.iter().filter(|record| record.namespace != namespace) {
            let other = HttpTrigger::from_json(&record.json).ok();
            let Some(other) = other.and_then(|it| Claim::of_trigger("route", &it)) else {
                continue;
            };
            if let Some(Conflict::Clash(_) | Conflict::Trespass(_)) =
                Conflicts::of([&other, &claim].into_iter(), true, &Page::default()).get(&claim)
            {
                return Err(forbidden(
                    "the route would take requests from one of another namespace: give it another host or path",
                ));
            }
        }
        Ok(())
    }

    /// Those that have been uploaded for its namespaces, or that a package or a function there has.
    pub(super) async fn archives_of(&self, token: &Token) -> Result<HashSet<String>, ApiError> {
        let mut all = HashSet::new();
        for namespace in &token.namespaces {
            all.extend(
                self.storage
                    .given_to(namespace)
                    .await
                    .map_err(|error| ApiError::archive("", error))?,
            );
            if self.platform.info().kubernetes {
                continue;
            }
            let list = async |plural| {
                self.store
                    .list(plural, Some(namespace))
                    .await
                    .map_err(|error| ApiError::store(plural, error))
            };
            for record in list(Package::KIND.plural).await?.records {
                let package = Package::from_json(&record.json).unwrap_or_default();
                all.extend(package.archives().into_iter().map(|(_, id)| id.to_owned()));
            }
            for record in list(Function::KIND.plural).await?.records {
                let status = Function::from_json(&record.json).unwrap_or_default().status;
                let past = status.history.iter().flat_map(|entry| entry.snapshot.archives());
                all.extend(
                    past.chain(status.last_good.iter().filter_map(|it| it.storage_id()))
                        .map(String::from),
                );
            }
        }
        Ok(all)
    }
}
