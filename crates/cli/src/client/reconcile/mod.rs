//! Makes a server's objects what some given ones are, for `spec apply` and `import`. Everything is
//! checked before anything is written, and what is already right is not touched.

mod live;
mod outcome;
mod parcels;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use fissile_client::{Client, Error, Write, Written};
use fissile_model::validate::Problem;
use fissile_model::{BuildStatus, Environment, Function, ObjectName, Package, Resource};
use futures_util::{StreamExt, stream};
pub use live::Live;
use live::{differs, merged};
pub use parcels::StagedArchives;
use serde_json::Value;

use super::Session;
use super::manifest::{CLASSES, Class, Object, Report};
use super::session::MOST_CONFLICTS;
use crate::output::{self, Steps, say};

/// Requests in flight. A write waits for the router, which takes those that come together at once.
pub const AT_ONCE: usize = 64;
const LOAD_PATIENCE: Duration = Duration::from_secs(10);

pub struct Plan<'a> {
    live: &'a Live,
    writes: Vec<Step<'a>>,
    deletions: Vec<(&'static Class, ObjectName)>,
}

struct Step<'a> {
    object: &'a Object,
    stored: Option<&'a Value>,
    /// It is a package whose build failed.
    builds_again: bool,
}

impl<'a> Plan<'a> {
    /// With `retries`, failed builds are among the changes.
    pub fn new(
        objects: impl IntoIterator<Item = &'a Object>,
        live: &'a Live,
        retries: bool,
    ) -> Self {
        let step = |object: &'a Object| {
            let stored = live.get(object.class, &object.name());
            let has_failed = |package: Package| {
                !package.spec.source.is_empty() && package.build_status() == BuildStatus::Failed
            };
            let package = stored.filter(|_| retries && object.class.is::<Package>());
            let package = package.and_then(|stored| Package::from_value(stored.clone()).ok());
            Step { object, stored, builds_again: package.is_some_and(has_failed) }
        };
        let is_changed =
            |step: &Step| step.stored.is_none_or(|stored| differs(step.object, stored));
        let (mut writes, same): (Vec<_>, Vec<_>) =
            objects.into_iter().map(step).partition(is_changed);
        let packages = writes.iter().filter(|step| step.object.class.is::<Package>());
        let packages: HashSet<_> = packages.map(|step| step.object.name()).collect();
        let follows = |object| package_of(object).is_some_and(|name| packages.contains(&name));
        writes.extend(same.into_iter().filter(|step| step.builds_again || follows(step.object)));
        Self { live, writes, deletions: Vec::new() }
    }

    pub fn delete(&mut self, objects: impl IntoIterator<Item = (&'static Class, ObjectName)>) {
        self.deletions.extend(objects);
        let environments: HashSet<_> = self.doomed(Class::of::<Environment>()).collect();
        let packages: HashSet<_> = self.doomed(Class::of::<Package>()).collect();
        for (name, function) in self.bystanders(Class::of::<Function>()) {
            let spec = &function["spec"];
            for (noun, doomed, reference) in [
                ("environment", &environments, &spec["environment"]),
                ("package", &packages, &spec["package"]["packageref"]),
            ] {
                let used = reference["name"].as_str().unwrap_or_default();
                if doomed.contains(&ObjectName::new(&name.namespace, used)) {
                    output::warn(format_args!(
                        "function '{}' stays, and uses {noun} '{used}'",
                        name.name
                    ));
                }
            }
        }
    }

    /// The stored objects of a kind that the plan neither writes nor deletes.
    pub fn bystanders(&self, class: &Class) -> impl Iterator<Item = (&'a ObjectName, &'a Value)> {
        let touched: HashSet<_> =
            self.steps(class).map(|step| step.object.name()).chain(self.doomed(class)).collect();
        let own = self
            .live
            .all()
            .filter(move |(of, name, _)| of.kind == class.kind && !touched.contains(name));
        own.map(|(_, name, stored)| (name, stored))
    }

    /// Has the server judge each write. Those that it refuses leave the plan, and are returned.
    pub async fn check(
        &mut self,
        client: &Client,
        parcels: &StagedArchives,
        report: &mut Report,
    ) -> Result<Vec<String>> {
        let checking = stream::iter(std::mem::take(&mut self.writes)).map(async |step| {
            let (kind, mut json) = (step.object.class.kind, step.object.json.clone());
            parcels.stand_in(kind, &mut json);
            let write = if step.stored.is_some() { Write::Update } else { Write::Create };
            (client.write_json(kind, write, &json, true).await, step)
        });
        let (mut checked, mut refusals) = (checking.buffered(AT_ONCE), Vec::new());
        while let Some((outcome, step)) = checked.next().await {
            match outcome {
                Ok(Written { warnings, .. }) => {
                    for (field, message) in warnings.iter().filter_map(|text| text.split_once(": "))
                    {
                        report.remark(step.object, &Problem::new(field, message));
                    }
                    self.writes.push(step);
                }
                Err(Error::Api(mut refusal)) if refusal.code < 500 => {
                    if refusal.problems.is_empty() {
                        refusal.problems.push(Problem::new("", refusal.message));
                    }
                    refusals
                        .extend(refusal.problems.iter().map(|problem| step.object.tell(problem)));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(refusals)
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.deletions.is_empty()
    }

    /// Says what [`Self::carry_out`] would do.
    pub fn describe(&self) {
        for class in &CLASSES {
            announce_writes(class, "would be ", self.steps(class).collect());
        }
        for class in CLASSES.iter().rev() {
            announce(class, "would be deleted", self.doomed(class));
        }
        if self.is_empty() {
            say("Everything up to date.");
        }
        say("(dry run - no changes made)");
    }

    fn steps(&self, class: &Class) -> impl Iterator<Item = &Step<'a>> {
        self.writes.iter().filter(move |step| step.object.class.kind == class.kind)
    }

    fn doomed(&self, class: &Class) -> impl Iterator<Item = ObjectName> {
        let own = self.deletions.iter().filter(move |(of, _)| of.kind == class.kind);
        own.map(|(_, name)| name.clone())
    }

    /// Deletions come last, so that a route that is renamed never stops answering.
    pub async fn carry_out(&self, session: &Session, parcels: &StagedArchives) -> Result<()> {
        let client = &session.client;
        for step in self.steps(Class::of::<Environment>()) {
            let (image, mut steps) =
                (&step.object.json["spec"]["runtime"]["image"], Steps::default());
            client.install(image.as_str().unwrap_or_default(), |step| steps.show(step)).await?;
        }
        self.secure_last_builds(client).await;
        parcels.upload(session).await?;
        let mut packages = HashMap::new();
        for class in &CLASSES {
            let write = async |step: &&Step| self.write(client, step, &packages).await;
            let (done, outcome) = each(self.steps(class), write).await;
            announce_writes(class, "", done.iter().map(|(step, _)| *step).collect());
            outcome?;
            if class.is::<Package>() {
                packages =
                    done.into_iter().map(|(step, version)| (step.object.name(), version)).collect();
            }
        }
        for class in CLASSES.iter().rev() {
            let delete =
                async |name: &ObjectName| match client.delete_of(class.kind, name, false).await {
                    Err(error) if error.has_reason("NotFound") => Ok(()),
                    outcome => {
                        outcome.with_context(|| format!("cannot delete {} {name}", class.kind.word))
                    }
                };
            let (done, outcome) = each(self.doomed(class), delete).await;
            announce(class, "deleted", done.into_iter().map(|(name, ())| name));
            outcome?;
        }
        Ok(())
    }

    /// While a package builds, its functions serve their last good revisions. One that has never been
    /// called has none yet, and gets it by being loaded.
    async fn secure_last_builds(&self, client: &Client) {
        let built = |step: &&Step| {
            let status = step.stored.and_then(|stored| stored["status"]["buildstatus"].as_str());
            matches!(status, Some("succeeded" | "none"))
                && !step.object.json["spec"]["source"].is_null()
        };
        let packages: HashSet<_> = self
            .steps(Class::of::<Package>())
            .filter(built)
            .map(|step| step.object.name())
            .collect();
        let unloaded = self.steps(Class::of::<Function>()).filter(|step| {
            step.stored.is_some_and(|stored| stored["status"]["lastGood"].is_null())
                && package_of(step.object).is_some_and(|package| packages.contains(&package))
        });
        // Code that does not load may be what is being replaced.
        let load = async |step: &Step| {
            drop(tokio::time::timeout(LOAD_PATIENCE, client.load(&step.object.name())).await)
        };
        stream::iter(unloaded).for_each_concurrent(AT_ONCE, load).await;
    }

    /// Returns the object's new version. `packages` has those of the packages that were written.
    async fn write(
        &self,
        client: &Client,
        step: &Step<'_>,
        packages: &HashMap<ObjectName, String>,
    ) -> Result<String> {
        let (kind, name) = (step.object.class.kind, step.object.name());
        let marker = package_of(step.object).and_then(|package| {
            let untouched = self.live.get(Class::of::<Package>(), &package);
            let untouched = untouched.filter(|_| step.stored.is_none());
            let untouched = untouched.and_then(|it| it["metadata"]["resourceVersion"].as_str());
            packages.get(&package).map(String::as_str).or(untouched)
        });
        let writing = async {
            let (mut stored, mut conflicts) = (step.stored.cloned(), 0);
            let written = loop {
                let mut json = merged(step.object, stored.as_ref());
                if let Some(version) = marker {
                    json["spec"]["package"]["packageref"]["resourceversion"] = version.into();
                }
                let write = if stored.is_some() { Write::Update } else { Write::Create };
                match client.write_json(kind, write, &json, false).await {
                    Err(error) if error.has_reason("Conflict") && conflicts < MOST_CONFLICTS => {
                        (stored, conflicts) =
                            (Some(client.get_of(kind, &name).await?), conflicts + 1);
                    }
                    outcome => break outcome?,
                }
            };
            if step.builds_again && step.object.json["spec"]["deployment"].is_null() {
                client.rebuild(&name, false).await?;
            }
            Ok::<_, Error>(written.metadata.resource_version)
        };
        writing.await.with_context(|| format!("cannot write {} {name}", kind.noun))
    }
}

/// Of a function.
fn package_of(object: &Object) -> Option<ObjectName> {
    let name = object.json["spec"]["package"]["packageref"]["name"].as_str()?;
    object.class.is::<Function>().then(|| ObjectName::new(&object.name().namespace, name))
}

/// Starts no more after a failure. Returns those that succeeded, and the first failure.
async fn each<I, T>(
    items: impl Iterator<Item = I>,
    work: impl AsyncFn(&I) -> Result<T>,
) -> (Vec<(I, T)>, Result<()>) {
    let (has_failed, mut done, mut outcome) = (Cell::new(false), Vec::new(), Ok(()));
    let items = stream::iter(items.take_while(|_| !has_failed.get()));
    let mut results = items.map(async |item| (work(&item).await, item)).buffer_unordered(AT_ONCE);
    while let Some((result, item)) = results.next().await {
        match result {
            Ok(value) => done.push((item, value)),
            Err(error) if !has_failed.replace(true) => outcome = Err(error),
            Err(_) => {}
        }
    }
    (done, outcome)
}

fn announce_writes(class: &Class, mood: &str, steps: Vec<&Step<'_>>) {
    for (verb, existed) in [("created", false), ("updated", true)] {
        let names = steps.iter().filter(|step| step.stored.is_some() == existed);
        announce(class, &format!("{mood}{verb}"), names.map(|step| step.object.name()));
    }
}

fn announce(class: &Class, verb: &str, names: impl Iterator<Item = ObjectName>) {
    let mut names: Vec<_> = names.map(|name| name.name).collect();
    names.sort();
    if !names.is_empty() {
        say(format_args!(
            "{} {verb}: {}",
            output::count(names.len(), class.kind.word),
            names.join(", ")
        ));
    }
}
