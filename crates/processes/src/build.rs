//! Builds on one machine. The command is confined as an instance is, and has a cache besides.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use fissile_environments::Language;
use fissile_fetcher::Archives;
use fissile_fetcher::build::{
    CACHE_VARIABLE, Cache, Error, Job, Lines, Log, Output, TempFolder, Workspace,
};
use fissile_model::BuilderShape;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::parent::Life;
use super::runtimes::Runtimes;
use super::sandbox::programs::Needs;
use super::sandbox::{FOLDERS, Role};

/// Of the server's variables, those that say how this machine reaches registries. One that ends in
/// `_` is a prefix. Case does not matter.
const PASSED_ON: [&str; 8] = [
    "ALL_PROXY",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_",
];
/// Those for one language's registry, by its name. They may hold a password, which the install
/// scripts of another language's libraries have no business with.
const OF_LANGUAGES: [(&str, &[&str]); 4] = [
    ("go", &["GONOSUMDB", "GOPRIVATE", "GOPROXY", "GOSUMDB"]),
    ("nodejs", &["NODE_EXTRA_CA_CERTS", "NPM_CONFIG_"]),
    ("python", &["PIP_"]),
    ("rust", &["CARGO_HTTP_", "CARGO_REGISTRIES_"]),
];
/// Requests go first.
const NICENESS: i32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(5);
const BUSY_ATTEMPTS: usize = 200;
/// How long the last output is waited for, should something outside the group hold the pipe.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) struct Builders {
    pub runtimes: Arc<Runtimes>,
    pub storage: Arc<dyn Archives>,
    /// Holds a folder for each build.
    pub scratch: PathBuf,
    /// Holds a folder for each namespace, and in that one for each environment.
    pub caches: PathBuf,
    pub cache_bytes: u64,
}

impl Builders {
    pub async fn build(
        &self,
        namespace: &str,
        builder: &BuilderShape,
        job: &Job,
        log: Log<'_>,
    ) -> Result<Output, Error> {
        let tools = self.tools(&builder.image, log).await?;
        let (scrap, cache) = (
            TempFolder::within(&self.scratch)?,
            self.caches.join(namespace).join(&builder.environment),
        );
        let (folder, host) = (scrap.path(), &self.runtimes.host);
        FOLDERS.iter().try_for_each(|(part, _)| fs::create_dir(folder.join(part)))?;
        let caches = self.caches.clone();
        let all = move || {
            let inner =
                |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
            inner(caches).flat_map(inner).collect()
        };
        let _in_use = Cache::open(cache.clone(), all, self.cache_bytes).await?;
        let language = Language::of_image(&builder.image).ok();
        let variables: Vec<_> = passed_on(language)
            .chain(
                builder
                    .plain_variables()
                    .into_iter()
                    .map(|(name, value)| (name.into(), value.into())),
            )
            .collect();
        let view = host.view(&needs(&tools, language, &variables).mounts());
        let path = search_path(&tools);
        let path = view.as_ref().map_or(path.clone(), |view| view.search_path(&path));
        let workspace = Workspace::set_up(job, &*self.storage, &folder.join("userfunc")).await?;
        let seen = |part: &Path| host.seen(folder, Path::new("userfunc").join(part));
        let (reader, writer) = io::pipe()?;
        let start = || {
            let program = job.command.first().map_or("", String::as_str);
            // That is where builders' images have their own command.
            let mut command =
                Command::new(if program == "/usr/local/bin/build" { "build" } else { program });
            command.args(job.command.iter().skip(1)).current_dir(seen(&workspace.working));
            command.env_clear().env("LANG", "C.UTF-8").env("PATH", &path);
            command.env("HOME", host.seen(folder, "home")).env("TMPDIR", host.seen(folder, "tmp"));
            command.env(CACHE_VARIABLE, host.seen_cache(&cache)).envs(variables.clone());
            command
                .env("SRC_PKG", seen(&workspace.source))
                .env("DEPLOY_PKG", seen(&workspace.deploy));
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer.try_clone()?);
            host.spawn(folder, command, (Role::Build(&cache), view.as_ref()), Default::default())
        };
        let mut attempts = 0;
        let pid = loop {
            attempts += 1;
            match start() {
                // A script that was just unpacked may be open in a process that is starting.
                Err(error)
                    if error.kind() == io::ErrorKind::ExecutableFileBusy
                        && attempts < BUSY_ATTEMPTS =>
                {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                outcome => break outcome.map_err(|error| workspace.unstartable(&error))?,
            }
        };
        drop(writer);
        let _ = rustix::process::setpriority_pgrp(Some(pid), NICENESS);
        // Dropping the sender kills it. The task keeps the folder until the command is gone.
        let ((_alive, orders), mut life) = (mpsc::channel(1), Life::of_child(pid)?);
        let mut ending = tokio::spawn(async move {
            let (status, _) = life.supervise(orders).await;
            drop(life);
            (status, scrap)
        });
        let mut lines = Lines::of(pipe::Receiver::from_owned_fd(reader.into())?);
        let mut relay = std::pin::pin!(async {
            while let Some(line) = lines.next().await {
                log(&line);
            }
        });
        let ended = tokio::select! {
            () = &mut relay => ending.await,
            ended = &mut ending => {
                let _ = tokio::time::timeout(LAST_WORDS, relay).await;
                ended
            }
        };
        let (status, _scrap) = ended.map_err(Error::failed)?;
        Ok(Output::of(workspace.finish(status?).await?)?)
    }

    /// The folders that go first on the command's `PATH`.
    async fn tools(&self, image: &str, log: Log<'_>) -> Result<Vec<PathBuf>, Error> {
        if Path::new(image).is_absolute() {
            return Ok(vec![image.into()]);
        }
        let (language, runtimes) =
            (Language::of_image(image).map_err(Error::failed)?, self.runtimes.clone());
        let (steps, mut taken) = mpsc::unbounded_channel::<String>();
        // In a task of its own, so that a build which is superseded does not waste the work.
        let installing = tokio::spawn(async move {
            runtimes
                .installer
                .install_builder(language, &|step| drop(steps.send(step.into())))
                .await
        });
        while let Some(step) = taken.recv().await {
            log(&step);
        }
        installing.await.map_err(Error::failed)?.map_err(Error::failed)
    }
}

/// Variables with such an end name the places where the server's user has its tools write.
const TO_WRITE: [&str; 6] = ["_CACHE", "_CACHE_DIR", "_PREFIX", "_TMP", "_LOG", "_LOGS_DIR"];

/// A build script, and a builder of the user's own, may be for any language.
fn passed_on(language: Option<Language>) -> impl Iterator<Item = (OsString, OsString)> {
    let is_its =
        move |of: &str| language.is_none_or(|it| it == Language::Binary || it.name() == of);
    env::vars_os().filter(move |(name, _)| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        let own = OF_LANGUAGES.iter().filter(|(of, _)| is_its(of)).flat_map(|(_, names)| *names);
        let is_it =
            |known: &&str| name == *known || (known.ends_with('_') && name.starts_with(known));
        PASSED_ON.iter().chain(own).any(is_it) && !TO_WRITE.iter().any(|end| name.ends_with(end))
    })
}

/// Its toolchain, and the certificates and local registries that its variables name.
fn needs(
    tools: &[PathBuf],
    language: Option<Language>,
    variables: &[(OsString, OsString)],
) -> Needs {
    let mut needs = Needs::default();
    for folder in tools {
        needs.tools(folder);
    }
    // These may be installed apart from their languages.
    match language {
        Some(Language::Nodejs) => needs.program("npm"),
        Some(Language::Php) => needs.program("composer"),
        _ => &mut needs,
    };
    for (_, value) in variables {
        needs.named_in(&value.to_string_lossy());
    }
    needs
}

fn search_path(first: &[PathBuf]) -> OsString {
    let own = super::host::search_path();
    env::join_paths(first.iter().cloned().chain(env::split_paths(&own))).unwrap_or(own)
}
