//! Creating and changing packages, and waiting for their builds, for `package` and `function` alike.

use anyhow::{Result, anyhow, bail};
use fissile_client::Write;
use fissile_model::{
    Archive, BuildStatus, BuilderShape, Environment, Function, ObjectMeta, ObjectName, Package,
    PackageSpec, SavedPackage,
};

use crate::client::Session;
use crate::client::code::{Change, Code};
use crate::output;

/// Fails with a message that lists the environments that there are.
pub async fn require_environment(session: &Session, name: &str) -> Result<Environment> {
    if let Some(drafts) = &session.drafts {
        return Ok(drafts.environment(&session.name(name)));
    }
    match session.client.get(&session.name(name)).await {
        Err(error) if error.has_reason("NotFound") => {}
        outcome => return Ok(outcome?),
    }
    let known: Vec<_> =
        session.all::<Environment>().await?.into_iter().map(|known| known.metadata.name).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    bail!("environment '{name}' not found (there are: {known}); make it with `fissile env create`")
}

pub async fn create(
    session: &Session,
    name: &str,
    environment: &str,
    code: Code,
) -> Result<ObjectMeta> {
    let found = require_environment(session, environment).await?;
    let spec =
        PackageSpec { environment: session.name(environment).into(), ..PackageSpec::default() };
    let mut package = Package::new(session.metadata(name), spec);
    session.check(Write::Create, &package).await?;
    let change = code.upload(session, &found).await?;
    let storing = async {
        apply(&change, &mut package, &found)?;
        session.create(&package).await
    };
    unless_stored(session, &change, storing.await).await
}

/// One that no other package has.
pub fn name_for(function: &str) -> String {
    let stem: String = function.chars().take(26).collect();
    format!("{}-{}", stem.trim_end_matches('-'), uuid::Uuid::new_v4())
}

/// Stores what [`update`] would make of `original` as the package `name`, and returns that name.
/// It stores nothing if that would only build the same source again.
pub async fn draft(
    session: &Session,
    original: &str,
    name: &str,
    environment: Option<&str>,
    code: Code,
) -> Result<Option<String>> {
    let before: Package = session.get(original).await?;
    let found =
        require_environment(session, environment.unwrap_or(&before.spec.environment.name)).await?;
    let (change, mut changed) = (code.upload(session, &found).await?, before.clone());
    let storing = async {
        changed.spec.environment.name.clone_from(&found.metadata.name);
        apply(&change, &mut changed, &found)?;
        let mut package = Package::new(session.metadata(name), Default::default());
        SavedPackage::of(&changed).restore(&mut package);
        if change.deployment.is_none() && !package.spec.source.is_empty() {
            let is_built =
                before.build_status() == BuildStatus::Succeeded || before.kept_seal().is_some();
            if is_built && package.build_inputs() == before.build_inputs() {
                return Ok(None);
            }
            if changed.build_status() != BuildStatus::None {
                package.spec.deployment = Archive::default();
            }
        }
        Ok(Some(session.create(&package).await?.name))
    };
    unless_stored(session, &change, storing.await).await
}

/// Also says whether there is now a build to wait for, or one that had failed.
pub async fn update(
    session: &Session,
    name: &str,
    environment: Option<&str>,
    code: Code,
) -> Result<(ObjectMeta, bool)> {
    let before: Package = session.get(name).await?;
    let environment = environment.unwrap_or(&before.spec.environment.name);
    let found = require_environment(session, environment).await?;
    let change = code.upload(session, &found).await?;
    let edit = |package: &mut Package| {
        package.spec.environment.name = environment.into();
        apply(&change, package, &found)
    };
    let metadata = unless_stored(session, &change, session.update(name, edit).await).await?;
    let after: Package = session.get(name).await?;
    let is_same = after.build_inputs() == before.build_inputs() && change.source.is_some();
    match (is_same, before.build_status()) {
        // The cause may have passed, and whoever gives the source again wants another try.
        (true, BuildStatus::Failed) => {
            session.client.rebuild(&session.name(name), false).await?;
        }
        (true, BuildStatus::Succeeded)
            if session.client.rebuild(&session.name(name), false).await?.skipped =>
        {
            output::note(UNCHANGED);
            return Ok((metadata, false));
        }
        _ => {}
    }
    Ok((metadata, !after.spec.source.is_empty()))
}

pub const UNCHANGED: &str =
    "The source, the builder and the command are unchanged, so nothing is built";

fn apply(change: &Change, package: &mut Package, environment: &Environment) -> Result<()> {
    if change.source.is_some() && change.deployment.is_none() {
        BuilderShape::of(environment).map_err(|why| anyhow!("cannot build the source: {why}"))?;
    }
    change.apply(package)
}

/// Takes the uploads back if the package was refused.
async fn unless_stored<T>(session: &Session, change: &Change, outcome: Result<T>) -> Result<T> {
    if outcome.is_err() && !session.is_drafting() {
        discard_archives(session, change.source.iter().chain(&change.deployment)).await;
    }
    outcome
}

/// Takes back a package that was just created, with its uploads and what was built.
pub async fn discard(session: &Session, name: &str) {
    if session.is_drafting() {
        return;
    }
    let Ok(Package { metadata, spec, .. }) = session.get(name).await else { return };
    let _ = session.client.delete::<Package>(&metadata.object_name()).await;
    discard_archives(session, [&spec.source, &spec.deployment].into_iter()).await;
}

/// The server keeps an archive that something else uses.
async fn discard_archives(session: &Session, archives: impl Iterator<Item = &Archive>) {
    for id in archives.filter_map(Archive::storage_id) {
        let _ = session.client.delete_archive(id).await;
    }
}

/// Prints the log on standard error as it comes. A package without a build passes at once.
pub async fn await_build(session: &Session, name: &str) -> Result<()> {
    if session.is_drafting() {
        return Ok(());
    }
    follow_build(session, &session.name(name)).await?.map_err(anyhow::Error::msg)
}

/// The same. The inner error is that of a build that failed.
pub async fn follow_build(session: &Session, name: &ObjectName) -> Result<Result<(), String>> {
    let outcome = session.client.follow_build(name, |line| output::note(line)).await?;
    Ok(outcome.map_err(|cause| format!("package '{}' did not build: {cause}", name.name)))
}

/// Points a function at a package as it is now.
pub fn refer(function: &mut Function, package: &ObjectMeta) {
    let reference = &mut function.spec.package.packageref;
    (reference.name, reference.namespace) = (package.name.clone(), package.namespace.clone());
    reference.resourceversion.clone_from(&package.resource_version);
}

/// The names of the functions that use a package.
pub async fn users(session: &Session, package: &str) -> Result<Vec<String>> {
    let functions = session.all::<Function>().await?.into_iter();
    Ok(functions
        .filter(|function| function.spec.package.packageref.name == package)
        .map(|function| function.metadata.name)
        .collect())
}
