//! Looking at a function: its code and its status.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fissile_model::report::InstanceInfo;
use fissile_model::{
    CanaryConfig, Function, FunctionAlias, FunctionVersion, Package, Phase, Reference,
};

use crate::client::callee::Qualifier;
use crate::client::flags::{Shown, Sizes};
use crate::client::listing::{self, Tabular};
use crate::client::{Session, canary, package};
use crate::output::say;

#[derive(clap::Args)]
pub struct Inspection {
    #[command(flatten)]
    shown: Shown,
    #[command(flatten)]
    qualifier: Qualifier,
}

impl Inspection {
    pub async fn code(self, session: &Session) -> Result<()> {
        let (name, versions) = self.qualifier.versions(session, &self.shown.name).await?;
        let function = match versions.into_iter().next() {
            None => Shown { name, ..self.shown }.unless_printed::<Function>(session).await?,
            Some(name) => {
                let version = Shown { name, ..self.shown }.unless_printed(session).await?;
                version.as_ref().map(FunctionVersion::as_function)
            }
        };
        let Some(function) = function else { return Ok(()) };
        let package = function
            .package_name()
            .context("a container function has no code; see `fn describe`")?;
        package::print_code(session, &package.name, None).await
    }

    pub async fn instances(self, session: &Session) -> Result<()> {
        let (name, versions) = self.qualifier.versions(session, &self.shown.name).await?;
        for version in &versions {
            session.get::<FunctionVersion>(version).await?;
        }
        let is_wanted =
            |info: &InstanceInfo| versions.is_empty() || versions.contains(&info.version);
        Shown { name, ..self.shown }.print_instances::<Function>(session, is_wanted).await
    }
}

pub async fn metadata(session: &Session, shown: &Shown) -> Result<()> {
    let Some(Function { metadata, spec, status, .. }) = shown.unless_printed(session).await? else {
        return Ok(());
    };
    let pairs = |map: &BTreeMap<String, String>| {
        map.iter().map(|(key, value)| format!("\n  {key}={value}")).collect::<String>()
    };
    say(format_args!("Name: {}\nEnvironment: {}", metadata.name, spec.environment.name));
    say(format_args!(
        "Labels:{}\nAnnotations:{}",
        pairs(&metadata.labels),
        pairs(&metadata.annotations)
    ));
    listing::condition_table(&status.conditions);
    Ok(())
}

pub async fn describe(session: &Session, name: &str, qualifier: &Qualifier) -> Result<()> {
    let (name, versions) = &qualifier.versions(session, name).await?;
    let version: Option<FunctionVersion> = match versions.first() {
        Some(version) => Some(session.get(version).await?),
        None => None,
    };
    let function = match &version {
        Some(version) => version.as_function(),
        None => session.get(name).await?,
    };
    let (spec, status) = (&function.spec, &function.status);
    let field = |label: &str, value: &str| {
        if !value.is_empty() {
            say(format_args!(
                "{:13}{}",
                format!("{label}:"),
                value.replace('\n', "\n             ")
            ));
        }
    };
    field("Name", name);
    field("Namespace", &function.metadata.namespace);
    match &version {
        Some(FunctionVersion { metadata, spec, .. }) => {
            field("Version", &metadata.name);
            field("Published", &spec.published_at);
            field("Digest", &spec.package_digest);
            field(
                "Description",
                metadata.annotation(FunctionVersion::DESCRIPTION).unwrap_or_default(),
            );
        }
        None => field("Status", &phase(&function)),
    }
    if let Some(failed) =
        status.conditions.get("RevisionLoaded").filter(|loaded| loaded.status == "False")
    {
        field("Cause", &failed.message);
        field(
            "Serving",
            if status.last_good.is_some() { "the last good revision" } else { "nothing" },
        );
    }
    if version.is_none() {
        let (canary, aliases) =
            tokio::try_join!(canary::running(session, name), session.all::<FunctionAlias>())?;
        let share = |it: CanaryConfig| {
            format!("{}% of its calls go to {}", it.status.weight.unwrap_or(0), it.spec.newfunction)
        };
        field("Canary", &canary.map(share).unwrap_or_default());
        let own = aliases.iter().filter(|alias| alias.spec.function_name == *name).map(|alias| {
            let shares = alias
                .status
                .shares()
                .into_iter()
                .map(|(version, percent)| format!(" {version} ({percent}%)"));
            format!("{} ->{}", alias.metadata.name, String::from_iter(shares))
        });
        field("Aliases", &Vec::from_iter(own).join("\n"));
    }
    field("Last fault", &status.last_fault);
    field("Warning", &status.warning);
    field("Executor", function.executor_type().as_str());
    field(
        "Scale",
        &format!("{} to {} instances", function.min_instances(), function.max_instances()),
    );
    if spec.provisioned_concurrency.is_some() {
        field(
            "Provisioned",
            &format!("{} of {} ready", status.provisioned_ready, status.provisioned_target),
        );
    }
    field("Environment", &spec.environment.name);
    field("Entry point", &spec.package.function_name);
    if let Some(container) = spec.podspec.as_ref().and_then(|pod| pod.containers.first()) {
        field("Command", &[&container.command[..], &container.args[..]].concat().join(" "));
    }
    let package = &spec.package.packageref.name;
    if !package.is_empty() {
        let found = session.get::<Package>(package).await;
        field(
            "Package",
            &format!(
                "{package} ({})",
                found.map_or("missing".into(), |found| package::summary(&found.spec.deployment))
            ),
        );
    }
    let volumes = function.volumes().unwrap_or_default().into_iter().map(String::from);
    field("Volumes", &volumes.collect::<Vec<_>>().join(","));
    field("Secrets", &names(&spec.secrets));
    field("Config maps", &names(&spec.configmaps));
    let mut instances = session.client.instances::<Function>(&session.name(name)).await?;
    match &version {
        Some(version) => instances.retain(|info| info.version == version.metadata.name),
        None => {
            say("\nConditions:");
            listing::condition_table(&status.conditions);
        }
    }
    say("\nInstances:");
    listing::instance_table::<Function>(&instances);
    Ok(())
}

fn phase(function: &Function) -> String {
    format!("{:?}", function.status.phase.unwrap_or(Phase::Deployed))
}

fn names(references: &[Reference]) -> String {
    references.iter().map(|reference| reference.name.as_str()).collect::<Vec<_>>().join(",")
}

/// Fission's columns, and then ours, so that scripts find theirs in place.
impl Tabular for Function {
    const COLUMNS: &[&str] = &[
        "NAME",
        "ENV",
        "EXECUTORTYPE",
        "MINSCALE",
        "MAXSCALE",
        "MINCPU",
        "MAXCPU",
        "MINMEMORY",
        "MAXMEMORY",
        "SECRETS",
        "CONFIGMAPS",
        "READY",
        "NAMESPACE",
        "STATUS",
    ];

    fn row(&self) -> Vec<String> {
        let (metadata, spec, strategy) = (&self.metadata, &self.spec, self.strategy());
        let mut row = vec![
            metadata.name.clone(),
            spec.environment.name.clone(),
            strategy.executor_type.as_str().into(),
        ];
        row.extend([strategy.min_scale.to_string(), strategy.max_scale.to_string()]);
        row.extend(Sizes::cells(&spec.resources));
        row.extend([
            names(&spec.secrets),
            names(&spec.configmaps),
            listing::ready(&self.status.conditions),
        ]);
        row.extend([metadata.namespace.clone(), phase(self)]);
        row
    }
}
