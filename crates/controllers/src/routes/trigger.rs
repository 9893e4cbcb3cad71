//! What an HTTP trigger's status says.

use fissile_model::ingress::{Claim, Owner};
use fissile_model::validate::Validate;
use fissile_model::{Condition, HttpTrigger, ObjectName, PlainStatus, Resource, callee};
use fissile_reconcile::{Input, Mirror, Requeue, status};
use fissile_store::{Error, Record};

use super::{ALIASES, Controller, FUNCTIONS, SECRETS, State};

const ADMITTED: &str = "RouteAdmitted";
const DEGRADED: &str = "Degraded";
const NOT_FOUND: &str = "FunctionNotFound";

/// A condition's reason, and its message.
type Cause = (&'static str, String);

#[derive(Default)]
pub(super) struct Callees {
    /// Each function, with why it cannot be called if that is known.
    pub live: Mirror<Option<String>>,
    /// The versions and the resolved aliases, each with its function.
    pub qualifiers: [Mirror<String>; 2],
}

fn qualifier_of(callee: &ObjectName) -> Option<ObjectName> {
    callee.qualifier().map(|name| ObjectName::new(&callee.namespace, name))
}

impl Callees {
    fn contains(&self, callee: &ObjectName) -> bool {
        let Some(name) = qualifier_of(callee) else { return self.live.contains(callee) };
        self.qualifiers.iter().any(|known| known.get(&name) == Some(&callee.function().name))
    }
}

/// What is wrong with a trigger.
#[derive(Default)]
struct Verdict {
    /// Why it is not in the routers' tables.
    refused: Option<Cause>,
    /// Why its requests fail, though it is.
    failing: Option<Cause>,
    /// A function with weight does not exist, and the others have its share.
    degraded: Option<String>,
}

/// What decides whether a trigger is admitted.
pub(super) struct Entry {
    /// What it matches, or why it is invalid.
    claim: Result<Claim, String>,
    functions: Vec<ObjectName>,
    /// Its guards' secrets, each with the key that it must have, if that is fixed.
    secrets: Vec<(ObjectName, Option<&'static str>)>,
    has_methods: bool,
    generation: i64,
    status: PlainStatus,
}

impl Entry {
    pub fn of(record: &Record) -> Option<Self> {
        let trigger = &HttpTrigger::from_json(&record.json).ok()?;
        let (metadata, spec) = (&trigger.metadata, &trigger.spec);
        let valid = trigger.validate(None).map_err(|invalid| invalid.to_string());
        let weighted = spec.functionref.weights().into_iter().filter(|(_, weight)| *weight > 0);
        Some(Self {
            claim: valid.and_then(|_| {
                Claim::of_trigger("trigger", trigger).ok_or_else(|| "the path is invalid".into())
            }),
            functions: weighted.map(|(name, _)| metadata.sibling(&name)).collect(),
            secrets: trigger
                .options()
                .access
                .secrets()
                .map(|(name, key)| (metadata.sibling(name), key))
                .collect(),
            has_methods: !spec.listed_methods().is_empty(),
            generation: metadata.generation,
            status: trigger.status.clone(),
        })
    }

    /// Its claim, if the router has it in its table.
    fn standing(&self, functions: &Callees) -> Result<&Claim, Cause> {
        let claim = self.claim.as_ref().map_err(|invalid| {
            let reason = match invalid.split([':', '.']).nth(1) {
                Some("corsConfig") => "InvalidCorsConfig",
                Some("ingressconfig" | "routeConfig") => "InvalidIngressConfig",
                _ => "InvalidRouteTemplate",
            };
            (reason, invalid.clone())
        })?;
        match self.missing(functions) {
            Some(why) if !self.functions.iter().any(|it| functions.contains(it)) => {
                Err((NOT_FOUND, why))
            }
            _ => Ok(claim),
        }
    }

    fn missing(&self, functions: &Callees) -> Option<String> {
        let missing = self.functions.iter().find(|function| !functions.contains(function))?;
        Some(callee::missing(&missing.name))
    }

    /// For one that is in the routers' tables.
    fn admitted(&self, State { functions, secrets, .. }: &State) -> Verdict {
        let locked =
            self.secrets.iter().find_map(|(secret, key)| match (secrets.get(secret), key) {
                (None, _) => Some(format!("secret '{}' does not exist", secret.name)),
                (Some(keys), Some(key)) if !keys.iter().any(|own| own == key) => {
                    Some(format!("secret '{}' has no key '{key}'", secret.name))
                }
                _ => None,
            });
        let outage =
            self.functions.iter().find_map(|function| functions.live.get(function)?.clone());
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

impl State {
    /// Tells the arbiter what a trigger claims now.
    pub(super) fn enter_trigger(&mut self, name: ObjectName) {
        let (entry, owner) = (self.triggers.get(&name), Owner::Trigger(name));
        let functions =
            entry.iter().flat_map(|it| &it.functions).map(|it| match qualifier_of(it) {
                Some(name) => Input::object(ALIASES, &name),
                None => Input::object(FUNCTIONS, it),
            });
        let secrets =
            entry.iter().flat_map(|it| &it.secrets).map(|(it, _)| Input::object(SECRETS, it));
        self.dependents.set(&owner, functions.chain(secrets));
        let claim = entry.and_then(|entry| entry.standing(&self.functions).ok());
        self.arbiter.set(owner, claim.into_iter().cloned().collect());
    }

    /// With the generation that it is about. `None` if the trigger's status says so already.
    fn news_of_trigger(&self, name: &ObjectName) -> Option<(i64, Verdict)> {
        let entry = self.triggers.get(name)?;
        let conflict = self.arbiter.conflict(&Owner::Trigger(name.clone()), 0);
        let conflict = conflict.map(|conflict| ("RouteConflict", conflict.to_string()));
        let verdict = match entry.standing(&self.functions).err().or(conflict) {
            None => entry.admitted(self),
            refused => Verdict { refused, ..Verdict::default() },
        };
        revised(&entry.status, entry.generation, &verdict).map(|_| (entry.generation, verdict))
    }
}

impl Controller {
    pub(super) async fn report_on_trigger(&self, name: &ObjectName) -> Result<Requeue, Error> {
        let news = self.state.lock().news_of_trigger(name);
        if let Some((generation, verdict)) = news {
            // A newer generation brings its own event.
            let describe = |now: HttpTrigger| {
                revised(&now.status, generation, &verdict)
                    .filter(|_| now.metadata.generation == generation)
            };
            status::unless_gone(status::replace(&*self.store, name, describe).await)?;
        }
        Ok(Requeue::Never)
    }
}

/// `None` if it would not differ.
fn revised(before: &PlainStatus, generation: i64, verdict: &Verdict) -> Option<PlainStatus> {
    let (mut status, now) = (before.clone(), jiff::Timestamp::now());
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
    status.observed_generation = generation;
    (status != *before).then_some(status)
}
