//! Keeps Secrets, Services, Deployments and HPAs as they are wanted: makes them, repairs their
//! drift, and deletes those that nobody wants. It writes only when something differs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fissile_model::{ObjectName, sha256_hex};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Change, Error, Record, Store, follow, vital};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

/// The digest of what an object was made from.
const DIGEST: &str = "fissile/digest";
const RETRY: Duration = Duration::from_secs(1);
const RETRY_REFUSED: Duration = Duration::from_secs(10);

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Secret,
    Deployment,
    Service,
    Autoscaler,
}

impl Kind {
    pub fn plural(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::Deployment => "deployments",
            Self::Service => "services",
            Self::Autoscaler => "horizontalpodautoscalers",
        }
    }
}

pub(super) type Key = (Kind, ObjectName);
/// An environment or a function. Several may want the same object.
pub(super) type Owner = (&'static str, ObjectName);

#[derive(PartialEq)]
pub(super) struct Wanted {
    pub key: Key,
    /// `None` leaves it as it is.
    pub object: Option<Value>,
    /// Within these, a Deployment's replicas are someone else's to set.
    pub replicas: Option<RangeInclusive<u32>>,
}

pub(super) struct Keeper {
    store: KubeStore,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    wanted: HashMap<Key, BTreeMap<Owner, Arc<Wanted>>>,
    keys: HashMap<Owner, Vec<Key>>,
    actual: HashMap<Key, Record>,
    /// Of each object as it was when it was last right, with the API server's defaults.
    fingerprints: HashMap<Key, String>,
    refusals: HashMap<Key, String>,
    due: BTreeSet<Key>,
}

impl Keeper {
    pub fn new(store: KubeStore) -> Arc<Self> {
        Arc::new(Self { store, state: Mutex::default(), wake: Notify::new() })
    }

    /// Replaces all that an owner wants.
    pub fn want(&self, owner: Owner, objects: Vec<Wanted>) {
        let state = &mut *self.state.lock();
        let keys: Vec<_> = objects.iter().map(|wanted| wanted.key.clone()).collect();
        for key in state.keys.remove(&owner).into_iter().flatten().filter(|key| !keys.contains(key))
        {
            if state
                .wanted
                .get_mut(&key)
                .is_some_and(|by| by.remove(&owner).is_some() && by.is_empty())
            {
                state.wanted.remove(&key);
            }
            state.due.insert(key);
        }
        for wanted in objects {
            let by = state.wanted.entry(wanted.key.clone()).or_default();
            if by.get(&owner).is_none_or(|before| **before != wanted) {
                state.refusals.remove(&wanted.key);
                state.due.insert(wanted.key.clone());
                by.insert(owner.clone(), wanted.into());
            }
        }
        if !keys.is_empty() {
            state.keys.insert(owner, keys);
        }
        self.wake.notify_one();
    }

    pub fn is_wanted(&self, key: &Key) -> bool {
        self.state.lock().wanted.contains_key(key)
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.state.lock().actual.contains_key(key)
    }

    /// A Service's address.
    pub fn cluster_ip(&self, service: &ObjectName) -> Option<std::net::IpAddr> {
        let record = self.state.lock().actual.get(&(Kind::Service, service.clone())).cloned()?;
        record.to_value().ok()?["spec"]["clusterIP"].as_str()?.parse().ok()
    }

    /// Why the API server does not take the object, or a Deployment's pods.
    pub fn refusal(&self, key: &Key) -> Option<String> {
        let state = self.state.lock();
        state.refusals.get(key).cloned().or_else(|| {
            let object = state.actual.get(key)?.to_value().ok()?;
            let mut conditions = object["status"]["conditions"].as_array()?.iter();
            let failure = conditions.find(|condition| condition["type"] == "ReplicaFailure")?;
            Some(failure["message"].as_str()?.into())
        })
    }

    /// Call it once all is known that is wanted, because it deletes the rest.
    pub async fn start(self: &Arc<Self>) {
        let mut streams = Vec::new();
        for kind in [Kind::Secret, Kind::Deployment, Kind::Service, Kind::Autoscaler] {
            let mut changes = follow(Arc::new(self.store.clone()), kind.plural());
            if let Some(listing) = changes.next().await {
                self.observe(kind, listing);
            }
            streams.push(changes.map(move |change| (kind, change)));
        }
        let keeper = self.clone();
        vital::spawn(
            "the watch of the executor's objects",
            stream::select_all(streams).for_each(move |(kind, change)| {
                keeper.observe(kind, change);
                std::future::ready(())
            }),
        );
        vital::spawn("the keeper of the executor's objects", self.clone().work());
    }

    fn observe(&self, kind: Kind, change: Change) {
        let (state, version) = (&mut *self.state.lock(), change.version());
        let key_of = |record: &Record| (kind, ObjectName::new(&record.namespace, &record.name));
        let (put, gone) = match change {
            Change::Put(record) => (vec![record], Vec::new()),
            Change::Delete(record) => (Vec::new(), vec![key_of(&record)]),
            Change::Reset(listing) => {
                let is_gone =
                    |(of, name): &&Key| *of == kind && !listing.has(&name.namespace, &name.name);
                let gone = state.actual.keys().filter(is_gone).cloned().collect();
                (listing.records, gone)
            }
        };
        // What the keeper has written itself may be newer than the watch.
        for key in gone {
            if state.actual.get(&key).is_some_and(|held| held.version <= version) {
                state.actual.remove(&key);
            }
            state.due.insert(key);
        }
        for record in put {
            let key = key_of(&record);
            if state.actual.get(&key).is_none_or(|held| held.version < record.version) {
                state.actual.insert(key.clone(), record);
                state.due.insert(key);
            }
        }
        self.wake.notify_one();
    }

    async fn work(self: Arc<Self>) {
        loop {
            let Some(key) = self.state.lock().due.pop_first() else {
                self.wake.notified().await;
                continue;
            };
            let (plural, name) = (key.0.plural(), &key.1);
            let pause = match self.settle(&key).await {
                Ok(()) => {
                    self.state.lock().refusals.remove(&key);
                    continue;
                }
                // The watch brings the newer object.
                Err(Error::Conflict | Error::NotFound) => RETRY,
                Err(Error::Refused(why)) => {
                    if self.state.lock().refusals.insert(key.clone(), why.clone()).is_none() {
                        tracing::warn!("cannot write {plural} {name}: {why}");
                    }
                    RETRY_REFUSED
                }
                Err(error) => {
                    tracing::warn!("cannot write {plural} {name}: {error}");
                    RETRY
                }
            };
            let keeper = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                keeper.state.lock().due.insert(key);
                keeper.wake.notify_one();
            });
        }
    }

    async fn settle(&self, key: &Key) -> Result<(), Error> {
        let (wanted, actual, known) = {
            let state = self.state.lock();
            let wanted = state.wanted.get(key).and_then(|by| by.values().next().cloned());
            (wanted, state.actual.get(key).cloned(), state.fingerprints.get(key).cloned())
        };
        let (plural, ObjectName { namespace, name }) = (key.0.plural(), &key.1);
        let Some(wanted) = wanted else {
            if actual.is_some() {
                match self.store.api().delete(plural, namespace, name, None).await {
                    Ok(()) | Err(Error::NotFound) => {}
                    Err(error) => return Err(error),
                }
            }
            let state = &mut *self.state.lock();
            state.actual.remove(key);
            state.fingerprints.remove(key);
            return Ok(());
        };
        let Some(object) = &wanted.object else { return Ok(()) };
        let actual = actual.map(|record| record.to_value()).transpose()?;
        let next = |actual: &Value| successor(object, wanted.replicas.as_ref(), actual);
        let written = match &actual {
            Some(actual) if is_right(&next(actual), actual, known.as_deref()) => {
                self.state.lock().fingerprints.insert(key.clone(), fingerprint(actual));
                return Ok(());
            }
            Some(actual) => self.store.update(plural, next(actual)).await?,
            None => match self.store.create(plural, next(&Value::Null)).await {
                // It has lost its label, or is Fission's.
                Err(Error::AlreadyExists) => {
                    let found = self.store.get(plural, namespace, name).await?.to_value()?;
                    self.store.update(plural, next(&found)).await?
                }
                outcome => outcome?,
            },
        };
        self.state.lock().fingerprints.insert(key.clone(), fingerprint(&written.to_value()?));
        self.observe(key.0, Change::Put(written));
        Ok(())
    }
}

/// The wanted object, with what others may have set on the actual one.
fn successor(object: &Value, replicas: Option<&RangeInclusive<u32>>, actual: &Value) -> Value {
    let mut next = object.clone();
    next["metadata"]["annotations"][DIGEST] =
        sha256_hex(object.to_string().as_bytes())[..16].into();
    for member in ["annotations", "labels"] {
        for (key, value) in actual["metadata"][member].as_object().into_iter().flatten() {
            let slot = &mut next["metadata"][member][key];
            if slot.is_null() {
                *slot = value.clone();
            }
        }
    }
    for member in ["resourceVersion", "finalizers"] {
        if let Some(value) = actual["metadata"].get(member) {
            next["metadata"][member] = value.clone();
        }
    }
    if let Some(range) = replicas {
        let current = actual["spec"]["replicas"].as_u64().unwrap_or(0) as u32;
        next["spec"]["replicas"] = current.min(*range.end()).max(*range.start()).into();
    }
    next
}

/// An object is compared with how the API server gave it back. On first sight that is not known,
/// and it must hold all that is wanted.
fn is_right(next: &Value, actual: &Value, known: Option<&str>) -> bool {
    let untouched = known.map_or_else(|| holds(actual, next), |known| known == fingerprint(actual));
    untouched
        && holds(&actual["metadata"], &next["metadata"])
        && actual["spec"]["replicas"] == next["spec"]["replicas"]
}

fn fingerprint(object: &Value) -> String {
    let mut content = json!([object["spec"], object["data"]]);
    content[0].as_object_mut().map(|spec| spec.remove("replicas"));
    sha256_hex(content.to_string().as_bytes())
}

fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(members)) => members.iter().all(|(key, part)| holds(&whole[key], part)),
        (Value::Array(wholes), Value::Array(parts)) => {
            wholes.len() == parts.len() && wholes.iter().zip(parts).all(|(a, b)| holds(a, b))
        }
        // The API server leaves out what is empty.
        (Value::Null, Value::Array(parts)) => parts.is_empty(),
        _ => part.is_null() || whole == part,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_replicas_within_the_range_are_no_drift_and_all_else_is() {
        let wanted = json!({ "metadata": { "name": "a" }, "spec": { "image": "one" } });
        let next = |actual: &Value| successor(&wanted, Some(&(1..=3)), actual);
        let mut stored = next(&Value::Null);
        stored["spec"]["policy"] = "default".into();
        let known = fingerprint(&stored);
        for (member, value, right) in [
            ("replicas", json!(3), true),
            ("replicas", json!(4), false),
            ("replicas", json!(0), false),
            ("image", json!("two"), false),
            ("added", json!(true), false),
        ] {
            let mut actual = stored.clone();
            actual["spec"][member] = value;
            assert_eq!(is_right(&next(&actual), &actual, Some(&known)), right, "{actual}");
        }
        assert!(is_right(&next(&stored), &stored, None));
    }
}
