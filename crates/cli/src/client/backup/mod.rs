//! `fissile export` and `fissile import`: an install's resources, archives, volumes and queue as one file.

mod bundle;
mod history;
mod queue;
mod volumes;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use bundle::LastGood;
use fissile_model::token::Role;
use fissile_model::{
    BuildStatus, CanaryConfig, Environment, Function, FunctionAlias, ObjectName, Package, Resource,
    Secret, annotation,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use history::History;
use serde_json::{Value, json};

use super::manifest::{Class, Object, Report, for_each_archive, named_configuration};
use super::reconcile::{AT_ONCE, Live, Plan, StagedArchives};
use super::spec::Folder;
use super::{GlobalOptions, Session};
use crate::output::{self, count, say};
use crate::values::pair;

#[derive(clap::Args)]
pub struct Export {
    /// The file to write. It holds secrets, so only you can read it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Every namespace, as without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Leave secrets out
    #[arg(long)]
    no_secrets: bool,
    /// Leave the content of volumes out
    #[arg(long)]
    no_volumes: bool,
    /// Leave queued calls and dead letters out
    #[arg(long)]
    no_queue: bool,
    /// Leave functions' earlier revisions out
    #[arg(long)]
    no_history: bool,
}

impl Export {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let only = global.given_namespace().filter(|_| !self.all_namespaces).map(String::from);
        let session = Session::open(global).await?;
        let (info, live) = (session.client.info().await?, Live::fetch(&session.client).await?);
        if let Some(token) = &info.token {
            ensure!(
                token.role == Role::Deploy,
                "token '{}' may not read secrets and code, and so cannot export",
                token.name
            );
            ensure!(
                only.as_ref().is_none_or(|it| token.covers(it)),
                "token '{}' is not for that namespace",
                token.name
            );
        }
        let wanted = live.all().filter(|(class, name, _)| {
            only.as_ref().is_none_or(|only| name.namespace == *only)
                && !(self.no_secrets && class.is::<Secret>())
        });
        let mut objects: Vec<_> =
            wanted.filter_map(|(class, _, stored)| portable(class, stored)).collect();
        for namespace in &info.refused_namespaces {
            output::warn(format_args!(
                "namespace '{namespace}' is refused, so the export has nothing of it"
            ));
        }
        let last_good: Vec<_> =
            objects.iter().filter_map(|object| last_good(&live, object, info.kubernetes)).collect();
        let mut histories = Vec::from_iter(
            objects.iter().filter_map(|it| History::of(&live, it, !self.no_history)),
        );
        if info.kubernetes {
            // A cluster's namespaces hold those of other applications too.
            let mut named = named_configuration(&objects);
            named.extend(named_configuration(&Vec::from_iter(
                histories.iter().flat_map(History::as_objects),
            )));
            for LastGood { function, revision, .. } in &last_good {
                let (secrets, maps) = revision.configuration();
                named.extend(
                    secrets
                        .into_iter()
                        .chain(maps)
                        .map(|it| ObjectName::new(&function.namespace, it)),
                );
            }
            objects.retain(|object| {
                !object.class.is_configuration() || named.contains(&object.name())
            });
        }
        let volumes = match self.no_volumes {
            true => Vec::new(),
            false => volumes::to_save(&session, only.as_deref(), &objects).await?,
        };
        let namespaces = match (&only, &info.token) {
            _ if self.no_queue => Vec::new(),
            (None, Some(token)) => token.namespaces.iter().map(|it| Some(&**it)).collect(),
            _ => vec![only.as_deref()],
        };
        let file = tempfile::tempfile()?;
        let queued = queue::save(&session.client, &namespaces, &file).await?;
        let queue = (queued > 0)
            .then(|| bundle::Queue { file, functions: uids_of_functions(&live).collect() });
        if let Some(namespace) = only {
            ensure!(
                !objects.is_empty() || !volumes.is_empty() || queued > 0,
                "namespace '{namespace}' has nothing to export"
            );
        }
        let mut ids: BTreeSet<_> =
            last_good.iter().filter_map(|it| it.revision.storage_id().map(String::from)).collect();
        for object in &mut objects {
            for_each_archive(object.class.kind, &mut object.json, |_, archive| {
                ids.extend(archive.storage_id().map(String::from));
                None
            });
        }
        let mut past = BTreeSet::from_iter(histories.iter().flat_map(History::archives));
        let stored = if ids.is_empty() && past.is_empty() {
            Vec::new()
        } else {
            session.client.archives().await?
        };
        let stored = HashSet::<String>::from_iter(stored);
        let [lost, forgotten] = [&mut ids, &mut past]
            .map(|ids| Vec::from_iter(ids.extract_if(.., |id| !stored.contains(id))));
        if !forgotten.is_empty() {
            output::warn(format_args!(
                "earlier revisions whose archives the server has lost are left out: {}",
                forgotten.join(", ")
            ));
            histories.iter_mut().for_each(|history| history.forget(&forgotten));
        }
        ids.extend(past);
        // An earlier export may hold the only copy of what was lost.
        let path =
            if lost.is_empty() { self.output } else { self.output.with_added_extension("partial") };
        bundle::write(
            &path,
            &objects,
            (last_good, histories),
            (&ids, &volumes),
            queue,
            &session.client,
        )
        .await?;
        ensure!(
            lost.is_empty(),
            "the server has lost archives that packages name, and `fissile check` lists those. All else is in {}. Lost: {}",
            path.display(),
            lost.join(", ")
        );
        let (objects, archives) = (count(objects.len(), "object"), count(ids.len(), "archive"));
        let all = match volumes.len() {
            0 => format!("{objects} and {archives}"),
            number => format!("{objects}, {archives} and {}", count(number, "volume")),
        };
        say(format_args!("Exported {all} to {}", path.display()));
        if queued > 0 {
            say(format_args!(
                "It has {} too, with those that are dead letters",
                count(queued, "queued call")
            ));
        }
        Ok(())
    }
}

fn uids_of_functions(live: &Live) -> impl Iterator<Item = String> {
    let functions = live.all().filter(|(class, ..)| class.is::<Function>());
    functions.filter_map(|(.., stored)| stored["metadata"]["uid"].as_str().map(String::from))
}

/// Of a function whose spec is not known to load.
fn last_good(live: &Live, object: &Object, kubernetes: bool) -> Option<LastGood> {
    let stored =
        live.get(object.class, &object.name()).filter(|_| object.class.is::<Function>())?;
    let Function { metadata, status, .. } = Function::from_value(stored.clone()).ok()?;
    let is_loaded = status.observed_generation == metadata.generation
        && status.conditions.get(Function::LOADED).is_some_and(|it| it.status == "True");
    let revision = *status.last_good.filter(|_| !is_loaded)?;
    Some(LastGood { function: object.name(), kubernetes, revision })
}

/// An import keeps no status, so an ended canary would start again, and stays behind.
fn portable(class: &'static Class, stored: &Value) -> Option<Object> {
    let mut object = Object::new(class, stored.clone());
    if class.is::<FunctionAlias>()
        && let Ok(mut alias) = FunctionAlias::from_value(stored.clone())
        && alias
            .status
            .conditions
            .get(FunctionAlias::RESOLVED)
            .is_some_and(|it| it.status == "False")
        && !alias.status.resolved_version.is_empty()
    {
        alias.stay();
        output::warn(format_args!(
            "alias {} could not move, so it is saved with the version that it serves, {}",
            object.name(),
            alias.spec.version
        ));
        object.json["spec"] = json!(alias.spec);
    }
    if class.is::<Package>()
        && let Ok(package) = Package::from_value(stored.clone())
        && !package.spec.deployment.is_empty()
        && !matches!(package.build_status(), BuildStatus::Succeeded | BuildStatus::None)
    {
        output::warn(format_args!(
            "the newest source of package {} is not built, so an import serves the build before it, unless it has --rebuild",
            object.name()
        ));
    }
    let has_ended = class.is::<CanaryConfig>()
        && CanaryConfig::from_value(stored.clone())
            .is_ok_and(|it| it.state() != CanaryConfig::PENDING);
    let is_the_installs = class.is::<Secret>() && Secret::is_reserved(&object.name().name);
    (!has_ended && !is_the_installs).then_some(object)
}

#[derive(clap::Args)]
pub struct Import {
    /// What `fissile export` wrote
    file: PathBuf,
    /// Replace objects that exist and differ
    #[arg(long)]
    overwrite: bool,
    /// Build each source again, as another kind of machine or runtime needs
    #[arg(long)]
    rebuild: bool,
    /// Give the environments that have one image another; repeatable
    #[arg(long, value_name = "OLD=NEW", value_parser = pair)]
    image: Vec<(String, String)>,
    /// Put everything into this namespace
    #[arg(long, value_name = "NAMESPACE")]
    into: Option<String>,
    /// Import the rest if the server refuses some objects
    #[arg(long)]
    skip_refused: bool,
    /// Leave queued calls and dead letters out
    #[arg(long)]
    no_queue: bool,
    /// Queue the file's calls even in the install that they came from, which may have made them since
    #[arg(long, conflicts_with = "no_queue")]
    requeue: bool,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
    /// Follow the builds and load the functions, and fail if one does
    #[arg(long)]
    wait: bool,
}

impl Import {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let (parcels, mut report) = (StagedArchives::new()?, Report::default());
        let bundle::Contents { mut objects, last_good, histories, volumes, queue } =
            bundle::read(&self.file, &parcels)?;
        ensure!(
            global.given_namespace().is_none() || global.given_namespace() == self.into.as_deref(),
            "objects keep their namespaces; give --into, and not --namespace, to move them"
        );
        self.adapt(&mut objects, &mut report);
        let session = Session::open(global).await?;
        let (live, mut seen) = (Live::fetch(&session.client).await?, HashSet::new());
        for object in &objects {
            if !seen.insert((object.class.kind.name, object.name())) {
                report.refuse(
                    object,
                    "",
                    "would be there twice: export and import one namespace at a time",
                );
            } else if !self.overwrite && live.contradicts(object) {
                report.refuse(object, "", "already exists, and differs; --overwrite replaces it");
            }
        }
        let mut plan = Plan::new(&objects, &live, false);
        for refusal in plan.check(&session.client, &parcels, &mut report).await? {
            match self.skip_refused {
                true => report.warn(format_args!("skipped {refusal}")),
                false => report.error(refusal),
            }
        }
        report.conclude().map_err(|error| {
            anyhow!("{error}\nNothing was imported. See `fissile import --help`.")
        })?;
        // Before the functions, whose first instances would make them empty.
        let mut has_restored =
            volumes::restore(&session, volumes, self.into.as_deref(), self.dry_run).await?;
        let mut restored = Vec::new();
        if self.dry_run {
            plan.describe();
        } else {
            plan.carry_out(&session, &parcels).await?;
            for last_good in last_good {
                restored.extend(self.restore(&session, last_good).await?);
            }
            let restore = |history: History| history.restore(&session, self.into.as_deref());
            stream::iter(histories)
                .map(restore)
                .buffer_unordered(AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        // After the functions, since a call of one that is missing becomes a dead letter.
        if let Some(bundle::Queue { file, functions }) = queue.filter(|_| !self.no_queue) {
            let functions = HashSet::<String>::from_iter(functions);
            let may_repeat =
                !self.requeue && uids_of_functions(&live).any(|uid| functions.contains(&uid));
            let restore =
                queue::Restore { into: self.into.as_deref(), may_repeat, dry_run: self.dry_run };
            has_restored |= restore.run(&session.client, file).await?;
        }
        if self.dry_run {
            return Ok(());
        }
        if plan.is_empty() && !has_restored {
            say("Everything up to date.");
        }
        if self.wait { plan.await_outcome(&session, &objects, &restored).await } else { Ok(()) }
    }

    /// Returns the function, unless it was skipped.
    async fn restore(&self, session: &Session, last_good: LastGood) -> Result<Option<ObjectName>> {
        let (LastGood { mut function, kubernetes, mut revision }, client) =
            (last_good, &session.client);
        function.namespace = self.into.clone().unwrap_or(function.namespace);
        let stored: Function = match client.get(&function).await {
            Err(error) if error.has_reason("NotFound") => return Ok(None),
            outcome => outcome?,
        };
        let (pods, runtime) = (client.info().await?.kubernetes, revision.runtime());
        // A pod's shape has its environment's uid, which is new.
        if pods
            || kubernetes
            || self.image.iter().any(|(old, _)| runtime.is_some_and(|it| it.image == *old))
        {
            let environment = match runtime {
                Some(it) => Some(client.get(&stored.metadata.sibling(&it.environment)).await?),
                None => None,
            };
            revision = revision.moved(&stored, environment.as_ref(), pods);
        }
        if stored.status.last_good.as_deref() != Some(&revision) {
            client.restore(&function, &revision).await?;
            say(format_args!("Function '{}' has its last good revision again", function.name));
        }
        Ok(Some(function))
    }

    fn adapt(&self, objects: &mut [Object], report: &mut Report) {
        let mut unused: BTreeSet<_> = self.image.iter().map(|(old, _)| old).collect();
        for object in objects {
            if let Some(namespace) = &self.into {
                // Else the spec folder that it came from would take the copy for a leftover.
                if Folder::owner(&object.json).is_some() && object.name().namespace != *namespace {
                    object.annotate(annotation::SPEC_SCOPE, "namespace");
                }
                object.settle(namespace, true);
            }
            let package =
                object.typed::<Package>().filter(|it| self.rebuild && !it.spec.source.is_empty());
            if let Some(version) = package.as_ref().and_then(Package::version) {
                report.warn(format_args!("version '{version}' keeps the code that was built for it; publish its function again for a new build"));
            } else if let Some(spec) = object.json.get_mut("spec").and_then(Value::as_object_mut)
                && package.is_some()
            {
                spec.remove("deployment");
            }
            for pointer in ["/spec/runtime/image", "/spec/builder/image"] {
                if let Some(image) =
                    object.json.pointer_mut(pointer).filter(|_| object.class.is::<Environment>())
                    && let Some((old, new)) = self.image.iter().find(|(old, _)| image == old)
                {
                    unused.remove(old);
                    *image = new.as_str().into();
                }
            }
        }
        unused.iter().for_each(|old| {
            report.error(format_args!("--image: no environment in the file has the image '{old}'"))
        });
    }
}
