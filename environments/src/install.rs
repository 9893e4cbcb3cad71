//! Writes a runtime's or a builder's files, and Python's virtual environment, to a cache folder.
//! Each is named by a digest of what it is made from, so it is made once and installs share it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use crate::step::run;
use crate::toolchain::Toolchain;
use crate::{Error, Language, Progress};

const FLASK: &str = include_str!("../python/requirements.txt");
const FASTAPI: &str = include_str!("../python/requirements-fastapi.txt");
const RUNTIME: &str = "runtime";
const BUILDER: &str = "builder";

/// How to start a runtime.
#[derive(Clone, Debug)]
pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// A shell script that goes before the program, if that cannot collect orphans itself.
    pub init: Option<PathBuf>,
}

#[derive(Default)]
struct Installed {
    runtime: OnceCell<Command>,
    builder: OnceCell<Vec<PathBuf>>,
}

pub struct Installer {
    cache: PathBuf,
    /// This program, which is itself the runtime of compiled functions.
    own: PathBuf,
    installed: HashMap<Language, Installed>,
}

impl Installer {
    pub fn new(cache: PathBuf) -> io::Result<Self> {
        let installed = Language::ALL.map(|language| (language, Installed::default())).into();
        Ok(Self { cache, own: env::current_exe()?, installed })
    }

    /// Fails unless the language's interpreter is there and new enough.
    pub async fn check(&self, language: Language) -> Result<(), Error> {
        if language.native().is_none() && !self.installed[&language].runtime.initialized() {
            Toolchain::find(language).await?;
        }
        Ok(())
    }

    /// The same for what its builder needs.
    pub async fn check_builder(&self, language: Language) -> Result<(), Error> {
        if !self.installed[&language].builder.initialized() {
            Toolchain::find(language).await?;
        }
        Ok(())
    }

    pub async fn install(
        &self,
        language: Language,
        progress: Progress<'_>,
    ) -> Result<Command, Error> {
        if let Some(kind) = language.native() {
            let arguments = [RUNTIME, kind.name()].map(OsString::from).into();
            return Ok(Command { program: self.own.clone(), arguments, init: None });
        }
        let install = || async {
            let toolchain = Toolchain::find(language).await?;
            let sources = self.write(language, RUNTIME, &toolchain, progress).await?;
            let script = sources.join(match language {
                Language::FastApi => "fastapi_main.py",
                Language::Nodejs => "main.cjs",
                Language::Php => "main.php",
                Language::Dotnet => "out/Fissile.Runtime.dll",
                _ => "main.py",
            });
            let program = self.program(language, &toolchain, progress).await?;
            let init = (language == Language::Nodejs).then(|| sources.join("init"));
            Ok(Command { program, arguments: vec![script.into()], init })
        };
        self.installed[&language].runtime.get_or_try_init(install).await.cloned()
    }

    /// Gives the folders that go first on a build's `PATH`: `build`'s, and the toolchain's.
    pub async fn install_builder(
        &self,
        language: Language,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>, Error> {
        let install = || async {
            let toolchain = Toolchain::find(language).await?;
            let scripts = self.write(language, BUILDER, &toolchain, progress).await?;
            let program = self.program(language, &toolchain, progress).await?;
            Ok([scripts].into_iter().chain(program.parent().map(Path::to_owned)).collect())
        };
        self.installed[&language].builder.get_or_try_init(install).await.cloned()
    }

    async fn program(
        &self,
        language: Language,
        toolchain: &Toolchain,
        progress: Progress<'_>,
    ) -> Result<PathBuf, Error> {
        match language {
            Language::Python => self.virtual_env(toolchain, FLASK, progress).await,
            Language::FastApi => self.virtual_env(toolchain, FASTAPI, progress).await,
            _ => Ok(toolchain.path.clone()),
        }
    }

    /// Gives the folder of one part. A builder has the runtime's sources beside it.
    async fn write(
        &self,
        language: Language,
        part: &str,
        toolchain: &Toolchain,
        progress: Progress<'_>,
    ) -> Result<PathBuf, Error> {
        let wanted = |(name, _): &&(&str, _)| part == BUILDER || name.starts_with(RUNTIME);
        let files: Vec<_> = language.files().iter().filter(wanted).collect();
        let parts = files.iter().flat_map(|(name, content)| [name.as_bytes(), content]);
        // What is compiled here is for one version.
        let parts = parts.chain([toolchain.version.as_bytes()]);
        let target = self.cache.join(format!("{}-{part}-{}", language.name(), digest(parts)));
        if !target.exists() {
            let draft = self.draft()?;
            for (name, content) in files {
                let path = draft.path().join(name);
                write_file(&path, content).map_err(writing(&path))?;
            }
            let folder = draft.path().join(part);
            if folder.join("prepare").exists() {
                progress(&format!("Preparing the {} {part} (once)", language.name()));
                self.prepare(toolchain, &folder).await?;
            } else if (language, part) == (Language::Nodejs, RUNTIME) {
                install_node_libraries(toolchain, &folder, progress).await?;
            }
            publish(draft, &target)?;
            if part == RUNTIME {
                compile(language, &toolchain.path, &target.join(part)).await?;
            }
        }
        Ok(target.join(part))
    }

    async fn prepare(&self, toolchain: &Toolchain, folder: &Path) -> Result<(), Error> {
        let (home, mut command) = (self.draft()?, tokio::process::Command::new("/bin/sh"));
        // Through a shell, whose own start outlasts any other thread's hold on the new file.
        command.args(["-c", "exec ./prepare"]).current_dir(folder);
        command.env("HOME", home.path()).env("PATH", toolchain.search_path());
        run("preparing its files", command, &|_| {}).await
    }

    async fn virtual_env(
        &self,
        python: &Toolchain,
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
    node: &Toolchain,
    folder: &Path,
    progress: Progress<'_>,
) -> Result<(), Error> {
    progress("Installing the Node.js runtime's libraries (once)");
    // Node's own npm, if it has one beside it, and that must find the same Node.

    let mut npm = tokio::process::Command::new("npm");
    npm.args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])
        .current_dir(folder);
    npm.env("PATH", node.search_path());
    run("installing the runtime's libraries with npm", npm, progress).await
}

/// An instance cannot do this, because the folder is read-only to it. Node's cache goes by
/// absolute names, so the folder must be in its place.
async fn compile(language: Language, interpreter: &Path, folder: &Path) -> Result<(), Error> {
    let mut command = tokio::process::Command::new(interpreter);
    match language {
        Language::Nodejs => command.args(["main.cjs", "--prepare"]),
        Language::Python | Language::FastApi => command.args(["-m", "compileall", "-q", "."]),
        _ => return Ok(()),
    };
    command.current_dir(folder);
    run("compiling the runtime", command, &|_| {}).await
}

fn write_file(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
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
