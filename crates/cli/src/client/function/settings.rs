//! The flags that say how a function runs, and what each sets.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fissile_model::{
    EnvFrom, EnvVar, ExecutorType, Function, KeyRef, Mount, NameRef, Reference, ValueFrom,
    Versioning, Volume, annotation,
};

use super::invocation::AsyncSettings;
use crate::client::flags::{Meta, Sizes, edit_variables, set, set_variable};
use crate::client::provisioning::Provisioned;
use crate::client::{Session, env_file};
use crate::output;
use crate::values::{Edit, edit};

/// Without scale flags, a newdeploy or container function has from none to this many instances.
const DEFAULT_MAX_SCALE: i64 = 10;

#[derive(Clone)]
struct Variables(Vec<Edit>);

/// For functions of every executor type.
#[derive(clap::Args)]
pub struct Settings {
    #[arg(long)]
    pub name: String,
    /// Do not wait for its build, or load it now: the first request does
    #[arg(long)]
    pub no_wait: bool,
    /// Seconds for one request [default: 60 for its response to begin, and no limit while that flows]
    #[arg(long, visible_alias = "ft", value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    fntimeout: Option<u32>,
    /// Seconds without a request before an instance stops [default: 120; for a container, 60]
    #[arg(long, value_name = "SECONDS")]
    idletimeout: Option<u32>,
    /// Seconds for loading, from 120; the annotation fissile/load-timeout allows fewer
    #[arg(long, visible_alias = "st", value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(Function::LEAST_LOAD_TIME..))]
    specializationtimeout: Option<u32>,
    /// newdeploy and container: the fewest instances [default: 0, or 1 with --maxscale]
    #[arg(long, value_name = "N")]
    minscale: Option<u32>,
    /// newdeploy and container: the most instances [default: 10, or --minscale]
    #[arg(long, value_name = "N")]
    maxscale: Option<u32>,
    /// newdeploy and container in a cluster: the share of the CPU request that the HPA aims at [default: 80]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(1..=100))]
    targetcpu: Option<u32>,
    /// A secret whose keys it gets as files; repeatable
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// A config map whose keys it gets as files; repeatable
    #[arg(long, value_name = "NAME")]
    configmap: Vec<String>,
    /// A variable; repeatable. K- removes one
    #[arg(short, long, value_name = "K=V", value_parser = edit)]
    env_var: Vec<Edit>,
    /// A file of variables, such as .env; repeatable. --env-var wins over it
    #[arg(long, value_name = "FILE", value_parser = variables)]
    env_file: Vec<Variables>,
    /// Variables from a secret: NAME, NAME/KEY or NAME/KEY:VARIABLE; repeatable. NAME- removes those of one
    #[arg(long, value_name = "SOURCE")]
    env_from_secret: Vec<String>,
    /// Variables from a config map, likewise
    #[arg(long, value_name = "SOURCE")]
    env_from_configmap: Vec<String>,
    /// On one machine, a folder or file of the server's that it sees at PATH; repeatable. PATH- removes one
    #[arg(long, value_name = "HOST:PATH[:ro]", value_parser = mount)]
    mount: Vec<(PathBuf, Option<Mount>)>,
    /// A folder that lasts, seen at PATH; or, for a relative PATH, one that keeps that part of the package. Repeatable. NAME- detaches one
    #[arg(long, value_name = "NAME:PATH", value_parser = volume)]
    volume: Vec<(String, Option<Volume>)>,
    /// Limit a response by its silences and its whole length, not by --fntimeout
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    streaming: Option<bool>,
    /// auto, sse, chunked or websocket
    #[arg(long, value_name = "PROTOCOL")]
    streamingprotocol: Option<String>,
    /// Seconds that a stream may be silent [default: 60]
    #[arg(long, value_name = "SECONDS")]
    streamingidletimeout: Option<u32>,
    /// Seconds that a stream may last [default: no limit]
    #[arg(long, value_name = "SECONDS")]
    streamingmaxduration: Option<u32>,
    /// auto publishes a version of each change; with auto or manual, old versions are collected
    #[arg(long, value_name = "MODE", value_parser = ["auto", "manual", "off"])]
    versioning: Option<String>,
    /// With versioning, so many of the newest versions stay, besides those in use [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    retain_versions: Option<u32>,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    meta: Meta,
    #[command(flatten)]
    invocation: AsyncSettings,
    /// What `deploy` is to remember.
    #[arg(skip)]
    pub exclude: Option<Vec<String>>,
}

/// For functions that a language runtime loads.
#[derive(clap::Args)]
pub struct Loading {
    /// What to call in the package, such as module.function
    #[arg(long, visible_alias = "entry")]
    pub entrypoint: Option<String>,
    /// For container, see run-container [default: poolmgr]
    #[arg(long, value_name = "TYPE", value_parser = ["poolmgr", "newdeploy"])]
    executortype: Option<String>,
    /// poolmgr: the most instances [default: 500]
    #[arg(long, visible_alias = "con", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// poolmgr: simultaneous requests in one instance [default: 1, or 100 for an ASGI or Node.js app or a server]
    #[arg(long, visible_alias = "rpp", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    requestsperpod: Option<u32>,
    /// poolmgr: a fresh instance for each request
    #[arg(long, visible_alias = "yolo", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    onceonly: Option<bool>,
    /// poolmgr: instances that stay when idle
    #[arg(long, value_name = "N")]
    retainpods: Option<u32>,
    #[command(flatten)]
    provisioned: Provisioned,
}

impl Loading {
    /// Before [`Settings::apply`], which depends on the executor type.
    pub fn apply(&self, function: &mut Function) -> Result<()> {
        let spec = &mut function.spec;
        set(&mut spec.package.function_name, &self.entrypoint);
        let kind = self.executortype.as_deref().map(|kind| {
            if kind == "newdeploy" { ExecutorType::Newdeploy } else { ExecutorType::Poolmgr }
        });
        set(&mut spec.invoke_strategy.execution_strategy.executor_type, &kind);
        set(&mut spec.concurrency, &self.concurrency);
        set(&mut spec.requests_per_pod, &self.requestsperpod);
        set(&mut spec.once_only, &self.onceonly);
        set(&mut spec.retain_pods, &self.retainpods);
        self.provisioned.apply(&mut spec.provisioned_concurrency)
    }
}

impl Settings {
    pub fn apply(&self, function: &mut Function) -> Result<()> {
        self.scale(function)?;
        self.configure(function);
        self.version(&mut function.spec.versioning)?;
        self.mount(function)?;
        self.attach_volumes(function)?;
        self.exclude
            .iter()
            .try_for_each(|globs| store_list(function, annotation::EXCLUDE, globs))?;
        self.meta.apply(&mut function.metadata);
        let spec = &mut function.spec;
        set(&mut spec.invoke_strategy.execution_strategy.target_cpu_percent, &self.targetcpu);
        self.invocation.apply(&mut spec.invocation);
        set(&mut spec.function_timeout, &self.fntimeout);
        set(&mut spec.idletimeout, &self.idletimeout.map(i64::from));
        set(
            &mut spec.invoke_strategy.execution_strategy.specialization_timeout,
            &self.specializationtimeout,
        );
        if let Some(on) = self.streaming {
            spec.streaming = on.then(|| spec.streaming.take().unwrap_or_default());
        }
        if let Some(streaming) = &mut spec.streaming {
            set(&mut streaming.protocol, &self.streamingprotocol);
            set(&mut streaming.idle_timeout_seconds, &self.streamingidletimeout);
            set(&mut streaming.max_duration_seconds, &self.streamingmaxduration);
        } else {
            let tuned = self.streamingprotocol.is_some()
                || self.streamingidletimeout.or(self.streamingmaxduration).is_some();
            if tuned {
                output::warn("the --streaming... flags need --streaming, and are not used");
            }
        }
        self.sizes.apply(&mut spec.resources)
    }

    fn version(&self, versioning: &mut Option<Versioning>) -> Result<()> {
        match self.versioning.as_deref() {
            Some("off") => *versioning = None,
            Some(mode) => versioning.get_or_insert_default().mode = mode.into(),
            None => {}
        }
        if let Some(count) = self.retain_versions {
            versioning
                .as_mut()
                .context("--retain-versions needs --versioning auto or manual")?
                .retain = count.into();
        }
        Ok(())
    }

    fn scale(&self, function: &mut Function) -> Result<()> {
        let strategy = &mut function.spec.invoke_strategy.execution_strategy;
        let (least, most) = (self.minscale.map(i64::from), self.maxscale.map(i64::from));
        if strategy.executor_type == ExecutorType::Poolmgr {
            ensure!(
                least.or(most).is_none() && self.targetcpu.is_none(),
                "--minscale, --maxscale and --targetcpu need --executortype newdeploy; poolmgr has --concurrency"
            );
        } else if strategy.max_scale > 0 {
            strategy.min_scale = least.unwrap_or(strategy.min_scale);
            strategy.max_scale = most.unwrap_or(strategy.max_scale.max(strategy.min_scale));
        } else {
            strategy.min_scale = least.unwrap_or(most.is_some().into());
            strategy.max_scale =
                most.or(least.filter(|&least| least > 0)).unwrap_or(DEFAULT_MAX_SCALE);
        }
        Ok(())
    }

    /// Says which files the flags take from a function, as their lists replace the old ones.
    pub fn warn_of_dropped(&self, before: &Function) {
        let spec = &before.spec;
        for (flag, old, new) in [
            ("secret", &spec.secrets, &self.secret),
            ("configmap", &spec.configmaps, &self.configmap),
        ] {
            let dropped = old
                .iter()
                .map(|it| it.name.as_str())
                .filter(|it| !new.iter().any(|name| name == it));
            let dropped = dropped.collect::<Vec<_>>().join(", ");
            if !dropped.is_empty() && new.iter().any(|name| !name.is_empty()) {
                output::warn(format_args!(
                    "--{flag} gives the whole list, so the function no longer gets {dropped}"
                ));
            }
        }
    }

    fn mount(&self, function: &mut Function) -> Result<()> {
        if self.mount.is_empty() {
            return Ok(());
        }
        let mut mounts = function.mounts().unwrap_or_default();
        for (path, mount) in &self.mount {
            mounts.retain(|old| old.path != *path);
            mounts.extend(mount.clone());
        }
        mounts.sort_by(|a, b| a.path.cmp(&b.path));
        store_list(function, annotation::MOUNTS, &mounts)
    }

    fn attach_volumes(&self, function: &mut Function) -> Result<()> {
        if self.volume.is_empty() {
            return Ok(());
        }
        let mut volumes = function.volumes().unwrap_or_default();
        for (name, volume) in &self.volume {
            volumes.retain(|old| {
                volume.as_ref().map_or(old.name != *name, |new| old.path != new.path)
            });
            volumes.extend(volume.clone());
        }
        volumes.sort_by(|a, b| a.path.cmp(&b.path));
        store_list(function, annotation::VOLUMES, &volumes)
    }

    pub fn has_env_file(&self) -> bool {
        !self.env_file.is_empty()
    }

    /// Says what the flags do that their user may not expect.
    pub async fn warn_of_exposure(&self, session: &Session) -> Result<()> {
        if session.is_drafting() && self.has_env_file() {
            output::warn(
                "the values of --env-file are written out as they are. For secrets, use `secret create --from-env-file` and --env-from-secret",
            );
        }
        for (name, _) in self.volume.iter().filter(|(_, volume)| volume.is_some()) {
            let has_it = |other: &&Function| {
                other.volumes().unwrap_or_default().iter().any(|it| it.name == *name)
            };
            let all = session.all::<Function>().await?;
            if let Some(other) = all.iter().filter(|it| it.metadata.name != self.name).find(has_it)
            {
                output::warn(format_args!(
                    "volume '{name}' is shared with function '{}'; give another name for one of its own",
                    other.metadata.name
                ));
            }
        }
        Ok(())
    }

    /// Secrets and config maps for files replace the old list, and variables are added. Given as
    /// `""`, a list is emptied.
    fn configure(&self, function: &mut Function) {
        let (metadata, spec) = (&function.metadata, &mut function.spec);
        for (list, names) in
            [(&mut spec.secrets, &self.secret), (&mut spec.configmaps, &self.configmap)]
        {
            if !names.is_empty() {
                *list = names
                    .iter()
                    .filter(|name| !name.is_empty())
                    .map(|name| Reference::from(metadata.sibling(name)))
                    .collect();
            }
        }
        self.env_file.iter().for_each(|file| edit_variables(&mut spec.env, &file.0));
        edit_variables(&mut spec.env, &self.env_var);
        for (secret, sources) in [(true, &self.env_from_secret), (false, &self.env_from_configmap)]
        {
            for source in sources {
                match (source.split_once('/'), source.strip_suffix('-')) {
                    (Some((name, key)), _) => {
                        set_variable(&mut spec.env, one_key(secret, name, key))
                    }
                    (_, None) if !source.is_empty() => {
                        let whole = every_key(secret, source);
                        if !spec.env_from.contains(&whole) {
                            spec.env_from.push(whole);
                        }
                    }
                    (_, only) => {
                        let stays = |name: &str| only.is_some_and(|only| only != name);
                        spec.env.retain(|EnvVar { value_from: from, .. }| {
                            let key = if secret {
                                &from.secret_key_ref
                            } else {
                                &from.config_map_key_ref
                            };
                            key.as_ref().is_none_or(|key| stays(&key.name))
                        });
                        spec.env_from.retain(|from| {
                            let whole =
                                if secret { &from.secret_ref } else { &from.config_map_ref };
                            whole.as_ref().is_none_or(|whole| stays(&whole.name))
                        });
                    }
                }
            }
        }
    }
}

fn store_list(function: &mut Function, key: &str, list: &[impl serde::Serialize]) -> Result<()> {
    let annotations = &mut function.metadata.annotations;
    match list.is_empty() {
        true => annotations.remove(key),
        false => annotations.insert(key.into(), serde_json::to_string(list)?),
    };
    Ok(())
}

fn variables(path: &str) -> Result<Variables, String> {
    let pairs = env_file::read(path.as_ref()).map_err(|error| format!("{error:#}"))?;
    Ok(Variables(pairs.into_iter().map(|(name, value)| (name, Some(value))).collect()))
}

/// Its name, and the volume unless it is to be detached.
fn volume(text: &str) -> Result<(String, Option<Volume>), String> {
    match text.strip_suffix('-').filter(|name| !name.contains(':')) {
        Some(name) => Ok((name.into(), None)),
        None => text.parse().map(|volume: Volume| (volume.name.clone(), Some(volume))),
    }
}

/// The path in the instance, and what is there unless it is to be removed.
fn mount(text: &str) -> Result<(PathBuf, Option<Mount>), String> {
    let Some((host, rest)) = text.split_once(':') else {
        let path =
            text.strip_suffix('-').ok_or("it must be HOST:PATH[:ro], or PATH- to remove one")?;
        return Ok((path.into(), None));
    };
    // An absolute one is the server's, which may be another machine.
    let host = match host.starts_with('/') {
        true => host.into(),
        false => std::fs::canonicalize(host).map_err(|error| format!("{host}: {error}"))?,
    };
    let mount: Mount = format!("{}:{rest}", host.display()).parse()?;
    Ok((mount.path.clone(), Some(mount)))
}

/// `key` is `KEY` or `KEY:VARIABLE`.
fn one_key(secret: bool, name: &str, key: &str) -> EnvVar {
    let (key, variable) = key.split_once(':').unwrap_or((key, key));
    let mut value_from = ValueFrom::default();
    let reference =
        if secret { &mut value_from.secret_key_ref } else { &mut value_from.config_map_key_ref };
    *reference = Some(KeyRef { name: name.into(), key: key.into(), optional: false });
    EnvVar { name: variable.into(), value_from, ..EnvVar::default() }
}

fn every_key(secret: bool, name: &str) -> EnvFrom {
    let mut source = EnvFrom::default();
    let reference = if secret { &mut source.secret_ref } else { &mut source.config_map_ref };
    *reference = Some(NameRef { name: name.into(), optional: false });
    source
}
