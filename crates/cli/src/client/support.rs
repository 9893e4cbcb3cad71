//! `fissile support dump`: what someone who is asked for help needs, without code or secrets.

use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fissile_fetcher::pack;
use fissile_model::report::LogQuery;
use fissile_model::{Environment, Function};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::manifest::CLASSES;
use super::reconcile::Live;
use super::version::versions;
use super::{GlobalOptions, Session, cluster};
use crate::output::{self, say};

const LOG_LINES: usize = 200;
const AT_ONCE: usize = 8;
/// The members that hold code, variables' values or credentials, or a copy of those.
const PRIVATE: [&str; 12] = [
    "args",
    "binaryData",
    "buildcmd",
    "command",
    "data",
    "kubectl.kubernetes.io/last-applied-configuration",
    "lastGood",
    "literal",
    "managedFields",
    "seal",
    "stringData",
    "value",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the resources, instances, figures and logs. Read it before you share it
    Dump {
        /// The folder that it goes into
        #[arg(short, long, value_name = "DIR", default_value = "fission-dump")]
        output: PathBuf,
        /// Leave it as files
        #[arg(long)]
        nozip: bool,
    },
}

impl Command {
    pub async fn run(self, global: GlobalOptions) -> Result<()> {
        let Self::Dump { output, nozip } = self;
        let unwritable = || format!("cannot write in {}", output.display());
        fs::create_dir_all(&output).with_context(unwritable)?;
        let scratch = tempfile::tempdir_in(&output).with_context(unwritable)?;
        let dump = Dump(scratch.path());
        // An install that does not answer is when its pods' logs are wanted most.
        let has_pods = Session::prefers_a_cluster(&global).await?
            && dump.attempt("pods", dump.pods(&global).await);
        let of_server = async { dump.server(&Session::open(global).await?).await }.await;
        if has_pods {
            dump.attempt("resources", of_server);
        } else {
            of_server?;
        }
        let name =
            format!("fission-dump_{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
        let path = output.join(if nozip { name.clone() } else { format!("{name}.zip") });
        if nozip {
            fs::set_permissions(&scratch, fs::Permissions::from_mode(0o700))?;
            fs::rename(scratch.path(), &path).with_context(unwritable)?;
        } else {
            let file =
                File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
            pack::zip(
                vec![(scratch.path().into(), name.into())],
                &file.with_context(unwritable)?,
                pack::OptimizeFor::Size,
                &|_| true,
            )?;
        }
        say(format_args!("The dump is in {}", path.display()));
        Ok(())
    }
}

struct Dump<'a>(&'a Path);

impl Dump<'_> {
    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.0.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text).with_context(|| format!("cannot write {name}"))
    }

    fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let mut value = json!(value);
        redact(&mut value);
        self.write(name, &serde_saphyr::to_string(&value)?)
    }

    /// What could not be had is said in the dump too.
    fn attempt(&self, part: &str, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        output::warn(format_args!("the dump lacks {part}: {error:#}"));
        let _ = self.write(&format!("missing/{part}.txt"), &format!("{error:#}\n"));
        false
    }

    async fn server(&self, session: &Session) -> Result<()> {
        let client = &session.client;
        let info = client.info().await?;
        self.save("version.yaml", &versions(Some(&info.version)))?;
        self.save("server.yaml", &info)?;
        let live = Live::fetch(client).await?;
        for class in &CLASSES {
            let own =
                live.all().filter(|(of, ..)| of.kind == class.kind).map(|(.., stored)| stored);
            self.save(&format!("resources/{}.yaml", class.kind.plural), &Vec::from_iter(own))?;
        }
        let running = async {
            self.save("figures.yaml", &client.figures(None, None).await?)?;
            let mut instances = Vec::new();
            for (class, name, stored) in live.all() {
                if class.is::<Environment>() {
                    instances.extend(client.instances::<Environment>(name).await?);
                } else if class.is::<Function>()
                    && stored["spec"]["environment"]["name"].as_str().is_none_or(str::is_empty)
                {
                    instances.extend(client.instances::<Function>(name).await?);
                }
            }
            self.save("instances.yaml", &instances)
        };
        self.attempt("instances", running.await);
        let query = LogQuery { count: Some(LOG_LINES), ..LogQuery::default() };
        let functions = live.all().filter(|(class, ..)| class.is::<Function>());
        let logs = stream::iter(functions).map(async |(_, name, _)| {
            let lines = client.logs(name, &query).await?.into_iter();
            match lines
                .map(|line| format!("{} {} {}\n", line.time, line.instance, line.text))
                .collect::<String>()
            {
                text if text.is_empty() => Ok(()),
                text => self.write(&format!("logs/{name}.log"), &text),
            }
        });
        let outcomes: Vec<_> = logs.buffer_unordered(AT_ONCE).collect().await;
        self.attempt("logs", outcomes.into_iter().collect());
        Ok(())
    }

    async fn pods(&self, global: &GlobalOptions) -> Result<()> {
        let api = cluster::connect(global.kube_context.as_deref()).await?;
        for pod in cluster::pods_of_installs(&api).await? {
            let (name, namespace) =
                (pod.metadata.name.as_deref(), pod.metadata.namespace.as_deref());
            let (name, namespace) = (name.unwrap_or_default(), namespace.unwrap_or_default());
            self.save(&format!("pods/{namespace}/{name}.yaml"), &pod)?;
            for (query, suffix) in [("", "log"), ("&previous=true", "previous.log")] {
                if let Ok(log) = api.log(namespace, name, &format!("tailLines=5000{query}")).await {
                    self.write(&format!("pods/{namespace}/{name}.{suffix}"), &log)?;
                }
            }
        }
        Ok(())
    }
}

fn redact(value: &mut Value) {
    const REDACTED: &str = "<left out>";
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(members) => {
            // A message queue trigger's settings may hold its broker's password.
            let has_settings = members.contains_key("topic");
            // Tools keep copies of a secret in its annotations.
            if members.contains_key("data") || members.contains_key("stringData") {
                members
                    .get_mut("metadata")
                    .and_then(Value::as_object_mut)
                    .map(|metadata| metadata.remove("annotations"));
            }
            for (name, member) in members {
                match member {
                    Value::Object(inner)
                        if name == "data" || (has_settings && name == "metadata") =>
                    {
                        inner.values_mut().for_each(|value| *value = REDACTED.into());
                    }
                    _ if PRIVATE.contains(&name.as_str()) => *member = REDACTED.into(),
                    _ => redact(member),
                }
            }
        }
        Value::String(text) if text.starts_with("http") => {
            if let Ok(mut url) = text.parse::<reqwest::Url>()
                && (url.query().is_some_and(|query| !query.starts_with("id="))
                    || url.authority().contains('@'))
            {
                let _ = (url.set_username(""), url.set_password(None));
                url.set_query(None);
                *text = url.into();
            }
        }
        _ => {}
    }
}
