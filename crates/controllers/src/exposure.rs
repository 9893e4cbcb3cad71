//! Keeps the Ingress or HTTPRoute that a trigger asks for. As in Fission it has the trigger's name and
//! lives in the install's namespace, so triggers of one name in two namespaces compete for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fissile_model::exposure::{self, HTTP_ROUTES, Shared, TRIGGER_NAMESPACE};
use fissile_model::ingress::INGRESSES;
use fissile_model::validate::Validate;
use fissile_model::{Condition, HttpTrigger, ObjectName, Resource};
use fissile_reconcile::{Change, Declared, Mirror, Requeue, Watches, WorkQueue, status};
use fissile_store::kubernetes::KubeStore;
use fissile_store::{Error, Record};
use parking_lot::Mutex;
use serde_json::Value;

const EXPOSED: &str = "Exposed";
const CREATED: &str = "Created";
const AT_ONCE: usize = 4;

/// A trigger that asks for an object, or whose status says that it did.
#[derive(Clone, PartialEq)]
struct Request {
    seniority: String,
    wanted: Option<(&'static str, Value)>,
    /// Why it may not have what it asks for.
    refusal: Option<String>,
    /// Its condition's reason and message.
    told: Option<(String, String)>,
}

struct Exposer {
    store: KubeStore,
    shared: Shared,
    requests: Mutex<Mirror<Request>>,
    /// Of each kind that it makes, those in the install's namespace.
    objects: BTreeMap<&'static str, Mutex<Mirror<Record>>>,
}

/// Never returns.
pub async fn run(store: KubeStore, makes_http_routes: bool, shared: Shared) {
    let kinds =
        Vec::from_iter([INGRESSES].into_iter().chain(makes_http_routes.then_some(HTTP_ROUTES)));
    let watches = Watches::default()
        .require(Arc::new(store.clone()), &[HttpTrigger::KIND.plural])
        .also(Arc::new(store.at_home(None)), &kinds);
    let objects = kinds.iter().map(|plural| (*plural, Mutex::default())).collect();
    let exposer = &Exposer { store, shared, requests: Mutex::default(), objects };
    let queue = WorkQueue::default();
    let watching = watches.run(|batch| {
        let touched = batch.into_iter().flat_map(|(plural, change)| exposer.note(plural, change));
        queue.extend(Vec::from_iter(touched.map(|name| name.name)));
    });
    let settling = queue.run("expose trigger", AT_ONCE, |name| async move {
        exposer.settle(&name).await.map(|()| Requeue::Never)
    });
    tokio::join!(watching, settling);
}

impl Exposer {
    fn note(&self, plural: &str, change: Change) -> Vec<ObjectName> {
        let home = self.store.api().namespace();
        match self.objects.get(plural) {
            Some(objects) => objects.lock().apply(change, |record, _| Some(record.clone())),
            None => self.requests.lock().update(change, |record| {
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
        let mut requests = self.requests.lock().named(name);
        requests.sort_by(|(_, one), (_, other)| one.seniority.cmp(&other.seniority));
        let (home, mut holders) =
            (ObjectName::new(self.store.api().namespace(), name), BTreeMap::new());
        for (&plural, objects) in &self.objects {
            let existing = objects.lock().get(&home).map(Record::to_value).transpose()?;
            let wanted = requests.iter().filter_map(|(trigger, request)| match &request.wanted {
                Some((kind, object)) if *kind == plural => {
                    Some((trigger.namespace.as_str(), object))
                }
                _ => None,
            });
            holders.insert(plural, self.keep(plural, &home, existing, wanted.collect()).await?);
        }
        let mut outcome = Ok(());
        for (trigger, request) in &requests {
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
                status::replace(&self.store, trigger, |now| with_condition(now, &verdict)).await?;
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
        // The cluster gives the default class only to a new Ingress, and allows no second class.
        let has_class =
            object["metadata"]["annotations"].get("kubernetes.io/ingress.class").is_some();
        let mut declared = Declared::new((*object).clone());
        let written = match &existing {
            None => api.create(plural, &declared.0).await.map(drop),
            Some(existing) if declared.is_met_by(existing) => Ok(()),
            Some(existing) => {
                if let Some(class) = existing["spec"].get("ingressClassName") {
                    declared.0["spec"]["ingressClassName"] =
                        if has_class { Value::Null } else { class.clone() };
                }
                declared.replace(api, plural, existing).await.map(drop)
            }
        };
        match written {
            Err(Error::Refused(why)) => Ok(Some(((*namespace).into(), Some(why)))),
            outcome => outcome.map(|()| Some(((*namespace).into(), None))),
        }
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
