//! Groups of flags that several commands share.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fissile_model::{EnvVar, ObjectMeta, Resources, annotation};
use serde_json::Value;

use crate::output::Format;
use crate::values::{Edit, duration, edit};

#[derive(clap::Args)]
pub struct Named {
    #[arg(long)]
    pub name: String,
}

#[derive(clap::Args)]
pub struct Shown {
    #[arg(long)]
    pub name: String,
    /// Print the whole object
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(clap::Args)]
pub struct Deletion {
    /// Succeed if there is nothing to delete
    #[arg(long)]
    pub ignorenotfound: bool,
}

#[derive(clap::Args)]
pub struct Patience {
    /// Stop waiting after this long, and fail
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
}

impl Patience {
    /// `state` says how things stand if the time runs out.
    pub async fn limit<T>(&self, state: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.timeout.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        tokio::time::timeout(limit, work)
            .await
            .map_err(|_| anyhow!("timed out after {limit:?} (--timeout): {state}"))?
    }
}

#[derive(clap::Args)]
pub struct Meta {
    /// Labels to set, as k=v,k=v; k- removes one
    #[arg(long, value_name = "K=V", value_parser = edit, value_delimiter = ',')]
    labels: Vec<Edit>,
    /// An annotation to set; repeatable. K- removes one, as does an empty value
    #[arg(long, value_name = "K=V", value_parser = edit)]
    annotation: Vec<Edit>,
}

impl Meta {
    pub fn apply(&self, metadata: &mut ObjectMeta) {
        for (key, value) in &self.labels {
            match value {
                Some(value) => metadata.labels.insert(key.clone(), value.clone()),
                None => metadata.labels.remove(key),
            };
        }
        for (key, value) in &self.annotation {
            put(metadata, key.clone(), value.as_deref().unwrap_or_default());
        }
    }
}

/// For flags that stand for Fissile's annotations of the same names.
pub fn annotate<'a>(
    metadata: &mut ObjectMeta,
    flags: impl IntoIterator<Item = (&'a str, &'a Option<String>)>,
) {
    for (name, value) in flags {
        value
            .iter()
            .for_each(|value| put(metadata, format!("{}{name}", annotation::PREFIX), value));
    }
}

fn put(metadata: &mut ObjectMeta, key: String, value: &str) {
    match value.is_empty() {
        true => metadata.annotations.remove(&key),
        false => metadata.annotations.insert(key, value.into()),
    };
}

#[derive(clap::Args)]
pub struct Sizes {
    /// Requested CPU, in millicores
    #[arg(long, value_name = "N")]
    mincpu: Option<u32>,
    /// The CPU limit, in millicores [default: --mincpu]
    #[arg(long, value_name = "N")]
    maxcpu: Option<u32>,
    /// Requested memory, in MiB
    #[arg(long, value_name = "N")]
    minmemory: Option<u32>,
    /// The memory limit, in MiB [default: --minmemory]
    #[arg(long, value_name = "N")]
    maxmemory: Option<u32>,
}

impl Sizes {
    pub fn apply(&self, resources: &mut Resources) -> Result<()> {
        for (key, unit, least, most) in [
            ("cpu", "m", self.mincpu, self.maxcpu),
            ("memory", "Mi", self.minmemory, self.maxmemory),
        ] {
            ensure!(most.is_none() || least <= most, "--min{key} must not be above --max{key}");
            let most = most.or(least.filter(|_| !resources.limits.contains_key(key)));
            let quantity = |amount| (key.to_owned(), Value::from(format!("{amount}{unit}")));
            resources.requests.extend(least.map(quantity));
            resources.limits.extend(most.map(quantity));
        }
        Ok(())
    }

    /// The cells under MINCPU, MAXCPU, MINMEMORY and MAXMEMORY.
    pub fn cells(resources: &Resources) -> [String; 4] {
        let cell = |quantity: Option<&Value>| {
            quantity.map_or("0".into(), |q| q.as_str().map_or_else(|| q.to_string(), Into::into))
        };
        let Resources { requests, limits, .. } = resources;
        [requests.get("cpu"), limits.get("cpu"), requests.get("memory"), limits.get("memory")]
            .map(cell)
    }
}

/// Sets and removes those that the flags name. The others stay.
pub fn edit_variables(variables: &mut Vec<EnvVar>, edits: &[Edit]) {
    for (name, value) in edits {
        match value.clone() {
            Some(value) => {
                set_variable(variables, EnvVar { name: name.clone(), value, ..EnvVar::default() })
            }
            None => variables.retain(|variable| variable.name != *name),
        }
    }
}

/// It keeps its place, so that setting it again makes no new revision.
pub fn set_variable(variables: &mut Vec<EnvVar>, new: EnvVar) {
    match variables.iter_mut().rfind(|old| old.name == new.name) {
        Some(old) => *old = new,
        None => variables.push(new),
    }
}

/// Sets a field if its flag was given.
pub fn set<T: Clone + Into<F>, F>(field: &mut F, flag: &Option<T>) {
    if let Some(value) = flag {
        *field = value.clone().into();
    }
}
