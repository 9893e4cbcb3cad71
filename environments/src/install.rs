//! Writes a runtime's files, and Python's virtual environment, to a cache folder. Each is named
//! by a digest of what it is made from, so it is made once and several installs can share it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::OnceCell;

use crate::{Error, Language};

const FLASK: &str = include_str!("../python/requirements.txt");
const FASTAPI: &str = include_str!("../python/requirements-fastapi.txt");
const STEP_LIMIT: Duration = Duration::from_secs(600);

type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// How to start a runtime.
#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub script: PathBuf,
}

pub struct Installer {
    cache: PathBuf,
    installed: HashMap<Language, OnceCell<Command>>,
}

impl Installer {
    pub fn new(cache: PathBuf) -> Self {
        let installed = [Language::Python, Language::FastApi, Language::Nodejs]
            .map(|key| (key, OnceCell::new()));
        Self { cache, installed: installed.into() }
    }

    /// Fails unless the language's interpreter is there and new enough.
    pub async fn check(&self, language: Language) -> Result<(), Error> {
        if !self.installed[&language].initialized() {
            Interpreter::find(language).await?;
        }
        Ok(())
    }

    pub async fn install(
        &self,
        language: Language,
        progress: Progress<'_>,
    ) -> Result<Command, Error> {
        let install = || async {
            let interpreter = Interpreter::find(language).await?;
            let sources = self.write_sources(language, &interpreter, progress).await?;
            let (program, script) = match language {
                Language::Python => {
                    (self.virtual_env(&interpreter, FLASK, progress).await?, "main.py")
                }
                Language::FastApi => {
                    (self.virtual_env(&interpreter, FASTAPI, progress).await?, "fastapi_main.py")
                }
                Language::Nodejs => (interpreter.path, "main.cjs"),
            };
            Ok(Command { program, script: sources.join(script) })
        };
        self.installed[&language].get_or_try_init(install).await.cloned()
    }

    async fn write_sources(
        &self,
        language: Language,
        interpreter: &Interpreter,
        progress: Progress<'_>,
    ) -> Result<PathBuf, Error> {
        let files = language.files();
        let parts = files.iter().flat_map(|(name, content)| [name.as_bytes(), content]);
        // What is compiled here is for one version.
        let parts = parts.chain([interpreter.version.as_bytes()]);
        let target = self.cache.join(format!("{}-{}", language.name(), digest(parts)));
        if !target.exists() {
            let draft = self.draft()?;
            for (name, content) in files {
                let path = draft.path().join(name);
                let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
                parent.and_then(|()| fs::write(&path, content)).map_err(writing(&path))?;
            }
            if language == Language::Nodejs {
                install_node_libraries(&interpreter.path, draft.path(), progress).await?;
            }
            publish(draft, &target)?;
            compile(language, &interpreter.path, &target).await?;
        }
        Ok(target)
    }

    async fn virtual_env(
        &self,
        python: &Interpreter,
        libraries: &str,
        progress: Progress<'_>,
    ) -> Result<PathBuf, Error> {
        let made_from = [python.path.as_os_str().as_encoded_bytes(), python.version.as_bytes()];
        let name = digest(made_from.into_iter().chain([libraries.as_bytes()]));
        let target = self.cache.join(format!("python-venv-{name}"));
        if !target.exists() {
            progress("Creating a private virtual environment for Python (once)");
            let draft = self.draft()?;
            let mut venv = tokio::process::Command::new(&python.path);
            venv.args(["-m", "venv"]).arg(draft.path());
            run("creating a virtual environment (Debian needs python3-venv)", venv, progress)
                .await?;
            let requirements = draft.path().join("requirements.txt");
            fs::write(&requirements, libraries).map_err(writing(&requirements))?;
            let mut pip = tokio::process::Command::new(draft.path().join("bin/python"));
            pip.args(["-m", "pip", "install", "--no-input", "--disable-pip-version-check", "-r"]);
            pip.arg(requirements).env_remove("PYTHONPATH");
            run("installing the runtime's libraries with pip", pip, progress).await?;
            publish(draft, &target)?;
        }
        Ok(target.join("bin/python"))
    }

    fn draft(&self) -> Result<tempfile::TempDir, Error> {
        fs::create_dir_all(&self.cache)
            .and_then(|()| tempfile::tempdir_in(&self.cache))
            .map_err(writing(&self.cache))
    }
}

async fn install_node_libraries(
    node: &Path,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<(), Error> {
    progress("Installing the Node.js runtime's libraries (once)");
    // Node's own npm, if it has one beside it, and that must find the same Node.
    let mut path = Vec::from_iter(node.parent().map(Path::to_owned));
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let mut npm = tokio::process::Command::new("npm");
    npm.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])
        .current_dir(folder);
    npm.env("PATH", env::join_paths(path).unwrap_or_default());
    run("installing the runtime's libraries with npm", npm, progress).await
}

/// An instance cannot do this, because the folder is read-only to it. Node's cache goes by
/// absolute names, so the folder must be in its place.
async fn compile(language: Language, interpreter: &Path, folder: &Path) -> Result<(), Error> {
    let mut command = tokio::process::Command::new(interpreter);
    match language {
        Language::Nodejs => command.args(["main.cjs", "--prepare"]),
        Language::Python | Language::FastApi => command.args(["-m", "compileall", "-q", "."]),
    };
    command.current_dir(folder);
    run("compiling the runtime", command, &|_| {}).await
}

struct Interpreter {
    /// The real binary, not a version manager's shim, which a clean environment would break.
    path: PathBuf,
    version: String,
}

impl Interpreter {
    async fn find(language: Language) -> Result<Self, Error> {
        let (default, variable, needed, least, probe) = match language {
            Language::Python | Language::FastApi => (
                "python3",
                "FISSILE_PYTHON",
                "Python 3.10 or newer",
                [3, 10],
                ["-c", "import sys; print(sys.version.split()[0], sys.executable)"],
            ),
            Language::Nodejs => (
                "node",
                "FISSILE_NODE",
                "Node.js 20 or newer",
                [20, 0],
                ["-p", "process.versions.node + ' ' + process.execPath"],
            ),
        };
        let program = env::var(variable).unwrap_or_else(|_| default.to_owned());
        let unusable =
            |cause| Error::Interpreter { program: program.clone(), cause, needed, variable };
        let mut command = tokio::process::Command::new(&program);
        let output = command.args(probe).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => unusable("it was not found".into()),
            _ => unusable(error.to_string()),
        })?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let Some((version, path)) = answer.trim().split_once(' ') else {
            return Err(unusable(format!("it did not tell its version ({})", output.status)));
        };
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        if numbers[..] < least[..] {
            return Err(unusable(format!("it is version {version}")));
        }
        Ok(Self { path: path.into(), version: version.into() })
    }
}

async fn run(
    step: &'static str,
    mut command: tokio::process::Command,
    progress: Progress<'_>,
) -> Result<(), Error> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let finish = async {
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stderr.take());
        let (stdout, mut stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let (mut said, mut complaint) = (String::new(), String::new());
        let relay = async {
            let mut lines = BufReader::new(stdout).lines();
            while let Some(line) = lines.next_line().await? {
                if line.starts_with("Collecting") || line.starts_with("Installing") {
                    progress(line.split(" (from").next().unwrap_or(&line));
                }
                said += &format!("{line}\n");
            }
            Ok(())
        };
        tokio::try_join!(relay, stderr.read_to_string(&mut complaint))?;
        let output = if complaint.trim().is_empty() { said } else { complaint };
        io::Result::Ok((child.wait().await?, output))
    };
    let output = match tokio::time::timeout(STEP_LIMIT, finish).await {
        Ok(Ok((status, _))) if status.success() => return Ok(()),
        Ok(Ok((_, output))) => output.trim().to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("it took over {} s", STEP_LIMIT.as_secs()),
    };
    Err(Error::Step { step, output })
}

/// Another install may have got there first, which is as good.
fn publish(draft: tempfile::TempDir, target: &Path) -> Result<(), Error> {
    match fs::rename(draft.path(), target) {
        Err(error) if !target.exists() => Err(writing(target)(error)),
        _ => Ok(()),
    }
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    |source| Error::Write { path, source }
}

fn digest<'a>(parts: impl Iterator<Item = &'a [u8]>) -> String {
    let hasher =
        parts.fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
    hex::encode(&hasher.finalize()[..8])
}
