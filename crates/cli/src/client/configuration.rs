//! `fissile secret` and `fissile configmap`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use fissile_model::references::uses;
use fissile_model::{
    Base64, ConfigMap, Environment, Function, HttpTrigger, ObjectName, Resource, Secret,
};
use fissile_router::lets_anyone_in;

use super::Session;
use super::flags::{Deletion, Shown};
use super::function::load_all;
use super::listing::{Listing, Tabular};
use crate::output::{self, say};
use crate::values::pair;

type Values = BTreeMap<String, Bytes>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create one
    Create(Entries),
    /// Set or remove keys, and load the functions that use it. If one then fails, nothing changes
    Update {
        #[command(flatten)]
        entries: Entries,
        /// A key to remove; repeatable
        #[arg(long, value_name = "KEY")]
        remove: Vec<String>,
        /// Keep the new values whatever they break, and do not wait
        #[arg(short, long)]
        force: bool,
    },
    /// Show its keys. A secret's values show only with --output
    Get(Shown),
    /// List them
    List(Listing),
    /// Delete one
    Delete {
        #[arg(long)]
        name: String,
        #[command(flatten)]
        deletion: Deletion,
        /// Delete it even if it is in use
        #[arg(short, long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Entries {
    #[arg(long)]
    name: String,
    /// A key and its value; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    from_literal: Vec<(String, String)>,
    /// A file's content, under its name or under KEY; repeatable
    #[arg(long, value_name = "[KEY=]FILE")]
    from_file: Vec<String>,
    /// A file of KEY=VALUE lines, such as .env; repeatable
    #[arg(long, value_name = "FILE")]
    from_env_file: Vec<std::path::PathBuf>,
}

impl Entries {
    fn read(&self) -> Result<Values> {
        let files = self.from_env_file.iter().map(|path| super::env_file::read(path));
        let pairs = files
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .chain(self.from_literal.clone());
        let mut values: Values = pairs.map(|(key, value)| (key, value.into())).collect();
        for given in &self.from_file {
            let own_name =
                Path::new(given).file_name().and_then(|name| name.to_str()).unwrap_or(given);
            let (key, path) = given.split_once('=').unwrap_or((own_name, given));
            values.insert(
                key.into(),
                std::fs::read(path).with_context(|| format!("cannot read {path}"))?.into(),
            );
        }
        Ok(values)
    }
}

pub trait Configuration: Resource + Default {
    const COMMAND: &str;
    const CONFIDENTIAL: bool;

    fn entries(&self) -> Values;
    fn set_entries(&mut self, values: Values);
}

impl Configuration for Secret {
    const COMMAND: &str = "secret";
    const CONFIDENTIAL: bool = true;

    fn entries(&self) -> Values {
        self.values()
    }

    fn set_entries(&mut self, values: Values) {
        self.data = values.into_iter().map(|(key, value)| (key, Base64(value))).collect();
        self.string_data.clear();
    }
}

impl Configuration for ConfigMap {
    const COMMAND: &str = "configmap";
    const CONFIDENTIAL: bool = false;

    fn entries(&self) -> Values {
        self.values()
    }

    fn set_entries(&mut self, values: Values) {
        (self.data, self.binary_data) = Default::default();
        for (key, value) in values {
            match str::from_utf8(&value) {
                Ok(text) => drop(self.data.insert(key, text.into())),
                Err(_) => drop(self.binary_data.insert(key, Base64(value))),
            }
        }
    }
}

impl Command {
    pub async fn run<R: Configuration>(self, session: &Session) -> Result<()> {
        match self {
            Self::Create(entries) => {
                let mut object = R::default();
                *object.metadata_mut() = session.metadata(&entries.name);
                object.set_entries(entries.read()?);
                check(&object)?;
                session.create(&object).await?;
                session.announce(format_args!("{} '{}' created", R::COMMAND, entries.name));
            }
            Self::Update { entries, remove, force } => {
                update::<R>(session, &entries, &remove, force).await?;
                say(format_args!("{} '{}' updated", R::COMMAND, entries.name));
            }
            Self::Get(shown) => {
                if let Some(object) = shown.unless_printed::<R>(session).await? {
                    let rows = object.entries().into_iter().map(|(key, value)| {
                        let text = str::from_utf8(&value).ok().filter(|_| !R::CONFIDENTIAL);
                        vec![
                            key,
                            text.map_or_else(|| format!("<{} bytes>", value.len()), Into::into),
                        ]
                    });
                    output::table(&["KEY", "VALUE"], rows);
                }
            }
            Self::List(listing) => listing.print::<R>(session, |_| true).await?,
            Self::Delete { name, deletion, force } => {
                session.delete_forcing::<R>(R::COMMAND, &name, &deletion, force).await?
            }
        }
        Ok(())
    }
}

/// The server could not even be sent one that is far too large, and so would not say why.
fn check<R: Configuration>(object: &R) -> Result<()> {
    object.validate(None).map(drop).with_context(|| format!("the {} is invalid", R::KIND.noun))
}

/// Running instances keep the old values, so a function that the new ones break would seem well
/// until its next restart. Hence the old ones are put back.
async fn update<R: Configuration>(
    session: &Session,
    entries: &Entries,
    remove: &[String],
    force: bool,
) -> Result<()> {
    let (name, given, noun) = (&entries.name, entries.read()?, R::COMMAND);
    let (stored, mut users) = (session.get::<R>(name).await?, Vec::new());
    let before = stored.entries();
    let edit = |object: &mut R| {
        let mut values = object.entries();
        for key in remove {
            ensure!(values.remove(key).is_some(), "{noun} '{name}' has no key '{key}'");
        }
        values.extend(given.clone());
        object.set_entries(values);
        check(object)
    };
    if !force {
        let mut edited = stored;
        edit(&mut edited)?;
        check_routes::<R>(session, name, [&before, &edited.entries()]).await?;
        users = functions_using::<R>(session, name).await?;
    }
    session.update(name, edit).await?;
    let names = || users.iter().map(|user| user.metadata.object_name()).collect::<Vec<_>>();
    let mut broken = load_all(session, names()).await?;
    for user in users.iter().filter(|user| user.load_failure().is_some()) {
        let Some(at) = broken.iter().position(|(name, _)| name.name == user.metadata.name) else {
            continue;
        };
        if user.status.last_good.is_some() {
            broken[at].1.push_str("\nIts last good revision serves, and would first meet the new values at a restart.");
        } else {
            output::warn(broken.remove(at).1);
        }
    }
    if broken.is_empty() {
        return Ok(());
    }
    let undo = |object: &mut R| {
        let mut values = object.entries();
        for key in given.keys().chain(remove) {
            values.remove(key);
            values.extend(before.get(key).map(|old| (key.clone(), old.clone())));
        }
        object.set_entries(values);
    };
    let failures = broken.into_iter().map(|(_, failure)| failure).collect::<Vec<_>>().join("\n");
    let stuck = || format!("{failures}\nThe old values could not be put back");
    session.edit(name, undo).await.with_context(stuck)?;
    load_all(session, names()).await?;
    bail!("{failures}\nThe {noun} '{name}' has its old values again; --force keeps the new ones.")
}

async fn check_routes<R: Configuration>(
    session: &Session,
    name: &str,
    [before, after]: [&Values; 2],
) -> Result<()> {
    if R::KIND != Secret::KIND {
        return Ok(());
    }
    for route in session.all::<HttpTrigger>().await? {
        for (_, key) in route.options().access.secrets().filter(|(secret, _)| *secret == name) {
            ensure!(
                lets_anyone_in(after, key) || !lets_anyone_in(before, key),
                "trigger '{}' would let nobody in, as it could use nothing in the key '{}'; --force updates it anyway",
                route.metadata.name,
                key.unwrap_or("of each user")
            );
        }
    }
    Ok(())
}

/// Themselves, or through their environments.
async fn functions_using<R: Configuration>(session: &Session, name: &str) -> Result<Vec<Function>> {
    let (client, namespace) = (&session.client, Some(&*session.namespace));
    let names_it =
        |object: &serde_json::Value| uses(object, R::KIND).iter().any(|it| it.name.name == name);
    let environments =
        client.list_json::<Environment>(namespace).await?.into_iter().filter(names_it);
    let environments: Vec<_> = environments.map(|it| ObjectName::of(&it).name).collect();
    let mut functions = client.list_json::<Function>(namespace).await?;
    functions.retain(|it| {
        names_it(it) || environments.iter().any(|name| it["spec"]["environment"]["name"] == **name)
    });
    Ok(functions.into_iter().filter_map(|it| Function::from_value(it).ok()).collect())
}

impl<R: Configuration> Tabular for R {
    const COLUMNS: &[&str] = &["NAME", "KEYS", "NAMESPACE"];

    fn row(&self) -> Vec<String> {
        let keys: Vec<_> = self.entries().into_keys().collect();
        vec![self.metadata().name.clone(), keys.join(","), self.metadata().namespace.clone()]
    }
}
