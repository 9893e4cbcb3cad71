//! Keeps Secrets, Services, Deployments and HPAs as they are wanted: makes them, repairs their
//! drift, and deletes those that nobody wants. It writes only when something differs.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use fissile_model::ObjectName;
use fissile_reconcile::{Batch, Declared, Mirror, Requeue, Watches, WorkQueue, status, vital};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Error, Record};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;

/// In the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Secret,
    Deployment,
    Service,
    Autoscaler,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Secret, Self::Deployment, Self::Service, Self::Autoscaler];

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

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Job(Key);

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.0.0.plural(), self.0.1)
    }
}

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
    queue: WorkQueue<Job>,
}

#[derive(Default)]
struct State {
    wanted: HashMap<Key, BTreeMap<Owner, Arc<Wanted>>>,
    keys: HashMap<Owner, Vec<Key>>,
    /// For each kind.
    actual: [Mirror<Record>; 4],
    refusals: HashMap<Key, String>,
    /// The [`fingerprint`] that each object had when it was last known to be right.
    settled: HashMap<Key, String>,
}

impl State {
    fn actual(&self, (kind, name): &Key) -> Option<&Record> {
        self.actual[*kind as usize].get(name)
    }
}

impl Keeper {
    pub fn new(store: KubeStore) -> Arc<Self> {
        Arc::new(Self { store, state: Mutex::default(), queue: WorkQueue::default() })
    }

    /// Replaces all that an owner wants.
    pub fn want(&self, owner: Owner, mut objects: Vec<Wanted>) {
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
            self.queue.push(Job(key));
        }
        objects.sort_by_key(|wanted| wanted.key.0);
        for wanted in objects {
            let by = state.wanted.entry(wanted.key.clone()).or_default();
            if by.get(&owner).is_none_or(|before| **before != wanted) {
                state.refusals.remove(&wanted.key);
                self.queue.push(Job(wanted.key.clone()));
                by.insert(owner.clone(), wanted.into());
            }
        }
        if !keys.is_empty() {
            state.keys.insert(owner, keys);
        }
    }

    pub fn is_wanted(&self, key: &Key) -> bool {
        self.state.lock().wanted.contains_key(key)
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.state.lock().actual(key).is_some()
    }

    /// A Service's address.
    pub fn cluster_ip(&self, service: &ObjectName) -> Option<std::net::IpAddr> {
        let record = self.state.lock().actual(&(Kind::Service, service.clone())).cloned()?;
        record.to_value().ok()?["spec"]["clusterIP"].as_str()?.parse().ok()
    }

    /// Why the API server does not take the object, or a Deployment's pods.
    pub fn refusal(&self, key: &Key) -> Option<String> {
        let state = self.state.lock();
        state.refusals.get(key).cloned().or_else(|| {
            let object = state.actual(key)?.to_value().ok()?;
            let mut conditions = object["status"]["conditions"].as_array()?.iter();
            let failure = conditions.find(|condition| condition["type"] == "ReplicaFailure")?;
            Some(failure["message"].as_str()?.into())
        })
    }

    /// Call it once all is known that is wanted, because it deletes the rest.
    pub async fn start(self: &Arc<Self>) {
        let watches =
            Watches::default().require(Arc::new(self.store.clone()), &Kind::ALL.map(Kind::plural));
        let (mut batches, keeper) = (watches.start(), self.clone());
        batches.next().await.into_iter().for_each(|listings| self.observe(listings));
        vital::spawn("the keeper of the executor's objects", async move {
            let watching = async {
                while let Some(batch) = batches.next().await {
                    keeper.observe(batch);
                }
            };
            tokio::join!(watching, keeper.queue.run("write", 1, |Job(key)| keeper.reconcile(key)));
        });
    }

    fn observe(&self, batch: Batch) {
        for (plural, change) in batch {
            let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.plural() == plural) else {
                continue;
            };
            let touched = self.state.lock().actual[kind as usize]
                .apply(change, |record, _| Some(record.clone()));
            self.queue.extend(touched.into_iter().map(|name| Job((kind, name))));
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Requeue, Error> {
        let outcome = self.settle(&key).await;
        let refusals = &mut self.state.lock().refusals;
        match &outcome {
            Ok(()) => drop(refusals.remove(&key)),
            Err(Error::Refused(why)) => drop(refusals.insert(key, why.clone())),
            Err(_) => {}
        }
        outcome.map(|()| Requeue::Never)
    }

    async fn settle(&self, key: &Key) -> Result<(), Error> {
        let (wanted, record) = {
            let state = self.state.lock();
            let wanted = state.wanted.get(key).and_then(|by| by.values().next().cloned());
            (wanted, state.actual(key).cloned())
        };
        let (api, plural, ObjectName { namespace, name }) =
            (self.store.api(), key.0.plural(), &key.1);
        let Some(wanted) = wanted else {
            self.state.lock().settled.remove(key);
            return match record {
                Some(_) => status::unless_gone(api.delete(plural, namespace, name, None).await),
                None => Ok(()),
            };
        };
        let Some(object) = wanted.object.clone() else { return Ok(()) };
        let (mut declared, actual) =
            (Declared::new(object), record.as_ref().map(Record::to_value).transpose()?);
        if let Some(range) = &wanted.replicas {
            let current =
                actual.as_ref().and_then(|it| it["spec"]["replicas"].as_u64()).unwrap_or(0) as u32;
            declared.0["spec"]["replicas"] = current.min(*range.end()).max(*range.start()).into();
        }
        let settled = self.state.lock().settled.get(key).cloned();
        let written = match &actual {
            Some(actual) if declared.is_met_by(actual) => {
                let now = fingerprint(actual);
                if settled.is_none_or(|then| then == now) {
                    self.state.lock().settled.insert(key.clone(), now);
                    return Ok(());
                }
                declared.restore(api, plural, actual).await?
            }
            _ => declared.apply(api, plural, actual.as_ref()).await?,
        };
        let state = &mut *self.state.lock();
        state.settled.insert(key.clone(), fingerprint(&written.to_value()?));
        state.actual[key.0 as usize].put(&written, |record, _| (Some(record.clone()), true));
        Ok(())
    }
}

/// Of an object's content, but for its replicas, which others may set.
fn fingerprint(object: &Value) -> String {
    let mut content = serde_json::json!([object["spec"], object["data"]]);
    content[0].as_object_mut().map(|spec| spec.remove("replicas"));
    fissile_model::sha256_hex(content.to_string().as_bytes())
}
