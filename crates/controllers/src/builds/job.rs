//! Takes one package from its spec to its status, building it if need be. Each write is one from
//! which another job can go on, so a job may be dropped at any moment.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fissile_fetcher::Uploads;
use fissile_fetcher::build::{self, Job, Output};
use fissile_model::{
    Archive, BuildRecord, BuildStatus, Environment, LITERAL_LIMIT, ObjectName, Package,
    PackageStatus, Recipe,
};
use fissile_store::{Error, Record};
use futures_util::TryStreamExt;

use super::log::BuildLog;
use super::record::{self, PackageWriter, set_state};
use super::{Builds, Need};

/// Of a builder that goes away, as when its pod is evicted.
const ATTEMPTS: usize = 3;

/// A build's log, which can be followed until this is dropped.
struct Live<'a> {
    builds: &'a Builds,
    name: &'a ObjectName,
    log: Arc<BuildLog>,
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        let mut logs = self.builds.logs.lock();
        if logs.get(self.name).is_some_and(|log| Arc::ptr_eq(log, &self.log)) {
            logs.remove(self.name);
        }
        self.builds.news.send_replace(());
    }
}

impl Builds {
    pub(super) async fn settle(&self, name: &ObjectName) -> Result<(), Error> {
        let (package, environment) = self.read(name).await?;
        let (writer, recipe) = (
            PackageWriter { store: &*self.store, package: &package },
            self.recipe(&package, environment.as_ref()),
        );
        let recipe = match self.need(&package, recipe.clone()) {
            Need::Nothing => return Ok(()),
            Need::Status => {
                let _turn = self.readers.acquire().await;
                return writer
                    .status(|now, status| *status = record::as_it_stands(now, &recipe))
                    .await;
            }
            Need::Build(recipe) => recipe.map(|recipe| *recipe),
        };
        let changed = match self.earlier_output(&package, &recipe).await {
            Some(output) => self.publish(&writer, &output).await?,
            None => {
                let live = Live { builds: self, name, log: Arc::new(BuildLog::new()) };
                self.logs.lock().insert(name.clone(), live.log.clone());
                self.news.send_replace(());
                self.build(&writer, recipe, environment.as_ref(), &live.log).await?
            }
        };
        match changed {
            Some(changed) => writer.mark_functions(&changed).await,
            None => Ok(()),
        }
    }

    /// What the last build gave, if it had this source, builder and command, and is still there.
    pub(super) async fn earlier_output(
        &self,
        package: &Package,
        recipe: &Result<Recipe, String>,
    ) -> Option<Archive> {
        let (spec, record) = (&package.spec, &package.status.build);
        let is_same = record.inputs == package.build_inputs()
            && record.builder == record::builder_digest(recipe)
            // A URL without a checksum may give something else each time.
            && spec.source.digest().is_some()
            && !record.output.is_empty()
            && !self.lacks_a_seal(package);
        let is_in_spec = spec.deployment.identity() == record.output;
        let output =
            if is_in_spec { spec.deployment.clone() } else { Archive::stored(&record.output) };
        match output.storage_id().filter(|_| is_same) {
            Some(id) => self.storage.size(id).await.ok().map(|_| output),
            None => is_same.then_some(output),
        }
    }

    async fn build(
        &self,
        writer: &PackageWriter<'_>,
        recipe: Result<Recipe, String>,
        environment: Option<&Environment>,
        log: &BuildLog,
    ) -> Result<Option<Record>, Error> {
        let (package, builder) = (writer.package, record::builder_digest(&recipe));
        let began = std::time::Instant::now();
        let enter = async |state, cause: &str| {
            let edit = |now: &Package, status: &mut PackageStatus| {
                let (inputs, deployment) = (now.build_inputs(), now.spec.deployment.identity());
                let builder = builder.clone();
                status.build =
                    BuildRecord { inputs, builder, deployment, ..BuildRecord::default() };
                status.buildlog = log.text();
                status.buildlog.extend((!cause.is_empty()).then(|| format!("{cause}\n")));
                set_state(status, state, cause, now.metadata.generation);
            };
            writer.status(edit).await
        };
        let recipe = match recipe {
            Ok(recipe) => recipe,
            Err(cause) => {
                self.count(false, began);
                return enter(BuildStatus::Failed, &cause).await.map(|()| None);
            }
        };
        let turn = match self.turns.try_acquire() {
            Ok(turn) => Ok(turn),
            Err(_) => {
                log.write("Waiting for other builds to end");
                enter(BuildStatus::Pending, "").await?;
                self.turns.acquire().await
            }
        };
        enter(BuildStatus::Running, "").await?;
        let limit = environment.and_then(|found| package.build_timeout(found));
        let limit = limit.unwrap_or(self.time_limit);
        let outcome = tokio::time::timeout(limit, self.produce(package, &recipe, log)).await;
        drop(turn);
        self.count(matches!(outcome, Ok(Ok(_))), began);
        let (output, _upload) = match outcome.unwrap_or_else(|_| Err(late(limit))) {
            Ok(produced) => produced,
            Err(error) => {
                return enter(BuildStatus::Failed, &error.to_string()).await.map(|()| None);
            }
        };
        let (digest, text) = (output.identity(), log.text());
        let note = |_: &Package, status: &mut PackageStatus| {
            (status.build.output, status.buildlog) = (digest.clone(), text.clone());
            status.build.seal = self.trust.seal(package, &digest);
        };
        writer.status(note).await?;
        self.publish(writer, &output).await
    }

    /// The output cannot be collected while the upload that comes with it is held.
    async fn produce(
        &self,
        package: &Package,
        recipe: &Recipe,
        log: &BuildLog,
    ) -> Result<(Archive, fissile_control::storage::Upload<'_>), build::Error> {
        let job = Job {
            name: package.metadata.name.clone(),
            source: package.spec.source.clone(),
            stored_at: None,
            command: recipe.command.clone(),
            keep_archive: recipe.keep_archive,
        };
        let (namespace, mut attempts) = (&package.metadata.namespace, 0);
        loop {
            attempts += 1;
            let attempt = async {
                let write = |line: &str| log.write(line);
                let output = self.platform.build(namespace, &recipe.builder, &job, &write).await?;
                let upload = self.storage.begin_upload();
                Ok((self.keep(namespace, output).await?, upload))
            };
            match attempt.await {
                Err(error @ build::Error::Interrupted(_)) if attempts < ATTEMPTS => {
                    log.write(&format!("Starting again, because {error}"));
                }
                outcome => return outcome,
            }
        }
    }

    async fn keep(
        &self,
        namespace: &str,
        Output { size, content }: Output,
    ) -> Result<Archive, build::Error> {
        let kept = match self.storage.is_absent() && size <= LITERAL_LIMIT as u64 {
            true => content.try_collect().await.map(|all: Vec<_>| Archive::inline(all.concat())),
            false => {
                self.storage.write(content, Some(namespace)).await.map(|id| Archive::stored(&id))
            }
        };
        kept.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionAborted => build::Error::Interrupted(error.to_string()),
            _ => build::Error::Failed(format!("cannot store the output of {size} bytes: {error}")),
        })
    }

    /// The spec comes first, so that whoever sees `succeeded` finds the deployment. Returns the
    /// package if its deployment has changed.
    async fn publish(
        &self,
        writer: &PackageWriter<'_>,
        output: &Archive,
    ) -> Result<Option<Record>, Error> {
        let changed = writer.deployment(output).await?;
        let succeed = |now: &Package, status: &mut PackageStatus| {
            status.build.deployment = output.identity();
            set_state(status, BuildStatus::Succeeded, "", now.metadata.generation);
        };
        writer.status(succeed).await.map(|()| changed)
    }
}

fn late(limit: Duration) -> build::Error {
    let setting = fissile_model::annotation::BUILD_TIMEOUT;
    build::Error::Failed(format!(
        "the build was stopped at its deadline of {} s; the annotation {setting} sets another",
        limit.as_secs()
    ))
}
