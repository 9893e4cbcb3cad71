//! Writes each Ingress's address, and its warnings as Events.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fissile_model::exposure::ROUTER;
use fissile_model::ingress::{CLASSES, CONTROLLER, Classes, INGRESSES, Ingress, SERVICES, Service};
use fissile_model::{ObjectName, Resource, Secret, sha256_hex};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Change, Error, Record, Store, batches, follow};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Settings;
use super::review::{self, Review, Surroundings, UNUSABLE, Warning};
use crate::mirror::{self, Mirror};
use crate::name_of;
use crate::status::{Claims, publish};

/// Each pass looks at every Ingress, so changes are left to gather for this long.
const PAUSE: Duration = Duration::from_millis(250);
/// An Ingress is often applied just before its Service. This is also the pause before a retry.
const SETTLING: Duration = Duration::from_secs(2);
/// A cluster keeps an Event for an hour, so one that still holds is made again.
const REMINDER: Duration = Duration::from_secs(600);
const SECRETS: &str = Secret::KIND.plural;
const BATCH: usize = 4096;
const WRITES_AT_ONCE: usize = 4;

struct Entry {
    uid: String,
    class: Option<String>,
    review: Review,
    seen: Instant,
    /// What its status has.
    addresses: Vec<Value>,
    was_ours: bool,
    told: BTreeSet<Warning>,
}

struct State<'a> {
    settings: &'a Settings,
    router: ObjectName,
    /// Those of the router's Service.
    addresses: Vec<Value>,
    classes: Mirror<Arc<str>>,
    services: Mirror<Service>,
    secrets: Mirror<Vec<String>>,
    entries: Mirror<Entry>,
}

/// Never returns.
pub(super) async fn keep_current(store: &KubeStore, settings: &Settings, claims: Claims) {
    let mut state = State {
        router: ObjectName::new(store.api().namespace(), ROUTER.0),
        addresses: Vec::new(),
        classes: Mirror::new(),
        services: Mirror::new(),
        secrets: Mirror::new(),
        entries: Mirror::new(),
        settings,
    };
    let mut streams = Vec::new();
    for plural in [CLASSES, SERVICES, SECRETS, INGRESSES] {
        // It may read the install's own secrets only if functions live there too.
        let scope = if plural == SECRETS {
            store.clone()
        } else {
            store.with_namespace(&state.router.namespace)
        };
        let mut changes = follow(Arc::new(scope), plural);
        changes.next().await.into_iter().for_each(|listing| state.note(plural, listing));
        streams.push(changes.map(move |change| (plural, change)));
    }
    let mut batches = batches(stream::select_all(streams), BATCH);
    let (mut of_triggers, mut reminded) = (claims.of_triggers.subscribe(), Instant::now());
    loop {
        if reminded.elapsed() >= REMINDER {
            reminded = Instant::now();
            state.entries.values_mut().for_each(|entry| entry.told.clear());
        }
        let is_settled = state.pass(store, &claims).await;
        sleep(PAUSE).await;
        tokio::select! {
            Some(batch) = batches.next() => {
                batch.into_iter().for_each(|(plural, change)| state.note(plural, change));
            }
            _ = of_triggers.changed() => {}
            () = sleep(if is_settled { REMINDER } else { SETTLING }) => {}
        }
    }
}

impl State<'_> {
    fn note(&mut self, plural: &str, change: Change) {
        match plural {
            CLASSES => {
                mirror::apply(&mut self.classes, change, |record, _| Some(record.json.clone()))
            }
            SERVICES => mirror::apply(&mut self.services, change, |record, _| {
                let object = record.to_value().ok()?;
                if name_of(record) == self.router {
                    self.addresses = addresses_of(&object);
                }
                Some(Service::of(&object))
            }),
            SECRETS => mirror::apply(&mut self.secrets, change, |record, _| {
                Some(Secret::from_json(&record.json).ok()?.values().into_keys().collect())
            }),
            _ => mirror::apply(&mut self.entries, change, |record, before| {
                Entry::of(record, before, &self.router)
            }),
        };
    }

    /// Says whether nothing is left to do.
    async fn pass(&mut self, store: &KubeStore, claims: &Claims) -> bool {
        let classes =
            Classes::new(&self.settings.classes, self.classes.values().map(|json| &**json));
        let (ours, foreign): (Vec<_>, Vec<_>) =
            self.entries.iter_mut().partition(|(_, entry)| classes.include(entry.class.as_deref()));
        let reviews: Vec<_> = ours.iter().map(|(_, entry)| &entry.review).collect();
        publish(&claims.of_ingresses, review::claims(&reviews));
        let surroundings = Surroundings {
            services: &self.services,
            allows_external_names: self.settings.allows_external_names,
            guards_namespaces: claims.guards_namespaces,
            secrets: &self.secrets,
            unread: Some(&*self.router.namespace).filter(|home| !store.watches(home)),
        };
        let warnings = review::warnings(&reviews, &claims.of_triggers.borrow(), surroundings);
        let given: Vec<_> = self.settings.addresses.iter().map(|text| address(text)).collect();
        let addresses = if given.is_empty() { &self.addresses } else { &given };
        let mut writes = Vec::new();
        for ((name, entry), warnings) in ours.into_iter().zip(warnings) {
            let wanted = if entry.review.is_served { addresses.as_slice() } else { &[] };
            entry.was_ours = true;
            if entry.addresses != wanted || entry.told != warnings {
                writes.push(entry.tell(store, name, wanted, warnings));
            }
        }
        // Only once, because its new controller may have the same address.
        for (name, entry) in foreign {
            if std::mem::take(&mut entry.was_ours) && entry.addresses == *addresses {
                writes.push(entry.tell(store, name, &[], BTreeSet::new()));
            }
        }
        let outcomes: Vec<_> =
            stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
        if let Some(Err(error)) = outcomes.iter().find(|outcome| outcome.is_err()) {
            tracing::warn!("cannot report on an Ingress: {error}");
        }
        outcomes.iter().all(|outcome| matches!(outcome, Ok(true)))
    }
}

impl Entry {
    fn of(record: &Record, before: Option<Self>, router: &ObjectName) -> Option<Self> {
        let object = record.to_value().ok()?;
        let addresses = object["status"]["loadBalancer"]["ingress"].as_array().cloned();
        let ingress = Ingress::from_value(object).ok()?;
        let before = before.filter(|before| before.uid == ingress.metadata.uid);
        let (seen, was_ours, told) = before
            .map_or((Instant::now(), false, BTreeSet::new()), |old| {
                (old.seen, old.was_ours, old.told)
            });
        Some(Self {
            class: ingress.class().map(String::from),
            review: Review::of(&ingress, router),
            uid: ingress.metadata.uid,
            addresses: addresses.unwrap_or_default(),
            seen,
            was_ours,
            told,
        })
    }

    /// Says whether all is told.
    async fn tell(
        &mut self,
        store: &KubeStore,
        name: &ObjectName,
        addresses: &[Value],
        warnings: BTreeSet<Warning>,
    ) -> Result<bool, Error> {
        if self.addresses != addresses {
            let metadata = json!({ "namespace": name.namespace, "name": name.name });
            let object = json!({ "metadata": metadata, "status": { "loadBalancer": { "ingress": addresses } } });
            match store.update_status(INGRESSES, object).await {
                Ok(_) | Err(Error::NotFound) => self.addresses = addresses.into(),
                Err(error) => return Err(error),
            }
        }
        self.told.retain(|warning| warnings.contains(warning));
        for warning in &warnings {
            if self.told.contains(warning)
                || (UNUSABLE.contains(&warning.0) && self.seen.elapsed() < SETTLING)
            {
                continue;
            }
            match store.api().create("events", &self.event(name, warning)).await {
                Ok(_) | Err(Error::AlreadyExists) => self.told.insert(warning.clone()),
                Err(error) => return Err(error),
            };
        }
        Ok(self.told == warnings)
    }

    /// Its name follows from its content, so a restart repeats nothing.
    fn event(
        &self,
        ObjectName { namespace, name }: &ObjectName,
        (reason, message): &Warning,
    ) -> Value {
        let digest = sha256_hex(format!("{} {reason} {message}", self.uid).as_bytes());
        let stem = name[..name.len().min(200)].trim_end_matches(['-', '.']);
        let now = format!("{:.0}", jiff::Timestamp::now());
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "namespace": namespace, "name": format!("{stem}.{}", &digest[..16]) },
            "involvedObject": {
                "apiVersion": "networking.k8s.io/v1",
                "kind": "Ingress",
                "namespace": namespace,
                "name": name,
                "uid": self.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message.chars().take(1000).collect::<String>(),
            "source": { "component": "fissile" },
            "reportingComponent": CONTROLLER,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    }
}

fn address(text: &str) -> Value {
    if text.parse::<IpAddr>().is_ok() { json!({ "ip": text }) } else { json!({ "hostname": text }) }
}

/// A load balancer that has no address yet gives none, lest DNS be pointed at a cluster address.
fn addresses_of(service: &Value) -> Vec<Value> {
    let (spec, balancers) = (&service["spec"], &service["status"]["loadBalancer"]["ingress"]);
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let balanced =
        items(balancers).into_iter().flat_map(|one| [one["ip"].clone(), one["hostname"].clone()]);
    let mut all: Vec<_> = balanced.chain(items(&spec["externalIPs"])).collect();
    if all.is_empty() && spec["type"] != "LoadBalancer" {
        all.push(spec["clusterIP"].clone());
    }
    all.iter()
        .filter_map(Value::as_str)
        .filter(|text| !["", "None"].contains(text))
        .map(address)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_balancer_has_no_address_until_it_is_given_one() {
        let mut service = json!({ "spec": { "type": "ClusterIP", "clusterIP": "10.0.0.1" } });
        assert_eq!(addresses_of(&service), [json!({ "ip": "10.0.0.1" })]);
        service["spec"]["type"] = "LoadBalancer".into();
        assert!(addresses_of(&service).is_empty());
        service["status"] =
            json!({ "loadBalancer": { "ingress": [{ "hostname": "lb.example" }] } });
        assert_eq!(addresses_of(&service), [json!({ "hostname": "lb.example" })]);
    }
}
