//! Resolves aliases, and publishes, collects and adopts versions.

use std::collections::HashMap;
use std::time::Duration;

use fissile_control::api::{Api, Resolution};
use fissile_model::{
    Environment, Function, FunctionAlias, FunctionVersion, ObjectMeta, ObjectName, Package,
    Resource, callee,
};
use fissile_reconcile::{Change, Dependents, Input, Mirror, Requeue, Watches, WorkQueue, status};
use fissile_store::{Error, Record};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

const FUNCTIONS: &str = Function::KIND.plural;
const PACKAGES: &str = Package::KIND.plural;
const VERSIONS: &str = FunctionVersion::KIND.plural;
const ALIASES: &str = FunctionAlias::KIND.plural;
const ENVIRONMENTS: &str = Environment::KIND.plural;
/// An update writes the package and then the function, and is to make one version.
const SETTLING: Duration = Duration::from_millis(400);
/// Between tries of an alias whose version does not load, and looks at versions that were in use.
const REVIEW: Duration = Duration::from_secs(30);
/// Each may wait for instances.
const ALIASES_AT_ONCE: usize = 16;

/// What is kept of an object of any of the kinds.
#[derive(PartialEq)]
struct Entry {
    /// A hash of all that matters of it.
    state: Input,
    /// A version's or an alias's function, or the package of a function with `versioning`.
    refers_to: Option<String>,
}

#[derive(Default)]
struct State {
    mirrors: HashMap<&'static str, Mirror<Entry>>,
    /// Versions and aliases by their functions, and functions with `versioning` by their packages.
    dependents: HashMap<&'static str, Dependents>,
    changed: HashMap<ObjectName, Instant>,
}

struct Controller {
    api: Api,
    state: Mutex<State>,
    functions: WorkQueue<ObjectName>,
    versions: WorkQueue<ObjectName>,
    aliases: WorkQueue<ObjectName>,
}

fn read(record: &Record) -> Option<Entry> {
    let object = record.to_value().ok()?;
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let of_versioned =
        spec["versioning"].as_object().map(|_| &spec["package"]["packageref"]["name"]);
    let parts =
        ["uid", "generation", "annotations", "labels", "ownerReferences"].map(|it| &metadata[it]);
    Some(Entry {
        state: Input::of(json!([parts, object["status"]["buildstatus"]]).to_string()),
        refers_to: of_versioned
            .map(|it| it.as_str().unwrap_or_default())
            .or(spec["functionName"].as_str())
            .map(String::from),
    })
}

/// Never returns.
pub async fn run(api: Api) {
    let collections = [ENVIRONMENTS, PACKAGES, FUNCTIONS, VERSIONS, ALIASES];
    let watches = Watches::default().require(api.store.clone(), &collections);
    let (state, functions, versions, aliases) = Default::default();
    let own = &Controller { api, state, functions, versions, aliases };
    tokio::join!(
        watches
            .run(|batch| batch.into_iter().for_each(|(plural, change)| own.note(plural, change))),
        own.functions.run(
            "keep the versions of",
            1,
            |name| async move { own.maintain(&name).await }
        ),
        own.versions.run("adopt version", 1, |name| async move { own.adopt_version(&name).await }),
        own.aliases
            .run("resolve alias", ALIASES_AT_ONCE, |name| async move { own.resolve(&name).await }),
    );
}

impl Controller {
    fn note(&self, plural: &'static str, change: Change) {
        let State { mirrors, dependents, changed } = &mut *self.state.lock();
        for name in mirrors.entry(plural).or_default().update(change, read) {
            let other = mirrors[plural].get(&name).and_then(|it| it.refers_to.as_deref());
            let other = other.map(|it| ObjectName::new(&name.namespace, it));
            dependents.entry(plural).or_default().set(&name, other.as_ref().map(Input::of));
            let on = |of, name: &ObjectName| {
                Vec::from_iter(
                    dependents.get(of).into_iter().flat_map(|it| it.on(Input::of(name))).cloned(),
                )
            };
            let functions = match plural {
                ENVIRONMENTS => {
                    let all = ObjectName::new(&name.namespace, "");
                    let aliases =
                        mirrors.get(ALIASES).into_iter().flat_map(|it| it.starting_with(&all));
                    self.aliases.extend(aliases.map(|(alias, _)| alias.clone()));
                    Vec::new()
                }
                PACKAGES => on(FUNCTIONS, &name),
                FUNCTIONS => {
                    let (versions, aliases) = (on(VERSIONS, &name), on(ALIASES, &name));
                    let matters = other.is_some() || !versions.is_empty() || !aliases.is_empty();
                    self.aliases.extend(aliases);
                    Vec::from_iter(matters.then_some(name))
                }
                VERSIONS => {
                    let function = callee::of_version(&name).function();
                    self.aliases.extend(on(ALIASES, &function));
                    self.versions.push(name);
                    vec![function]
                }
                _ => {
                    self.aliases.push(name);
                    Vec::from_iter(other)
                }
            };
            if [PACKAGES, FUNCTIONS].contains(&plural) {
                changed.extend(functions.iter().map(|function| (function.clone(), Instant::now())));
            }
            self.functions.extend(functions);
        }
    }

    async fn maintain(&self, name: &ObjectName) -> Result<Requeue, Error> {
        let is_settled = |since: &Instant| since.elapsed() >= SETTLING;
        if let std::collections::hash_map::Entry::Occupied(since) =
            self.state.lock().changed.entry(name.clone())
        {
            match is_settled(since.get()) {
                true => since.remove(),
                false => return Ok(Requeue::After(SETTLING.saturating_sub(since.get().elapsed()))),
            };
        }
        self.api.delete_orphans(name, false).await?;
        let Some(function) = self.api.find::<Function>(name).await? else {
            return Ok(Requeue::Never);
        };
        let versioning = function.spec.versioning.as_ref();
        if versioning.is_some_and(|it| it.is_automatic()) {
            self.api.publish_if_changed(&function).await?;
        }
        let collected =
            self.api.collect_versions(name, versioning.map(|it| it.retained()), true).await?;
        Ok(if collected.skipped > 0 { Requeue::After(REVIEW) } else { Requeue::Never })
    }

    async fn adopt_version(&self, name: &ObjectName) -> Result<Requeue, Error> {
        let Some(version) = self.api.find::<FunctionVersion>(name).await? else {
            return Ok(self.api.delete_stray_package(name).await.map(|()| Requeue::Never)?);
        };
        if let Some(package) = self.api.find::<Package>(&FunctionVersion::package_of(name)).await?
            && package.version() == Some(&name.name)
        {
            self.edit(&package, |it| it.set_owner(FunctionVersion::KIND, &version.metadata))
                .await?;
        }
        self.adopt(&version, &version.function()).await
    }

    /// One from a backup or from `kubectl` has no owner, and may have come before its function.
    async fn adopt<R: Resource>(
        &self,
        object: &R,
        function: &ObjectName,
    ) -> Result<Requeue, Error> {
        let Some(Function { metadata: owner, .. }) = self.api.find(function).await? else {
            return Ok(Requeue::After(REVIEW));
        };
        let edit = |metadata: &mut ObjectMeta| {
            metadata.labels.insert(FunctionVersion::FUNCTION_NAME.into(), owner.name.clone());
            if metadata.owner(Function::KIND).is_none() {
                metadata.set_owner(Function::KIND, &owner);
            }
        };
        self.edit(object, edit).await.map(|()| Requeue::Never)
    }

    /// The rest stays as it was written.
    async fn edit<R: Resource>(
        &self,
        object: &R,
        edit: impl FnOnce(&mut ObjectMeta),
    ) -> Result<(), Error> {
        let (store, mut metadata) = (&self.api.store, object.metadata().clone());
        edit(&mut metadata);
        if metadata == *object.metadata() {
            return Ok(());
        }
        let mut stored =
            store.get(R::KIND.plural, &metadata.namespace, &metadata.name).await?.to_value()?;
        stored["metadata"] = json!(metadata);
        status::unless_gone(store.update(R::KIND.plural, stored).await)
    }

    async fn resolve(&self, name: &ObjectName) -> Result<Requeue, Error> {
        let resolution = match self.api.resolve(name).await.map_err(Error::from) {
            Err(Error::NotFound) => return Ok(Requeue::Never),
            outcome => outcome?,
        };
        if let Some(alias) = self.api.find::<FunctionAlias>(name).await? {
            self.adopt(&alias, &alias.function()).await?;
        }
        Ok(match resolution {
            Resolution::Failed("LoadFailed", _) => Requeue::After(REVIEW),
            _ => Requeue::Never,
        })
    }
}
