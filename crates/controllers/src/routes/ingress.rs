//! Writes each Ingress's address, and its warnings as Events.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use fissile_model::ingress::{CONTROLLER, INGRESSES, Ingress, Owner};
use fissile_model::{ObjectName, sha256_hex};
use fissile_reconcile::{Requeue, status};
use fissile_store::{Error, Record, Version};
use serde_json::{Value, json};

use super::review::{Review, UNUSABLE, Warning};
use super::{Controller, State};

/// An Ingress is often applied just before its Service.
const SETTLING: Duration = Duration::from_secs(2);
/// A cluster keeps an Event for an hour, so one that still holds is made again.
const REMINDER: Duration = Duration::from_secs(600);

pub(super) struct Entry {
    uid: String,
    version: Version,
    class: Option<String>,
    review: Review,
    seen: Instant,
    /// What its status has.
    addresses: Vec<Value>,
    was_ours: bool,
    /// The warnings that have an Event, and since when.
    told: BTreeMap<Warning, Instant>,
}

/// What is to be written about an Ingress.
struct Report {
    addresses: Option<(Record, Vec<Value>)>,
    events: Vec<(Warning, Value)>,
    then: Requeue,
}

impl State {
    /// Tells the arbiter what an Ingress claims now. Returns the canaries that this concerns.
    pub(super) fn enter_ingress(&mut self, name: ObjectName) -> Vec<Owner> {
        let ours = self.ingresses.get(&name).filter(|it| self.classes.include(it.class.as_deref()));
        let review = ours.map(|entry| &entry.review);
        let mut places = Vec::from_iter(self.mains.inputs(&name));
        self.mains.set(&name, review.into_iter().flat_map(Review::offers));
        places.extend(self.mains.inputs(&name));
        let owner = Owner::Ingress(name);
        self.dependents.set(&owner, review.into_iter().flat_map(Review::inputs));
        self.arbiter.set(owner, review.map(|review| review.claims.clone()).unwrap_or_default());
        places.into_iter().flat_map(|place| self.dependents.on(place)).cloned().collect()
    }
}

impl Controller {
    fn report(&self, name: &ObjectName) -> Option<Report> {
        let state = &mut *self.state.lock();
        let entry = state.ingresses.get(name)?;
        let is_ours = state.classes.include(entry.class.as_deref());
        let warnings = if is_ours { self.warnings(state, &entry.review) } else { BTreeSet::new() };
        let entry = state.ingresses.get_mut(name)?;
        let wanted = if is_ours && entry.review.is_served { &state.addresses[..] } else { &[] };
        // Of one that has left, only once, because its new controller may have the same address.
        let may_write = is_ours || (entry.was_ours && entry.addresses == state.addresses);
        entry.was_ours |= is_ours;
        entry
            .told
            .retain(|warning, since| warnings.contains(warning) && since.elapsed() < REMINDER);
        let settling = SETTLING.checked_sub(entry.seen.elapsed());
        let then = match warnings.is_empty() {
            true => Requeue::Never,
            false => Requeue::After(settling.unwrap_or(REMINDER)),
        };
        let is_due = |warning: &Warning| {
            !entry.told.contains_key(warning)
                && (settling.is_none() || !UNUSABLE.contains(&warning.0))
        };
        let events =
            warnings.into_iter().filter(is_due).map(|it| (it.clone(), entry.event(name, &it)));
        let events = events.collect();
        let addresses = (may_write && entry.addresses != wanted)
            .then(|| (entry.outline(name), wanted.to_vec()));
        entry.was_ours &= is_ours || addresses.is_some();
        Some(Report { addresses, events, then })
    }

    pub(super) async fn report_on_ingress(&self, name: &ObjectName) -> Result<Requeue, Error> {
        let (Some(cluster), Some(report)) = (&self.settings.cluster, self.report(name)) else {
            return Ok(Requeue::Never);
        };
        if let Some((outline, addresses)) = report.addresses {
            let edit = |object: &mut Value| {
                object["status"] = json!({ "loadBalancer": { "ingress": addresses } })
            };
            status::unless_gone(status::edit_version(cluster, INGRESSES, outline, edit).await)?;
        }
        for (warning, event) in report.events {
            match cluster.api().create("events", &event).await {
                Ok(_) | Err(Error::AlreadyExists) => {}
                Err(error) => return Err(error),
            }
            if let Some(entry) = self.state.lock().ingresses.get_mut(name) {
                entry.told.insert(warning, Instant::now());
            }
        }
        Ok(report.then)
    }
}

impl Entry {
    pub fn of(record: &Record, before: Option<Self>, router: &ObjectName) -> Option<Self> {
        let object = record.to_value().ok()?;
        let addresses = object["status"]["loadBalancer"]["ingress"].as_array().cloned();
        let ingress = Ingress::from_value(object).ok()?;
        let before = before.filter(|before| before.uid == ingress.metadata.uid);
        let (seen, was_ours, told) = before
            .map_or((Instant::now(), false, BTreeMap::new()), |old| {
                (old.seen, old.was_ours, old.told)
            });
        Some(Self {
            class: ingress.class().map(String::from),
            review: Review::of(&ingress, router),
            uid: ingress.metadata.uid,
            version: record.version,
            addresses: addresses.unwrap_or_default(),
            seen,
            was_ours,
            told,
        })
    }

    /// As much of the Ingress as a write of its status needs.
    fn outline(&self, name: &ObjectName) -> Record {
        let (ObjectName { namespace, name }, version) = (name.clone(), self.version);
        let metadata =
            json!({ "namespace": namespace, "name": name, "resourceVersion": version.to_string() });
        Record {
            namespace,
            name,
            version,
            json: json!({ "metadata": metadata }).to_string().into(),
        }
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

pub(super) fn address(text: &str) -> Value {
    if text.parse::<IpAddr>().is_ok() { json!({ "ip": text }) } else { json!({ "hostname": text }) }
}

/// A load balancer that has no address yet gives none, lest DNS be pointed at a cluster address.
pub(super) fn addresses_of(service: &Value) -> Vec<Value> {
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
