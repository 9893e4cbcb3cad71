//! Keeps the status of HTTP triggers true. It works from watches, so it does not
//! matter who wrote the objects, and routers need no right to write.

use std::sync::Arc;
use std::time::Duration;

use fissile_model::access::{JWT_KEY, PASSWORDS_KEY};
use fissile_model::ingress::{Claim, Conflicts};
use fissile_model::validate::Validate;
use fissile_model::{
    Condition, Function, HttpTrigger, Kind, ObjectName, PlainStatus, Resource, Secret,
};
use fissile_store::{Change, Error, Store, batches, follow};
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use crate::mirror::{self, Mirror};

/// Each pass looks at every trigger, so changes are left to gather for this long.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(2);
const BATCH: usize = 4096;
const ADMITTED: &str = "RouteAdmitted";

/// Triggers and Ingresses share one table, so each kind's status depends on the other's claims.
#[derive(Clone, Default)]
pub struct Claims {
    /// No route may take requests from an older one of another namespace, unless that allows it.
    pub(crate) guards_namespaces: bool,
    pub(crate) of_triggers: watch::Sender<Vec<Arc<Claim>>>,
    pub(crate) of_ingresses: watch::Sender<Vec<Arc<Claim>>>,
}

impl Claims {
    pub fn new(guards_namespaces: bool) -> Self {
        Self { guards_namespaces, ..Self::default() }
    }
}

/// Wakes the other side only if they differ.
pub(crate) fn publish(side: &watch::Sender<Vec<Arc<Claim>>>, claims: Vec<Arc<Claim>>) {
    side.send_if_modified(|known| std::mem::replace(known, claims) != *known);
}

const DEGRADED: &str = "Degraded";
const NOT_FOUND: &str = "FunctionNotFound";

/// A condition's reason, and its message.
type Cause = (&'static str, String);

/// Each function, with why it cannot be called, if that is known.
type Functions = Mirror<Option<String>>;

/// Each secret, with those of its keys that a guard may read.
type Secrets = Mirror<Vec<&'static str>>;

/// What triggers refer to.
#[derive(Default)]
struct Referents {
    functions: Functions,
    secrets: Secrets,
}

#[derive(Clone, Copy)]
enum Source {
    Functions,
    Secrets,
    Triggers,
}

/// What is wrong with a trigger.
#[derive(Clone, Default, PartialEq)]
struct Verdict {
    /// Why it is not in the routers' tables.
    refused: Option<Cause>,
    /// Why its requests fail, though it is.
    failing: Option<Cause>,
    /// A function with weight does not exist, and the others have its share.
    degraded: Option<String>,
}

/// What decides whether a trigger is admitted.
struct Entry {
    /// What it matches, or why it is invalid.
    claim: Result<Arc<Claim>, String>,
    functions: Vec<ObjectName>,
    /// Its guards' secrets, each with the key that it must have, if that is fixed.
    secrets: Vec<(ObjectName, Option<&'static str>)>,
    has_methods: bool,
    generation: i64,
    /// What its status is known to say.
    told: Option<Verdict>,
}

impl Entry {
    fn of(trigger: &HttpTrigger) -> Self {
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let valid = trigger.validate(None).map_err(|invalid| invalid.to_string());
        let weighted = spec.functionref.weights().into_iter().filter(|(_, weight)| *weight > 0);
        Self {
            claim: valid.and_then(|_| {
                Ok(Claim::of_trigger("trigger", trigger).ok_or("the path is invalid")?.into())
            }),
            functions: weighted.map(|(name, _)| metadata.sibling(name)).collect(),
            secrets: trigger
                .options()
                .access
                .secrets()
                .map(|(name, key)| (metadata.sibling(name), key))
                .collect(),
            has_methods: !spec.listed_methods().is_empty(),
            generation: metadata.generation,
            told: None,
        }
    }

    /// Keeps what was told if that still stands, so that our own write calls for no pass.
    fn after(before: Option<Self>, trigger: HttpTrigger) -> Self {
        let now = Self::of(&trigger);
        let same = before.filter(|old| {
            (&old.claim, &old.functions, &old.secrets) == (&now.claim, &now.functions, &now.secrets)
        });
        let told = same.and_then(|old| old.told).filter(|told| status(trigger, told).is_none());
        Self { told, ..now }
    }

    /// Its claim, if the router has it in its table.
    fn standing(&self, functions: &Functions) -> Result<&Arc<Claim>, Cause> {
        let claim = self.claim.as_ref().map_err(|invalid| {
            let reason = match invalid.split([':', '.']).nth(1) {
                Some("corsConfig") => "InvalidCorsConfig",
                Some("ingressconfig" | "routeConfig") => "InvalidIngressConfig",
                _ => "InvalidRouteTemplate",
            };
            (reason, invalid.clone())
        })?;
        match self.missing(functions) {
            Some(why) if !self.functions.iter().any(|it| functions.contains_key(it)) => {
                Err((NOT_FOUND, why))
            }
            _ => Ok(claim),
        }
    }

    fn missing(&self, functions: &Functions) -> Option<String> {
        let missing = self.functions.iter().find(|function| !functions.contains_key(function))?;
        Some(format!("function '{}' does not exist", missing.name))
    }

    /// For one that is in the routers' tables.
    fn admitted(&self, Referents { functions, secrets }: &Referents) -> Verdict {
        let locked =
            self.secrets.iter().find_map(|(secret, key)| match (secrets.get(secret), key) {
                (None, _) => Some(format!("secret '{}' does not exist", secret.name)),
                (Some(keys), Some(key)) if !keys.contains(key) => {
                    Some(format!("secret '{}' has no key '{key}'", secret.name))
                }
                _ => None,
            });
        let outage = self.functions.iter().find_map(|function| functions.get(function)?.clone());
        let unmatched = (!self.has_methods).then(|| ("NoMethods", "it lists no method".into()));
        Verdict {
            refused: None,
            failing: unmatched
                .or(locked.map(|why| ("SecretNotFound", why)))
                .or(outage.map(|why| ("FunctionNotReady", why))),
            degraded: self.missing(functions).map(|why| why + ", so the others take its share"),
        }
    }
}

/// Never returns.
pub async fn keep_current(store: Arc<dyn Store>, claims: Claims) {
    let (mut referents, mut entries) = (Referents::default(), Mirror::new());
    let changes =
        |kind: Kind, source| follow(store.clone(), kind.plural).map(move |it| (source, it));
    let mut of_functions = changes(Function::KIND, Source::Functions);
    let mut of_secrets = changes(Secret::KIND, Source::Secrets);
    // No trigger is judged before these are known.
    let first =
        stream::iter([of_functions.next().await, of_secrets.next().await].into_iter().flatten());
    let all = stream::select_all([
        of_functions,
        of_secrets,
        changes(HttpTrigger::KIND, Source::Triggers),
    ]);
    let mut batches = batches(first.chain(all), BATCH);
    let (mut of_ingresses, mut retry) = (claims.of_ingresses.subscribe(), None);
    loop {
        let (batch, mut changed) = tokio::select! {
            Some(batch) = batches.next() => (batch, false),
            _ = of_ingresses.changed() => (Vec::new(), true),
            Some(()) = OptionFuture::from(retry.map(tokio::time::sleep_until)) => (Vec::new(), true),
        };
        for (source, change) in batch {
            changed |= match source {
                Source::Functions => update(&mut referents.functions, change, Function::outage_in),
                Source::Secrets => update(&mut referents.secrets, change, guards_keys),
                Source::Triggers => {
                    let (known, mut is_untold) = (entries.len(), false);
                    mirror::apply(&mut entries, change, |record, before| {
                        let entry =
                            Entry::after(before, HttpTrigger::from_json(&record.json).ok()?);
                        is_untold |= entry.told.is_none();
                        Some(entry)
                    });
                    is_untold || entries.len() != known
                }
            };
        }
        if changed {
            let standings: Vec<_> =
                entries.values().map(|it| it.standing(&referents.functions)).collect();
            publish(&claims.of_triggers, standings.iter().flatten().copied().cloned().collect());
            let others = of_ingresses.borrow_and_update().clone();
            let verdicts =
                judge(&entries, &referents, &standings, &others, claims.guards_namespaces);
            let had_failed = retry.take().is_some();
            for (name, verdict) in verdicts {
                if let Some(entry) = entries.get_mut(&name)
                    && let Err(error) = tell(&*store, &name, entry, verdict).await
                    && retry.replace(tokio::time::Instant::now() + RETRY).is_none()
                    && !had_failed
                {
                    tracing::warn!("cannot write the status of trigger {name}: {error}; retrying");
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Returns whether what is kept has changed.
fn update<T: PartialEq>(kept: &mut Mirror<T>, change: Change, digest: fn(&str) -> T) -> bool {
    let (known, mut is_new) = (kept.len(), false);
    mirror::apply(kept, change, |record, before| {
        let now = Some(digest(&record.json));
        is_new |= before != now;
        now
    });
    is_new || kept.len() != known
}

fn guards_keys(secret: &str) -> Vec<&'static str> {
    let values = Secret::from_json(secret).map(|secret| secret.values()).unwrap_or_default();
    [PASSWORDS_KEY, JWT_KEY].into_iter().filter(|key| values.contains_key(*key)).collect()
}

/// The verdicts that are new. Of routes that match the same requests, the oldest is admitted.
fn judge(
    entries: &Mirror<Entry>,
    referents: &Referents,
    standings: &[Result<&Arc<Claim>, Cause>],
    of_ingresses: &[Arc<Claim>],
    guards_namespaces: bool,
) -> Vec<(ObjectName, Verdict)> {
    let standing = standings.iter().flatten().copied();
    let conflicts =
        Conflicts::of(standing.chain(of_ingresses).map(|claim| &**claim), guards_namespaces);
    let verdicts = entries.iter().zip(standings).filter_map(|((name, entry), standing)| {
        let refused = |cause| Verdict { refused: Some(cause), ..Verdict::default() };
        let verdict = match standing.as_ref().map(|claim| conflicts.get(claim)) {
            Ok(None) => entry.admitted(referents),
            Ok(Some(conflict)) => refused(("RouteConflict", conflict.to_string())),
            Err(cause) => refused(cause.clone()),
        };
        (entry.told.as_ref() != Some(&verdict)).then(|| (name.clone(), verdict))
    });
    verdicts.collect()
}

async fn tell(
    store: &dyn Store,
    name: &ObjectName,
    entry: &mut Entry,
    verdict: Verdict,
) -> Result<(), Error> {
    // A newer generation brings its own event.
    let describe = |trigger: HttpTrigger| {
        Some(trigger)
            .filter(|now| now.metadata.generation == entry.generation)
            .and_then(|now| status(now, &verdict))
    };
    match mirror::write_status(store, name, describe).await {
        Ok(_) | Err(Error::NotFound) => entry.told = Some(verdict),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn status(trigger: HttpTrigger, verdict: &Verdict) -> Option<PlainStatus> {
    let (mut status, now) = (trigger.status.clone(), jiff::Timestamp::now());
    let Verdict { refused, failing, degraded } = verdict;
    for (name, fault) in
        [(ADMITTED, refused.as_ref()), ("Ready", refused.as_ref().or(failing.as_ref()))]
    {
        let (reason, message) = fault.map_or((ADMITTED, ""), |(reason, message)| (reason, message));
        status.conditions.set(Condition::new(name, Some(fault.is_none()), reason, message), now);
    }
    match degraded {
        Some(why) => {
            status.conditions.set(Condition::new(DEGRADED, Some(true), NOT_FOUND, why), now)
        }
        None => status.conditions.remove(DEGRADED),
    }
    status.observed_generation = trigger.metadata.generation;
    (status != trigger.status).then_some(status)
}
