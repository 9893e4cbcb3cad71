//! Keeps the Ingress or HTTPRoute that a trigger asks for. As in Fission it has the trigger's name and
//! lives in the install's namespace, so triggers of one name in two namespaces compete for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fissile_model::exposure::{self, HTTP_ROUTES, Shared, TRIGGER_NAMESPACE};
use fissile_model::ingress::INGRESSES;
use fissile_model::validate::Validate;
use fissile_model::{Condition, HttpTrigger, ObjectName, Resource, sha256_hex};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Change, Error, Record, batches, follow};
use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::mirror::{self, Mirror};

const EXPOSED: &str = "Exposed";
const CREATED: &str = "Created";
/// On the object, of what was asked for. The object itself also has what the cluster adds.
const DIGEST: &str = "fissile/digest";
const RETRY: Duration = Duration::from_secs(5);
const BATCH: usize = 4096;

/// A trigger that asks for an object, or whose status says that it did.
struct Request {
    seniority: String,
    wanted: Option<(&'static str, Value)>,
    /// Why it may not have what it asks for.
    refusal: Option<String>,
    /// Its condition's reason and message.
    told: Option<(String, String)>,
}

struct Exposer<'a> {
    store: &'a KubeStore,
    shared: &'a Shared,
    requests: Mirror<Request>,
    /// Of each kind that it makes, those in the install's namespace.
    objects: BTreeMap<&'static str, Mirror<Record>>,
}

/// Never returns.
pub(super) async fn run(store: &KubeStore, makes_http_routes: bool, shared: &Shared) {
    let home = Arc::new(KubeStore::new(store.api().clone(), &[store.api().namespace().into()]));
    let kinds = [INGRESSES].into_iter().chain(makes_http_routes.then_some(HTTP_ROUTES));
    let objects: BTreeMap<_, _> = kinds.map(|plural| (plural, Mirror::new())).collect();
    let of = |source, plural| follow(source, plural).map(move |change| (plural, change));
    let mut streams = vec![of(Arc::new(store.clone()), HttpTrigger::KIND.plural)];
    // No object is judged before the triggers are known.
    let first = stream::iter(streams[0].next().await);
    streams.extend(objects.keys().map(|plural| of(home.clone(), plural)));
    let mut batches = batches(first.chain(stream::select_all(streams)), BATCH);
    let (mut exposer, mut unsettled) =
        (Exposer { store, shared, requests: Mirror::new(), objects }, BTreeSet::new());
    let mut retries = tokio::time::interval(RETRY);
    retries.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let names = tokio::select! {
            Some(batch) = batches.next() => {
                let touched = batch.into_iter().flat_map(|(plural, change)| exposer.note(plural, change));
                touched.map(|name| name.name).collect()
            }
            _ = retries.tick(), if !unsettled.is_empty() => unsettled.clone(),
        };
        for name in names {
            match exposer.settle(&name).await {
                Ok(()) => unsettled.remove(&name),
                // What it has not seen yet is on its way.
                Err(Error::Conflict | Error::AlreadyExists | Error::NotFound) => {
                    unsettled.insert(name)
                }
                Err(error) => {
                    if !unsettled.contains(&name) {
                        tracing::warn!("cannot expose trigger {name}: {error}");
                    }
                    unsettled.insert(name)
                }
            };
        }
    }
}

impl Exposer<'_> {
    fn note(&mut self, plural: &str, change: Change) -> Vec<ObjectName> {
        let home = self.store.api().namespace();
        match self.objects.get_mut(plural) {
            Some(objects) => mirror::apply(objects, change, |record, _| Some(record.clone())),
            None => mirror::apply(&mut self.requests, change, |record, _| {
                let trigger = HttpTrigger::from_json(&record.json).ok()?;
                let wanted = trigger.exposure(home).filter(|_| trigger.validate(None).is_ok());
                let refusal = wanted.as_ref().and_then(|(_, object)| self.shared.refusal(object));
                let wanted = match &refusal {
                    Some(why) => wanted.and_then(|(plural, object)| {
                        Some((plural, exposure::closed(&object, why)?))
                    }),
                    None => wanted,
                };
                let told = trigger
                    .status
                    .conditions
                    .get(EXPOSED)
                    .map(|own| (own.reason.clone(), own.message.clone()));
                (wanted.is_some() || refusal.is_some() || told.is_some()).then(|| Request {
                    seniority: trigger.metadata.seniority(),
                    wanted,
                    refusal,
                    told,
                })
            }),
        }
    }

    async fn settle(&self, name: &str) -> Result<(), Error> {
        let mut requests: Vec<_> =
            self.requests.iter().filter(|(trigger, _)| trigger.name == name).collect();
        requests.sort_by_key(|(_, request)| &request.seniority);
        let (home, mut holders) =
            (ObjectName::new(self.store.api().namespace(), name), BTreeMap::new());
        for (&plural, objects) in &self.objects {
            let existing = objects.get(&home).map(Record::to_value).transpose()?;
            let wanted = requests.iter().filter_map(|(trigger, request)| match &request.wanted {
                Some((kind, object)) if *kind == plural => {
                    Some((trigger.namespace.as_str(), object))
                }
                _ => None,
            });
            holders.insert(plural, self.keep(plural, &home, existing, wanted.collect()).await?);
        }
        let mut outcome = Ok(());
        for (trigger, request) in requests {
            let verdict = request.wanted.as_ref().map(|(plural, object)| {
                let what = format!("{} {home}", object["kind"].as_str().unwrap_or_default());
                match holders.get(plural) {
                    None => (
                        "GatewayRoutesOff",
                        "this install makes no HTTPRoutes (--gateway-routes)".into(),
                    ),
                    Some(Some((namespace, None))) if *namespace == trigger.namespace => {
                        (CREATED, what)
                    }
                    Some(Some((namespace, Some(why)))) if *namespace == trigger.namespace => {
                        outcome = Err(Error::Refused(why.clone()));
                        ("Refused", why.clone())
                    }
                    Some(_) => ("NameTaken", format!("{what} exists and is not this trigger's")),
                }
            });
            let verdict = request.refusal.clone().map(|why| ("NotAllowed", why)).or(verdict);
            if verdict.clone().map(|(reason, message)| (reason.into(), message)) != request.told {
                mirror::write_status(self.store, trigger, |now| with_condition(now, &verdict))
                    .await?;
            }
        }
        outcome
    }

    /// `wanted` has each trigger's namespace, the oldest first. Returns the namespace of the one that
    /// has the name, and why its object was refused, if it was.
    async fn keep(
        &self,
        plural: &str,
        home: &ObjectName,
        existing: Option<Value>,
        wanted: Vec<(&str, &Value)>,
    ) -> Result<Option<(String, Option<String>)>, Error> {
        let api = self.store.api();
        let holder = existing
            .as_ref()
            .map(|object| object["metadata"]["labels"][TRIGGER_NAMESPACE].as_str());
        let chosen = wanted
            .iter()
            .find(|(namespace, _)| holder.is_none_or(|holder| holder == Some(namespace)));
        let Some((namespace, object)) = chosen else {
            // One of a namespace that is not watched may be Fission's.
            if let Some(Some(namespace)) = holder
                && self.store.watches(namespace)
            {
                api.delete(plural, &home.namespace, &home.name, None).await?;
                // The next in line has its turn when the deletion is seen.
                return if wanted.is_empty() { Ok(None) } else { Err(Error::Conflict) };
            }
            return Ok(None);
        };
        let mut object = (*object).clone();
        object["metadata"]["annotations"][DIGEST] =
            sha256_hex(object.to_string().as_bytes()).into();
        let written = match &existing {
            None => api.create(plural, &object).await.map(drop),
            Some(existing) if includes(existing, &object) => Ok(()),
            Some(existing) => {
                // A load balancer's controller holds it by a finalizer until it has cleaned up.
                for member in ["resourceVersion", "finalizers"] {
                    object["metadata"][member] = existing["metadata"][member].clone();
                }
                // The cluster gives the default class only to a new Ingress.
                if let Some(class) = existing["spec"].get("ingressClassName")
                    && object["metadata"]["annotations"]
                        .get("kubernetes.io/ingress.class")
                        .is_none()
                {
                    object["spec"]["ingressClassName"] = class.clone();
                }
                api.replace(plural, &object).await.map(drop)
            }
        };
        match written {
            Err(Error::Refused(why)) => Ok(Some(((*namespace).into(), Some(why)))),
            outcome => outcome.map(|()| Some(((*namespace).into(), None))),
        }
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(members)) => {
            members.iter().all(|(key, member)| includes(&whole[key], member))
        }
        (Value::Array(all), Value::Array(items)) => {
            all.len() == items.len() && all.iter().zip(items).all(|(one, item)| includes(one, item))
        }
        _ => whole == part,
    }
}

fn with_condition(
    trigger: HttpTrigger,
    verdict: &Option<(&str, String)>,
) -> Option<fissile_model::PlainStatus> {
    let mut status = trigger.status.clone();
    match verdict {
        Some((reason, message)) => {
            let condition = Condition::new(EXPOSED, Some(*reason == CREATED), reason, message);
            status.conditions.set(condition, jiff::Timestamp::now());
        }
        None => status.conditions.remove(EXPOSED),
    }
    (status != trigger.status).then_some(status)
}
